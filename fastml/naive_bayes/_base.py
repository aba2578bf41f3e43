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
        """The solver's sums over these rows."""

    @abstractmethod
    def _with_earlier(self, sums: Any) -> Any:
        """The sums, merged with those of the rows learnt so far."""

    @abstractmethod
    def _keep(self, sums: Any) -> None:
        """Set the model that follows from the sums and the parameters."""

    @abstractmethod
    def _posterior(self, X: Matrix, output: str) -> Array:
        """The solver's answer for each row."""

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Learn the classes of y. A weight of k counts as k copies of a row."""
        X, y = self._training_data(X, y, accept_sparse=self._accept_sparse)
        return self._learn(self._sums(X, y, sample_weight))

    @atomic
    def partial_fit(
        self, X: Matrix, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn one more batch, and become the model that `fit` makes of all batches together.

        The first call must name all `classes`, unless it continues from `fit`.
        """
        first = not hasattr(self, "classes_")
        if classes is None and first:
            raise ValueError("The first partial_fit needs all the classes: pass `classes`.")
        classes = self.classes_ if classes is None else np.unique(target("classes", classes))
        if not (first or np.array_equal(classes, self.classes_)):
            raise ValueError(f"classes={classes} is not the same as before: {self.classes_}.")
        X, y = self._validated(X, y, first, {"accept_sparse": self._accept_sparse})
        sums = over_classes(self._sums(X, y, sample_weight), classes)
        return self._learn(sums if first else self._with_earlier(sums))

    @rowwise
    def predict(self, X: Matrix) -> Array:
        """The most probable class of each row; of equally probable ones, the first."""
        places = self._answer(X, "labels")
        return np.asarray(self.classes_[places])

    @rowwise
    def predict_proba(self, X: Matrix) -> Array:
        """The probability of each class, in the order of `classes_`."""
        return self._answer(X, "proba")

    @rowwise
    def predict_log_proba(self, X: Matrix) -> Array:
        """The logarithms of the probabilities, which stay finite where those underflow."""
        return self._answer(X, "log_proba")

    @rowwise
    def predict_joint_log_proba(self, X: Matrix) -> Array:
        """log P(class) + log P(row | class), for each row and class."""
        return self._answer(X, "joint_log_proba")

    def _answer(self, X: Matrix, output: str) -> Array:
        return self._posterior(self._new_data(X, accept_sparse=self._accept_sparse), output)

    def _learn(self, sums: Any) -> Self:
        check_classification_targets(sums.classes[:2])  # more would look like a regression's
        self.classes_, self.class_count_ = sums.classes, sums.weights
        self._keep(sums)
        return self

    def _check_state(self) -> None:
        counts = _checks.array("class_count_", self.class_count_, self.classes_.shape)
        if counts.min() < 0 or np.unique(self.classes_).shape != counts.shape:
            raise ValueError("its classes are not distinct, or their counts negative.")

    def _check_table(self, name: str) -> Array:
        """The attribute, if it has a finite number for each class and column."""
        return _checks.array(name, getattr(self, name), (len(self.classes_), self.n_features_in_))
