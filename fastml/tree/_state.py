"""Checks of the loaded state of a tree or a forest."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastml import _checks
from fastml.tree._categories import check_categories


def check_columns_and_classes(model: Any, n_features: int) -> None:
    """Raise unless the model has its nodes' columns and, as a classifier, each target's classes."""
    if model._stored_columns() != n_features:
        raise ValueError(f"n_features_in_ must be {n_features}, as in its nodes.")
    check_categories(getattr(model, "_categories", None), n_features)
    if not is_classifier(model):
        return
    counts = getattr(model, "n_classes_", len(model.classes_))
    several = np.ndim(counts) > 0
    lines = model.classes_ if several else [model.classes_]
    shapes = [(count,) for count in np.ravel(counts)]
    if not isinstance(lines, list) or [classes.shape for classes in lines] != shapes:
        raise ValueError(f"classes_ does not list {counts} classes.")
    for classes in lines:
        if classes.dtype.kind == "f":
            _checks.finite("classes_", classes)


def check_floats(name: str, values: Any, shape: tuple[int, ...]) -> None:
    if not (isinstance(values, np.ndarray) and values.dtype.kind == "f"):
        raise TypeError(f"{name} must be an array of floats.")
    _checks.array(name, values, shape)
