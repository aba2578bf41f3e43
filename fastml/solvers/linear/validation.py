"""What the cross-validated linear models share: folds as weights, and the choice of a penalty.

A fold is the whole table with its other rows weighted zero, so X is never copied.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastml._layouts.sparse import Compressed
from fastml._linalg.design_matrix import Design
from fastml._linalg.matmul import product
from fastml._typing import Array

SCORED_VALUES = 1 << 18  # values of held-out rows that are gathered at a time


class ValidationCurve(NamedTuple):
    """The mean held-out score at each alpha, with its standard error. A higher score is better."""

    alphas: Array
    means: Array
    standard_errors: Array  # NaN if there was only one fold

    @classmethod
    def of(cls, alphas: Array, scores: Array) -> Self:
        """Summarise scores of shape (n_alphas, n_folds), without the folds that hold a NaN."""
        scores = scores[:, ~np.isnan(scores).any(0)]
        count, errors = scores.shape[1], np.full(len(alphas), np.nan)
        if count > 1:
            with np.errstate(invalid="ignore"):  # a score may be infinite
                errors = scores.std(1, ddof=1) / count**0.5
        return cls(alphas, scores.mean(1), errors)

    def choice(self, one_standard_error: bool) -> int:
        """Return the index of the best alpha, or of the largest within one standard error of it.

        That rule is from Breiman et al., Classification and Regression Trees (1984), section 3.4.3.
        """
        best = int(self.means.argmax())
        if not one_standard_error:
            return best
        if np.isnan(self.standard_errors[best]):
            raise ValueError("one_standard_error needs finite scores on at least two folds.")
        near = np.flatnonzero(self.means >= self.means[best] - self.standard_errors[best])
        return int(near[self.alphas[near].argmax()])


def fold_weights(weights: Array | None, n_rows: int, rows: Any) -> Array:
    """Return each row's weight times the number of times that it occurs in `rows`."""
    if not len(rows):
        raise ValueError("A fold has no rows to train on, or none to test on.")
    try:
        counts = np.bincount(np.arange(n_rows)[np.asarray(rows)], minlength=n_rows)
    except IndexError as error:
        raise ValueError(f"A fold does not index the rows of X: {error}") from error
    weighted = counts * (1.0 if weights is None else weights)
    if not weighted.any():
        raise ValueError("A fold has no weight to train on, or none to test on.")
    return np.asarray(weighted)


def row_scorer(data: Design, columns: Array, coefs: Array) -> tuple[Callable[[Any], Array], int]:
    """Return a function that gives centred X[rows, columns] @ coefs, and its values per row.

    The function is for use inside a task. `columns` are in ascending order.
    """
    table, origin = data.table, data.origin[columns]
    offsets = np.einsum("jk,j", coefs, data.mean_offset[columns])
    if not isinstance(table, Compressed):

        def dense_scores(rows: Any) -> Array:
            if len(columns) == table.shape[1]:
                X = table[rows]
            else:
                X = (
                    table[rows, columns]
                    if isinstance(rows, slice)
                    else table[np.ix_(rows, columns)]
                )
            scores = product(np.asarray(X, order="C"), coefs, column_origin=origin, in_task=True)
            return np.asarray(np.subtract(scores, offsets, out=scores))

        return dense_scores, sum(coefs.shape)
    # A row without weight may lack a value that all the others have, so those are made dense.
    by_row, moved = sparse.csc_array(table[:3], data.shape)[:, columns].tocsr(), origin != 0
    unmoved = np.ascontiguousarray(coefs * ~moved[:, None])

    def sparse_scores(rows: Any) -> Array:
        X = by_row[rows]
        scores = X @ unmoved
        if moved.any():
            scores += np.einsum("ij,jk", X[:, moved].toarray() - origin[moved], coefs[moved])
        return np.asarray(np.subtract(scores, offsets, out=scores))

    return sparse_scores, coefs.shape[1] + int(moved.sum())
