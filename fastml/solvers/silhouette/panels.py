"""Sums of distances among dense rows, from panels of the rows in the order of clusters."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._layouts.aligned import aligned_zeros
from fastml._layouts.neighbors import EUCLIDEAN
from fastml._layouts.silhouette import PANEL, PANEL32, SortedRows
from fastml._linalg.panels import packed_panels
from fastml._runtime.pool import checkpoint, run_tasks, spans
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.solvers.neighbors import Metric, as_points, block_pairs, coordinates, screened_norm
from fastml.solvers.silhouette.integers import NO_INTEGERS, integer_rows

Reduce: TypeAlias = Callable[[Array, Array], None]  # takes row numbers, and their sums

# Work is counted in differences. A pair's root and its sums cost as much as PAIR_WORK of them.
PAIR_WORK, ARC_WORK = 16, 512
MIN_TASK_WORK, CALL_WORK = 1 << 23, 1 << 29
BLOCKS = 32  # a round of pairs of blocks has half as many tasks
TASK_SUMS = 1 << 20  # the sums that one task keeps, if it keeps its own
SHARED_SUMS, SUMS_PER_ROW = 1 << 24, 128  # all rows' sums are kept at once within either limit
MIN_RUN = 16  # with shorter runs, summing across a tile costs more than measuring it again
LARGEST_EXPONENT = 480  # sums of many squares of such values do not overflow


def sum_by_panels(
    table: Array, metric: Metric, clusters: Array, weights: Array, reduce: Reduce, advance: Advance
) -> None:
    """Do what `distance_sums` does, for dense rows under a norm whose p is 1, 2 or infinite."""
    n, n_clusters = len(table), int(clusters.max()) + 1
    order = np.lexsort(clusters)
    rows = _sorted_rows(table, metric, order, clusters, weights)
    padded = len(rows.weights)
    pair_work = rows.panels.shape[1] + (ARC_WORK if rows.are_chords else PAIR_WORK)

    def add(block: slice, others: slice, mirror: bool, offset: int, sums: Array) -> None:
        step = _whole_panels(CALL_WORK / (pair_work * (block.stop - block.start)))
        for begin in range(others.start, others.stop, step):
            checkpoint()
            bounds = begin, min(begin + step, others.stop), block.start, block.stop
            kernels.silhouette.sums.add_pairs(rows, *bounds, mirror, offset, sums)

    def reduce_block(block: slice, sums: Array) -> None:
        reduce(order[block], sums[:, : len(order[block])])

    def by_own_sums(block: slice) -> None:
        sums = aligned_zeros((n_clusters, block.stop - block.start))
        add(block, slice(0, padded), False, block.start, sums)
        reduce_block(block, sums)
        advance(len(order[block]))

    size = max(n / BLOCKS, math.sqrt(MIN_TASK_WORK / pair_work))
    n_runs = np.count_nonzero(np.diff(rows.run_ends)) + 1
    if n_clusters > max(SHARED_SUMS // n, SUMS_PER_ROW) or n < MIN_RUN * n_runs:
        run_tasks(by_own_sums, spans(padded, _whole_panels(min(size, TASK_SUMS / n_clusters))))
        return
    blocks, sums = spans(padded, _whole_panels(size)), aligned_zeros((n_clusters, padded))
    for block, pairs in zip(blocks, block_pairs(blocks), strict=True):
        run_tasks(lambda pair: add(*pair, pair[0] != pair[1], 0, sums), pairs)
        advance(len(order[block]))
    run_tasks(lambda block: reduce_block(block, sums[:, block]), blocks)


def _safe_scale(table: Array) -> float:
    """Return a power of two that makes the values as large as sums of their squares allow.

    That leaves the most room below, so the squares of small differences do not underflow.
    """
    largest = max(-float(table.min()), float(table.max()))
    return math.ldexp(1, min(LARGEST_EXPONENT - math.frexp(largest)[1], 1023))


def _sorted_rows(
    table: Array, metric: Metric, order: Array, clusters: Array, weights: Array
) -> SortedRows:
    (n, d), order = table.shape, np.pad(order, (0, -len(order) % PANEL32), "edge")
    are_chords, norm = metric.name == "haversine", int(screened_norm(metric, 1, d).screen)
    integers = integer_rows(table, order) if norm == EUCLIDEAN else NO_INTEGERS
    panels = np.empty((0, d, PANEL)) if integers.sum_columns else _packed(table, metric, order)
    clusters, weights = clusters.take(order, axis=1), weights[order]
    weights[n:] = 0
    ends = np.append(np.flatnonzero(np.diff(clusters).any(axis=0)) + 1, len(order))
    run_ends = ends.repeat(np.diff(ends, prepend=0))
    return SortedRows(panels, integers, weights, clusters, run_ends, norm, are_chords)


def _packed(table: Array, metric: Metric, order: Array) -> Array:
    """Return the rows `order` as float64 panels of points in the metric's norm."""
    points = as_points(table, metric).points
    d, scale = points.width, 1 if metric.name == "haversine" else _safe_scale(table)
    _checks.check_memory("A float64 copy of X", 8 * d * len(order))
    shape = len(order) // PANEL, d, PANEL
    return packed_panels(shape, lambda rows: coordinates(points, order[rows]) * scale)


def _whole_panels(rows: float) -> int:
    return math.ceil(rows / PANEL32) * PANEL32
