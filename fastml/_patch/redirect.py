"""Give a function another body, in place.

The function object stays the same, so the change reaches every reference to it: a name that was
imported earlier, a bound method, and any wrapper, such as `set_output`'s or MLflow's. Wrappers may
come and go in any order, since the body lies below them all.
"""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

Body = Callable[..., Any]


def _forward(*arguments: Any, _body: Body, **options: Any) -> Any:
    return _body(*arguments, **options)


class _WithCell:
    """A method that calls `super()` has a cell for its class, and needs code that has one too."""

    def forward(*arguments: Any, _body: Body, **options: Any) -> Any:
        super  # noqa: B018  (naming it makes the cell)
        return _body(*arguments, **options)


class Redirect:
    """A function whose calls go to `body`, which may call `original` for the former behaviour."""

    def __init__(self, function: Any) -> None:
        code, name = function.__code__, function.__name__
        self.function = function
        self.original = FunctionType(
            code, function.__globals__, name, function.__defaults__, function.__closure__
        )
        self.original.__kwdefaults__ = function.__kwdefaults__
        self.original.__annotations__ = function.__annotations__

    def to(self, body: Body) -> None:
        """Send the calls to `body`. `inspect` goes on showing the signature and the source."""
        function = self.function
        function.__wrapped__ = self.original
        function.__signature__ = inspect.signature(self.original)  # `getfullargspec` never unwraps
        function.__kwdefaults__ = {**(self.original.__kwdefaults__ or {}), "_body": body}
        function.__code__ = (_WithCell.forward if function.__closure__ else _forward).__code__

    def undo(self) -> None:
        """Leave the function as it was found."""
        self.function.__code__ = self.original.__code__
        self.function.__kwdefaults__ = self.original.__kwdefaults__
        for name in "__wrapped__", "__signature__":
            vars(self.function).pop(name, None)


def innermost(owner: Any, name: str) -> Any:
    """Return the function under all wrappers of an attribute, or None if it is not the library's.

    That happens where another tool has replaced it and left no `__wrapped__`.
    """
    found = inspect.getattr_static(owner, name, None)
    if found is not None:
        found = inspect.unwrap(found, stop=_is_redirected)
    if not (isinstance(found, FunctionType) and found.__code__.co_freevars in ((), ("__class__",))):
        return None
    library = (owner.__module__ if isinstance(owner, type) else owner.__name__).partition(".")[0]
    return found if found.__globals__["__name__"].partition(".")[0] == library else None


def _is_redirected(function: Any) -> bool:
    return "_body" in (getattr(function, "__kwdefaults__", None) or ())
