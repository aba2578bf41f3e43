"""The GaussianNB estimator."""

from typing import Any

from fastml import _checks
from fastml._typing import Array, Matrix
from fastml.naive_bayes._base import _NaiveBayes
from fastml.solvers.naive_bayes import checked_priors
from fastml.solvers.naive_bayes_gaussian import (
    ClassMoments,
    GaussianClasses,
    checked_gaussians,
    class_moments,
    column_variances,
    gaussian_posterior,
    merge_moments,
)


class GaussianNB(_NaiveBayes):
    """Naive Bayes for dense real columns, each of which is normal within a class.

    Parameters
    ----------
    priors : array of shape (n_classes,) or None, default=None
        The probabilities of the sorted classes. None takes their shares of the rows' weight.
    var_smoothing : float, default=1e-9
        The share of each column's own variance that is added to its variance in every class.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    class_count_ : ndarray of shape (n_classes,)
        The weight of each class's rows. A class without any is never predicted.
    class_prior_ : ndarray of shape (n_classes,)
    theta_, var_ : ndarray of shape (n_classes, n_features), float64
        The means and the smoothed variances. A column that is the same in all training rows has
        no variance, and plays no part in a prediction.
    epsilon_ : ndarray of shape (n_features,)
        The smoothing in `var_`.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if X had column names
    """

    def __init__(self, *, priors: Any = None, var_smoothing: float = 1e-9) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing

    def _sums(self, X: Matrix, y: Array, sample_weight: Any) -> ClassMoments:
        _checks.real("var_smoothing", self.var_smoothing, 0)
        return class_moments(X, y, sample_weight)

    def _with_earlier(self, sums: ClassMoments) -> ClassMoments:
        earlier = ClassMoments(self.classes_, self.class_count_, self.theta_, self._unsmoothed)
        return merge_moments(earlier, sums)

    def _keep(self, sums: ClassMoments) -> None:
        self.epsilon_: Array = self.var_smoothing * column_variances(sums)
        self.theta_: Array = sums.means
        self._unsmoothed: Array = sums.variances
        self.var_: Array = sums.variances + self.epsilon_
        priors = sums.weights / sums.weights.sum() if self.priors is None else self.priors
        self.class_prior_ = checked_priors("priors", priors, len(sums.classes), normalised=True)

    def _posterior(self, X: Matrix, output: str) -> Array:
        priors = self.class_prior_ * (self.class_count_ > 0)
        if not priors.any():
            raise ValueError("No class with a prior above zero has had a row to learn from.")
        return gaussian_posterior(GaussianClasses(priors, self.theta_, self.var_), X, output)

    def _check_state(self) -> None:
        super()._check_state()
        means = self._check_table("theta_")
        for variances in self.var_, self._unsmoothed:
            checked_gaussians(GaussianClasses(self.class_prior_, means, variances))
        _checks.array("epsilon_", self.epsilon_, (self.n_features_in_,))
