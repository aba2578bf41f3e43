"""Recursive feature elimination: fit, drop the least important columns, and fit again."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from fastml import _checks
from fastml._runtime.progress import Advance
from fastml._typing import Array, Matrix, Seed
from fastml._validation.nested import fit_clone
from fastml._validation.study import Study
from fastml._validation.tables import take_columns
from fastml.feature_selection._engine import SubsetScorer
from fastml.feature_selection._statistics import numeric_table
from fastml.feature_selection._wrapper import Path, _Wrapper, best_and_smallest, feature_count
from fastml.solvers.moments import class_spreads

IMPORTANCES = "auto", "coef_", "feature_importances_", "permutation"


class RecursiveEliminator(_Wrapper):
    """Drop the columns that matter least to the estimator, a few at a time.

    Parameters
    ----------
    estimator : estimator
    n_features_to_select : int or float, optional
        A number or a share of the columns, at which to stop. Without it the search runs down to
        one column, and keeps the best subset on the way; of those that tie, the smallest.
    step : int or float, default=1
        The columns to drop at once: a number, or a share of those that are left.
    importance : {"auto", "coef_", "feature_importances_", "permutation"}, default="auto"
        A coefficient is multiplied by its column's standard deviation, so units do not matter.
        "permutation" is the held-out score that is lost when the column is shuffled. "auto" takes
        that where the estimator has no coefficient for each column.
    n_repeats : int, default=5
        Shuffles of each column, on each fold.
    random_state : int, RandomState or None
        Of the shuffles.
    scoring : str or callable, optional
        As in scikit-learn; by default the estimator's `score`.
    cv : int, splitter or iterable of (train, test), optional
        The default is five folds, stratified for a classifier.
    n_jobs : int, optional
        The number of fits that joblib runs at once. No result depends on it.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    support_ : ndarray of bool, of shape (n_features,)
    score_ : float
        The mean score of the selected columns. Having been chosen for it, it is optimistic.
    history_ : dict of ndarray
        "n_features", "score", "score_std" and "support", with an entry for each step.
    best_step_ : int
        The entry that was selected.
    n_subsets_scored_ : int
    ranking_ : ndarray of shape (n_features,)
        1 for the selected columns, 2 for the last to be dropped before them, and so on.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        n_features_to_select: float | None = None,
        step: float = 1,
        importance: str = "auto",
        n_repeats: int = 5,
        random_state: Seed = None,
        scoring: Any = None,
        cv: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.n_features_to_select = n_features_to_select
        self.step = step
        self.importance = importance
        self.n_repeats = n_repeats
        self.random_state = random_state
        self.scoring = scoring
        self.cv = cv
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def ranking_(self) -> Array:
        return np.asarray(1 + (~self.history_["support"][: self.best_step_ + 1]).sum(axis=0))

    def _search(self, engine: SubsetScorer, advance: Advance) -> Path:
        wanted = feature_count(
            "n_features_to_select", self.n_features_to_select, self.n_features_in_
        )
        source = _checks.choice("importance", self.importance, IMPORTANCES)
        n_repeats = _checks.integer("n_repeats", self.n_repeats, 1)
        rng, least = _checks.random_state(self.random_state), wanted or 1
        self._dropped(1)  # checks `step` before any fit

        subsets = [np.ones(self.n_features_in_, bool)]
        while len(columns := np.flatnonzero(subsets[-1])) > least:
            importances = _read_off(engine.study, columns, source)
            if importances is None:
                source = "permutation"
                importances = engine.permutation_importances(subsets[-1], n_repeats, rng)
            weakest = columns[(-importances).argsort(kind="stable")[::-1]]
            subsets.append(subsets[-1].copy())
            subsets[-1][weakest[: min(self._dropped(len(columns)), len(columns) - least)]] = False
            advance()
        return Path(subsets, len(subsets) - 1 if wanted else best_and_smallest(engine, subsets))

    def _dropped(self, n_left: int) -> int:
        if isinstance(self.step, float | np.floating):
            return max(int(_checks.real("step", self.step, 0, 1, ends="()") * n_left), 1)
        return _checks.integer("step", self.step, 1)


def _read_off(study: Study, columns: Array, source: str) -> Array | None:
    """The importances that a fit on all rows shows. None asks for permutation."""
    if source == "permutation":
        return None
    X = take_columns(study.X, columns)
    model, X = _last_step(fit_clone(study.estimator, X, study.y, study.groups), X)
    values = getattr(model, "coef_" if source == "auto" else source, None)
    if values is None or np.shape(values)[-1:] != columns.shape:
        if source == "auto":
            return None
        raise ValueError(
            f"{type(study.estimator).__name__} has no {source} for each column of X. "
            "Use importance='permutation'."
        )
    if source == "feature_importances_":
        return np.asarray(values, np.float64)
    coefficients = values.toarray() if sparse.issparse(values) else np.asarray(values, np.float64)
    spreads = np.sqrt(class_spreads(numeric_table(X), np.zeros(len(study.y), int)).squares[0])
    return np.asarray(np.linalg.norm(coefficients.reshape(-1, len(columns)) * spreads, axis=0))


def _last_step(model: Any, X: Matrix) -> tuple[Any, Matrix]:
    """A pipeline's model and the X that it sees, as long as each column stays itself."""
    if not isinstance(model, Pipeline):
        return model, X
    if len(model) > 1:
        names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])
        try:
            same_columns = np.array_equal(model[:-1].get_feature_names_out(names), names)
        except AttributeError:  # a step does not say what it makes
            same_columns = False
        if not same_columns:
            return model, X
        X = model[:-1].transform(X)
    return _last_step(model[-1], X)
