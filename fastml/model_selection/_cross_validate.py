"""Cross-validation that ends in one report of all held-out predictions."""

import html
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import indexable
from sklearn.utils.parallel import Parallel, delayed

from fastml import _checks
from fastml._base.inputs import column
from fastml._base.inputs.frames import as_frame
from fastml._crossval.scores import FoldScorer
from fastml._crossval.splits import Fold, describe_splitter
from fastml._crossval.study import Study
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.metrics import DiagnosticReport, RegressionReport, diagnostic_report, regression_report


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The result of `cross_validate_report`. Printing it shows the report and the mean scores.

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

    def __repr__(self) -> str:
        return "\n".join([repr(self.report), *self._summary()])

    def _repr_html_(self) -> str | None:
        if isinstance(self.report, DiagnosticReport):
            lines = "<br>".join(map(html.escape, self._summary()))
            return f"{self.report._repr_html_()}<p>{lines}</p>"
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
    labels: Any = None,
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
    labels : array, optional
        The classes of the report, in order.
    confidence : float, default=0.95
        The confidence level of the report's intervals.
    n_jobs : int, optional
        The number of folds that joblib fits at once.
    return_estimator : bool, default=False
        Keep each fold's fitted clone.
    verbose : int, default=0
        Show a progress bar.

    Returns
    -------
    CrossValidation
        Each fold's score, the held-out predictions and their pooled report.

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
    if labels is not None and not classifies:
        raise InvalidParameterError("labels has no meaning for a regressor.")
    keep = _checks.boolean("return_estimator", return_estimator)
    as_frame(X)  # refuses a lazy table
    study = Study.of(estimator, indexable(X)[0], y, groups)
    scorer = None if scoring is None else FoldScorer(estimator, scoring)

    def report(actual: Array, predicted: Array, units: Array | None) -> Any:
        if classifies:
            return diagnostic_report(actual, predicted, labels, units, confidence=confidence)
        return regression_report(actual, predicted)

    report(study.y, study.y, None)  # a fault in y or labels is raised before any fit
    folds, results = study.folds(cv), []
    with progress("folds", len(folds), _checks.verbosity(verbose)) as advance:
        tasks = (delayed(_fit_and_score)(study, fold, scorer, keep) for fold in folds)
        for result in Parallel(n_jobs, return_as="generator")(tasks):
            results.append(result)
            advance()

    rows = np.concatenate([fold.test for fold in folds])
    order = rows.argsort(kind="stable")
    rows = rows[order]
    predictions = np.concatenate([result.predictions for result in results])[order]
    return CrossValidation(
        _stack_scores([result.score for result in results]),
        report(study.y[rows], predictions, _independent_units(rows, study.groups)),
        predictions,
        rows,
        np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])[order],
        [result.model for result in results] if keep else None,
        scorer.name if scorer else "accuracy" if classifies else "r2",
        describe_splitter(cv, study.y, study.groups, stratify=classifies),
    )


def _fit_and_score(study: Study, fold: Fold, scorer: FoldScorer | None, keep: bool) -> _FoldResult:
    model, X, y = study.fit(fold)
    predictions = column("The estimator's prediction", model.predict(X), len(y))
    if scorer is not None:
        score = scorer(model, X, y)
    elif is_classifier(model):
        score = np.mean(predictions == y)
    else:
        score = regression_report(y, predictions).r2
    return _FoldResult(predictions, score, model if keep else None)


def _independent_units(rows: Array, groups: Array | None) -> Array | None:
    """Return the unit that the bootstrap resamples for each prediction, or None if none is needed.

    The unit is the subject. Without subjects it is the row, if any row was tested more than once.
    """
    if groups is not None:
        return np.asarray(groups[rows])
    return rows if (rows[1:] == rows[:-1]).any() else None


def _stack_scores(scores: list[Any]) -> Any:
    """Return the folds' scores as an array, or a dict of arrays. A NaN may replace a dict."""
    if names := next((score for score in scores if isinstance(score, dict)), None):
        dicts = [each if isinstance(each, dict) else dict.fromkeys(names, each) for each in scores]
        return {name: _stack_scores([score[name] for score in dicts]) for name in names}
    return np.array(scores, np.float64)
