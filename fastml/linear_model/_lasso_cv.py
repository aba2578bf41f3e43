"""The elastic net and the lasso with their penalty chosen by cross-validation."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.model_selection import check_cv
from sklearn.utils import check_scalar
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from fastml._base.estimator import atomic, threads_for
from fastml._base.inputs import target
from fastml._typing import Matrix, Seed
from fastml.linear_model._base import LinearRegressor
from fastml.linear_model._paths import check_solver_options, enet_path, lasso_path
from fastml.linear_model._products import check_products
from fastml.solvers.linear import fit_lasso_cv


class _CrossValidated(LinearRegressor):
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

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Follow the path on each fold, and refit on all rows with the best penalty.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Weighs both the fits and their errors.
        **params
            For the splitter, such as `groups`, if scikit-learn's metadata routing is on.

        Returns
        -------
        self
        """
        for_splitter = self._splitter_params(sample_weight, params)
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
                check_cv(self.cv).split(X, y, **for_splitter),
                self.alphas,
                eps=self.eps,
                l1_ratio=getattr(self, "l1_ratio", 1.0),
                sample_weight=sample_weight,
                penalty_weights=self.penalty_weights,
                fit_intercept=self.fit_intercept,
                positive=self.positive,
                tol=self.tol,
                max_iter=self.max_iter,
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

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe how `fit` passes metadata on to the splitter.

        Returns
        -------
        MetadataRouter
        """
        to_split = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(splitter=check_cv(self.cv), method_mapping=to_split)

    def _splitter_params(self, sample_weight: Any, params: dict[str, Any]) -> Any:
        if sklearn.get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", sample_weight=sample_weight, **params)
            found = dict(routed.splitter.split)
            if found.get("groups") is not None:
                found["groups"] = target("groups", found["groups"])
            return found
        if params:
            raise ValueError(
                f"Passing {', '.join(params)} to fit is only supported if "
                "enable_metadata_routing=True: see sklearn.set_config."
            )
        return {}


class LassoCV(_CrossValidated):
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


class ElasticNetCV(_CrossValidated):
    """The elastic net, with the alpha and ratio whose squared error on held-out rows is least.

    Parameters
    ----------
    l1_ratio : float or list of floats, default=0.5
        The shares of the L1 norm to try.
    eps, alphas, fit_intercept, precompute, max_iter, tol, cv, copy_X, verbose, n_jobs
        As for `LassoCV`.
    positive, random_state, selection, penalty_weights
        As for `ElasticNet`.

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
        )
        self.l1_ratio = l1_ratio
