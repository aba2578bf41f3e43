"""What the three estimators share: the table, its metric, and queries for the k nearest rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.metrics import DistanceMetric
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.estimator import as_configured, threads_for
from fastml._base.shared_work import shared_work
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError
from fastml.neighbors._indexed import Indexed, check_route
from fastml.solvers.neighbors import MetricName, Nearest, NeighborIndex, checked_metric

Mode: TypeAlias = Literal["connectivity", "distance"]
Weights: TypeAlias = str | Callable[[Array], Array] | None

MODES = ("connectivity", "distance")
NAMED_POWERS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}


class NeighborsBase(Indexed):
    """The base of the estimators that keep a table and search it for the nearest rows."""

    n_neighbors: int
    algorithm: str
    leaf_size: int
    metric: MetricName
    p: float | None
    metric_params: dict[str, Any] | None
    n_jobs: int | None

    def kneighbors(
        self, X: Matrix | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest rows of the fit. Of rows at the same distance, the earlier comes first.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_queries, n_features), default=None
            The queries; or, if `metric` is "precomputed", their distances to the rows of the fit.
            None asks for each row of the fit, which is then not its own neighbour.
        n_neighbors : int, default=None
            None means the estimator's `n_neighbors`.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            In ascending order, as float64. Only if `return_distance`.
        indices : ndarray of shape (n_queries, n_neighbors)
            The numbers of those rows.
        """
        found = self._nearest(X, n_neighbors)
        return tuple(found) if return_distance else found.rows

    def kneighbors_graph(
        self, X: Matrix | None = None, n_neighbors: int | None = None, mode: Mode = "connectivity"
    ) -> Any:
        """Return the result of `kneighbors` as a sparse graph.

        Parameters
        ----------
        X, n_neighbors
            As for `kneighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances. A distance of zero is stored.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
        """
        _checks.choice("mode", mode, MODES)
        distances, rows = self._nearest(X, n_neighbors)
        indptr = np.arange(0, rows.size + 1, rows.shape[1])
        return self._graph(mode, indptr, rows.ravel(), distances.ravel())

    def _keep_table(self, X: Matrix) -> None:
        """Check the parameters of the search, and index a copy of X."""
        check_route(self.algorithm, self.leaf_size)
        if self.n_neighbors is not None:
            _checks.integer("n_neighbors", self.n_neighbors, 1)
        if isinstance(self.metric, DistanceMetric):
            raise UnsupportedOptionError(f"fastml's neighbours take no metric={self.metric!r}.")
        name, p, options = checked_metric(self.metric, self.p, self.metric_params)
        if name == "minkowski" and p is not None:
            name, options = (NAMED_POWERS[p], {}) if p in NAMED_POWERS else (name, {"p": p})
        self.effective_metric_, self.effective_metric_params_ = name, dict(options)
        self.n_samples_fit_: int = X.shape[0]
        self._fit_X, index = shared_work(self).once("index", partial(self._indexed_copy, X))
        self._kept = [(self._index_sources(), index)]

    def _indexed_copy(self, X: Matrix) -> tuple[Matrix, NeighborIndex]:
        if sparse.issparse(X):
            self._fit_X = _checks.sparse_indices("X", X).tocsr(copy=True)
        else:  # copied, so that later changes to the caller's rows cannot make the index stale
            is_precomputed = self.effective_metric_ == "precomputed"
            self._fit_X = X if is_precomputed else _checks.copied(X, X.dtype)
        with threads_for(self.n_jobs):
            return self._fit_X, self._build_index()

    def _queries(self, X: Matrix | None) -> Matrix | None:
        if X is None:
            check_is_fitted(self)
            return None
        return self._new_rows(X, self.metric)

    def _nearest(self, X: Matrix | None, k: int | None = None) -> Nearest:
        queries = self._queries(X)
        with threads_for(self.n_jobs):
            index: NeighborIndex = self._index()
            return index.nearest(queries, self.n_neighbors if k is None else k)

    def _graph(self, mode: Mode, indptr: Array, rows: Array, distances: Array) -> Any:
        data = distances if mode == "distance" else np.ones(len(rows))
        shape = len(indptr) - 1, self.n_samples_fit_
        return as_configured(sparse.csr_array((data, rows, indptr), shape))

    def _index_sources(self) -> tuple[Any, ...]:
        return self._fit_X, self.effective_metric_, self.effective_metric_params_

    def _build_index(self) -> NeighborIndex:
        table, metric, options = self._index_sources()
        return NeighborIndex(table, metric, metric_params=options)

    def _check_state(self) -> None:
        if self._fit_X.shape != (self.n_samples_fit_, self.n_features_in_):
            raise ValueError(
                "its table does not have n_samples_fit_ rows of n_features_in_ values."
            )
        super()._check_state()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        tags.input_tags.sparse = not tags.input_tags.allow_nan
        return tags
