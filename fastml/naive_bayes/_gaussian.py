"""The GaussianNB estimator."""

from typing import Any

import numpy as np

from fastml import _checks
from fastml._typing import Array, Matrix
from fastml.naive_bayes._base import _NaiveBayes
from fastml.solvers.naive_bayes import (
    Extremes,
    GaussianClasses,
    GaussianSums,
    checked_extremes,
    checked_gaussians,
    checked_priors,
    gaussian_posterior,
    gaussian_sums,
    merge_sums,
    smoothed_variances,
)


class GaussianNB(_NaiveBayes):
    """Naive Bayes for dense real columns, each of which is normal within a class.

    Parameters
    ----------
    priors : array of shape (n_classes,) or None, default=None
        The probabilities of the sorted classes. None uses the weighted class frequencies.
    var_smoothing : float, default=1e-9
        The fraction of each column's own variance that is added to its variance in every class. For
        this, the column's variance counts as at most a million times its smallest non-zero class
        variance, so a huge value widens only its own class. Any value above zero also keeps a
        class's variance at or above `resolution_**2 / 12`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    class_count_ : ndarray of shape (n_classes,)
        The total weight of each class's rows. A class without any is never predicted.
    class_prior_ : ndarray of shape (n_classes,)
        The prior of each class.
    theta_, var_ : ndarray of shape (n_classes, n_features), float64
        The means and the smoothed variances. A column that is the same in all training rows has no
        variance, and plays no part in a prediction.
    epsilon_ : ndarray of shape (n_features,)
        What `var_smoothing` has added to `var_`.
    resolution_ : ndarray of shape (n_features,)
        The step between a column's values, such as 1 for an indicator or a count: the least gap
        among its four lowest and four highest distinct values. It is 0 for a constant column, and
        for a continuous one, which has more values and gaps that are not multiples of one step. A
        model stored by fastml 0.1.0 has zeros here, also after `partial_fit`.
    n_features_in_, feature_names_in_
        The columns seen in `fit`.

    Notes
    -----
    On `sklearn.datasets.load_digits`, whose pixels are often nearly constant, the ten-fold accuracy
    is 0.870 with the default smoothing and 0.881 with ``var_smoothing=0.1``. scikit-learn, which
    smooths all columns by the largest variance, gives 0.811 and 0.894.

    References
    ----------
    R. O. Duda and P. E. Hart, "Pattern Classification and Scene Analysis", Wiley, 1973.

    T. F. Chan, G. H. Golub and R. J. LeVeque, "Updating formulae and a pairwise algorithm
    for computing sample variances", Stanford report STAN-CS-79-773, 1979.

    Examples
    --------
    >>> from fastml.naive_bayes import GaussianNB
    >>> model = GaussianNB().fit([[1], [3], [7], [9]], [0, 0, 1, 1])
    >>> model.theta_.ravel()
    array([2., 8.])
    >>> model.predict([[4], [6]])
    array([0, 1])
    """

    def __init__(self, *, priors: Any = None, var_smoothing: float = 1e-9) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing

    def _sums(self, X: Matrix, y: Array, sample_weight: Any) -> GaussianSums:
        _checks.real("var_smoothing", self.var_smoothing, 0)
        return gaussian_sums(X, y, sample_weight)

    def _merge_with_fitted(self, sums: GaussianSums) -> GaussianSums:
        moments = self.classes_, self.class_count_, self.theta_, self._unsmoothed
        return merge_sums(GaussianSums(*moments, self._checked_extremes()), sums)

    def _set_parameters(self, sums: GaussianSums) -> None:
        self.var_, self.epsilon_, self.resolution_ = smoothed_variances(sums, self.var_smoothing)
        self._extremes = np.array(sums.extremes or ())  # empty if they are not known
        self.theta_: Array = sums.means
        self._unsmoothed: Array = sums.variances
        priors = sums.weights / sums.weights.sum() if self.priors is None else self.priors
        self.class_prior_ = checked_priors("priors", priors, len(sums.classes), normalised=True)

    def _posterior(self, X: Matrix, output: str) -> Array:
        priors = self.class_prior_ * (self.class_count_ > 0)
        if not priors.any():
            raise ValueError("No class with a prior above zero has had a row to learn from.")
        return gaussian_posterior(GaussianClasses(priors, self.theta_, self.var_), X, output)

    def _checked_extremes(self) -> Extremes | None:
        if np.shape(self._extremes) == (0,):
            return None
        return checked_extremes(self._extremes, self.n_features_in_)

    def _migrate(self, version: int) -> None:
        super()._migrate(version)
        if version < 2 and hasattr(self, "theta_"):
            # Its rows are gone, so it has no resolution, and gets none from later batches.
            self._extremes, self.resolution_ = np.empty(0), np.zeros(self.n_features_in_)

    def _check_state(self) -> None:
        super()._check_state()
        means = self._check_table("theta_")
        for variances in self.var_, self._unsmoothed:
            checked_gaussians(GaussianClasses(self.class_prior_, means, variances))
        for name in "epsilon_", "resolution_":
            _checks.array(name, getattr(self, name), (self.n_features_in_,))
        self._checked_extremes()
