"""The elastic net and the lasso with their penalty chosen by cross-validation."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from fastml._base.estimator import atomic, threads_for
from fastml._typing import Matrix, Seed
from fastml.linear_model._base import LinearRegressor
from fastml.linear_model._cross_validated import CrossValidated
from fastml.linear_model._paths import check_solver_options, enet_path, lasso_path
from fastml.linear_model._products import check_products
from fastml.solvers.linear import ValidationCurve, fit_lasso_cv


class _CrossValidatedNet(CrossValidated, LinearRegressor):
    _report = "alpha_", "alphas_", "mse_path_", "dual_gap_", "n_iter_"

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Seed = None,
        selection: str = "cyclic",
        penalty_weights: Any = None,
        one_standard_error: bool = False,
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.copy_X = copy_X
        self.cv = cv
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.penalty_weights = penalty_weights
        self.one_standard_error = one_standard_error

    @atomic
    def fit(
        self, X: Matrix, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Follow the path on each fold, and refit on all rows with the best penalty.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Weighs both the fits and their errors.
        groups : array of shape (n_samples,), optional
            Each row's subject. No fold then has a subject on both sides.
        **params
            For the splitter, if scikit-learn's metadata routing is on.

        Returns
        -------
        self
        """
        routed = self._routed(sample_weight, groups, params)
        X, y = self._regression_data(X, y, multi_output=False)
        check_solver_options(self.precompute, self.copy_X, self.selection, self.random_state)
        check_products(X, y, sample_weight, self.fit_intercept, self.precompute)
        if np.iterable(self.alphas):
            for i, alpha in enumerate(self.alphas):
                check_scalar(alpha, f"alphas[{i}]", Real, min_val=0.0)
        with threads_for(self.n_jobs):
            found = fit_lasso_cv(
                X,
                y,
                self._folds(X, y, routed),
                self.alphas,
                eps=self.eps,
                l1_ratio=getattr(self, "l1_ratio", 1.0),
                sample_weight=sample_weight,
                penalty_weights=self._penalty_weights(),
                fit_intercept=self.fit_intercept,
                positive=self.positive,
                tol=self.tol,
                max_iter=self.max_iter,
                one_standard_error=self.one_standard_error,
                verbose=self.verbose,
            )
        several_grids = isinstance(self.alphas, Integral) and len(found.alphas) > 1
        self.alphas_ = found.alphas if several_grids else found.alphas[0]
        self.mse_path_, self.alpha_ = np.squeeze(found.errors), found.alpha
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = found.l1_ratio
        self.coef_, self.intercept_ = found.best.coef, found.best.intercept
        self.dual_gap_, self.n_iter_ = found.best.dual_gap.item(), found.best.n_iter.item()
        return self

    def _validation_curve(self) -> tuple[ValidationCurve, str]:
        grids = np.atleast_2d(self.alphas_)
        n_ratios = np.size(getattr(self, "l1_ratio", 1))
        errors = np.reshape(self.mse_path_, (n_ratios, grids.shape[1], -1))
        which = int(errors.mean(-1).min(-1).argmin())
        curve = ValidationCurve.of(grids[which % len(grids)], -errors[which])
        return curve, "neg_mean_squared_error"


class LassoCV(_CrossValidatedNet):
    """The lasso, with the alpha whose mean squared error on held-out rows is least.

    Parameters
    ----------
    eps : float, default=1e-3
        The ratio of the last alpha to the first, if their number is given.
    alphas : int or array, default=100
        The alphas to try, or their number, which is at most a million.
    cv : int, splitter or iterable of (train, test), optional
        The default is five consecutive folds.
    verbose : int, default=False
        If positive, show a progress bar.
    n_jobs : int, optional
        The number of threads. None follows `fastml.get_config()`.
    fit_intercept, precompute, max_iter, tol, copy_X, positive, random_state, selection
        As for `Lasso`.
    penalty_weights : array of shape (n_features,), optional
        As for `Lasso`.
    one_standard_error : bool, default=False
        Choose the largest alpha whose mean error is within one standard error of the least.

    Attributes
    ----------
    alpha_ : float
    alphas_ : ndarray of shape (n_alphas,)
    mse_path_ : ndarray of shape (n_alphas, n_folds)
    coef_, intercept_, dual_gap_, n_iter_, n_features_in_, feature_names_in_
        Those of the fit on all rows.

    References
    ----------
    J. Friedman, T. Hastie and R. Tibshirani, "Regularization paths for generalized linear models
    via coordinate descent", Journal of Statistical Software 33, 2010.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.linear_model import LassoCV
    >>> X = np.arange(20.0)[:, None]
    >>> LassoCV(alphas=[10, 1, 0.1]).fit(X, 2 * X[:, 0]).alpha_
    0.1
    """

    path = staticmethod(lasso_path)


class ElasticNetCV(_CrossValidatedNet):
    """The elastic net, with the alpha and ratio whose squared error on held-out rows is least.

    Parameters
    ----------
    l1_ratio : float or list of floats, default=0.5
        The shares of the L1 norm to try.
    eps, alphas, fit_intercept, precompute, max_iter, tol, cv, copy_X, verbose, n_jobs
        As for `LassoCV`.
    positive, random_state, selection, penalty_weights
        As for `ElasticNet`.
    one_standard_error : bool, default=False
        At the best ratio, choose the largest alpha whose mean error is within one standard error of
        the least.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
    alphas_ : ndarray of shape (n_alphas,) or (n_ratios, n_alphas)
    mse_path_ : ndarray of shape (n_alphas, n_folds) or (n_ratios, n_alphas, n_folds)
    coef_, intercept_, dual_gap_, n_iter_, n_features_in_, feature_names_in_
        Those of the fit on all rows.

    References
    ----------
    J. Friedman, T. Hastie and R. Tibshirani, "Regularization paths for generalized linear models
    via coordinate descent", Journal of Statistical Software 33, 2010.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.linear_model import ElasticNetCV
    >>> X = np.arange(20.0)[:, None]
    >>> model = ElasticNetCV(l1_ratio=[0.5, 1.0], alphas=[1, 0.1]).fit(X, 2 * X[:, 0])
    >>> model.alpha_, model.l1_ratio_
    (0.1, 1.0)
    """

    path = staticmethod(enet_path)

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Seed = None,
        selection: str = "cyclic",
        penalty_weights: Any = None,
        one_standard_error: bool = False,
    ) -> None:
        super().__init__(
            eps=eps,
            alphas=alphas,
            fit_intercept=fit_intercept,
            precompute=precompute,
            max_iter=max_iter,
            tol=tol,
            copy_X=copy_X,
            cv=cv,
            verbose=verbose,
            n_jobs=n_jobs,
            positive=positive,
            random_state=random_state,
            selection=selection,
            penalty_weights=penalty_weights,
            one_standard_error=one_standard_error,
        )
        self.l1_ratio = l1_ratio
