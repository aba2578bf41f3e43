"""What this installation runs on, for bug reports and benchmarks."""

import platform
from importlib.metadata import version
from types import ModuleType

from fastml._backend import cython_level, kernel_module, numba_compiles
from fastml._runtime.config import config_context, get_config
from fastml._runtime.threads import thread_count
from fastml._version import __version__


def show_config() -> None:
    """Print the backends present, their vector widths, the threads and the cache folder."""
    from fastml._kernels import jit, simd

    facts = {
        "fastml": __version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version(name) for name in ("numpy", "scipy", "scikit-learn")},
        "backend": get_config()["backend"],
        "numba": f"{version('numba')}, {8 * simd.VECTOR_BYTES}-bit vectors",
        "cython": _describe_cython(),
        "threads": thread_count(),
        "cache folder": _describe_cache(jit),
    }
    for name, fact in facts.items():
        print(f"{name:>12}: {fact}")


def _describe_cache(jit: ModuleType) -> str:
    if not numba_compiles():
        return "none, since NUMBA_DISABLE_JIT is set"
    return jit.cache_folder() or "none is writable, so each process compiles anew"


def _describe_cython() -> str:
    if cython_level() is None:
        return "not built"
    with config_context(backend="cython"):
        bits = 8 * kernel_module("linalg.moments").VECTOR_BYTES
    return f"built ({cython_level()}), {bits}-bit vectors"
