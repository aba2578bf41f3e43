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

STARTS_WITHOUT_PLUSPLUS = 10  # what n_init="auto" means for a start that is a matter of luck


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """k-means clustering by Lloyd's algorithm, on dense or sparse rows, in memory or outside it.

    Parameters
    ----------
    n_clusters : int, default=8
    init : "k-means++", "random", array of shape (n_clusters, n_features) or callable
        The starting centres. A callable gets `(X, n_clusters, random_state=...)` and returns them.
    n_init : "auto" or int, default="auto"
        How many starts are tried; the lowest inertia wins. "auto" is 10 for "random" and for a
        callable, and otherwise 1.
    max_iter : int, default=300
        A run that reaches it before converging issues a ConvergenceWarning.
    tol : float, default=1e-4
        A run ends when the squared moves of the centres sum to at most `tol` times the mean
        variance of the columns, or when no row changes cluster.
    verbose : int, default=0
        Show a progress bar.
    random_state : int, RandomState or None, default=None
    copy_x : bool, default=True
        Has no effect: X is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both name routes to the same answer, and fastml takes its own.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features), in the dtype of X
    labels_ : ndarray of shape (n_samples,)
        The nearest centre of each row; of equally near ones, the first. After a fit of a Dask array
        it is lazy, and is not stored with the model.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    cluster_weights_ : ndarray of shape (n_clusters,)
        The weight of the rows in each cluster: without sample weights, their number.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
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
        """Find the clusters of X. A weight of k counts as k copies of a row; `y` is not used."""
        _checks.boolean("copy_x", self.copy_x)
        _checks.choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        result = fit_kmeans(
            self._training_data(X, accept_sparse=["csr", "csc"]),
            self.n_clusters,
            sample_weight=sample_weight,
            init=table_values(self.init) if is_frame(self.init) else self.init,
            n_init=self._starts(),
            max_iter=self.max_iter,
            tol=self.tol,
            random_state=self.random_state,
            verbose=self.verbose,
        )
        return self._keep(result)

    @atomic
    def partial_fit(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of a stream. The first batch is fitted as by `fit`.

        After that each row joins its nearest centre, which becomes the mean of all rows that ever
        joined it. `labels_` and `inertia_` describe the last batch; `n_iter_` grows by one.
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
        return self._keep(update_kmeans(X, *state, sample_weight)._replace(n_iter=self.n_iter_ + 1))

    def fit_predict(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return the distance from each row to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @rowwise
    def predict(self, X: Matrix) -> Array:
        """The nearest centre of each row."""
        return nearest_centres(self._new_data(X, accept_sparse=True), self.cluster_centers_)

    @rowwise
    def transform(self, X: Matrix) -> Array:
        """The distance from each row to each centre."""
        return centre_distances(self._new_data(X, accept_sparse=True), self.cluster_centers_)

    def score(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances from the rows to their nearest centres."""
        X = self._new_data(X, accept_sparse=True)
        return -kmeans_inertia(X, self.cluster_centers_, sample_weight)

    def _starts(self) -> int:
        if not isinstance(self.n_init, str):
            return self.n_init
        _checks.choice("n_init, if not an integer,", self.n_init, ("auto",))
        by_luck = callable(self.init) or (isinstance(self.init, str) and self.init == "random")
        return STARTS_WITHOUT_PLUSPLUS if by_luck else 1

    def _keep(self, result: KMeansResult) -> Self:
        self.cluster_centers_: Array = result.centres
        self.cluster_weights_: Array = result.cluster_weights
        self._offsets: Array = result.offsets
        self.labels_: Array = result.labels
        self.inertia_: float = result.inertia
        self.n_iter_: int = result.n_iter
        return self

    def _stored_state(self) -> dict[str, Any]:
        """Lazy labels would take the whole table along."""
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
    """Fit `KMeans(n_clusters, **options)` to X.

    Returns
    -------
    centres, labels, inertia
        Its `cluster_centers_`, `labels_` and `inertia_`.
    n_iter : int
        Only with `return_n_iter`.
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
    """Choose the rows that `KMeans` would start from.

    Parameters
    ----------
    X : array, memory map, Dask array or sparse matrix of shape (n_samples, n_features)
    n_clusters : int
    sample_weight : array of shape (n_samples,), optional
    x_squared_norms : array of shape (n_samples,), optional
        Has no effect: distances are taken from differences.
    random_state : int, RandomState or None, default=None
    n_local_trials : int, optional
        Each row is the best of so many draws: by default 2 + log(n_clusters).

    Returns
    -------
    centres : ndarray of shape (n_clusters, n_features)
    indices : ndarray of shape (n_clusters,)
        Their places in X.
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
