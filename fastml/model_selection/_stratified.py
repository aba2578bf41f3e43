"""Stratified folds of subjects, as a splitter for any tool that takes a `cv`."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from fastml import _checks
from fastml._base.inputs import encode_groups
from fastml._crossval.splits import n_rows_of, stratified_splits
from fastml._typing import Array, Matrix, Seed
from fastml.exceptions import InvalidParameterError


class StratifiedGroupKFold(BaseCrossValidator):
    """Folds that keep subjects apart, and have about the same share of each class.

    The rule is that of scikit-learn's splitter of this name, in compiled code. Where it would leave
    a fold empty, that fold gets a subject from the fullest one.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    shuffle : bool, default=False
        Take subjects whose class counts are equally uneven in a random order.
    random_state : int, RandomState or None
        The seed of the shuffling.

    Examples
    --------
    >>> from fastml.model_selection import StratifiedGroupKFold
    >>> y, patient = [0, 1, 0, 0, 1, 0], ["a", "a", "b", "c", "c", "d"]
    >>> [test.tolist() for _, test in StratifiedGroupKFold(2).split(y, y, patient)]
    [[0, 1, 2], [3, 4, 5]]
    """

    __module__ = "fastml.model_selection"
    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, n_splits: int = 5, shuffle: bool = False, random_state: Seed = None) -> None:
        _checks.integer("n_splits", n_splits, 2)
        if not _checks.boolean("shuffle", shuffle) and random_state is not None:
            raise InvalidParameterError("random_state has no effect unless shuffle=True.")
        self.n_splits, self.shuffle, self.random_state = n_splits, shuffle, random_state

    def split(self, X: Matrix, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Yield the training and test rows of each fold.

        Parameters
        ----------
        X : array, sparse matrix or frame
            Only its number of rows is read.
        y, groups : array of shape (n_samples,)
            Each row's class and subject.

        Yields
        ------
        train, test : ndarray
            The indices of the rows.
        """
        for train, test in stratified_splits(self, y, encode_groups(groups, n_rows_of(X))):
            yield np.flatnonzero(train), np.flatnonzero(test)

    def get_n_splits(self, X: Matrix = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups
            Not needed.

        Returns
        -------
        int
        """
        return self.n_splits
