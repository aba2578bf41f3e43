"""Ridge regression with its penalty chosen by cross-validation."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._crossval.splits import SubjectSplitter
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.linear_model._base import LinearRegressor
from fastml.linear_model._cross_validated import CrossValidated, Routed, check_defined
from fastml.linear_model._least_squares import Ridge
from fastml.solvers.linear import RidgeProblem, ValidationCurve, checked_ridge_alphas


class RidgeCV(MultiOutputMixin, CrossValidated, LinearRegressor):
    """Ridge regression, with the alpha that scores best on held-out rows.

    By default each row is left out in turn, exactly, at about the cost of two fits. All alphas
    share one Gram matrix.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), default=(0.1, 1.0, 10.0)
        The alphas of `Ridge` to try. Zero needs a `cv`.
    fit_intercept : bool, default=True
    scoring : str or callable, optional
        The default is the negative mean squared error if `cv` is None, and R^2 if not.
    cv : int, splitter or iterable of (train, test), optional
        None leaves out each row in turn. With `groups` it means five folds of whole subjects.
    gcv_mode : {"auto", "eigen", "svd"}, optional
        "svd" makes leave-one-out factorise X itself, which the others do only if the Gram matrix
        is ill-conditioned.
    store_cv_results : bool, default=False
        Keep `cv_results_`. It needs `cv=None`.
    alpha_per_target : bool, default=False
        Choose an alpha for each target. It needs `cv=None`.
    penalty_weights : array of shape (n_features,), optional
        Multiplies each feature's penalty; zero leaves a feature unpenalised.
    one_standard_error : bool, default=False
        Choose the largest alpha whose mean score is within one standard error of the best. That
        error is taken over the folds, or over the rows that are left out. So beside a `scoring`,
        which gives all those rows one score, it needs folds.

    Attributes
    ----------
    alpha_, best_score_ : float or ndarray of shape (n_targets,)
        The chosen alpha, and its mean score.
    alphas_ : ndarray of shape (n_alphas,)
    mean_scores_, standard_errors_ : ndarray of shape (n_alphas,) or (n_alphas, n_targets)
        The validation curve, for each target with `alpha_per_target`. An unknown error is NaN.
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        Only with `store_cv_results`: each held-out row's squared error times its weight, or with
        a `scoring` its prediction.
    coef_, intercept_, n_features_in_, feature_names_in_
        Those of `Ridge` on all rows.

    Notes
    -----
    A row is left out with its whole weight. As in scikit-learn, the leave-one-out score is then
    the weighted sum of squared errors over the number of rows.

    Leave-one-out needs a few square matrices whose side is the shorter side of X, even if X is
    sparse. With a `cv`, a large sparse X is fitted by conjugate gradients instead.

    References
    ----------
    R. M. Rifkin and R. A. Lippert, "Notes on regularized least squares", MIT-CSAIL-TR-2007-025,
    2007.

    Examples
    --------
    >>> from fastml.linear_model import RidgeCV
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 3, 1, 4, 3]
    >>> RidgeCV(alphas=[0.1, 3, 100]).fit(X, y).alpha_
    3.0
    """

    _report = "alpha_", "best_score_"

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        penalty_weights: Any = None,
        one_standard_error: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target
        self.penalty_weights = penalty_weights
        self.one_standard_error = one_standard_error

    @atomic
    def fit(
        self, X: Matrix, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Score each alpha on held-out rows, and refit on all rows with the chosen one.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array of shape (n_samples,), optional
            Weighs both the fits and their scores.
        groups : array of shape (n_samples,), optional
            Each row's subject. No fold then has a subject on both sides.
        **params
            For the splitter and the scorer, if scikit-learn's metadata routing is on.

        Returns
        -------
        self
        """
        X, y = self._regression_data(X, y)
        sample_weight = _checks.sample_weight(sample_weight, len(y))
        routed = self._routed(sample_weight, groups, params)
        by_row = self.cv is None and routed.groups is None
        self.alphas_ = self._checked_alphas(by_row)
        problem = RidgeProblem.in_memory(
            X, y, sample_weight, self._penalty_weights(), self.fit_intercept
        )
        self.__dict__.pop("cv_results_", None)
        if self.store_cv_results:
            _checks.check_memory("cv_results_", 8 * y.size * len(self.alphas_))
            self.cv_results_ = np.empty((*y.shape, len(self.alphas_)), problem.data.dtype)
        if by_row:
            means, errors = self._leave_one_out(problem, y, routed)
        else:
            means, errors = self._on_folds(problem, X, y, routed)
        curves = [
            ValidationCurve(self.alphas_, *pair) for pair in zip(means.T, errors.T, strict=True)
        ]
        chosen = np.array([curve.choice(self.one_standard_error) for curve in curves])
        self.alpha_: Any = self.alphas_[chosen]
        self.best_score_: Any = means[chosen, np.arange(len(curves))]
        self._set_coefficients(self, y, *problem.fit(self.alpha_))
        if len(curves) == 1:
            self.alpha_, self.best_score_ = self.alpha_.item(), self.best_score_.item()
            means, errors = means[:, 0], errors[:, 0]
        self.mean_scores_, self.standard_errors_ = means, errors
        return self

    @property
    def _has_default_cv(self) -> bool:
        return (self.cv.cv if isinstance(self.cv, SubjectSplitter) else self.cv) is None

    def _checked_alphas(self, by_row: bool) -> Array:
        """Check all parameters, and return the alphas."""
        alphas, scorer = checked_ridge_alphas(self.alphas), self._scorer()
        _checks.choice("gcv_mode", self.gcv_mode, ("auto", "eigen", "svd", None))
        for name in "store_cv_results", "alpha_per_target":
            if _checks.boolean(name, getattr(self, name)) and not self._has_default_cv:
                raise InvalidParameterError(f"{name}=True needs cv=None.")
        one_standard_error = _checks.boolean("one_standard_error", self.one_standard_error)
        if by_row and one_standard_error and scorer is not None:
            raise InvalidParameterError(
                "one_standard_error with a scoring needs a cv: leave-one-out gives only one score."
            )
        if by_row and not alphas.all():
            raise InvalidParameterError("alphas must be positive, unless a cv is given.")
        return alphas

    def _leave_one_out(self, problem: RidgeProblem, y: Array, routed: Routed) -> Array:
        """Return the scores and their standard errors: (2, n_alphas, 1 or n_targets)."""
        Y, weights, scorer = y.reshape(len(y), -1), problem.data.weights, self._scorer()
        found = np.full((2, len(self.alphas_), Y.shape[1] if self.alpha_per_target else 1), np.nan)
        for numbers, residuals in problem.leave_one_out(self.alphas_, self.gcv_mode == "svd"):
            self._store(numbers, slice(None), residuals, Y, weights)
            for k, left in zip(numbers, residuals, strict=True):
                if scorer is None:
                    found[:, k] = self._row_scores(left, weights)
                    continue
                pairs = [((Y - left).reshape(y.shape), y)]
                if self.alpha_per_target:
                    pairs = list(zip((Y - left).T, Y.T, strict=True))
                found[0, k] = [scorer(_Echo(), *pair, **routed.for_scorer) for pair in pairs]
        check_defined(found[:1], self._score_name(self._default_score), "y is constant")
        return found

    def _row_scores(self, residuals: Array, weights: Array | None) -> tuple[Array, Array]:
        """Return the negative mean squared error of one alpha, and its standard error."""
        errors = np.square(residuals, out=residuals)
        if not self.alpha_per_target and errors.shape[1] > 1:
            errors = errors.mean(1, keepdims=True)
        count = n_rows = len(errors)
        if weights is None:
            means = errors.mean(0)
            errors -= means
        else:
            count = int(np.count_nonzero(weights))
            means = np.einsum("ik,i", errors, weights) / n_rows
            errors -= means * (n_rows / weights.sum())
            errors *= weights[:, None]
        return -means, np.sqrt(np.einsum("ik,ik->k", errors, errors) * count / (count - 1)) / n_rows

    def _on_folds(self, problem: RidgeProblem, X: Matrix, y: Array, routed: Routed) -> Array:
        """Return the mean scores and their standard errors: (2, n_alphas, 1 or n_targets)."""
        Y, weights, scores = y.reshape(len(y), -1), problem.data.weights, []
        folds, numbers = self._folds(X, y, routed), np.arange(len(self.alphas_))
        for rows, path, residuals in problem.fold_paths(folds, self.alphas_):
            self._store(numbers, rows, residuals, Y, weights)
            if self.scoring is None:
                own = np.ones(len(rows)) if weights is None else weights[rows]
                found = np.einsum("kit,i->kt", np.square(residuals, out=residuals), own / own.sum())
                found = -found if self._has_default_cv else _r2(found, Y[rows], own)
                scores.append(found if self.alpha_per_target else found.mean(1, keepdims=True))
                continue
            found = []
            for which in range(Y.shape[1]) if self.alpha_per_target else [slice(None)]:
                part = Y[:, which] if self.alpha_per_target else y
                score = self._fold_scorer(X, part, rows, routed.for_scorer)
                fits = zip(
                    path.alphas, path.coefs[:, which], path.intercepts[:, which], strict=True
                )
                found.append([score(self._ridge(part, *fit)) for fit in fits])
            scores.append(np.transpose(found))
        stacked = np.array(scores)
        check_defined(stacked, self._score_name(self._default_score), "a fold tests only one row")
        return np.transpose([ValidationCurve.of(self.alphas_, s)[1:] for s in stacked.T], (1, 2, 0))

    def _store(
        self, numbers: Array, rows: Any, residuals: Array, Y: Array, weights: Array | None
    ) -> None:
        if not self.store_cv_results:
            return
        results = self.cv_results_.reshape(*Y.shape, -1)
        for k, left in zip(numbers, residuals, strict=True):
            if self.scoring is None:
                results[rows, :, k] = left**2 * (1 if weights is None else weights[rows, None])
            else:
                results[rows, :, k] = Y[rows] - left

    def _ridge(self, y: Array, alpha: float, coef: Array, intercept: Array) -> Ridge:
        """Return a fold's fit as the estimator that a scorer expects."""
        model = Ridge(alpha, fit_intercept=self.fit_intercept, penalty_weights=self.penalty_weights)
        model.n_features_in_ = self.n_features_in_
        self._set_coefficients(model, y, np.atleast_2d(coef), np.atleast_1d(intercept))
        return model

    def _set_coefficients(
        self, model: LinearRegressor, y: Array, coef: Array, intercept: Array
    ) -> None:
        """Set a row for each target. As in scikit-learn, one target has no axis of its own."""
        model.coef_ = coef[0] if len(coef) == 1 else coef
        model.intercept_ = intercept[0] if y.ndim == 1 else intercept
        model.intercept_ = model.intercept_ if self.fit_intercept else 0.0

    @property
    def _default_score(self) -> str:
        return "neg_mean_squared_error" if self._has_default_cv else "r2"

    def _validation_curve(self) -> tuple[ValidationCurve, str]:
        if not hasattr(self, "mean_scores_") or self.mean_scores_.ndim != 1:
            raise ValueError(
                "This RidgeCV has no single validation curve: it has an alpha for each target, or "
                "scikit-learn fitted it."
            )
        curve = ValidationCurve(self.alphas_, self.mean_scores_, self.standard_errors_)
        return curve, self._score_name(self._default_score)


class _Echo(RegressorMixin, BaseEstimator):
    """A regressor whose predictions are its input, so that a scorer can score given predictions."""

    def predict(self, predictions: Array) -> Array:
        return predictions


def _r2(errors: Array, Y: Array, weights: Array) -> Array:
    """Return R^2 from mean squared errors, with scikit-learn's values where Y does not vary."""
    if len(Y) < 2:
        return np.full(errors.shape, np.nan)
    shifted = Y - Y[weights.argmax()].astype(np.float64)
    spread = np.average((shifted - np.average(shifted, 0, weights)) ** 2, 0, weights)
    return np.asarray(1 - np.divide(errors, spread, out=np.sign(errors), where=spread > 0))
