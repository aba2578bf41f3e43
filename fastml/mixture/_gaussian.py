"""The Gaussian mixture estimator."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.blockwise import rowwise
from fastml._base.estimator import Estimator, atomic
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.mixture import (
    COVARIANCE_TYPES,
    Mixture,
    MixtureResult,
    checked_mixture,
    count_parameters,
    covariance_shape,
    fit_mixture,
    fits_float32,
    mixture_imputed,
    mixture_labels,
    mixture_log_densities,
    mixture_log_likelihood,
    mixture_responsibilities,
    sample_mixture,
)


class GaussianMixture(DensityMixin, Estimator):
    """A mixture of Gaussians, fitted by expectation-maximisation (EM).

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one matrix for all, a variance for each component and column,
        or one variance for each component.
    tol : float, default=1e-3
        EM ends when the mean log-likelihood of a row changes by less than this.
    reg_covar : "auto" or float, default="auto"
        The floor that is added to every variance. A number is added as it is.

        "auto" adds 1e-6 min(v, 1) in a column of variance v. Far outliers are left out of v if they
        make up more than 99.99% of it. A constant column gets the floor of the widest column, or
        1e-6 if all are constant. In a column that varies, the floor is also at least the squared
        rounding error of the component's mean, which exceeds 1e-6 only for means beyond about 1e13.

        With 0, a singular matrix raises ValueError. A "diag" or "spherical" variance is then still
        at least the squared rounding error of its mean, and raises only if that is zero.
    max_iter : int, default=100
        The largest number of iterations in a run. With 0 the start itself is returned.
    n_init : int, default=1
        The number of runs. The one with the highest likelihood is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        A run starts from the clusters of k-means, from rows chosen by k-means++, from random
        responsibilities, or from random rows.
    weights_init : array-like of shape (n_components,), default=None
        Replaces the weights of the start.
    means_init : array-like of shape (n_components, n_features), default=None
        Replaces the means of the start.
    precisions_init : array-like, default=None
        Replaces the inverse covariances of the start. It has the shape of `covariances_`.
    random_state : int, RandomState or None, default=None
        Seeds the start and `sample`.
    warm_start : bool, default=False
        Whether `fit` makes one run that continues from the last fit, if there was one.
    verbose : int, default=0
        Above zero, each run shows a progress bar.
    verbose_interval : int, default=10
        Iterations between updates of the figures beside the bar.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The mixing proportions.
    means_ : ndarray of shape (n_components, n_features)
        The mean of each component.
    covariances_ : ndarray
        Of shape (n_components, n_features, n_features) if "full", (n_features, n_features) if
        "tied", (n_components, n_features) if "diag" and (n_components,) if "spherical".
    precisions_ : ndarray
        The inverses of `covariances_`.
    precisions_cholesky_ : ndarray
        The upper triangular U with `U @ U.T` a precision matrix, or the root of a precision.
    converged_ : bool
        Whether the best run reached `tol`.
    n_iter_ : int
        The number of iterations in the best run.
    lower_bound_ : float
        The mean log-likelihood of a row in the last E-step of the best run.
    lower_bounds_ : list of float
        The same for each of its iterations.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of X, if it had names that are all strings.

    Notes
    -----
    NaN marks a missing value, and every method uses the density of the values that a row does have.
    A row without any is left out of the fit. Its log density is zero, and its responsibilities are
    `weights_`. A column without any raises ValueError in `fit`. Only the start sees rows that are
    filled in, from their nearest neighbours in a random sample.

    `fit` warns if a component collapses onto one value of a rounded or discrete column. It does not
    warn of a constant column, of a component of a single row, or if `reg_covar` is at least a
    thousandth of the column's variance.

    Collinear columns of large variance would lose a small floor in rounding. So a direction in
    which a component has no spread gets about 2^-44 n_features times the columns' variance, where
    that exceeds the floor. Other directions are unchanged. All components get the same amount, so
    the responsibilities are those that the data would give in smaller units. Scores include these
    directions, and remain comparable between fits to the same data, unless a component has over
    four times a column's variance or clusters lie over a thousand standard deviations apart. The
    amount then follows the widest component. Each such covariance takes an eigendecomposition in
    each iteration.

    A component that is left without rows keeps its mean, and gets the floor as its covariance and a
    weight of 2^-104.

    All arithmetic is float64. The arrays fitted to float32 data are float32, unless rounding them
    would overflow, make a covariance singular or move a mean by a hundredth of a standard
    deviation.

    Other differences from scikit-learn:

    - The starts "k-means++" and "random_from_data" give each component a weight of 1 /
      n_components, and the floor as its covariance, whatever the type. So `lower_bounds_[0]`
      differs, and a "tied" fit may reach another optimum.
    - A start is a whole M-step. So with `reg_covar=0` and `precisions_init`, but without
      `weights_init` or `means_init`, the fit raises ValueError if the start's own covariances are
      singular.
    - With collinear columns, the larger floor exceeds 1e-6 from a standard deviation of about 4,000
      / sqrt(n_features), and then lowers all scores by a constant. scikit-learn raises there, or
      factorises rounding noise.
    - `max_iter=0` keeps the first of `n_init` starts, not the last, and takes `precisions_init`.
    - With "full" or "tied", `sample` draws other rows for the same seed, from the same
      distribution. It uses the root of the correlation matrix, so that narrow columns stay
      accurate.
    - For float32 input, `score` can differ from `score_samples(X).mean()` in the last float32
      digit.
    - `warm_start` after a change of shape or of `covariance_type` raises ValueError. So does a
      `precisions_cholesky_` that was set by hand and is not triangular.
    - Where squared distances overflow, `score_samples` gives minus infinity, and `fit`, `predict`
      and `predict_proba` raise ValueError. scikit-learn gives NaN.

    References
    ----------
    A. P. Dempster, N. M. Laird and D. B. Rubin, "Maximum likelihood from incomplete data via the EM
    algorithm", Journal of the Royal Statistical Society B, 1977.

    Examples
    --------
    >>> from fastml.mixture import GaussianMixture
    >>> X = [[0.0], [1.0], [2.0], [10.0], [11.0], [12.0]]
    >>> GaussianMixture(2, means_init=[[0.0], [10.0]]).fit(X).means_.round(3).tolist()
    [[1.0], [11.0]]
    """

    _by_blocks = True

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    @atomic
    def fit(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture to the rows of X.

        Parameters
        ----------
        X : array, memory map or Dask array of shape (n_samples, n_features)
            The rows, which must be dense. NaN marks a missing value.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.

        Returns
        -------
        self
        """
        resume = None
        if _checks.boolean("warm_start", self.warm_start) and hasattr(self, "converged_"):
            resume = MixtureResult(self._mixture(), self.lower_bound_, [], self.converged_)
        X = self._training_data(X, ensure_min_samples=2)
        names = vars(self).get("feature_names_in_", vars(self).get("_column_labels"))
        result = fit_mixture(
            X,
            self.n_components,
            covariance_type=self.covariance_type,
            sample_weight=sample_weight,
            reg_covar=self.reg_covar,
            tol=self.tol,
            max_iter=self.max_iter,
            n_init=self.n_init,
            init_params=self.init_params,
            weights_init=self.weights_init,
            means_init=self.means_init,
            precisions_init=self.precisions_init,
            resume=resume,
            random_state=self.random_state,
            verbose=self.verbose,
            verbose_interval=self.verbose_interval,
            column_names=names,
        )
        mixture, precisions = result.mixture, result.mixture.precisions
        as_float32 = X.dtype == np.float32 and fits_float32(mixture, precisions)
        stored = partial(np.ascontiguousarray, dtype=np.float32 if as_float32 else np.float64)
        self.weights_, self.means_ = stored(mixture.weights), stored(mixture.means)
        self.covariances_, self.precisions_ = stored(mixture.covariances), stored(precisions)
        self.precisions_cholesky_ = stored(mixture.precisions_cholesky)
        self.lower_bound_: float = result.lower_bound
        self.lower_bounds_ = result.lower_bounds
        self.n_iter_ = len(result.lower_bounds)
        self.converged_: bool = result.converged
        return self

    @atomic
    def fit_predict(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit the mixture, and return the most probable component of each row.

        Parameters
        ----------
        X : array, memory map or Dask array of shape (n_samples, n_features)
            The rows, which must be dense. NaN marks a missing value.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        return self.fit(X, y, sample_weight).predict(X)

    @rowwise
    def predict(self, X: Matrix) -> Array:
        """Return the most probable component of each row.

        Parameters
        ----------
        X : array, memory map or Dask array of shape (n_samples, n_features)
            The rows, which must be dense. NaN marks a missing value.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        X = self._new_data(X)
        return mixture_labels(self._mixture(), X)

    @rowwise
    def predict_proba(self, X: Matrix) -> Array:
        """Return the posterior probability of each component given each row.

        Parameters
        ----------
        X : array, memory map or Dask array of shape (n_samples, n_features)
            The rows, which must be dense. NaN marks a missing value.

        Returns
        -------
        responsibilities : ndarray of shape (n_samples, n_components)
        """
        X = self._new_data(X)
        return mixture_responsibilities(self._mixture(), X, self._result_type(X))

    @rowwise
    def score_samples(self, X: Matrix) -> Array:
        """Return the logarithm of the mixture's density at each row.

        Parameters
        ----------
        X : array, memory map or Dask array of shape (n_samples, n_features)
            The rows, which must be dense. NaN marks a missing value.

        Returns
        -------
        log_densities : ndarray of shape (n_samples,)
        """
        X = self._new_data(X)
        with np.errstate(over="ignore"):
            log_densities = mixture_log_densities(self._mixture(), X)
            return log_densities.astype(self._result_type(X), copy=False)

    @rowwise
    def impute(self, X: Matrix) -> Array:
        """Return a copy of X in which each NaN is replaced by its mean, given the row's values.

        Parameters
        ----------
        X : array, memory map or Dask array of shape (n_samples, n_features)
            The rows, which must be dense. NaN marks a missing value.

        Returns
        -------
        filled : ndarray of shape (n_samples, n_features)
        """
        X = self._new_data(X)
        return mixture_imputed(self._mixture(), X)

    def score(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> float:
        """Return the weighted mean log-likelihood of the rows.

        Parameters
        ----------
        X : array, memory map or Dask array of shape (n_samples, n_features)
            The rows, which must be dense. NaN marks a missing value.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.

        Returns
        -------
        log_likelihood : float
        """
        return self._mean_log_likelihood(X, sample_weight)[0]

    def bic(self, X: Matrix, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion on X. Lower is better.

        Parameters
        ----------
        X : array, memory map or Dask array of shape (n_samples, n_features)
            The rows, which must be dense. NaN marks a missing value.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.

        Returns
        -------
        bic : float
        """
        mean, count = self._mean_log_likelihood(X, sample_weight)
        return self._n_parameters() * math.log(count) - 2 * mean * count

    def aic(self, X: Matrix, sample_weight: Any = None) -> float:
        """Return the Akaike information criterion on X. Lower is better.

        Parameters
        ----------
        X : array, memory map or Dask array of shape (n_samples, n_features)
            The rows, which must be dense. NaN marks a missing value.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.

        Returns
        -------
        aic : float
        """
        mean, count = self._mean_log_likelihood(X, sample_weight)
        return 2 * self._n_parameters() - 2 * mean * count

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw random rows from the mixture.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows, ordered by component.
        labels : ndarray of shape (n_samples,)
            The component that each row was drawn from.
        """
        check_is_fitted(self)
        return sample_mixture(self._mixture(), n_samples, self.random_state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _mixture(self) -> Mixture:
        # A model that was put together by hand may have only one of these.
        arrays: Any = [vars(self).get(name) for name in ("covariances_", "precisions_cholesky_")]
        return Mixture(self.covariance_type, self.weights_, self.means_, *arrays)

    def _n_parameters(self) -> int:
        return count_parameters(self.covariance_type, *np.shape(self.means_))

    def _result_type(self, X: Array) -> np.dtype[Any]:
        return np.result_type(X, np.asarray(self.means_))

    def _mean_log_likelihood(self, X: Matrix, sample_weight: Any) -> tuple[float, float]:
        """Return the mean log-likelihood, and the number of rows or their total weight."""
        X = self._new_data(X)
        return mixture_log_likelihood(self._mixture(), X, sample_weight)

    def _check_state(self) -> None:
        n_columns = self._stored_columns("converged_", "n_iter_", "lower_bound_", "lower_bounds_")
        k, d = _checks.array("means_", self.means_, (None, n_columns)).shape
        names = ["covariances_", "precisions_", "precisions_cholesky_"]
        if not hasattr(self, "converged_"):  # put together by hand
            names = [name for name in names if hasattr(self, name)]
        shape = np.shape(getattr(self, names[0]))
        for name in names:
            _checks.array(name, getattr(self, name), shape)
        _checks.array("weights_", self.weights_, (k,))
        # `set_params` may have changed the type since the fit.
        types = [kind for kind in COVARIANCE_TYPES if covariance_shape(kind, k, d) == shape]
        if not types:
            raise ValueError(f"Covariances of shape {shape} do not go with the means.")
        if self.covariance_type in types and "precisions_cholesky_" in names:
            checked_mixture(self._mixture(), d)
