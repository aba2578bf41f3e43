"""What every estimator shares: the form of its input, atomic fits and `n_jobs`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml import _checks
from fastml._runtime.config import config_context
from fastml._stored import Storable
from fastml._typing import Matrix
from fastml.exceptions import InvalidParameterError

Method = TypeVar("Method", bound=Callable[..., Any])


class Estimator(Storable, BaseEstimator):
    """The base of fastml's estimators. Fitted state is plain arrays and scalars."""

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
