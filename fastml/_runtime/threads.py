"""How many threads a fit may use."""

import os
import sys
from functools import cache
from typing import Any

from fastml._runtime.config import get_config


def thread_count() -> int:
    """`n_threads` if it is set, else OpenMP's limit for this thread, up to the usable cores."""
    chosen: int | None = get_config()["n_threads"]
    return chosen or min(_openmp_limit(), _usable_cores())


def _openmp_limit() -> int:
    """joblib, Dask and threadpoolctl all tell native code its share of the cores through OpenMP."""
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
    import joblib

    return int(joblib.cpu_count())  # unlike os.cpu_count, it heeds affinity and container quotas
