"""Keeps a fit from compiling the kernels of a step that takes a small part of its time."""

from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from types import ModuleType

from fastml._backend import cython_level, kernels_for
from fastml._runtime.config import config_context, get_config

NEAREST = ("neighbors_tree", "neighbors_nearest", "neighbors_radius", "neighbors_sparse")
KMEANS = ("kmeans", "kmeans_centres", "kmeans_distances", "kmeans_means", "kmeans_small")


def prebuilt_kernels(*names: str) -> AbstractContextManager[None]:
    """Within this, "auto" takes Cython for input of any size, if these modules are built."""
    is_built = all(find_spec(f"fastml._ext.{name}_{cython_level()}") for name in names)
    is_free = get_config()["backend"] == "auto"
    return config_context(backend="cython") if is_free and is_built else nullcontext()


def minor_kernels(name: str, size: int) -> ModuleType:
    """As `kernels_for`, for a minor step of one module."""
    with prebuilt_kernels(name):
        return kernels_for(name, size)
