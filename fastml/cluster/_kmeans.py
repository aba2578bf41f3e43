"""The KMeans estimator, and k-means and its seeding as functions."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags

from fastml import _checks
from fastml._base.blockwise import rowwise
from fastml._base.estimator import Estimator, atomic
from fastml._base.inputs import naming_columns, table_values
from fastml._base.inputs.frames import is_frame
from fastml._runtime.memory import is_lazy
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.kmeans import (
    KMeansResult,
    centre_distances,
    fit_kmeans,
    kmeans_inertia,
    nearest_centres,
    seed_kmeans,
    update_kmeans,
)

AUTO_RANDOM_STARTS = 10  # what n_init="auto" means for a random or callable `init`


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """k-means clustering by Lloyd's algorithm, on dense or sparse rows, in memory or outside it.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centres.
    init : "k-means++", "random", array of shape (n_clusters, n_features) or callable
        The starting centres. A callable gets `(X, n_clusters, random_state=...)` and returns them.
    n_init : "auto" or int, default="auto"
        The number of runs. The one with the lowest inertia is kept. "auto" is 10 for "random" and
        for a callable, and otherwise 1.
    max_iter : int, default=300
        A run that reaches this many iterations before converging issues a ConvergenceWarning.
    tol : float, default=1e-4
        A run ends when no row changes cluster, or when the squared shifts of the centres sum to at
        most `tol` times the mean variance of the columns. One huge value can inflate that variance.
        So if a further step would remove more than 10 `tol` of the inertia, the run continues with
        the variance within the clusters, provided that this is under half of the variance used so
        far. `tol` ends no run while a cluster is empty and a centre still moves.
    verbose : int, default=0
        Above zero, each run shows a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the choice of starting centres.
    copy_x : bool, default=True
        Has no effect, because X is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect. Both algorithms give the same answer, which fastml reaches by Yinyang bounds.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres, in the dtype of X.
    labels_ : ndarray of shape (n_samples,)
        The nearest centre of each row. A tie goes to the first. After a fit of a Dask array it is
        lazy, and is not stored with the model.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    cluster_weights_ : ndarray of shape (n_clusters,)
        The total weight of the rows in each cluster. Without sample weights, it is their number.
    n_iter_ : int
        The number of iterations in the best run.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of X, if it had names that are all strings.

    Notes
    -----
    Differences from scikit-learn:

    - The variance that scales `tol` is weighted by `sample_weight`.
    - An empty cluster takes the farthest row with all its copies. No fit stops on an iteration that
      refilled a cluster.
    - A callable `init` gets the rows as they are: they are not centred, and a CSC matrix stays CSC.
    - Values beyond about 1e150, or all below 1e-135, raise ValueError, because their squares
      overflow or underflow.
    - `transform` returns the dtype of X.

    References
    ----------
    S. P. Lloyd, "Least squares quantization in PCM", IEEE Transactions on Information Theory, 1982.

    D. Arthur and S. Vassilvitskii, "k-means++: the advantages of careful seeding", SODA, 2007.

    Y. Ding, Y. Zhao, X. Shen, M. Musuvathi and T. Mytkowicz, "Yinyang K-Means: a drop-in
    replacement of the classic K-Means with consistent speedup", ICML, 2015.

    Examples
    --------
    >>> from fastml.cluster import KMeans
    >>> model = KMeans(2, init=[[0.0], [5.0]]).fit([[0.0], [2.0], [10.0], [12.0]])
    >>> model.cluster_centers_.tolist()
    [[1.0], [11.0]]
    >>> model.predict([[3.0], [9.0]]).tolist()
    [0, 1]
    """

    _by_blocks = True

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm

    @atomic
    def fit(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters of X.

        Parameters
        ----------
        X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.

        Returns
        -------
        self
        """
        _checks.boolean("copy_x", self.copy_x)
        _checks.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        result = fit_kmeans(
            self._training_data(X, accept_sparse=["csr", "csc"]),
            self.n_clusters,
            sample_weight=sample_weight,
            init=table_values(self.init) if is_frame(self.init) else self.init,
            n_init=self._n_init_value(),
            max_iter=self.max_iter,
            tol=self.tol,
            random_state=self.random_state,
            verbose=self.verbose,
        )
        return self._set_result(result)

    @atomic
    def partial_fit(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of a stream. The first batch is fitted as by `fit`.

        After that each row joins its nearest centre, which becomes the mean of all rows that ever
        joined it. `labels_` and `inertia_` describe the last batch, and `n_iter_` grows by one.

        Parameters
        ----------
        X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.

        Returns
        -------
        self
        """
        if not hasattr(self, "cluster_centers_"):
            return self.fit(X, sample_weight=sample_weight)
        if self.n_clusters != len(self.cluster_centers_):
            raise ValueError(
                f"n_clusters={self.n_clusters}, but the stream began with "
                f"{len(self.cluster_centers_)} clusters. Call fit to begin again."
            )
        X = self._new_data(X, accept_sparse=True)
        state = self.cluster_centers_, self.cluster_weights_, self._offsets
        return self._set_result(
            update_kmeans(X, *state, sample_weight)._replace(n_iter=self.n_iter_ + 1)
        )

    def fit_predict(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Array:
        """Find the clusters of X, and return the label of each row.

        Parameters
        ----------
        X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Array:
        """Find the clusters of X, and return the distance from each row to each centre.

        Parameters
        ----------
        X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @rowwise
    def predict(self, X: Matrix) -> Array:
        """Return the index of each row's nearest centre.

        Parameters
        ----------
        X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        return nearest_centres(self._new_data(X, accept_sparse=True), self.cluster_centers_)

    @rowwise
    def transform(self, X: Matrix) -> Array:
        """Return the Euclidean distance from each row to each centre.

        Parameters
        ----------
        X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
        """
        return centre_distances(self._new_data(X, accept_sparse=True), self.cluster_centers_)

    def score(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative inertia of X, so that a higher score is better.

        Parameters
        ----------
        X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.

        Returns
        -------
        score : float
            Minus the weighted sum of squared distances from the rows to their nearest centres.
        """
        X = self._new_data(X, accept_sparse=True)
        return -kmeans_inertia(X, self.cluster_centers_, sample_weight)

    def _n_init_value(self) -> int:
        if not isinstance(self.n_init, str):
            return self.n_init
        _checks.choice("n_init, if not an integer,", self.n_init, ("auto",))
        is_random = callable(self.init) or (isinstance(self.init, str) and self.init == "random")
        return AUTO_RANDOM_STARTS if is_random else 1

    def _set_result(self, result: KMeansResult) -> Self:
        self.cluster_centers_: Array = result.centres
        self.cluster_weights_: Array = result.cluster_weights
        self._offsets: Array = result.offsets
        self.labels_: Array = result.labels
        self.inertia_: float = result.inertia
        self.n_iter_: int = result.n_iter
        return self

    def _stored_state(self) -> dict[str, Any]:
        """Leave out lazy labels, because storing them would store the whole table."""
        return {name: value for name, value in vars(self).items() if not is_lazy(value)}

    def _check_state(self) -> None:
        n_columns = self._stored_columns("cluster_weights_", "_offsets", "inertia_", "n_iter_")
        centres = _checks.matrix("cluster_centers_", self.cluster_centers_)
        _checks.array("cluster_centers_", centres, (None, n_columns))
        if hasattr(self, "n_iter_"):
            _checks.array("_offsets", self._offsets, centres.shape)
            weights = _checks.array("cluster_weights_", self.cluster_weights_, centres.shape[:1])
            if weights.min() < 0:
                raise ValueError("cluster_weights_ must not be negative.")
        labels = vars(self).get("labels_")
        if labels is not None and not 0 <= labels.min() <= labels.max() < len(centres):
            raise ValueError("labels_ must number the centres.")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def k_means(
    X: Matrix,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    return_n_iter: bool = False,
    **options: Any,
) -> tuple[Any, ...]:
    """Cluster the rows of X by k-means, as `KMeans` does.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
        The rows.
    n_clusters : int
        The number of centres.
    sample_weight : array-like of shape (n_samples,), optional
        A weight of k counts as k copies of the row.
    return_n_iter : bool, default=False
        Whether to return the number of iterations too.
    **options
        Any other parameters of `KMeans`.

    Returns
    -------
    centres : ndarray of shape (n_clusters, n_features)
    labels : ndarray of shape (n_samples,)
    inertia : float
    n_iter : int
        Returned only if `return_n_iter` is true.
    """
    wants_n_iter = _checks.boolean("return_n_iter", return_n_iter)
    model = KMeans(n_clusters, **options).fit(X, sample_weight=sample_weight)
    found = model.cluster_centers_, model.labels_, model.inertia_
    return (*found, model.n_iter_) if wants_n_iter else found


@naming_columns
def kmeans_plusplus(
    X: Matrix,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Seed = None,
    n_local_trials: int | None = None,
) -> tuple[Array, Array]:
    """Choose by greedy k-means++ the rows that `KMeans` would start from.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
        The rows.
    n_clusters : int
        The number of centres.
    sample_weight : array-like of shape (n_samples,), optional
        A weight of k counts as k copies of the row.
    x_squared_norms : array-like of shape (n_samples,), optional
        Has no effect, because distances are computed from differences.
    random_state : int, RandomState or None, default=None
        Seeds the choice of starting centres.
    n_local_trials : int, optional
        Each centre is the best of this many candidates. The default is 2 + int(log(n_clusters)).

    Returns
    -------
    centres : ndarray of shape (n_clusters, n_features)
        The chosen rows.
    indices : ndarray of shape (n_clusters,)
        Their indices in X.
    """
    X = table_values(X)
    if x_squared_norms is not None:
        _checks.array(
            "x_squared_norms", x_squared_norms, (None,) if is_lazy(X) else np.shape(X)[:1]
        )
    return seed_kmeans(
        X,
        n_clusters,
        sample_weight=sample_weight,
        n_trials=n_local_trials,
        random_state=random_state,
    )
