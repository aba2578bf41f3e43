"""Least squares and ridge regression."""

from typing import Any, Self

from sklearn.base import MultiOutputMixin

from fastml import _checks
from fastml._base.estimator import atomic, threads_for
from fastml._base.shared_work import DESCENDING, shared_work
from fastml._typing import Matrix, Seed
from fastml.linear_model._base import LinearRegressor
from fastml.solvers.linear import fit_least_squares

RIDGE_SOLVERS = "auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"


class LinearRegression(MultiOutputMixin, LinearRegressor):
    """Ordinary least squares, in any units. Dependent columns get the answer of least norm.

    Parameters
    ----------
    fit_intercept : bool, default=True
    copy_X : bool, default=True
        Accepted; X is never changed.
    tol : float, default=1e-6
        The precision of the methods that iterate: for a large sparse X, or `positive`.
    n_jobs : int, optional
        The number of threads. None follows `fastml.get_config()`.
    positive : bool, default=False
        Keep the coefficients from being negative.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    rank_ : int or None
        The rank of the centred X. None if the method iterated.
    singular_ : ndarray of shape (min(n_samples, n_features),) or None
        Its singular values.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names.

    Notes
    -----
    A combination of columns counts as zero if the rounding of X's own values could explain it. So
    the float32 sum of two columns depends on them, while a float64 column that differs from another
    in the eighth digit does not. Rank and tolerance follow each column's usual values, not a few
    huge ones. A column that fades to zero without a gap, as a Gaussian basis function does, has no
    huge values.

    Unlike in scikit-learn, rank is judged on columns of unit length, and `tol` cuts off no singular
    value. Values over 1e12 times the usual ones, in the same rows of several columns or of y, raise
    a ValueError that names the columns, because float64 would lose the other rows.

    References
    ----------
    Å. Björck, "Numerical Methods for Least Squares Problems", SIAM, 1996.

    Examples
    --------
    >>> from fastml.linear_model import LinearRegression
    >>> model = LinearRegression().fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[3]]).round(3)
    array([7.])
    """

    _by_blocks = True
    _report = "rank_", "singular_"

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit each target.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        _checks.boolean("copy_X", self.copy_X)
        X, y = self._regression_data(X, y)
        with threads_for(self.n_jobs):
            fit = fit_least_squares(
                X,
                y,
                sample_weight=sample_weight,
                fit_intercept=self.fit_intercept,
                positive=self.positive,
                tol=self.tol,
            )
        self.coef_, self.intercept_ = fit.coef, fit.intercept if self.fit_intercept else 0.0
        self.rank_, self.singular_ = fit.rank, fit.singular_values
        return self


class Ridge(MultiOutputMixin, LinearRegressor):
    """Least squares with an L2 penalty: it minimises RSS + alpha |w|^2.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default=1.0
        The strength of the penalty.
    fit_intercept : bool, default=True
    copy_X, solver, random_state
        Accepted, and without effect on the result. X is never changed.
    max_iter : int, optional
        The most iterations for a large sparse X, or `positive`. A fit that needs more warns.
    tol : float, default=1e-4
        The precision of those iterations.
    positive : bool, default=False
        Keep the coefficients from being negative.
    penalty_weights : array of shape (n_features,), optional
        Multiplies each feature's penalty; zero leaves a feature unpenalised.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    solver_ : str
        The method used: "cholesky", "qr", "svd", "sparse_cg" or "coordinate_descent".
    n_iter_ : ndarray of shape (n_targets,) or None
        None if the method does not iterate.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names.

    Notes
    -----
    The notes of `LinearRegression` apply here too. Every `solver` takes sparse input and
    `positive`.

    References
    ----------
    A. E. Hoerl and R. W. Kennard, "Ridge regression: biased estimation for nonorthogonal problems",
    Technometrics 12, 1970.

    Examples
    --------
    >>> from fastml.linear_model import Ridge
    >>> Ridge(alpha=2.0).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(3)
    array([1.])
    """

    _by_blocks = True
    _report = "solver_", "n_iter_"

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Seed = None,
        penalty_weights: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.penalty_weights = penalty_weights

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit each target.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        _checks.boolean("copy_X", self.copy_X)
        _checks.choice("solver", self.solver, RIDGE_SOLVERS)
        _checks.random_state(self.random_state)
        X, y = self._regression_data(X, y)
        fit = fit_least_squares(
            X,
            y,
            self.alpha,
            sample_weight=sample_weight,
            penalty_weights=self._penalty_weights(),
            fit_intercept=self.fit_intercept,
            positive=self.positive,
            tol=self.tol,
            max_iter=self.max_iter,
            memo=shared_work(self),
        )
        # As in scikit-learn, a y of one column has no axis for the targets.
        self.coef_ = fit.coef.ravel() if fit.coef.size == X.shape[1] else fit.coef
        self.intercept_ = fit.intercept if self.fit_intercept else 0.0
        self.solver_, self.n_iter_ = fit.method, fit.n_iter
        return self

    def _shared_parameters(self) -> dict[str, int]:
        return {"alpha": DESCENDING}
