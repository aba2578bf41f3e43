"""The errors and warnings that fastml raises."""

import inspect
import os
import warnings
from pathlib import Path

__all__ = ["InvalidParameterError", "UnsupportedOptionError"]


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or lies outside its range."""


class UnsupportedOptionError(NotImplementedError, ValueError):
    """An option that scikit-learn has, and that fastml refuses rather than ignores."""


def warn_unconverged(message: str) -> None:
    """Issue scikit-learn's ConvergenceWarning, so that users have one class to filter."""
    from sklearn.exceptions import ConvergenceWarning

    warn(message, ConvergenceWarning)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning at the line that called into fastml."""
    package, level, frame = str(Path(__file__).parent), 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(package + os.sep):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
