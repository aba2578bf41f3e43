"""The body of a patched function: try fastml, and otherwise run scikit-learn's code and say why."""

import inspect
import logging
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from time import perf_counter
from types import FunctionType
from typing import Any

from fastml._patch import report
from fastml._patch.listed import SERVED, NothingToGain
from fastml._runtime import config
from fastml.exceptions import UnsupportedOptionError

log = logging.getLogger("fastml")

active = config.patched

# After these, scikit-learn's code gives its own error, or an answer that fastml has not.
REFUSALS = ValueError, TypeError, MemoryError, OverflowError
MAX_LOGGED = 1000  # reasons that are remembered; they can quote a user's values

_logged: set[tuple[str, str]] = set()
# The model on which scikit-learn's code is at work. Its other methods must not try fastml again.
_on_sklearn: ContextVar[Any] = ContextVar("fastml_model_on_sklearn", default=None)


class Dispatcher:
    """Takes the calls of one function of scikit-learn's."""

    def __init__(self, name: str, original: FunctionType) -> None:
        code = original.__code__
        self.name, self.original = name, original
        self.classes: dict[type, str] = {}  # the listed ones that have this as a method
        self.positional = code.co_varnames[: code.co_argcount]
        self.parameters = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        self.takes_any_option = bool(code.co_flags & inspect.CO_VARKEYWORDS)

    def function(self, /, *arguments: Any, **options: Any) -> Any:
        """Stand for a function."""
        if self.name not in active:
            return self.original(*arguments, **options)
        return self._serve(self.name, None, arguments, options)

    def method(self, model: Any, /, *arguments: Any, **options: Any) -> Any:
        """Stand for a method, which classes that are not served may have inherited too."""
        if _on_sklearn.get() is not model:
            name = self.classes.get(type(model)) or self._extended(type(model))
            if name in active:
                return self._serve(name, model, arguments, options)
            if report.is_on() and self.name == "fit" and _is_sklearn(type(model)):
                label, reason = f"{type(model).__name__}.fit", "The patch does not serve it."
                return self._fall_back(label, reason, model, arguments, options)
        return self.original(model, *arguments, **options)

    def _extended(self, kind: type) -> str | None:
        """Return the listed class that a user's class extends.

        scikit-learn's own subclasses are other models, such as `MultiTaskLasso`. So are fastml's.
        """
        if kind.__module__.startswith("fastml."):
            return None
        for base in kind.__mro__:
            if base in self.classes:
                return self.classes[base]
            if _is_sklearn(base) and not self.classes.keys().isdisjoint(base.__mro__):
                return None
        return None

    def _serve(self, name: str, model: Any, arguments: Any, options: dict[str, Any]) -> Any:
        label, start = name if model is None else f"{name}.{self.name}", perf_counter()
        if SERVED[name].fits_folds:
            return self._fit_folds(name, label, (model, *arguments)[model is None :], options)
        if self.name == "fit" and isinstance(folds := vars(model).get("cv"), Iterator):
            model.cv = list(folds)  # both libraries may have to read them
            try:
                return self._serve(name, model, arguments, options)
            finally:
                model.cv = folds
        try:
            named = self._named(arguments, options, is_method=model is not None)
            result = _server()(name, self.name, self.original, model, named, _rule(name))
        except REFUSALS as refusal:
            reason, is_fault = _first_line(refusal), not isinstance(refusal, UnsupportedOptionError)
            level = _level_of(refusal)
        else:
            report.note(label, None, start)
            return result
        # Outside the handler, so that scikit-learn's errors stand alone. What fastml takes for a
        # fault needs no line in the log if scikit-learn raises too.
        if not is_fault:
            _log_once(level, label, reason)
        result = self._fall_back(label, reason, model, arguments, options)
        if is_fault:
            _log_once(level, label, reason)
        return result

    def _fit_folds(self, name: str, label: str, arguments: Any, options: dict[str, Any]) -> Any:
        """Run scikit-learn's code with its fits on fastml's engine. Errors are the caller's."""
        reasons, start = list[str](), perf_counter()

        def refused(refusal: UnsupportedOptionError) -> None:
            reasons.append(_first_line(refusal))
            _log_once(_level_of(refusal), label, reasons[0])

        result = _rule(name)(self.original, refused)(*arguments, **options)
        report.note(label, next(iter(reasons), None), start)
        return result

    def _named(self, arguments: Any, options: dict[str, Any], is_method: bool) -> dict[str, Any]:
        """Return the arguments by name. `Signature.bind` would outlast a short prediction."""
        named = dict(zip(self.positional[is_method:], arguments, strict=False), **options)
        are_known = self.takes_any_option or self.parameters.issuperset(options)
        if not (are_known and len(named) == len(arguments) + len(options)):
            raise TypeError("The arguments do not fit the signature.")
        return named

    def _fall_back(self, label: str, reason: str, model: Any, arguments: Any, options: Any) -> Any:
        start, token = perf_counter(), _on_sklearn.set(model)
        try:
            result = self.original(*(() if model is None else (model,)), *arguments, **options)
        finally:
            _on_sklearn.reset(token)
        report.note(label, reason, start)
        return result


@cache
def _server() -> Callable[..., Any]:
    from fastml._patch.call import serve  # this brings NumPy and scikit-learn

    return serve


@cache
def _rule(name: str) -> Any:
    if (path := SERVED[name].rule) is None:
        return None
    module, function = path.split(".")
    return getattr(import_module(f"fastml._patch.rules.{module}"), function)


def _is_sklearn(kind: type) -> bool:
    return kind.__module__.startswith("sklearn.") and ".tests." not in kind.__module__


def _level_of(refusal: Exception) -> int:
    return logging.DEBUG if isinstance(refusal, NothingToGain) else logging.WARNING


def _first_line(refusal: Exception) -> str:
    return str(refusal).partition("\n")[0] or type(refusal).__name__


def _log_once(level: int, label: str, reason: str) -> None:
    if not log.isEnabledFor(level):
        return
    key = label, re.sub(r"\d+", "", reason)  # the candidates of a search differ in their numbers
    if key not in _logged and len(_logged) < MAX_LOGGED:
        _logged.add(key)
        log.log(level, "%s runs on scikit-learn: %s", label, reason)
