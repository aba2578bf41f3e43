"""A classifier's labels and its `class_weight`, taken as scikit-learn takes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from fastml import _checks
from fastml._base.inputs.fitted_columns import as_text
from fastml._typing import Array


def check_labels(y: Array) -> None:
    """Refuse a continuous y. Whole numbers pass, with a warning if most of them are distinct."""
    if y.dtype.kind not in "biu" or 2 * (int(y.max()) - int(y.min()) + 1) > len(y):
        check_classification_targets(y)


def checked_class_weight(class_weight: Any, classes: Array) -> Any:
    """Return none, "balanced", or the factor that a dict gives to each of the sorted classes."""
    if not isinstance(class_weight, Mapping):
        return _checks.choice("class_weight, unless a dict,", class_weight, ("balanced", None))
    for factor in class_weight.values():
        _checks.real("Each value of class_weight", factor, 0)
    # Keys that were read from JSON are text, and so are labels that were read without their type.
    by_text = {as_text(key): key for key in class_weight}
    keys = {
        index: label if label in class_weight else by_text[as_text(label)]
        for index, label in enumerate(classes)
        if label in class_weight or as_text(label) in by_text
    }
    if len(keys) < len(classes) and (unused := class_weight.keys() - keys.values()):
        raise ValueError(
            f"The classes, {np.delete(classes, list(keys)).tolist()}, are not in class_weight, "
            f"whose keys {sorted(unused, key=str)} are not classes of y."
        )
    factors = np.ones(len(classes))
    factors[list(keys)] = [class_weight[key] for key in keys.values()]
    return factors
