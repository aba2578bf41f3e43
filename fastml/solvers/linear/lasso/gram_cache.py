"""The Gram matrix of the working set, which grows and shrinks with it."""

import numpy as np

from fastml._linalg.design_matrix import Regression
from fastml._typing import Array

MAX_GRAM_COLUMNS = 4096  # a matrix of 128 MB
COLUMNS_PER_PASS = 40  # the whole Gram matrix costs one pass over X per this many columns
PASSES_PER_ROUND = 2  # one for the working set's Gram matrix, and one for the gap
OUT_OF_CORE_ROUNDS = 7  # rounds to assume for a table outside memory, whose passes cost more
CACHE_SLACK = 1.1  # the Gram matrix may hold this many times the columns that are wanted


class GramCache:
    """The Gram matrix of the columns added so far, in the leading part of `matrix`."""

    def __init__(self, data: Regression) -> None:
        self.data = data
        self.columns, self.matrix = np.empty(0, np.intp), np.empty((0, 0))
        self.is_cached = np.zeros(data.shape[1], bool)

    @property
    def is_whole(self) -> bool:
        return len(self.columns) == len(self.is_cached)

    def for_task(self) -> "GramCache":
        """Return a cache that is safe beside other tasks. Only a whole one never changes."""
        return self if self.is_whole else GramCache(self.data)

    def whole_is_cheaper(self, rounds: int) -> bool:
        """Return whether the rest of the matrix costs less than the passes of `rounds` rounds."""
        n_rows, n_columns = self.data.shape
        if self.data.is_sparse or n_columns > min(n_rows, MAX_GRAM_COLUMNS):
            return False
        missing = n_columns - len(self.columns) ** 2 / n_columns
        return missing <= COLUMNS_PER_PASS * PASSES_PER_ROUND * rounds

    def add(self, wanted: Array) -> None:
        """Cache all `wanted` columns, and evict the others if they would slow the sweeps."""
        new = wanted[~self.is_cached[wanted]]
        if not len(new):
            return
        if len(self.columns) + len(new) > min(CACHE_SLACK * len(wanted), MAX_GRAM_COLUMNS):
            self._evict(np.isin(self.columns, wanted, kind="table"))
        known, count = len(self.columns), len(self.columns) + len(new)
        self.columns, self.is_cached[new] = np.append(self.columns, new), True
        rows = self.data.gram(self.columns, known)  # first, so that its partial sums are freed
        if count > len(self.matrix):
            old, capacity = self.matrix, max(count * 9 // 8, len(self.matrix) * 3 // 2)
            capacity = min(capacity, len(self.is_cached), MAX_GRAM_COLUMNS)
            self.matrix = np.empty((capacity, capacity))
            self.matrix[:known, :known] = old[:known, :known]
        self.matrix[known:count, :count] = rows
        self.matrix[:known, known:count] = rows[:, :known].T

    def fill(self, matrix: Array) -> None:
        """Take the Gram matrix of all columns."""
        self.columns, self.matrix, self.is_cached[:] = np.arange(len(matrix)), matrix, True

    def _evict(self, stays: Array) -> None:
        """Fill the places of the columns that go with the last of those that stay."""
        self.is_cached[self.columns] = stays
        count, matrix = np.count_nonzero(stays), self.matrix[: len(stays), : len(stays)]
        holes, last = np.flatnonzero(~stays[:count]), count + np.flatnonzero(stays[count:])
        matrix[holes] = matrix[last]
        matrix[:count, holes] = matrix[:count, last]
        self.columns[holes] = self.columns[last]
        self.columns = self.columns[:count]


def gram_cache(data: Regression, n_solves: int) -> GramCache:
    """Return an empty cache, or a full one if that is cheaper than `n_solves` solves' passes."""
    cache = GramCache(data)
    if cache.whole_is_cheaper(n_solves - 1 + (1 if data.blocks.in_memory else OUT_OF_CORE_ROUNDS)):
        cache.add(np.arange(data.shape[1]))
    return cache
