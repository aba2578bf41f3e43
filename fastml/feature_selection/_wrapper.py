"""What the three wrappers share: their input, their engine and the history that they keep."""

from abc import abstractmethod
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.parallel import Parallel
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._base.inputs.frames import has_only_numbers, is_frame
from fastml._crossval.splits import SubjectSplitter
from fastml._crossval.study import Study
from fastml._runtime.progress import Advance, progress
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError
from fastml.feature_selection._engine import Score, SubsetScorer, first_best, merits
from fastml.feature_selection._selector import _Selector


class Path(NamedTuple):
    subsets: list[Array]  # one for each step of a search
    kept: int  # the step whose subset is selected


class _Wrapper(MetaEstimatorMixin, _Selector):
    """A subclass supplies the search."""

    __metadata_request__fit: ClassVar = {"groups": True}  # as scikit-learn's group splitters do

    estimator: Any
    scoring: Any
    cv: Any
    n_jobs: int | None
    verbose: int

    @abstractmethod
    def _search(self, engine: SubsetScorer, advance: Advance) -> Path: ...

    @atomic
    def fit(self, X: Matrix, y: Any, groups: Any = None) -> Self:
        """Search for the subset of the columns on which the estimator scores best.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            A frame that has categories reaches the estimator as a frame.
        y : array of shape (n_samples,)
        groups : array of shape (n_samples,), optional
            Each row's subject. No subject is then on both sides of a fold, whatever `cv` is.

        Returns
        -------
        self
        """
        if not hasattr(self.estimator, "fit") or get_tags(self.estimator).input_tags.pairwise:
            raise InvalidParameterError(
                f"estimator must be a model of X's columns; got {self.estimator!r}."
            )
        # The values are the estimator's to judge: it may take strings, or missing ones.
        X, y = self._training_data(X, y, skip_check_array=True, ensure_2d=False)
        keep = self._needs_frame(X)
        X = self._training_data(X, dtype=None, accept_sparse="csr", skip_check_array=keep)
        if self.n_features_in_ == 0:
            raise ValueError(f"X is empty: it has shape {X.shape}.")
        if groups is None and isinstance(self.cv, SubjectSplitter):
            groups = self.cv.groups  # an outer cross-validation has put them there
        study = Study.of(self.estimator, X, y, groups)
        names = list(getattr(self, "feature_names_in_", [None] * self.n_features_in_))
        with (
            Parallel(self.n_jobs) as parallel,
            progress("steps", None, _checks.verbosity(self.verbose)) as advance,
        ):
            engine = SubsetScorer(study, names, self.cv, self.scoring, parallel)
            subsets, kept = self._search(engine, advance)
            means, stds = np.array(list(map(Score.of, engine.scores(subsets)))).T.copy()
        if means[kept] == -np.inf:
            raise ValueError("The selected columns have no finite score on any fold.")
        supports = np.array(subsets)
        self.history_ = {
            "n_features": supports.sum(axis=1),
            "score": means,
            "score_std": stds,
            "support": supports,
        }
        self.best_step_, self.support_, self.score_ = kept, subsets[kept].copy(), float(means[kept])
        self.n_subsets_scored_ = len(engine.known)
        return self

    def _needs_frame(self, X: Matrix) -> bool:
        """Indexing and checking a frame costs more than a small fit, so one needs a reason."""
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
        kept = _checks.integer("best_step_", self.best_step_, 0, len(supports) - 1)
        _checks.integer("n_subsets_scored_", self.n_subsets_scored_, 1)
        _checks.array("score_std", self.history_["score_std"], steps)
        scores = self.history_["score"]
        _checks.array("score", np.where(scores == -np.inf, 0, scores), steps)
        if not (
            self.support_.dtype == bool
            and np.array_equal(self.support_, supports[kept])
            and np.array_equal(self.history_["n_features"], supports.sum(axis=1))
            and _checks.real("score_", self.score_) == scores[kept]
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
    """A number of columns, given as such or as a share of them. None stays None."""
    if value is None:
        return None
    if isinstance(value, Integral):
        return _checks.integer(name, value, 1, n_features)
    share = _checks.real(name, value, 0, 1, ends="(]")
    return max(int(round(share * n_features, 9)), 1)  # 0.29 x 100 falls just short of 29


def best_and_smallest(engine: SubsetScorer, subsets: list[Array]) -> int:
    """The place of the subset that scores best; of those that tie, the smallest."""
    by_size = np.argsort([subset.sum() for subset in subsets])
    means = merits(engine.scores(subsets))
    return int(by_size[first_best(means[by_size])])
