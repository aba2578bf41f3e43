"""scikit-learn's `SelectKBest`, letting categories and missing values reach the filters."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import feature_selection
from sklearn.utils import Tags

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._base.inputs import target
from fastml._base.inputs.numeric import read_numbers
from fastml._typing import Matrix
from fastml.exceptions import warn
from fastml.feature_selection._information import gain_ratio, information_gain
from fastml.feature_selection._selector import _Selector
from fastml.feature_selection._statistics import f_classif


class SelectKBest(_Selector, feature_selection.SelectKBest):
    """Keep the columns that a filter scores highest.

    scikit-learn's class turns X into finite numbers first. This subclass does so too, except that
    `information_gain`, `gain_ratio` and a `functools.partial` of either get X as it is, with its
    names, categories and missing values.

    Parameters
    ----------
    score_func : callable, default=f_classif
        A function of X and y that returns the scores, or the scores and their p-values.
    k : int or "all", default=10
        The number of columns to keep.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        The score of each column.
    pvalues_ : ndarray of shape (n_features,) or None
        The p-value of each score, if `score_func` returns them.

    References
    ----------
    I. Guyon and A. Elisseeff, "An introduction to variable and feature selection", Journal of
    Machine Learning Research 3, 2003.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastml.feature_selection import SelectKBest, information_gain
    >>> X, y = load_iris(return_X_y=True)
    >>> SelectKBest(information_gain, k=2).fit(X, y).get_support(indices=True)
    array([2, 3])
    """

    def __init__(self, score_func: Any = f_classif, *, k: int | str = 10) -> None:
        super().__init__(score_func, k=k)

    @atomic
    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Score each column.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples.
        y : array of shape (n_samples,)
            The target.

        Returns
        -------
        self
        """
        if not self._takes_any_column():
            rows = read_numbers(X, accept_sparse=True, kept=None).values
            rows = _checks.canonical("X", rows) if sparse.issparse(rows) else rows
            super().fit(rows, None if y is None else target("y", y))
            self._training_data(X, skip_check_array=True)
            return self
        k = 0 if self.k == "all" else _checks.integer("k", self.k, 0)
        self.scores_, self.pvalues_ = self.score_func(X, y), None
        self._training_data(X, skip_check_array=True)
        if k > len(self.scores_):
            warn(f"k={k}, but X has {len(self.scores_)} columns.")
        return self

    def _takes_any_column(self) -> bool:
        return getattr(self.score_func, "func", self.score_func) in (information_gain, gain_ratio)

    def _check_state(self) -> None:
        """Check the stored scores, which are NaN or infinite for a constant or perfect column."""
        shape = (self._stored_columns("scores_", "pvalues_"),)
        _checks.array("scores_", np.nan_to_num(self.scores_), shape)
        if self.pvalues_ is not None:
            _checks.array("pvalues_", np.nan_to_num(self.pvalues_), shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._takes_any_column()
        return tags
