"""The nearest-neighbour imputer."""

import math
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from fastml import _checks
from fastml._base.estimator import atomic
from fastml._base.inputs import has_missing
from fastml._typing import Array, Matrix
from fastml.neighbors._base import Weights
from fastml.neighbors._indexed import Indexed, check_integers
from fastml.solvers.impute import DonorIndex, checked_weighting, find_gaps
from fastml.solvers.neighbors import MetricName


class KNNImputer(TransformerMixin, Indexed):
    """Fills each missing value with the mean of that column over the nearest rows that have it.

    Those rows are its *donors*. They are found exactly, and of rows at the same distance the
    earlier is nearer.

    Parameters
    ----------
    missing_values : float or None, default=nan
        The value that marks a gap. NaN also stands for None, pandas's NA, nulls and masked cells.
        With any other number, X must not hold those.
    n_neighbors : int, default=5
        The largest number of donors of a gap.
    weights : "uniform", "distance" or callable, default="uniform"
        "distance" weighs a donor by the inverse of its distance; if some are at distance zero, only
        they count. A callable maps an array of distances, with a line for each gap, to weights of
        the same shape. It is given NaN where a donor is lacking, and may be called from any thread.
    metric : "nan_euclidean" or callable, default="nan_euclidean"
        "nan_euclidean" is the Euclidean distance over the s columns in which both rows have values,
        times sqrt(n_features / s). A callable is called as `metric(a, b, missing_values=...)` on
        each pair of rows. A row at a distance that is NaN or infinite is no donor.
    copy : bool, default=True
        If False, `transform` also writes the filled values into X, if that is a writable array of
        floats. `fit` always keeps a copy.
    add_indicator : bool, default=False
        Whether to append a column for each column that had gaps in the fit. It holds 1 where the
        value was missing, and otherwise 0.
    keep_empty_features : bool, default=False
        Whether a column that had no values in the fit comes back as zeros. Otherwise it is dropped.
    verbose : int, default=0
        Above zero, `transform` shows a progress bar.

    Attributes
    ----------
    indicator_features_ : ndarray of int
        The columns that get an indicator. It is empty without `add_indicator`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of X, if it had names that are all strings.

    Notes
    -----
    A gap has no donors if its row shares no column with any row that has the value. It then gets
    the mean of its column in the fit.

    References
    ----------
    O. Troyanskaya and others, "Missing value estimation methods for DNA microarrays",
    Bioinformatics, 2001.

    Examples
    --------
    >>> from fastml.impute import KNNImputer
    >>> X = [[0, 10], [1, 20], [9, 90], [0.4, float("nan")]]
    >>> KNNImputer(n_neighbors=2).fit_transform(X)[-1].tolist()
    [0.4, 15.0]
    """

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: Weights = "uniform",
        metric: MetricName = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        verbose: int = 0,
    ) -> None:
        self.missing_values = missing_values
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.verbose = verbose

    @atomic
    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Keep a copy of the rows, from which `transform` takes the donors.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows, which must be dense and may have gaps.
        y : ignored

        Returns
        -------
        self
        """
        _checks.integer("n_neighbors", self.n_neighbors, 1)
        _checks.verbosity(self.verbose)
        checked_weighting(self.weights)
        for name in "copy", "add_indicator", "keep_empty_features":
            _checks.boolean(name, getattr(self, name))
        X = _checks.matrix("X", self._training_data(X), any_order=True, scan=False)
        self._fit_X = _checks.copied(X, X.dtype)
        self._forget_index()
        had_gaps = self._index().counts < len(X)
        self.indicator_features_ = np.flatnonzero(had_gaps & self.add_indicator)
        return self

    def transform(self, X: Matrix) -> Any:
        """Fill the gaps of X.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows, which must be dense.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            The columns that `get_feature_names_out` names. It is float32 if X is.
        """
        rows = self._new_data(X)
        index: DonorIndex = self._index()
        filled = index.impute(rows, self.n_neighbors, self.weights, self.verbose)
        filled[:, index.counts == 0] = 0
        result = filled if (is_kept := self._kept_columns()).all() else filled[:, is_kept]
        if len(self.indicator_features_):
            indicators = find_gaps(rows[:, self.indicator_features_], self._marker())
            result = np.hstack([result, indicators])
        if not self.copy and rows is X and rows.flags.writeable:
            np.copyto(rows, filled, where=is_kept)
        return result

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of X's columns. None means those of the fit, or else "x0", "x1" and so on.

        Returns
        -------
        ndarray of str
            The columns that are kept, and then "missingindicator_" before the name of each column
            that has an indicator.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        indicators = [f"missingindicator_{name}" for name in names[self.indicator_features_]]
        return np.array([*names[self._kept_columns()], *indicators], object)

    def _kept_columns(self) -> Array:
        return np.asarray((self._index().counts > 0) | self.keep_empty_features)

    def _marker(self) -> Any:
        """Return `missing_values`, but NaN for None or pandas's NA, which X is read with."""
        marker = self.missing_values
        return np.nan if has_missing(np.array([marker], object)) else marker

    def _index_sources(self) -> tuple[Any, ...]:
        return self._fit_X, self.metric, self.missing_values

    def _build_index(self) -> DonorIndex:
        return DonorIndex(self._fit_X, self.metric, self._marker())

    def _check_state(self) -> None:
        if self._fit_X.shape[1:] != (d := self.n_features_in_,):
            raise ValueError("its table does not have n_features_in_ columns.")
        check_integers("indicator_features_", self.indicator_features_, (None,), 0, d)
        super()._check_state()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        marker = self._marker()
        tags.input_tags.allow_nan = isinstance(marker, Real) and math.isnan(marker)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
