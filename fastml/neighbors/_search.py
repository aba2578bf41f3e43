"""NearestNeighbors, and the two functions that make its graphs in one call."""

from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from fastml import _checks
from fastml._base.estimator import atomic, threads_for
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError
from fastml.neighbors._base import MODES, Mode, NeighborsBase
from fastml.neighbors._indexed import SPARSE_FORMATS
from fastml.solvers.neighbors import MetricName, Neighborhoods, NeighborIndex


class NearestNeighbors(NeighborsBase):
    """An exact search for the nearest rows of a table, or for all those within a radius.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default number of neighbours for `kneighbors`.
    radius : float, default=1.0
        The default radius for `radius_neighbors`.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted for compatibility. The route follows from the data and changes no answer.
    leaf_size : int, default=30
        Accepted for compatibility, like `algorithm`.
    metric : str or callable, default="minkowski"
        "euclidean", "manhattan", "chebyshev", "minkowski", "cosine" and "haversine" (latitude and
        longitude in radians) are searched through an index, on dense or sparse rows. With
        "precomputed", X is a square matrix of distances; if it is sparse, only stored entries can
        be neighbours. Scikit-learn's other names, and functions of two rows, are measured pair by
        pair. A row of zeros is at cosine distance 1 from every row. A distance that the metric
        leaves undefined, such as the correlation with a constant row, counts as infinite. Sparse
        distances have a relative error below 1e-9, and are infinite if their p-th power, in units
        of a typical entry, overflows.
    p : float, default=2
        The power of the "minkowski" metric.
    metric_params : dict, default=None
        "p" and "w" for "minkowski", "V" for "seuclidean", "VI" for "mahalanobis", or keyword
        arguments for a function.
    n_jobs : int, default=None
        The number of threads. None follows fastml's `n_threads`; -1 means all cores.

    Attributes
    ----------
    effective_metric_ : str or callable
        The metric of the fit: "minkowski" with p=2 is "euclidean", and so on.
    effective_metric_params_ : dict
        Its parameters.
    n_samples_fit_ : int
        The number of rows seen by `fit`.
    n_features_in_ : int
        The number of columns seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    Notes
    -----
    The metric is that of the fit, but `n_neighbors` and `radius` may be changed afterwards. The
    index of a table of 16 columns or more may be built by a later query, which then takes longer.
    A search by matrix multiplication takes 4 more bytes a value while it runs, or 8 while it leaves
    out duplicate rows.

    Scikit-learn can be faster by about a quarter if each query lists hundreds of long rows within
    a radius, with their distances, or if a few hundred rows of thousands of columns query
    themselves by the cosine.

    Distances differ from scikit-learn's as follows, here and in `DBSCAN`:

    - Every `algorithm` takes every metric, and neither `p < 1` nor sparse input warns. With
      "braycurtis" every neighbour is found, where scikit-learn's ball tree can miss some.
    - Neighbours are decided by float64 differences, and a float32 matrix of distances is compared
      with the radius in float64. Minkowski powers that would overflow or underflow are rescaled.
    - A function as the metric gets float64 rows for an integer X. The name "pyfunc" raises
      InvalidParameterError: pass the function itself.
    - A `V`, `VI` or `w` that has the wrong shape or is not finite raises ValueError, and so does a
      `V` that is not positive.
    - In a sparse matrix of distances, entries that are stored twice are added, and unsorted ones
      give no warning.

    `fit` copies X, unless it is a dense precomputed matrix. `radius_neighbors` lists neighbours in
    the order of the rows. Unlike scikit-learn's, `effective_metric_params_` leaves out a "w" of
    None.

    Examples
    --------
    >>> from fastml.neighbors import NearestNeighbors
    >>> search = NearestNeighbors(n_neighbors=2).fit([[0], [2], [4], [9]])
    >>> search.kneighbors([[3]])
    (array([[1., 1.]]), array([[1, 2]]))

    References
    ----------
    J. H. Friedman, J. L. Bentley and R. A. Finkel, "An algorithm for finding best matches in
    logarithmic expected time", ACM Transactions on Mathematical Software 3(3), 1977.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricName = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Index a copy of the rows of X.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features), or a fitted search
            The rows, or their distances if `metric` is "precomputed". A dense matrix of distances
            is not copied. A fitted search with the same metric stands for its rows.
        y : ignored

        Returns
        -------
        self
        """
        if self.radius is not None:
            _checks.real("radius", self.radius, 0, ends="[]")
        self._keep_table(self._training_data(_rows_of(X), accept_sparse=SPARSE_FORMATS))
        if _is_search(X) and (theirs := _metric_of(X)) != _metric_of(self):
            raise ValueError(f"X is a search by {theirs}, and this one is by {_metric_of(self)}.")
        return self

    def radius_neighbors(
        self,
        X: Matrix | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the rows of the fit that are at most `radius` away.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_queries, n_features), default=None
            As for `kneighbors`.
        radius : float, default=None
            None means the estimator's `radius`.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Put the nearest first. Otherwise, and at equal distances, earlier rows come first.

        Returns
        -------
        distances : ndarray of shape (n_queries,)
            An array for each query. Only if `return_distance`.
        indices : ndarray of shape (n_queries,)
            An array for each query.
        """
        if sort_results and not return_distance:
            raise ValueError("sort_results needs return_distance=True.")
        indptr, rows, distances = self._within(X, radius, return_distance, sort_results)
        lists = _ragged(rows, indptr)
        return (_ragged(distances, indptr), lists) if return_distance else lists

    def radius_neighbors_graph(
        self,
        X: Matrix | None = None,
        radius: float | None = None,
        mode: Mode = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return the result of `radius_neighbors` as a sparse graph.

        Parameters
        ----------
        X, radius
            As for `radius_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances. A distance of zero is stored.
        sort_results : bool, default=False
            In "distance" mode, store each query's nearest rows first.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
        """
        with_distances = _checks.choice("mode", mode, MODES) == "distance"
        return self._graph(
            mode, *self._within(X, radius, with_distances, with_distances and sort_results)
        )

    def _within(
        self, X: Matrix | None, radius: float | None, with_distances: bool, by_distance: bool
    ) -> Neighborhoods:
        queries, radius = self._queries(X), self.radius if radius is None else radius
        if np.ndim(radius):
            raise UnsupportedOptionError("radius must be one number, not one for each query.")
        with threads_for(self.n_jobs):
            index: NeighborIndex = self._index()
            return index.within(queries, radius, distances=with_distances, by_distance=by_distance)


def kneighbors_graph(
    X: Matrix,
    n_neighbors: int,
    *,
    mode: Mode = "connectivity",
    include_self: bool | Literal["auto"] = False,
    **search: Any,
) -> Any:
    """Build the graph that joins each row of X to its nearest rows.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features), or a fitted search
        As for `NearestNeighbors.fit`.
    n_neighbors : int
        The number of neighbours of each row.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether the entries are ones or distances.
    include_self : bool or "auto", default=False
        Whether a row can be its own neighbour. "auto" means True in "connectivity" mode only.
    **search
        Other parameters of `NearestNeighbors`.

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)
    """
    model, X = NearestNeighbors(n_neighbors=n_neighbors, **search).fit(X), _rows_of(X)
    return model.kneighbors_graph(X if _includes(include_self, mode) else None, mode=mode)


def radius_neighbors_graph(
    X: Matrix,
    radius: float,
    *,
    mode: Mode = "connectivity",
    include_self: bool | Literal["auto"] = False,
    **search: Any,
) -> Any:
    """Build the graph that joins each row of X to the rows within a radius.

    Parameters
    ----------
    X, mode, include_self, **search
        As for `kneighbors_graph`.
    radius : float
        The largest distance of a neighbour.

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)
    """
    model, X = NearestNeighbors(radius=radius, **search).fit(X), _rows_of(X)
    return model.radius_neighbors_graph(X if _includes(include_self, mode) else None, mode=mode)


def _is_search(X: Any) -> bool:
    return isinstance(X, NeighborsBase) and "_fit_X" in vars(X)


def _rows_of(X: Any) -> Matrix:
    return X._fit_X if _is_search(X) else X


def _metric_of(search: Any) -> str:
    return f"{search.effective_metric_!r} {search.effective_metric_params_ or ''}".strip()


def _includes(include_self: object, mode: Mode) -> bool:
    if include_self == "auto":
        return mode == "connectivity"
    return _checks.boolean("include_self", include_self)


def _ragged(values: Array, indptr: Array) -> Array:
    """Split `values` at `indptr` into an object array of arrays."""
    parts = (values[start:stop] for start, stop in pairwise(indptr.tolist()))
    return np.fromiter(parts, object, len(indptr) - 1)
