"""Euclidean distances by float32 matrix multiplication, with a bound on their rounding error.

With the origin at a typical row, the *score* of a row b for a query a is |b|^2 - 2 a.b. The score
plus |a|^2 is within error_bound * (|a|^2 + |b|^2) of the squared distance.
"""

from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._layouts.neighbors import LEAF, STRIP, SUMMED_COLUMNS, Float32Rows, Points, empty_blocks
from fastml._linalg.sqdist import median_origin, rounding_bound
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.neighbors.metrics import EUCLIDEAN, typical_value
from fastml.solvers.neighbors.points import coordinates, n_points

TEST_STEPS = 8  # roundings of a row's squared norm, of a limit, and of a score's test against it
MAX_COLUMNS = 1 << 24  # with more, the bound on the rounding rules out nothing
TINY = 2.0**-90  # more than underflow can take from a score
PROBES = 7  # the origin is the median of this many rows; any origin is correct
LINE = 16  # float32 values in a cache line
# Rows of this many cache lines are padded to an odd number, or they would evict each other.
LONG_LINES = 8
CONVERTED_VALUES = 1 << 19  # the values that one task converts to float32
CALL_WORK = 1 << 29  # multiply-adds in one call

products = kernels.neighbors.brute_euclidean


class QueryPanels(NamedTuple):
    """A batch of queries, packed into panels for the matrix multiplication."""

    panels: Array  # (panels, d, LEAF)
    sq_norms: Array  # (panels, LEAF), float64


class ProductScreen:
    """A float32 copy of a table, against which queries are scored."""

    def __init__(self, points: Points) -> None:
        n, d = n_points(points), points.width
        self.points = points
        blocks = -(-d // SUMMED_COLUMNS)  # each is summed apart, and then taken from the score
        self.error_bound = rounding_bound(
            np.float32, min(d, SUMMED_COLUMNS) + blocks, blocks + TEST_STEPS
        )
        self.origin, self.scale = _origin_and_scale(points)
        self.table, self._has_all_rows = _empty_rows(n, d), True

        def fill(rows: slice) -> None:
            part = Float32Rows(self.table.offsets[rows], self.table.sq_norms[rows])
            products.convert_rows(points, rows.start, self.origin, self.scale, part)

        run_tasks(fill, spans(n, CONVERTED_VALUES // d + 1))

    def keep_only(self, rows: Array) -> None:
        """Drop all other rows. The kept ones are then numbered by their positions in `rows`."""
        table = _empty_rows(len(rows), len(self.origin))
        for kept, whole in zip(table, self.table, strict=True):
            whole.take(rows, axis=0, out=kept[: len(rows)], mode="clip")  # "raise" would buffer
        self.table, self._has_all_rows = table, False

    def batch(self, queries: Points, some: slice) -> QueryPanels:
        """Convert some queries to float32, and pack them into panels."""
        m, d = some.stop - some.start, queries.width
        if queries is self.points and self._has_all_rows:
            own = Float32Rows(self.table.offsets[some], self.table.sq_norms[some])
        else:
            own = Float32Rows(np.empty((m, d), np.float32), np.empty(m, np.float32))
            products.convert_rows(queries, some.start, self.origin, self.scale, own)
        panels, sq_norms = empty_blocks(-(-m // LEAF), d), np.zeros((-(-m // LEAF), LEAF))
        products.fill_panels(own.offsets, panels)
        sq_norms.ravel()[:m] = own.sq_norms
        return QueryPanels(panels, sq_norms)

    def scores(self, batch: QueryPanels, rows: slice, minima: Array) -> Array:
        """Return the scores of some rows for a batch, in the shape (panels, rows, LEAF).

        `rows` must begin a strip, and is padded to end one. Each score also updates the minimum of
        its row's bucket in `minima`.
        """
        length = round_up_to_strip(rows.stop - rows.start)
        scores = empty_blocks(len(batch.panels), length)
        for call in spans(length, round_up_to_strip(CALL_WORK // batch.panels.size + 1)):
            checkpoint()
            ends = rows.start + call.start, rows.start + call.stop
            products.score_panels(batch.panels, self.table, rows.start, *ends, scores, minima)
        return scores


def empty_minima(m: int, buckets: int) -> Array:
    """Return an infinite minimum for each of m queries and each bucket.

    Rows are dealt to the buckets in turn. A strip is never split, so STRIP spare buckets follow.
    """
    minima = empty_blocks(-(-m // LEAF), buckets + STRIP)
    minima[:] = np.inf
    return minima


def round_up_to_strip(rows: int) -> int:
    """Round a number of rows up to a multiple of STRIP."""
    return rows + -rows % STRIP


def _empty_rows(n: int, d: int) -> Float32Rows:
    """Allocate n rows, and pad them to a whole strip with zeros whose squared norm is NaN."""
    lines = -(-d // LINE)
    step = (lines | 1) * LINE if lines >= LONG_LINES else d
    offsets = np.empty((round_up_to_strip(n), step), np.float32)
    offsets[n:] = 0
    return Float32Rows(offsets, np.full(len(offsets), np.nan, np.float32))


def _origin_and_scale(points: Points) -> tuple[Array, float]:
    """Return an origin among the rows, and a power of two that scales their offsets to about 1."""
    probes = coordinates(points, np.s_[:: -(-n_points(points) // PROBES)])
    origin = median_origin(probes)
    return origin, 1 / EUCLIDEAN.unit(typical_value(probes / 2 - origin / 2))
