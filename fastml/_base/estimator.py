"""What every estimator shares: the form of its input, atomic fits and `n_jobs`."""

import inspect
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import metadata_routing
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y

from fastml import _checks
from fastml._base.inputs import fitted_columns, naming_columns, target
from fastml._base.inputs.fitted_columns import COLUMN_NOTES
from fastml._base.inputs.fitted_columns import NO_TARGET as NO_TARGET
from fastml._base.inputs.frames import array_of, as_series, has_only_numbers, is_frame, short_values
from fastml._base.inputs.lazy import stand_in, validated_lazy
from fastml._base.inputs.numeric import FLOATS, Clock, Numbers, read_numbers
from fastml._base.stored import Storable
from fastml._runtime.config import config_context
from fastml._runtime.memory import is_lazy, is_mapped
from fastml._runtime.threads import threads_of
from fastml._typing import Matrix
from fastml.exceptions import InvalidParameterError

Method = TypeVar("Method", bound=Callable[..., Any])

PLAIN_OPTIONS = {"accept_sparse", "ensure_min_samples", "multi_output", "y_numeric"}
# From scikit-learn 1.10 on, this lets `sample_weight` be routed as it is to that library's classes.
AutoRequestMixin: Any = getattr(metadata_routing, "AutoRequestMixin", type("NoAutoRequest", (), {}))


class Estimator(Storable, AutoRequestMixin, BaseEstimator):
    """The base of fastml's estimators. Fitted state is plain arrays and scalars."""

    # Whether its solver sees the rows only through `Blocks`. If so, a memory map or a Dask array
    # reaches the solver untouched. If not, a Dask collection is refused.
    _by_blocks: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        score = inspect.getattr_static(cls, "score", None)
        if score in (ClassifierMixin.score, RegressorMixin.score):  # these would gather a Dask y
            cls.score = _refusing_dask(_reading_y(score))
        for name, method in list(vars(cls).items()):
            if not name.startswith("_") and _takes_table(method):
                setattr(cls, name, naming_columns(method, 1))
        super().__init_subclass__(**options)

    def _shared_parameters(self) -> dict[str, int]:
        """Return the parameters in which candidates may differ and still share their work.

        Each comes with the order in which to fit its values. `shared_work.py` has the protocol.
        """
        return {}

    def _training_data(self, X: Matrix, y: Any = NO_TARGET, **options: Any) -> Any:
        """Return x (and y, if given) as arrays, noting the columns. Solvers check the values."""
        if not _are_plain(X, y, options):
            return self._validated(X, y, True, options)
        self._note_unnamed(X)  # this is all that `_validated` would do, and is faster
        return X if y is NO_TARGET else (X, y)

    def _note_unnamed(self, X: Matrix) -> None:
        """Note the columns of an array of numbers, and forget those of an earlier fit."""
        for name in COLUMN_NOTES:
            self.__dict__.pop(name, None)
        self.n_features_in_: int = X.shape[1]

    def _new_data(self, X: Matrix, **options: Any) -> Any:
        """Return x as an array, for a fitted estimator that knows its columns."""
        # scikit-learn's checks take most of the time of a short prediction, and pass such rows.
        if options.keys() <= {"accept_sparse"}:
            rows = self._plain_rows(X, **options)
            if rows is not None:
                return rows
        check_is_fitted(self)
        return self._validated(X, NO_TARGET, False, options)

    def _plain_rows(self, X: Matrix, accept_sparse: Any = False) -> Any:
        """Return X's values if they are floats that have the columns of the fit, or else None."""
        state = vars(self)
        names = state.get("feature_names_in_")
        rows = X if names is None else short_values(X, names)
        fits = _is_plain(rows, accept_sparse) and rows.shape[1] == state.get("n_features_in_")
        return rows if fits and not state.get("_time_columns") else None

    def _stored_columns(self, *report: str) -> int | None:
        """Return the number of columns of a stored model, or None if it does not know it.

        This serves `_check_state`. `report` names the attributes that describe a fit. A model must
        have all of them and `n_features_in_`, or, if it was put together by hand, none of them.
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if sparse.issparse(value):  # before any other check lets SciPy read it
                _checks.sparse_indices(f"{name} of this stored {type(self).__name__}", value)
        fitted_columns.check_stored_notes(type(self).__name__, state)
        super().__setstate__(state)

    def _migrate(self, version: int) -> None:
        super()._migrate(version)
        if version < 2 and "n_features_in_" in vars(self):
            self._time_columns = None  # they were not noted

    def _validated(self, X: Matrix, y: Any, reset: bool, options: dict[str, Any]) -> Any:
        """Return X, and y if given, as arrays. Note the columns if `reset`, or else check them."""
        options = _INPUT | options
        if self._by_blocks and is_lazy(X):
            checked = validated_lazy(X, y, partial(self._on_stand_in, reset, options))
            times = read_numbers(X._meta).times
            if times and not reset and vars(self).get("_time_columns", {}) is None:
                raise ValueError("This model does not know the unit of its times. Fit it again.")
            fitted_columns.check_times(self, times, reset)
            return checked
        _checks.not_lazy(X=X, y=y)
        if options.pop("skip_check_array", False):
            return self._untouched(X, y, reset, options.get("ensure_2d", True))
        X = _checks.unmasked(X)
        if self._by_blocks and is_mapped(X) and X.dtype.kind in "biuf" and X.ndim == 2:
            checked, times = self._converted(stand_in(X.shape), y, reset, options)
            checked = (X, checked[1]) if isinstance(checked, tuple) else X
        else:
            checked, times = self._converted(X, y, reset, options)
        rows = checked[0] if isinstance(checked, tuple) else checked
        fitted_columns.check_times(self, times, reset, rows)
        return checked

    def _on_stand_in(self, reset: bool, options: dict[str, Any], X: Matrix, y: Any) -> Any:
        return self._converted(X, y, reset, options)[0]

    def _converted(
        self, X: Matrix, y: Any, reset: bool, options: dict[str, Any]
    ) -> tuple[Any, dict[int, str]]:
        """Return what `_validated` does, and the kind of each column that held times."""
        fitted_columns.check_names(self, X, y, reset)
        X = X if reset else fitted_columns.in_stored_units(self, X)
        values, times = _read(X, options, fitted_columns.time_converter(self, reset))
        if y is None or y is NO_TARGET:
            checked = values = check_array(values, input_name="X", estimator=self, **options)
        else:
            y = target("y", y, numeric=isinstance(self, RegressorMixin))
            checked = check_X_y(values, y, estimator=self, **options)
            values = checked[0]
        fitted_columns.check_width(self, values.shape[1], reset)
        return checked, times

    def _untouched(self, X: Matrix, y: Any, reset: bool, is_table: bool) -> Any:
        """Note or check the columns of an X whose values are for someone else to read."""
        fitted_columns.check_names(self, X, y, reset, count=is_table)
        if reset:
            self.__dict__.pop("_time_columns", None)
        return X if y is None or y is NO_TARGET else (X, y)


_INPUT: dict[str, Any] = {"dtype": FLOATS, "ensure_all_finite": False}


def _read(X: Matrix, options: dict[str, Any], clock: Clock) -> Numbers:
    """Return the numbers in X. With `dtype=None`, values that are not numbers stay as they are."""
    if as_series(X) is not None:
        return Numbers(X, {})  # scikit-learn refuses it, and tells how to make it a frame
    kept = options["dtype"]
    if kept is None and not sparse.issparse(X):
        if not is_frame(X):
            return Numbers(array_of(X), {})
        if not has_only_numbers(X):
            return Numbers(X, {})
    kept = kept if isinstance(kept, list) else None
    return read_numbers(X, "X", options.get("accept_sparse", False), kept, clock)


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
    """Return a context with as many threads as `n_jobs` means to joblib. None changes nothing."""
    if n_jobs is None:
        return nullcontext()
    if _checks.integer("n_jobs", n_jobs) == 0:
        raise InvalidParameterError("n_jobs must not be 0.")
    return config_context(n_threads=threads_of(cast(int, n_jobs)))


def as_configured(rows: Matrix) -> Any:
    """Return CSR rows as a sparse array or a sparse matrix, as scikit-learn's setting asks."""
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


def _reading_y(score: Method) -> Method:
    """Hand scikit-learn's `score` a target and weights that were read as those of a fit are."""

    @wraps(score)
    def read(self: Estimator, X: Matrix, y: Any, sample_weight: Any = None) -> Any:
        return score(self, X, *scored_target(self, y, sample_weight))

    return cast(Method, read)


def scored_target(model: Estimator, y: Any, sample_weight: Any) -> tuple[Any, Any]:
    """Return the y and the weights of a call to `score`, as arrays without missing values."""
    y = target("y", y, numeric=isinstance(model, RegressorMixin))
    if sample_weight is None:
        return y, None
    return y, target("sample_weight", sample_weight, numeric=True)


def _takes_table(method: object) -> bool:
    """Return whether this is a method whose first argument is X."""
    if not inspect.isfunction(method):
        return False
    code = inspect.unwrap(method).__code__
    return bool(code.co_argcount > 1 and code.co_varnames[1] == "X")


def _is_plain(X: Matrix, accept_sparse: Any = False) -> bool:
    """Return whether X is a table of floats that needs no conversion."""
    if sparse.issparse(X):
        taken = X.format == "csr" and (accept_sparse is True or "csr" in (accept_sparse or ()))
    else:
        taken = type(X) is np.ndarray
    return taken and X.ndim == 2 and X.dtype in _INPUT["dtype"] and X.shape[0] > 0


def _are_plain(X: Matrix, y: Any, options: dict[str, Any]) -> bool:
    """Return whether scikit-learn's checks of training data would return X and y as they are."""
    if not (options.keys() <= PLAIN_OPTIONS and _is_plain(X) and X.shape[1]):
        return False
    if len(X) < options.get("ensure_min_samples", 1):
        return False
    if y is NO_TARGET:
        return True
    is_column = type(y) is np.ndarray and y.shape == X.shape[:1] and y.flags.c_contiguous
    return is_column and y.dtype.kind in "biuf" and all(map(math.isfinite, (y.min(), y.max())))
