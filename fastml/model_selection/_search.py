"""Searches for the parameters that score best in cross-validation."""

import time
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import sklearn
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from fastml import _checks
from fastml._base.estimator import Estimator, atomic
from fastml._base.inputs import column, target
from fastml._base.inputs.frames import as_frame
from fastml._base.inputs.tables import indexable
from fastml._crossval.candidates import Candidate, candidates_of
from fastml._crossval.nested import keeping_subjects_apart, restore_splitters
from fastml._crossval.parallel import fit_runner
from fastml._crossval.splits import Fold, SubjectSplitter, folds_of, n_rows_of
from fastml._crossval.trials import TrialSetup, fit_candidate, run_trials
from fastml._runtime.progress import progress
from fastml._sklearn.scorers import has_callbacks, named_scorers, single_scorers, takes_weights
from fastml._typing import Matrix, Seed
from fastml.exceptions import InvalidParameterError, UnsupportedOptionError, warn
from fastml.model_selection._cv_results import metric_names, report_failures, results_table

BEST = "best_index_", "best_score_", "best_params_", "best_estimator_", "refit_time_"


def _groups_for(scorer: Any, groups: Any) -> dict[str, Any]:
    """Return the subjects as metadata for a scorer, if it has requested them."""
    mapping = MethodMapping().add(caller="fit", callee="score")
    router = MetadataRouter("search").add(scorer=scorer, method_mapping=mapping)
    if groups is None or not router.consumes("fit", ["groups"]):
        return {}
    return dict(router.route_params(caller="fit", params={"groups": groups}).scorer.score)


class _Search(Estimator):
    """The fit of a search. scikit-learn's class, the other base, only hands on predictions."""

    __metadata_request__fit: ClassVar = {"groups": True}  # as scikit-learn's group splitters do

    estimator: Any
    scoring: Any
    n_jobs: int | None
    refit: Any
    cv: Any
    verbose: int
    pre_dispatch: int | str
    error_score: float | str
    return_train_score: bool

    def _settings(self) -> Iterable[dict[str, Any]]:
        """Return the parameters that each candidate sets."""
        raise NotImplementedError

    @atomic
    def fit(self, X: Matrix, y: Any = None, *, groups: Any = None, **params: Any) -> Self:
        """Score every candidate on every fold, and refit the best on all rows.

        Parameters
        ----------
        X : array, sparse matrix, frame or list of documents
            The samples, which the estimator gets in the same form.
        y : array of shape (n_samples,) or (n_samples, n_targets), optional
            The target.
        groups : array of shape (n_samples,), optional
            Each row's subject. No subject is then on both sides of a fold, whatever `cv` is, nor of
            a split that the estimator makes for itself. `cross_validate_report` has the rules.
        **params
            Metadata for the estimator's `fit`, cut to a fold's rows where it has an entry for each.
            The scorer gets `sample_weight` too. With metadata routing, the requests decide.

        Returns
        -------
        self
        """
        self._check_options()
        scorer = check_scoring(self.estimator, self.scoring, raise_exc=self.error_score == "raise")
        self._check_refit(named_scorers(scorer))
        as_frame(X)  # refuses a lazy table
        X, y = indexable(X, y)
        if isinstance(self.estimator, Estimator) and get_tags(self.estimator).target_tags.required:
            target("y", y)  # a fold's fit would name a missing value by another row
        if groups is None and isinstance(self.cv, SubjectSplitter):
            groups = self.cv.groups  # an outer cross-validation has put them there
        groups = None if groups is None else column("groups", groups, n_rows_of(X))
        fit_params, score_params, split_params = self._metadata(scorer, groups, params)
        folds = self._folds(X, y, groups, split_params)
        if not (settings := list(self._settings())):
            raise ValueError("No fits were performed, as there are no candidates.")

        candidates = candidates_of(self.estimator, settings, fit_params | score_params)
        models = [candidate.model for candidate in candidates]
        for model in models if groups is not None else ():
            # A split that would divide a subject is refused now, lest it pass for a bad score.
            with keeping_subjects_apart(clone(model), groups, {}):
                pass
        n_fits = len(settings) * len(folds)
        runner = fit_runner(models, scorer, X, self.n_jobs, self.pre_dispatch, n_fits)
        sides = ("test", "train") if self.return_train_score else ("test",)
        setup = TrialSetup(scorer, fit_params, score_params, self.error_score, sides)
        with progress("fits", n_fits, self.verbose) as advance:
            trials = run_trials(candidates, (X, y, groups), folds, setup, runner, advance)
        report_failures(trials, self.error_score)

        names = metric_names(trials)
        self._check_refit(names)
        self.cv_results_, self.n_splits_ = results_table(settings, trials), len(folds)
        self.scorer_, self.multimetric_ = named_scorers(scorer) or scorer, names is not None
        for name in *BEST, "feature_names_in_":
            self.__dict__.pop(name, None)
        if self.refit or not self.multimetric_:
            self._choose_best()
        if self.refit:
            self._refit(candidates[self.best_index_], X, y, groups, fit_params)
        return self

    def _check_options(self) -> None:
        if not hasattr(self.estimator, "fit"):
            raise InvalidParameterError(f"estimator must have a fit; got {self.estimator!r}.")
        if not isinstance(self.error_score, Real):
            _checks.choice("error_score, if not a number,", self.error_score, ["raise"])
        if not (isinstance(self.refit, str) or callable(self.refit)):
            _checks.boolean("refit", self.refit)
        if self.n_jobs is not None and _checks.integer("n_jobs", self.n_jobs) == 0:
            raise InvalidParameterError("n_jobs must not be 0.")
        if not isinstance(self.pre_dispatch, str):
            _checks.integer("pre_dispatch", self.pre_dispatch, 1)
        _checks.boolean("return_train_score", self.return_train_score)
        _checks.verbosity(self.verbose)
        if has_callbacks(self):
            raise UnsupportedOptionError("Callbacks are not supported. verbose shows the progress.")

    def _check_refit(self, metrics: Iterable[str] | None) -> None:
        if (
            metrics is not None
            and self.refit
            and not (callable(self.refit) or self.refit in metrics)
        ):
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to a scorer key, a "
                f"callable or False. The keys are {sorted(metrics)}; got {self.refit!r}."
            )

    def _metadata(self, scorer: Any, groups: Any, params: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the metadata for the estimator, for the scorer and for the splitter."""
        if sklearn.get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            return [
                dict(routed.estimator.fit),
                dict(routed.scorer.score) | _groups_for(scorer, groups),
                dict(routed.splitter.split),
            ]
        if params.get("sample_weight") is None:
            return [params, {}, {}]
        scorers = single_scorers(scorer)
        for unweighted in (one for one in scorers if not takes_weights(one)):
            warn(f"The scoring {unweighted} does not support sample_weight, which the fits use.")
        is_weighted = any(map(takes_weights, scorers))
        return [params, {"sample_weight": params["sample_weight"]} if is_weighted else {}, {}]

    def _folds(self, X: Matrix, y: Any, groups: Any, params: dict[str, Any]) -> list[Fold]:
        """Return the folds. Without subjects they are scikit-learn's, whatever they hold."""
        classifies = is_classifier(self.estimator)
        if groups is not None:
            if params:
                raise UnsupportedOptionError(f"With groups, cv cannot take {min(params)} too.")
            return folds_of(self.cv, X, y, groups, stratify=classifies)
        splits = model_selection.check_cv(self.cv, y, classifier=classifies).split(X, y, **params)
        if not (folds := [Fold.of(train, test, n_rows_of(X)) for train, test in splits]):
            raise ValueError("No fits were performed, as cv gave no folds.")
        return folds

    def _choose_best(self) -> None:
        results = self.cv_results_
        if callable(self.refit):
            best = self.refit(results)
            if not isinstance(best, Integral):
                raise TypeError(f"best_index_ returned is not an integer; refit gave {best!r}.")
            if not 0 <= int(best) < len(results["params"]):
                raise IndexError(f"best_index_ index out of range; refit gave {best}.")
        else:
            metric = self.refit if self.multimetric_ else "score"
            best = results[f"rank_test_{metric}"].argmin()
            self.best_score_ = results[f"mean_test_{metric}"][best]
        self.best_index_: Any = best
        self.best_params_ = results["params"][best]

    def _refit(self, best: Candidate, X: Matrix, y: Any, groups: Any, params: Any) -> None:
        start = time.perf_counter()
        model = fit_candidate(best, X, y, groups, params)
        if groups is not None:
            restore_splitters(model)
        self.best_estimator_, self.refit_time_ = model, time.perf_counter() - start
        if hasattr(model, "feature_names_in_"):
            self.feature_names_in_ = model.feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how metadata reaches the estimator, the scorer and the splitter."""
        router: MetadataRouter = super().get_metadata_routing()
        return router.add_self_request(self)

    def _stored_state(self) -> dict[str, Any]:
        """Leave out what scikit-learn's scorers hold, which belongs to one of its releases."""
        state = super()._stored_state()
        state.pop("scorer_", None)
        return state

    def _check_state(self) -> None:
        results, n_splits = self.cv_results_, _checks.integer("n_splits_", self.n_splits_, 1)
        n = len(results["params"])
        if any(len(values) != n for values in results.values()):
            raise ValueError(f"Each column of cv_results_ must have {n} entries.")
        if not any(name.startswith(f"split{n_splits - 1}_") for name in results):
            raise ValueError("cv_results_ does not agree with n_splits_.")
        if not _checks.boolean("multimetric_", self.multimetric_) or "best_params_" in vars(self):
            _checks.integer("best_index_", self.best_index_, 0, n - 1)
        if "refit_time_" in vars(self) and not hasattr(self.best_estimator_, "fit"):
            raise ValueError("best_estimator_ must be a model.")
        scorer = check_scoring(self.estimator, self.scoring)
        self.scorer_ = named_scorers(scorer) or scorer


class GridSearchCV(_Search, model_selection.GridSearchCV):
    """Try every combination of some parameters' values, sharing work between the candidates.

    Within a fold, a pipeline's earlier steps are fitted once for each of their settings, and
    fastml's estimators share what the mathematics allows, such as one tree that is cut back, or
    one search for the largest number of neighbours. The scores are those of separate fits, to
    `tol` where a solver iterates.

    Parameters
    ----------
    estimator : estimator
        The model or pipeline to tune, of any library. It is not changed.
    param_grid : dict or list of dicts
        The values to try for each parameter. Each dict of a list is a grid of its own.
    scoring : str, callable, list or dict, optional
        As in scikit-learn. The default is the estimator's `score`.
    n_jobs : int, optional
        The most folds at once. fastml's estimators run on threads, by default on all of
        `n_threads`. joblib runs other estimators, thousands of short fits if `n_jobs` is above
        one, and everything if a backend was chosen there.
    refit : bool, str or callable, default=True
        Fit the best candidate on all rows. With several scorers, name the one that decides. A
        callable takes `cv_results_`, and returns the index of the best.
    cv : int, splitter or iterable of (train, test), optional
        The default is five folds, stratified for a classifier.
    verbose : int, default=0
        Show one progress bar over all fits.
    pre_dispatch : int or str, default="2*n_jobs"
        How many tasks joblib prepares ahead, where it runs the fits.
    error_score : float or "raise", default=nan
        The score of a fit that fails. A warning then gives the errors.
    return_train_score : bool, default=False
        Score each fold's training rows too.

    Attributes
    ----------
    cv_results_ : dict
        A table with scikit-learn's columns, and a row for each candidate. Shared work counts in the
        times of the first candidate that needs it, and a shared step is divided among all.
    best_index_, best_params_, best_score_
        The best candidate's row, setting and mean score. Of those that tie, it is the first.
    best_estimator_, refit_time_
        The best candidate fitted on all rows, and the seconds that took. The search's `predict` and
        similar methods are that model's.
    scorer_ : callable or dict
        The scorer, or one for each name.
    multimetric_ : bool
        Whether there are several scores.
    n_splits_ : int
        The number of folds.

    References
    ----------
    M. Stone, "Cross-validatory choice and assessment of statistical predictions", Journal of the
    Royal Statistical Society B 36, 1974.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastml.model_selection import GridSearchCV
    >>> from fastml.neighbors import KNeighborsClassifier
    >>> search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 7, 49]})
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'n_neighbors': 7}
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.refit = refit
        self.cv = cv
        self.verbose = verbose
        self.pre_dispatch = pre_dispatch
        self.error_score = error_score
        self.return_train_score = return_train_score

    def _settings(self) -> Any:
        return model_selection.ParameterGrid(self.param_grid)


class RandomizedSearchCV(_Search, model_selection.RandomizedSearchCV):
    """Try settings that are drawn at random, sharing work as `GridSearchCV` does.

    Parameters
    ----------
    estimator : estimator
        The model or pipeline to tune, of any library. It is not changed.
    param_distributions : dict or list of dicts
        For each parameter, a list of values or a distribution with a method `rvs`. If all are
        lists, no setting is drawn twice. From a list of dicts, one is drawn first.
    n_iter : int, default=10
        The number of settings.
    scoring, n_jobs, refit, cv, verbose, pre_dispatch
        As for `GridSearchCV`.
    random_state : int or RandomState, optional
        Seeds the draws, which are scikit-learn's for the same seed.
    error_score, return_train_score
        As for `GridSearchCV`.

    Attributes
    ----------
    cv_results_, best_index_, best_params_, best_score_, best_estimator_, refit_time_
        As for `GridSearchCV`.
    scorer_, multimetric_, n_splits_
        As for `GridSearchCV`.

    References
    ----------
    J. Bergstra and Y. Bengio, "Random search for hyper-parameter optimization", JMLR 13, 2012.

    Examples
    --------
    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_iris
    >>> from fastml.model_selection import RandomizedSearchCV
    >>> from fastml.svm import SVC
    >>> search = RandomizedSearchCV(SVC(), {"C": loguniform(0.1, 100)}, random_state=0)
    >>> bool(search.fit(*load_iris(return_X_y=True)).best_score_ > 0.95)
    True
    """

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Seed = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_distributions = param_distributions
        self.n_iter = n_iter
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.refit = refit
        self.cv = cv
        self.verbose = verbose
        self.pre_dispatch = pre_dispatch
        self.random_state = random_state
        self.error_score = error_score
        self.return_train_score = return_train_score

    def _settings(self) -> Any:
        n_iter, rng = (
            _checks.integer("n_iter", self.n_iter, 1),
            _checks.random_state(self.random_state),
        )
        return model_selection.ParameterSampler(self.param_distributions, n_iter, random_state=rng)
