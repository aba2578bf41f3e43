"""Measure rows against a whole table, a few at a time: the search for all that suits no tree."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml import _checks
from fastml._backend import kernels_for
from fastml._data.blocks import dense_rows
from fastml._layouts.neighbors import ROW_BITS, SparseIndex, SparseRows
from fastml._layouts.sparse import Compressed
from fastml._runtime.locks import ProcessLock
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.solvers.neighbors.metrics import (
    BLOCK_VALUES,
    BOOLEAN,
    Metric,
    Table,
    as_dense,
    as_scipy,
    row_blocks,
    stored_values,
)
from fastml.solvers.neighbors.points import flat_points, row_lengths

BATCH_SCORES = 1 << 17  # they stay in the cache
BATCH_WORK = 1 << 23  # values read in one task
POWER_COST = 8  # of a value that is raised to a power, against a plain one
MIN_QUERIES = 4  # that share the cost of converting a dense table
MIN_POWER = 1e-290  # a smaller sum of powers may have lost terms to underflow
# Scikit-learn's Bray-Curtis divides the Manhattan distance by |a| + |b|, and SciPy's by |a + b|.
SCIPY_NAMES = {"matching": "hamming", "braycurtis": "cityblock"}


class Scan(NamedTuple):
    """A *score* is any number that grows with the distance."""

    scores: Callable[[Array], Array]  # from some queries, by number, to every row of the table
    limit: float  # the score of the distance that the scan was made for
    distances: Callable[[Array], Array]  # of scores
    batch: int  # queries for one task

    def near(self, rows: Array) -> Array:
        scores = self.scores(rows)
        if scores.dtype == bool:  # true for the rows that are too far
            return ~scores
        return scores <= np.float64(self.limit)  # a Python float would be narrowed

    def batches(self, rows: Array) -> list[Array]:
        return [rows[span] for span in spans(len(rows), self.batch)]


Scanner: TypeAlias = Callable[[Table, float], Scan]


def scanner(table: Table, metric: Metric, scale: float) -> Scanner:
    """Prepare a table, for distances of about `scale`.

    The result takes queries and a distance. Its scores are surely on the right side of that.
    """
    work = stored_values(table) * (1 if metric.p in (1, 2) else POWER_COST)
    batch = max(min(BATCH_SCORES // table.shape[0], BATCH_WORK // max(work, 1)), 1)
    if callable(metric.name):
        scores, batch = partial(_own_scores, _each_row(table), ProcessLock(), metric), 1
    elif metric.name == "precomputed":
        return lambda queries, distance: lookup(as_dense(queries), distance)
    elif isinstance(table, Compressed):
        return _sparse_scanner(table, metric, scale, batch)
    else:
        scores, batch = partial(_scipy_scores, table, metric), max(batch, MIN_QUERIES)
    return lambda queries, distance: Scan(scores(queries), distance, np.asarray, batch)


def lookup(distances: Array, limit: float) -> Scan:
    """The scan of a dense matrix of precomputed distances."""
    batch = max(BATCH_SCORES // distances.shape[1], 1)
    return Scan(distances.__getitem__, limit, np.asarray, batch)


def _own_scores(
    theirs: Any, lock: ProcessLock, metric: Metric, queries: Table
) -> Callable[[Array], Array]:
    """Call the user's function on each pair, from one thread at a time."""
    assert callable(metric.name)
    function, ours = partial(metric.name, **metric.options), _each_row(queries)

    def scores(rows: Array) -> Array:
        with lock:
            checkpoint()
            found = [[function(ours[row], other) for other in theirs] for row in rows]
        return np.array(found, np.float64).reshape(len(rows), len(theirs))

    return scores


def _each_row(X: Table) -> Any:
    """Rows as scikit-learn hands them to a function: vectors, or sparse matrices of one row."""
    if not isinstance(X, Compressed):
        return X
    matrix = as_scipy(X)
    return [matrix[row : row + 1] for row in range(X.shape[0])]


def _scipy_scores(table: Array, metric: Metric, queries: Table) -> Callable[[Array], Array]:
    from scipy.spatial.distance import cdist

    name = "minkowski" if metric.p else SCIPY_NAMES.get(str(metric.name), metric.name)
    options = metric.options if metric.p is None else {"p": metric.p}
    dtype = bool if metric.name in BOOLEAN else np.float64
    blocks = row_blocks(table)

    def scores(rows: Array) -> Array:
        ours = dense_rows(queries, rows).astype(dtype, copy=False)
        found = np.empty((len(rows), len(table)))
        for block in blocks:
            checkpoint()
            theirs = np.ascontiguousarray(table[block], dtype)
            found[:, block] = cdist(ours, theirs, name, **options)
            if name == "minkowski" and options["p"] < math.inf:
                _mend_powers(found[:, block], ours, theirs, **options)
            elif metric.name == "braycurtis":
                sizes = abs(ours).sum(axis=1)[:, None] + abs(theirs).sum(axis=1)
                found[:, block] /= np.where(sizes, sizes, 1)
        if queries is table:  # a row is at 0 from itself, even where the formula says 0 / 0
            found[np.arange(len(rows)), rows] = 0
        return found

    return scores


def _mend_powers(distances: Array, ours: Array, theirs: Array, p: float, w: Any = 1) -> None:
    """Measure again, relative to their largest gaps, the pairs whose powers did not fit."""
    lost = ~((distances > MIN_POWER ** (1 / p)) & (distances < math.inf))
    with np.errstate(over="ignore"):
        for row in np.flatnonzero(lost.any(axis=1)):
            gaps = abs(theirs[lost[row]] - ours[row]) * np.power(w, 1 / p)
            largest = gaps.max(axis=1)
            shares = gaps / np.where((largest > 0) & (largest < math.inf), largest, 1)[:, None]
            distances[row, lost[row]] = largest * (shares**p).sum(axis=1) ** (1 / p)


def _sparse_scanner(table: Compressed, metric: Metric, scale: float, batch: int) -> Scanner:
    assert metric.p is not None
    p, unit = metric.p, 1 if metric.name == "cosine" else metric.unit(scale)
    power = 1 if p == math.inf else p
    # A table far wider than it is full is narrowed to the columns in use.
    used = np.unique(table.indices) if table.width > min(2 * table.data.size, ROW_BITS) else None
    rows, blank_rows = _in_norm(table, metric, used)
    index = _sparse_index(table, rows, p, unit)

    def distances(scores: Array) -> Array:
        return scores / 2 if metric.name == "cosine" else scores ** (1 / power) * unit

    def scan(queries: Table, distance: float) -> Scan:
        same = queries is table
        if not isinstance(queries, Compressed):
            queries = _checks.compressed("X", as_scipy(queries))
        asking, blank_queries = (rows, blank_rows) if same else _in_norm(queries, metric, used)
        radius = metric.radius(distance, index.longest + _longest_row(queries)) / unit
        with np.errstate(over="ignore"):
            limit = radius * radius if p == 2 else float(np.float64(radius) ** power)
        kernels = kernels_for("neighbors.sparse", max(table.data.size, queries.data.size))

        def scores(chosen: Array) -> Array:
            block = np.empty((len(chosen), table.shape[0]))
            kernels.score_rows(index, asking, chosen, limit, block)
            if metric.name == "cosine":  # a row of zeros is at a right angle to all others
                block[blank_queries[chosen]] = block[:, blank_rows] = 2
            if same:
                block[np.arange(len(chosen)), chosen] = 0
            return block

        return Scan(scores, limit, distances, batch)

    return scan


def _in_norm(X: Compressed, metric: Metric, used: Array | None) -> tuple[SparseRows, Array]:
    """The rows in the space of the metric's norm, and which have no direction.

    The `used` columns are given the odd numbers, and any others the even ones between them.
    """
    lengths = row_lengths(X) if metric.name == "cosine" else np.empty(0)
    blank = lengths == 0
    lengths[blank] = 1
    indices, width = X.indices, X.width
    if used is not None:
        indices = used.searchsorted(indices) + used.searchsorted(indices, "right")
        width = 2 * len(used) + 1
    indices = indices.astype(np.int32, copy=False)
    indices.flags.writeable = False
    values = flat_points(X.data, lengths, len(X.data), (0, 1))
    return SparseRows(values, indices, X.indptr, width), blank


def _longest_row(X: Compressed) -> int:
    return int(np.diff(X.indptr).max())


def _sparse_index(table: Compressed, rows: SparseRows, p: float, unit: float) -> SparseIndex:
    n, lengths = table.shape[0], rows.values.lengths
    columns = as_scipy(table._replace(indices=rows.indices, width=rows.width)).tocsc()
    data, own_scores = columns.data.astype(np.float64, copy=False), np.zeros(n)
    with np.errstate(over="ignore"):  # the kernel distrusts a score that has overflowed
        for entries in spans(len(data), BLOCK_VALUES):
            owners = columns.indices[entries]
            data[entries] /= lengths[owners] if len(lengths) else unit
            if p < math.inf:
                np.add.at(own_scores, owners, abs(data[entries]) ** p)
    if len(lengths):  # unit vectors, whatever their rounding
        own_scores[:] = 1
    indices = columns.indices.astype(np.int32, copy=False)
    by_column = Compressed(data, indices, columns.indptr.astype(np.int64), n)
    return SparseIndex(rows, by_column, own_scores, _longest_row(table), p, unit)
