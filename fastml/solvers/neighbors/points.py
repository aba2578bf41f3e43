"""Rows as kernels read them: points in the space of a metric's norm."""

import numpy as np

from fastml._backend import kernels_for, minor_step
from fastml._layouts.neighbors import Points
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array
from fastml.solvers.neighbors.metrics import BLOCK_VALUES, Metric, Table, row_blocks

TASK_VALUES = 1 << 20  # that one task reads to measure pairs
UNDIVIDED = np.empty(0)


def as_points(table: Array, metric: Metric) -> tuple[Points, Array]:
    """The rows in the space of the metric's norm, and the rows of zeros, which have no cosine."""
    lengths, blank = UNDIVIDED, np.empty(0, np.intp)
    if metric.name == "haversine":
        table = _on_sphere(table)
    elif metric.name == "cosine":
        lengths = row_lengths(table)
        blank = np.flatnonzero(lengths == 0)
        lengths[blank] = 1
    return dense_points(table, lengths), blank


def dense_points(table: Array, lengths: Array = UNDIVIDED) -> Points:
    n, d = table.shape
    return flat_points(table, lengths, d, (d, 1) if table.flags.c_contiguous else (1, n))


def flat_points(values: Array, lengths: Array, width: int, steps: tuple[int, int]) -> Points:
    """Contiguous values as kernels read them, with the steps to the next row and column."""
    narrow, wide = (
        values.ravel("K").view() if values.dtype == dtype else np.empty(0, dtype)
        for dtype in (np.float32, np.float64)
    )
    narrow.flags.writeable = wide.flags.writeable = False  # as a memory map may be
    return Points(narrow, wide, lengths, width, *steps)


def count_of(points: Points) -> int:
    return (points.narrow.size + points.wide.size) // points.width


def coordinates(points: Points, some: slice) -> Array:
    """Of some rows, in float64 and C order."""
    flat = points.wide if len(points.wide) else points.narrow
    table = flat.reshape(-1, points.width, order="C" if points.column_step == 1 else "F")
    rows: Array = table[some].astype(np.float64, order="C")
    if len(points.lengths):
        rows /= points.lengths[some, None]
    return rows


def pair_distances(queries: Points, points: Points, pairs: Array) -> Array:
    """The Euclidean distances of some pairs, each a query's number above a row's."""
    distances = np.empty(len(pairs))
    with minor_step():
        kernels = kernels_for("neighbors.radius", count_of(points) * points.width)

    def measure(some: slice) -> None:
        kernels.measure_pairs(queries, points, 2.0, pairs[some], distances[some])

    run_tasks(measure, spans(len(pairs), TASK_VALUES // points.width + 1))
    return distances


def row_lengths(table: Table) -> Array:
    """The Euclidean norm of each row, whether or not its squares fit in float64."""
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
    """Each is taken relative to its row's largest value."""
    lengths = np.empty(table.shape[0])

    def fill(rows: slice) -> None:
        starts = table.indptr[rows.start : rows.stop + 1]
        owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        values, largest = abs(table.data[starts[0] : starts[-1]]), np.zeros(len(starts) - 1)
        np.maximum.at(largest, owners, values.astype(np.float64))
        shares = values / np.where(largest, largest, 1)[owners]
        with np.errstate(over="ignore"):
            lengths[rows] = largest * np.sqrt(np.bincount(owners, shares * shares, len(largest)))

    run_tasks(fill, row_blocks(table))
    return lengths


def _on_sphere(angles: Array) -> Array:
    """Unit vectors for latitudes and longitudes in radians."""
    vectors = np.empty((len(angles), 3))

    def fill(rows: slice) -> None:
        latitude, longitude = angles[rows].astype(np.float64).T
        width = np.cos(latitude)
        vectors[rows].T[:] = width * np.cos(longitude), width * np.sin(longitude), np.sin(latitude)

    run_tasks(fill, spans(len(angles), BLOCK_VALUES // 2))
    return vectors
