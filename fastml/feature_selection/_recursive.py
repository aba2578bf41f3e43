"""Recursive feature elimination: fit, drop the least important columns, and fit again."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._runtime.progress import Advance
from fastml._typing import Array, Seed
from fastml.feature_selection import _importance
from fastml.feature_selection._engine import SubsetScorer
from fastml.feature_selection._wrapper import SearchPath, _Wrapper, best_and_smallest, feature_count

IMPORTANCES = "auto", "coef_", "feature_importances_", "permutation"


class RecursiveEliminator(_Wrapper):
    """Recursive feature elimination: drop the least important columns, a few at a time.

    The elimination runs once inside each fold, to score each number of columns, and once on all
    rows, to choose the columns.

    Parameters
    ----------
    estimator : estimator
        The model that is cross-validated on each subset. Write its parameters for the whole of X.
    n_features_to_select : int or float, optional
        The number or fraction of columns at which to stop. Without it the search runs down to
        one column, and keeps the number that scores best; of those that tie, the smallest.
    step : int or float, default=1
        The columns to drop at once: a number, or a fraction of those that are left.
    importance : {"auto", "coef_", "feature_importances_", "permutation"}, default="auto"
        A coefficient is multiplied by its column's standard deviation, so units do not matter.
        "permutation" is the held-out score that is lost when the column is shuffled. "auto" takes
        that where the estimator has no coefficient for each column. Inside a fold, the shuffles
        are judged on three folds of its training rows, which takes three more fits for each step.
        A pipeline's final model is used if its other steps keep every column as itself.
    n_repeats : int, default=5
        The number of shuffles of each column, on each fold.
    random_state : int, RandomState or None
        The seed of the shuffles.
    scoring : str or callable, optional
        As in scikit-learn; by default the estimator's `score`.
    cv : int, splitter or iterable of (train, test), optional
        The default is five folds, stratified for a classifier.
    n_jobs : int, optional
        The most fits at once, as in `model_selection.GridSearchCV`. No result depends on it.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    support_ : ndarray of bool, of shape (n_features,)
        The mask of the selected columns.
    score_ : float
        The mean held-out score at the selected number of columns. Each fold eliminates on its own
        training rows, so this judges the elimination, not the very columns in `support_`. It is a
        little too high if the number of columns was chosen by it.
    history_ : dict of ndarray
        "n_features", "score", "score_std" and "support", with an entry for each step. The
        scores are those of the folds' own eliminations, and the masks are of the one on all rows.
    best_step_ : int
        The index of the selected entry in `history_`.
    n_subsets_scored_ : int
        The number of steps, since each fold scores one subset of each size.
    ranking_ : ndarray of shape (n_features,)
        1 for the selected columns, 2 for the last to be dropped before them, and so on.

    References
    ----------
    I. Guyon, J. Weston, S. Barnhill and V. Vapnik, "Gene selection for cancer classification using
    support vector machines", Machine Learning 46, 2002.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.feature_selection import RecursiveEliminator
    >>> from fastml.linear_model import LinearRegression
    >>> X = np.random.default_rng(0).normal(size=(50, 4))
    >>> y = X @ [5, 0.1, 3, 1]
    >>> RecursiveEliminator(LinearRegression(), n_features_to_select=2).fit(X, y).ranking_
    array([1, 3, 1, 2])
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

    def _search(self, engine: SubsetScorer, advance: Advance) -> SearchPath:
        wanted = feature_count(
            "n_features_to_select", self.n_features_to_select, self.n_features_in_
        )
        source = _checks.choice("importance", self.importance, IMPORTANCES)
        n_repeats = _checks.integer("n_repeats", self.n_repeats, 1)
        rng, min_size = _checks.random_state(self.random_state), wanted or 1
        self._n_to_drop(1)  # checks `step` before any fit

        subsets = [np.ones(self.n_features_in_, bool)]
        in_folds = [subsets[0]] * len(engine.folds)
        while True:
            size = int(subsets[-1].sum())
            n_dropped = min(self._n_to_drop(size), size - min_size)
            method = _importance.ImportanceMethod(source, n_repeats) if n_dropped else None
            seeds = rng.randint(2**31, size=len(in_folds)).tolist()
            scores, importances = _importance.in_each_fold(engine, in_folds, method, seeds)
            engine.record(subsets[-1], scores)
            if method is None:
                break
            overall, source = _importance.on_all_rows(engine, subsets[-1], method, seeds)
            subsets.append(_without_weakest(subsets[-1], overall, n_dropped))
            in_folds = [
                _without_weakest(*each, n_dropped)
                for each in zip(in_folds, importances, strict=True)
            ]
            advance()
        return SearchPath(
            subsets, len(subsets) - 1 if wanted else best_and_smallest(engine, subsets)
        )

    def _n_to_drop(self, n_left: int) -> int:
        if isinstance(self.step, float | np.floating):
            return max(int(_checks.real("step", self.step, 0, 1, ends="()") * n_left), 1)
        return _checks.integer("step", self.step, 1)


def _without_weakest(subset: Array, importances: Array, count: int) -> Array:
    """Return `subset` without its `count` least important columns. Later columns lose ties."""
    weakest = np.flatnonzero(subset)[(-importances).argsort(kind="stable")[::-1]]
    smaller = subset.copy()
    smaller[weakest[:count]] = False
    return smaller
