"""A classifier's labels and its `class_weight`, taken as scikit-learn takes them."""

from collections.abc import Mapping
from typing import Any

from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from fastml import _checks
from fastml._typing import Array


def check_labels(y: Array) -> None:
    """Refuse a continuous y. Whole numbers pass, with a warning if most of them are distinct."""
    if y.dtype.kind not in "biu" or 2 * (int(y.max()) - int(y.min()) + 1) > len(y):
        check_classification_targets(y)


def checked_class_weight(class_weight: Any, classes: Array) -> Any:
    """None, "balanced", or the factor that a dict gives to each of the sorted classes."""
    if not isinstance(class_weight, Mapping):
        return _checks.choice("class_weight, unless a dict,", class_weight, ("balanced", None))
    for factor in class_weight.values():
        _checks.real("Each value of class_weight", factor, 0)
    return compute_class_weight(dict(class_weight), classes=classes, y=classes)
