"""The k nearest rows in Euclidean space, screened by float32 products.

A score is within share * (|a|^2 + |b|^2) of D - |a|^2, for the squared distance D, and
|b|^2 <= 2 |a|^2 + 2 D. So any k scores give a query a limit which none of its k nearest can pass.
The rows within it are measured as a tree measures them, and the result has the same bits.

The rows are dealt into *stacks*, and the k scores are the lowest of the stacks' minima.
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
    Screen,
    vacant_minima,
    whole_strips,
)
from fastml.solvers.neighbors.knn import HEAP_VALUES, Keep, lowest, vacant
from fastml.solvers.neighbors.points import count_of, pair_distances

START_COST = 1 << 19
SPARE_STACKS = 8  # for each neighbour, so that two of the nearest seldom share one
MIN_STACKS = 50  # more would take longer to rank than the rows that they spare to measure
SPARE_SLOTS = 32  # in a list, beyond twice k: one that fills up has to be sorted
MIN_SURPLUS = 1 / 16  # a smaller share of the rows is not worth leaving out


def products_cost(m: int, n: int, d: int, k: int) -> float:
    """Of m queries, in the values that measuring pair by pair would read in that time."""
    if d > MAX_COLUMNS:
        return math.inf
    narrowing, screening = 3 * (m + n) * d, (m + -m % LEAF) * n * (d / 10 + 2)
    return START_COST + narrowing + screening + m * (k + 8) * (d + 150)


def by_products(points: Points, queries: Points, k: int, keep: Keep, first: int) -> None:
    """Search for some queries, which are numbered from `first`."""
    m, d = count_of(queries), points.width
    screen = Screen(points, m)
    rows = _first_copies(screen, k)
    if (n := len(rows)) < count_of(points):
        screen.keep_only(rows)
    stacks = min(_prime_from(max(SPARE_STACKS * k, MIN_STACKS)), n)
    list_near, budget = screen.kernels.list_near, CALL_VALUES // d + 1

    def find(some: slice) -> None:
        batch, counts = screen.batch(queries, some), np.zeros(some.stop - some.start, np.int64)
        minima, lists = vacant_minima(batch, stacks), vacant(len(counts), 2 * k + SPARE_SLOTS)
        for block in spans(n, whole_strips(max(BLOCK_SCORES // batch.sizes.size, 4 * stacks))):
            scores, place = screen.scores(batch, block, minima), 0
            limits = _limits(minima[..., : len(counts)], batch.sizes, k, screen.share)
            pairs = queries, some.start, points, rows[block]
            while place < block.stop - block.start:
                checkpoint()
                place = list_near(*pairs, scores, limits, place, budget, counts, lists)
                if counts.max() == lists.rows.shape[1]:
                    _shorten(lists, counts, k)
        listed = Heaps(*(part[:, : counts.max()] for part in lists))
        keep(np.arange(some.start, some.stop) + first, lowest(listed, k))

    run_tasks(find, screen.batches(m, HEAP_VALUES // (k + SPARE_SLOTS)))


def _limits(minima: Array, sizes: Array, k: int, share: float) -> Array:
    """For each query, the highest score that one of its k nearest can have; NaN for a stray."""
    ranked, kth = minima.transpose(0, 2, 1).copy(), np.zeros(sizes.shape)
    ranked.partition(k - 1)
    kth[:, : ranked.shape[1]] = ranked[..., k - 1]  # a lone panel may have lanes left over
    slack, growth = 3 * share * sizes + TINY, 4 * share / (1 - 2 * share)
    return np.asarray(kth + 2 * slack + growth * (kth + sizes + slack), np.float32)


def _shorten(lists: Heaps, counts: Array, k: int) -> None:
    """Leave each list its k lowest."""
    lists.distances[:, :k], lists.rows[:, :k] = lowest(lists, k)
    lists.distances[:, k:], lists.rows[:, k:] = np.inf, ROW_BITS
    np.minimum(counts, k, out=counts)


def _prime_from(start: int) -> int:
    """With a prime number of stacks, rows that recur with a period still spread over them all."""
    numbers = itertools.count(start)
    return next(n for n in numbers if all(n % i for i in range(2, math.isqrt(n) + 1)))


def _first_copies(screen: Screen, k: int) -> Array:
    """The rows, less some that have k earlier copies: those are nobody's neighbours."""
    points = screen.points
    n, d = count_of(points), points.width
    rows, marks = np.arange(n), screen.table.sizes[:n]
    if not _repeats(marks, k):
        return rows
    with np.errstate(all="ignore"):  # rows of small integers share their sizes, but not such sums
        marks = np.einsum(
            "ij,j", screen.table.offsets[:n, :d], np.sin(np.arange(d, dtype="f4") + 1)
        )
    if not _repeats(marks, k):
        return rows
    keys = np.sort(marks.view(np.uint32).astype(np.int64) << ROW_SHIFT | rows)
    ranked, alike = keys & ROW_BITS, np.flatnonzero(np.diff(keys >> ROW_SHIFT) == 0)
    pairs = ranked[alike] << ROW_SHIFT | ranked[alike + 1]
    firsts = rows.copy()  # the place at which each run of copies begins
    firsts[alike[pair_distances(points, points, pairs) == 0] + 1] = 0
    return np.sort(ranked[rows - np.maximum.accumulate(firsts) < k])


def _repeats(marks: Array, k: int) -> bool:
    """Whether many marks follow k equal ones."""
    ranked = np.sort(marks)
    return bool(np.count_nonzero(ranked[k:] == ranked[:-k]) > MIN_SURPLUS * len(marks))
