"""A deep copy in which some objects give way to others, wherever they lie.

Pickle's protocol does the walk, since it knows the inside of every container and meta-estimator,
and keeps one copy of an object that is held twice. Unlike `copy.deepcopy`, it has hooks.
"""

import io
import pickle
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np


class DeepCopy(pickle.Pickler):
    """Makes one deep copy. A subclass says what is replaced, left alone or refused."""

    def __init__(self) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, pickle.HIGHEST_PROTOCOL)
        # Under the id of each original: the original, so that its id stays its own, and its copy.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._originals: dict[int, tuple[Any, Any]] = {}  # likewise, for each replacement

    def replacement(self, part: Any) -> Any:
        """Return an object to stand for `part`, or None. Its attributes are copied in turn."""

    def is_closed(self, part: Any) -> bool:
        """Return whether nothing inside `part` may be replaced."""
        return False

    def reference(self, definition: Any) -> Any:
        """Return what the copy refers to in place of this class, function or module."""
        return definition

    def of(self, root: Any) -> Any:
        """Return the copy."""
        self.dump(root)
        self._stream.seek(0)
        return _Reader(self._stream, self._copies).load()

    def persistent_id(self, part: Any) -> str | None:
        """Keep out of the stream what needs no walk. So lambdas and local classes can pass too."""
        if type(part) in (str, int, float):
            return None
        if id(part) not in self._copies:
            if part is _restore or part is _same or isinstance(part, GeneratorType):
                copy: Any = part  # a generator, such as `cv=folds.split(X)`, cannot be copied
            elif isinstance(part, type | FunctionType | ModuleType):
                copy = self.reference(part)
            elif type(part) in (np.ndarray, np.memmap) and not part.dtype.hasobject:
                copy = np.array(part)
            elif self.is_closed(part):
                copy = DeepCopy().of(part)
            else:
                return None
            self._copies[id(part)] = part, copy
        return str(id(part))

    def reducer_override(self, part: Any) -> Any:
        """Write a replacement under the identity of what it replaces."""
        # An attribute may lead back to a replacement, as the owner of a metadata request does.
        if id(part) in self._originals:
            return _same, (self._originals[id(part)][0],)
        other = self.replacement(part)
        if other is None:
            return NotImplemented
        self._originals[id(other)] = part, other
        return object.__new__, (type(other),), vars(other), None, None, _restore


class _Reader(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, copies: dict[int, tuple[Any, Any]]) -> None:
        super().__init__(stream)
        self._copies = copies

    def persistent_load(self, key: str) -> Any:
        return self._copies[int(key)][1]


def _restore(model: Any, state: dict[str, Any]) -> None:
    vars(model).update(state)


def _same(model: Any) -> Any:
    return model
