"""Find the k nearest rows in Euclidean space, screened by float32 matrix multiplication.

For the squared distance D, a score is within error_bound * (|a|^2 + |b|^2) of D - |a|^2, and |b|^2
<= 2 |a|^2 + 2 D. So the scores of any k rows give a query a limit that the score of none of its k
nearest can exceed. The rows within the limit are measured as a tree measures them, and the result
has the same bits.

To find k low scores cheaply, the rows are dealt into buckets, and the k lowest of the buckets'
minima are taken.
"""

import itertools
import math

import numpy as np

from fastml._layouts.neighbors import LEAF, ROW_BITS, ROW_SHIFT, Heaps, Points
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.neighbors.brute_euclidean import (
    BLOCK_SCORES,
    CALL_VALUES,
    MAX_COLUMNS,
    TINY,
    ProductScreen,
    empty_minima,
    round_up_to_strip,
)
from fastml.solvers.neighbors.knn import HEAP_VALUES, Emit, empty_heaps, sorted_lowest
from fastml.solvers.neighbors.points import n_points, pair_distances

START_COST = 1 << 19
SPARE_BUCKETS = 8  # buckets for each neighbour, so that two of the nearest seldom share one
MIN_BUCKETS = 50  # more would take longer to rank than they save in measuring rows
SPARE_SLOTS = 32  # a list has these slots beyond 2 k, since one that fills up has to be sorted
MIN_SURPLUS = 1 / 16  # a smaller fraction of duplicate rows is not worth leaving out


def products_cost(m: int, n: int, d: int, k: int) -> float:
    """Estimate the time that `by_products` takes for m queries, in the units of `pairs_cost`."""
    if d > MAX_COLUMNS:
        return math.inf
    converting, screening = 3 * (m + n) * d, (m + -m % LEAF) * n * (d / 10 + 2)
    return START_COST + converting + screening + m * (k + 8) * (d + 150)


def by_products(points: Points, queries: Points, k: int, emit: Emit, first: int) -> None:
    """Find the k nearest rows to some queries, which are numbered from `first`."""
    m, d = n_points(queries), points.width
    screen = ProductScreen(points, m)
    rows = _without_surplus_copies(screen, k)
    if (n := len(rows)) < n_points(points):
        screen.keep_only(rows)
    buckets = min(_prime_from(max(SPARE_BUCKETS * k, MIN_BUCKETS)), n)
    list_near, budget = screen.kernels.list_near, CALL_VALUES // d + 1

    def find(some: slice) -> None:
        batch, counts = screen.batch(queries, some), np.zeros(some.stop - some.start, np.int64)
        minima, lists = empty_minima(batch, buckets), empty_heaps(len(counts), 2 * k + SPARE_SLOTS)
        for block in spans(
            n, round_up_to_strip(max(BLOCK_SCORES // batch.sq_norms.size, 4 * buckets))
        ):
            scores, position = screen.scores(batch, block, minima), 0
            limits = _limits(minima[..., : len(counts)], batch.sq_norms, k, screen.error_bound)
            pairs = queries, some.start, points, rows[block]
            while position < block.stop - block.start:
                checkpoint()
                position = list_near(*pairs, scores, limits, position, budget, counts, lists)
                if counts.max() == lists.rows.shape[1]:
                    _shorten(lists, counts, k)
        listed = Heaps(*(part[:, : counts.max()] for part in lists))
        emit(np.arange(some.start, some.stop) + first, sorted_lowest(listed, k))

    run_tasks(find, screen.batches(m, HEAP_VALUES // (k + SPARE_SLOTS)))


def _limits(minima: Array, sq_norms: Array, k: int, error_bound: float) -> Array:
    """Return the highest score that one of each query's k nearest can have.

    It is NaN, which rules out no row, for a query whose squares could overflow.
    """
    ranked, kth = minima.transpose(0, 2, 1).copy(), np.zeros(sq_norms.shape)
    ranked.partition(k - 1)
    kth[:, : ranked.shape[1]] = ranked[..., k - 1]  # a lone panel may have lanes left over
    slack, growth = 3 * error_bound * sq_norms + TINY, 4 * error_bound / (1 - 2 * error_bound)
    return np.asarray(kth + 2 * slack + growth * (kth + sq_norms + slack), np.float32)


def _shorten(lists: Heaps, counts: Array, k: int) -> None:
    """Cut each list down to its k nearest rows."""
    lists.distances[:, :k], lists.rows[:, :k] = sorted_lowest(lists, k)
    lists.distances[:, k:], lists.rows[:, k:] = np.inf, ROW_BITS
    np.minimum(counts, k, out=counts)


def _prime_from(start: int) -> int:
    """Return the first prime from `start` on.

    With a prime number of buckets, rows that recur with a period still spread over them all.
    """
    numbers = itertools.count(start)
    return next(n for n in numbers if all(n % i for i in range(2, math.isqrt(n) + 1)))


def _without_surplus_copies(screen: ProductScreen, k: int) -> Array:
    """Return the rows, less some that have k earlier copies and so are never in a result."""
    points = screen.points
    n, d = n_points(points), points.width
    rows, hashes = np.arange(n), screen.table.sq_norms[:n]
    if not _has_many_repeats(hashes, k):
        return rows
    with np.errstate(all="ignore"):  # rows of small integers share norms, but not such sums
        hashes = np.einsum(
            "ij,j", screen.table.offsets[:n, :d], np.sin(np.arange(d, dtype="f4") + 1)
        )
    if not _has_many_repeats(hashes, k):
        return rows
    keys = np.sort(hashes.view(np.uint32).astype(np.int64) << ROW_SHIFT | rows)
    ranked, alike = keys & ROW_BITS, np.flatnonzero(np.diff(keys >> ROW_SHIFT) == 0)
    pairs = ranked[alike] << ROW_SHIFT | ranked[alike + 1]
    firsts = rows.copy()  # the position at which each run of copies begins
    firsts[alike[pair_distances(points, points, pairs) == 0] + 1] = 0
    return np.sort(ranked[rows - np.maximum.accumulate(firsts) < k])


def _has_many_repeats(hashes: Array, k: int) -> bool:
    """Return whether more than MIN_SURPLUS of the hashes have k earlier copies."""
    ranked = np.sort(hashes)
    return bool(np.count_nonzero(ranked[k:] == ranked[:-k]) > MIN_SURPLUS * len(hashes))
