"""Cross-validation that ends in one report of all held-out predictions."""

import html
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor

from fastml import _checks
from fastml._base.inputs import column, encode_classes, encode_groups
from fastml._base.inputs.frames import as_frame
from fastml._base.inputs.tables import indexable
from fastml._crossval.nested import fit_clone, restore_splitters
from fastml._crossval.parallel import fit_runner
from fastml._crossval.scores import FoldScorer
from fastml._crossval.splits import Fold, describe_splitter
from fastml._crossval.study import Study
from fastml._runtime.locks import cached_property
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.metrics import DiagnosticReport, RegressionReport, diagnostic_report, regression_report
from fastml.metrics._counts import event_index
from fastml.metrics._risk import risk_report
from fastml.metrics._risk_report import RiskReport


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The result of `cross_validate_report`. Printing it shows the reports and the mean scores.

    Attributes
    ----------
    scores : ndarray of shape (n_folds,)
        Each fold's score; NaN where it is undefined. With several scorers, a dict of these.
    report : DiagnosticReport or RegressionReport
        The report on the held-out predictions of all folds together. It is defined where single
        folds are not, as under leave-one-out. If a splitter tests a row several times, the counts
        include every prediction, and the intervals resample whole rows, so repeats do not narrow
        them.
    predictions, rows, folds : ndarray of shape (n_predictions,)
        Each of those predictions, with its row of X and its fold, in the order of the rows.
        If every row was tested once, `predictions` lines up with y.
    estimators : list or None
        Each fold's fitted clone, if `return_estimator` was set.
    scoring : str
        The name of the score, if there is only one.
    splitter : str
        The splitter that made the folds.
    classes : ndarray of shape (n_classes,) or None
        The sorted classes of y; None for a regressor.
    probabilities : ndarray of shape (n_predictions, n_classes) or None
        The held-out probabilities of `classes`, if the estimator has `predict_proba`. A class that
        a fold's training rows lack has the probability 0 there.
    final_estimator : estimator or None
        The clone that was fitted on all rows, if `refit` was set.
    """

    __module__ = "fastml.model_selection"

    scores: Any
    report: DiagnosticReport | RegressionReport
    predictions: Array
    rows: Array
    folds: Array
    estimators: list[Any] | None
    scoring: str = "score"
    splitter: str = "cv"
    classes: Array | None = None
    probabilities: Array | None = None
    final_estimator: Any = None
    _report_risk: Callable[[], RiskReport] | None = None

    @cached_property
    def risk(self) -> RiskReport | None:
        """The `RiskReport` of the held-out probabilities, which is computed on first use.

        It is None without probabilities, and unless there are two classes or `event` was given.
        """
        return None if self._report_risk is None else self._report_risk()

    def __repr__(self) -> str:
        reports = [self.report] if self.risk is None else [self.report, self.risk]
        return "\n".join(["\n\n".join(map(repr, reports)), *self._summary()])

    def _repr_html_(self) -> str | None:
        if isinstance(self.report, DiagnosticReport):
            risk = "" if self.risk is None else self.risk._repr_html_()
            lines = "<br>".join(map(html.escape, self._summary()))
            return f"{self.report._repr_html_()}{risk}<p>{lines}</p>"
        return None

    def _summary(self) -> list[str]:
        named = self.scores if isinstance(self.scores, dict) else {self.scoring: self.scores}
        return [
            f"pooled over {self.folds.max() + 1} folds of {self.splitter}",
            *(f"{name}: {_summarise_scores(scores)}" for name, scores in named.items()),
        ]


def _summarise_scores(scores: Array) -> str:
    defined = scores[~np.isnan(scores)]
    if len(defined) == 0:
        return "undefined on every fold"
    with np.errstate(invalid="ignore"):  # a score may be infinite
        mean, std = defined.mean(), defined.std()
    form = ".3g" if 0 < abs(mean) < 0.01 else ".3f"
    where = "folds" if len(defined) == len(scores) else f"{len(defined)} folds where it is defined"
    return f"mean {mean:{form}}, standard deviation {std:{form}} over the {where}"


class _FoldResult(NamedTuple):
    predictions: Array
    probabilities: Array | None
    score: Any
    model: Any


def cross_validate_report(
    estimator: Any,
    X: Matrix,
    y: Any,
    groups: Any = None,
    cv: Any = None,
    *,
    scoring: Any = None,
    sample_weight: Any = None,
    labels: Any = None,
    event: Any = None,
    refit: bool = False,
    confidence: float = 0.95,
    n_jobs: int | None = None,
    return_estimator: bool = False,
    verbose: int = 0,
) -> CrossValidation:
    """Fit a clone on each fold, and report on the predictions for the rows that it did not see.

    Parameters
    ----------
    estimator : classifier or regressor
        A pipeline of every step that learns from the data, scaling and selection included. It is
        not changed. A fit that fails raises, and names the rows that its fold holds out.
    X : array, sparse matrix, frame or list of documents
        The samples. A frame may be of pandas or polars.
    y : array of shape (n_samples,)
        The target.
    groups : array of shape (n_samples,), optional
        Each row's subject. No subject is then on both sides of a fold, nor of a split that the
        estimator makes for itself. Where that cannot be guaranteed, it raises; see Notes.
    cv : int, splitter or iterable of (train, test), optional
        The default is five folds, stratified for a classifier. With `groups`, a splitter of rows
        splits subjects instead: `LeaveOneOut` leaves one subject out.
    scoring : str, callable, list or dict, optional
        As in scikit-learn. The default is accuracy for a classifier, and R2 for a regressor.
    sample_weight : array of shape (n_samples,), optional
        Sampling weights, for the scores and reports, and for every step and search of the estimator
        that takes any. A predictor that takes none is refused. For the folds and the intervals, a
        row is one observation, whatever its weight.
    labels : array, optional
        The classes of the report, in order.
    event : label, optional
        The class whose risk is reported. Of two classes the default is the second in sorted order.
    refit : bool, default=False
        Also fit a clone on all rows, as `final_estimator`. Its own splits keep subjects apart as
        those in the folds do, and it does not keep `groups`.
    confidence : float, default=0.95
        The confidence level of the report's intervals.
    n_jobs : int, optional
        The most folds that are fitted at once, on threads or by joblib as in `GridSearchCV`.
    return_estimator : bool, default=False
        Keep each fold's fitted clone.
    verbose : int, default=0
        Show a progress bar.

    Returns
    -------
    CrossValidation
        Each fold's score, the held-out predictions and probabilities, and their pooled reports.

    Notes
    -----
    Undefined scores: A fold's score is NaN in these cases, and means pass over it:

    - The fold has one row or one value of the target, and the score divides by the target's
      variance, as R2, explained variance and D2 do.
    - The fold lacks a class, and the score is the ROC area or average precision, or it raises a
      ValueError, which becomes a warning.
    - The fold has one class, and the score is Matthews's coefficient, kappa, a likelihood ratio or
      D2.
    - The fold has a class that the model lacks, and the score is the log loss, the Brier score or
      top-k accuracy. Where only the fold lacks a class, these are computed over the model's
      classes.
    - The fold lacks a class, and recall, F1, Jaccard's index or binary precision has a denominator
      of zero, unless the scorer sets `zero_division`. An average passes over that class.

    Splitters: With `groups`, `cv` and every `cv` inside the estimator are treated as follows,
    whether or not scikit-learn's metadata routing is on:

    - An integer becomes `StratifiedGroupKFold` for a classifier, and otherwise `GroupKFold`. A fold
      that this leaves empty gets a subject from the fullest fold.
    - None means five such folds, or one for each subject if there are fewer. `RidgeCV(cv=None)`
      gets these in place of its leave-one-out.
    - `KFold`, `StratifiedKFold` and `RepeatedStratifiedKFold` become their group versions, with the
      same number of folds, shuffling and seed.
    - `LeaveOneOut`, `LeavePOut`, `ShuffleSplit` and `RepeatedKFold` split subjects instead of rows,
      and their sizes count subjects.
    - Any other splitter, or a list of splits, is used as it is, and refused if it divides a
      subject.

    A `fit` that has a parameter `groups` is given them. A search whose candidates need `groups`
    runs with `error_score="raise"`, so that a refusal cannot pass for a bad score.

    Refused estimators: With `groups`, these raise an error:

    - Early stopping on held-out rows, where `fit` takes no `groups`. scikit-learn's histogram
      boosting does it by default above 10,000 rows. Set `early_stopping=False` or
      `n_iter_no_change=None`.
    - scikit-learn's `SVC(probability=True)`. Use `CalibratedClassifierCV`.
    - A parameter whose name suggests a split, such as `holdout_size` or `n_folds`, where `fit`
      takes no `groups`. Turn it off, or give `fit` a parameter `groups`.
    - An estimator that builds and keeps a part with a `cv` during its fit. Pass that part in as a
      parameter.
    - A splitter, early stopping or reduced-error pruning inside an estimator that passes no
      metadata on, such as AdaBoost. Move it outside, or turn it off.
    - One of those inside a `StackingClassifier`, whose final estimator scikit-learn then gives
      `groups` too. Choose a final estimator that has a `cv`.
    - `CalibratedClassifierCV(ensemble=False)` inside a search. Put the search inside it.
    - A search that sets another search's `param_grid`. Give those candidates to the inner search.
    - A search in which only some candidates need `groups`, or whose estimator takes none until a
      candidate is set. Run one search for each kind, with such a candidate in its estimator.
    """
    classifies = is_classifier(estimator)
    if not (classifies or is_regressor(estimator)):
        raise InvalidParameterError(f"estimator must classify or regress; got {estimator!r}.")
    for name, value in ("labels", labels), ("event", event):
        if value is not None and not classifies:
            raise InvalidParameterError(f"{name} has no meaning for a regressor.")
    keep = _checks.boolean("return_estimator", return_estimator)
    refit = _checks.boolean("refit", refit)
    as_frame(X)  # refuses a lazy table
    study = Study.of(estimator, indexable(X)[0], y, groups, sample_weight)
    scorer = None if scoring is None else FoldScorer(estimator, scoring)

    def report(actual: Array, predicted: Array, units: Any = None, weights: Any = None) -> Any:
        if not classifies:
            return regression_report(actual, predicted, sample_weight=weights)
        options = {"event": event, "sample_weight": weights, "confidence": confidence}
        return diagnostic_report(actual, predicted, labels, units, **options)

    report(study.y, study.y)  # a fault in y, labels or event is raised before any fit
    classes = encode_classes("y", study.y)[0] if classifies else None
    folds = study.folds(cv)
    with progress("folds", len(folds), _checks.verbosity(verbose)) as advance:
        runner = fit_runner([estimator], scorer and scorer.scorer, study.X, n_jobs)
        calls = (partial(_fit_and_score, study, fold, classes, scorer, keep) for fold in folds)
        results = runner(calls, lambda _: advance())

    rows = np.concatenate([fold.test for fold in folds])
    order = rows.argsort(kind="stable")
    rows = rows[order]
    predictions = np.concatenate([result.predictions for result in results])[order]
    actual, subjects, weights = study.columns_of(rows)
    units = _independent_units(rows, subjects)
    probabilities = report_risk = None
    by_fold = [result.probabilities for result in results if result.probabilities is not None]
    if classes is not None and len(by_fold) == len(folds):
        probabilities = np.concatenate(by_fold)[order]
        if probabilities.shape[1] == 2 or event is not None:
            place = event_index(classes.tolist(), event)
            risk = probabilities[:, place].clip(0, 1)  # rounding can leave a model's just beyond
            options: dict[str, Any] = {"sample_weight": weights, "confidence": confidence}
            report_risk = partial(risk_report, actual, risk, units, event=classes[place], **options)
    return CrossValidation(
        _stack_scores([result.score for result in results]),
        report(actual, predictions, units, weights),
        predictions,
        rows,
        np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])[order],
        [result.model for result in results] if keep else None,
        scorer.name if scorer else "accuracy" if classifies else "r2",
        describe_splitter(cv, study.y, study.groups, stratify=classifies),
        classes,
        probabilities,
        _fit_on_all_rows(study) if refit else None,
        report_risk,
    )


def _fit_and_score(
    study: Study, fold: Fold, classes: Array | None, scorer: FoldScorer | None, keep: bool
) -> _FoldResult:
    model, X, y = study.fit(fold)
    weights = None if study.weights is None else study.weights[fold.test]
    predictions = column("The estimator's prediction", model.predict(X), len(y))
    probabilities = None
    if classes is not None and hasattr(model, "predict_proba") and hasattr(model, "classes_"):
        probabilities = np.zeros((len(y), len(classes)))
        probabilities[:, classes.searchsorted(model.classes_)] = model.predict_proba(X)
    if scorer is not None:
        score = scorer(model, X, y, weights)
    elif weights is not None and not weights.any():
        score = np.nan
    elif classes is not None:
        score = np.average(predictions == y, weights=weights)
    else:
        score = regression_report(y, predictions, sample_weight=weights).r2
    return _FoldResult(predictions, probabilities, score, model if keep else None)


def _fit_on_all_rows(study: Study) -> Any:
    model = fit_clone(*study)
    restore_splitters(model)
    return model


def _independent_units(rows: Array, subjects: Array | None) -> Array | None:
    """Return the unit that the bootstrap resamples for each prediction, or None if none is needed.

    The unit is the subject. Without subjects it is the row, if any row was tested more than once.
    """
    if subjects is not None:
        return encode_groups(subjects, len(rows))
    return rows if (rows[1:] == rows[:-1]).any() else None


def _stack_scores(scores: list[Any]) -> Any:
    """Return the folds' scores as an array, or a dict of arrays. A NaN may replace a dict."""
    if names := next((score for score in scores if isinstance(score, dict)), None):
        dicts = [each if isinstance(each, dict) else dict.fromkeys(names, each) for each in scores]
        return {name: _stack_scores([score[name] for score in dicts]) for name in names}
    return np.array(scores, np.float64)
