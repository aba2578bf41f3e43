"""A scan of a few long rows, for which a tree is too large or too slow.

Scores are summed over blocks of columns, Euclidean ones as |a|^2 - 2 a.b + |b|^2 about a typical
row. A score within its rounding bound of the limit is computed again, as the tree computes it.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._linalg.sqdist import float64_bound, median_origin
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.solvers.neighbors.brute_generic import Scan
from fastml.solvers.neighbors.engine import as_run
from fastml.solvers.neighbors.metrics import DenseOrCSR, Metric, as_dense
from fastml.solvers.neighbors.points import row_lengths
from fastml.solvers.neighbors.self_join import stored_scan

# A tree and one search take at least a kilobyte a column, as much as 256 rows of float32.
MAX_ROWS, MIN_COLUMNS = 256, 4096
BLOCK_VALUES = 1 << 16  # the values of one block, which stay in the cache
PRODUCT_COLUMNS = 1024  # a block has at least these columns, to repay adding its scores


class _ScaledRows(NamedTuple):
    """A dense table that is read in float64 blocks, normalised if it has `lengths`."""

    table: Array
    lengths: Array | None  # the divisor of each row under the cosine; 0 for a row of zeros

    def block(self, rows: slice | Array, columns: slice) -> Array:
        values = self.table[rows, columns].astype(np.float64, order="C")
        if self.lengths is not None:
            values /= np.where(self.lengths[rows], self.lengths[rows], 1)[:, None]
        return values


def has_few_long_rows(table: DenseOrCSR, metric: Metric) -> bool:
    """Return whether `long_rows_scan` suits this table better than a tree."""
    n, d = table.shape
    few_and_long = n <= MAX_ROWS and d >= MIN_COLUMNS
    return few_and_long and isinstance(table, np.ndarray) and metric.p in (1, 2, math.inf)


def long_rows_scan(queries: DenseOrCSR, table: DenseOrCSR, metric: Metric, distance: float) -> Scan:
    """Return a scan of which pairs are within `distance`. A table's own pairs are stored."""
    assert metric.p is not None
    p, radius = metric.p, metric.radius(distance, table.shape[1])
    unit = metric.unit(radius)
    limit = radius / unit * (radius / unit if p == 2 else 1)
    theirs = _as_rows(table, metric)
    ours = theirs if queries is table else _as_rows(queries, metric)
    n, d = table.shape

    def beyond_limit(rows: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):  # what overflows is computed again
            scores, magnitudes = _summed_scores(ours, rows, theirs, p, unit)
            if p < math.inf:  # the largest gap is not rounded
                a, b = np.nonzero(~(abs(scores - limit) > magnitudes * float64_bound(d)))
                for some in spans(len(a), BLOCK_VALUES // d + 1):
                    direct = _direct_scores(ours, theirs, rows[a[some]], b[some], p, unit)
                    scores[a[some], b[some]] = direct
        if ours.lengths is not None:  # a row of zeros is at a right angle to all others
            scores[ours.lengths[rows] == 0] = scores[:, theirs.lengths == 0] = 2 / unit**2
        if ours is theirs:
            scores[np.arange(len(rows)), rows] = 0
        return ~(scores <= limit)

    scan = Scan((queries.shape[0], n), MAX_ROWS, beyond_limit, at_once=1)
    return stored_scan(scan) if ours is theirs else scan


def _as_rows(table: DenseOrCSR, metric: Metric) -> _ScaledRows:
    dense = as_dense(table)
    return _ScaledRows(dense, row_lengths(dense) if metric.name == "cosine" else None)


def _summed_scores(
    ours: _ScaledRows, rows: Array, theirs: _ScaledRows, p: float, unit: float
) -> tuple[Array, Array]:
    """Return some queries' scores, and the magnitudes that bound their rounding errors."""
    from scipy.spatial.distance import cdist

    shape = len(rows), len(theirs.table)
    scores, our_squares, their_squares = np.zeros(shape), np.zeros(shape[0]), np.zeros(shape[1])
    width = max(BLOCK_VALUES // max(shape), PRODUCT_COLUMNS)
    for columns in spans(theirs.table.shape[1], width):
        checkpoint()
        B = theirs.block(np.s_[:], columns)
        A = B if ours is theirs and len(rows) == len(B) else ours.block(as_run(rows), columns)
        if p == 1:
            scores += cdist(A, B, "cityblock") / unit
        elif p == 2:
            origin = median_origin(B[[0, len(B) // 2, -1]])
            for block in (A,) if A is B else (A, B):
                block -= origin
                block *= 1 / unit
            scores += A @ B.T
            our_squares += np.einsum("ij,ij->i", A, A)
            their_squares += np.einsum("ij,ij->i", B, B)
        else:
            np.maximum(scores, cdist(A, B, "chebyshev") / unit, out=scores)
    if p == 2:
        magnitudes = our_squares[:, None] + their_squares
        return magnitudes - 2 * scores, magnitudes
    return scores, scores


def _direct_scores(
    ours: _ScaledRows, theirs: _ScaledRows, a: Array, b: Array, p: float, unit: float
) -> Array:
    """Return the scores of some pairs, with their terms added from left to right.

    That is the tree's order. `cumsum` keeps it, and `sum` does not.
    """
    scores = np.zeros(len(a))
    for columns in spans(theirs.table.shape[1], BLOCK_VALUES):
        checkpoint()
        terms = abs((ours.block(a, columns) - theirs.block(b, columns)) / unit) ** p
        terms[:, 0] += scores
        scores = terms.cumsum(axis=1)[:, -1]
    return scores
