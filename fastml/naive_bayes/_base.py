"""What the naive Bayes classifiers share: fits by batches, and the forms of a prediction."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from fastml import _checks
from fastml._base.blockwise import BlockClassifier, rowwise
from fastml._base.estimator import Estimator, atomic
from fastml._base.inputs import target
from fastml._typing import Array, Matrix
from fastml.solvers.naive_bayes import over_classes


class _NaiveBayes(BlockClassifier, Estimator, ABC):
    """A classifier that is a function of sums over the rows of each class."""

    classes_: Array
    class_count_: Array
    _by_blocks = True
    _accept_sparse: bool | tuple[str, ...] = False

    @abstractmethod
    def _sums(self, X: Matrix, y: Array, sample_weight: Any) -> Any:
        """Return the solver's sums over these rows."""

    @abstractmethod
    def _merge_with_fitted(self, sums: Any) -> Any:
        """Return the sums merged with those of the rows fitted so far."""

    @abstractmethod
    def _set_parameters(self, sums: Any) -> None:
        """Set the fitted attributes that follow from the sums."""

    @abstractmethod
    def _posterior(self, X: Matrix, output: str) -> Array:
        """Return the solver's `output` for each row."""

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, in one pass over the rows.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows. They may be sparse, except for `GaussianNB`.
        y : array of shape (n_samples,)
            The labels, of any sortable type.
        sample_weight : array of shape (n_samples,), default=None
            A weight of k counts as k copies of a row.

        Returns
        -------
        self
            The fitted estimator.
        """
        X, y = self._training_data(X, y, accept_sparse=self._accept_sparse)
        return self._fit_sums(self._sums(X, y, sample_weight))

    @atomic
    def partial_fit(
        self, X: Matrix, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Fit one more batch, giving the model that `fit` would make of all batches together.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows. They may be sparse, except for `GaussianNB`.
        y : array of shape (n_samples,)
            The labels.
        classes : array of shape (n_classes,), default=None
            All the classes. The first call needs them, unless it continues from `fit`.
        sample_weight : array of shape (n_samples,), default=None
            A weight of k counts as k copies of a row.

        Returns
        -------
        self
            The fitted estimator.
        """
        first = not hasattr(self, "classes_")
        if classes is None and first:
            raise ValueError("The first partial_fit needs all the classes: pass `classes`.")
        classes = self.classes_ if classes is None else np.unique(target("classes", classes))
        if not (first or np.array_equal(classes, self.classes_)):
            raise ValueError(f"classes={classes} is not the same as before: {self.classes_}.")
        X, y = self._validated(X, y, first, {"accept_sparse": self._accept_sparse})
        sums = over_classes(self._sums(X, y, sample_weight), classes)
        return self._fit_sums(sums if first else self._merge_with_fitted(sums))

    @rowwise
    def predict(self, X: Matrix) -> Array:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels. A tie goes to the first class.
        """
        indices = self._predict_output(X, "labels")
        return np.asarray(self.classes_[indices])

    @rowwise
    def predict_proba(self, X: Matrix) -> Array:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._predict_output(X, "proba")

    @rowwise
    def predict_log_proba(self, X: Matrix) -> Array:
        """Predict the logarithm of each class's probability.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The logarithms, which stay finite where the probabilities underflow.
        """
        return self._predict_output(X, "log_proba")

    @rowwise
    def predict_joint_log_proba(self, X: Matrix) -> Array:
        """Compute log P(class) + log P(row | class).

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The joint log probabilities. A row that is impossible in every class gets minus infinity
            here, whereas the other predictions raise.
        """
        return self._predict_output(X, "joint_log_proba")

    def _predict_output(self, X: Matrix, output: str) -> Array:
        return self._posterior(self._new_data(X, accept_sparse=self._accept_sparse), output)

    def _fit_sums(self, sums: Any) -> Self:
        check_classification_targets(sums.classes[:2])  # more would look like a regression's
        self.classes_, self.class_count_ = sums.classes, sums.weights
        self._set_parameters(sums)
        return self

    def _check_state(self) -> None:
        counts = _checks.array("class_count_", self.class_count_, self.classes_.shape)
        if counts.min() < 0 or np.unique(self.classes_).shape != counts.shape:
            raise ValueError("its classes are not distinct, or their counts negative.")

    def _check_table(self, name: str) -> Array:
        """Return the attribute, after checking for a finite number for each class and column."""
        return _checks.array(name, getattr(self, name), (len(self.classes_), self.n_features_in_))
