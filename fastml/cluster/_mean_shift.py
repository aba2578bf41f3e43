"""The MeanShift estimator, and its choice of a bandwidth."""

from typing import Any, Self

from sklearn.base import ClusterMixin

from fastml import _checks
from fastml._base.estimator import atomic, threads_for
from fastml._base.inputs import naming_columns, table_values
from fastml._typing import Array, Matrix, Seed
from fastml.neighbors._indexed import Indexed, check_integers
from fastml.solvers.mean_shift import NO_CLUSTER, fit_mean_shift, mean_radius
from fastml.solvers.neighbors import NeighborIndex


class MeanShift(ClusterMixin, Indexed):
    """Clustering about the modes of the density, found by mean shift with a flat kernel.

    Parameters
    ----------
    bandwidth : float, default=None
        The radius within which rows are averaged. None takes `estimate_bandwidth(X)`, whose time
        is quadratic in the rows.
    seeds : array of shape (n_seeds, n_features), default=None
        The starting points. None starts at every row, or with `bin_seeding` at every bin. A seed
        with no row within `bandwidth` is dropped.
    bin_seeding : bool, default=False
        Without `seeds`, start from the points of a grid of side `bandwidth` that have rows nearby.
    min_bin_freq : int, default=1
        A point of that grid is a seed if it is the nearest to at least this many rows.
    cluster_all : bool, default=True
        If False, a row farther than `bandwidth` from every centre is labelled -1.
    n_jobs : int, default=None
        The number of threads. None follows fastml's `n_threads`; -1 means all cores.
    max_iter : int, default=300
        The most steps after a seed's first. A seed stops once a step is at most a thousandth of
        `bandwidth`, and one that is still moving at the limit causes a ConvergenceWarning.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features), in the dtype of X
        The one with the most rows within the bandwidth comes first.
    labels_ : ndarray of shape (n_samples,)
        The nearest centre of each row; of equally near ones, the first.
    bandwidth_ : float
        The bandwidth that was used.
    n_iter_ : int
        The most steps that a seed took before its last.
    n_features_in_ : int
        The number of columns seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all strings.

    Notes
    -----
    Distances and means are computed in float64, so float32 rows and rows far from the origin lose
    no accuracy.

    Examples
    --------
    >>> from fastml.cluster import MeanShift
    >>> MeanShift(bandwidth=3).fit([[0], [1], [2], [10], [12]]).cluster_centers_
    array([[ 1.],
           [11.]])

    References
    ----------
    D. Comaniciu and P. Meer, "Mean shift: a robust approach toward feature space analysis",
    IEEE Transactions on Pattern Analysis and Machine Intelligence 24(5), 2002.
    """

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        seeds: Matrix | None = None,
        bin_seeding: bool = False,
        min_bin_freq: int = 1,
        cluster_all: bool = True,
        n_jobs: int | None = None,
        max_iter: int = 300,
    ) -> None:
        self.bandwidth = bandwidth
        self.seeds = seeds
        self.bin_seeding = bin_seeding
        self.min_bin_freq = min_bin_freq
        self.cluster_all = cluster_all
        self.n_jobs = n_jobs
        self.max_iter = max_iter

    @atomic
    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows, which must be dense.
        y : ignored

        Returns
        -------
        self
        """
        with threads_for(self.n_jobs):
            self.cluster_centers_, self.labels_, self.bandwidth_, self.n_iter_ = fit_mean_shift(
                self._training_data(X),
                self.bandwidth,
                seeds=None if self.seeds is None else table_values(self.seeds),
                bin_seeding=self.bin_seeding,
                min_bin_freq=self.min_bin_freq,
                cluster_all=self.cluster_all,
                max_iter=self.max_iter,
            )
            self._forget_index()
            self._index()
        return self

    def predict(self, X: Matrix) -> Array:
        """Give each row its nearest centre, however far away that is.

        Parameters
        ----------
        X : array of shape (n_queries, n_features)
            The new rows.

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        X = self._new_data(X)
        with threads_for(self.n_jobs):
            index: NeighborIndex = self._index()
            return index.nearest(X, 1).rows[:, 0]

    def _index_sources(self) -> tuple[Any, ...]:
        return (self.cluster_centers_,)

    def _build_index(self) -> NeighborIndex:
        return NeighborIndex(self.cluster_centers_)

    def _check_state(self) -> None:
        _checks.array("cluster_centers_", self.cluster_centers_, (None, self.n_features_in_))
        check_integers("labels_", self.labels_, (None,), NO_CLUSTER, len(self.cluster_centers_))
        _checks.real("bandwidth_", self.bandwidth_, 0)
        _checks.integer("n_iter_", self.n_iter_, 0)
        super()._check_state()


@naming_columns
def estimate_bandwidth(
    X: Matrix,
    *,
    quantile: float = 0.3,
    n_samples: int | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
) -> float:
    """Estimate a bandwidth as the mean radius around a row that holds a fraction of all rows.

    So that a fill value does not decide the mean, radii above a wide gap are left out. The gap is
    a factor of 100 from one radius to the next if at most a tenth of the rows lie above it, and a
    factor of 10,000 if up to half do.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The rows, which must be dense.
    quantile : float, default=0.3
        That fraction, from 0 to 1.
    n_samples : int, default=None
        Use only so many rows, drawn at random. The time is quadratic in their number.
    random_state : int, RandomState or None, default=0
        The seed of that draw.
    n_jobs : int, default=None
        The number of threads, as for `MeanShift`.

    Returns
    -------
    float
    """
    with threads_for(n_jobs):
        return mean_radius(table_values(X), quantile, n_samples, random_state)
