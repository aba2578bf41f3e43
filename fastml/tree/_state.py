"""Checks of the loaded state of a tree or a forest."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastml import _checks


def check_columns_and_classes(model: Any, n_features: int) -> None:
    """The model's columns are those of its nodes, and a classifier has a line of classes."""
    if model._stored_columns() != n_features:
        raise ValueError(f"n_features_in_ must be {n_features}, as in its nodes.")
    if is_classifier(model):
        n_classes = getattr(model, "n_classes_", len(model.classes_))
        if model.classes_.shape != (n_classes,):
            raise ValueError(f"classes_ does not list {n_classes} classes.")
        if model.classes_.dtype.kind == "f":
            _checks.finite("classes_", model.classes_)


def check_floats(name: str, values: Any, shape: tuple[int, ...]) -> None:
    if not (isinstance(values, np.ndarray) and values.dtype.kind == "f"):
        raise TypeError(f"{name} must be an array of floats.")
    _checks.array(name, values, shape)
