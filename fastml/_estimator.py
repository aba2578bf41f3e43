"""What every estimator shares: the form of its input, atomic fits and `n_jobs`."""

import inspect
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml import _checks
from fastml._runtime.config import config_context
from fastml._runtime.memory import is_lazy, is_mapped
from fastml._stored import Storable
from fastml._typing import Matrix
from fastml._validation.lazy import stand_in, validated_lazy
from fastml.exceptions import InvalidParameterError

Method = TypeVar("Method", bound=Callable[..., Any])

NO_TARGET = "no_validation"  # scikit-learn's word for it
PLAIN_OPTIONS = {"accept_sparse", "ensure_min_samples", "multi_output", "y_numeric"}
SHORT_FRAME = 1000  # rows; a longer frame could be converted in vain, or be sparse and huge


class Estimator(Storable, BaseEstimator):
    """The base of fastml's estimators. Fitted state is plain arrays and scalars."""

    # Whether its solver sees the rows only through `Blocks`. If so, a memory map or a Dask array
    # reaches the solver untouched. If not, a Dask collection is refused.
    _by_blocks: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        score = inspect.getattr_static(cls, "score", None)
        if score in (ClassifierMixin.score, RegressorMixin.score):  # these would gather a Dask y
            cls.score = _refusing_dask(score)
        super().__init_subclass__(**options)

    def _training_data(self, X: Matrix, y: Any = NO_TARGET, **options: Any) -> Any:
        """X (and y, if given) as arrays, noting the columns. Solvers check the values."""
        if not _are_plain(X, y, options):
            return self._validated(X, y, True, options)
        self.__dict__.pop("feature_names_in_", None)  # all that scikit-learn would do, slowly
        self.n_features_in_: int = X.shape[1]
        return X if y is NO_TARGET else (X, y)

    def _new_data(self, X: Matrix, **options: Any) -> Any:
        """X as an array, for a fitted estimator that knows its columns."""
        # scikit-learn's checks take most of the time of a short prediction, and pass such rows.
        if options.keys() <= {"accept_sparse"}:
            rows = _unnamed(X, vars(self).get("feature_names_in_"))
            if _is_plain(rows, **options) and rows.shape[1] == vars(self).get("n_features_in_"):
                return rows
        check_is_fitted(self)
        return self._validated(X, NO_TARGET, False, options)

    def _stored_columns(self, *report: str) -> int | None:
        """For `_check_state`: the number of columns, if the model knows it.

        `report` names what a fit tells about itself. A model has all of that and its number of
        columns; or, if it was put together by hand, none of it.
        """
        state = vars(self)
        if any(name in state for name in report):
            for name in *report, "n_features_in_":
                value = getattr(self, name)
                if isinstance(value, float | np.floating) and math.isnan(value):
                    raise ValueError(f"{name} is NaN.")
        if "n_features_in_" not in state:
            return None
        n_columns = _checks.integer("n_features_in_", self.n_features_in_, 1)
        if len(state.get("feature_names_in_", range(n_columns))) != n_columns:
            raise ValueError(f"feature_names_in_ must hold {n_columns} names.")
        return n_columns

    def _validated(self, X: Matrix, y: Any, reset: bool, options: dict[str, Any]) -> Any:
        options = _INPUT | {"reset": reset} | options
        if self._by_blocks and is_lazy(X):
            return validated_lazy(X, y, partial(validate_data, self, **options))
        _checks.not_lazy(X=X, y=y)
        if not (self._by_blocks and is_mapped(X) and X.dtype.kind in "biuf" and X.ndim == 2):
            return validate_data(self, X, y, **options)
        checked = validate_data(self, stand_in(X.shape), y, **options)
        return (X, checked[1]) if isinstance(checked, tuple) else X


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

    return _refusing_dask(cast(Method, guarded))


def threads_for(n_jobs: object) -> AbstractContextManager[Any]:
    """Use as many threads as `n_jobs` means to joblib; None leaves the setting alone."""
    if n_jobs is None:
        return nullcontext()
    if _checks.integer("n_jobs", n_jobs) == 0:
        raise InvalidParameterError("n_jobs must not be 0.")
    return config_context(n_threads=effective_n_jobs(n_jobs))


def as_configured(rows: Matrix) -> Any:
    """CSR rows as a sparse array or a sparse matrix, as scikit-learn's setting asks."""
    as_array = get_config()["sparse_interface"] == "sparray"
    return (sparse.csr_array if as_array else sparse.csr_matrix)(rows)


def _refusing_dask(method: Method) -> Method:
    """Refuse a Dask collection as any argument, unless the estimator works by blocks."""

    @wraps(method)
    def guarded(self: Estimator, *arguments: Any, **options: Any) -> Any:
        if any(map(is_lazy, (*arguments, *options.values()))) and not self._by_blocks:
            names = list(inspect.signature(method).parameters)[1:]
            _checks.not_lazy(**dict(zip(names, arguments, strict=False)), **options)
        return method(self, *arguments, **options)

    return cast(Method, guarded)


def _unnamed(X: Matrix, names: Any) -> Any:
    """X if no names are due; the values of a short frame that has those names; else None."""
    if names is None:
        return X
    is_frame = type(X).__name__ == "DataFrame" and hasattr(X, "to_numpy")
    if is_frame and len(X) <= SHORT_FRAME and list(X.columns) == list(names):
        values = X.to_numpy()  # scikit-learn keeps float32 only for pandas
        return values if values.dtype == np.float64 or hasattr(X, "iloc") else None
    return None


def _is_plain(X: Matrix, accept_sparse: Any = False) -> bool:
    """Whether X is a table of floats that needs no conversion."""
    if sparse.issparse(X):
        taken = X.format == "csr" and (accept_sparse is True or "csr" in (accept_sparse or ()))
    else:
        taken = type(X) is np.ndarray
    return taken and X.ndim == 2 and X.dtype in _INPUT["dtype"] and X.shape[0] > 0


def _are_plain(X: Matrix, y: Any, options: dict[str, Any]) -> bool:
    """Whether scikit-learn's checks of training data would return X and y as they are."""
    if not (options.keys() <= PLAIN_OPTIONS and _is_plain(X) and X.shape[1]):
        return False
    if len(X) < options.get("ensure_min_samples", 1):
        return False
    if y is NO_TARGET:
        return True
    is_column = type(y) is np.ndarray and y.shape == X.shape[:1] and y.flags.c_contiguous
    return is_column and y.dtype.kind in "biuf" and all(map(math.isfinite, (y.min(), y.max())))
