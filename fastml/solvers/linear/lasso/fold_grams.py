"""The Gram matrices of K-fold cross-validation, for the cost of one.

Each fold trains on the rows that the others hold out, so its matrix is a sum of theirs. Nothing is
subtracted but the fold's mean, and that only if it is too near the table's mean to cancel.
"""

import operator
from functools import reduce

import numpy as np

from fastml._data.blocks import TARGET_BLOCKS, Block
from fastml._linalg.design_matrix import MIN_ROWS, Regression, mirrored
from fastml._linalg.design_rows import DenseRows
from fastml._runtime.pool import map_reduce, spans
from fastml._typing import Array
from fastml.solvers.linear.lasso.gram_cache import MAX_GRAM_COLUMNS

COLUMNS_PER_FOLD = 8  # with fewer, the folds' weights would take much room beside X


def are_worth_sharing(data: Regression, n_folds: int) -> bool:
    """Return whether there is room for a matrix and a vector of weights for each fold."""
    d = data.shape[1]
    return 2 < n_folds <= min(d / COLUMNS_PER_FOLD, 2 * (MAX_GRAM_COLUMNS / d) ** 2)


class HeldOutGrams:
    """The products about the table's origin of each fold's held-out rows, given by weights."""

    def __init__(self, data: Regression, tests: list[Array]) -> None:
        self._data, self._tests, self._total = data, tests, sum(tests)
        self._products: dict[int, Array] = {}

    def gram(self, fold: Regression, number: int | None) -> Array | None:
        """Return the Gram matrix of `fold` as a sum over all folds but `number`, if it is one."""
        weights = self._total if number is None else self._total - self._tests[number]
        drift, varies = fold.origin - self._data.origin + fold.mean_offset, fold.norms > 0
        is_sum = np.all(weights == (1 if fold.weights is None else fold.weights))
        if not is_sum or (np.abs(drift) > fold.norms)[varies].any():
            return None
        others = (self._part(k) for k in range(len(self._tests)) if k != number)
        gram: Array = reduce(operator.iadd, others, np.zeros((len(drift), len(drift))))
        gram /= fold.weight
        gram -= drift[:, None] * drift
        gram[~varies] = gram[:, ~varies] = 0
        return mirrored(gram)

    def _part(self, number: int) -> Array:
        data, weights = self._data, self._tests[number]

        def task(held_out: Array) -> Array:
            span = slice(int(held_out[0]), int(held_out[-1]) + 1)
            rows = DenseRows(Block(span, data.all_rows.X[span], weights[span], None), data.origin)
            return rows.gram(np.arange(data.shape[1]), rows.weights)

        if number not in self._products:
            rows = weights.nonzero()[0]
            cuts = spans(len(rows), max(-(-len(rows) // TARGET_BLOCKS), MIN_ROWS))
            self._products[number] = map_reduce(task, (rows[cut] for cut in cuts), operator.iadd)
        return self._products[number]
