"""The RowStandardizer estimator."""

from typing import Any, Self

from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from fastml import _checks
from fastml._base.estimator import Estimator, atomic
from fastml._typing import Array, Matrix
from fastml.solvers.features import standardise_rows


class RowStandardizer(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Scale each row to zero mean and unit variance. A constant row becomes zeros.

    It suits rows whose columns share a unit, such as windows of a signal or spectra, where each
    row has a gain and an offset of its own. It learns nothing, so `transform` needs no `fit`.

    Attributes
    ----------
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names

    References
    ----------
    R. J. Barnes, M. S. Dhanoa and S. J. Lister, "Standard normal variate transformation and
    de-trending of near-infrared diffuse reflectance spectra", Applied Spectroscopy 43(5), 1989.

    Examples
    --------
    >>> from fastml.preprocessing import RowStandardizer
    >>> RowStandardizer().fit_transform([[1, 3], [50, 10], [7, 7]])
    array([[-1.,  1.],
           [ 1., -1.],
           [ 0.,  0.]])
    """

    @atomic
    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Check X and note its columns.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Dense, finite values.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        _checks.matrix("X", self._training_data(X), any_order=True)
        return self

    def transform(self, X: Matrix) -> Array:
        """Return the z-scores of each row, in the dtype of X.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Dense, finite values.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The standardised rows.
        """
        return standardise_rows(self._new_data(X))

    def _check_state(self) -> None:
        self._stored_columns()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
