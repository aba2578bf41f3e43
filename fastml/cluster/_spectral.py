"""The SpectralClustering estimator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels
from sklearn.utils import Tags

from fastml import _checks
from fastml._base.estimator import Estimator, atomic, threads_for
from fastml._typing import Matrix, Seed
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError
from fastml.neighbors import kneighbors_graph
from fastml.neighbors._indexed import check_integers
from fastml.solvers.spectral import check_dense_graph, fit_spectral, rbf_affinity

# The affinities that are graphs of nearest rows, and the metric of each.
GRAPHS = {"nearest_neighbors": "euclidean", "precomputed_nearest_neighbors": "precomputed"}
PRECOMPUTED = ("precomputed", "precomputed_nearest_neighbors")


class SpectralClustering(ClusterMixin, Estimator):
    """Clustering by the lowest eigenvectors of the normalised Laplacian of a graph of the rows.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    eigen_solver : {"arpack", "lobpcg", "amg"} or None, default=None
        Accepted for compatibility. The route follows from the graph.
    n_components : int, default=None
        The number of eigenvectors. None means `n_clusters`.
    random_state : int, RandomState or None, default=None
        The seed of the eigensolver's starting vector and of the assignment of labels.
    n_init : int, default=10
        The number of starts of k-means.
    gamma : float, default=1.0
        The coefficient of the "rbf", "poly", "sigmoid", "laplacian" and "chi2" kernels.
    affinity : str or callable, default="rbf"
        "rbf" is exp(-gamma |a - b|^2) for every pair of rows. "nearest_neighbors" is 1 between
        rows that are each among the other's nearest, and 1/2 if only one is. With
        "precomputed_nearest_neighbors", that graph is made from a matrix X of distances. With
        "precomputed", X holds the affinities, dense or sparse; if it is not symmetric, it is
        averaged with its transpose, with a warning. Any other name or function is passed to
        scikit-learn's `pairwise_kernels`. No affinity may be negative, and the diagonal is unused.
    n_neighbors : int, default=10
        The number of neighbours in the two graphs of nearest rows, the row itself included.
    eigen_tol : "auto" or float, default="auto"
        The relative tolerance of the eigenpairs. "auto" and 0 ask for full precision.
    assign_labels : {"kmeans", "discretize", "cluster_qr"}, default="kmeans"
        How the eigenvectors become labels: by k-means, by Yu and Shi's rotation, or by a pivoted QR
        decomposition, which draws nothing at random. The last two make a cluster for each
        eigenvector.
    degree : float, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=1
        The constant term of the "poly" and "sigmoid" kernels.
    kernel_params : dict, default=None
        Keyword arguments for a callable `affinity`.
    n_jobs : int, default=None
        The number of threads, BLAS's apart. None follows fastml's `n_threads`; -1 means all cores.
    verbose : bool, default=False
        Show the progress of k-means.

    Attributes
    ----------
    affinity_matrix_ : array or sparse matrix of shape (n_samples, n_samples)
        The graph that was clustered.
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row.
    n_features_in_ : int
        The number of columns seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    Notes
    -----
    Differences from scikit-learn:

    - "amg" needs no PyAMG, and "rbf" stays accurate far from the origin.
    - If the graph has more components than `n_components`, the largest get the eigenvectors.
      scikit-learn leaves that choice to rounding.
    - A square X that is not precomputed gives no warning.

    Examples
    --------
    >>> from fastml.cluster import SpectralClustering
    >>> model = SpectralClustering(2, assign_labels="cluster_qr").fit([[0], [1], [2], [5], [6]])
    >>> (model.labels_ == model.labels_[0]).tolist()
    [True, True, True, False, False]

    References
    ----------
    J. Shi and J. Malik, "Normalized cuts and image segmentation", IEEE Transactions on
    Pattern Analysis and Machine Intelligence 22(8), 2000.

    U. von Luxburg, "A tutorial on spectral clustering", Statistics and Computing 17(4),
    2007.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        eigen_solver: str | None = None,
        n_components: int | None = None,
        random_state: Seed = None,
        n_init: int = 10,
        gamma: float = 1.0,
        affinity: str | Callable[..., float] = "rbf",
        n_neighbors: int = 10,
        eigen_tol: float | str = "auto",
        assign_labels: str = "kmeans",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.eigen_solver = eigen_solver
        self.n_components = n_components
        self.random_state = random_state
        self.n_init = n_init
        self.gamma = gamma
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.eigen_tol = eigen_tol
        self.assign_labels = assign_labels
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic
    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Cluster the rows of X, or the nodes of a precomputed graph.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows; or, for a precomputed `affinity`, a square matrix of affinities or distances.
        y : ignored

        Returns
        -------
        self
        """
        _checks.choice("eigen_solver", self.eigen_solver, ("arpack", "lobpcg", "amg", None))
        X = self._training_data(X, accept_sparse=["csr", "csc"], ensure_min_samples=2)
        X = _checks.canonical("X", X) if sparse.issparse(X) else X
        with threads_for(self.n_jobs):
            self.affinity_matrix_ = self._affinities(X)
            self.labels_ = fit_spectral(
                self.affinity_matrix_,
                self.n_clusters,
                n_components=self.n_components,
                assign_labels=self.assign_labels,
                n_init=self.n_init,
                eigen_tol=0 if self.eigen_tol == "auto" else self.eigen_tol,  # type: ignore[arg-type]
                random_state=self.random_state,
                verbose=self.verbose,
            ).labels
        return self

    def _affinities(self, X: Matrix) -> Matrix:
        n_neighbors = _checks.integer("n_neighbors", self.n_neighbors, 1)
        options = {
            "gamma": _checks.real("gamma", self.gamma, 0),
            "degree": _checks.real("degree", self.degree, 0),
            "coef0": _checks.real("coef0", self.coef0),
        }
        if not isinstance(self.kernel_params, dict | None):
            raise InvalidParameterError(
                f"kernel_params must be a dict; got {self.kernel_params!r}."
            )
        if callable(self.affinity):
            options = self.kernel_params or {}
        else:
            _checks.choice("affinity", self.affinity, [*GRAPHS, "precomputed", *kernel_metrics()])
            if self.kernel_params:
                raise UnsupportedOptionError("kernel_params are only for a callable affinity.")
            if self.affinity == "precomputed":
                return X
            if self.affinity == "rbf":
                return rbf_affinity(X, self.gamma)
            if metric := GRAPHS.get(self.affinity):
                nearest = kneighbors_graph(X, n_neighbors, include_self=True, metric=metric)
                return (nearest + nearest.T) / 2
        check_dense_graph(X.shape[0])
        return pairwise_kernels(
            X.astype(np.float64), metric=self.affinity, filter_params=True, **options
        )

    def _check_state(self) -> None:
        n, graph = len(self.labels_), self.affinity_matrix_
        check_integers("labels_", self.labels_, (n,), 0, n)
        checked = _checks.compressed if sparse.issparse(graph) else _checks.matrix
        if checked("affinity_matrix_", graph).shape != (n, n):
            raise ValueError("affinity_matrix_ must have a row and a column for each label.")
        self._stored_columns("labels_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.affinity in PRECOMPUTED
        tags.input_tags.sparse = True
        return tags
