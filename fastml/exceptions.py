"""The errors and warnings that fastml raises."""

import inspect
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

__all__ = ["InvalidParameterError", "UnsupportedOptionError"]


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or lies outside its range."""


class UnsupportedOptionError(NotImplementedError, ValueError):
    """An option that scikit-learn has, and that fastml refuses rather than ignores."""


class HeldWarning(NamedTuple):
    """A warning that has not been issued yet."""

    message: str
    category: type[Warning]


_held: ContextVar[list[HeldWarning] | None] = ContextVar("fastml_warnings", default=None)


@contextmanager
def warnings_held() -> Iterator[list[HeldWarning]]:
    """Collect fastml's own warnings instead of issuing them. Other threads are not affected."""
    held: list[HeldWarning] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


def warn_unconverged(message: str) -> None:
    """Issue scikit-learn's ConvergenceWarning, so that users have one class to filter."""
    from sklearn.exceptions import ConvergenceWarning

    warn(message, ConvergenceWarning)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning at the line that called into fastml."""
    if (held := _held.get()) is not None:
        held.append(HeldWarning(message, category))
        return
    package, level, frame = str(Path(__file__).parent), 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(package + os.sep):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
