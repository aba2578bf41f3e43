"""Score a model on a fold, with NaN where the fold's targets leave the score undefined.

scikit-learn's metrics have no single way to say so. R2 of a constant target is 0, 1 or a huge
rounding error, recall without positive rows is 0, and the log loss raises if a class is absent.
"""

import math
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

from fastml._base.inputs.tables import take_rows
from fastml._typing import Array, Matrix
from fastml.exceptions import warn

# scikit-learn's metrics, by what they need of a fold that lacks a class.
NEED_EVERY_CLASS = {"average_precision_score", "roc_auc_score"}
NEED_TWO_CLASSES = {
    "cohen_kappa_score",
    "d2_brier_score",
    "d2_log_loss_score",
    "matthews_corrcoef",
    "negative_likelihood_ratio",
    "positive_likelihood_ratio",
}
INFER_CLASSES_FROM_Y = {  # they use y to tell the class of each column of probabilities
    "brier_score_loss",
    "d2_brier_score",
    "d2_log_loss_score",
    "hinge_loss",
    "log_loss",
    "top_k_accuracy_score",
}
RATIOS = {"f1_score", "fbeta_score", "jaccard_score", "precision_score", "recall_score"}
DEPEND_ON_CLASSES = NEED_EVERY_CLASS | NEED_TWO_CLASSES | INFER_CLASSES_FROM_Y | RATIOS
PERTURBATION = 2.0**-20


class FoldScorer:
    """A scorer for any `scoring` of scikit-learn. With several scorers, a call returns a dict.

    Given a `variance`, a score that a constant target leaves undefined is replaced by R2 with that
    variance in place of the fold's own.
    """

    def __init__(self, estimator: Any, scoring: Any, variance: float | None = None) -> None:
        self.variance = variance
        self.scorer = check_scoring(estimator, scoring)
        self.classifies = is_classifier(estimator)
        self.scorers: dict[str, FoldScorer] = {}
        if isinstance(scoring, list | tuple | set | Mapping):
            named = scoring if isinstance(scoring, Mapping) else {name: name for name in scoring}
            self.scorers = {name: FoldScorer(estimator, each) for name, each in named.items()}
        found = re.match(r"make_scorer\((\w+)", repr(self.scorer))  # its attributes are private
        self.metric = found[1] if found else None
        self.name = scoring if isinstance(scoring, str) else self.metric or _name_of(scoring)
        self.needs_variance: Any = None

    def __call__(self, model: Any, X: Matrix, y: Array, weights: Array | None = None) -> Any:
        if weights is not None and not weights.all():
            if not weights.any():
                return math.nan
            rows = np.flatnonzero(weights)
            X, y, weights = take_rows(X, rows), y[rows], weights[rows]
        if self.scorers and (
            weights is not None or (_lacks_class(model, y) if self.classifies else is_constant(y))
        ):
            return {name: scorer(model, X, y, weights) for name, scorer in self.scorers.items()}
        if not self.classifies:
            score = self._score_constant_target if is_constant(y) else self._score
            return score(model, X, y, weights)
        try:
            if self.metric in DEPEND_ON_CLASSES and _lacks_class(model, y):
                return self._score_missing_classes(model, X, y, weights)
            return self._score(model, X, y, weights)
        except ValueError as error:
            if not _lacks_class(model, y):
                raise
            warn(f"{self.name} is NaN on a fold that lacks a class, where it raised: {error}")
            return math.nan

    def _score(self, model: Any, X: Matrix, y: Array, weights: Array | None, **options: Any) -> Any:
        if weights is not None:
            options["sample_weight"] = weights
        return self.scorer(model, X, y, **options)

    def _score_constant_target(self, model: Any, X: Matrix, y: Array, weights: Array | None) -> Any:
        """Score a fold whose target is constant; NaN if the score divides by its variance.

        Such a score is recognised, whoever wrote the scorer, because it jumps when one of two equal
        targets is perturbed a little.
        """
        if self.needs_variance is None:
            twice = take_rows(X, np.zeros(2, np.intp))
            scores = (
                self.scorer(model, twice, np.array([1, 1 + by])) for by in (0.0, PERTURBATION)
            )
            self.needs_variance = _for_each(_differ, *scores)
        if self.needs_variance is True:
            if not self.variance:
                return math.nan
            squares = (np.ravel(model.predict(X)) - y) ** 2
            return 1 - np.average(squares, weights=weights) / self.variance
        score = self._score(model, X, y, weights)
        return _for_each(
            lambda value, undefined: math.nan if undefined else value, score, self.needs_variance
        )

    def _score_missing_classes(self, model: Any, X: Matrix, y: Array, weights: Array | None) -> Any:
        """Score a fold whose test rows and training rows do not have the same classes."""
        present, known = set(y.tolist()), set(model.classes_.tolist())
        if self.metric in NEED_EVERY_CLASS or (
            self.metric in NEED_TWO_CLASSES and len(present) < 2
        ):
            return math.nan
        if self.metric in INFER_CLASSES_FROM_Y:
            if not present <= known:
                return math.nan
            # A row of weight zero for each class tells the metric which classes there are.
            weights = np.r_[np.ones(len(y)) if weights is None else weights, np.zeros(len(known))]
            rows = take_rows(X, np.r_[: len(y), np.zeros(len(known), np.intp)])
            return self._score(model, rows, np.append(y, model.classes_), weights)
        text = repr(self.scorer)
        # An average that passed over an undefined precision would reward never predicting a class.
        is_averaged = self.metric == "precision_score" and re.search("average=(macro|weigh)", text)
        if self.metric in RATIOS and "zero_division=" not in text and not is_averaged:
            with sklearn.config_context(enable_metadata_routing=True):  # or it takes no options
                if self.metric != "jaccard_score":  # which takes only 0 and 1
                    return self._score(model, X, y, weights, zero_division=math.nan)
                low, high = (
                    self._score(model, X, y, weights, zero_division=each) for each in (0, 1)
                )
                return low if low == high else math.nan
        return self._score(model, X, y, weights)


def _lacks_class(model: Any, y: Array) -> bool:
    """Return whether the test rows or the training rows lack a class that the others have."""
    return hasattr(model, "classes_") and set(y.tolist()) != set(model.classes_.tolist())


def is_constant(y: Array) -> bool:
    return y.dtype.kind in "biufO" and bool((y == y[0]).all())


def _differ(first: float, second: float) -> bool:
    return not math.isclose(first, second, rel_tol=1e-3, abs_tol=0.5)


def _for_each(function: Any, *scores: Any) -> Any:
    """Apply `function` to scores, or name by name if a scorer returned dicts."""
    if isinstance(scores[0], Mapping):
        return {name: function(*(each[name] for each in scores)) for name in scores[0]}
    return function(*scores)


def _name_of(scoring: Any) -> str:
    return getattr(scoring.func if isinstance(scoring, partial) else scoring, "__name__", "score")
