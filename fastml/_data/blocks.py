"""The rows of a table as blocks: map a task over them, and merge the small results.

A solver that sees its data only through `Blocks` does not know where the rows live: in memory, in
a file or on Dask's workers. Boundaries follow from the data's shape alone and results merge in
order, so the bits are the same on any number of threads.
"""

import copy
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._layouts.design import Strided, strided
from fastml._layouts.sparse import Compressed
from fastml._runtime.memory import is_mapped, spare_memory
from fastml._runtime.pool import map_reduce, run_tasks, spans
from fastml._typing import Array, Matrix

Result = TypeVar("Result")

# Work is counted in multiply-adds of a vectorised kernel, some ten to forty a nanosecond.
MIN_WORK = 1 << 22  # a smaller block would not repay its call from Python
MAX_WORK = 1 << 28  # a larger one would keep Ctrl-C waiting
TARGET_BLOCKS = 32  # enough to keep many cores evenly busy
FEW_BLOCKS = 16  # for a pass of a few milliseconds, more tasks would only queue for the GIL
ROW_MULTIPLE = 64  # rows; a multiple of every register tile
# For a table outside memory:
MAX_VALUES = 1 << 21  # in a block, so that what its task converts or computes stays small
ROW_VALUES = 8  # what a task may compute for each row, whatever the columns
MIN_CACHE = 12  # bytes a row; with less room than this, only the first blocks keep a cache
UNWEIGHTED = np.empty(0)


@dataclass(slots=True)
class Block:
    """Consecutive rows of a table. Tasks read them, and write only to `cache`."""

    rows: slice  # their position in the whole table
    X: Any  # a C-ordered array (or with `any_order`, rows of a Fortran one), or Compressed rows
    weights: Array  # float64; empty if all are one
    y: Any  # an array, or None
    # Per-row state between passes. It may be lost or stale: a task must be able to rebuild it.
    cache: dict[str, Any] = field(default_factory=dict)
    _view: Strided | None = field(default=None, init=False)

    def __len__(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @property
    def view(self) -> Strided:
        """The dense rows in the form that the kernels of linear models take."""
        self._view = self._view or strided(self.X)
        return self._view

    def part(self, span: slice, cache: dict[str, Any]) -> "Block":
        """Return a block of some of the rows. `span` counts from the first row of this block."""
        return Block(
            slice(self.rows.start + span.start, self.rows.start + span.stop),
            self.X.lines(span) if isinstance(self.X, Compressed) else self.X[span],
            self.weights[span],
            None if self.y is None else self.y[span],
            cache,
        )


BlockTransform: TypeAlias = Callable[[Block], Block]


class BlockOptions(NamedTuple):
    """A solver's requirements for the size, the layout and the checks of its blocks."""

    work_per_value: int  # what one pass costs for each stored value,
    work_per_row: int = 0  # and for each row besides
    min_rows: int = 1  # blocks are not much shorter, whatever they then cost
    any_order: bool = False  # whether Fortran order may stay, as in `_checks.matrix`
    scan: bool = True  # whether to check that X is finite; if not, the solver must
    by_column: bool = False  # a sparse table is one block, which is stored by column


class Blocks(ABC):
    """The interface through which a block-wise solver reads its data.

    A task may run in another process: it captures no per-row array, and changes nothing captured.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    size: int  # stored values
    is_weighted: bool
    is_sparse: bool = False
    in_memory: bool = False
    is_lazy: bool = False
    cache_bytes_per_row: float = math.inf  # bytes that the caches may hold for each row
    mapped: Array | None = None  # the memory map as it was given, if the table is one
    _changes: tuple[BlockTransform, ...] = ()

    @abstractmethod
    def reduce(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Merge the blocks' results in order. The associative `merge` may change its left side."""

    @abstractmethod
    def map(self, task: Callable[[Block], Result]) -> list[Result]:
        """Return the task's small result for each block, in order."""

    @abstractmethod
    def at(self, indices: Iterable[int], task: Callable[[Block], Result]) -> list[Result]:
        """Return the task's results for only the blocks that hold any of these rows."""

    @abstractmethod
    def collect(self, task: Callable[[Block], Array], dtype: Any, *shape: int) -> Array:
        """Concatenate results that have an item of `shape` for each row. On Dask this is lazy."""

    @abstractmethod
    def whole(self, *, may_copy: bool = False) -> Block | None:
        """Return all rows as one block, or None if that needs a gather or a forbidden copy."""

    @abstractmethod
    def clear_caches(self) -> None:
        """Clear the blocks' caches."""

    @abstractmethod
    def reblock(self, work_per_value: int, work_per_row: int = 0) -> Self:
        """Return the same rows in blocks sized for passes of another cost, with empty caches."""

    def for_short_passes(self) -> Self:
        """Return the same rows, in at most FEW_BLOCKS blocks if they are in memory."""
        return self

    def take(self, indices: Array) -> Array:
        """Return a few rows as a dense float64 array."""
        taken, wanted = np.empty((len(indices), self.shape[1])), indices.tolist()

        def task(block: Block) -> tuple[list[int], Array]:
            start, stop = block.rows.start, block.rows.stop
            positions = [position for position, row in enumerate(wanted) if start <= row < stop]
            return positions, dense_rows(block.X, indices[positions] - start)

        for positions, rows in self.at(wanted, task):
            taken[positions] = rows
        return taken

    def derived(
        self, change: BlockTransform, *, n_columns: int = 0, weighted: bool | None = None
    ) -> Self:
        """Return the same rows, with each block passed through `change`.

        Pass `n_columns` if that changes the width of X, and `weighted` if it adds or removes the
        weights.
        """
        other = copy.copy(self)
        other._changes = (*self._changes, change)
        other.is_weighted = self.is_weighted if weighted is None else weighted
        if n_columns:
            other.shape, other.mapped = (self.shape[0], n_columns), None
            other.size = self.size if self.is_sparse else math.prod(other.shape)
        return other

    def _spans(self, cut: BlockOptions, length: int) -> list[slice]:
        """Return the slices that cut `length` consecutive rows into blocks."""
        n_rows, n_columns = self.shape
        row_work = cut.work_per_value * self.size / n_rows + cut.work_per_row
        step = _block_rows(n_rows, row_work, cut.min_rows)
        if not self.in_memory:
            max_rows = max(MAX_VALUES // (n_columns + ROW_VALUES), cut.min_rows)
            step = min(step, max_rows if max_rows < ROW_MULTIPLE else _whole_tiles(max_rows))
        return spans(length, step)

    def _prepared(self, block: Block) -> Block:
        """Return the block after its transforms, and without a cache if there is no room for it."""
        if block.rows.stop * MIN_CACHE > self.shape[0] * self.cache_bytes_per_row:
            block = replace(block, cache={})
        for change in self._changes:
            block = change(block)
        return block


class LocalBlocks(Blocks):
    """`Blocks` on the thread pool. A memory map is never converted whole, but a block at a time."""

    def __init__(self, X: Matrix, sample_weight: Any = None, y: Any = None, **options: Any) -> None:
        cut = BlockOptions(**options)
        self.is_sparse = sparse.issparse(X) or isinstance(X, Compressed)
        self.in_memory = self.is_sparse or not is_mapped(X)
        table = self._checked_table(X, cut)
        n_rows = self.shape[0]
        weights = _checks.sample_weight(sample_weight, n_rows)
        self.is_weighted = weights is not None
        y = None if y is None else checked_y(y, n_rows)
        rows = Block(slice(0, n_rows), table, UNWEIGHTED if weights is None else weights, y)
        in_place = self.in_memory or _checks.is_ready(table, cut.any_order)
        cut = cut if in_place else cut._replace(min_rows=1)  # or a wide block's copy is large
        self._rows, self._cut, self._in_place = rows, cut, in_place
        self._blocks = self._split()
        if self.in_memory:
            return
        self.mapped, self.cache_bytes_per_row = table, spare_memory() / n_rows
        if not in_place:
            self._changes = (partial(in_kernel_form, cut.any_order),)
        if cut.scan and table.dtype.kind == "f":
            run_tasks(lambda block: _checks.finite("X", block.X).size, self._blocks)

    def reduce(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return map_reduce(self._on_prepared(task), self._blocks, merge)

    def map(self, task: Callable[[Block], Result]) -> list[Result]:
        return run_tasks(self._on_prepared(task), self._blocks)

    def at(self, indices: Iterable[int], task: Callable[[Block], Result]) -> list[Result]:
        step, run = len(self._blocks[0]), self._on_prepared(task)
        return [run(self._blocks[number]) for number in sorted({row // step for row in indices})]

    def collect(self, task: Callable[[Block], Array], dtype: Any, *shape: int) -> Array:
        whole = result_array((self.shape[0], *shape), dtype)

        def fill(block: Block) -> None:
            whole[block.rows] = task(block)

        self.map(fill)
        return whole

    def take(self, indices: Array) -> Array:
        return super().take(indices) if self._changes else dense_rows(self._rows.X, indices)

    def whole(self, *, may_copy: bool = False) -> Block | None:
        if not (self.in_memory or may_copy or (self._in_place and self.mapped is not None)):
            return None
        if self.in_memory and len(self._blocks) == 1:
            return self._blocks[0]
        return self._prepared(self._rows)

    def clear_caches(self) -> None:
        for block in self._blocks:
            block.cache.clear()

    def derived(
        self, change: BlockTransform, *, n_columns: int = 0, weighted: bool | None = None
    ) -> Self:
        other = super().derived(change, n_columns=n_columns, weighted=weighted)
        if self.in_memory:  # where there is room, once serves all passes
            other._blocks = run_tasks(change, self._blocks)
        return other

    def for_short_passes(self) -> Self:
        if not self.in_memory or len(self._blocks) <= FEW_BLOCKS:
            return self
        other, n_rows = copy.copy(self), self.shape[0]
        cuts = spans(n_rows, _whole_tiles(-(-n_rows // FEW_BLOCKS)))
        other._blocks = [self._prepared(self._rows.part(span, {})) for span in cuts]
        return other

    def with_own_caches(self) -> Self:
        """Return the same blocks with empty caches, for passes that run beside other passes."""
        other = copy.copy(self)
        other._blocks = [replace(block, cache={}) for block in self._blocks]
        return other

    def reblock(self, work_per_value: int, work_per_row: int = 0) -> Self:
        other = copy.copy(self)
        other._cut = self._cut._replace(work_per_value=work_per_value, work_per_row=work_per_row)
        other._rows = replace(self._rows, cache={})
        other._blocks = other._split()
        if self.in_memory and self._changes:
            other._blocks = run_tasks(self._prepared, other._blocks)
        return other

    def _split(self) -> list[Block]:
        rows = self._rows
        cuts = [] if self.is_sparse and self._cut.by_column else self._spans(self._cut, len(rows))
        return [rows.part(span, {}) for span in cuts] if len(cuts) > 1 else [rows]

    def _on_prepared(self, task: Callable[[Block], Result]) -> Callable[[Block], Result]:
        return task if self.in_memory else lambda block: task(self._prepared(block))

    def _checked_table(self, X: Matrix, cut: BlockOptions) -> Any:
        """Return X in the form from which blocks are cut, and note its shape, type and size."""
        if self.is_sparse:
            by_column = cut.by_column
            if not isinstance(X, Compressed):
                X = _checks.compressed("X", X, "column" if by_column else "row")
            self.shape = X.shape[::-1] if by_column else X.shape
            self.dtype, self.size = X.data.dtype, X.data.size
            return X
        if self.in_memory:
            X = _checks.matrix("X", X, any_order=cut.any_order, scan=cut.scan)
        else:
            X = np.asarray(_checks.unmasked(X))
            _checks.real_type("X", X.dtype)
            _checks.table_shape("X", X.shape)
        self.shape, self.dtype, self.size = X.shape, _checks.float_type(X.dtype), X.size
        return X


class WeightSummary(NamedTuple):
    """The total and the extremes of the sample weights."""

    total: float
    minimum: float
    min_positive: float
    maximum: float
    heaviest_row: int  # the first row that has the largest weight


def summarise_weights(blocks: Blocks) -> WeightSummary:
    """Summarise the sample weights in one pass. Unweighted rows need no pass."""

    def task(block: Block) -> WeightSummary:
        w, heaviest = block.weights, int(block.weights.argmax())
        lightest = least if (least := w.min()) > 0 else w.min(where=w > 0, initial=np.inf)
        return WeightSummary(
            float(w.sum()), least, lightest, w[heaviest], block.rows.start + heaviest
        )

    def merge(a: WeightSummary, b: WeightSummary) -> WeightSummary:
        minima = min(a.minimum, b.minimum), min(a.min_positive, b.min_positive)
        return WeightSummary(a.total + b.total, *minima, *(b if b.maximum > a.maximum else a)[3:])

    if not blocks.is_weighted:
        return WeightSummary(float(blocks.shape[0]), 1.0, 1.0, 1.0, 0)
    with np.errstate(over="ignore"):
        return blocks.reduce(task, merge)


def in_kernel_form(any_order: bool, block: Block) -> Block:
    """Return the block with its rows as floats, in an order that kernels can read."""
    X = block.X
    if any_order and abs(X.strides[0]) < abs(X.strides[1]) and not _checks.is_ready(X, True):
        return replace(block, X=X.astype(_checks.float_type(X.dtype), "F"))  # saves a transposition
    return replace(block, X=_checks.matrix("X", X, any_order=any_order, scan=False))


def checked_y(y: Any, n_rows: int) -> Array:
    """Return targets or labels of any type as an array with an item for each row."""
    found = _checks.as_array("y", y)
    if found.shape[:1] != (n_rows,):
        raise ValueError(f"y must have shape {(n_rows, *found.shape[1:])}; got {found.shape}.")
    return _checks.finite("y", found) if found.dtype.kind == "f" else found


def result_array(shape: tuple[int, ...], dtype: Any) -> Array:
    """Allocate a result with an item for each row, or raise MemoryError if it cannot fit."""
    _checks.check_memory(f"A result of shape {shape}", math.prod(shape) * np.dtype(dtype).itemsize)
    return np.empty(shape, dtype)


def row_spans(n_rows: int, row_work: float, min_rows: int = 1) -> list[slice]:
    """Cut rows that cost `row_work` each into tasks of a good size."""
    return spans(n_rows, _block_rows(n_rows, row_work, min_rows))


def _block_rows(n_rows: int, row_work: float, min_rows: int) -> int:
    """Return the rows in a block: about TARGET_BLOCKS blocks, within the limits on their work."""
    work = min(max(n_rows * row_work / TARGET_BLOCKS, MIN_WORK), MAX_WORK)
    even_rows = n_rows / -(-n_rows // min_rows) if n_rows else 1
    return _whole_tiles(int(max(work / max(row_work, 1), even_rows)))


def _whole_tiles(n_rows: int) -> int:
    return -(-n_rows // ROW_MULTIPLE) * ROW_MULTIPLE


def dense_rows(X: Array | Compressed, indices: Array) -> Array:
    """Return the chosen rows of a dense or compressed table, as a dense float64 array."""
    if not isinstance(X, Compressed):
        return np.ascontiguousarray(X[indices], np.float64)
    rows = np.zeros((len(indices), X.width))
    for row, index in zip(rows, indices, strict=True):
        stored = slice(X.indptr[index], X.indptr[index + 1])
        row[X.indices[stored]] = X.data[stored]
    return rows


def add_fields(total: Any, part: Any) -> Any:
    """Merge two named tuples of sums by adding their fields. The arrays of `total` are changed."""
    return type(total)._make(map(operator.iadd, total, part))
