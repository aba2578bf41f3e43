"""Logistic regression with its penalty chosen by cross-validation."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils.metadata_routing import MethodMapping

from fastml import _checks
from fastml._base.blockwise import encoded_labels
from fastml._base.estimator import atomic, scored_target, threads_for
from fastml._base.inputs.classes import checked_class_weight
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import InvalidParameterError
from fastml.linear_model._cross_validated import CrossValidated, Routed, check_defined
from fastml.linear_model._logistic import SOLVERS, LogisticModel, LogisticRegression
from fastml.solvers.linear import FOLD_SCORES, FoldPaths, LogisticProblem, ValidationCurve

UNSET = "deprecated", "warn"  # scikit-learn's placeholders for a parameter that was not given
DEFAULT_COUNT, MAX_COUNT = 10, 1_000_000


class LogisticRegressionCV(CrossValidated, LogisticModel):
    """Logistic regression, with the penalty that scores best on held-out rows.

    Each fold follows a path from the strongest penalty to the weakest, and the folds run side by
    side. The objective is that of `LogisticRegression`.

    Parameters
    ----------
    alphas, Cs : int or array, default=10
        The values of alpha or of C = 1 / alpha to try, or how many to space geometrically from
        alpha = 1e4 to 1e-4. Set only one of the two.
    l1_ratios : array, default=(0.0,)
        The shares of the L1 norm to try.
    cv : int, splitter or iterable of (train, test), optional
        The default is five stratified folds.
    penalty : {"l1", "l2", "elasticnet"}, optional
        scikit-learn's older way to set `l1_ratios` to (1,) or (0,).
    scoring : str or callable, optional
        The score of the folds, and of the method `score`. The default is the accuracy;
        "neg_log_loss" is less noisy, and better for a rare class.
    refit : bool, default=True
        Fit all rows at the chosen penalty. If false, average each fold's best fit instead.
    use_legacy_attributes : bool, default=False
        Give the attributes their form in scikit-learn 1.9, with an entry for each class.
    one_standard_error : bool, default=False
        At the best ratio, choose the largest alpha whose mean score is within one standard error of
        the best. It needs `refit`.
    fit_intercept, dual, solver, tol, max_iter, class_weight, n_jobs, verbose
        As for `LogisticRegression`, but for the solver "gd". Class weights weigh the scores too.
    intercept_scaling, random_state, penalty_weights
        As for `LogisticRegression`.

    Attributes
    ----------
    alpha_, C_, l1_ratio_ : float
        The chosen penalty.
    alphas_, Cs_ : ndarray of shape (n_alphas,)
    l1_ratios_ : ndarray of shape (n_ratios,)
    scores_, n_iter_ : ndarray of shape (n_folds, n_ratios, n_alphas)
    coefs_paths_ : ndarray of shape (n_folds, n_ratios, n_alphas, 1 or n_classes, n_features + 1)
        The fits on the folds. The last column holds the intercepts, if there are any.
    classes_, coef_, intercept_, solver_, n_features_in_, feature_names_in_
        As for `LogisticRegression`.

    Notes
    -----
    A fold that trains on one class raises a ValueError, and one that lacks a class warns. A score
    that needs every class, such as "roc_auc", is NaN on a fold whose test rows lack one. That fold
    is then left out, with a warning.

    References
    ----------
    J. Friedman, T. Hastie and R. Tibshirani, "Regularization paths for generalized linear models
    via coordinate descent", Journal of Statistical Software 33, 2010.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.linear_model import LogisticRegressionCV
    >>> X = np.arange(20.0)[:, None]
    >>> model = LogisticRegressionCV(Cs=[1e-4, 1], scoring="neg_log_loss").fit(X, X[:, 0] > 9)
    >>> model.C_, model.predict([[3], [15]]).tolist()
    (1.0, [False, True])
    """

    _by_blocks = False
    _scores_by_class_weight = True
    _report = "alpha_", "C_", "l1_ratio_", "scores_", "n_iter_"

    def __init__(
        self,
        *,
        alphas: Any = DEFAULT_COUNT,
        Cs: Any = DEFAULT_COUNT,
        l1_ratios: Any = (0.0,),
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = None,
        solver: str = "lbfgs",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Seed = None,
        use_legacy_attributes: bool = False,
        penalty_weights: Any = None,
        one_standard_error: bool = False,
    ) -> None:
        self.alphas = alphas
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.penalty_weights = penalty_weights
        self.one_standard_error = one_standard_error

    @atomic
    def fit(
        self, X: Matrix, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Follow the path on each fold, and refit on all rows with the chosen penalty.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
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
        options, is_legacy = self._solver_options(), self._is_legacy()
        (self.alphas_, self.Cs_), self.l1_ratios_ = self._grid(), self._ratios()
        X, y = self._training_data(X, y, accept_sparse=["csc", "csr"])
        self.classes_, labels = encoded_labels(y)
        class_weight = checked_class_weight(self.class_weight, self.classes_)
        names = getattr(self, "feature_names_in_", None)
        options["penalty_weights"] = self._penalty_weights()
        problem = LogisticProblem(
            X, labels, self.classes_, sample_weight, class_weight, column_names=names, **options
        )
        weights = problem.weights if self._scores_by_class_weight else problem.sample_weight
        routed = self._routed(weights, groups, params)
        with threads_for(self.n_jobs):
            folds = self._folds(X, y, routed)
            paths = problem.fold_paths(folds, self.alphas_, self.l1_ratios_, self.verbose)
            self.scores_: Any = self._fold_scores(problem, folds, paths, weights, routed)
            check_defined(self.scores_, self._score_name("accuracy"), "a fold lacks a class")
            (self._refit if self.refit else self._average)(problem, paths)
        self.coefs_paths_: Any = paths.fits if self.fit_intercept else paths.fits[..., :-1].copy()
        self.n_iter_, self.solver_ = paths.n_iters, "newton"
        if is_legacy:
            self.__dict__.update(self._legacy_attributes())
        return self

    def score(self, X: Matrix, y: Any, sample_weight: Any = None, **score_params: Any) -> float:
        """Return the score that `scoring` names, which is the accuracy by default.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
        **score_params
            For the scorer, if scikit-learn's metadata routing is on.

        Returns
        -------
        float
        """
        if (scorer := self._scorer()) is None and not score_params:
            return super().score(X, y, sample_weight)
        _checks.not_lazy(X=X, y=y, sample_weight=sample_weight)
        y, sample_weight = scored_target(self, y, sample_weight)
        routed = self._routed(sample_weight, None, score_params, "score")
        return float(scorer(self, X, y, **routed.for_scorer))

    def _fold_scores(
        self,
        problem: LogisticProblem,
        folds: list[Any],
        paths: FoldPaths,
        weights: Array | None,
        routed: Routed,
    ) -> Array:
        """Return the score for each fold, ratio and alpha."""
        scoring, params = self._scoring(), routed.for_scorer
        is_plain = params.keys() == ({"sample_weight"} if weights is not None else set())
        if scoring is None or (isinstance(scoring, str) and scoring in FOLD_SCORES and is_plain):
            return problem.fold_scores(folds, paths, weights, scoring or "accuracy")
        # A named score takes the second class as the positive one, whatever its label.
        classes = np.arange(len(self.classes_)) if isinstance(scoring, str) else self.classes_
        scores, X = np.empty(paths.n_iters.shape), problem.by_row
        for number, (_, test) in enumerate(folds):
            rows = np.arange(len(problem.labels))[np.asarray(test)]
            score = self._fold_scorer(X, classes[problem.labels], rows, params)
            for ratio, step in np.ndindex(scores.shape[1:]):
                model = self._model(classes, ratio, step, paths.fits[number, ratio, step])
                scores[number, ratio, step] = score(model)
        return scores

    def _model(self, classes: Array, ratio: int, step: int, fit: Array) -> LogisticRegression:
        """Return a fold's fit as the estimator that a scorer expects."""
        model = LogisticRegression(C=self.Cs_[step], l1_ratio=self.l1_ratios_[ratio])
        model.classes_, model.n_features_in_ = classes, self.n_features_in_
        model.coef_, model.intercept_ = np.ascontiguousarray(fit[:, :-1]), fit[:, -1].copy()
        return model

    def _refit(self, problem: LogisticProblem, paths: FoldPaths) -> None:
        ratio, curve = self._best_curve(self.scores_)
        step = curve.choice(self.one_standard_error)
        self.alpha_: Any = float(self.alphas_[step])
        self.C_: Any = float(self.Cs_[step])
        self.l1_ratio_: Any = float(self.l1_ratios_[ratio])
        start = paths.fits[:, ratio, step].mean(0)
        self.coef_, self.intercept_ = problem.fit(self.alpha_, self.l1_ratio_, start)

    def _average(self, problem: LogisticProblem, paths: FoldPaths) -> None:
        """Average each fold's best fit, and the penalties in the terms in which they were given."""
        folds = _defined_folds(self.scores_)
        by_alpha = self.scores_[folds].swapaxes(1, 2)
        steps, ratios = np.divmod(by_alpha.reshape(len(folds), -1).argmax(1), by_alpha.shape[2])
        fit = paths.fits[folds, ratios, steps].mean(0)
        self.coef_, self.intercept_ = fit[:, :-1].astype(problem.X.dtype), fit[:, -1].copy()
        self.l1_ratio_ = float(self.l1_ratios_[ratios].mean())
        if self._averages_alphas:
            self.alpha_ = float(self.alphas_[steps].mean())
            self.C_ = float(_inverse(self.alpha_))
        else:
            self.C_ = float(self.Cs_[steps].mean())
            self.alpha_ = float(_inverse(self.C_))

    @property
    def _averages_alphas(self) -> bool:
        return _is_default(self.Cs)

    def _best_curve(self, scores: Array) -> tuple[int, ValidationCurve]:
        """Return the best ratio's number, and its curve. Of equal scores, the first alpha wins."""
        scores = scores[_defined_folds(scores)]
        ratio = int(scores.sum(0).T.argmax()) % scores.shape[1]
        return ratio, ValidationCurve.of(self.alphas_, scores[:, ratio].T)

    def _validation_curve(self) -> tuple[ValidationCurve, str]:
        return self._best_curve(self._current_form()[0])[1], self._score_name("accuracy")

    def _mean_path(self) -> Array:
        """Return the folds' mean coefficients at each alpha of the best ratio."""
        scores, fits = self._current_form()
        return np.asarray(fits[:, self._best_curve(scores)[0], ..., : self.n_features_in_].mean(0))

    def _current_form(self) -> tuple[Array, Array]:
        """Return `scores_` and `coefs_paths_` as they are without `use_legacy_attributes`."""
        if not isinstance(self.scores_, dict):
            return self.scores_, self.coefs_paths_
        scores = np.atleast_3d(next(iter(self.scores_.values())))
        fits = np.stack(list(self.coefs_paths_.values()), -2)
        fits = fits.reshape(scores.shape + fits.shape[-2:])
        return scores.swapaxes(1, 2), fits.swapaxes(1, 2)

    def _legacy_attributes(self) -> dict[str, Any]:
        """Return the attributes that scikit-learn 1.9 repeats for each class, or transposes."""
        labels = self.classes_[-len(self.coef_) :]
        ratios = 0 if _given(self.l1_ratios, None) is None else slice(None)
        scores, n_iter, fits = (
            each.swapaxes(1, 2)[:, :, ratios]
            for each in (self.scores_, self.n_iter_, self.coefs_paths_)
        )
        chosen = "alpha_", "C_", "l1_ratio_"
        return {name: np.full(len(labels), getattr(self, name)) for name in chosen} | {
            "scores_": {label: scores.copy() for label in labels},
            "coefs_paths_": dict(zip(labels, np.moveaxis(fits, -2, 0), strict=True)),
            "n_iter_": n_iter[None],
        }

    def _is_legacy(self) -> bool:
        given = self.use_legacy_attributes
        return _checks.boolean("use_legacy_attributes", _given(given, str(given) == "warn"))

    def _solver_options(self) -> dict[str, Any]:
        """Check the parameters of the fits, and return those that the solver takes."""
        solver = _checks.choice("solver", self.solver, [name for name in SOLVERS if name != "gd"])
        scaling = _checks.real("intercept_scaling", _given(self.intercept_scaling, 1), 0, ends="()")
        _checks.boolean("dual", _given(self.dual, False))
        _checks.random_state(self.random_state)
        self._scorer()
        refit = _checks.boolean("refit", self.refit)
        if _checks.boolean("one_standard_error", self.one_standard_error) and not refit:
            raise InvalidParameterError("one_standard_error needs refit=True.")
        return {
            "fit_intercept": _checks.boolean("fit_intercept", self.fit_intercept),
            "intercept_scaling": scaling if solver == "liblinear" else None,
            "tol": self.tol,
            "max_iter": self.max_iter,
        }

    def _grid(self) -> tuple[Array, Array]:
        """Return the alphas and the Cs, from whichever of the two is not at its default."""
        if not (_is_default(self.Cs) or _is_default(self.alphas)):
            raise InvalidParameterError("Set alphas or Cs, but not both: each alpha is 1 / C.")
        if _is_default(self.Cs):
            alphas = _strengths("alphas", self.alphas, 4, partial(_checks.real, low=0))
            return alphas, _inverse(alphas)
        Cs = _strengths("Cs", self.Cs, -4, partial(_checks.real, low=0, ends="(]"))
        return _inverse(Cs), Cs

    def _ratios(self) -> Array:
        penalty = _checks.choice("penalty", self.penalty, ("deprecated", "l1", "l2", "elasticnet"))
        given = _given(self.l1_ratios, None)
        if given is None and penalty == "elasticnet":
            raise InvalidParameterError("l1_ratios must be given when penalty is 'elasticnet'.")
        check = partial(_checks.real, low=0, high=1, ends="[]")
        ratios = _listed("l1_ratios", (0.0,) if given is None else given, check)
        if penalty not in ("l1", "l2"):
            return ratios
        named = float(penalty == "l1")
        if ratios.any() and (ratios != named).any():
            raise InvalidParameterError(f"penalty={penalty!r} contradicts l1_ratios={given!r}.")
        return np.array([named])

    def _scoring(self) -> Any:
        return _given(self.scoring, None)

    def _calls_to_scorer(self) -> MethodMapping:
        return super()._calls_to_scorer().add(caller="score", callee="score")


def _given(value: Any, default: Any) -> Any:
    return default if isinstance(value, str) and value in UNSET else value


def _is_default(grid: Any) -> bool:
    count = _given(grid, DEFAULT_COUNT)
    return isinstance(count, Integral) and int(count) == DEFAULT_COUNT


def _strengths(name: str, grid: Any, first_power: int, check: Callable[..., float]) -> Array:
    if isinstance(grid, Integral):
        return np.logspace(first_power, -first_power, _checks.integer(name, grid, 1, MAX_COUNT))
    return _listed(name, grid, check)


def _listed(name: str, values: Any, check: Callable[..., float]) -> Array:
    if np.ndim(np.asarray(values, object)) != 1 or not len(values):
        raise InvalidParameterError(f"{name} must be a list of numbers; got {values!r}.")
    return np.array([check(f"{name}[{i}]", value) for i, value in enumerate(values)])


def _inverse(values: Any) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(np.divide(1.0, values))


def _defined_folds(scores: Array) -> Array:
    return np.flatnonzero(~np.isnan(scores).any((1, 2)))
