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
from fastml._crossval.splits import Fold, described
from fastml._crossval.study import Study
from fastml._runtime.progress import progress
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.metrics import DiagnosticReport, RegressionReport, diagnostic_report, regression_report


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """What `cross_validate_report` found.

    Attributes
    ----------
    scores : ndarray of shape (n_folds,)
        Each fold's score; NaN where it is undefined. With several scorers, a dict of these.
    report : DiagnosticReport or RegressionReport
        Of the held-out predictions of all folds together.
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
            *(f"{name}: {_over_folds(scores)}" for name, scores in named.items()),
        ]


def _over_folds(scores: Array) -> str:
    defined = scores[~np.isnan(scores)]
    if len(defined) == 0:
        return "undefined on every fold"
    with np.errstate(invalid="ignore"):  # a score may be infinite
        mean, spread = defined.mean(), defined.std()
    form = ".3g" if 0 < abs(mean) < 0.01 else ".3f"
    where = "folds" if len(defined) == len(scores) else f"{len(defined)} folds where it is defined"
    return f"mean {mean:{form}}, standard deviation {spread:{form}} over the {where}"


class _Trial(NamedTuple):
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
        Make it a pipeline of every step that learns from the data, scaling and selection too.
    X : array, sparse matrix, frame or list of documents
    y : array of shape (n_samples,)
    groups : array of shape (n_samples,), optional
        Each row's subject. No subject is then on both sides of a fold, nor of a split that the
        estimator makes for itself. What cannot keep that promise is refused.
    cv : int, splitter or iterable of (train, test), optional
        The default is five folds, stratified for a classifier. With `groups`, a splitter of rows
        splits subjects instead: `LeaveOneOut` leaves one subject out.
    scoring : str, callable, list or dict, optional
        As in scikit-learn. The default is accuracy for a classifier, and R2 for a regressor.
    labels : array, optional
        The classes of the report, in order.
    confidence : float, default=0.95
        Of the report's intervals.
    n_jobs : int, optional
        The number of folds that joblib fits at once.
    return_estimator : bool, default=False
    verbose : int, default=0
        Show a progress bar.

    Returns
    -------
    CrossValidation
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

    report(study.y, study.y, None)  # a fault in y or labels should not wait for the fits
    folds, trials = study.folds(cv), []
    with progress("folds", len(folds), _checks.verbosity(verbose)) as advance:
        tasks = (delayed(_try)(study, fold, scorer, keep) for fold in folds)
        for trial in Parallel(n_jobs, return_as="generator")(tasks):
            trials.append(trial)
            advance()

    rows = np.concatenate([fold.test for fold in folds])
    order = rows.argsort(kind="stable")
    rows, predictions = rows[order], np.concatenate([trial.predictions for trial in trials])[order]
    return CrossValidation(
        _gathered([trial.score for trial in trials]),
        report(study.y[rows], predictions, _independent_units(rows, study.groups)),
        predictions,
        rows,
        np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])[order],
        [trial.model for trial in trials] if keep else None,
        scorer.name if scorer else "accuracy" if classifies else "r2",
        described(cv, study.y, study.groups, stratify=classifies),
    )


def _try(study: Study, fold: Fold, scorer: FoldScorer | None, keep: bool) -> _Trial:
    model, X, y = study.fit(fold)
    predictions = column("The estimator's prediction", model.predict(X), len(y))
    if scorer is not None:
        score = scorer(model, X, y)
    elif is_classifier(model):
        score = np.mean(predictions == y)
    else:
        score = regression_report(y, predictions).r2
    return _Trial(predictions, score, model if keep else None)


def _independent_units(rows: Array, groups: Array | None) -> Array | None:
    """A row that is tested again is no new evidence, so its predictions are resampled together."""
    if groups is not None:
        return np.asarray(groups[rows])
    return rows if (rows[1:] == rows[:-1]).any() else None


def _gathered(scores: list[Any]) -> Any:
    """The folds' scores as an array, or a dict of arrays. One NaN may stand for a whole dict."""
    if names := next((score for score in scores if isinstance(score, dict)), None):
        dicts = [each if isinstance(each, dict) else dict.fromkeys(names, each) for each in scores]
        return {name: _gathered([score[name] for score in dicts]) for name in names}
    return np.array(scores, np.float64)
