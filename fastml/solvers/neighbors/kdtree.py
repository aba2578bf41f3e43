"""Build a k-d tree of dense rows, and run searches through it on the thread pool.

Each cell is split along its widest column (Friedman, Bentley and Finkel, 1977), at a power of two
so that the tree needs no pointers. The boxes are measured afterwards: the splits decide how fast a
search is, never what it finds. `_layouts/neighbors.py` describes the result.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Concatenate, ParamSpec

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.neighbors import (
    CHEBYSHEV,
    CURSOR,
    EUCLIDEAN,
    GROUP,
    LEAF,
    MANHATTAN,
    ROW_BITS,
    SCRATCH_BLOCKS,
    KDTree,
    Norm,
    Points,
    Search,
    empty_blocks,
)
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._typing import Array
from fastml.solvers.neighbors.metrics import DenseOrCSR, Metric

# A cell of at most this many values is finished in one task, while it is in the cache.
CACHED_VALUES = 1 << 17
TASK_KEYS = 1 << 16  # the keys that one task writes, where several share a cell
BOX_VALUES = 1 << 14  # the corners that one task of `fraction_near` tests
# A search cannot pause within one group of the tree, so a task's queries are limited in size.
MIN_QUERY_VALUES, MAX_QUERY_VALUES = 1 << 15, 1 << 18
WANTED_TASKS = 64
CALL_WORK = 1 << 25  # the work of one kernel call, about 20 ms
POWER_COST = 64  # the relative cost of a pair if p is not 1, 2 or infinite
MAX_POWER_COLUMNS = 128  # with more columns, the screen of such a norm is too loose to be of use

P = ParamSpec("P")


def suits_tree(table: DenseOrCSR, metric: Metric) -> bool:
    """Return whether a k-d tree can search this table under this metric."""
    if isinstance(table, Compressed) or metric.p is None:
        return False
    return power_cost(metric) == 1 or table.shape[1] <= MAX_POWER_COLUMNS


def build_tree(points: Points, rows: Array, unit: float) -> KDTree:
    """Build a tree of one or more rows, whose numbers it may reorder in place.

    Trees that are searched together need the same `unit`.
    """
    n, d = len(rows), points.width
    groups = -(-n // GROUP)
    _checks.check_memory("The index of X", 4 * d * (n + LEAF + 2 * groups * LEAF))
    bounds = np.empty((2 * power_of_two(groups), 2, d))
    bounds[:, 0], bounds[:, 1] = np.inf, -np.inf
    tree = KDTree(
        points,
        order=rows.astype(np.int64, copy=False),
        tiles=empty_blocks(-(-n // LEAF), d),
        boxes=aligned_zeros((2 * groups, d, LEAF), np.float32),
        magnitudes=np.zeros((groups, LEAF)),
        uniform=np.empty(groups * LEAF, bool),
        origins=np.empty((groups, d)),
        bounds=bounds,
        unit=unit,
    )
    size, cached = power_of_two(n), max(power_of_two(CACHED_VALUES // d) // 2, GROUP)
    while size > cached:
        _split_large(tree, size)
        size //= 2
    run_tasks(partial(_finish, tree, size), spans(n, size))
    nodes = len(bounds) // 2
    while nodes := nodes // 2:
        children = bounds[2 * nodes : 4 * nodes]
        np.minimum(children[::2, 0], children[1::2, 0], out=bounds[nodes : 2 * nodes, 0])
        np.maximum(children[::2, 1], children[1::2, 1], out=bounds[nodes : 2 * nodes, 1])
    return tree


def rows_except(n: int, left_out: Array) -> Array:
    """Return the numbers of n rows, less some."""
    if len(left_out):
        return np.delete(np.arange(n), left_out)
    if n <= 4 * TASK_KEYS:
        return np.arange(n)
    rows, offsets = np.empty(n, np.int64), np.arange(TASK_KEYS)
    run_tasks(
        lambda part: np.add(offsets[: part.stop - part.start], part.start, rows[part]),
        spans(n, TASK_KEYS),
    )
    return rows


def searches(
    tree: KDTree, queries: KDTree, metric: Metric, radius: float, max_rows: int = ROW_BITS
) -> list[Callable[[], Search]]:
    """Cut a search into tasks, and return a function for each that creates its `Search`.

    The thread that runs a task calls that function, so only running tasks hold scratch memory.
    """
    n, d = len(queries.order), tree.tiles.shape[1]
    norm, radii = screened_norm(metric, radius, d), np.full(len(queries.tiles), radius / tree.unit)
    cost = d * power_cost(metric)
    rows = max(n // WANTED_TASKS, MIN_QUERY_VALUES // cost)
    if cost * GROUP > MAX_QUERY_VALUES:
        rows = min(rows, MAX_QUERY_VALUES // cost)

    def start(leaves: slice) -> Search:
        cursor = np.zeros(1, CURSOR)
        cursor["query_group"], cursor["start"] = leaves.start // LEAF, leaves.start
        cursor["stop"] = leaves.stop
        lines = aligned_zeros((LEAF + SCRATCH_BLOCKS * d, LEAF), np.float32)
        scratch, screened = lines[LEAF:].reshape(-1, d, LEAF), lines[:LEAF]
        return Search(tree, queries, norm, radii, cursor, scratch, screened)

    step = power_of_two(min(rows, max_rows) // LEAF)
    return [partial(start, leaves) for leaves in spans(len(queries.tiles), step)]


def run_to_end(
    search: Search,
    kernel: Callable[Concatenate[Search, P], None],
    *args: P.args,
    **kwargs: P.kwargs,
) -> int:
    """Call `kernel(search, *args)` until the search is over, and return the work done."""
    cursor, work = search.cursor[0], 0
    while cursor["query_group"] * LEAF < cursor["stop"]:
        checkpoint()
        cursor["work"] = CALL_WORK
        kernel(search, *args, **kwargs)
        work += CALL_WORK - int(cursor["work"])
    return work


def run_search(
    tasks: list[Callable[[], Search]],
    kernel: Callable[Concatenate[Search, P], None],
    *args: P.args,
    **kwargs: P.kwargs,
) -> int:
    """Run all the tasks of a search on the thread pool, and return the total work done."""
    return sum(run_tasks(lambda start: run_to_end(start(), kernel, *args, **kwargs), tasks))


def fraction_near(tree: KDTree, leaves: Array, radii: Array) -> float:
    """Return the mean fraction of all leaves whose boxes come within `radii` of `leaves`.

    The distance is Euclidean.
    """
    d, count = tree.points.width, len(tree.tiles)

    @np.errstate(over="ignore", invalid="ignore")  # what overflows is near
    def corners(groups: slice) -> Array:
        origins = (tree.origins[groups] - tree.origins[0])[:, :, None] / tree.unit
        return np.asarray(tree.boxes.reshape(-1, 2, d, LEAF)[groups].swapaxes(0, 1) + origins)

    @np.errstate(over="ignore", invalid="ignore")
    def count_far(groups: slice) -> int:
        (lows, highs), far = corners(groups), 0
        for (low, high), radius in zip(probes, radii / tree.unit, strict=True):
            gaps = np.maximum(lows - high, low - highs).clip(0)
            squares = np.einsum("gjl,gjl->gl", gaps, gaps).ravel()[: count - groups.start * LEAF]
            far += int(np.count_nonzero(squares > radius * radius))
        return far

    places = zip(*np.divmod(leaves, LEAF), strict=True)
    probes = [corners(np.s_[group : group + 1])[..., [lane]] for group, lane in places]
    far = run_tasks(count_far, spans(len(tree.origins), BOX_VALUES // (d * LEAF) + 1))
    return 1 - sum(far) / (count * len(leaves))


def power_cost(metric: Metric) -> int:
    """Return the cost of measuring a pair, relative to that under the Euclidean distance."""
    return 1 if metric.p in (1, 2, math.inf) else POWER_COST


def power_of_two(count: int) -> int:
    """Return the lowest power of two that is not below `count`."""
    return 1 << max(count - 1, 0).bit_length()


def screened_norm(metric: Metric, radius: float, d: int) -> Norm:
    """Return the ball of this radius, with the screening norm that is closest to the metric's.

    The ratios between the two norms come from Hölder's inequality.
    """
    assert metric.p is not None
    p, unit = metric.p, metric.unit(radius)
    screen, q = (MANHATTAN, 1) if p < 4 / 3 else (EUCLIDEAN, 2) if p < 4 else (CHEBYSHEV, math.inf)
    ratio = math.exp(max((1 / q - 1 / p) * math.log(d), -700))
    return Norm(p, unit, radius / unit, screen, min(ratio, 1.0), max(ratio, 1.0))


def _split_large(tree: KDTree, size: int) -> None:
    """Split every cell of `size` positions into halves. Several tasks may pack the keys of one."""
    cells = spans(len(tree.order), size)
    if size <= 2 * TASK_KEYS:
        run_tasks(lambda cell: _split(tree, size, tree.order[cell]), cells)
        return
    keys = _divisible(tree.order, size)
    pack = partial(kernels.neighbors.kdtree.pack_keys, tree.points, tree.unit, size)
    run_tasks(lambda part: pack(part.start, part.stop, keys), spans(len(keys), TASK_KEYS))
    run_tasks(lambda cell: keys[cell].partition(size // 2), spans(len(keys), size))


def _split(tree: KDTree, size: int, keys: Array) -> None:
    """Split each cell of `size` of these keys into halves. The last cell may be short."""
    keys = _divisible(keys, size)
    kernels.neighbors.kdtree.pack_keys(tree.points, tree.unit, size, 0, len(keys), keys)
    if whole := len(keys) // size * size:
        keys[:whole].reshape(-1, size).partition(size // 2)
    if len(keys) > whole:
        keys[whole:].partition(size // 2)


def _divisible(keys: Array, size: int) -> Array:
    """Leave out the last cell if it does not reach into its second half."""
    rest = len(keys) % size
    return keys if rest > size // 2 else keys[: len(keys) - rest]


def _finish(tree: KDTree, size: int, span: slice) -> None:
    """Split the cells of a span down to leaves, and fill in their groups."""
    keys = tree.order[span]
    while size > LEAF:
        _split(tree, size, keys)
        size //= 2
    keys &= ROW_BITS
    kernels.neighbors.kdtree.fill_groups(tree, span.start // GROUP, -(-span.stop // GROUP))
