"""The squared Euclidean distances between all the rows of a table, a block of rows at a time."""

from collections.abc import Callable

import numpy as np

from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array
from fastml.solvers.neighbors.brute_generic import BATCH_SCORES, scanner
from fastml.solvers.neighbors.metrics import EUCLIDEAN, DenseOrCSR, typical_value

MAX_DIRECT_COLUMNS = 12  # with more, a matrix product is faster than direct differences
PRODUCT_WORK = 1 << 29  # multiply-adds in one call of BLAS
PRODUCT_SCORES = 1 << 21
CANCELLED = 1e-4  # a result below this fraction of its terms has lost too many digits


def for_each_distance_block(table: DenseOrCSR, use: Callable[[slice, Array], None]) -> None:
    """Call `use(rows, squares)` with the squared distances from each run of rows to all rows.

    The calls may come from any thread, and may overwrite `squares`.
    """
    from scipy.spatial.distance import cdist

    n, d = table.shape
    if isinstance(table, Compressed):
        scan = scanner(table, EUCLIDEAN, typical_value(table))(table, np.inf)

        def scanned(rows: slice) -> None:
            use(rows, scan.distances(scan.scores(np.arange(rows.start, rows.stop))) ** 2)

        run_tasks(scanned, spans(n, scan.batch))
        return
    X = np.ascontiguousarray(table, np.float64)
    if d <= MAX_DIRECT_COLUMNS:
        blocks = spans(n, BATCH_SCORES // n + 1)
        run_tasks(lambda rows: use(rows, cdist(X[rows], X, "sqeuclidean")), blocks)
        return
    with np.errstate(over="ignore", invalid="ignore"):  # what overflows is measured again
        centred = X - np.median(X[:: n // 64 + 1], axis=0)
        sq_norms = np.einsum("ij,ij->i", centred, centred)
        for rows in spans(n, min(PRODUCT_WORK // d, PRODUCT_SCORES) // n + 1):
            squares = -2 * centred[rows] @ centred.T
            squares += sq_norms
            squares += sq_norms[rows, None]
            lost = ~(squares > CANCELLED * sq_norms[rows, None])
            np.fill_diagonal(squares[:, rows], 0)
            np.fill_diagonal(lost[:, rows], False)
            for row in np.flatnonzero(lost.any(axis=1)):
                squares[row, lost[row]] = cdist(X[rows][[row]], X[lost[row]], "sqeuclidean")[0]
            use(rows, squares)
