"""How much memory this process could have at best, and where an array's values live."""

import contextlib
import mmap
import os
import sys
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

SPARE_SHARE = 1 / 4  # of the limit: the rest is for the interpreter, the tasks and the results
# By the type of a control group's file system. Above memory.high, Linux all but stops a process.
LIMIT_FILES = {"cgroup": ["memory.limit_in_bytes"], "cgroup2": ["memory.max", "memory.high"]}


def memory_limit() -> float:
    """Return the least of the machine's, the container's and the process's limits, in bytes."""
    if sys.platform == "win32":
        import psutil

        return float(psutil.virtual_memory().total)
    import resource

    own = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([_shared_limit(), *(limit for limit in own if limit != resource.RLIM_INFINITY)])


def spare_memory() -> float:
    """Return the bytes that a fit outside memory may spend on state that only saves time."""
    return SPARE_SHARE * memory_limit()


def is_mapped(values: object) -> bool:
    """Return whether `values` is a memory map, or any view of one."""
    owner: Any = values if isinstance(values, np.ndarray) else None
    while owner is not None and not isinstance(owner, mmap.mmap):
        owner = getattr(owner, "obj" if isinstance(owner, memoryview) else "base", None)
    return owner is not None


def is_lazy(values: object) -> bool:
    """Return whether `values` is a Dask collection, without importing Dask."""
    if not hasattr(type(values), "__dask_graph__") or "dask" not in sys.modules:
        return False
    return bool(sys.modules["dask"].is_dask_collection(values))


@cache
def _shared_limit() -> float:
    limits, proc = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")], Path("/proc/self")
    if (proc / "cgroup").exists():
        limits += _container_limits(
            *(os.fsdecode((proc / name).read_bytes()) for name in ("cgroup", "mounts"))
        )
    return min(limits)


def _container_limits(groups: str, mounts: str) -> Iterator[int]:
    """Yield the limits of Linux's control groups (v1 or v2), from this process's own to the top.

    The arguments are the texts of /proc/self/cgroup and /proc/self/mounts. psutil does not read
    these limits.
    """
    own = {}
    for line in groups.splitlines():
        _, controllers, folder = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(folder.lstrip("/"))
    for _, mount_point, kind, *_ in (line.split(" ") for line in mounts.split("\n") if line):
        visible = (own[kind], *own[kind].parents) if kind in own else ()
        for group, name in product(visible, LIMIT_FILES.get(kind, ())):
            with contextlib.suppress(OSError, ValueError):  # not visible from here, or "max"
                yield int(Path(mount_point, group, name).read_text())
