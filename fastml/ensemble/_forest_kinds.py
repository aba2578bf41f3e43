"""What forests of classification trees share, and what those of regression trees do."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from fastml._typing import Array, Matrix
from fastml.ensemble._base import ForestModel
from fastml.solvers.tree import CLASS_CRITERIA, REGRESSION_CRITERIA, Tree
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml.tree._labels import (
    Classes,
    by_target,
    class_weighted,
    log_probabilities,
    most_probable,
    numbered_targets,
)

Metric = Callable[[Array, Array], float]


def _same_classes(a: Classes, b: Classes) -> bool:
    return all(map(np.array_equal, a, b)) if isinstance(a, list) else np.array_equal(a, b)


def _accuracy(labels: Array, predicted: Array, sample_weight: Array | None) -> float:
    """Return the weighted accuracy, in which a row is right only if all of its targets are."""
    right = (labels == predicted).reshape(len(labels), -1).all(axis=1)
    return float(np.average(right, weights=sample_weight))


class ClassForest(ForestModel):
    """A forest that averages its trees' class probabilities."""

    classes_: Any
    _criteria, _tree_class = CLASS_CRITERIA, DecisionTreeClassifier
    _oob_attribute, _metric = "oob_decision_function_", staticmethod(_accuracy)

    def predict(self, X: Matrix) -> Array:
        """Return the class of greatest mean probability over the trees."""
        probabilities = self._values(X)
        return most_probable(self.classes_, probabilities)

    def predict_proba(self, X: Matrix) -> Any:
        """Return the mean of the trees' class probabilities, as a list if y had columns."""
        probabilities = self._values(X)
        return by_target(self.classes_, probabilities)

    def predict_log_proba(self, X: Matrix) -> Any:
        """Return the logarithm of `predict_proba`: minus infinity where that is zero."""
        return log_probabilities(self.predict_proba(X))

    def _target(self, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        classes, labels = numbered_targets(y)
        if self.estimators_ and not _same_classes(classes, self.classes_):
            raise ValueError(f"A warm start needs the classes {self.classes_}; y has {classes}.")
        self.classes_ = classes
        self.n_classes_: Any = list(map(len, classes)) if y.ndim == 2 else len(classes)
        if self._balances_bags():
            return labels, weights
        return labels, class_weighted(self.class_weight, classes, labels, weights)

    def _balances_bags(self) -> bool:
        return isinstance(self.class_weight, str) and self.class_weight == "balanced_subsample"

    def _wrap_tree(self, tree: Tree, **options: Any) -> Any:
        estimator = super()._wrap_tree(tree, **options)
        places = [np.arange(float(count)) for count in np.ravel(self.n_classes_)]
        estimator._set_classes(places if self.n_outputs_ > 1 else places[0])
        return estimator

    def _store_out_of_bag(self, values: Array) -> Array:
        self.oob_decision_function_ = np.moveaxis(values, -1, 1)
        return np.asarray(values.argmax(axis=-1))


class RegressionForest(ForestModel):
    """A forest that averages its trees' predictions."""

    _criteria, _tree_class = REGRESSION_CRITERIA, DecisionTreeRegressor
    _oob_attribute, _metric = "oob_prediction_", staticmethod(r2_score)

    def predict(self, X: Matrix) -> Array:
        """Return the mean of the values of each row's leaves."""
        return self._values(X)[..., 0]

    def _store_out_of_bag(self, values: Array) -> Array:
        self.oob_prediction_ = values[..., 0]
        return self.oob_prediction_
