"""All the distances to a few long rows, for which a tree is too large or too slow.

Scores are summed over blocks of columns, Euclidean ones as |a|^2 - 2 a.b + |b|^2 about a typical
row. A score within its rounding bound of the limit is computed again, as the tree computes it.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.solvers.neighbors.brute_generic import Scan, lookup
from fastml.solvers.neighbors.metrics import ULP, Metric, Table, as_dense
from fastml.solvers.neighbors.points import row_lengths

# Whatever its rows, a tree and one search take a kilobyte a column: 256 rows of float32.
MAX_ROWS, MIN_COLUMNS = 256, 4096
BLOCK_VALUES = 1 << 16  # they stay in the cache
PRODUCT_COLUMNS = 1024  # in a block at least, to repay adding its scores


class _Rows(NamedTuple):
    table: Array
    lengths: Array | None  # what each row is divided by; 0 for a row that has no direction

    def block(self, rows: slice | Array, columns: slice) -> Array:
        values = self.table[rows, columns].astype(np.float64, order="C")
        if self.lengths is not None:
            values /= np.where(self.lengths[rows], self.lengths[rows], 1)[:, None]
        return values


def is_wide(table: Table, metric: Metric) -> bool:
    n, d = table.shape
    few_and_long = n <= MAX_ROWS and d >= MIN_COLUMNS
    return few_and_long and isinstance(table, np.ndarray) and metric.p in (1, 2, math.inf)


def wide_scan(queries: Table, table: Table, metric: Metric, distance: float) -> Scan:
    """Scores that are surely on the right side of `distance`. They are all computed now."""
    assert metric.p is not None
    p, radius = metric.p, metric.radius(distance, table.shape[1])
    unit = metric.unit(radius)
    limit = radius / unit * (radius / unit if p == 2 else 1)
    theirs = _as_rows(table, metric)
    ours = theirs if queries is table else _as_rows(queries, metric)
    scores = np.empty((queries.shape[0], table.shape[0]))
    with np.errstate(over="ignore", invalid="ignore"):  # what overflows is in doubt
        for rows in spans(len(scores), len(scores) if ours is theirs else MAX_ROWS):
            scores[rows], sizes = _summed_scores(ours, rows, theirs, p, unit)
            if p < math.inf:  # the largest gap is not rounded
                sure = abs(scores[rows] - limit) > sizes * ((table.shape[1] + 8) * 4 * ULP)
                a, b = np.divmod(np.flatnonzero(~sure), table.shape[0])
                a += rows.start
                for some in spans(len(a), BLOCK_VALUES // table.shape[1] + 1):
                    pairs = a[some], b[some]
                    scores[pairs] = _direct_scores(ours, theirs, *pairs, p, unit)
    if ours.lengths is not None:  # a row of zeros is at a right angle to all others
        scores[ours.lengths == 0] = scores[:, theirs.lengths == 0] = 2 / unit**2
    if ours is theirs:
        np.fill_diagonal(scores, 0)
    return lookup(scores, limit)


def _as_rows(table: Table, metric: Metric) -> _Rows:
    dense = as_dense(table)
    return _Rows(dense, row_lengths(dense) if metric.name == "cosine" else None)


def _summed_scores(
    ours: _Rows, rows: slice, theirs: _Rows, p: float, unit: float
) -> tuple[Array, Array]:
    """The scores of some queries, and the sizes to which their rounding is proportional."""
    from scipy.spatial.distance import cdist

    shape = rows.stop - rows.start, len(theirs.table)
    scores, our_squares, their_squares = np.zeros(shape), np.zeros(shape[0]), np.zeros(shape[1])
    width = max(BLOCK_VALUES // max(shape), PRODUCT_COLUMNS)
    for columns in spans(theirs.table.shape[1], width):
        checkpoint()
        B = theirs.block(np.s_[:], columns)
        A = B if ours is theirs else ours.block(rows, columns)
        if p == 1:
            scores += cdist(A, B, "cityblock") / unit
        elif p == 2:
            first, middle, last = B[0], B[len(B) // 2], B[-1]
            origin = first.clip(np.minimum(middle, last), np.maximum(middle, last))  # their median
            for block in (A,) if A is B else (A, B):
                block -= origin
                block *= 1 / unit
            scores += A @ B.T
            our_squares += np.einsum("ij,ij->i", A, A)
            their_squares += np.einsum("ij,ij->i", B, B)
        else:
            np.maximum(scores, cdist(A, B, "chebyshev") / unit, out=scores)
    if p == 2:
        sizes = our_squares[:, None] + their_squares
        return sizes - 2 * scores, sizes
    return scores, scores


def _direct_scores(ours: _Rows, theirs: _Rows, a: Array, b: Array, p: float, unit: float) -> Array:
    """Add the terms of each pair one by one, from the left: `cumsum` does, and `sum` does not."""
    scores = np.zeros(len(a))
    for columns in spans(theirs.table.shape[1], BLOCK_VALUES):
        checkpoint()
        terms = abs((ours.block(a, columns) - theirs.block(b, columns)) / unit) ** p
        terms[:, 0] += scores
        scores = terms.cumsum(axis=1)[:, -1]
    return scores
