"""`Blocks` over a Dask array. A pass is one task for each chunk, and only its results travel.

Every task can be run again from the graph alone, and the caches only save time. So Dask recovers
from a lost worker by itself. Only this file and its parcels know Dask, which is optional.
"""

import copy
import math
import pickle
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any, Self
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import get_scheduler
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from fastml import _checks
from fastml._runtime.memory import SPARE_SHARE, is_lazy, spare_memory
from fastml._typing import Array, Matrix
from fastml.solvers.blocks import (
    UNWEIGHTED,
    Block,
    Blocks,
    Cut,
    Result,
    checked_y,
    in_kernel_form,
)
from fastml.solvers.blocks_parcel import Parcel

FAN_IN = 16  # results that one task merges; no more than so many reach the client
HELD_SHARE = 1 / 2  # of the workers' memory: beyond it they would start to spill a table to disk


class DaskBlocks(Blocks):
    """Each chunk of rows is cut into blocks where it lies.

    With a distributed client, a table that fits is held by the workers for as long as this lives.
    """

    is_lazy = True

    def __init__(self, X: Matrix, sample_weight: Any = None, y: Any = None, **options: Any) -> None:
        self._cut, self._era = Cut(**options), uuid4()
        X = lazy_table(X)
        _checks.table_shape("X", X.shape)
        X = _measured(X)
        _checks.table_shape("X", X.shape)
        self.shape, self.dtype, self.size = X.shape, _checks.float_type(X.dtype), X.size
        self.is_weighted = sample_weight is not None
        self._changes = (
            partial(_typed, self.dtype),
            partial(in_kernel_form, self._cut.any_order),
        )
        weights = _aligned("sample_weight", sample_weight, X.chunks[0])
        if weights is not None and weights.ndim != 1:
            raise ValueError(f"sample_weight must have shape {X.shape[:1]}; got {weights.shape}.")
        self._chunks = _Chunks(X, weights, _aligned("y", y, X.chunks[0]))
        self.row_room = self._chunks.spare / self.shape[0]
        self._check_values()

    def __getstate__(self) -> dict[str, Any]:
        """A task that mentions the blocks learns their shape, and takes no data along."""
        return {name: value for name, value in vars(self).items() if name != "_chunks"}

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def reduce(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        total: Result = self._chunks.fold(
            lambda chunk: reduce(merge, map(task, self._blocks_of(chunk))), merge
        )
        return total

    def map(self, task: Callable[[Block], Result]) -> list[Result]:
        return self.reduce(lambda block: [task(block)], list.__add__)

    def at(self, indices: Iterable[int], task: Callable[[Block], Result]) -> list[Result]:
        wanted = list(indices)
        found: list[Result] = self._chunks.fold(
            lambda chunk: [task(block) for block in self._blocks_of(chunk, wanted)],
            list.__add__,
            holding=wanted,
        )
        return found

    def collect(self, task: Callable[[Block], Array], dtype: Any, *shape: int) -> Any:
        def on_chunk(chunk: Block) -> Array:
            parts = [task(block) for block in self._blocks_of(chunk)]
            return np.concatenate(parts, dtype=dtype, casting="unsafe")

        return self._chunks.lazy_array(on_chunk, dtype, shape)

    def whole(self) -> None:
        return None

    def forget(self) -> None:
        """The workers clear them in the next pass, or drop them along with the chunks."""
        self._era = uuid4()

    def recut(self, work_per_value: int, work_per_row: int = 0) -> Self:
        other = copy.copy(self)
        other._cut = self._cut._replace(work_per_value=work_per_value, work_per_row=work_per_row)
        other.forget()
        return other

    def _blocks_of(self, chunk: Block, holding: list[int] | None = None) -> Iterator[Block]:
        if chunk.cache.get("era") != self._era:
            chunk.cache.clear()
            chunk.cache["era"] = self._era
        for span in self._spans(self._cut, len(chunk)):
            block = chunk.part(span, chunk.cache.setdefault(str(span.start), {}))
            if holding is None or any(block.rows.start <= row < block.rows.stop for row in holding):
                yield self._prepared(block)

    def _check_values(self) -> None:
        """Weights and y are checked whenever they are read; X is, once, if the solver asks."""
        scan = self._cut.scan

        def task(block: Block) -> tuple[float, float]:
            if scan:
                _checks.finite("X", block.X)
            return block.weights.min(initial=np.inf), block.weights.max(initial=-np.inf)

        if scan or self.is_weighted:
            _checks.weight_range(
                *self.reduce(task, lambda a, b: (min(a[0], b[0]), max(a[1], b[1])))
            )


class _Caches(dict[str, Any]):
    """Those of a chunk's blocks. They never travel: it is cheaper to rebuild them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Caches, ()


class _Chunks:
    """The graph of X's chunks, each with a companion: its weights, its y and its caches."""

    def __init__(self, X: Any, weights: Any, y: Any) -> None:
        self.arrays, self.ends = (X, weights, y), list(accumulate(X.chunks[0], initial=0))
        self.rows, self.width = [slice(*ends) for ends in pairwise(self.ends)], X.shape[1]
        self.get = get_scheduler(collections=[X])
        client = getattr(self.get, "__self__", None)
        self.spare = spare_memory()
        is_held = False
        if client is not None:
            memory = _cluster_memory(client)
            is_held = X.nbytes <= HELD_SHARE * memory
            X = X.persist() if is_held else X
            # Chunks that are read anew land on any worker, and would not meet their caches again.
            self.spare = SPARE_SHARE * (memory - X.nbytes) if is_held else 0.0
        self.graph, self.keys = _graph_of(X), _keys_of(X)
        name = f"fastml-companion-{uuid4().hex}"
        self.companions = [(name, number) for number in range(len(self.rows))]
        graph = self.graph | _graph_of(weights) | _graph_of(y)
        for number, key in enumerate(self.companions):
            beside = [TaskRef(self.keys[number])] * is_held  # which puts it on the chunk's worker
            graph[key] = self._companion(key, number, *beside)
        if client is None:
            self.graph = graph
        else:
            futures = client.get(graph, self.companions, sync=False)
            self.graph |= zip(self.companions, futures, strict=True)

    def fold(
        self,
        task: Callable[[Block], Any],
        merge: Callable[[Any, Any], Any],
        holding: list[int] | None = None,
    ) -> Any:
        """Merge, in order, the results of all chunks, or of those that hold some rows."""
        numbers: Iterable[int] = range(len(self.rows))
        if holding is not None:
            numbers = sorted({bisect_right(self.ends, row) - 1 for row in holding})
        # Results travel pickled, so that a merge that is run again finds its inputs unchanged.
        run = Parcel(lambda chunk: pickle.dumps(task(chunk), pickle.HIGHEST_PROTOCOL))
        token, graph = uuid4().hex, dict(self.graph)
        keys = [(f"fastml-pass-{token}", number) for number in numbers]
        for key in keys:
            chunk = TaskRef(self.keys[key[1]]), TaskRef(self.companions[key[1]])
            graph[key] = Task(key, _run, run, self.rows[key[1]], self.width, *chunk)
        while len(keys) > FAN_IN:
            join = Parcel(lambda *parts: pickle.dumps(reduce(merge, map(pickle.loads, parts))))
            groups = [keys[first : first + FAN_IN] for first in range(0, len(keys), FAN_IN)]
            keys = [(f"fastml-merge-{token}", len(graph) + number) for number in range(len(groups))]
            for key, group in zip(keys, groups, strict=True):
                graph[key] = Task(key, join, *map(TaskRef, group))
        return reduce(merge, map(pickle.loads, self.get(graph, keys)))

    def lazy_array(self, task: Callable[[Block], Array], dtype: Any, shape: tuple[int, ...]) -> Any:
        """It stands on the arrays as they were given, so it holds nothing on the workers."""
        X, name, run, layer = self.arrays[0], f"fastml-rows-{uuid4().hex}", Parcel(task), {}
        for number, rows in enumerate(self.rows):
            key = (name, number, *[0] * len(shape))
            chunk = TaskRef((X.name, number, 0)), self._companion(None, number)
            layer[key] = Task(key, _run, run, rows, self.width, *chunk)
        given = [array for array in self.arrays if array is not None]
        graph = HighLevelGraph.from_collections(name, layer, given)
        meta = np.empty((0, *shape), dtype)
        return da.Array(graph, name, (X.chunks[0], *((n,) for n in shape)), meta=meta)

    def _companion(self, key: Any, number: int, *beside: Any) -> Any:
        parts = [
            None if array is None else TaskRef((array.name, number, *[0] * (array.ndim - 1)))
            for array in self.arrays[1:]
        ]
        rows, caches = self.rows[number], _Caches() if key else None
        return Task(key, _checked_companion, rows.stop - rows.start, *parts, caches, *beside)


def lazy_array(name: str, values: Any) -> Any:
    """A Dask array, frame or series as a Dask array that is split along its rows alone."""
    if hasattr(type(values), "to_dask_array"):
        values = values.to_dask_array()
    elif not isinstance(values, da.Array):
        raise TypeError(f"{name} must be a Dask array or frame; got {type(values).__name__}.")
    elif values.ndim > 1 and type(chunk := meta_from_array(values)) not in (np.ndarray, np.memmap):
        raise TypeError(f"The chunks of {name} must be NumPy arrays; got {type(chunk).__name__}.")
    if math.isnan(sum(values.shape[1:])):
        values = values.copy().compute_chunk_sizes()
    return values.rechunk(dict.fromkeys(range(1, values.ndim), -1)) if values.ndim > 1 else values


def lazy_table(X: Matrix) -> Any:
    """As `lazy_array`, for rows of numbers."""
    X = lazy_array("X", X)
    _checks.real_type("X", X.dtype)
    return X


def as_promised(dtype: np.dtype[Any], X: Array) -> Array:
    """Dask does not check that a chunk has its array's type, and kernels are chosen by that."""
    if _checks.float_type(X.dtype) == (dtype := _checks.float_type(dtype)):
        return X
    if not np.can_cast(X.dtype, dtype):
        raise ValueError(
            f"A chunk of X holds {X.dtype}, where its array promises {dtype}. Give map_blocks or "
            "from_delayed the true dtype."
        )
    return X.astype(dtype)


def map_chunks(function: Callable[[Array], Array], values: Any, like: Array) -> Any:
    """A lazy array of the function's results, which are `like` this one but for their length."""
    empty, run, shape = like[:0], Parcel(function), like.shape[1:]
    name, layer = f"fastml-rows-{uuid4().hex}", {}
    for number, chunk in enumerate(_keys_of(values)):
        key = (name, number, *[0] * len(shape))
        layer[key] = Task(key, _run_unless_empty, run, empty, TaskRef(chunk))
    graph = HighLevelGraph.from_collections(name, layer, [values])
    return da.Array(graph, name, (values.chunks[0], *((n,) for n in shape)), meta=empty)


def chunk_results(function: Callable[[Array], Result], values: Any) -> list[Result]:
    """The function's small result for each chunk, in order."""
    run, name, graph = Parcel(function), f"fastml-pass-{uuid4().hex}", _graph_of(values)
    keys = [(name, number) for number in range(values.numblocks[0])]
    for key, chunk in zip(keys, _keys_of(values), strict=True):
        graph[key] = Task(key, run, TaskRef(chunk))
    return list(get_scheduler(collections=[values])(graph, keys))


def _run(task: Parcel, rows: slice, width: int, X: Any, companion: tuple[Any, ...]) -> Any:
    weights, y, caches = companion
    X, shape = np.asarray(X), (rows.stop - rows.start, width)
    if X.shape != shape:
        raise ValueError(f"A chunk of X has shape {X.shape}, where its array promises {shape}.")
    return task(Block(rows, X, weights, y, {} if caches is None else caches))


def _typed(dtype: np.dtype[Any], block: Block) -> Block:
    return replace(block, X=as_promised(dtype, block.X))


def _run_unless_empty(function: Parcel, empty: Array, chunk: Any) -> Any:
    return function(np.asarray(chunk)) if len(chunk) else empty


def _checked_companion(n_rows: int, weights: Any, y: Any, caches: Any, *_: Any) -> tuple[Any, ...]:
    weights = UNWEIGHTED if weights is None else _checks.array("sample_weight", weights, (n_rows,))
    return weights, None if y is None else checked_y(y, n_rows), caches


def _measured(values: Any) -> Any:
    """The array with chunks of known lengths, of which none is zero unless all are."""
    if math.isnan(values.shape[0]):
        values = values.copy().compute_chunk_sizes()
    filled = np.flatnonzero(values.chunks[0]).tolist()
    return values.blocks[filled] if 0 < len(filled) < values.numblocks[0] else values


def _aligned(name: str, values: Any, lengths: tuple[int, ...]) -> Any:
    """y or the weights, in chunks of the same rows as those of X."""
    n_rows = sum(lengths)
    if values is None:
        return None
    if isinstance(values, Real):
        return da.full(n_rows, float(values), chunks=(lengths,))
    values = lazy_array(name, values) if is_lazy(values) else np.asarray(values)
    values = _measured(values) if is_lazy(values) and values.ndim else values
    if values.shape[:1] != (n_rows,):
        raise ValueError(
            f"{name} must have shape {(n_rows, *values.shape[1:])}; got {values.shape}."
        )
    chunks = (lengths, *values.shape[1:])
    return values.rechunk(chunks) if is_lazy(values) else da.from_array(values, chunks, name=False)


def _graph_of(array: Any) -> dict[Any, Any]:
    return {} if array is None else dict(dask.optimize(array)[0].__dask_graph__())


def _keys_of(array: Any) -> list[Any]:
    return list(flatten(array.__dask_keys__()))


def _cluster_memory(client: Any) -> float:
    """The workers' limits together. The scheduler may describe only a few of the workers."""
    limits = [worker["memory_limit"] for worker in client.scheduler_info()["workers"].values()]
    if not limits or not all(limits):  # no worker has started yet, or nothing limits them
        return math.inf
    return float(sum(limits) / len(limits) * len(client.nthreads()))
