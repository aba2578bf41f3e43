"""What every estimator shares: its public name, its stored format, atomic fits and `n_jobs`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from itertools import takewhile
from typing import Any, TypeVar, cast

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml import _checks
from fastml._runtime.config import config_context
from fastml._typing import Matrix
from fastml.exceptions import InvalidParameterError

Method = TypeVar("Method", bound=Callable[..., Any])

# Raise it whenever the meaning of stored state changes, and migrate older states on loading.
FORMAT_VERSION = 1
FORMAT_KEY = "_fastml_format"


class Estimator(BaseEstimator):
    """The base of fastml's estimators. Fitted state is plain arrays and scalars."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        path = cls.__module__.split(".")
        if path[0] == "fastml" and not cls.__name__.startswith("_"):
            # Pickles name the public module, so private files are free to move.
            cls.__module__ = ".".join(takewhile(lambda part: not part.startswith("_"), path))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), FORMAT_KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(FORMAT_KEY, None)
        if version != FORMAT_VERSION:
            advice = (
                " Upgrade fastml." if isinstance(version, int) and version > FORMAT_VERSION else ""
            )
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version!r}, and this fastml "
                f"reads format {FORMAT_VERSION}.{advice}"
            )
        super().__setstate__(state)

    def _training_data(self, X: Matrix, y: Any = "no_validation", **options: Any) -> Any:
        """X (and y, if given) as arrays, noting the columns. Solvers check the values."""
        return validate_data(self, X, y, **(_INPUT | options))

    def _new_data(self, X: Matrix, **options: Any) -> Any:
        """X as an array, for a fitted estimator that knows its columns."""
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **(_INPUT | options))


_INPUT: dict[str, Any] = {"dtype": [np.float64, np.float32], "ensure_all_finite": False}


def atomic(fit: Method) -> Method:
    """Leave the estimator as it was if `fit` raises. `fit` must replace arrays, not change them."""

    @wraps(fit)
    def guarded(self: Estimator, *arguments: Any, **options: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *arguments, **options)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


def threads_for(n_jobs: object) -> AbstractContextManager[Any]:
    """Use as many threads as `n_jobs` means to joblib; None leaves the setting alone."""
    if n_jobs is None:
        return nullcontext()
    if _checks.integer("n_jobs", n_jobs) == 0:
        raise InvalidParameterError("n_jobs must not be 0.")
    return config_context(n_threads=effective_n_jobs(n_jobs))
