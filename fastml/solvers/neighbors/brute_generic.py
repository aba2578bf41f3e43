"""Scans: the engine's tiles for any metric, each of a few queries and every row of the table.

They serve whatever suits no tree: sparse rows, rows with gaps, SciPy's metrics, callables, and
dense matrices of precomputed distances.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fastml import _checks
from fastml._backend import kernels
from fastml._data.blocks import dense_rows
from fastml._layouts.neighbors import ROW_BITS, SparseIndex, SparsePoints
from fastml._layouts.sparse import Compressed
from fastml._runtime.locks import ProcessLock
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array
from fastml.solvers.neighbors.engine import DistanceTile, PairwiseDistances
from fastml.solvers.neighbors.metrics import (
    BLOCK_VALUES,
    BOOLEAN,
    DenseOrCSR,
    Metric,
    as_dense,
    as_scipy,
    row_blocks,
    stored_values,
)
from fastml.solvers.neighbors.nan_euclidean import NanEuclideanDistances, Panels, as_panels
from fastml.solvers.neighbors.points import flat_points, row_lengths

BATCH_SCORES = 1 << 17  # the scores of one task, which stay in the cache
BATCH_WORK = 1 << 23  # values read in one task
SPARSE_BATCHES = 3  # a task of an inverted index takes this many, since it skips most values
POWER_COST = 8  # the relative cost of a value that must be raised to a power
MIN_QUERIES = 4  # at least this many queries share the cost of converting a dense table
MIN_POWER = 1e-290  # a smaller sum of powers may have lost terms to underflow
# Scikit-learn's Bray-Curtis divides the Manhattan distance by |a| + |b|, and SciPy's by |a + b|.
SCIPY_NAMES = {"matching": "hamming", "braycurtis": "cityblock"}


class ScanTile(DistanceTile):
    """A tile of whole rows of scores."""

    def __init__(self, scan: "Scan", queries: Array, rows: slice) -> None:
        super().__init__(queries, rows)
        self.scan, self.scores = scan, scan.scores(queries)

    def distances(self, entries: Array | None = None) -> Array:
        if self.scores.dtype == bool:
            raise TypeError("This scan knows only which pairs are within its radius.")
        scores = self.scores if entries is None else self.scores.take(entries)
        return np.ascontiguousarray(self.scan.distances(scores), np.float64)

    def within(self) -> Array:
        if self.scores.dtype == bool:
            return ~self.scores
        return self.scores <= np.float64(self.scan.limit)  # a float would be rounded to float32


@dataclass
class Scan(PairwiseDistances[ScanTile]):
    """Distances that come from *scores*, which grow with the distance.

    Boolean scores tell only whether a pair is beyond the radius.
    """

    shape: tuple[int, int]
    batch_size: int
    scores: Callable[[Array], Array]  # maps query numbers to their scores for every row
    limit: float = math.inf  # the score of the radius
    distances: Callable[[Array], Array] = np.asarray  # converts scores to distances
    at_once: int | None = None

    def __post_init__(self) -> None:
        self.run_length = self.alignment = self.shape[1]

    def prepare(self, queries: Array) -> Callable[[slice], ScanTile]:
        return partial(ScanTile, self, queries)


Scanner: TypeAlias = Callable[[DenseOrCSR, float], Scan]


def scanner(table: DenseOrCSR, metric: Metric, scale: float) -> Scanner:
    """Prepare a table for distances of about `scale`, and return a function that makes scans.

    That function takes queries and a distance. Rounding never puts one of its scores on the wrong
    side of that distance.
    """
    n, work = table.shape[0], stored_values(table) * (1 if metric.p in (1, 2) else POWER_COST)
    batch = max(min(BATCH_SCORES // n, BATCH_WORK // max(work, 1)), 1)
    if callable(metric.name):
        scores, batch = partial(_callable_scores, _each_row(table), ProcessLock(), metric), 1
    elif metric.name == "precomputed":
        return lambda queries, distance: lookup(as_dense(queries), distance)
    elif isinstance(table, Compressed):
        return _sparse_scanner(table, metric, scale, SPARSE_BATCHES * batch)
    elif metric.name == "nan_euclidean":
        scores = partial(_nan_euclidean_scores, table, as_panels(table))
        batch = max(batch, MIN_QUERIES)
    else:
        scores, batch = partial(_scipy_scores, table, metric), max(batch, MIN_QUERIES)
    return lambda queries, distance: Scan((queries.shape[0], n), batch, scores(queries), distance)


def lookup(distances: Array, limit: float) -> Scan:
    """Return a scan that reads its scores from a dense matrix."""
    m, n = distances.shape
    return Scan((m, n), max(BATCH_SCORES // n, 1), distances.__getitem__, limit)


def _callable_scores(
    theirs: Any, lock: ProcessLock, metric: Metric, queries: DenseOrCSR
) -> Callable[[Array], Array]:
    """Return a scorer that calls the user's function on each pair, from one thread at a time."""
    assert callable(metric.name)
    function, ours = partial(metric.name, **metric.options), _each_row(queries)

    def scores(rows: Array) -> Array:
        with lock:
            checkpoint()
            found = [[function(ours[row], other) for other in theirs] for row in rows]
        return np.array(found, np.float64).reshape(len(rows), len(theirs))

    return scores


def _each_row(X: DenseOrCSR) -> Any:
    """Return the rows as scikit-learn passes them to a metric: vectors, or 1-row matrices."""
    if not isinstance(X, Compressed):
        return X
    matrix = as_scipy(X)
    return [matrix[row : row + 1] for row in range(X.shape[0])]


def _nan_euclidean_scores(
    table: Array, panels: Panels, queries: DenseOrCSR
) -> Callable[[Array], Array]:
    """Return a scorer of rows with gaps."""
    pairs = NanEuclideanDistances(as_dense(queries), panels)

    def scores(rows: Array) -> Array:
        found = pairs.prepare(rows)(slice(0, len(table))).distances()
        if queries is table:  # a row is at 0 from itself, even if it has no values
            found[np.arange(len(rows)), rows] = 0
        return found

    return scores


def _scipy_scores(table: Array, metric: Metric, queries: DenseOrCSR) -> Callable[[Array], Array]:
    """Return a scorer that calls SciPy's `cdist` on blocks of the table."""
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
                _recompute_out_of_range(found[:, block], ours, theirs, **options)
            elif metric.name == "braycurtis":
                l1_norms = abs(ours).sum(axis=1)[:, None] + abs(theirs).sum(axis=1)
                found[:, block] /= np.where(l1_norms, l1_norms, 1)
        if queries is table:  # a row is at 0 from itself, even where the formula says 0 / 0
            found[np.arange(len(rows)), rows] = 0
        return found

    return scores


def _recompute_out_of_range(
    distances: Array, ours: Array, theirs: Array, p: float, w: Any = 1
) -> None:
    """Recompute the distances whose powers overflowed or underflowed, in scaled form."""
    lost = ~((distances > MIN_POWER ** (1 / p)) & (distances < math.inf))
    with np.errstate(over="ignore"):
        for row in np.flatnonzero(lost.any(axis=1)):
            gaps = abs(theirs[lost[row]] - ours[row]) * np.power(w, 1 / p)
            largest = gaps.max(axis=1)
            ratios = gaps / np.where((largest > 0) & (largest < math.inf), largest, 1)[:, None]
            distances[row, lost[row]] = largest * (ratios**p).sum(axis=1) ** (1 / p)


def _sparse_scanner(table: Compressed, metric: Metric, scale: float, batch: int) -> Scanner:
    """Build an inverted index of a sparse table, and return its scanner."""
    assert metric.p is not None
    p, unit = metric.p, 1 if metric.name == "cosine" else metric.unit(scale)
    power = 1 if p == math.inf else p
    # A table far wider than it is full is reduced to the columns in use.
    used = np.unique(table.indices) if table.width > min(2 * table.data.size, ROW_BITS) else None
    rows, zero_table_rows = _as_sparse_points(table, metric, used)
    index = _sparse_index(table, rows, p, unit)

    def distances(scores: Array) -> Array:
        return scores / 2 if metric.name == "cosine" else scores ** (1 / power) * unit

    def scan(queries: DenseOrCSR, distance: float) -> Scan:
        same = queries is table
        if not isinstance(queries, Compressed):
            queries = _checks.compressed("X", as_scipy(queries))
        query_points, zero_queries = (
            (rows, zero_table_rows) if same else _as_sparse_points(queries, metric, used)
        )
        radius = metric.radius(distance, index.longest + _longest_row(queries)) / unit
        with np.errstate(over="ignore"):
            limit = radius * radius if p == 2 else float(np.float64(radius) ** power)
        has_zero_rows = zero_queries.any() or zero_table_rows.any()

        def scores(chosen: Array) -> Array:
            block = np.empty((len(chosen), table.shape[0]))
            kernels.neighbors.sparse.score_rows(index, query_points, chosen, limit, block)
            if has_zero_rows:  # a row of zeros is at a right angle to all others
                block[zero_queries[chosen]] = block[:, zero_table_rows] = 2
            if same:
                block[np.arange(len(chosen)), chosen] = 0
            return block

        return Scan((queries.shape[0], table.shape[0]), batch, scores, limit, distances)

    return scan


def _as_sparse_points(
    X: Compressed, metric: Metric, used: Array | None
) -> tuple[SparsePoints, Array]:
    """Return the rows as kernels read them, and under the cosine a mask of the rows of zeros.

    If `used` is given, those columns get the odd numbers, and any others the even ones between
    them.
    """
    lengths = row_lengths(X) if metric.name == "cosine" else np.empty(0)
    zero_rows = lengths == 0
    lengths[zero_rows] = 1
    indices, width = X.indices, X.width
    if used is not None:
        indices = used.searchsorted(indices) + used.searchsorted(indices, "right")
        width = 2 * len(used) + 1
    indices = indices.astype(np.int32, copy=False)
    indices.flags.writeable = False
    values = flat_points(X.data, lengths, len(X.data), (0, 1))
    return SparsePoints(values, indices, X.indptr, width), zero_rows


def _longest_row(X: Compressed) -> int:
    return int(np.diff(X.indptr).max())


def _sparse_index(table: Compressed, rows: SparsePoints, p: float, unit: float) -> SparseIndex:
    """Transpose the table into an inverted index, and compute each row's own score."""
    n, lengths = table.shape[0], rows.values.lengths
    columns = as_scipy(table._replace(indices=rows.indices, width=rows.width)).tocsc()
    data, own_scores = columns.data.astype(np.float64, copy=False), np.zeros(n)
    with np.errstate(over="ignore"):  # the kernel distrusts a score that has overflowed
        for entries in spans(len(data), BLOCK_VALUES):
            owners = columns.indices[entries]
            data[entries] /= lengths[owners] if len(lengths) else unit
            if p < math.inf and not len(lengths):
                np.add.at(own_scores, owners, abs(data[entries]) ** p)
    if len(lengths):  # unit vectors, whatever their rounding
        own_scores[:] = 1
    indices = columns.indices.astype(np.int32, copy=False)
    by_column = Compressed(data, indices, columns.indptr.astype(np.int64), n)
    return SparseIndex(rows, by_column, own_scores, _longest_row(table), p, unit)
