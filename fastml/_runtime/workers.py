"""Carry settings into joblib's workers, which start with none.

joblib has no hook for this but its register of backends. So the first time that a program chooses
a fastml backend, joblib's own are replaced by subclasses that differ in one way: where a setting
is in force when `Parallel` is called, they run each batch inside it.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

Capture = Callable[[], dict[str, Any]]
Apply = Callable[..., AbstractContextManager[None]]


@dataclass
class _Batch:
    run: Callable[[], Any]
    apply: Apply
    settings: dict[str, Any]

    def __call__(self) -> Any:
        with self.apply(**self.settings):
            return self.run()


@cache
def carry_into_workers(capture: Capture, apply: Apply) -> None:
    """From now on, run joblib's batches inside `apply(**capture())`."""
    import joblib.parallel

    for name in {"threading", "loky", "multiprocessing"} & joblib.parallel.BACKENDS.keys():
        carrier = _carrier(joblib.parallel.BACKENDS[name], capture, apply)
        joblib.register_parallel_backend(name, carrier)


def _carrier(backend: Any, capture: Capture, apply: Apply) -> type:
    class Carrier(backend):
        def start_call(self) -> None:
            # Later batches are submitted from joblib's own threads, which cannot see the caller's.
            self.carried = capture()
            super().start_call()

        def submit(self, func: Callable[[], Any], callback: Any = None) -> Any:
            batch = _Batch(func, apply, self.carried) if self.carried else func
            return super().submit(batch, callback)

    Carrier.__name__ = backend.__name__  # joblib prints it
    return Carrier
