"""The translation of a model's parameters for the other library's class."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from fastml._sklearn.transfer import State
from fastml.exceptions import UnsupportedOptionError

OnLoss = Callable[[str], None]
LOST = object()  # stands for a value that the other library cannot express


@cache
def defaults(kind: type) -> State:
    """Return the default of each parameter of a class."""
    return {name: each.default for name, each in inspect.signature(kind).parameters.items()}


def refuse(reason: str) -> None:
    """Raise the error for something that the other library lacks."""
    raise UnsupportedOptionError(reason)


def translated(model: Any, source: type, target: type, overrides: State, on_loss: OnLoss) -> State:
    """Return the arguments for `target`: the model's own, except for those in `overrides`.

    `on_loss` is told of each parameter that is left out: one whose override is `LOST`, or one that
    `target` lacks, unless it has its default or an override.
    """
    given, known = vars(model), defaults(target)
    arguments = {}
    for name, default in defaults(source).items():
        if name in known:
            arguments[name] = given[name]
        elif name not in overrides and not is_same(given[name], default):
            on_loss(f"{library_of(target)}'s {target.__name__} has no {name}.")
    for name, value in overrides.items():
        if value is LOST:
            on_loss(f"{library_of(target)}'s {target.__name__} cannot take this {name}.")
            del arguments[name]
        elif name in known:
            arguments[name] = value
    return arguments


def library_of(kind: type) -> str:
    """Return the name of the library that has one of two counterparts."""
    return "fastml" if kind.__module__.startswith("fastml.") else "scikit-learn"


def is_same(value: object, default: object) -> bool:
    """Return whether a parameter has its default, without comparing the entries of an array."""
    return value is default or (isinstance(value, str | int | float | tuple) and value == default)
