"""What estimators that work by blocks share: their results for each row, labels and scores."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any, cast

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import type_of_target

from fastml import _checks
from fastml._base.estimator import Estimator, Method, scored_target
from fastml._base.inputs import target
from fastml._base.inputs.fitted_columns import without_column_metadata
from fastml._base.inputs.lazy import lazy_numbers, lazy_target
from fastml._data.blocks import MAX_VALUES, ROW_VALUES, Block, result_array
from fastml._data.sources import as_blocks
from fastml._linalg.column_moments import column_moments
from fastml._runtime.memory import is_lazy, is_mapped
from fastml._runtime.pool import spans
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError

SCORE_WORK = 8  # the assumed cost of scoring one value; it only sizes the blocks
LABEL_BATCH = 1 << 20  # labels that are sorted or looked up at a time


def rowwise(method: Method) -> Method:
    """Let a method that gives a result for each row of an array take Dask arrays and maps too."""

    @wraps(method)
    def by_rows(self: Estimator, X: Matrix) -> Any:
        if not (self._by_blocks and (is_lazy(X) or is_mapped(X))):
            return method(self, X)
        X = self._new_data(X)
        if is_lazy(X):
            public = _detached(self, getattr(type(self), method.__name__))
            if not isinstance(public(_zero_row(X)), np.ndarray):
                raise UnsupportedOptionError(
                    "A frame of the results would gather those of all chunks. For a Dask X, call "
                    "set_output(transform='default')."
                )
        return map_rows(_detached(self, method), X)

    return cast(Method, by_rows)


def map_rows(function: Callable[[Array], Array], X: Matrix) -> Any:
    """Apply a function that treats each row alone: lazily on Dask, in batches on a memory map."""
    if is_lazy(X):
        from fastml._data.dask.rows import as_promised, map_chunks

        X = lazy_numbers(X)
        _checks.table_shape("X", X.shape)
        typed, like = partial(as_promised, X.dtype), function(_zero_row(X))
        return map_chunks(lambda chunk: _in_batches(function, typed(chunk)), X, like)
    return _in_batches(function, np.asarray(X)) if is_mapped(X) and X.ndim == 2 else function(X)


def encoded_labels(y: Any) -> tuple[Array, Any]:
    """Return the classes of a checked y, and each row's index among them, lazy if y is."""
    if not is_lazy(y):
        classes = _unique_classes(y)
        return classes, _encode(classes, y)
    from fastml._data.dask.rows import chunks_of

    y = lazy_target(y)
    found = [each for each in chunks_of(y).results(_unique_classes) if len(each)]
    classes = _unique_classes(target("y", np.concatenate(found)) if found else [])
    return classes, y.then(partial(_encode, classes), like=_encode(classes, classes))


class BlockClassifier(ClassifierMixin):
    """A classifier mixin whose `score` runs on the workers for a Dask X."""

    def score(self, X: Matrix, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to predict.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,) or None, default=None
            The weight of each row.

        Returns
        -------
        float
            The weighted fraction of the rows whose class is predicted correctly.
        """
        if not (self._by_blocks and is_lazy(X)):
            _checks.not_lazy(y=y, sample_weight=sample_weight)
            return float(super().score(X, *scored_target(self, y, sample_weight)))
        y = lazy_target(y) if is_lazy(y) else target("y", y)
        return float(_score_moments(self, X, y, sample_weight, _is_correct, 1).mean[0])


class BlockRegressor(RegressorMixin):
    """A regressor mixin whose `score` runs on the workers for a Dask X."""

    def score(self, X: Matrix, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R^2, of the predictions.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to predict.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their true targets.
        sample_weight : array-like of shape (n_samples,) or None, default=None
            The weight of each row.

        Returns
        -------
        float
            The weighted R^2, or its mean over several targets.
        """
        if not (self._by_blocks and is_lazy(X)):
            _checks.not_lazy(y=y, sample_weight=sample_weight)
            return float(super().score(X, *scored_target(self, y, sample_weight)))
        y = lazy_target(y) if is_lazy(y) else target("y", y, numeric=True)
        n_targets = 1 if y.ndim == 1 else y.shape[1]
        _, means, variances = _score_moments(
            self, X, y, sample_weight, _targets_and_residuals, 2 * n_targets
        )
        spread, error = variances[:n_targets], (variances + means**2)[n_targets:]
        # As in scikit-learn, a constant target scores one if it is met, and zero if not.
        return float(1 - np.divide(error, spread, out=np.sign(error), where=spread > 0).mean())


def _score_moments(
    estimator: Any, X: Matrix, y: Any, weights: Any, compare: Callable[..., Array], n_columns: int
) -> Any:
    """Return the moments of the columns that `compare` makes of the targets and the predictions."""
    X, predict = estimator._new_data(X), _detached(estimator, type(estimator).predict)

    def change(block: Block) -> Block:
        y_true, y_pred = (each.reshape(len(block), -1) for each in (block.y, predict(block.X)))
        if y_true.shape != y_pred.shape:
            raise ValueError(f"y has {y_true.shape[1]} columns, and the model {y_pred.shape[1]}.")
        return replace(block, X=np.ascontiguousarray(compare(y_true, y_pred), np.float64))

    blocks = as_blocks(X, weights, y, work_per_value=SCORE_WORK, scan=False)
    return column_moments(blocks.derived(change, n_columns=n_columns))


def _is_correct(y_true: Array, y_pred: Array) -> Array:
    if isinstance(y_true[0, 0], str) != isinstance(y_pred[0, 0], str):
        raise ValueError("y and the classes must both be strings, or both be numbers.")
    return np.asarray(y_true == y_pred)


def _targets_and_residuals(y_true: Array, y_pred: Array) -> Array:
    y_true = _checks.array("y", y_true, y_true.shape)
    return np.hstack([y_true, y_true - y_pred])


def _detached(estimator: Estimator, method: Callable[..., Array]) -> Callable[[Array], Array]:
    """Return the method as a function of arrays, on a model without column names or `labels_`."""
    kind, state = type(estimator), vars(without_column_metadata(estimator))
    state.pop("labels_", None)

    def call(X: Array) -> Array:
        model: Any = object.__new__(kind)  # one that was put together by hand might not unpickle
        vars(model).update(state)
        return method(model, X)

    return call


def _zero_row(X: Any) -> Array:
    return np.zeros((1, X.shape[1]), _checks.float_type(X.dtype))


def _in_batches(function: Callable[[Array], Array], X: Array) -> Array:
    def result(rows: slice) -> Array:
        return function(_checks.matrix("X", X[rows], any_order=True, scan=False))

    first, *others = spans(len(X), MAX_VALUES // (X.shape[1] + ROW_VALUES) + 1)
    found = result(first)
    if not others:
        return found
    whole = result_array((len(X), *found.shape[1:]), found.dtype)
    whole[first] = found
    for rows in others:
        whole[rows] = result(rows)
    return whole


def _unique_classes(y: Any) -> Array:
    """Return the sorted classes. A continuous y is refused before its values pile up."""
    y = np.asarray(y)
    classes: Array = y[:0]
    for rows in spans(len(y), LABEL_BATCH):
        found = np.unique(y[rows])
        classes = np.union1d(classes, found) if len(classes) else found
        if y.dtype.kind == "f" and (_checks.finite("y", classes) % 1).any():
            raise ValueError("Unknown label type: continuous. A classifier needs discrete classes.")
    if len(classes) and y.dtype.kind not in "biuf":
        type_of_target(classes[:2], input_name="y", raise_unknown=True)
    return classes


def _encode(classes: Array, y: Array) -> Array:
    if len(classes) == 2:
        return np.asarray(y == classes[1]).view(np.uint8)
    codes = np.empty(len(y), np.min_scalar_type(len(classes)))
    for rows in spans(len(y), LABEL_BATCH):
        codes[rows] = classes.searchsorted(y[rows])
    return codes
