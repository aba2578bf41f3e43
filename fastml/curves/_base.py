"""What the curves share: their input, and their linearisation at the fitted parameters."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import RegressorMixin

from fastml import _checks
from fastml._base.estimator import Estimator
from fastml._base.inputs import naming_columns
from fastml._base.inputs.frames import array_of
from fastml._typing import Array, Matrix


class Linearisation(NamedTuple):
    """A fitted model to first order in its parameters, from which standard errors follow."""

    names: list[str]
    estimate: Array
    fitted: Array
    columns: Matrix  # the derivatives by all parameters but the intercept
    has_intercept: bool
    conversion: Array | None = None  # from the parameters of `columns` to those that are named
    # Whether the loss is smooth, so that the residual is orthogonal to the columns.
    is_smooth: bool = True


class Curve(RegressorMixin, Estimator):
    """A regressor that takes a 1-D X for a single column."""

    def _training_points(self, X: Matrix, y: Any, sample_weight: Any) -> tuple[Array, Array, Array]:
        """Return x, y and the weights, for the rows whose weight is not zero."""
        X, y = self._training_data(_as_table(X), y, y_numeric=True)
        x, y = self._abscissa(X), _checks.array("y", y, (len(X),))
        weights = _checks.sample_weight(sample_weight, len(y))
        if weights is None:
            return x, y, np.ones(len(y))
        return x[..., weights > 0], y[weights > 0], weights[weights > 0]

    @partial(naming_columns, place=1)
    def _new_points(self, X: Matrix) -> Array:
        return self._abscissa(self._new_data(_as_table(X)))

    def _abscissa(self, X: Array) -> Array:
        if X.shape[1] != 1:
            raise ValueError(f"This {type(self).__name__} takes one column; X has {X.shape[1]}.")
        return _checks.array("X", X[:, 0], (None,))

    def _linearise(self, X: Matrix) -> Linearisation:
        """Return the fitted model to first order in its parameters, at the rows of X."""
        raise NotImplementedError


def require_distinct(x: Array, count: int, what: str) -> None:
    distinct = np.unique(x, axis=-1).shape[-1] if x.ndim == 2 else len(np.unique(x))
    if distinct < count:
        raise ValueError(
            f"{what} needs {count} distinct values of x; got {distinct} in {x.shape[-1]} sample(s)."
        )


def _as_table(X: Matrix) -> Matrix:
    if hasattr(X, "to_frame") and len(X.shape) == 1:
        return X.to_frame()
    is_column = hasattr(X, "to_numpy") and not hasattr(X, "columns")  # of Arrow, or pandas.array
    is_flat = (is_column or isinstance(X, np.ndarray | list | tuple | range)) and np.ndim(X) == 1
    return np.reshape(array_of(X), (-1, 1)) if is_flat else X
