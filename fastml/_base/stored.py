"""The stored form of a model, which pickle, joblib and skops all take from `__getstate__`.

Loading checks three things: the format's version, a checksum against accidental damage, and the
state's own consistency, since anyone who edits a file can also edit its checksum.
"""

import inspect
import sys
import zlib
from collections.abc import Callable
from functools import wraps
from itertools import takewhile
from typing import Any

import numpy as np
from scipy import sparse

# Raise it in any release that changes stored state, and bring older states along in `_migrate`.
FORMAT_VERSION = 3
FORMAT_KEY = "_fastml_format"
CHECKSUM_KEY = "_fastml_checksum"


class Storable:
    """A model that is stored under its public name, and checked when it is loaded."""

    _defined_in: str  # the module that holds the class's source
    __firstlineno__: int | None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        path = cls.__module__.split(".")
        if path[0] == "fastml" and not cls.__name__.startswith("_"):
            # Stored models name the public module, so private files are free to move.
            cls._defined_in, line = cls.__module__, vars(cls).get("__firstlineno__")
            cls.__module__ = ".".join(takewhile(lambda part: not part.startswith("_"), path))
            cls.__firstlineno__ = line  # Python forgets it when the module changes

    def _stored_state(self) -> dict[str, Any]:
        """The attributes to store. A subclass leaves out what it can rebuild."""
        return dict(vars(self))

    def _migrate(self, version: int) -> None:
        """Bring a model of an older format up to date, so that it answers as it did.

        This gives each parameter that was added since its default. A subclass whose state has
        changed extends it, and must allow for a model that was never fitted.
        """
        for kind in type(self).__mro__:  # a user's subclass need not repeat the parameters
            if issubclass(kind, Storable):
                for name, parameter in inspect.signature(kind).parameters.items():
                    if parameter.default is not parameter.empty:
                        vars(self).setdefault(name, parameter.default)

    def _check_state(self) -> None:
        """Raise unless the fitted attributes are whole, finite and agree with each other."""

    def __getstate__(self) -> dict[str, Any]:
        state = self._stored_state()
        return {**state, FORMAT_KEY: FORMAT_VERSION, CHECKSUM_KEY: checksum(state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        name, state = type(self).__name__, dict(state)
        version, stored_checksum = state.pop(FORMAT_KEY, None), state.pop(CHECKSUM_KEY, None)
        if version not in range(1, FORMAT_VERSION + 1):
            newer = isinstance(version, int) and version > FORMAT_VERSION
            raise ValueError(
                f"This {name} was stored in format {version!r}, and this fastml reads formats "
                f"1 to {FORMAT_VERSION}.{' Upgrade fastml.' if newer else ''}"
            )
        try:
            if stored_checksum != checksum(state):
                raise ValueError("its numbers do not match their checksum.")
            vars(self).update(state)
            if version < FORMAT_VERSION:
                self._migrate(version)
            if any(key.endswith("_") and not key.startswith("_") for key in state):
                self._check_state()
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as fault:
            vars(self).clear()
            raise ValueError(f"This stored {name} is damaged: {fault}") from fault


def checksum(value: Any, total: int = 0) -> int:
    """A CRC-32 of the numbers in `value`, whatever their order of bytes and place in memory.

    Other objects are passed over: a nested model has a checksum of its own.
    """
    if isinstance(value, dict):
        return checksum([value[key] for key in sorted(value, key=str)], total)
    if isinstance(value, list | tuple):
        for part in value:
            total = checksum(part, total)
    elif isinstance(value, np.ndarray) and value.dtype.names:
        return checksum([value[field] for field in value.dtype.names], total)
    elif sparse.issparse(value) and value.format in ("csr", "csc"):
        # SciPy may narrow the indices of a matrix that it loads.
        indices = [part.astype(np.int64, copy=False) for part in (value.indices, value.indptr)]
        return checksum([value.data, *indices], total)
    elif isinstance(value, int | float):
        return zlib.crc32(float(value).hex().encode(), total)
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        little_endian = value.astype(value.dtype.newbyteorder("<"), copy=False)
        return zlib.crc32(np.ravel(little_endian).data, total)
    return total


def _knowing_public_names(getfile: Callable[[Any], str]) -> Callable[[Any], str]:
    """Extend `inspect.getfile`, which looks for a class's source in its public module."""

    @wraps(getfile)
    def find(object: Any) -> str:
        is_ours = isinstance(object, type) and issubclass(object, Storable)
        module = vars(object).get("_defined_in") if is_ours else None
        return getfile(sys.modules[module] if module else object)

    return find


# `inspect.getsource` and IPython's `??` go through this function, and offer classes no hook.
inspect.getfile = _knowing_public_names(inspect.getfile)  # type: ignore[assignment]
