"""A cache of float32 kernel rows, for kernel values that cost more to compute than to read.

It keeps the rows of the first sources that it is asked for, and evicts none. SMO returns to its
free variables in turn, so the row that has been unused for longest is the likeliest to be needed.
"""

import numpy as np

from fastml._backend import kernels
from fastml._layouts.svm import KernelFunction
from fastml._runtime.pool import run_tasks
from fastml._typing import Array
from fastml.solvers.svm.tables import (
    FLOAT32,
    NO_COEF,
    STREAM_WORK,
    SampleTable,
    evaluate,
    target_spans,
    tile_width,
    touch_pages,
)

MIN_ROW_WORK = 64  # multiply-adds in a kernel value; a cheaper one is computed again
MIN_CACHED_FRACTION = 1 / 8  # of the rows; a smaller cache would seldom be hit


class RowCache:
    """The kernel values of some sources with one array of `targets`.

    It shares `budget`, in bytes, with the kernel matrix of up to `working_set` rows.
    """

    def __init__(
        self, table: SampleTable, function: KernelFunction, budget: int, working_set: int
    ) -> None:
        self.table, self.function, self.tile = table, function, tile_width(FLOAT32)
        self.max_values = budget // FLOAT32.itemsize
        self.own_values = max(0, self.max_values - working_set * self._padded(working_set))
        self.memory = np.empty(0, FLOAT32)  # outlasts the targets, since new memory is slow
        self.clear(np.empty(0, np.intp))

    def clear(self, targets: Array) -> None:
        """Forget all rows. Those to come have a value for each of `targets`."""
        self.targets, self.width, self.filled = targets, self._padded(max(1, len(targets))), 0
        self.slots = np.empty(0, np.intp)  # each source's row in the cache, or -1; made when needed
        self.capacity = min(len(targets), self.own_values // self.width)

    def pays(self) -> bool:
        """Return whether the values are costly enough to keep, and enough of them fit."""
        is_costly = self.table.row_work >= MIN_ROW_WORK
        return is_costly and self.capacity >= MIN_CACHED_FRACTION * len(self.targets)

    def leave_room(self, n: int) -> None:
        """Free the cache if a kernel matrix of n rows would not fit the budget beside it."""
        if n * self._padded(n) + len(self.memory) > self.max_values:
            self.memory, self.filled = np.empty(0, FLOAT32), 0

    def add_product(self, sources: Array, coef: Array, out: Array) -> Array:
        """Add `coef.T @ K[sources]` to `out` for the sources that fit, and return their mask.

        `coef` has two columns, and the rows of `out` are padded to whole tiles.
        """
        values, is_cached = self._fill(sources), self.slots[sources] >= 0
        count, loops = int(np.count_nonzero(is_cached)), kernels.svm.kernel_matrix
        add, padded = loops.add_cached_rows, count + -count % loops.STREAMS
        slots, factors = np.zeros(padded, np.int64), np.zeros((padded, 2))
        slots[:count], factors[:count] = self.slots[sources[is_cached]], coef[is_cached]
        tasks = target_spans(self.width, STREAM_WORK * count, self.tile)
        run_tasks(lambda span: add(values, slots, factors, out, span.start, span.stop), tasks)
        return is_cached

    def _fill(self, sources: Array) -> Array:
        """Compute the missing rows that there is room for, and return the matrix of all rows."""
        size = self.capacity * self.width
        if not self.filled:
            self.slots = np.full(self.table.X.shape[0], -1)
            if len(self.memory) < size:
                del self.memory  # before its successor is made
                self.memory = np.empty(size, FLOAT32)
        values = self.memory[:size].reshape(-1, self.width)
        new = sources[self.slots[sources] < 0][: self.capacity - self.filled]
        space = values[self.filled : self.filled + len(new)]
        touch_pages(space)
        evaluate(self.function, self.table, self.targets, self.table, new, NO_COEF, space)
        self.slots[new] = self.filled + np.arange(len(new))
        self.filled += len(new)
        return values

    def _padded(self, n: int) -> int:
        return n + -n % self.tile
