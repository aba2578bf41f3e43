"""Keeps scikit-learn's own models picklable where the patch takes the only name of their class.

Its naive Bayes classes are defined in their public module. Under the patch, pickle would refuse to
store their models, since the name leads to another class. `Fallback.__setstate__` loads them.
"""

import copyreg
import operator
from pkgutil import resolve_name
from typing import Any


def has_one_name(original: type) -> bool:
    """Return whether the class is defined in the module whose name the patch replaces."""
    return getattr(original, "__module__", None) == "sklearn.naive_bayes"


def store_by_name(original: type) -> None:
    """Let the models of such a class be pickled while its name is taken."""
    if has_one_name(original):
        copyreg.pickle(original, _reduce)


def store_as_usual(original: type) -> None:
    """Undo any `store_by_name`."""
    if copyreg.dispatch_table.get(original) is _reduce:
        del copyreg.dispatch_table[original]


def _reduce(model: Any) -> tuple[Any, ...]:
    return operator.call, (_ClassName(type(model)),), model.__getstate__()


class _ClassName:
    """Acts as a class, and is pickled as its name without a check. Loading needs no fastml."""

    def __init__(self, named: type) -> None:
        self.named = named

    def __call__(self) -> object:
        return self.named()

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (f"{self.named.__module__}:{self.named.__name__}",)
