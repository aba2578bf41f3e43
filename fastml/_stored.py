"""The stored form of a model, which pickle, joblib and skops all take from `__getstate__`.

Loading checks three things: the format's version, a checksum against accidental damage, and the
state's own consistency, since anyone who edits a file can also edit its checksum.
"""

import inspect
import sys
import zlib
from abc import ABCMeta
from itertools import takewhile
from typing import Any

import numpy as np
from scipy import sparse

# Raise it in any release that changes stored state, and bring older states along in `_migrate`.
FORMAT_VERSION = 2
FORMAT_KEY = "_fastml_format"
CHECKSUM_KEY = "_fastml_checksum"


class PubliclyNamed(ABCMeta):
    """Gives each of fastml's classes the name of the public package that exports it.

    Pickles and skops files hold a class's `__module__`, so private files are then free to move.
    But `inspect` looks for the source in that module's file, and has no hook. So it alone is told
    the module that defines the class.
    """

    def __init__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any], **more: Any):
        super().__init__(name, bases, body, **more)
        cls._defined_in, path = cls.__module__, cls.__module__.split(".")
        if path[0] == "fastml" and not name.startswith("_"):
            cls.__module__ = ".".join(takewhile(lambda part: not part.startswith("_"), path))
            if "__firstlineno__" in body:  # Python forgets it when the module changes
                cls.__firstlineno__ = body["__firstlineno__"]

    def __getattribute__(cls, name: str) -> Any:
        if name == "__module__" and sys._getframe(1).f_globals is vars(inspect):
            name = "_defined_in"
        return super().__getattribute__(name)


class Storable(metaclass=PubliclyNamed):
    """A model that is stored under its public name, and checked when it is loaded."""

    def _stored_state(self) -> dict[str, Any]:
        """The attributes to store. A subclass leaves out what it can rebuild."""
        return dict(vars(self))

    def _migrate(self, version: int) -> None:
        """Bring a model of an older format up to date, so that it answers as it did.

        This gives each parameter that was added since its default. A subclass whose state has
        changed extends it, and must allow for a model that was never fitted.
        """
        for name, parameter in inspect.signature(type(self)).parameters.items():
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
