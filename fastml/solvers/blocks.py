"""The rows of a table as blocks: map a task over them, and merge the small results.

A solver that sees its data only through `Blocks` does not know where the rows live. Boundaries
follow from the data's shape alone and results merge in order, so the bits are the same on any
number of threads.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import map_reduce, run_tasks, spans
from fastml._typing import Array, Matrix

Result = TypeVar("Result")

# Work is counted in multiply-adds of a vectorised kernel, some ten to forty a nanosecond.
LEAST_WORK = 1 << 22  # a smaller block would not repay its call from Python
MOST_WORK = 1 << 28  # a larger one would keep Ctrl-C waiting
WANTED_BLOCKS = 32  # enough to keep many cores evenly busy
WHOLE_TILES = 64  # rows; a multiple of every register tile
UNWEIGHTED = np.empty(0)


@dataclass
class Block:
    """Consecutive rows. Tasks read them and write only to `cache`."""

    rows: slice  # their place in the whole table
    X: Any  # a C-ordered array (or with `any_order`, rows of a Fortran one), or Compressed rows
    weights: Array  # float64; empty if all are one
    y: Array | None
    # Per-row state between passes. It may be lost at any time: a task must be able to rebuild it.
    cache: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.rows.stop - self.rows.start)


class Blocks(Protocol):
    """All that a block-wise solver may ask of its data."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    size: int  # stored values
    is_sparse: bool

    def reduce(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Fold the blocks' results in order. `merge` may reuse its first argument."""

    def map(self, task: Callable[[Block], Result]) -> list[Result]:
        """Each block's small result."""

    def collect(self, task: Callable[[Block], Array], dtype: Any, *shape: int) -> Array:
        """One array of the blocks' results, which have an item of `shape` for each row."""

    def take(self, indices: Array) -> Array:
        """A few rows, as a dense float64 array."""


class LocalBlocks:
    """`Blocks` over an array, a memory map or a sparse matrix, run on the thread pool.

    It checks X and the weights. `work_per_value` is what one pass costs for each stored value,
    and `work_per_row` what it costs for each row besides. Blocks are not cut shorter than about
    `least_rows`, whatever they then cost. `any_order` and `scan` are those of `_checks.matrix`.
    """

    def __init__(
        self,
        X: Matrix,
        sample_weight: Any = None,
        y: Array | None = None,
        *,
        work_per_value: int,
        work_per_row: int = 0,
        least_rows: int = 1,
        any_order: bool = False,
        scan: bool = True,
    ) -> None:
        self.is_sparse: bool = sparse.issparse(X)
        self._table: Any
        self._table = (
            _checks.compressed("X", X)
            if self.is_sparse
            else _checks.matrix("X", X, any_order=any_order, scan=scan)
        )
        values: Any = self._table.data if self.is_sparse else self._table
        self.shape: tuple[int, int] = self._table.shape
        self.dtype: np.dtype[Any] = values.dtype
        self.size: int = values.size
        n_rows = self.shape[0]
        weights = _checks.sample_weight(sample_weight, n_rows)
        row_work = work_per_value * self.size / n_rows + work_per_row
        self._blocks = [
            Block(
                rows,
                self._table.lines(rows) if self.is_sparse else self._table[rows],
                UNWEIGHTED if weights is None else weights[rows],
                None if y is None else y[rows],
            )
            for rows in row_spans(n_rows, row_work, least_rows)
        ]

    def reduce(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return map_reduce(task, self._blocks, merge)

    def map(self, task: Callable[[Block], Result]) -> list[Result]:
        return run_tasks(task, self._blocks)

    def collect(self, task: Callable[[Block], Array], dtype: Any, *shape: int) -> Array:
        whole = np.empty((self.shape[0], *shape), dtype)

        def fill(block: Block) -> None:
            whole[block.rows] = task(block)

        self.map(fill)
        return whole

    def take(self, indices: Array) -> Array:
        return dense_rows(self._table, indices)


def row_spans(n_rows: int, row_work: float, least_rows: int = 1) -> list[slice]:
    """Cut rows that cost `row_work` each into tasks of a good size."""
    work = min(max(n_rows * row_work / WANTED_BLOCKS, LEAST_WORK), MOST_WORK)
    even_share = n_rows / -(-n_rows // least_rows) if n_rows else 1
    tiles = -(-int(max(work / max(row_work, 1), even_share)) // WHOLE_TILES)
    return spans(n_rows, tiles * WHOLE_TILES)


def dense_rows(X: Array | Compressed, indices: Array) -> Array:
    """The chosen rows of a dense or compressed table, as a dense float64 array."""
    if not isinstance(X, Compressed):
        return np.asarray(X[indices], np.float64)
    rows = np.zeros((len(indices), X.width))
    for row, index in zip(rows, indices, strict=True):
        stored = slice(X.indptr[index], X.indptr[index + 1])
        row[X.indices[stored]] = X.data[stored]
    return rows


def add_fields(total: Any, part: Any) -> Any:
    """A `merge` for named tuples of sums; the arrays of `total` grow in place."""
    return type(total)._make(map(operator.iadd, total, part))
