"""Turn the patch on and off in this process: for good, or while a worker runs a caller's task."""

from collections import Counter
from collections.abc import Collection
from types import ModuleType
from typing import Any

from fastml._patch import imports
from fastml._patch.dispatch import Dispatcher, active, log
from fastml._patch.listed import SERVED
from fastml._patch.redirect import Redirect, innermost
from fastml._runtime.locks import ProcessLock
from fastml._sklearn.originals import original_class

chosen: set[str] = set()  # by `patch_sklearn` in this process
_borrowed: Counter[str] = Counter()  # the running tasks and connected clients that want each name
_wanted: set[str] = set()  # names whose functions are to be redirected
_installed: set[str] = set()  # those for which that is done, or waits for an import
_dispatchers: dict[Any, Dispatcher] = {}  # by the function, which several classes may inherit
_redirects: list[Redirect] = []
_lock = ProcessLock()  # never held during an import, which takes locks of its own


def turn_on(names: Collection[str]) -> None:
    """Serve these names until `turn_off`."""
    chosen.update(names)
    borrow(())
    _install(names)


def turn_off() -> None:
    """Serve nothing, and undo every change to other libraries."""
    imports.stop_waiting()
    with _lock:
        for redirect in reversed(_redirects):
            redirect.undo()
        for record in active, chosen, _borrowed, _wanted, _installed, _dispatchers, _redirects:
            record.clear()


def borrow(names: Collection[str]) -> None:
    """Serve these names for another process, until `give_back`."""
    _install(names)
    with _lock:
        _borrowed.update(names)
        active.update(names, chosen)


def give_back(names: Collection[str]) -> None:
    """End one `borrow`. The functions stay redirected, and idle, ready for the next task."""
    with _lock:
        _borrowed.subtract(names)
        active.difference_update({name for name in names if _borrowed[name] <= 0} - chosen)


def redirected(function: Any) -> Redirect:
    """Return a redirect of the function that `turn_off` will undo."""
    _redirects.append(redirect := Redirect(function))
    return redirect


def dispatcher_of(owner: Any, name: str) -> Dispatcher | None:
    """Redirect a method or function of scikit-learn's, once, and return its new body."""
    with _lock:
        if (function := innermost(owner, name)) is None:
            return None
        if function not in _dispatchers:
            redirect = redirected(function)
            dispatcher = _dispatchers[function] = Dispatcher(name, redirect.original)
            redirect.to(dispatcher.method if isinstance(owner, type) else dispatcher.function)
        return _dispatchers[function]


def _install(names: Collection[str]) -> None:
    new = [name for name in names if name not in _installed]
    _wanted.update(new)
    for package in {SERVED[name].package for name in new}:
        imports.when_imported(f"sklearn.{package}", _serve_package)
    _installed.update(new)  # last, so that no other thread runs a task before this is done


def _serve_package(package: ModuleType) -> None:
    for name, served in SERVED.items():
        if name not in _wanted or package.__name__ != f"sklearn.{served.package}":
            continue
        owner: Any = original_class(package, name) if served.methods else package
        for attribute in served.methods.split() or [name]:
            if owner is None or (dispatcher := dispatcher_of(owner, attribute)) is None:
                log.warning("%s of %s is not patched: it is gone, or replaced.", attribute, name)
            elif served.methods:
                dispatcher.classes[owner] = name
