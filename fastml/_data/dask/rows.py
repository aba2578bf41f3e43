"""Dask arrays, frames and series as chunks of rows, each of which is a NumPy array.

The work is done on Dask's task graphs, which are the same with and without its query planning.
"""

import math
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import get_scheduler
from dask.task_spec import DataNode, Task, TaskRef

from fastml import _checks
from fastml._data.dask.parcel import PickledFunction
from fastml._data.dask.shuffle import Graph, shuffle_outputs, with_stable_shuffles
from fastml._typing import Array, Matrix


@dataclass(frozen=True)
class LazyRows:
    """A Dask collection, and the function that turns each of its chunks into an array.

    A frame stays a frame, because Dask keeps the rows of two columns together only as long as it
    can see that they come from one.
    """

    source: Any
    convert: Callable[[Any], Array] | None  # None for NumPy's own conversion
    shape: tuple[Any, ...]  # the number of rows is NaN if it is unknown
    dtype: np.dtype[Any]

    def __dask_graph__(self) -> Graph:
        """Count as a Dask collection, so that whatever would gather one refuses this too."""
        return {}

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def then(self, function: Callable[[Any], Array], like: Array) -> Self:
        """Return the function's results, which are `like` this array but for their length."""
        convert = partial(_compose, function, self.convert or _plain)
        return replace(
            self, convert=convert, shape=(self.shape[0], *like.shape[1:]), dtype=like.dtype
        )

    def read(self, *pieces: Any) -> Array:
        """Return the array for one chunk of rows, which may come in pieces of some columns each."""
        if not len(pieces[0]):  # a function of rows need not take none
            return np.empty((0, *self.shape[1:]), self.dtype)
        chunk = pieces[0] if len(pieces) == 1 else np.hstack(list(map(_checks.unmasked, pieces)))
        return (self.convert or _plain)(chunk)


class Chunks(NamedTuple):
    """A task graph, the keys of its chunks of rows, and their lengths, which may be NaN."""

    graph: Graph
    keys: list[Any]
    lengths: list[Any]
    is_joined: bool = False  # whether they are cut from the same partitions as those of X

    def results(self, function: Callable[[Any], Any]) -> list[Any]:
        """Compute the function's small result for each chunk."""
        applied = self.applied(function)
        return list(scheduler()(applied.graph, applied.keys))

    def applied(self, function: Callable[[Any], Any]) -> "Chunks":
        """Return the chunks that the function makes of these."""
        return self.followed_by([(function, TaskRef(key)) for key in self.keys])

    def followed_by(self, calls: list[tuple[Any, ...]]) -> "Chunks":
        """Return chunks that are the results of calls: each a function, and then its arguments."""
        name = f"fastml-pass-{uuid4().hex}"
        tasks = {(name, number): Task((name, number), *call) for number, call in enumerate(calls)}
        return self._replace(graph=self.graph | tasks, keys=list(tasks))

    def measured(self) -> "Chunks":
        """Return the chunks with their lengths, which costs a reading if those are unknown."""
        return self._replace(lengths=self.results(len)) if math.isnan(sum(self.lengths)) else self

    def reblock(self, lengths: list[int]) -> "Chunks":
        """Return the same rows in chunks of other lengths, none of which is zero."""
        if lengths == self.lengths:
            return self
        ends, tasks = list(accumulate(self.lengths, initial=0)), []
        for start, stop in pairwise(accumulate(lengths, initial=0)):
            numbers = range(bisect_right(ends, start) - 1, bisect_left(ends, stop))
            parts = [TaskRef(self.keys[number]) for number in numbers if self.lengths[number]]
            tasks.append((_rows_of, start - ends[numbers[0]], stop - start, *parts))
        return self.followed_by(tasks)._replace(lengths=lengths)

    def as_array(self, like: Array) -> Any:
        """Return the chunks as a Dask array. They are `like` this one but for their length."""
        name, zeros = f"fastml-rows-{uuid4().hex}", [0] * (like.ndim - 1)
        keys = [(name, number, *zeros) for number in range(len(self.keys))]
        graph = self.graph | {
            key: Task(key, np.asarray, TaskRef(own))
            for key, own in zip(keys, self.keys, strict=True)
        }
        chunks = (tuple(self.lengths), *((length,) for length in like.shape[1:]))
        if not hasattr(da.Array, "expr"):
            return da.Array(graph, name, chunks, meta=like[:0])
        from dask.array._array_expr._collection import from_graph  # query planning has no other

        return from_graph(graph, like[:0], chunks, keys, name)


def scheduler() -> Any:
    """Return the `get` function of the current client, or else of Dask's local scheduler."""
    return get_scheduler(cls=da.Array)


def is_dask_frame(values: Any) -> bool:
    """Return whether this is a Dask frame or series."""
    return hasattr(type(values), "to_dask_array")


def lazy_array(name: str, values: Any) -> LazyRows:
    """Return a Dask array, frame or series as `LazyRows`."""
    if isinstance(values, LazyRows):
        return values
    if is_dask_frame(values):
        empty = np.asarray(values._meta)
        return LazyRows(values, None, (math.nan, *empty.shape[1:]), empty.dtype)
    if not isinstance(values, da.Array):
        raise TypeError(f"{name} must be a Dask array or frame; got {type(values).__name__}.")
    if values.ndim > 1 and type(chunk := meta_from_array(values)) not in (np.ndarray, np.memmap):
        raise TypeError(f"The chunks of {name} must be NumPy arrays; got {type(chunk).__name__}.")
    shape = values.shape
    if values.ndim == 2 and math.isnan(shape[1]):
        graph, keys = _optimised_graph(values)
        shape = shape[0], sum(width for _, width in Chunks(graph, keys[0], []).results(np.shape))
    return LazyRows(values, None, shape, values.dtype)


def lazy_table(X: Matrix) -> LazyRows:
    """Return `lazy_array` of rows of numbers."""
    table = lazy_array("X", X)
    _checks.real_type("X", table.dtype)
    return table


def chunks_of(rows: LazyRows) -> Chunks:
    """Return the task graph of one collection."""
    if is_dask_frame(rows.source):
        return joined_chunks([rows])[0]
    graph, keys = _optimised_graph(rows.source)
    pieces = [each if isinstance(each, list) else [each] for each in keys]
    chunks = Chunks(graph, [each[0] for each in pieces], list(rows.source.chunks[0]))
    if rows.convert is None and len(pieces[0]) == 1:  # so that workers do not hold a chunk twice
        return chunks
    read = PickledFunction(replace(rows, source=None).read)
    return chunks.followed_by([(read, *map(TaskRef, each)) for each in pieces])


def are_of_one_frame(first: LazyRows, other: LazyRows) -> bool:
    """Return whether both were made, partition by partition, from the same Dask frame."""
    if not (is_dask_frame(first.source) and is_dask_frame(other.source)):
        return False
    from dask.dataframe.dask_expr._expr import are_co_aligned

    a, b = first.source, other.source
    return bool(are_co_aligned(a.expr, b.expr) and a.npartitions == b.npartitions)


def joined_chunks(columns: list[LazyRows]) -> list[Chunks]:
    """Return the task graphs of parts of one frame, which read each partition once for all.

    Planned apart, each part would be read and shuffled apart, and its rows would come in an order
    of their own.
    """
    first, *others = (each.source for each in columns)
    read = PickledFunction(partial(_read_each, [replace(each, source=None) for each in columns]))
    joined = first.map_partitions(
        read, *others, meta=(None, object), enforce_metadata=False, transform_divisions=False
    )
    graph, keys = _optimised_graph(joined)
    together = Chunks(graph, keys, [math.nan] * len(keys), is_joined=True)
    return [together.applied(operator.itemgetter(place)) for place in range(len(columns))]


def chunks_in_memory(values: Array, lengths: list[int]) -> Chunks:
    """Return an array in memory as chunks of these lengths."""
    name, bounds = f"fastml-values-{uuid4().hex}", pairwise(accumulate(lengths, initial=0))
    nodes = [DataNode((name, number), values[slice(*ends)]) for number, ends in enumerate(bounds)]
    return Chunks({node.key: node for node in nodes}, [node.key for node in nodes], lengths)


def map_chunks(function: Callable[[Array], Array], rows: LazyRows, like: Array) -> Any:
    """Return a Dask array of the function's results, which are `like` this one but for length."""
    return chunks_of(rows.then(function, like)).as_array(like)


def as_promised(dtype: np.dtype[Any], X: Array) -> Array:
    """Return a chunk in the float type that its array declares, or refuse a lossy conversion.

    Dask does not check the types of chunks, and kernels are chosen by the declared one.
    """
    if _checks.float_type(X.dtype) == (dtype := _checks.float_type(dtype)):
        return X
    if not np.can_cast(X.dtype, dtype):
        raise ValueError(
            f"A chunk of X holds {X.dtype}, where its array promises {dtype}. Give map_blocks or "
            "from_delayed the true dtype."
        )
    return X.astype(dtype)


def _optimised_graph(source: Any) -> tuple[Graph, list[Any]]:
    """Return a collection's optimised graph, in which shuffles are stable, and its keys."""
    if hasattr(type(source), "optimize"):
        source = source.optimize()
    elif not shuffle_outputs(source.__dask_graph__()):  # or fusing tasks would hide them
        (source,) = dask.optimize(source)
    keys = source.__dask_keys__()
    return with_stable_shuffles(dict(source.__dask_graph__()), keys), keys


def _plain(chunk: Any) -> Array:
    return np.asarray(_checks.unmasked(chunk))


def _compose(outer: Callable[[Array], Array], inner: Callable[[Any], Array], chunk: Any) -> Array:
    return outer(inner(chunk))


def _read_each(columns: list[LazyRows], *partitions: Any) -> tuple[Array, ...]:
    return tuple(each.read(part) for each, part in zip(columns, partitions, strict=True))


def _rows_of(start: int, count: int, *parts: Array) -> Array:
    pieces = [parts[0][start:], *parts[1:]]
    pieces[-1] = pieces[-1][: count - sum(map(len, pieces[:-1]))]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
