"""Hands a solver its kernels. Nothing imports Numba or a compiled module before it is needed."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from fastml._runtime.config import get_config

# Up to this many values a fit takes milliseconds, where compiling its kernels takes seconds.
SMALL_INPUT = 200_000


def kernels_for(name: str, size: int) -> ModuleType:
    """The kernel module `name` of the chosen backend, for an input of `size` stored values.

    "auto" decides from `size` alone, never from what is compiled already, so that a run repeats.
    """
    backend = get_config()["backend"]
    if backend == "numba" or (backend == "auto" and size > SMALL_INPUT):
        return numba_kernels(name)
    built = _cython_kernels(name, cython_level())
    if built is None and backend == "cython":
        raise ImportError(
            f"The Cython kernels {name!r} were not built: reinstall fastml on a machine with GCC "
            "or Clang, or choose the backend 'numba' or 'auto'."
        )
    return built or numba_kernels(name)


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
