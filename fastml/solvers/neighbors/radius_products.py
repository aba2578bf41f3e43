"""Which rows lie within a Euclidean radius, screened by float32 products.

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
    Screen,
    vacant_minima,
    whole_strips,
)
from fastml.solvers.neighbors.brute_generic import Scan, lookup
from fastml.solvers.neighbors.kdtree import screened_norm
from fastml.solvers.neighbors.metrics import EUCLIDEAN, Metric, Table
from fastml.solvers.neighbors.points import as_points, count_of

MAX_DOUBTS = 1 / 16  # of the pairs; measuring one takes as long as screening some 30
RADIUS_ROUNDING = 2.0**-22  # of its square, to float32
TRIANGLE_TASKS = 8  # at least, since each screens its own square whole
# A panel takes the memory of LEAF rows, so a table of fewer than these must not be too wide.
FEW_ROWS, MAX_PANEL_VALUES = 2 * LEAF, 1 << 20
MIN_COLUMNS = 128  # with fewer, a tree costs little to build, and may prune
MAX_ROWS, ROWS_PER_COLUMN = 8192, 4  # so a byte for each pair is no larger than the table


class TooManyDoubtsError(Exception):
    """The screen is too coarse for this radius."""


def near_blocks(
    screen: Screen, queries: Points, some: slice, radius: float, first: int, most_doubts: float
) -> Iterator[tuple[slice, Array]]:
    """Runs of rows from about `first` on, each with a mask of shape (rows, queries)."""
    n, d, m = count_of(screen.points), queries.width, some.stop - some.start
    batch, norm = screen.batch(queries, some), screened_norm(EUCLIDEAN, radius, d)
    square, slack = (radius * screen.scale) * (radius * screen.scale), screen.share * batch.sizes
    with np.errstate(over="ignore"):
        inner = square * (1 - RADIUS_ROUNDING) - batch.sizes - slack - TINY
        outer = square * (1 + RADIUS_ROUNDING) - batch.sizes + slack + TINY
        limits = np.array([inner, outer], np.float32)
    first -= first % STRIP
    doubts, minima = 0, vacant_minima(batch, 1)
    for span in spans(n - first, whole_strips(BLOCK_SCORES // batch.sizes.size + 1)):
        rows = slice(first + span.start, first + span.stop)
        scores, slacks = screen.scores(batch, rows, minima), screen.table.sizes[rows] * screen.share
        lanes = np.empty((len(slacks), len(scores)), "<u4")
        pairs = queries, some.start, some.stop, screen.points, rows.start
        for call in spans(len(lanes), CALL_VALUES // (m * d) + 1):
            checkpoint()
            doubts += screen.kernels.mark_within(
                *pairs, norm, scores, slacks, limits, call.start, call.stop, lanes
            )
            if doubts > most_doubts * m * n:
                raise TooManyDoubtsError
        marks = np.unpackbits(lanes.view(np.uint8), axis=1, count=m, bitorder="little")
        yield rows, marks.view(bool)


def affords_panels(n: int, d: int) -> bool:
    return n >= FEW_ROWS or LEAF * d <= MAX_PANEL_VALUES


def suits_products(table: Table, metric: Metric) -> bool:
    """Whether `own_scan` is likely the quickest way to the neighbours among a table's rows."""
    n, d = table.shape
    few_and_long = n <= min(ROWS_PER_COLUMN * d, MAX_ROWS) and d >= MIN_COLUMNS
    return few_and_long and affords_panels(n, d) and isinstance(table, np.ndarray) and metric.p == 2


def own_scan(table: Array, metric: Metric, distance: float) -> Scan | None:
    """Which rows are within a distance of each other, each pair screened once. It may give up."""
    (n, d), (points, blank) = table.shape, as_points(np.ascontiguousarray(table), metric)
    screen, radius, far = Screen(points, n), metric.radius(distance, d), np.empty((n, n), bool)

    def fill(some: slice) -> None:
        for rows, near in near_blocks(screen, points, some, radius, some.start, MAX_DOUBTS):
            far[rows, some] = apart = ~near
            far[some, rows] = apart.T

    try:
        run_tasks(fill, screen.batches(n, n // TRIANGLE_TASKS))
    except TooManyDoubtsError:
        return None
    far[blank] = far[:, blank] = distance < 1  # a row of zeros is at a right angle to all others
    np.fill_diagonal(far, False)
    return lookup(far, 0)
