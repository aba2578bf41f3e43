"""The base class of the three wrappers, which reads their input and keeps their history."""

from abc import abstractmethod
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._base.inputs.frames import has_only_numbers, is_frame
from fastml._crossval.splits import SubjectSplitter
from fastml._crossval.study import Study
from fastml._runtime.progress import Advance, progress
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.feature_selection._engine import (
    ScoreSummary,
    SubsetScorer,
    comparable_means,
    first_best,
)
from fastml.feature_selection._selector import _Selector


class SearchPath(NamedTuple):
    """The subset at each step of a search, and the step whose subset is selected."""

    subsets: list[Array]
    best_step: int


class _Wrapper(MetaEstimatorMixin, _Selector):
    """A selector that searches subsets by cross-validated score. A subclass supplies `_search`."""

    __metadata_request__fit: ClassVar = {"groups": True}  # as scikit-learn's group splitters do

    estimator: Any
    scoring: Any
    cv: Any
    n_jobs: int | None
    verbose: int

    @abstractmethod
    def _search(self, engine: SubsetScorer, advance: Advance) -> SearchPath: ...

    @atomic
    def fit(self, X: Matrix, y: Any, groups: Any = None) -> Self:
        """Search for the subset of the columns on which the estimator scores best.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The estimator gets a frame if X has columns that are not numbers, or if it holds a
            `ColumnTransformer`. Otherwise it gets an array.
        y : array of shape (n_samples,)
            The target.
        groups : array of shape (n_samples,), optional
            Each row's subject. No subject is then on both sides of a fold, whatever `cv` is.

        Returns
        -------
        self

        Notes
        -----
        A fold whose score is undefined is left out of the mean, and the fit raises if all are. R2
        is the exception: if every fold has one value of the target, as under leave-one-out, each
        fold's error is measured against the variance of all rows. If a score is undefined on a fold
        for some subsets only, they are compared as if they had the worst score of the others there.
        """
        if not hasattr(self.estimator, "fit") or get_tags(self.estimator).input_tags.pairwise:
            raise InvalidParameterError(
                f"estimator must be a model of X's columns; got {self.estimator!r}."
            )
        # The estimator checks the values itself, since it may take strings or missing values.
        X, y = self._training_data(X, y, skip_check_array=True, ensure_2d=False)
        keep_frame = self._needs_frame(X)
        X = self._training_data(X, dtype=None, accept_sparse="csr", skip_check_array=keep_frame)
        if self.n_features_in_ == 0:
            raise ValueError(f"X is empty: it has shape {X.shape}.")
        if groups is None and isinstance(self.cv, SubjectSplitter):
            groups = self.cv.groups  # an outer cross-validation has put them there
        study = Study.of(self.estimator, X, y, groups)
        names = list(getattr(self, "feature_names_in_", [None] * self.n_features_in_))
        with progress("steps", None, _checks.verbosity(self.verbose)) as advance:
            engine = SubsetScorer(study, names, self.cv, self.scoring, self.n_jobs)
            subsets, best_step = self._search(engine, advance)
            means, stds = np.array(list(map(ScoreSummary.of, engine.scores(subsets)))).T.copy()
        if means[best_step] == -np.inf:
            raise ValueError("The selected columns have no finite score on any fold.")
        supports = np.array(subsets)
        self.history_ = {
            "n_features": supports.sum(axis=1),
            "score": means,
            "score_std": stds,
            "support": supports,
        }
        self.best_step_, self.support_ = best_step, subsets[best_step].copy()
        self.score_ = float(means[best_step])
        self.n_subsets_scored_ = len(engine.cache)
        return self

    def _needs_frame(self, X: Matrix) -> bool:
        """Return whether X must stay a frame. Indexing a frame costs more than a small fit."""
        parts = self.estimator.get_params().values()
        return is_frame(X) and (
            not has_only_numbers(X)
            or any(isinstance(part, ColumnTransformer) for part in parts)  # it may go by names
        )

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.support_

    def _check_state(self) -> None:
        supports, d = self.history_["support"], self.n_features_in_
        if supports.dtype != bool or supports.ndim != 2 or supports.shape[1] != d:
            raise ValueError(f"history_ must hold a mask of {d} columns for each step.")
        steps = (len(supports),)
        best_step = _checks.integer("best_step_", self.best_step_, 0, len(supports) - 1)
        _checks.integer("n_subsets_scored_", self.n_subsets_scored_, 1)
        _checks.array("score_std", self.history_["score_std"], steps)
        scores = self.history_["score"]
        _checks.array("score", np.where(scores == -np.inf, 0, scores), steps)
        if not (
            self.support_.dtype == bool
            and np.array_equal(self.support_, supports[best_step])
            and np.array_equal(self.history_["n_features"], supports.sum(axis=1))
            and _checks.real("score_", self.score_) == scores[best_step]
        ):
            raise ValueError("support_ and score_ do not agree with history_.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        if hasattr(self.estimator, "__sklearn_tags__"):
            inner = get_tags(self.estimator).input_tags
            # A composite's tags do not tell whether one of its parts fills in missing values.
            composite = isinstance(self.estimator, Pipeline | MetaEstimatorMixin)
            tags.input_tags.sparse = inner.sparse
            tags.input_tags.allow_nan = inner.allow_nan or composite
        return tags


def feature_count(name: str, value: object, n_features: int) -> int | None:
    """Return a number of columns, given as a number or as a fraction. None stays None."""
    if value is None:
        return None
    if isinstance(value, Integral):
        return _checks.integer(name, value, 1, n_features)
    fraction = _checks.real(name, value, 0, 1, ends="(]")
    return max(int(round(fraction * n_features, 9)), 1)  # 0.29 x 100 falls just short of 29


def best_and_smallest(engine: SubsetScorer, subsets: list[Array]) -> int:
    """Return the index of the subset that scores best; of those that tie, the smallest."""
    by_size = np.argsort([subset.sum() for subset in subsets])
    means = comparable_means(engine.scores(subsets))
    return int(by_size[first_best(means[by_size])])
