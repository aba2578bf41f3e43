"""Find scikit-learn's own class where a tool, such as scikit-learn-intelex, has taken its name."""

from types import ModuleType


def original_class(package: ModuleType, name: str) -> type | None:
    """Return the class from the public package, or else from the private module that defines it."""
    for module in package, *vars(package).values():
        found = vars(module).get(name) if isinstance(module, ModuleType) else None
        if isinstance(found, type) and found.__module__.startswith("sklearn."):
            return found
    return None
