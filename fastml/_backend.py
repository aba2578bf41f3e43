"""Hands a solver its kernels. Nothing imports Numba or a compiled module before it is needed.

`kernels` mirrors the package `_kernels`, and mypy takes it for that package, so every call of a
kernel is checked against the Numba source::

    from fastml._backend import kernels

    kernels.kmeans.assign.search(X, rows, ...)

At run time each access finds the kernel of the backend that is in force. A task for Dask must make
that access itself, since the worker's processor may need other machine code.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fastml._runtime.config import backend_setting, overrides

# The seconds of work for one core from which "auto" takes Numba. A shorter job would spend a
# noticeable part of its time compiling.
LONG_JOB = 60.0
MAX_SPEED = 1e11  # multiply-adds in a second on a fast core, for low estimates of a job's time

_decided: ContextVar[str | None] = ContextVar("fastml_backend_of_call", default=None)


@contextmanager
def backend_for(seconds: float) -> Iterator[None]:
    """Let "auto" choose the backend of a public call that takes at least `seconds` on one core.

    The estimate must follow from the input alone, so that a run repeats. It should err on the short
    side, since the twins are as fast. The outermost estimate decides. Kernels that are called
    without any are taken as for a short job.
    """
    backend = wanted_backend()
    if backend == "auto" and _decided.get() is None and seconds >= LONG_JOB and numba_compiles():
        backend = "numba"
    token = _decided.set(backend)
    try:
        yield
    finally:
        _decided.reset(token)


def wanted_backend() -> str:
    """Return "numba" or "cython", or "auto" for the Cython twins where they are built."""
    chosen: str = overrides().get("backend", "auto")  # a callback may open a context of its own
    return (_decided.get() or backend_setting()) if chosen == "auto" else chosen


def numba_compiles() -> bool:
    """Return whether Numba's compiler is on. Coverage tools switch it off."""
    return os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")


@cache
def cython_level() -> str | None:
    """Return the instruction set of the Cython kernels in use, or None if none was built.

    It is the best that was built and that this processor runs, unless FASTML_CYTHON_LEVEL names
    another.
    """
    levels = import_module("fastml._ext.cpu").levels() if find_spec("fastml._ext.cpu") else []
    built = [
        level for level in (*levels, "portable") if find_spec(f"fastml._ext.linalg.moments_{level}")
    ]
    if chosen := os.environ.get("FASTML_CYTHON_LEVEL"):
        if chosen not in built:
            raise ImportError(
                f"FASTML_CYTHON_LEVEL is {chosen!r}, but the levels that were built and that this "
                f"processor runs are {built}."
            )
        return chosen
    return next(iter(built), None)


def kernel_module(name: str) -> ModuleType:
    """Return the module `name` of the backend in force. One without a twin is always Numba's."""
    backend = wanted_backend()
    level = None if backend == "numba" else cython_level()
    if backend == "cython" and level is None:
        raise ImportError(
            "The Cython kernels were not built: reinstall fastml on a machine with GCC or Clang "
            "and Python's headers, or choose the backend 'numba' or 'auto'."
        )
    return _imported(name, level)


@cache
def _imported(name: str, level: str | None) -> ModuleType:
    twin = f"fastml._ext.{name}_{level}"
    has_twin = level and find_spec(twin.rpartition(".")[0]) and find_spec(twin)
    return import_module(twin if has_twin else f"fastml._kernels.{name}")


class _KernelModule:
    """Stands for a module of kernels, whichever backend is in force."""

    def __init__(self, name: str) -> None:
        self._name = name

    # `__getattr__` would come after a failed search, which doubles the time of an access.
    def __getattribute__(self, attribute: str) -> Any:
        if attribute[0] == "_":
            return object.__getattribute__(self, attribute)
        return getattr(kernel_module(object.__getattribute__(self, "_name")), attribute)


class _KernelPackage:
    """Stands for `_kernels`, or for one of its folders."""

    def __init__(self, folder: str = "") -> None:
        self._folder = folder

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = _KernelModule(f"{self._folder}.{name}") if self._folder else _KernelPackage(name)
        setattr(self, name, found)
        return found


if TYPE_CHECKING:
    import fastml._kernels.boosting.leaves
    import fastml._kernels.c45.split
    import fastml._kernels.dbscan.passes
    import fastml._kernels.decomposition.nmf
    import fastml._kernels.evaluation.bootstrap
    import fastml._kernels.evaluation.folds
    import fastml._kernels.features.information
    import fastml._kernels.features.rows
    import fastml._kernels.features.signal
    import fastml._kernels.hdbscan.core_distances
    import fastml._kernels.hdbscan.hierarchy
    import fastml._kernels.hdbscan.spanning_tree
    import fastml._kernels.kmeans.assign
    import fastml._kernels.kmeans.centres
    import fastml._kernels.kmeans.distances
    import fastml._kernels.kmeans.narrow
    import fastml._kernels.kmeans.seeding
    import fastml._kernels.kmeans.small
    import fastml._kernels.kmeans.sparse
    import fastml._kernels.kmeans.sparse_screen
    import fastml._kernels.kmeans.update
    import fastml._kernels.kmeans.wide
    import fastml._kernels.linalg.cholesky
    import fastml._kernels.linalg.design_matrix
    import fastml._kernels.linalg.gram
    import fastml._kernels.linalg.matmul
    import fastml._kernels.linalg.moments
    import fastml._kernels.linalg.quantised
    import fastml._kernels.linear.bfgs
    import fastml._kernels.linear.coordinate_descent
    import fastml._kernels.linear.dual_descent
    import fastml._kernels.linear.lasso_multitask
    import fastml._kernels.linear.lasso_newton
    import fastml._kernels.linear.losses
    import fastml._kernels.linear.scores
    import fastml._kernels.mixture.em_pass
    import fastml._kernels.mixture.few_rows
    import fastml._kernels.mixture.gap_pass
    import fastml._kernels.mlp.layers
    import fastml._kernels.mlp.updates
    import fastml._kernels.naive_bayes.counts
    import fastml._kernels.neighbors.brute_euclidean
    import fastml._kernels.neighbors.kdtree
    import fastml._kernels.neighbors.knn
    import fastml._kernels.neighbors.nan_euclidean
    import fastml._kernels.neighbors.radius
    import fastml._kernels.neighbors.sparse
    import fastml._kernels.rl.episodes
    import fastml._kernels.rl.planning
    import fastml._kernels.silhouette.sums
    import fastml._kernels.svm.few_rows
    import fastml._kernels.svm.kernel_matrix
    import fastml._kernels.svm.newton
    import fastml._kernels.svm.smo
    import fastml._kernels.svm.votes
    import fastml._kernels.tree.assemble
    import fastml._kernels.tree.ensemble
    import fastml._kernels.tree.histogram
    import fastml._kernels.tree.predict
    import fastml._kernels.tree.rank
    import fastml._kernels.tree.split

    kernels = fastml._kernels
else:
    kernels = _KernelPackage()
