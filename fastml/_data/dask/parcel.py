"""A function as it travels to a Dask worker, with the settings that it must run under."""

import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from fastml._backend import wanted_backend
from fastml._runtime.config import config_context
from fastml._version import __version__


class PickledFunction:
    """A function pickled once for all chunks. Each call loads a copy, so calls share no state."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.version, self.backend, self.errors = __version__, wanted_backend(), np.geterr()
        self.packed = cloudpickle.dumps(function)

    def __call__(self, *arguments: Any) -> Any:
        if self.version != __version__:
            raise RuntimeError(
                f"A Dask worker has fastml {__version__}, and the client has {self.version}."
            )
        # One thread, as Dask itself keeps the cores busy with chunks.
        with config_context(backend=self.backend, n_threads=1), np.errstate(**self.errors):
            return pickle.loads(self.packed)(*arguments)
