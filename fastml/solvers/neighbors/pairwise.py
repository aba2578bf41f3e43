"""All the squared Euclidean distances among a table's rows, to about twelve digits."""

from dataclasses import replace

import numpy as np

from fastml._layouts.sparse import Compressed
from fastml._typing import Array
from fastml.solvers.neighbors.brute_generic import BATCH_SCORES, Scan, scanner
from fastml.solvers.neighbors.metrics import EUCLIDEAN, DenseOrCSR, typical_value

MAX_DIRECT_COLUMNS = 12  # with more, a matrix product is faster than direct differences
PRODUCT_WORK = 1 << 29  # multiply-adds in one call of BLAS
PRODUCT_SCORES = 1 << 21
# A result below this fraction of its terms has lost too many digits. Nothing is decided here, so
# this limits the relative error, and the worst case of `_linalg/sqdist.py` is not needed.
CANCELLED = 1e-4


def squared_distances(table: DenseOrCSR) -> Scan:
    """Return a scan whose distances are the squares. A reduction may overwrite them."""
    from scipy.spatial.distance import cdist

    n, d = table.shape
    if isinstance(table, Compressed):
        scan = scanner(table, EUCLIDEAN, typical_value(table))(table, np.inf)
        return replace(scan, distances=lambda scores: scan.distances(scores) ** 2)
    X = np.ascontiguousarray(table, np.float64)
    if d <= MAX_DIRECT_COLUMNS:
        return Scan((n, n), BATCH_SCORES // n + 1, lambda rows: cdist(X[rows], X, "sqeuclidean"))
    with np.errstate(over="ignore", invalid="ignore"):
        centred = X - np.median(X[:: n // 64 + 1], axis=0)
        sq_norms = np.einsum("ij,ij->i", centred, centred)

    def by_products(rows: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):  # what overflows is measured again
            squares = -2 * centred[rows] @ centred.T
            squares += sq_norms
            squares += sq_norms[rows, None]
        lost, selves = ~(squares > CANCELLED * sq_norms[rows, None]), (np.arange(len(rows)), rows)
        squares[selves], lost[selves] = 0, False
        for i in np.flatnonzero(lost.any(axis=1)):
            squares[i, lost[i]] = cdist(X[[rows[i]]], X[lost[i]], "sqeuclidean")[0]
        return np.asarray(squares)

    return Scan((n, n), min(PRODUCT_WORK // d, PRODUCT_SCORES) // n + 1, by_products, at_once=1)
