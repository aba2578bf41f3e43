"""The k nearest rows in Euclidean space, screened by a float32 matrix product.

About a typical row, |a|^2 - 2 a.b + |b|^2 is within share * (|a|^2 + |b|^2) of the squared distance
D, and |b|^2 <= 2 |a|^2 + 2 D. So each query has a limit which none of its k nearest can pass. The
rows within it are measured as a tree measures them, and the result has the same bits.

A query's scores are laid out in *stacks*. The k-th lowest of the stacks' minima gives the limit,
and only the few stacks that reach below it are read again.
"""

import math

import numpy as np

from fastml._backend import kernels_for
from fastml._layouts.neighbors import ROW_SHIFT, Heaps, Points
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.neighbors_metrics import BLOCK_VALUES, EUCLIDEAN, typical_value
from fastml.solvers.neighbors_nearest import Keep, lowest, vacant
from fastml.solvers.neighbors_tree import size_of

ROUNDING = 2.0**-22  # for each column: three float32 roundings, and a margin
MOST_COLUMNS = 1 << 16  # with more, the bound on the rounding rules out nothing
TINY, HUGE = 2.0**-90, 2.0**100  # squares in between neither underflow nor overflow
START_COST = 1 << 19
PROBES = 15  # rows whose median is the origin; any origin is correct
BLOCK_SCORES = 1 << 22  # held at once, unless that would leave too few queries to a block
FEWEST_QUERIES = 128  # that share one reading of the table
PRODUCT_WORK = 1 << 30  # multiply-adds in one call of BLAS
TASK_SCORES = 1 << 20
NEIGHBOUR_SCORES = 32  # take as long as one neighbour, at the least
CALL_VALUES = 1 << 24  # that one call reads to measure pairs
SPARE_STACKS = 8  # for each neighbour, so that two of the nearest seldom share one


def products_cost(m: int, n: int, d: int, k: int) -> float:
    """Of m queries, in the values that measuring pair by pair would read in that time."""
    if d > MOST_COLUMNS:
        return math.inf
    narrowing, screening, ranking = 5 * (m + n) * d, m * n * (d / 8 + 4), m * (k + 8) * (d + 150)
    return START_COST + narrowing + screening + ranking


def by_products(points: Points, queries: Points, k: int, keep: Keep, first: int) -> None:
    """Search for some queries, which are numbered from `first`."""
    d = points.width
    m, n = size_of(queries) // d, size_of(points) // d
    depth = max(n // max(SPARE_STACKS * k, 3 * math.isqrt(n)), 1)
    width, frame = -(-n // depth), _frame(points)
    theirs = _narrowed(points, slice(0, n), *frame)
    strays = np.flatnonzero(theirs[:, -1] == np.inf)
    kernels = kernels_for("neighbors_radius", max(m, n) * d)
    step = min(max(BLOCK_SCORES // max(n, d), min(d, FEWEST_QUERIES)), m)
    scores = np.empty((step, depth * width), np.float32)
    scores[:, n:] = np.inf

    def find(some: slice) -> None:
        stacks = scores[some].reshape(-1, depth, width)
        owners, rows = _candidates(stacks, sizes[some], strays, k, d)
        owners, rows = owners[rows < n], rows[rows < n]
        numbers = np.arange(some.start, some.stop) + block.start
        pairs, distances = numbers[owners] << ROW_SHIFT | rows, np.empty(len(rows))
        for call in spans(len(pairs), CALL_VALUES // d):
            checkpoint()
            kernels.measure_pairs(queries, points, 2.0, pairs[call], distances[call])
        keep(numbers + first, lowest(_padded(np.bincount(owners), distances, rows), k))

    for block in spans(m, step):
        ours = _narrowed(queries, block, frame[0], -2 * frame[1])
        sizes, count = ours[:, -1].astype(np.float64) / 4, len(ours)
        ours[:, -1] = 1  # so a score is |b|^2 - 2 a.b
        with np.errstate(invalid="ignore"):  # BLAS may multiply an infinite size by its padding
            for rows in spans(n, PRODUCT_WORK // (count * d) + 1):
                np.matmul(ours, theirs[rows].T, out=scores[:count, rows])
        run_tasks(find, spans(count, TASK_SCORES // (n + k * NEIGHBOUR_SCORES) + 1))


def _frame(points: Points) -> tuple[Array, float]:
    """An origin among the rows, and a power of two that brings their offsets to about 1."""
    n = size_of(points) // points.width
    probes = np.sort(_rows(points, np.s_[:: -(-n // PROBES)]), axis=0)
    origin = probes[len(probes) // 2]
    return origin, 1 / EUCLIDEAN.unit(typical_value(probes / 2 - origin / 2))


def _rows(points: Points, some: slice) -> Array:
    flat = points.wide if len(points.wide) else points.narrow
    table = flat.reshape(-1, points.width, order="C" if points.column_step == 1 else "F")
    rows: Array = table[some]
    return rows / points.lengths[some, None] if len(points.lengths) else rows


def _narrowed(points: Points, span: slice, origin: Array, scale: float) -> Array:
    """Scaled offsets in float32, each followed by its *size*, the sum of its squares.

    A *stray*, which float32 cannot square, becomes zeros of infinite size.
    """
    n, d = span.stop - span.start, points.width
    narrowed = np.empty((n, d + 1), np.float32)

    def fill(some: slice) -> None:
        rows, sizes = narrowed[some, :d], narrowed[some, d]
        given = _rows(points, np.s_[span.start + some.start : span.start + some.stop])
        with np.errstate(over="ignore", invalid="ignore"):
            np.multiply(given - origin, scale, out=rows)
            sizes[:] = np.einsum("ij,ij->i", rows, rows)
        if not sizes.max() < HUGE:
            strays = ~(sizes < HUGE)
            rows[strays], sizes[strays] = 0, np.inf

    run_tasks(fill, spans(n, BLOCK_VALUES // d + 1))
    return narrowed


def _candidates(stacks: Array, sizes: Array, strays: Array, k: int, d: int) -> tuple[Array, Array]:
    """The pairs of a query and a row that may be one of its k nearest, by query."""
    _, depth, width = stacks.shape
    minima, share = stacks.min(axis=1), (d + 8) * ROUNDING
    kth, slack = np.partition(minima, k - 1)[:, k - 1], 3 * share * sizes + TINY
    growth = 4 * share / (1 - 2 * share)
    limits = (kth + 2 * slack + growth * (kth + sizes + slack)).astype(np.float32)[:, None]
    if len(strays):
        stacks[:, strays // width, strays % width] = minima[:, strays % width] = -np.inf
    owners, columns = _nonzero(minima <= limits)
    if depth == 1:
        return owners, columns
    chosen, levels = _nonzero(stacks[owners, :, columns] <= limits[owners])
    return owners[chosen], levels * width + columns[chosen]


def _nonzero(mask: Array) -> tuple[Array, Array]:
    """Several times faster than NumPy's own."""
    places = np.flatnonzero(mask)
    lines = places // mask.shape[1]
    return lines, places - lines * mask.shape[1]


def _padded(counts: Array, distances: Array, rows: Array) -> Heaps:
    """Lists that follow each other and have these lengths, as lines of one length."""
    lists = vacant(len(counts), counts.max())
    filled = np.arange(counts.max()) < counts[:, None]
    lists.distances[filled], lists.rows[filled] = distances, rows
    return lists
