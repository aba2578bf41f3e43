"""The classes that `fastml.patch_sklearn` puts under scikit-learn's names.

Stored models find their class here, so they load in a process that was never patched.
"""

from fastml._patch.listed import PACKAGE_OF as _PACKAGE_OF
from fastml._patch.stand_in import stand_in as _stand_in

__all__ = sorted(_PACKAGE_OF)


def __getattr__(name: str) -> type:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _stand_in(name)


def __dir__() -> list[str]:
    return __all__
