"""The MultinomialNB and BernoulliNB estimators."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.utils import Tags

from fastml import _checks
from fastml._typing import Array, Matrix
from fastml.exceptions import InvalidParameterError, warn
from fastml.naive_bayes._base import _NaiveBayes
from fastml.solvers.naive_bayes import (
    ClassCounts,
    bernoulli_log_probabilities,
    bernoulli_posterior,
    checked_logarithms,
    checked_priors,
    class_counts,
    logarithm,
    merge_counts,
    multinomial_log_probabilities,
    multinomial_posterior,
)

MIN_ALPHA = 1e-10  # unless it is forced, as in scikit-learn


class _CountingNaiveBayes(_NaiveBayes):
    """Naive Bayes on the sum of each class's rows."""

    _accept_sparse = ("csr", "csc")

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior

    @abstractmethod
    def _log_probabilities(self, sums: ClassCounts, alpha: Array | float) -> Array:
        """Return the value of `feature_log_prob_`."""

    def _merge_with_fitted(self, sums: ClassCounts) -> ClassCounts:
        earlier = ClassCounts(self.classes_, self.class_count_, self.feature_count_)
        return merge_counts(earlier, sums)

    def _set_parameters(self, sums: ClassCounts) -> None:
        self.feature_count_: Array = sums.counts
        self.feature_log_prob_ = self._log_probabilities(sums, self._smoothing())
        self.class_log_prior_ = logarithm(self._priors(sums.weights))

    def _priors(self, weights: Array) -> Array:
        fit_prior = _checks.boolean("fit_prior", self.fit_prior)
        if self.class_prior is not None:
            return checked_priors("class_prior", self.class_prior, len(weights), normalised=False)
        fractions = weights if fit_prior else np.ones(len(weights))
        return _checks.finite("sample_weight", fractions / fractions.sum())

    def _smoothing(self) -> Array | float:
        alpha: Array | float
        if np.ndim(self.alpha):
            alpha = _checks.array("alpha", self.alpha, (self.n_features_in_,))
        else:
            alpha = _checks.real("alpha", self.alpha, 0)
        if np.min(alpha) < 0:
            raise InvalidParameterError("All values in alpha must be at least 0.")
        if _checks.boolean("force_alpha", self.force_alpha) or np.min(alpha) >= MIN_ALPHA:
            return alpha
        warn(f"alpha is raised to {MIN_ALPHA:g}. Pass force_alpha=True to keep it as it is.")
        return np.asarray(np.maximum(alpha, MIN_ALPHA))

    def _check_state(self) -> None:
        super()._check_state()
        counts = self._check_table("feature_count_")
        _, table = checked_logarithms(self.class_log_prior_, self.feature_log_prob_)
        if table.shape != counts.shape or counts.min() < 0:
            raise ValueError("its counts are negative, or do not fit its probabilities.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.poor_score = True  # on the checks' data, which are not counts
        return tags


class MultinomialNB(_CountingNaiveBayes):
    """Naive Bayes for dense or sparse counts, such as those of words. They may be fractional.

    Parameters
    ----------
    alpha : float or array of shape (n_features,), default=1.0
        The additive smoothing of each count. With 0, a class is ruled out for exactly those rows
        that have a count in a column where the class had none.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to that, with a warning.
    fit_prior : bool, default=True
        Whether the priors are the weighted class frequencies. If False, they are equal.
    class_prior : array of shape (n_classes,) or None, default=None
        The priors of the sorted classes, which override `fit_prior`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    class_count_ : ndarray of shape (n_classes,)
        The total weight of each class's rows.
    class_log_prior_ : ndarray of shape (n_classes,)
        The logarithm of each class's prior.
    feature_count_ : ndarray of shape (n_classes, n_features)
        The weighted sum of each class's rows.
    feature_log_prob_ : ndarray of shape (n_classes, n_features)
        log P(column | class).
    n_features_in_, feature_names_in_
        The columns seen in `fit`.

    Notes
    -----
    A `class_prior` that is negative or all zero raises ValueError. So does a prediction for a row
    that is impossible in every class, where scikit-learn gives NaN.

    References
    ----------
    A. McCallum and K. Nigam, "A comparison of event models for naive Bayes text
    classification", AAAI Workshop on Learning for Text Categorization, 1998.

    Examples
    --------
    >>> from fastml.naive_bayes import MultinomialNB
    >>> model = MultinomialNB().fit([[3, 0], [0, 3]], ["ham", "spam"])
    >>> model.predict_proba([[1, 0]])
    array([[0.8, 0.2]])
    """

    def _sums(self, X: Matrix, y: Array, sample_weight: Any) -> ClassCounts:
        return class_counts(X, y, sample_weight)

    def _log_probabilities(self, sums: ClassCounts, alpha: Array | float) -> Array:
        return multinomial_log_probabilities(sums, alpha)

    def _posterior(self, X: Matrix, output: str) -> Array:
        return multinomial_posterior(self.class_log_prior_, self.feature_log_prob_, X, output)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


class BernoulliNB(_CountingNaiveBayes):
    """Naive Bayes for dense or sparse indicators, in which zeros are evidence as well as ones.

    Parameters
    ----------
    alpha : float or array of shape (n_features,), default=1.0
        The additive smoothing of the counts of ones and of zeros. With 0, a class is ruled out for
        exactly those rows that have a value which the class never had in that column.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to that, with a warning.
    binarize : float or None, default=0.0
        A value above it is a one, and any other a zero. None says that X holds those already.
    fit_prior : bool, default=True
        Whether the priors are the weighted class frequencies. If False, they are equal.
    class_prior : array of shape (n_classes,) or None, default=None
        The priors of the sorted classes, which override `fit_prior`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    class_count_ : ndarray of shape (n_classes,)
        The total weight of each class's rows.
    class_log_prior_ : ndarray of shape (n_classes,)
        The logarithm of each class's prior.
    feature_count_ : ndarray of shape (n_classes, n_features)
        The weight of each class's rows that have a one in each column.
    feature_log_prob_ : ndarray of shape (n_classes, n_features)
        log P(column is one | class).
    n_features_in_, feature_names_in_
        The columns seen in `fit`.

    Notes
    -----
    The notes of `MultinomialNB` apply here too. With `binarize=None`, negative values or a class's
    mean above one raise ValueError, because they give no probabilities.

    References
    ----------
    A. McCallum and K. Nigam, "A comparison of event models for naive Bayes text
    classification", AAAI Workshop on Learning for Text Categorization, 1998.

    Examples
    --------
    >>> from fastml.naive_bayes import BernoulliNB
    >>> model = BernoulliNB().fit([[1, 0], [0, 1]], ["ham", "spam"])
    >>> model.predict_proba([[1, 0]])
    array([[0.8, 0.2]])
    """

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
    ) -> None:
        super().__init__(
            alpha=alpha, force_alpha=force_alpha, fit_prior=fit_prior, class_prior=class_prior
        )
        self.binarize = binarize

    def _sums(self, X: Matrix, y: Array, sample_weight: Any) -> ClassCounts:
        return class_counts(X, y, sample_weight, binarize=self.binarize)

    def _log_probabilities(self, sums: ClassCounts, alpha: Array | float) -> Array:
        return bernoulli_log_probabilities(sums, alpha)

    def _posterior(self, X: Matrix, output: str) -> Array:
        model = self.class_log_prior_, self.feature_log_prob_
        return bernoulli_posterior(*model, X, output, binarize=self.binarize)
