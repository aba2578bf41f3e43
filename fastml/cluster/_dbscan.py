"""The DBSCAN estimator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClusterMixin

from fastml._base.estimator import atomic, threads_for
from fastml._layouts.dbscan import NOISE
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array, Matrix
from fastml.neighbors._indexed import SPARSE_FORMATS, Indexed, check_integers, check_route
from fastml.solvers.dbscan import dbscan_predictor, fit_dbscan

TASK_VALUES = 1 << 17  # the values of core points that one task copies


class DBSCAN(ClusterMixin, Indexed):
    """Density-based clustering, with scikit-learn's labels, in memory linear in the rows.

    Parameters
    ----------
    eps : float, default=0.5
        Two rows are neighbours if their distance is at most this. See `suggest_eps`.
    min_samples : int, default=5
        The number (or total weight) of neighbours, itself included, that makes a row a core point.
    metric : str or callable, default="euclidean"
        "euclidean", "manhattan", "chebyshev", "minkowski", "cosine" and "haversine" (latitude and
        longitude in radians) are searched through an index. With "precomputed", X is a square
        matrix of distances; if it is sparse, only stored entries can be neighbours. Scikit-learn's
        other names, and functions of two rows, are measured pair by pair, and so is "minkowski"
        with weights. Those names and weights need dense rows.
        Precomputed distances need not be symmetric: each row lists its own neighbours. In a sparse
        matrix, a row is its own neighbour unless the diagonal stores a distance above `eps`.
    metric_params : dict, default=None
        "p" and "w" for "minkowski", "V" for "seuclidean", "VI" for "mahalanobis", or keyword
        arguments for a function.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted for compatibility. The route follows from the data and does not change the labels.
    leaf_size : int, default=30
        Accepted for compatibility, like `algorithm`.
    p : float, default=None
        The power of the "minkowski" metric. None means 2.
    n_jobs : int, default=None
        The number of threads. None follows fastml's `n_threads`; -1 means all cores.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster, or -1 for noise. Clusters are numbered in the order of their first core
        points, and a border point joins the lowest-numbered cluster that it can.
    core_sample_indices_ : ndarray of shape (n_core_samples,)
        The core points, in ascending order.
    components_ : array or sparse matrix of shape (n_core_samples, n_features)
        A copy of those rows of X.
    n_features_in_ : int
        The number of columns seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    Notes
    -----
    Dense floats are read in C or Fortran order, and a strided view is first copied. Integers are
    converted to float32 if none exceeds 2^24, and other types to float64. A sparse X is first
    converted unless it is CSR of floats with sorted indices.

    The notes of `fastml.neighbors.NearestNeighbors` on distances apply here too. Other differences
    from scikit-learn:

    - A cosine or haversine distance within rounding of `eps` counts as inside.
    - A row of weight zero starts no cluster and links no two. It is in `core_sample_indices_` only
      if it lies in a cluster.
    - Weights that sum to within a relative 1e-12 of `min_samples` are enough, so that the order of
      addition does not matter.
    - A row of zeros under "cosine" is always its own neighbour, although `predict` can call it
      noise. So is a row whose distance to itself is not zero under "correlation", "dice",
      "sokalsneath" or "russellrao". In scikit-learn that depends on the shape of X.

    Examples
    --------
    >>> from fastml.cluster import DBSCAN
    >>> model = DBSCAN(eps=1.5, min_samples=2).fit([[0], [1], [10], [11], [50]])
    >>> model.labels_
    array([ 0,  0,  1,  1, -1])
    >>> model.predict([[12], [30]])
    array([ 1, -1])

    References
    ----------
    M. Ester, H.-P. Kriegel, J. Sander and X. Xu, "A density-based algorithm for discovering
    clusters in large spatial databases with noise", KDD, 1996.
    """

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: str | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows, or their distances if `metric` is "precomputed".
        y : ignored
        sample_weight : array of shape (n_samples,), default=None
            What each row counts for towards `min_samples`. A row of weight zero is labelled, but
            changes no other label. A negative weight can keep its neighbours from being core.
            A sum of weights within a relative 1e-12 of `min_samples` counts as reaching it.

        Returns
        -------
        self
        """
        check_route(self.algorithm, self.leaf_size)
        with threads_for(self.n_jobs):
            X = self._training_data(X, accept_sparse=SPARSE_FORMATS, dtype="numeric")
            self.labels_, core, self._core_labels = fit_dbscan(
                X,
                self.eps,
                min_samples=self.min_samples,
                metric=self.metric,
                p=self.p,
                metric_params=self.metric_params,
                sample_weight=sample_weight,
            )
            self.core_sample_indices_, self.components_ = core, _rows(X, core)
        self._forget_index()  # most fits never predict, so the first prediction builds it
        return self

    def fit_predict(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster the rows of X, and return `labels_`.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Matrix) -> Array:
        """Give each row the lowest-numbered cluster that has a core point within eps, or else -1.

        New rows do not change the clusters. For the rows of the fit, this returns `labels_`, unless
        the metric does not put a row near a copy of itself: under "cosine" with eps below 1, a row
        of zeros is always noise. A precomputed matrix must also be symmetric and store its
        diagonal.

        The first call indexes the core points, and later calls from any thread use that index. It
        is not stored: loading a model checks its state and builds the index again.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_queries, n_features)
            The rows; or, if `metric` is "precomputed", their distances to the rows of the fit.

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        X = self._new_rows(X, self.metric)
        with threads_for(self.n_jobs):
            return np.asarray(self._index()(X))

    def _index_sources(self) -> tuple[Any, ...]:
        fitted = self.components_, self.core_sample_indices_, self._core_labels
        return *fitted, self.eps, self.metric, self.p, self.metric_params

    def _build_index(self) -> Callable[[Matrix], Array]:
        labels = self._core_labels
        if self.metric == "precomputed":
            labels = np.full(self.n_features_in_, NOISE)
            labels[self.core_sample_indices_] = self._core_labels
        neighbourhood = self.eps, self.metric, self.p, self.metric_params
        return dbscan_predictor(self.components_, labels, *neighbourhood)

    def _check_state(self) -> None:
        labels = check_integers("labels_", self.labels_, (None,), NOISE, len(self.labels_))
        core = check_integers(
            "core_sample_indices_", self.core_sample_indices_, (None,), 0, len(labels)
        )
        clusters = check_integers(
            "The core labels", self._core_labels, core.shape, NOISE, len(labels)
        )
        if self.components_.shape != (len(core), self.n_features_in_):
            raise ValueError("components_ must have a row for each core point.")
        if not ((clusters == labels[core]) | (clusters == NOISE)).all():
            raise ValueError("labels_ disagree with the clusters of the core points.")
        super()._check_state()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        tags.input_tags.sparse = True
        return tags


def dbscan(
    X: Matrix,
    eps: float = 0.5,
    *,
    metric: Any = "minkowski",
    sample_weight: Any = None,
    **rest: Any,
) -> tuple[Array, Array]:
    """Cluster the rows of X with `DBSCAN`, as scikit-learn's function of this name does.

    Parameters
    ----------
    X, sample_weight
        As for `DBSCAN.fit`.
    eps, metric, **rest
        The parameters of `DBSCAN`. The default metric here is "minkowski".

    Returns
    -------
    core_sample_indices : ndarray of shape (n_core_samples,)
        The core points, in ascending order.
    labels : ndarray of shape (n_samples,)
        Each row's cluster, or -1 for noise.
    """
    model = DBSCAN(eps, metric=metric, **rest).fit(X, sample_weight=sample_weight)
    return model.core_sample_indices_, model.labels_


def _rows(X: Matrix, chosen: Array) -> Matrix:
    if not len(chosen):
        return np.empty((0, X.shape[1]), X.dtype)
    if sparse.issparse(X):
        return X.tocsr()[chosen]
    if not X.flags.c_contiguous:
        return X[chosen]  # `take` would copy all
    rows = np.empty((len(chosen), X.shape[1]), X.dtype)
    parts = spans(len(chosen), TASK_VALUES // X.shape[1] + 1)
    # In its default mode, `take` would write to a buffer first.
    run_tasks(lambda part: X.take(chosen[part], 0, rows[part], mode="clip"), parts)
    return rows
