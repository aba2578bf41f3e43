"""What the patch must know of the steps around scikit-learn's methods, and within them."""

import inspect
from functools import cache
from typing import Any

import numpy as np
import sklearn

from fastml._sklearn.parameters import defaults
from fastml._sklearn.scorers import has_callbacks
from fastml.exceptions import UnsupportedOptionError

# What a subclass can define without changing the work of a method that it inherits. Its own `fit`
# or `score` reaches the patch only by calling its base's.
NO_STEPS = {
    "_abc_impl",
    "_parameter_constraints",
    "_sklearn_auto_wrap_output_keys",
    "fit",
    "get_metadata_routing",
    "get_params",
    "score",
    "set_params",
}
# The patch fits a copy of the model, and reads and writes its attributes directly.
HOOKS = {"__del__", "__getattr__", "__getattribute__", "__setattr__"}


def refuse_other_steps(model: Any, name: str, method: str) -> None:
    """Refuse a model that would not run the steps of scikit-learn's class `name`, as they are."""
    kind = type(model)
    listed = _base_named(kind, name)
    steps = _steps(listed) | {"fit"} if method.startswith("fit_") else _steps(listed)
    replaced = steps.intersection(vars(model))
    if kind is not listed:
        for base in kind.__mro__:
            if base not in listed.__mro__:
                replaced |= _overridden(kind, base, steps)
        if missing := defaults(listed).keys() - vars(model).keys():
            raise UnsupportedOptionError(f"{kind.__name__} does not keep {min(missing)}.")
    if replaced:
        raise UnsupportedOptionError(f"{kind.__name__} overrides {min(replaced)}.")


def check_before_fit(model: Any, name: str, method: str) -> None:
    """Refuse a fit that has callbacks, and check parameters that no wrapper has checked."""
    if has_callbacks(model):
        raise UnsupportedOptionError("It has callbacks.")
    is_checked = _checks_first(_base_named(type(model), name), method)
    if not (is_checked or sklearn.get_config()["skip_parameter_validation"]):
        model._validate_params()


def training_rows(model: Any) -> Any:
    """Return the rows that a model of neighbours searches, or None before its fit."""
    return vars(model).get("_fit_X")


def has_search_tree(model: Any) -> bool:
    """Return whether a fitted model of neighbours has a k-d tree or a ball tree."""
    return vars(model).get("_tree") is not None


def knows_its_draws(forest: Any) -> bool:
    """Return whether scikit-learn can draw again the rows of a forest that fastml grew."""
    return not forest.bootstrap or forest._n_samples_bootstrap is not None


def shows_its_classes(network: Any) -> bool:
    """Return whether a network's public classes are still those that it predicts."""
    return np.array_equal(network.classes_, network._label_binarizer.classes_)


def shows_its_coefficients(machine: Any) -> bool:
    """Return whether a machine's public coefficients are still those that LIBSVM predicts with."""
    sign = -1 if len(vars(machine).get("classes_", ())) == 2 else 1
    public, private = machine.dual_coef_, machine._dual_coef_
    if machine._sparse:
        public, private = public.data, private.data
    return np.array_equal(machine.intercept_, sign * machine._intercept_) and np.array_equal(
        public, sign * private
    )


def _base_named(kind: type, name: str) -> type:
    """Return the last class of that name, since a subclass may have taken the name too."""
    if kind.__name__ == name and kind.__module__.startswith("sklearn."):
        return kind
    return next(base for base in reversed(kind.__mro__) if base.__name__ == name)


@cache
def _steps(listed: type) -> frozenset[str]:
    """Return the names of the methods that the class's other methods may call."""
    methods = {
        name
        for base in listed.__mro__
        for name, value in vars(base).items()
        if hasattr(value, "__get__") and not isinstance(value, property)
    }
    named = {name for name in methods if not name.endswith(("__", "_request"))}
    return frozenset(named - NO_STEPS | HOOKS)


def _overridden(kind: type, base: type, steps: frozenset[str]) -> frozenset[str]:
    """Return the steps that `kind` takes from `base`, which may come after the listed class.

    A property with a setter counts as one, since it may stand for a parameter or a fitted value.
    """
    return frozenset(
        name
        for name, value in vars(base).items()
        if name in steps or (isinstance(value, property) and value.fset)
        if inspect.getattr_static(kind, name) is value
    )


@cache
def _checks_first(listed: type, method: str) -> bool:
    """Return whether the method lies under `_fit_context`, which checks the parameters."""
    function = inspect.getattr_static(listed, method)
    while hasattr(function, "__wrapped__"):
        if getattr(function, "__globals__", {}).get("__name__") == "sklearn.base":
            return True
        function = function.__wrapped__
    return False


class _Reached(BaseException):
    """scikit-learn has come to the rows. Its handlers must not catch this."""


class _Unread:
    """Has the shape of a table, and ends a fit that asks for its values."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "_Unread":
        return _Unread(self.shape[1:])

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise _Reached


def run_until_rows(fit: Any, model: Any, shape: tuple[int, ...], y: Any) -> None:
    """Run scikit-learn's `fit` up to its reading of X.

    This gives its own errors and deprecation warnings for a combination of parameters, which change
    with each release.
    """
    try:
        fit(model, _Unread(shape), y)
    except _Reached:
        return
    raise UnsupportedOptionError("scikit-learn has changed how this fit reads X.")
