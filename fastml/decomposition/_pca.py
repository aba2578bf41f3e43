"""The PCA estimator."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.blockwise import map_rows, rowwise
from fastml._base.estimator import Estimator, atomic
from fastml._base.inputs import table_values
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.decomposition import (
    PCAResult,
    checked_axes,
    fit_pca,
    pca_covariance,
    pca_log_densities,
    pca_rows,
    pca_scores,
)

SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
NORMALIZERS = ("auto", "QR", "LU", "none")
SPARSE = ("csr", "csc")


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Principal component analysis of dense or sparse rows, a memory map or a Dask array.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        How many components to keep. A float in (0, 1) keeps the fewest that explain more than that
        fraction of the variance, and "mle" takes Minka's choice. None keeps min(n_samples,
        n_features); as in scikit-learn, one fewer where that would use ARPACK: with
        `svd_solver="arpack"`, and with "auto" on a sparse matrix.
    copy : bool, default=True
        Has no effect: X is never changed.
    whiten : bool, default=False
        Scale each output of `transform` to unit variance over the training rows. The divisor is at
        least 2e-16 of the largest standard deviation, so beside a fill value of 1e20 the other
        outputs have variances below one.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        Does not choose the algorithm: fastml does so from the shape of X, and never samples.
    tol : float, default=0.0
        Where the components are found by iteration, the relative residual at which they count as
        found. Zero means 1e-8, or 1e-6 for float32.
    iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Have no effect: they tune scikit-learn's randomised solver.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features), in the dtype of X
        Orthonormal, by falling variance. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray of float64
        One for each component. Variances have n_samples - 1 as their divisor.
    mean_ : ndarray of shape (n_features,), float64
    noise_variance_ : float
        The mean variance of the min(n_samples, n_features) - n_components components left out.
        If they hold only rounding, and X is sparse with more than 2^28 implicit zeros, it is
        right only to about 1e-15 of the total variance.
    n_components_, n_samples_, n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names

    Notes
    -----
    A memory map of any real type is fitted in place, with memory for a few square matrices of side
    n_features or, with Lanczos, for some hundreds of vectors of that length. A sparse matrix is
    held by row and by column, which doubles its memory.

    Huge values that several columns have in the same rows cannot be scaled away. Components with
    singular values below 1e-12 of theirs are then rounding.

    LAPACK and BLAS use their own threads. The last bits may depend on their number, but never on
    fastml's `n_threads`. Ctrl-C waits for LAPACK's eigensolver, which takes seconds once the
    shorter side of X is in the thousands.

    Differences from scikit-learn:

    - Every `svd_solver` takes sparse input and every `n_components`. `tol` must be below one.
    - `score`, `score_samples`, `get_covariance` and `get_precision` do not depend on `whiten`.
    - `score` and `get_precision` raise ValueError if a direction holds only rounding noise.
    - A single row raises ValueError, and a constant table has an `explained_variance_ratio_` of
      zero. scikit-learn gives NaN for both.

    References
    ----------
    M. E. Tipping and C. M. Bishop, "Probabilistic principal component analysis", Journal of the
    Royal Statistical Society B 61(3), 1999.

    T. P. Minka, "Automatic choice of dimensionality for PCA", NIPS, 2000.

    Examples
    --------
    >>> from fastml.decomposition import PCA
    >>> pca = PCA(1).fit([[0, 0], [3, 4], [6, 8]])
    >>> pca.components_.round(2)
    array([[0.6, 0.8]])
    >>> pca.transform([[6, 8]]).round(2)
    array([[5.]])
    """

    _by_blocks = True

    def __init__(
        self,
        n_components: Any = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state

    @atomic
    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Find the principal components of X.

        Parameters
        ----------
        X : table, sparse matrix or Dask array of shape (n_samples, n_features)
            Finite values.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        X, wanted = self._training_data(X, accept_sparse=SPARSE), self.n_components
        arpack = self.svd_solver == "arpack" or (self.svd_solver == "auto" and sparse.issparse(X))
        result = fit_pca(X, wanted, tol=self.tol)
        if wanted is None and arpack and len(result.variances) > 1:
            result = result._replace(
                components=result.components[:-1],
                variances=result.variances[:-1],
                noise_variance=float(result.variances[-1]),
            )
        self.mean_, self.components_, self.explained_variance_, total = result[:4]
        self.noise_variance_, self.n_samples_ = result.noise_variance, result.n_rows
        self.n_components_ = len(result.components)
        self.explained_variance_ratio_ = result.variances / (total or 1)
        self.singular_values_ = np.sqrt(result.variances * (result.n_rows - 1))
        return self

    @rowwise
    def transform(self, X: Matrix) -> Array:
        """Return the coordinates of the centred rows along the components.

        Parameters
        ----------
        X : table, sparse matrix or Dask array of shape (n_samples, n_features)
            Finite values.

        Returns
        -------
        array of shape (n_samples, n_components)
            The coordinates. They are lazy for a Dask X.
        """
        X = self._new_data(X, accept_sparse=SPARSE)
        return pca_scores(self._model(), X, whiten=self.whiten)

    def inverse_transform(self, X: Matrix) -> Any:
        """Return the rows that have these coordinates, and lie in the span of the components.

        Parameters
        ----------
        X : table or Dask array of shape (n_samples, n_components)
            The coordinates, as `transform` gives them.

        Returns
        -------
        array of shape (n_samples, n_features)
            The reconstructed rows. They are lazy for a Dask X.
        """
        check_is_fitted(self)
        return map_rows(partial(pca_rows, self._model(), whiten=self.whiten), table_values(X))

    @rowwise
    def score_samples(self, X: Matrix) -> Array:
        """Return the log density of each row under probabilistic PCA, whatever `whiten` is.

        Parameters
        ----------
        X : table, sparse matrix or Dask array of shape (n_samples, n_features)
            Finite values.

        Returns
        -------
        array of shape (n_samples,)
            The log densities, in float64. They are lazy for a Dask X.
        """
        X = self._new_data(X, accept_sparse=SPARSE)
        return pca_log_densities(self._model(), X)

    def score(self, X: Matrix, y: Any = None) -> float:
        """Return the mean of `score_samples`.

        Parameters
        ----------
        X : table, sparse matrix or Dask array of shape (n_samples, n_features)
            Finite values.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean log density of the rows.
        """
        return float(self.score_samples(X).mean())

    def get_covariance(self) -> Array:
        """Return the covariance: the components' variances along them, and the noise across.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            The covariance matrix of probabilistic PCA.
        """
        check_is_fitted(self)
        return pca_covariance(self._model())

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance()`.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            The precision matrix of probabilistic PCA.
        """
        check_is_fitted(self)
        return pca_covariance(self._model(), inverse=True)

    def _model(self) -> PCAResult:
        """Return the fitted state as the solver's result, without the unused total variance."""
        axes = self.mean_, self.components_, self.explained_variance_
        return PCAResult(*axes, np.nan, self.noise_variance_, self.n_samples_)

    def _check_parameters(self) -> None:
        _checks.boolean("copy", self.copy)
        _checks.boolean("whiten", self.whiten)
        _checks.choice("svd_solver", self.svd_solver, SOLVERS)
        if not (isinstance(self.iterated_power, str) and self.iterated_power == "auto"):
            _checks.integer("iterated_power, unless 'auto',", self.iterated_power, 0)
        _checks.integer("n_oversamples", self.n_oversamples, 1)
        _checks.choice("power_iteration_normalizer", self.power_iteration_normalizer, NORMALIZERS)
        if not (type(self.random_state) is int and 0 <= self.random_state < 2**32):
            _checks.random_state(self.random_state)  # seeding one takes a tenth of a small fit

    def _check_state(self) -> None:
        _, components, variances = checked_axes(self._model())
        _checks.array("components_", components, (self.n_components_, self.n_features_in_))
        for name in "explained_variance_ratio_", "singular_values_":
            _checks.array(name, getattr(self, name), variances.shape)
        _checks.real("noise_variance_", self.noise_variance_, 0)
        _checks.integer("n_samples_", self.n_samples_, 2)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
