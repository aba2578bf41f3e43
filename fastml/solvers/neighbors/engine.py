"""The distance engine: one walk over all pairs of a query and a row, with pluggable reductions.

The design is that of scikit-learn's `PairwiseDistancesReduction`. `PairwiseDistances` says how the
distances are computed, and a `Reduction` what becomes of them. `reduce_tiles` joins the two. It
cuts the queries into batches, one for each task of the pool, and hands each batch's reduction one
`DistanceTile` after another, in the order of the rows. So a thread holds one tile at a time.

The batches may depend on the number of threads, but the runs of rows depend on the shapes alone.
What a reduction computes for each query, even a floating-point sum, therefore has the same bits on
any number of threads. `block_pairs` orders the work of a caller that measures each pair only once.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._runtime.progress import Advance
from fastml._typing import Array


class DistanceTile(ABC):
    """The pairs of a batch of queries with a run of rows.

    They form a matrix with a line for each query. An *entry* is a flat position in that matrix.
    """

    def __init__(self, queries: Array, rows: slice) -> None:
        self.queries, self.rows = queries, rows
        self.shape = len(queries), rows.stop - rows.start

    @abstractmethod
    def distances(self, entries: Array | None = None) -> Array:
        """Return the float64 distances of all pairs, or of some entries."""

    @abstractmethod
    def within(self) -> Array:
        """Return a mask of the pairs that are within the radius. Rounding misplaces none."""

    def entries_within(self) -> Array:
        """Return the entries that are within the radius, in ascending order."""
        return np.flatnonzero(self.within())


AnyTile = TypeVar("AnyTile", bound=DistanceTile, covariant=True)
TakenTile = TypeVar("TakenTile", bound=DistanceTile, contravariant=True)
Result = TypeVar("Result", covariant=True)


class PairwiseDistances(ABC, Generic[AnyTile]):
    """Queries, a table and a radius, with a way to compute their distances a tile at a time."""

    shape: tuple[int, int]  # the numbers of queries and of rows
    batch_size: int  # the queries of a tile
    run_length: int  # the rows of a tile; it must not depend on the number of threads
    alignment: int = 1  # a run begins at a multiple of this
    at_once: int | None = None  # the most batches that run together; 1 leaves the threads to BLAS

    @abstractmethod
    def prepare(self, queries: Array) -> Callable[[slice], AnyTile]:
        """Prepare a batch of queries, and return a function that makes its tile for some rows."""


class Reduction(Protocol[TakenTile, Result]):
    """The state of one batch of queries. Only one thread uses it."""

    def update(self, tile: TakenTile) -> None:
        """Take in the batch's next tile."""

    def result(self) -> Result:
        """Return the batch's result, after its last tile."""


def reduce_tiles(
    pairs: PairwiseDistances[AnyTile],
    start: Callable[[Array], Reduction[AnyTile, Result]],
    queries: Array | None = None,
    *,
    triangle: bool = False,
    advance: Advance | None = None,
) -> list[Result]:
    """Reduce the tiles of each batch of queries, and return the batches' results in order.

    `start` makes the reduction of a batch from its query numbers. `queries` limits the walk to some
    of them, in ascending order. With `triangle`, a batch may skip the rows before its first query,
    which suits a table against itself. `advance` is told how many queries each batch has finished.
    """
    m, n = pairs.shape
    numbers, lock = np.arange(m) if queries is None else queries, threading.Lock()

    def reduce_batch(span: slice) -> Result:
        batch = numbers[span]
        reduction, tile_of = start(batch), pairs.prepare(batch)
        first = int(batch[0] - batch[0] % pairs.alignment) if triangle else 0
        for top in range(first, n, pairs.run_length):
            checkpoint()
            reduction.update(tile_of(slice(top, min(top + pairs.run_length, n))))
        if advance is not None:
            with lock:
                advance(len(batch))
        return reduction.result()

    return run_tasks(reduce_batch, spans(len(numbers), pairs.batch_size), at_once=pairs.at_once)


class _InPlace(NamedTuple):
    update: Callable[[DistanceTile], None]

    def result(self) -> None:
        return None


def for_each_tile(
    pairs: PairwiseDistances[DistanceTile],
    update: Callable[[DistanceTile], None],
    queries: Array | None = None,
    *,
    triangle: bool = False,
) -> None:
    """Run a reduction that needs no state, because `update` writes straight into the result.

    The tiles of different batches may come at the same time, from different threads.
    """
    reduce_tiles(pairs, lambda _: _InPlace(update), queries, triangle=triangle)


def block_pairs(blocks: list[slice]) -> list[list[tuple[slice, slice]]]:
    """Return every pair of blocks once, each with itself too, in rounds of disjoint pairs.

    This is the schedule of a round-robin tournament. The tasks of a round can add a symmetric
    distance to the results of both its rows with no lock, and in an order that is fixed.
    """
    count = len(blocks)
    return [
        [(blocks[i], blocks[j]) for i in range(count) if i <= (j := (total - i) % count)]
        for total in range(count)
    ]


def as_run(numbers: Array) -> slice | Array:
    """Return ascending numbers as a slice if they are consecutive, so that no row is copied."""
    start, stop = int(numbers[0]), int(numbers[-1]) + 1
    return slice(start, stop) if stop - start == len(numbers) else numbers
