"""Rows as kernels read them: points in the space of a metric's norm."""

from typing import NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._layouts.neighbors import Points
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array
from fastml.solvers.neighbors.metrics import BLOCK_VALUES, DenseOrCSR, Metric, row_blocks

TASK_VALUES = 1 << 20  # the values that one task reads to measure pairs
UNDIVIDED = np.empty(0)


class MetricPoints(NamedTuple):
    """Dense rows as points in the space of a metric's norm."""

    points: Points
    zero_rows: Array  # under the cosine, the rows of zeros, which are at 1 from all others


def as_points(table: Array, metric: Metric) -> MetricPoints:
    """Return the rows as points in the metric's norm."""
    lengths, zero_rows = UNDIVIDED, np.empty(0, np.intp)
    if metric.name == "haversine":
        table = _on_sphere(table)
    elif metric.name == "cosine":
        lengths = row_lengths(table)
        zero_rows = np.flatnonzero(lengths == 0)
        lengths[zero_rows] = 1
    return MetricPoints(dense_points(table, lengths), zero_rows)


def dense_points(table: Array, lengths: Array = UNDIVIDED) -> Points:
    n, d = table.shape
    return flat_points(table, lengths, d, (d, 1) if table.flags.c_contiguous else (1, n))


def flat_points(values: Array, lengths: Array, width: int, steps: tuple[int, int]) -> Points:
    """Wrap contiguous values as `Points`, given the steps to the next row and column."""
    values32, values64 = (
        values.ravel("K").view() if values.dtype == dtype else np.empty(0, dtype)
        for dtype in (np.float32, np.float64)
    )
    values32.flags.writeable = values64.flags.writeable = False  # as a memory map may be
    return Points(values32, values64, lengths, width, *steps)


def n_points(points: Points) -> int:
    return (points.values32.size + points.values64.size) // points.width


def coordinates(points: Points, some: slice | Array) -> Array:
    """Return some rows in float64 and C order, normalised if the points have lengths."""
    flat = points.values64 if len(points.values64) else points.values32
    table = flat.reshape(-1, points.width, order="C" if points.column_step == 1 else "F")
    rows: Array = table[some].astype(np.float64, order="C")
    if len(points.lengths):
        rows /= points.lengths[some, None]
    return rows


def pair_distances(queries: Points, points: Points, pairs: Array) -> Array:
    """Return the Euclidean distances of pairs that are packed as `query << ROW_SHIFT | row`."""
    distances = np.empty(len(pairs))

    def measure(some: slice) -> None:
        kernels.neighbors.radius.measure_pairs(queries, points, 2.0, pairs[some], distances[some])

    run_tasks(measure, spans(len(pairs), TASK_VALUES // points.width + 1))
    return distances


def row_lengths(table: DenseOrCSR) -> Array:
    """Return the Euclidean norm of each row, even if its squares do not fit in float64."""
    lengths = _sparse_lengths(table) if isinstance(table, Compressed) else _dense_lengths(table)
    if lengths.max() == np.inf:
        raise ValueError("X is too large: the length of a row overflows float64.")
    return lengths


def _dense_lengths(table: Array) -> Array:
    n, d = table.shape
    origin = dense_points(np.zeros((1, d), table.dtype))

    def measure(rows: slice) -> Array:
        block = np.ascontiguousarray(table[rows])
        return pair_distances(origin, dense_points(block), np.arange(len(block)))

    values = TASK_VALUES if table.flags.c_contiguous else BLOCK_VALUES
    return np.concatenate(run_tasks(measure, spans(n, values // d + 1)))


def _sparse_lengths(table: Compressed) -> Array:
    """Return the norms of sparse rows, each computed relative to the row's largest value."""
    lengths = np.empty(table.shape[0])

    def fill(rows: slice) -> None:
        starts = table.indptr[rows.start : rows.stop + 1]
        owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        values, largest = abs(table.data[starts[0] : starts[-1]]), np.zeros(len(starts) - 1)
        np.maximum.at(largest, owners, values.astype(np.float64))
        ratios = values / np.where(largest, largest, 1)[owners]
        with np.errstate(over="ignore"):
            lengths[rows] = largest * np.sqrt(np.bincount(owners, ratios * ratios, len(largest)))

    run_tasks(fill, row_blocks(table))
    return lengths


def _on_sphere(angles: Array) -> Array:
    """Return the unit vectors of latitudes and longitudes that are given in radians."""
    vectors = np.empty((len(angles), 3))

    def fill(rows: slice) -> None:
        latitude, longitude = angles[rows].astype(np.float64).T
        width = np.cos(latitude)
        vectors[rows].T[:] = width * np.cos(longitude), width * np.sin(longitude), np.sin(latitude)

    run_tasks(fill, spans(len(angles), BLOCK_VALUES // 2))
    return vectors
