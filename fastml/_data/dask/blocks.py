"""`Blocks` over a Dask array. A pass is one task for each chunk, and only its results travel.

Every task can be run again from the graph alone, and the caches only save time. So Dask recovers
from a lost worker by itself. Dask is optional, so this package is imported only on demand.
"""

import copy
import math
import pickle
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any, Self
from uuid import uuid4

import numpy as np
from dask.task_spec import Task, TaskRef

from fastml import _checks
from fastml._data.blocks import (
    UNWEIGHTED,
    Block,
    BlockOptions,
    Blocks,
    Result,
    checked_y,
    in_kernel_form,
)
from fastml._data.dask.aligned import aligned_chunks
from fastml._data.dask.parcel import PickledFunction
from fastml._data.dask.rows import (
    Chunks,
    LazyRows,
    as_promised,
    is_dask_frame,
    lazy_table,
    scheduler,
)
from fastml._data.dask.shuffle import row_checksum, shuffle_outputs
from fastml._runtime.memory import SPARE_SHARE, memory_limit, spare_memory
from fastml._typing import Array, Matrix

FAN_IN = 16  # results that one task merges; no more than so many reach the client
MAX_PERSISTED_FRACTION = 1 / 2  # of the workers' memory; beyond it they would spill to disk


def choose_route(n_bytes: int, cluster_memory: float) -> str:
    """Return "persist" if the workers can hold the table between passes, and else "recompute"."""
    return "persist" if n_bytes <= MAX_PERSISTED_FRACTION * cluster_memory else "recompute"


class DaskBlocks(Blocks):
    """The blocks of a Dask table. Each chunk is cut into blocks on the worker that has it.

    With a distributed client, a table that fits is held by the workers for as long as this lives.
    """

    is_lazy = True

    def __init__(self, X: Matrix, sample_weight: Any = None, y: Any = None, **options: Any) -> None:
        self._cut, self._generation = BlockOptions(**options), uuid4()
        X = lazy_table(X)
        _checks.table_shape("X", X.shape)
        table, *others = aligned_chunks(X, sample_weight, y)
        self.shape, self.dtype = (sum(table.lengths), X.shape[1]), _checks.float_type(X.dtype)
        self.size = math.prod(self.shape)
        self.is_weighted = sample_weight is not None
        self._changes = (
            partial(_typed, self.dtype),
            partial(in_kernel_form, self._cut.any_order),
        )
        self._chunks = _ChunkGraph(X, table, others)
        self.cache_bytes_per_row = self._chunks.spare / self.shape[0]
        self._check_values()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the graph, so that a task that refers to the blocks carries no data."""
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
        """Return the results as a lazy array. The task gets neither weights nor y."""

        def on_chunk(chunk: Block) -> Array:
            parts = [task(block) for block in self._blocks_of(chunk)]
            return np.concatenate(parts, dtype=dtype, casting="unsafe")

        return self._chunks.lazy_array(on_chunk, np.empty((0, *shape), dtype))

    def whole(self, *, may_copy: bool = False) -> None:
        return None

    def clear_caches(self) -> None:
        """Mark the caches as stale. Workers clear them in the next pass, or with the chunks."""
        self._generation = uuid4()

    def reblock(self, work_per_value: int, work_per_row: int = 0) -> Self:
        other = copy.copy(self)
        other._cut = self._cut._replace(work_per_value=work_per_value, work_per_row=work_per_row)
        other.clear_caches()
        return other

    def _blocks_of(self, chunk: Block, holding: list[int] | None = None) -> Iterator[Block]:
        if chunk.cache.get("generation") != self._generation:
            chunk.cache.clear()
            chunk.cache["generation"] = self._generation
        for span in self._spans(self._cut, len(chunk)):
            block = chunk.part(span, chunk.cache.setdefault(str(span.start), {}))
            if holding is None or any(block.rows.start <= row < block.rows.stop for row in holding):
                yield self._prepared(block)

    def _check_values(self) -> None:
        """Check the range of the weights, and that X is finite if the solver asks for it."""
        scan = self._cut.scan

        def task(block: Block) -> tuple[float, float]:
            if scan:
                _checks.finite("X", block.X)
            return block.weights.min(initial=np.inf), block.weights.max(initial=-np.inf)

        if scan or self.is_weighted:
            _checks.weight_range(
                *self.reduce(task, lambda a, b: (min(a[0], b[0]), max(a[1], b[1])))
            )


class _BlockCaches(dict[str, Any]):
    """The caches of a chunk's blocks. They pickle as empty, since rebuilding them is cheaper."""

    checksum: int | None = None  # of the rows that they describe, if those might change places

    def __reduce__(self) -> tuple[Any, ...]:
        return _BlockCaches, ()


class _ChunkGraph:
    """The task graph of X's chunks, each with its metadata: its weights, its y and its caches."""

    def __init__(self, X: LazyRows, table: Chunks, others: list[Chunks | None]) -> None:
        self.table, self.keys, self.width, self.get = table, table.keys, X.shape[1], scheduler()
        self.ends = list(accumulate(table.lengths, initial=0))
        self.rows = [slice(*ends) for ends in pairwise(self.ends)]
        client = getattr(self.get, "__self__", None)
        self.spare, is_persisted = spare_memory(), False
        if client is not None:
            memory, n_bytes = _cluster_memory(client), self.ends[-1] * self.width * X.dtype.itemsize
            is_persisted = choose_route(n_bytes, memory) == "persist"
            # Chunks that are read anew land on any worker, and would not meet their caches again.
            self.spare = SPARE_SHARE * (memory - n_bytes) if is_persisted else 0.0
        self.may_reorder = not is_persisted and bool(
            is_dask_frame(X.source) or shuffle_outputs(table.graph)
        )

        self.graph = dict(table.graph)
        for other in filter(None, others):
            if client is None or is_persisted or other.is_joined:
                self.graph |= other.graph
            else:  # a column is small enough to be held where X is not
                self.graph |= _persist(client, other.graph, other.keys)
        name = f"fastml-metadata-{uuid4().hex}"
        self.metadata_keys = [(name, number) for number in range(len(self.rows))]
        for number, key in enumerate(self.metadata_keys):
            parts = [other and TaskRef(other.keys[number]) for other in others]
            colocate = [TaskRef(self.keys[number])] * is_persisted  # on the chunk's worker
            self.graph[key] = Task(
                key, _checked_metadata, table.lengths[number], *parts, _BlockCaches(), *colocate
            )
        if is_persisted:
            self.graph = _persist(client, self.graph, self.keys + self.metadata_keys)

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
        run = PickledFunction(lambda chunk: pickle.dumps(task(chunk), pickle.HIGHEST_PROTOCOL))
        token, graph = uuid4().hex, dict(self.graph)
        keys = [(f"fastml-pass-{token}", number) for number in numbers]
        for key in keys:
            chunk = TaskRef(self.keys[key[1]]), TaskRef(self.metadata_keys[key[1]])
            place = self.rows[key[1]], self.width
            graph[key] = Task(key, _run, run, *place, *chunk, self.may_reorder)
        while len(keys) > FAN_IN:
            join = PickledFunction(
                lambda *parts: pickle.dumps(reduce(merge, map(pickle.loads, parts)))
            )
            groups = [keys[first : first + FAN_IN] for first in range(0, len(keys), FAN_IN)]
            keys = [(f"fastml-merge-{token}", len(graph) + number) for number in range(len(groups))]
            for key, group in zip(keys, groups, strict=True):
                graph[key] = Task(key, join, *map(TaskRef, group))
        return reduce(merge, map(pickle.loads, self.get(graph, keys)))

    def lazy_array(self, task: Callable[[Block], Array], like: Array) -> Any:
        """Return the task's results as a Dask array on X's own graph, which persists nothing."""
        run = PickledFunction(task)
        calls = [
            (_run, run, rows, self.width, TaskRef(key))
            for key, rows in zip(self.keys, self.rows, strict=True)
        ]
        return self.table.followed_by(calls).as_array(like)


def _run(
    task: PickledFunction,
    rows: slice,
    width: int,
    X: Any,
    metadata: tuple[Any, ...] | None = None,
    may_reorder: bool = False,
) -> Any:
    """Run a task on one chunk. Its caches are cleared first if its rows have changed order."""
    weights, y, caches = metadata or (UNWEIGHTED, None, _BlockCaches())
    X, shape = np.asarray(_checks.unmasked(X)), (rows.stop - rows.start, width)
    if X.shape != shape:
        raise ValueError(f"A chunk of X has shape {X.shape}, where its array promises {shape}.")
    if caches.checksum is not None and caches.checksum != (found := row_checksum(X)):
        caches.clear()
        caches.checksum = found
    result = task(Block(rows, X, weights, y, caches))
    if may_reorder and caches.checksum is None:
        is_used = any(cache for cache in caches.values() if isinstance(cache, dict))
        caches.checksum = row_checksum(X) if is_used else None
    return result


def _typed(dtype: np.dtype[Any], block: Block) -> Block:
    return replace(block, X=as_promised(dtype, block.X))


def _checked_metadata(n_rows: int, weights: Any, y: Any, caches: Any, *_: Any) -> tuple[Any, ...]:
    weights = UNWEIGHTED if weights is None else _checks.array("sample_weight", weights, (n_rows,))
    return weights, None if y is None else checked_y(y, n_rows), caches


def _persist(client: Any, graph: dict[Any, Any], keys: list[Any]) -> dict[Any, Any]:
    """Start to compute the keys, and return a graph that finds them on the workers."""
    return dict(zip(keys, client.get(graph, keys, sync=False), strict=True))


def _cluster_memory(client: Any) -> float:
    """Return the workers' limits together, which is zero if none has started yet.

    The scheduler may describe only a few of the workers. One without a limit of its own is taken
    to have the memory of this process.
    """
    workers = client.scheduler_info()["workers"].values()
    limits = [worker["memory_limit"] or memory_limit() for worker in workers]
    return float(sum(limits) / max(len(limits), 1) * len(client.nthreads()))
