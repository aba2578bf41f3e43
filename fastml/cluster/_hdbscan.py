"""The HDBSCAN estimator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.estimator import atomic, threads_for
from fastml._layouts.hdbscan import MISSING, NOISE
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.neighbors._indexed import Indexed, check_integers, check_route
from fastml.solvers.hdbscan import (
    checked_linkage,
    cluster_centroids,
    cluster_medoids,
    cut_linkage,
    fit_hdbscan,
    hdbscan_predictor,
)

CENTRES = None, "centroid", "medoid", "both"


class HDBSCAN(ClusterMixin, Indexed):
    """Density-based clustering that finds each cluster's own density, exactly, in linear memory.

    Parameters
    ----------
    min_cluster_size : int, default=5
        The fewest rows that count as a cluster. At least 2.
    min_samples : int, default=None
        A row's core distance is that to its `min_samples`-th nearest row, itself being the first.
        A larger value makes more rows noise. None means `min_cluster_size`.
    cluster_selection_epsilon : float, default=0.0
        Clusters that split at a smaller distance are kept together.
    max_cluster_size : int, default=None
        The most rows of a cluster that "eom" may choose. As in scikit-learn, it limits neither
        "leaf" nor the clusters that `cluster_selection_epsilon` keeps together.
    metric : str or callable, default="euclidean"
        As for `DBSCAN`. With "precomputed", X is a symmetric matrix of distances. A dense one may
        hold infinity. In a sparse one only stored entries count, and they must link all rows.
    metric_params : dict, default=None
        "p" and "w" for "minkowski", "V" for "seuclidean", "VI" for "mahalanobis", or keyword
        arguments for a function.
    alpha : float, default=1.0
        The distance between two rows is divided by this before it is compared with their core
        distances, as in robust single linkage.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted for compatibility. The route follows from the data and does not change the labels.
    leaf_size : int, default=40
        Accepted for compatibility, like `algorithm`.
    n_jobs : int, default=None
        The number of threads. None follows fastml's `n_threads`; -1 means all cores.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        "eom" (excess of mass) chooses the most stable clusters, and "leaf" the finest.
    allow_single_cluster : bool, default=False
        Whether all rows that are not noise may form one cluster.
    store_centers : {"centroid", "medoid", "both"}, default=None
        The centres to compute. It must be None if `metric` is "precomputed".
    copy : bool, default=True
        Accepted for compatibility. X is never changed.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster; or -1 for noise, -3 for a row with a NaN, and -2 for any other row with
        an infinity. Rows of those last two kinds take no part in the fit.
    probabilities_ : ndarray of shape (n_samples,)
        The density at which each row leaves its cluster, as a fraction of the density at which
        that cluster splits or vanishes. It is 0 for the labels -1 and -2, and NaN for -3.
    centroids_ : ndarray of shape (n_clusters, n_features)
        Each cluster's mean, weighted by `probabilities_`. Only if `store_centers` asks for it.
    medoids_ : ndarray of shape (n_clusters, n_features)
        Each cluster's row with the lowest such mean of distances. Only if asked for.
    n_features_in_ : int
        The number of columns seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    Notes
    -----
    The model keeps a copy of X for `predict`, unless `metric` is "precomputed". Differences from
    scikit-learn:

    - Merges at the same mutual reachability distance are made in the order of the rows' own
      distances, and then of their numbers. Scikit-learn leaves that order to an unstable sort, so a
      row between two clusters, or a cluster of about `min_cluster_size`, can fall the other way.
    - `alpha` has the same meaning for every metric and algorithm. Scikit-learn's "brute" divides
      the core distances by it too.
    - In a sparse precomputed matrix, a row is its own first neighbour even if that is not stored.

    Examples
    --------
    >>> from fastml.cluster import HDBSCAN
    >>> X = [[0], [1], [2], [20], [24], [28], [100]]
    >>> model = HDBSCAN(min_cluster_size=3, min_samples=2).fit(X)
    >>> model.labels_
    array([ 0,  0,  0,  1,  1,  1, -1])
    >>> model.predict([[30], [60]])
    array([ 1, -1])

    References
    ----------
    R. Campello, D. Moulavi and J. Sander, "Density-based clustering based on hierarchical density
    estimates", PAKDD, 2013.
    """

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: str | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy

    @atomic
    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows, or their distances if `metric` is "precomputed".
        y : ignored

        Returns
        -------
        self
        """
        check_route(self.algorithm, self.leaf_size)
        _checks.boolean("copy", self.copy)
        centres = _checks.choice("store_centers", self.store_centers, CENTRES)
        if centres is not None and self.metric == "precomputed":
            raise InvalidParameterError(
                "Cannot store centers when using a precomputed distance matrix."
            )
        with threads_for(self.n_jobs):
            X = self._training_data(X, accept_sparse=["csr"])
            found = fit_hdbscan(
                X,
                self.min_cluster_size,
                min_samples=self.min_samples,
                alpha=self.alpha,
                metric=self.metric,
                metric_params=self.metric_params,
                max_cluster_size=self.max_cluster_size,
                cluster_selection_method=self.cluster_selection_method,
                cluster_selection_epsilon=self.cluster_selection_epsilon,
                allow_single_cluster=self.allow_single_cluster,
            )
            self.labels_, self.probabilities_, self._single_linkage_tree_, self._radii = found
            self._rows = None if self.metric == "precomputed" else X.copy()
            for name in "centroids_", "medoids_":
                self.__dict__.pop(name, None)
            members = X, found.labels, found.probabilities
            if centres in ("centroid", "both"):
                self.centroids_ = cluster_centroids(*members)
            if centres in ("medoid", "both"):
                self.medoids_ = cluster_medoids(*members, self.metric, self.metric_params)
        self._forget_index()  # most fits never predict, so the first prediction builds it
        return self

    def fit_predict(self, X: Matrix, y: Any = None) -> Array:
        """Cluster the rows of X, and return `labels_`.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.fit(X).labels_

    def predict(self, X: Matrix) -> Array:
        """Give each row the label of its nearest row of the fit, or -1 if that is too far.

        Too far means beyond the distance at which that row's cluster became separate, times
        `alpha`. New rows do not change the clusters. Those with NaN or infinity get -3 or -2.

        For the rows of the fit this returns `labels_`, except that identical rows all get the label
        of the first, and a row of zeros under "cosine" is not near itself. The first call indexes
        the rows of the fit. That index is not stored.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_queries, n_features)
            The rows; or, if `metric` is "precomputed", their distances to the rows of the fit.

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        X = self._new_data(X, accept_sparse=["csr"])
        with threads_for(self.n_jobs):
            return np.asarray(self._index()(X))

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """Return the clusters of DBSCAN's core points at one distance, without another fit.

        Parameters
        ----------
        cut_distance : float
            Rows are linked if their mutual reachability distance is below this.
        min_cluster_size : int, default=5
            The rows of a smaller cluster are noise.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels as in `labels_`. Clusters are numbered in the order of their first rows.
        """
        check_is_fitted(self)
        labels = cut_linkage(self._single_linkage_tree_, cut_distance, min_cluster_size)
        is_faulty = self.labels_ < NOISE
        labels[is_faulty] = NOISE  # with a size of 1, each was a cluster
        numbers = np.unique(np.append(labels, NOISE), return_inverse=True)[1][:-1] + NOISE
        return np.where(is_faulty, self.labels_, numbers)

    def _index_sources(self) -> tuple[Any, ...]:
        return self._rows, self.labels_, self._radii, self.alpha, self.metric, self.metric_params

    def _build_index(self) -> Callable[[Matrix], Array]:
        return hdbscan_predictor(
            self._rows,
            self.labels_,
            self._radii,
            alpha=self.alpha,
            metric=self.metric,
            metric_params=self.metric_params,
        )

    def _check_state(self) -> None:
        n, n_clusters = len(checked_linkage(self._single_linkage_tree_)) + 1, len(self._radii)
        labels = check_integers("labels_", self.labels_, (n,), MISSING, n_clusters)
        _checks.array("probabilities_", np.where(labels == MISSING, 0, self.probabilities_), (n,))
        if self.n_features_in_ != (n if self._rows is None else self._rows.shape[1]):
            raise ValueError("The rows of the fit must have n_features_in_ columns.")
        for name in vars(self).keys() & {"centroids_", "medoids_"}:
            _checks.array(name, getattr(self, name), (n_clusters, self.n_features_in_))
        super()._check_state()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric != "precomputed"
        tags.input_tags.sparse = True
        return tags
