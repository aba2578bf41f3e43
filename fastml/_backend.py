"""Hands a solver its kernels. Nothing imports Numba or a compiled module before it is needed."""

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
    """The kernel module `name` of the chosen backend, for an input of `size` stored values.

    "auto" decides from `size` alone, never from what is compiled already, so that a run repeats.
    """
    backend = get_config()["backend"]
    worth_compiling = size > SMALL_INPUT and not _in_minor_step.get()
    if backend == "numba" or (backend == "auto" and worth_compiling):
        return numba_kernels(name)
    built = _cython_kernels(name, cython_level())
    if built is None and backend == "cython":
        raise ImportError(
            f"The Cython kernels {name!r} were not built: reinstall fastml on a machine with GCC "
            "or Clang, or choose the backend 'numba' or 'auto'."
        )
    return built or numba_kernels(name)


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
    """The kernel module `name` in Numba: for loops outside the six, which have no Cython twin."""
    return import_module(f"fastml._kernels.{name}")


@cache
def cython_level() -> str | None:
    """The best instruction set that was built and that this processor runs; None if none was."""
    try:
        levels = import_module("fastml._ext.cpu").levels()
    except ImportError:
        return None
    built = (level for level in levels if find_spec(f"fastml._ext.columns_{level}"))
    return next(built, None)


@cache
def _cython_kernels(name: str, level: str | None) -> ModuleType | None:
    """Each module's build may fail on its own without failing the installation."""
    module = f"fastml._ext.{name}_{level}"
    return import_module(module) if find_spec(module) else None
