"""Carry settings into joblib's workers, which start with none.

joblib has no hook for this. Its register of backends would miss nested pools, and any backend that
is open already. So the first time that a program chooses a fastml backend, `Parallel` is changed in
one way: where a setting is in force when it is called, it runs each task inside that setting.
"""

from collections.abc import Callable, Iterable, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

Capture = Callable[[], dict[str, Any]]
Apply = Callable[..., AbstractContextManager[None]]


@dataclass(eq=False)  # the Dask backend hashes its functions
class _Carried:
    function: Callable[..., Any]
    apply: Apply
    settings: dict[str, Any]

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        with self.apply(**self.settings):
            return self.function(*arguments, **options)


def carried(tasks: Iterable[Any], apply: Apply, settings: dict[str, Any]) -> Iterable[Any]:
    """Return joblib's tasks, each of which now runs inside `apply(**settings)`."""
    wrapped = ((_Carried(task, apply, settings), *rest) for task, *rest in tasks)
    return list(wrapped) if isinstance(tasks, Sized) else wrapped


@cache
def carry_into_workers(capture: Capture, apply: Apply) -> None:
    """From now on, run joblib's tasks inside `apply(**capture())`."""
    from joblib import Parallel

    call = Parallel.__call__

    @wraps(call)
    def carrying(parallel: Any, iterable: Iterable[Any]) -> Any:
        # Now: later tasks are taken by joblib's own threads, which cannot see the caller's.
        if settings := capture():
            iterable = carried(iterable, apply, settings)
        return call(parallel, iterable)

    Parallel.__call__ = carrying
