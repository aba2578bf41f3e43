"""Distances from sparse rows to all the rows of a sparse table, through an inverted index.

A *score* is the sum of |a_j - b_j|^p over the columns (for p = inf, the largest gap). It is the sum
of the two rows' own scores, which are those against a row of zeros, corrected in the columns that
they share. That can cancel, so a score near zero or near the limit is computed again from direct
differences. The bound of `_linalg/sqdist.py` is for p = 2 alone, and this one is for any p.

A product that is tested before it is added cannot be fused with the sum, so every backend and
processor gets the same bits, and ranks rows alike.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.neighbors.distance import power
from fastml._kernels.neighbors.kdtree import coordinate
from fastml._kernels.simd import item
from fastml._layouts.neighbors import SparseIndex, SparsePoints
from fastml._layouts.sparse import Compressed
from fastml._typing import Read, Write

ROUNDING = 2.0**-50  # the relative error of one term, with room to spare
TRUSTED = 2.0**30  # a score is kept only if it exceeds its rounding bound by this factor
UNCERTAIN = -1.0


@kernel
def score_rows(
    index: SparseIndex, queries: SparsePoints, rows: Read, limit: float, out: Write
) -> None:
    """Write the scores of these queries against all rows, each on the correct side of `limit`."""
    p = index.p
    for i, row in enumerate(rows):
        scores = out[i]
        scores[:] = 0
        own = _add_shared(queries, row, index.columns, p, index.unit, scores) if p < np.inf else 0
        if len(queries.values.lengths):  # a unit vector; rows that share no column then tie
            own = 1 / (index.unit * index.unit)
        stored = queries.indptr[row + 1] - queries.indptr[row]
        rounding = (stored + index.longest + 8) * ROUNDING * (max(p, 1) if p < np.inf else 1)
        for other_row in range(len(scores)):
            both = own + item(index.own_scores, other_row)
            score, bound = both + item(scores, other_row), both * rounding
            sure = (score > TRUSTED * bound) & (abs(score - limit) > bound)
            scores[other_row] = score if sure else UNCERTAIN
        for other_row in range(len(scores)):  # apart, so that the loop above is vectorised
            if item(scores, other_row) < 0:
                scores[other_row] = _direct_score(
                    queries, row, index.rows, other_row, p, index.unit
                )


@inline
def _add_shared(
    queries: SparsePoints, row: int, columns: Compressed, p: float, unit: float, scores: Write
) -> float:
    """Add the corrections for the columns of one query to `scores`, and return its own score."""
    own = 0.0
    for entry in range(queries.indptr[row], queries.indptr[row + 1]):
        value, j = coordinate(queries.values, row, entry) / unit, queries.indices[entry]
        term = power(abs(value), p)
        if term:
            own += term
        for shared in range(columns.indptr[j], columns.indptr[j + 1]):
            other = item(columns.data, shared)
            if p == 2:
                change = -2 * value * other
            else:
                change = power(abs(value - other), p) - term - power(abs(other), p)
            if change:
                scores[np.uint32(item(columns.indices, shared))] += change
    return own


@helper
def _direct_score(
    queries: SparsePoints, a: int, table: SparsePoints, b: int, p: float, unit: float
) -> float:
    """Return the score of two rows by merging them, rounded as the search of dense rows does."""
    ours, our_end = queries.indptr[a], queries.indptr[a + 1]
    theirs, their_end = table.indptr[b], table.indptr[b + 1]
    sum_ = largest = 0.0
    while ours < our_end or theirs < their_end:
        i = item(queries.indices, ours) if ours < our_end else table.width
        j = item(table.indices, theirs) if theirs < their_end else table.width
        x = coordinate(queries.values, a, ours) if i <= j else 0.0
        y = coordinate(table.values, b, theirs) if j <= i else 0.0
        term = power(abs(x - y) / unit, p)
        sum_, largest = sum_ + term, max(largest, term)
        ours, theirs = ours + (i <= j), theirs + (j <= i)
    return largest if p == np.inf else sum_
