"""Find the rows within a Euclidean radius, screened by float32 matrix multiplication.

A score within its rounding bound of the radius is decided as a tree decides it. Where too many
are, as in tight clusters that lie far apart, the search gives up: a tree prunes such rows well.
"""

from collections.abc import Iterator

import numpy as np

from fastml._layouts.neighbors import LEAF, STRIP, Points
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.neighbors.brute_euclidean import (
    BLOCK_SCORES,
    CALL_VALUES,
    TINY,
    ProductScreen,
    empty_minima,
    round_up_to_strip,
)
from fastml.solvers.neighbors.brute_generic import Scan, lookup
from fastml.solvers.neighbors.kdtree import screened_norm
from fastml.solvers.neighbors.metrics import EUCLIDEAN, DenseOrCSR, Metric
from fastml.solvers.neighbors.points import as_points, n_points

MAX_UNCERTAIN = 1 / 16  # a fraction of the pairs; measuring one takes as long as screening 30
RADIUS_ROUNDING = 2.0**-22  # the relative error of the squared radius in float32
# A self-join has at least these tasks, since each screens its diagonal block in full.
TRIANGLE_TASKS = 8
# A panel takes the memory of LEAF rows, so a table of fewer than these must not be too wide.
FEW_ROWS, MAX_PANEL_VALUES = 2 * LEAF, 1 << 20
MIN_COLUMNS = 128  # with fewer, a tree costs little to build, and may prune
MAX_ROWS, ROWS_PER_COLUMN = 8192, 4  # so a byte for each pair is no larger than the table


class ScreenTooCoarseError(Exception):
    """Raised when the float32 screen leaves too many pairs to be decided in float64."""


def near_blocks(
    screen: ProductScreen,
    queries: Points,
    some: slice,
    radius: float,
    first: int,
    max_uncertain: float,
) -> Iterator[tuple[slice, Array]]:
    """Yield runs of rows from about `first` on, each with a mask of those within the radius.

    The mask has the shape (rows, queries).
    """
    n, d, m = n_points(screen.points), queries.width, some.stop - some.start
    batch, norm = screen.batch(queries, some), screened_norm(EUCLIDEAN, radius, d)
    square, slack = (
        (radius * screen.scale) * (radius * screen.scale),
        screen.error_bound * batch.sq_norms,
    )
    with np.errstate(over="ignore"):
        inner = square * (1 - RADIUS_ROUNDING) - batch.sq_norms - slack - TINY
        outer = square * (1 + RADIUS_ROUNDING) - batch.sq_norms + slack + TINY
        limits = np.array([inner, outer], np.float32)
    first -= first % STRIP
    n_uncertain, minima = 0, empty_minima(batch, 1)
    for span in spans(n - first, round_up_to_strip(BLOCK_SCORES // batch.sq_norms.size + 1)):
        rows = slice(first + span.start, first + span.stop)
        scores, slacks = (
            screen.scores(batch, rows, minima),
            screen.table.sq_norms[rows] * screen.error_bound,
        )
        lanes = np.empty((len(slacks), len(scores)), "<u4")
        pairs = queries, some.start, some.stop, screen.points, rows.start
        for call in spans(len(lanes), CALL_VALUES // (m * d) + 1):
            checkpoint()
            n_uncertain += screen.kernels.mark_within(
                *pairs, norm, scores, slacks, limits, call.start, call.stop, lanes
            )
            if n_uncertain > max_uncertain * m * n:
                raise ScreenTooCoarseError
        marks = np.unpackbits(lanes.view(np.uint8), axis=1, count=m, bitorder="little")
        yield rows, marks.view(bool)


def panels_fit(n: int, d: int) -> bool:
    """Return whether a panel of queries takes little memory, in itself or beside the table."""
    return n >= FEW_ROWS or LEAF * d <= MAX_PANEL_VALUES


def suits_products(table: DenseOrCSR, metric: Metric) -> bool:
    """Return whether `self_join_scan` is likely the quickest search among a table's own rows."""
    n, d = table.shape
    few_and_long = n <= min(ROWS_PER_COLUMN * d, MAX_ROWS) and d >= MIN_COLUMNS
    return few_and_long and panels_fit(n, d) and isinstance(table, np.ndarray) and metric.p == 2


def self_join_scan(table: Array, metric: Metric, distance: float) -> Scan | None:
    """Return a scan of which rows are within `distance` of each other, screening each pair once.

    It returns None if the screen is too coarse.
    """
    (n, d), (points, zero_rows) = table.shape, as_points(np.ascontiguousarray(table), metric)
    screen, radius, far = (
        ProductScreen(points, n),
        metric.radius(distance, d),
        np.empty((n, n), bool),
    )

    def fill(some: slice) -> None:
        for rows, near in near_blocks(screen, points, some, radius, some.start, MAX_UNCERTAIN):
            far[rows, some] = apart = ~near
            far[some, rows] = apart.T

    try:
        run_tasks(fill, screen.batches(n, n // TRIANGLE_TASKS))
    except ScreenTooCoarseError:
        return None
    far[zero_rows] = far[:, zero_rows] = (
        distance < 1
    )  # a row of zeros is at a right angle to all others
    np.fill_diagonal(far, False)
    return lookup(far, 0)
