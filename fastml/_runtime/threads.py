"""How many threads a fit may use, and on which cores."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from fastml._runtime.config import get_config


def thread_count() -> int:
    """Return `n_threads` if it is set, or else OpenMP's limit, up to the usable cores."""
    chosen: int | None = get_config()["n_threads"]
    return chosen or min(_openmp_limit(), _usable_cores())


def unpin() -> None:
    """Let this thread run on all of OpenMP's cores, where OpenMP binds its threads.

    Under OMP_PROC_BIND or OMP_PLACES, OpenMP pins the main thread to one core as it loads, and
    every thread that is started afterwards inherits that.
    """
    if hasattr(os, "sched_setaffinity") and (cores := _openmp_cores()):
        with contextlib.suppress(OSError):  # the container has lost those cores since
            os.sched_setaffinity(0, cores)


@contextlib.contextmanager
def _unpinned() -> Iterator[None]:
    """Within this, joblib counts all of OpenMP's cores, and not only the calling thread's."""
    if not (hasattr(os, "sched_getaffinity") and _openmp_cores()):
        yield
        return
    pinned = os.sched_getaffinity(0)
    try:
        unpin()
        yield
    finally:
        os.sched_setaffinity(0, pinned)


def threads_of(n_jobs: int) -> int:
    """Return the number of threads that `n_jobs` means to joblib."""
    import joblib

    with _unpinned():
        return int(joblib.effective_n_jobs(n_jobs))


def _openmp_cores() -> set[int]:
    """Return the cores of OpenMP's places. It has none unless it binds its threads."""
    cores: set[int] = set()
    for openmp in (library.dynlib for library in _openmp_libraries()):
        if not (hasattr(openmp, "omp_get_num_places") and openmp.omp_get_proc_bind()):
            continue
        for place in range(openmp.omp_get_num_places()):
            numbers = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, numbers)
            cores.update(numbers)
    return cores


def _openmp_limit() -> int:
    """Return OpenMP's limit, by which joblib, Dask and threadpoolctl share out the cores."""
    if libraries := _openmp_libraries():
        return int(min(library.num_threads for library in libraries))
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (outermost.isdecimal() and int(outermost)) or _usable_cores()


def _openmp_libraries() -> list[Any]:
    return _find_openmp("sklearn" in sys.modules)


@cache
def _find_openmp(sklearn_loaded: bool) -> list[Any]:
    """The search takes milliseconds, so it is repeated only when scikit-learn has brought one."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


@cache
def _usable_cores() -> int:
    """Count the cores within a container's quota and the affinity, which os.cpu_count ignores."""
    import joblib

    with _unpinned():
        return int(joblib.cpu_count())
