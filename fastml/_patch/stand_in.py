"""The classes that stand under scikit-learn's names: fastml's own, with a fallback."""

import inspect
from abc import ABCMeta
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

from fastml._patch.fallback import LEARNING, Fallback, learn, log
from fastml._patch.listed import PACKAGE_OF, replaced
from fastml._runtime.locks import ProcessLock

_built: dict[str, type] = {}
_lock = ProcessLock()  # pickle needs there to be one class of each name


class StandIn(ABCMeta):
    """Lets a class pass for scikit-learn's, in `isinstance` and as a base."""

    _ours: type
    _theirs: type

    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any], **more: Any) -> Any:
        if Fallback in bases:
            return super().__new__(cls, name, bases, body, **more)
        # A subclass may override private steps, which fastml would pass over in silence. And its
        # pickles must hold the same state with the patch as without.
        log.info("%s extends a patched class, and so runs on scikit-learn.", name)
        theirs = tuple(base._theirs if isinstance(base, StandIn) else base for base in bases)
        subclass: type = ABCMeta(name, theirs, body, **more)
        for base in bases:
            if isinstance(base, StandIn):
                base.register(subclass)
        return subclass

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls._ours | cls._theirs)

    def __getattr__(cls, name: str) -> Any:
        """Subclasses read their base's private names, such as the limits of its parameters."""
        if not name.startswith("_") or name.endswith("__"):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        return getattr(cls._theirs, name)


def stand_in(name: str) -> type:
    """The class for a listed name, the same whether or not the patch is on."""
    with _lock:
        if name not in _built:
            ours, theirs = (
                import_module(f"{top}.{PACKAGE_OF[name]}") for top in ("fastml", "sklearn")
            )
            _built[name] = _build(
                name, getattr(ours, name), replaced.get(name) or getattr(theirs, name)
            )
        return _built[name]


def _build(name: str, ours: Any, theirs: Any) -> Any:
    body = {"__doc__": ours.__doc__, "_ours": ours, "_theirs": theirs}
    built: Any = StandIn(name, (Fallback, ours), body)
    built.__module__, built._defined_in = "fastml.patched", ours._defined_in
    built.__firstlineno__ = vars(ours).get("__firstlineno__")  # so that `inspect` finds its source
    for method in dir(ours):
        if inspect.isfunction(inspect.getattr_static(built, method, None)):
            setattr(built, method, _routed(built, method))
    if isinstance(theirs, ABCMeta):
        theirs.register(built)  # for code that imported the class before the patch
    return built


def _routed(built: Any, name: str) -> Callable[..., Any]:
    method: Callable[..., Any] = getattr(built, name)
    if name not in LEARNING and (name in vars(Fallback) or not hasattr(built._theirs, name)):
        return method

    @wraps(method)
    def routed(self: Any, /, *arguments: Any, **options: Any) -> Any:
        if type(self) is not built:  # a subclass calls its base by name: `SVC.fit(self, X, y)`
            owner = built._ours if built._ours in type(self).__mro__ else built._theirs
            return getattr(owner, name)(self, *arguments, **options)
        if name in LEARNING:
            return learn(self, name, arguments, options)
        return method(self, *arguments, **options)

    return routed
