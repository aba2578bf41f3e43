"""The target and the row weights, as every tree takes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from fastml import _checks
from fastml._typing import Array
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.tree_rules import balancing_factors


def single_target(estimator: object, y: Any, n_rows: int) -> Array:
    """y as one finite column, as long as X."""
    name = type(estimator).__name__
    if y is None:
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    _checks.not_lazy(y=y)
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuf"):
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        if y.ndim == 2 and y.shape[1] > 1:
            raise UnsupportedOptionError(
                f"{name} takes one target, and y has {y.shape[1]} columns. Fit a model for each, "
                "as sklearn.multioutput does."
            )
        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"y must have shape {(n_rows,)}, to match X's rows; got {y.shape}.")
    return np.asarray(_checks.finite("y", y) if y.dtype.kind == "f" else y)


def numbered_classes(y: Array) -> tuple[Array, Array]:
    """The sorted classes, and each row's place among them."""
    if y.dtype.kind in "biu" and 0 <= y.min() <= y.max() < len(y) // 2:
        numbers = y.astype(np.intp, copy=False)  # small integers need no sort
        present = np.bincount(numbers) > 0
        return np.flatnonzero(present).astype(y.dtype), (present.cumsum() - 1)[numbers]
    check_classification_targets(y)
    classes = np.unique(y)
    return classes, classes.searchsorted(y)


def class_factors(class_weight: Any, classes: Array, labels: Array, weights: Array | None) -> Array:
    """What `class_weight` makes of each class."""
    if isinstance(class_weight, Mapping):
        given = compute_class_weight(dict(class_weight), classes=classes, y=classes)
        factors = _checks.array("class_weight", given, classes.shape)
        if factors.min() < 0:
            raise ValueError("class_weight must not be negative.")
        return factors
    if _checks.choice("class_weight, unless a dict,", class_weight, ("balanced", None)) is None:
        return np.ones(len(classes))
    return balancing_factors(labels, weights)


def row_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Checked weights. scikit-learn's trees take negative ones, so those are a refused option."""
    weights = _checks.sample_weight(sample_weight, n_rows, signed=True)
    if weights is not None and weights.min() < 0:
        raise UnsupportedOptionError("Negative values in data passed to sample_weight.")
    return weights
