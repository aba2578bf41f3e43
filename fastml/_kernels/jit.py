"""The decorators that compile kernels, and the one place that sets compiler options.

`cache=True` on a shared dispatcher is unsafe: it keeps stale code when a callee in another file
changes, and concurrent first runs with different signatures can corrupt its index. So each
signature has a dispatcher of its own, whose name holds a hash of all that decides its code.
"""

import contextlib
import gc
import hashlib
import inspect
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from fastml._runtime.compile_notice import compile_notice
from fastml._typing import Read

Function = TypeVar("Function", bound=Callable[..., Any])

# Fused multiply-add is the only liberty. Reassociation could undo a centring such as
# `(x - origin) - centre`, so sums are vectorised by hand, with `simd`.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
# Without reference counts, passing or slicing an array costs no atomic operation.
INNER_OPTIONS = {**OPTIONS, "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
# Kernels import from kernels and layouts in this one form, so that the cache can follow them.
IMPORTED = re.compile(r"^from (fastml\._(?:kernels|layouts)(?:\.\w+)+) import", re.MULTILINE)


def kernel(function: Function) -> Function:
    """An entry point, called from Python with positional arguments and compiled on first use.

    Arrays must be C-contiguous. One annotated `Read` is compiled as read-only, so that the same
    code serves memory maps. Named tuples of arrays and scalars pass too.
    """
    parameters = inspect.signature(function).parameters.values()
    read_only = [parameter.annotation is Read for parameter in parameters]
    dispatchers: dict[object, Callable[..., Any]] = {}

    @wraps(function)
    def call(*arguments: Any) -> Any:
        key = tuple(map(_kind, arguments))
        if key not in dispatchers:
            with global_compiler_lock, _collector_paused(), _announced():
                if key not in dispatchers:
                    signature = map(_numba_type, arguments, read_only)
                    dispatchers[key] = _compile(function, tuple(signature))
        return dispatchers[key](*arguments)

    return cast(Function, call)


def helper(function: Function) -> Function:
    """A function that only kernels call. It may neither allocate an array nor return one."""
    return cast(Function, numba.njit(forceinline=False, **INNER_OPTIONS)(function))


def inline(function: Function) -> Function:
    """A `helper` that is always inlined, so that the vectors it is handed stay in registers."""
    return cast(Function, numba.njit(forceinline=True, **INNER_OPTIONS)(function))


def processor_features() -> str:
    """The LLVM features that Numba compiles for, such as "+avx2,-avx512f"."""
    return str(cpu_target.target_context.codegen().magic_tuple()[2])


def cache_folder() -> str | None:
    """Where compiled kernels are kept; None if no place is writable."""
    return cast("str | None", _dispatcher(cache_folder).stats.cache_path)


class _Announcer(event.Listener):
    """Hears of each function that Numba compiles, but not of one that it loads from its cache."""

    def __init__(self) -> None:
        self.depth = 0  # a kernel's inner functions are compiled while it is

    def on_start(self, _: event.Event) -> None:
        compile_notice.started()
        self.depth += 1

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1
        if self.depth == 0:
            compile_notice.ended()


def _announced() -> Any:
    return event.install_listener("numba:compile", _Announcer())


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes millions of objects, and would spend a tenth of its time looking for cycles."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


def _kind(argument: Any) -> object:
    """What decides an argument's Numba type, found faster than that type is."""
    if isinstance(argument, np.ndarray):
        return argument.dtype, argument.ndim
    if isinstance(argument, tuple):
        frozen = [not field.flags.writeable for field in argument if isinstance(field, np.ndarray)]
        return type(argument), *map(_kind, argument), *frozen
    return type(argument)


def _numba_type(argument: Any, read_only: bool) -> Any:
    if isinstance(argument, np.ndarray):
        element = numba.from_dtype(argument.dtype)
        return numba.types.Array(element, argument.ndim, "C", readonly=read_only)
    return numba.typeof(argument)


def _compile(function: Any, signature: tuple[Any, ...]) -> Callable[..., Any]:
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            f"NUMBA_DISABLE_JIT is set, and fastml's kernel {function.__name__!r} cannot run "
            "uncompiled, because kernels use vector instructions. Unset it for this call."
        )
    target = cpu_target.target_context.codegen().magic_tuple()
    compiler = numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK
    identity = repr((_sources_digest(function.__module__), signature, target, compiler))
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    dispatcher = _dispatcher(named)
    try:
        dispatcher.compile(signature)
    except (OSError, EOFError, pickle.UnpicklingError):  # a full disk, or a damaged cache file
        dispatcher = _dispatcher(named, cached=False)
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    return cast(Callable[..., Any], dispatcher)


def _dispatcher(function: Callable[..., Any], *, cached: bool = True) -> Any:
    dispatcher = numba.njit(no_cfunc_wrapper=True, **OPTIONS)(function)
    if cached:
        with contextlib.suppress(RuntimeError):  # no writable folder: compile in every process
            dispatcher.enable_caching()
    return dispatcher


@cache
def _sources_digest(module: str) -> str:
    """A hash of the module, and of all kernels and layouts that it imports, however indirectly."""
    modules, digest = [module], hashlib.sha256()
    for name in modules:  # grows as it is read
        source = Path(inspect.getfile(sys.modules[name])).read_text(encoding="utf-8")
        digest.update(source.encode())
        modules += sorted(set(IMPORTED.findall(source)).difference(modules))
    return digest.hexdigest()


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
