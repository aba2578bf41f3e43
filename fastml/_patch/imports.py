"""Act on a module once a program has imported it, without importing it first."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]

_waiting: dict[str, list[Action]] = {}


def when_imported(name: str, action: Action) -> None:
    """Call `action` with the module: now if it is imported, and otherwise when it has been."""
    if name in sys.modules:
        action(import_module(name))  # which waits if another thread is still importing it
        return
    actions = _waiting.setdefault(name, [])
    if action not in actions:
        actions.append(action)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def stop_waiting() -> None:
    """Forget the actions that have not run."""
    _waiting.clear()
    if _Finder in sys.meta_path:
        sys.meta_path.remove(_Finder)


class _Finder:
    """Lets the other finders find an awaited module, and wraps its loader."""

    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
            if (spec := finder.find_spec(name, path, target)) is not None:
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Runs the actions after the module's own loader, and leaves no trace in the module."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        for action in _waiting.pop(module.__name__, ()):
            action(module)
