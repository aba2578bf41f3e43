"""`DonorIndex`: a table that is prepared to fill the gaps of other rows."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import TypeAlias

import numpy as np

from fastml import _checks
from fastml._backend import backend_for
from fastml._data.gaps import has_gaps
from fastml._layouts.neighbors import ROW_BITS, Heaps
from fastml._runtime.pool import run_tasks, spans
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.solvers.impute.donors import NearestDonors
from fastml.solvers.neighbors import (
    DistanceTile,
    Metric,
    MetricName,
    NanEuclideanDistances,
    PairwiseDistances,
    as_panels,
    neighbor_weights,
    reduce_tiles,
    scanner,
)

Weighting: TypeAlias = str | Callable[[Array], Array] | None

MAX_DONORS = 1 << 19  # that one task keeps, unless a single row needs more
BLOCK_VALUES = 1 << 16  # the values of a block, which stay in the cache with their copies
PEAK_DIFFERENCES = 2e10  # in a second, which no core exceeds


class DonorIndex:
    """A table, prepared once to fill the gaps of any rows from their nearest neighbours in it.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The rows that give values. They may have gaps too, and must not change while the index is in
        use.
    metric : "nan_euclidean" or callable, default="nan_euclidean"
        As for `fastml.impute.KNNImputer`.
    missing_values : float, default=nan
        The value that marks a gap.

    Attributes
    ----------
    counts : ndarray of shape (n_features,)
        The number of values in each column.
    means : ndarray of shape (n_features,)
        Their means. An empty column has a mean of zero.

    Examples
    --------
    >>> from fastml.solvers import DonorIndex
    >>> nan = float("nan")
    >>> DonorIndex([[0, 10], [1, 20], [9, 90]]).impute([[0.4, nan]], 2).tolist()
    [[0.4, 15.0]]
    """

    def __init__(
        self, X: Matrix, metric: MetricName = "nan_euclidean", missing_values: float = math.nan
    ) -> None:
        if not callable(metric):
            _checks.choice("metric", metric, ["nan_euclidean"])
        self._metric, self._missing_values = metric, missing_values
        self._table = table = _checks.matrix("X", X, scan=False)
        if len(table) >= ROW_BITS:
            raise ValueError(f"X must have fewer than {ROW_BITS} rows; got {len(table)}.")
        self._gaps = gaps = find_gaps(table, missing_values)
        self.counts: Array = len(table) - gaps.sum(axis=0)
        self.means = _observed_means(table, gaps, self.counts)
        self._panels = None if callable(metric) else as_panels(self._with_nan(table, gaps))

    def impute(
        self, X: Matrix, n_neighbors: int = 5, weights: Weighting = "uniform", verbose: int = 0
    ) -> Array:
        """Return a copy of X in which each gap holds the weighted mean of its donors' values.

        A gap without donors gets the mean of its column.

        Parameters
        ----------
        X : array of shape (n_queries, n_features)
            The rows to fill.
        n_neighbors : int, default=5
            The largest number of donors of a gap.
        weights : "uniform", "distance" or callable, default="uniform"
            As for `fastml.impute.KNNImputer`.
        verbose : int, default=0
            Above zero, a progress bar counts the rows that have gaps.

        Returns
        -------
        ndarray of shape (n_queries, n_features)
            It is float32 if X is, and otherwise float64.
        """
        (n, d), queries = self._table.shape, _checks.matrix("X", X, scan=False)
        k = min(_checks.integer("n_neighbors", n_neighbors, 1), n)
        weighting, verbose = checked_weighting(weights), _checks.verbosity(verbose)
        if queries.shape[1] != d:
            raise ValueError(f"X must have {d} columns; got shape {queries.shape}.")
        gaps, filled = find_gaps(queries, self._missing_values), queries.copy()
        filled[gaps & (self.counts == 0)] = 0
        fillable = gaps & (self.counts > 0)
        n_gaps = fillable.sum(axis=1)
        if not len(receivers := np.flatnonzero(n_gaps)):
            return filled
        _checks.check_memory(f"{k:,} donors for each gap of a row", 64 * k * int(n_gaps.max()))

        def fill(rows: Array, columns: Array, donors: Heaps) -> None:
            filled[rows, columns] = self._donated(columns, donors, weighting)

        with (
            backend_for(len(receivers) * n * d / PEAK_DIFFERENCES),
            progress("Imputing", len(receivers), verbose) as advance,
        ):
            pairs = self._pairs(queries, gaps, MAX_DONORS // (k * int(n_gaps.max())) + 1)
            start = partial(NearestDonors, k, fillable, self._has_value, fill)
            reduce_tiles(pairs, start, receivers, advance=advance)
        return filled

    def _pairs(
        self, queries: Array, gaps: Array, max_queries: int
    ) -> PairwiseDistances[DistanceTile]:
        if self._panels is not None:
            with_nan = self._with_nan(queries, gaps)
            return NanEuclideanDistances(with_nan, self._panels, max_queries=max_queries)
        metric = Metric(self._metric, None, {"missing_values": self._missing_values})
        return scanner(self._table, metric, 1)(queries, math.inf)

    def _has_value(self, rows: slice, column: int) -> Array:
        return ~self._gaps[rows, column]

    def _with_nan(self, rows: Array, gaps: Array) -> Array:
        return rows if math.isnan(self._missing_values) else np.where(gaps, np.nan, rows)

    def _donated(self, columns: Array, donors: Heaps, weighting: Weighting) -> Array:
        """Return the values for some gaps, given their columns and their donors."""
        is_donor = donors.distances < np.inf
        values = self._table[np.where(is_donor, donors.rows, 0), columns[:, None]]
        distances, weights = np.where(is_donor, donors.distances, np.nan), np.zeros(values.shape)
        has_donors = is_donor[:, 0]
        # A function of the distances sees no more of them than the column has values.
        widths = np.minimum(self.counts[columns], values.shape[1]) * has_donors
        weigh = partial(_nan_as_zero, weighting) if callable(weighting) else weighting
        for width in np.unique(widths[has_donors]):
            some = widths == width
            weights[some, :width] = neighbor_weights(weigh, distances[some, :width])
        weights[~is_donor] = values[~is_donor] = 0
        totals = np.where(has_donors, weights.sum(axis=1), 1)
        if not totals.all():
            raise ValueError("A gap has only zero weights for its donors, or ones that cancel.")
        return np.where(has_donors, (weights * values).sum(axis=1) / totals, self.means[columns])


def checked_weighting(weights: Weighting) -> Weighting:
    """Check the parameter `weights`."""
    if callable(weights):
        return weights
    return _checks.choice("weights", weights, ("uniform", "distance", None))


def find_gaps(table: Array, missing_values: float) -> Array:
    """Return the mask of a table's gaps. Any other value that is not finite is refused."""
    if not isinstance(missing_values, Real) or math.isinf(missing_values):
        raise InvalidParameterError(
            f"missing_values must be NaN or a finite number; got {missing_values!r}."
        )
    if math.isnan(missing_values):
        has_gaps("X", table)
        return np.asarray(np.isnan(table))
    return np.asarray(_checks.finite("X", table) == float(missing_values))


def _observed_means(table: Array, gaps: Array, counts: Array) -> Array:
    """Return the mean of each column's values. It is summed about the first of them."""
    (n, d), firsts = table.shape, gaps.argmin(axis=0)
    origin = np.where(counts, table[firsts, np.arange(d)], 0).astype(np.float64)

    def total(rows: slice) -> Array:
        return np.asarray(np.where(gaps[rows], 0, table[rows] - origin).sum(axis=0))

    sums = sum(run_tasks(total, spans(n, BLOCK_VALUES // d + 1)))
    return np.asarray(origin + sums / np.maximum(counts, 1))


def _nan_as_zero(weighting: Callable[[Array], Array], distances: Array) -> Array:
    weights = np.asarray(weighting(distances), np.float64)
    return np.where(np.isnan(weights), 0, weights)
