"""A function as it travels to a Dask worker, with the settings that it must run under."""

import io
import pickle
from collections.abc import Callable
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from fastml._backend import kernels_for, wanted_backend
from fastml._runtime.config import config_context
from fastml._version import __version__


class PickledFunction:
    """A function pickled once for all chunks. Each call loads a copy, so calls share no state."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.version, self.backend, self.errors = __version__, wanted_backend(), np.geterr()
        packed = io.BytesIO()
        _KernelPickler(packed).dump(function)
        self.packed = packed.getvalue()

    def __call__(self, *arguments: Any) -> Any:
        if self.version != __version__:
            raise RuntimeError(
                f"A Dask worker has fastml {__version__}, and the client has {self.version}."
            )
        # One thread, as Dask itself keeps the cores busy with chunks.
        with config_context(backend=self.backend, n_threads=1), np.errstate(**self.errors):
            return pickle.loads(self.packed)(*arguments)


class _KernelPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle a Cython module by name, so that a worker loads the one for its own processor."""
        if isinstance(value, ModuleType) and value.__name__.startswith("fastml._ext."):
            name = value.__name__.removeprefix("fastml._ext.").rpartition("_")[0]
            return kernels_for, (name, 0)
        return super().reducer_override(value)
