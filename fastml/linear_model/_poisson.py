"""Poisson regression."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.utils import Tags

from fastml import _checks
from fastml._base.blockwise import _score_moments, rowwise
from fastml._base.estimator import atomic, scored_target
from fastml._base.inputs import target
from fastml._base.inputs.lazy import lazy_target
from fastml._base.shared_work import DESCENDING, is_at_least, shared_work
from fastml._runtime.memory import is_lazy
from fastml._typing import Array, Matrix
from fastml.linear_model._base import LinearRegressor
from fastml.solvers.linear import checked_counts, checked_exposure, fit_glm_path

SOLVERS = "auto", "lbfgs", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"


class PoissonRegressor(LinearRegressor):
    """A regression of counts or rates, whose expected value is exposure * exp(X w + b).

    It minimises mean(deviance) / 2 + alpha (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2).

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty. Zero means none, and warns if the likelihood has no maximum, as
        with a category that has no events.
    l1_ratio : float, default=0.0
        The share of the L1 norm in the penalty.
    penalty_weights : array of shape (n_features,), optional
        Multiplies each column's penalty; zero leaves a column unpenalised.
    fit_intercept : bool, default=True
    solver : str, default="lbfgs"
        scikit-learn's names all give fastml's Newton method, which takes every penalty.
    max_iter : int, default=100
        The most Newton rounds. A fit that needs more warns.
    tol : float, default=1e-4
        The fit ends when the objective's relative distance from its minimum is estimated to be at
        most tol^2, and a duality gap proves it to be at most tol.
    warm_start : bool, default=False
        Start from the last fit's coefficients.
    verbose : int, default=0
        If positive, show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The logarithms of the rate ratios.
    intercept_ : float
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names.

    Notes
    -----
    As with an offset of log(exposure), the mean over the rows is weighted by `sample_weight` alone.
    A fit of the rates y / exposure with the exposure as their weight gives the same model, once
    `alpha` is divided by the mean exposure.

    Without a penalty, dependent columns leave the coefficients undetermined, but not the
    predictions.

    Unlike scikit-learn, it refuses a y that is all zero, for which no finite intercept exists.

    References
    ----------
    P. McCullagh and J. A. Nelder, "Generalized Linear Models", second edition, Chapman and Hall,
    1989.

    Examples
    --------
    >>> from fastml.linear_model import PoissonRegressor
    >>> treated, events, years = [[0], [0], [1], [1]], [3, 5, 1, 2], [1, 3, 2, 4]
    >>> model = PoissonRegressor(alpha=0).fit(treated, events, exposure=years)
    >>> model.predict([[0], [1]]).round(3)
    array([2. , 0.5])
    """

    _by_blocks = True
    _report = ("n_iter_",)

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        penalty_weights: Any = None,
        fit_intercept: bool = True,
        solver: str = "lbfgs",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.penalty_weights = penalty_weights
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.verbose = verbose

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None, exposure: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            The counts, which need not be whole but must not be negative.
        sample_weight : array of shape (n_samples,), optional
        exposure : array of shape (n_samples,), optional
            The positive time or size over which each row's events were counted.

        Returns
        -------
        self
        """
        _checks.choice("solver", self.solver, SOLVERS)
        alpha, start = _checks.real("alpha", self.alpha, 0), None
        if _checks.boolean("warm_start", self.warm_start) and hasattr(self, "coef_"):
            start = self.coef_, self.intercept_
        X, y = self._regression_data(X, y, multi_output=False)
        path = fit_glm_path(
            X,
            y,
            [alpha],
            family="poisson",
            l1_ratio=self.l1_ratio,
            sample_weight=sample_weight,
            penalty_weights=self._penalty_weights(),
            exposure=_exposure(exposure),
            fit_intercept=self.fit_intercept,
            start=start,
            tol=self.tol,
            max_iter=self.max_iter,
            verbose=self.verbose,
            column_names=getattr(self, "feature_names_in_", None),
            memo=shared_work(self) if alpha else None,
        )
        self.coef_, self.intercept_ = path.coefs[0], float(path.intercepts[0])
        self.n_iter_ = int(path.n_iters[0])
        return self

    def _shared_parameters(self) -> dict[str, int]:
        return {"alpha": DESCENDING} if is_at_least(self.max_iter, 100) else {}

    def predict(self, X: Matrix, exposure: Any = None) -> Array:
        """Predict the expected counts.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        exposure : array of shape (n_samples,), optional
            Each row's exposure. Without it, the result is the rate for one unit.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        if exposure is None:
            return self._rates(X)
        _checks.not_lazy(X=X)
        rates = self._rates(X)
        return np.asarray(rates * checked_exposure(_exposure(exposure), len(rates)), rates.dtype)

    def score(self, X: Matrix, y: Any, sample_weight: Any = None, exposure: Any = None) -> float:
        """Return D^2, the share of the deviance that the model explains.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
        exposure : array of shape (n_samples,), optional

        Returns
        -------
        float
            One for a perfect fit, and zero for one that is as good as a constant rate.
        """
        if is_lazy(X) and exposure is None:
            y = lazy_target(y) if is_lazy(y) else target("y", y, numeric=True)
            found, mean, term = _score_moments(self, X, y, sample_weight, _deviance_terms, 3).mean
            null = term - special.xlogy(mean, mean)
        else:
            _checks.not_lazy(y=y, sample_weight=sample_weight)
            expected = self.predict(X, exposure).astype(np.float64)
            y, weights = scored_target(self, y, sample_weight)
            y = checked_counts(_checks.array("y", np.ravel(y), expected.shape))
            weights = _checks.sample_weight(weights, len(y))
            sizes = np.ones(len(y)) if exposure is None else _exposure(exposure)
            constant = sizes * (np.average(y, 0, weights) / np.average(sizes, 0, weights))
            found, null = (
                np.average(special.kl_div(y, m), 0, weights) for m in (expected, constant)
            )
        return float(1 - found / null) if null > 0 else float(found == 0)

    @rowwise
    def _rates(self, X: Matrix) -> Array:
        return np.asarray(np.exp(self._scores(X)))

    def _check_state(self) -> None:
        super()._check_state()
        if np.ndim(self.coef_) != 1:
            raise ValueError(f"coef_ must have one dimension; got shape {np.shape(self.coef_)}.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


def _exposure(exposure: Any) -> Any:
    _checks.not_lazy(exposure=exposure)
    return None if exposure is None else target("exposure", exposure, numeric=True)


def _deviance_terms(y: Array, expected: Array) -> Array:
    """Return the columns whose means give half the deviance of the model and of a constant."""
    y = checked_counts(_checks.array("y", y, y.shape))
    return np.hstack([special.kl_div(y, expected), y, special.xlogy(y, y)])
