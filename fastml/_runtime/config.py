"""The settings: process-wide defaults, and overrides that belong to one thread or task."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from numbers import Integral
from typing import Any, NamedTuple

from fastml._runtime.workers import carry_into_workers
from fastml.exceptions import InvalidParameterError

BACKENDS = ("auto", "numba", "cython")


class _Keep(Enum):
    """Marks a setting that is left as it is; None cannot, being a value of n_threads."""

    KEEP = "keep"


class _Overrides(NamedTuple):
    """The settings of the open contexts, and the thread that opened them.

    On free-threaded Python a new thread inherits the context variables of the one that starts it,
    and would keep these settings for good.
    """

    thread: threading.Thread
    settings: Mapping[str, Any]


patched: set[str] = set()  # the names of scikit-learn's that the patch serves now
_process: dict[str, Any] = {}
_local: ContextVar[_Overrides | None] = ContextVar("fastml", default=None)


def get_config() -> dict[str, Any]:
    """Return the settings that are in force in this thread.

    Returns
    -------
    dict
        The values of `backend` and `n_threads`, as `set_config` takes them.
    """
    settings = {"n_threads": None, **_process, **overrides()}
    return {"backend": backend_setting(), "n_threads": settings["n_threads"]}


def backend_setting() -> str:
    """Return the setting `backend` that is in force in this thread."""
    chosen: str | None = overrides().get("backend") or _process.get("backend")
    return chosen or _checked_backend("FASTML_BACKEND", os.environ.get("FASTML_BACKEND") or "auto")


def set_config(
    *, backend: str | _Keep = _Keep.KEEP, n_threads: int | _Keep | None = _Keep.KEEP
) -> None:
    """Change settings for the whole process. An open `config_context` still overrides them.

    Parameters
    ----------
    backend : {"auto", "numba", "cython"}
        Whose kernels run the hot loops. "auto" takes Cython's, which start at once, but Numba's for
        a job long enough to carry their compilation. Until it is set, FASTML_BACKEND decides.
    n_threads : int or None
        None follows OpenMP's limit (OMP_NUM_THREADS, joblib, threadpoolctl), up to the cores
        that the process may use. No result depends on it.
    """
    _process.update(_changes(backend, n_threads))


@contextmanager
def config_context(
    *, backend: str | _Keep = _Keep.KEEP, n_threads: int | _Keep | None = _Keep.KEEP
) -> Iterator[None]:
    """Change the settings of `set_config` inside a `with` block, unseen by other threads.

    Parameters
    ----------
    backend, n_threads
        As for `set_config`. A setting that is not given stays as it is.

    Examples
    --------
    >>> import fastml
    >>> with fastml.config_context(n_threads=1):
    ...     fastml.get_config()["n_threads"]
    1
    """
    token = _local.set(_own({**overrides(), **_changes(backend, n_threads)}))
    try:
        yield
    finally:
        _local.reset(token)


def overrides() -> Mapping[str, Any]:
    """Return the settings of the contexts that this thread has open."""
    found = _local.get()
    return found.settings if found and found.thread is threading.current_thread() else {}


def adopt_overrides(settings: Mapping[str, Any]) -> None:
    """Let a helper thread, in a copy of its caller's context, work under the caller's settings."""
    _local.set(_own(settings))


def _own(settings: Mapping[str, Any]) -> _Overrides:
    return _Overrides(threading.current_thread(), settings)


def _changes(backend: object, n_threads: object) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if n_threads is not _Keep.KEEP:
        changes["n_threads"] = _checked_threads(n_threads)
    if backend is not _Keep.KEEP:
        changes["backend"] = _checked_backend("backend", backend)
        carry_into_workers(_chosen_backend, config_context)
    return changes


def _chosen_backend() -> dict[str, str]:
    """What a worker must be told. It finds FASTML_BACKEND and its thread limit by itself."""
    backend = {**_process, **overrides()}.get("backend")
    return {} if backend is None else {"backend": backend}


def _checked_backend(name: str, value: object) -> str:
    if not (isinstance(value, str) and value in BACKENDS):
        raise InvalidParameterError(f"{name} must be one of {BACKENDS}; got {value!r}.")
    return value


def _checked_threads(value: object) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InvalidParameterError(f"n_threads must be None or an integer >= 1; got {value!r}.")
    return int(value)
