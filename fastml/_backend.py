"""Hands a solver its kernels. Nothing imports Numba or a compiled module before it is needed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from fastml._runtime.config import get_config

# Up to this many values a fit takes milliseconds, where compiling its kernels takes seconds.
SMALL_INPUT = 200_000

_in_minor_step = ContextVar("fastml_minor_step", default=False)


def kernels_for(name: str, size: int) -> ModuleType:
    """Return the kernel module `name` of the chosen backend, for an input of `size` stored values.

    "auto" decides from `size` alone, never from what is compiled already, so that a run repeats.
    """
    backend = get_config()["backend"]
    worth_compiling = size > SMALL_INPUT and not _in_minor_step.get() and numba_compiles()
    if backend == "numba" or (backend == "auto" and worth_compiling):
        return numba_kernels(name)
    if (level := cython_level()) is not None:
        return _cython_kernels(name, level)
    if backend == "cython":
        raise ImportError(
            "The Cython kernels were not built: reinstall fastml on a machine with GCC or Clang "
            "and Python's headers, or choose the backend 'numba' or 'auto'."
        )
    return numba_kernels(name)


@contextmanager
def minor_step() -> Iterator[None]:
    """Within this, "auto" prefers Cython at any size, so that a large fit has less to compile."""
    token = _in_minor_step.set(True)
    try:
        yield
    finally:
        _in_minor_step.reset(token)


@cache
def numba_kernels(name: str) -> ModuleType:
    """Return the kernel module `name` in Numba. This serves the loops that have no Cython twin."""
    return import_module(f"fastml._kernels.{name}")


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


@cache
def _cython_kernels(name: str, level: str) -> ModuleType:
    return import_module(f"fastml._ext.{name}_{level}")


def numba_compiles() -> bool:
    """Return whether Numba's compiler is on. Coverage tools switch it off."""
    return os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")
