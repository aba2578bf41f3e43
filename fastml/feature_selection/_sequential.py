"""Greedy search: add, or remove, the one column that leaves the best score."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._runtime.progress import Advance
from fastml._typing import Array
from fastml.feature_selection._engine import SubsetScorer, comparable_means, first_best
from fastml.feature_selection._wrapper import SearchPath, _Wrapper, best_and_smallest, feature_count


class SequentialSelector(_Wrapper):
    """Forward selection or backward elimination, by cross-validated score.

    Parameters
    ----------
    estimator : estimator
        The model that is cross-validated on each subset. Write its parameters for the whole of X.
    n_features_to_select : int or float, optional
        The number or fraction of columns at which to stop. Without it and `tol` the search runs
        to its end, and keeps the best subset on the way; of those that tie, the smallest.
    direction : {"forward", "backward"}, default="forward"
        Start from no columns and add one at each step, or start from all and remove one.
    tol : float, optional
        Stop before a step that raises the score by less. A negative one lets the score fall.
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
        The mean score of the selected columns, on the very folds that chose them. It is therefore
        too high, even far too high among many columns, and is no estimate for new data.
    history_ : dict of ndarray
        The size, mean score, standard deviation over the folds and mask of each step's subset,
        under "n_features", "score", "score_std" and "support".
    best_step_ : int
        The index of the selected entry in `history_`.
    n_subsets_scored_ : int
        The number of distinct subsets that were cross-validated.

    References
    ----------
    R. Kohavi and G. H. John, "Wrappers for feature subset selection", Artificial Intelligence 97,
    1997.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastml.feature_selection import SequentialSelector
    >>> from fastml.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> SequentialSelector(GaussianNB(), n_features_to_select=1).fit(X, y).get_support(indices=True)
    array([3])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        n_features_to_select: float | None = None,
        direction: str = "forward",
        tol: float | None = None,
        scoring: Any = None,
        cv: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.n_features_to_select = n_features_to_select
        self.direction = direction
        self.tol = tol
        self.scoring = scoring
        self.cv = cv
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _search(self, engine: SubsetScorer, advance: Advance) -> SearchPath:
        d = self.n_features_in_
        forward = _checks.choice("direction", self.direction, ("forward", "backward")) == "forward"
        wanted = feature_count("n_features_to_select", self.n_features_to_select, d)
        tol = None if self.tol is None else _checks.real("tol", self.tol)

        subset: Array = np.full(d, not forward)
        subsets = [] if forward else [subset]
        while subset.sum() != (wanted or (d if forward else 1)):
            candidates = _neighbours(subset, np.flatnonzero(subset != forward))
            subset = candidates[first_best(comparable_means(engine.scores(candidates)))].copy()
            subsets.append(subset)
            *before, score = comparable_means(engine.scores(subsets[-2:])).tolist()
            advance(score=score)
            if tol is not None and before and score - before[0] < tol:
                return SearchPath(subsets, len(subsets) - 2)
        runs_to_end = wanted is None and tol is None
        return SearchPath(
            subsets, best_and_smallest(engine, subsets) if runs_to_end else len(subsets) - 1
        )


def _neighbours(subset: Array, columns: Array) -> Array:
    """Return one copy of `subset` for each of `columns`, with that column flipped."""
    _checks.check_memory(f"A step among {len(columns)} columns", len(columns) * len(subset))
    flipped = np.tile(subset, (len(columns), 1))
    flipped[np.arange(len(columns)), columns] ^= True
    return flipped
