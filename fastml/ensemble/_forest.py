"""The random forest estimators. They extend scikit-learn's so that its tools and SHAP accept them,
and inherit no parameter, and nothing that learns or predicts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn.ensemble
from sklearn.metrics import r2_score

from fastml._typing import Array, Matrix, Seed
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


class RandomForestClassifier(ForestModel, sklearn.ensemble.RandomForestClassifier):
    """The mean of classification trees, each grown with exact splits on a sample of the rows.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, \
max_leaf_nodes, min_impurity_decrease, ccp_alpha, monotonic_cst, categorical_features
        As in `fastml.tree.DecisionTreeClassifier`. A row that is drawn twice counts as one row of
        twice the weight.
    max_features : int, float, "sqrt", "log2" or None, default="sqrt"
        How many features are drawn for each node; a float is a share of all.
    bootstrap : bool, default=True
        Draw each tree's rows with replacement. Otherwise every tree takes all rows.
    oob_score : bool or callable, default=False
        Score each row by the trees that did not draw it: by accuracy, weighted by `sample_weight`,
        or by `metric(y, predicted)`, which gets indices into `classes_` for the rows that have
        weight. With several targets, a row is right only if all of its classes are.
    n_jobs : int, optional
        The number of threads. None follows fastml's `n_threads`.
    random_state : int or RandomState, optional
        Seeds the trees. None draws from NumPy's global generator.
    verbose : int, default=0
        Show a bar of the finished trees.
    warm_start : bool, default=False
        Keep the trees of the last fit, and add more up to `n_estimators`. With an integer
        `random_state` and the same data, the result is the forest of a single fit, up to rounding
        in `feature_importances_`.
    class_weight : dict, list of dicts, "balanced" or "balanced_subsample", optional
        Multiplies the rows' weights. "balanced" gives each class the same total weight, and
        "balanced_subsample" does so within each tree's sample, after it is drawn. Several targets
        take a dict each, and their factors multiply.
    max_samples : int or float, optional
        The draws for each tree; a float is a share of the total weight. None is one draw for each
        row that has weight, whatever the weights' unit.

    Attributes
    ----------
    estimators_ : list of DecisionTreeClassifier
        Their classes are indices into `classes_`.
    estimators_samples_ : list of ndarray
        The rows that each tree drew. Refitting a tree with their counts as weights gives that
        tree again.
    classes_ : ndarray of shape (n_classes,)
    n_classes_ : int
        With several targets, these two are lists.
    feature_importances_ : ndarray of shape (n_features,)
    oob_score_ : float
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        With `oob_score`. NaN for a row that every tree drew. Several targets add a last axis.
    n_features_in_, n_outputs_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        If X had column names.

    Notes
    -----
    The notes of `fastml.tree.DecisionTreeClassifier` apply to the trees. Other differences from
    scikit-learn:

    - With weights, or with over eight draws for each row, a seed can draw other rows, from the same
      distribution. `estimators_samples_` is sorted.
    - A small fractional `max_samples` warns only if light weights leave fewer than ten draws.
    - `oob_score_` leaves out a row that every tree drew, where scikit-learn scores an estimate of
      zero. It also takes several targets of more than two classes.
    - `warm_start` raises ValueError with other columns, targets or classes, or with other rows and
      `oob_score`. With balanced classes it does not warn, since each fit balances the rows that it
      is given.
    - If trees were dropped from `estimators_`, a warm start gives the new trees new seeds.
      scikit-learn can repeat the seeds of the trees that remain.

    References
    ----------
    L. Breiman, "Random Forests", Machine Learning 45(1), 5-32, 2001.

    Examples
    --------
    >>> from fastml.ensemble import RandomForestClassifier
    >>> X, y = [[0], [1], [2], [3]], ["a", "a", "b", "b"]
    >>> RandomForestClassifier(random_state=0).fit(X, y).predict([[2.7]]).tolist()
    ['b']
    """

    classes_: Any
    _criteria, _tree_class = CLASS_CRITERIA, DecisionTreeClassifier
    _oob_attribute, _metric = "oob_decision_function_", staticmethod(_accuracy)

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Metric = False,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features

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


class RandomForestRegressor(ForestModel, sklearn.ensemble.RandomForestRegressor):
    """The mean of regression trees, each grown with exact splits on a sample of the rows.

    Parameters
    ----------
    criterion : {"squared_error", "absolute_error", "poisson"}, default="squared_error"
        As in `fastml.tree.DecisionTreeRegressor`.
    max_features : int, float, "sqrt", "log2" or None, default=1.0
        How many features are drawn for each node; a float is a share of all.
    oob_score : bool or callable, default=False
        Score each row by the trees that did not draw it: by R², weighted by `sample_weight`, or by
        `metric(y, predicted)`. With several targets, R² is the mean of theirs.
    n_estimators, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, \
max_leaf_nodes, min_impurity_decrease, bootstrap, n_jobs, random_state, verbose, warm_start, \
ccp_alpha, max_samples, monotonic_cst, categorical_features
        As in `RandomForestClassifier`.

    Attributes
    ----------
    estimators_ : list of DecisionTreeRegressor
    estimators_samples_ : list of ndarray
    feature_importances_ : ndarray of shape (n_features,)
    oob_score_ : float
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        With `oob_score`. NaN for a row that every tree drew.
    n_features_in_, n_outputs_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        If X had column names.

    Notes
    -----
    The notes of `RandomForestClassifier` and `fastml.tree.DecisionTreeRegressor` apply here too.

    References
    ----------
    L. Breiman, "Random Forests", Machine Learning 45(1), 5-32, 2001.

    Examples
    --------
    >>> from fastml.ensemble import RandomForestRegressor
    >>> RandomForestRegressor(bootstrap=False).fit([[0], [1], [2]], [1, 2, 9]).predict([[1.8]])
    array([9.])
    """

    _criteria, _tree_class = REGRESSION_CRITERIA, DecisionTreeRegressor
    _oob_attribute, _metric = "oob_prediction_", staticmethod(r2_score)

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Metric = False,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features

    def predict(self, X: Matrix) -> Array:
        """Return the mean of the values of each row's leaves."""
        return self._values(X)[..., 0]

    def _store_out_of_bag(self, values: Array) -> Array:
        self.oob_prediction_ = values[..., 0]
        return self.oob_prediction_
