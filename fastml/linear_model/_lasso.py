"""The elastic net, the lasso, and the lasso in its constrained form."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils import metadata_routing

from fastml import _checks
from fastml._base.estimator import as_configured, atomic
from fastml._base.shared_work import DESCENDING, is_at_least, shared_work
from fastml._typing import Matrix, Seed
from fastml.linear_model._base import LinearRegressor
from fastml.linear_model._paths import check_solver_options, enet_path
from fastml.linear_model._products import check_products
from fastml.solvers.linear import fit_constrained_lasso, fit_lasso


class _SparseRegressor(MultiOutputMixin, LinearRegressor):
    _report = "dual_gap_", "n_iter_"

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a sparse matrix with a row for each target."""
        return as_configured(np.atleast_2d(self.coef_))

    def _set_attributes(self, fit: Any) -> None:
        """Set the fitted attributes. As in scikit-learn, one target has no axis of its own."""
        several = fit.coef.ndim == 2 and len(fit.coef) > 1
        self.coef_ = fit.coef if several else fit.coef.ravel()
        self.intercept_ = fit.intercept if self.fit_intercept else 0.0
        self.dual_gap_ = fit.dual_gap if several else fit.dual_gap.item()
        self.n_iter_ = fit.n_iter.tolist() if several else fit.n_iter.item()


class ElasticNet(_SparseRegressor):
    """Linear regression with L1 and L2 penalties, by coordinate descent on working sets.

    It minimises RSS / (2 n) + alpha l1_ratio |w|_1 + alpha (1 - l1_ratio) |w|^2 / 2.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty.
    l1_ratio : float, default=0.5
        The share of the L1 norm in the penalty.
    fit_intercept : bool, default=True
    precompute, copy_X, random_state, selection
        Without effect on the result. X is never changed. A matrix that is not X'X is refused.
    max_iter : int, default=1000
        The most sweeps over working sets. A fit that needs more warns.
    tol : float, default=1e-4
        The fit ends when its duality gap is at most this much of its objective.
    warm_start : bool, default=False
        Start from the last fit's coefficients.
    positive : bool, default=False
        Keep the coefficients from being negative.
    penalty_weights : array of shape (n_features,), optional
        Multiplies each feature's penalty; zero leaves a feature unpenalised.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    sparse_coef_ : sparse matrix of shape (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    dual_gap_ : float or ndarray of shape (n_targets,)
        Bounds how far the objective lies above its minimum.
    n_iter_ : int or list of int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names.

    Notes
    -----
    scikit-learn compares the same duality gap with twice the objective of the empty model, so the
    same `tol` is at least twice as strict here. The gap ignores the rounding error of the gradient,
    so `tol=0` ends at machine precision. A feature without an L1 penalty has no exact dual bound:
    the gap adds its gradient times 1,000 times the distance that its coefficient could plausibly
    move.

    Other differences from scikit-learn:

    - Newton steps finish a fit, so `dual_gap_` is often exactly zero. Two unconverged fits with
      `warm_start` do not equal one fit of as many sweeps.
    - `alpha=0` converges, and gives no warning.
    - For float32 input, `intercept_` and `dual_gap_` are float64.

    References
    ----------
    H. Zou and T. Hastie, "Regularization and variable selection via the elastic net", Journal of
    the Royal Statistical Society B 67, 2005.

    M. Massias, A. Gramfort and J. Salmon, "Celer: a fast solver for the lasso with dual
    extrapolation", ICML, 2018.

    Examples
    --------
    >>> from fastml.linear_model import ElasticNet
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [2.1, 1.9, -1.9, -2.1]
    >>> ElasticNet(alpha=1.0).fit(X, y).coef_.round(3)
    array([1., 0.])
    """

    _by_blocks = True
    __metadata_request__fit: ClassVar = {"check_input": metadata_routing.UNUSED}
    path = staticmethod(enet_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Seed = None,
        selection: str = "cyclic",
        penalty_weights: Any = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.penalty_weights = penalty_weights

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit each target.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array of shape (n_samples,), optional
        check_input : bool, default=True
            Accepted; the input is always checked.

        Returns
        -------
        self
        """
        X, y = self._regression_data(X, y)
        check_solver_options(self.precompute, self.copy_X, self.selection, self.random_state)
        check_products(X, y, sample_weight, self.fit_intercept, self.precompute)
        warm = _checks.boolean("warm_start", self.warm_start)
        fit = fit_lasso(
            X,
            y,
            self.alpha,
            l1_ratio=self.l1_ratio,
            sample_weight=sample_weight,
            penalty_weights=self._penalty_weights(),
            fit_intercept=self.fit_intercept,
            positive=self.positive,
            coef_init=getattr(self, "coef_", None) if warm else None,
            tol=self.tol,
            max_iter=self.max_iter,
            memo=shared_work(self),
        )
        self._set_attributes(fit)
        return self

    def _shared_parameters(self) -> dict[str, int]:
        return {"alpha": DESCENDING} if is_at_least(self.max_iter, 1000) else {}


class Lasso(ElasticNet):
    """Linear regression with an L1 penalty, by coordinate descent on working sets.

    It minimises RSS / (2 n) + alpha |w|_1, so the lambda of RSS + lambda |w|_1 is 2 n alpha.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty.
    fit_intercept : bool, default=True
    precompute, copy_X, random_state, selection
        Without effect on the result. X is never changed. A matrix that is not X'X is refused.
    max_iter : int, default=1000
        The most sweeps over working sets. A fit that needs more warns.
    tol : float, default=1e-4
        The fit ends when its duality gap is at most this much of its objective.
    warm_start : bool, default=False
        Start from the last fit's coefficients.
    positive : bool, default=False
        Keep the coefficients from being negative.
    penalty_weights : array of shape (n_features,), optional
        Multiplies each feature's penalty; zero leaves a feature unpenalised.

    Attributes
    ----------
    coef_, sparse_coef_, intercept_, dual_gap_, n_iter_, n_features_in_, feature_names_in_
        As for `ElasticNet`.

    Notes
    -----
    The notes of `ElasticNet` apply here too.

    References
    ----------
    R. Tibshirani, "Regression shrinkage and selection via the lasso", Journal of the Royal
    Statistical Society B 58, 1996.

    M. Massias, A. Gramfort and J. Salmon, "Celer: a fast solver for the lasso with dual
    extrapolation", ICML, 2018.

    Examples
    --------
    >>> from fastml.linear_model import Lasso
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [2.1, 1.9, -1.9, -2.1]
    >>> Lasso(alpha=0.5).fit(X, y).coef_.round(3)
    array([1.5, 0. ])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Seed = None,
        selection: str = "cyclic",
        penalty_weights: Any = None,
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=1.0,
            fit_intercept=fit_intercept,
            precompute=precompute,
            max_iter=max_iter,
            copy_X=copy_X,
            tol=tol,
            warm_start=warm_start,
            positive=positive,
            random_state=random_state,
            selection=selection,
            penalty_weights=penalty_weights,
        )


class ConstrainedLasso(_SparseRegressor):
    """Least squares with the L1 norm of the coefficients at most `radius`.

    Parameters
    ----------
    radius : float, default=1.0
        The largest allowed L1 norm.
    fit_intercept : bool, default=True
        The intercept is not constrained.
    max_iter : int, default=1000
        The most sweeps at each alpha of the search.
    tol : float, default=1e-4
        The largest duality gap of the equivalent lasso, relative to its objective.
    positive : bool, default=False
        Keep the coefficients from being negative.
    penalty_weights : array of shape (n_features,), optional
        Multiplies each coefficient in the norm; zero leaves it unconstrained.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_targets,)
        The alpha at which `Lasso` has this solution: zero if the radius does not bind.
    coef_, sparse_coef_, intercept_, dual_gap_, n_iter_, n_features_in_, feature_names_in_
        As for `ElasticNet`.

    References
    ----------
    R. Tibshirani, "Regression shrinkage and selection via the lasso", Journal of the Royal
    Statistical Society B 58, 1996.

    Examples
    --------
    >>> from fastml.linear_model import ConstrainedLasso
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [2.1, 1.9, -1.9, -2.1]
    >>> model = ConstrainedLasso(radius=1.5).fit(X, y)
    >>> model.coef_.round(3), round(model.alpha_, 3)
    (array([1.5, 0. ]), 0.5)
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        positive: bool = False,
        penalty_weights: Any = None,
    ) -> None:
        self.radius = radius
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.positive = positive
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
        X, y = self._regression_data(X, y)
        fit = fit_constrained_lasso(
            X,
            y,
            self.radius,
            sample_weight=sample_weight,
            penalty_weights=self._penalty_weights(),
            fit_intercept=self.fit_intercept,
            positive=self.positive,
            tol=self.tol,
            max_iter=self.max_iter,
        )
        self._set_attributes(fit)
        self.alpha_ = fit.alpha if self.coef_.ndim == 2 else fit.alpha.item()
        return self
