"""How much memory this process could have at best, and where an array's values live."""

import contextlib
import math
import mmap
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

SPARE_SHARE = 1 / 4  # of the limit: the rest is for the interpreter, the tasks and the results


def memory_limit() -> float:
    """The least of the machine's, the container's and the process's limits, in bytes."""
    if sys.platform == "win32":
        return math.inf
    import resource

    own = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([_shared_limit(), *(limit for limit in own if limit != resource.RLIM_INFINITY)])


def spare_memory() -> float:
    """The bytes that a fit of data outside memory may spend on state that only saves time."""
    return SPARE_SHARE * memory_limit()


def is_mapped(values: object) -> bool:
    """Whether `values` is a memory map, or any view of one."""
    owner: Any = values if isinstance(values, np.ndarray) else None
    while owner is not None and not isinstance(owner, mmap.mmap):
        owner = getattr(owner, "obj" if isinstance(owner, memoryview) else "base", None)
    return owner is not None


def is_lazy(values: object) -> bool:
    """Whether `values` is a Dask collection. There is none unless Dask has been imported."""
    if not hasattr(type(values), "__dask_graph__") or "dask" not in sys.modules:
        return False
    return bool(sys.modules["dask"].is_dask_collection(values))


@cache
def _shared_limit() -> float:
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *_container_limits(Path("/"))])


def _container_limits(root: Path) -> Iterator[int]:
    """Those of Linux's control groups, version 1 or 2, from this process's own up to the top."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(path.lstrip("/"))
        for group in own, *own.parents:
            with contextlib.suppress(OSError, ValueError):  # not visible from here, or "max"
                yield int((root / "sys/fs/cgroup" / controllers / group / name).read_text())
