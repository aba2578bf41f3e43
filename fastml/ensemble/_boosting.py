"""The estimators of gradient boosting. They extend scikit-learn's so that its tools and SHAP accept
them, and inherit no parameter, and nothing that learns or predicts.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import sklearn.ensemble

from fastml._typing import Array, Matrix, Seed
from fastml.ensemble._boosting_base import BoostingModel
from fastml.solvers.boosting import CLASS_LOSSES, REGRESSION_LOSSES
from fastml.tree._labels import log_probabilities, numbered_classes


class GradientBoostingRegressor(BoostingModel, sklearn.ensemble.GradientBoostingRegressor):
    """A sum of regression trees, each fitted with exact splits to the gradient of the loss so far.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "huber", "quantile"}, default="squared_error"
    learning_rate : float, default=0.1
        The share of each tree's step that is taken.
    n_estimators : int, default=100
        The number of rounds.
    subsample : float, default=1.0
        The share of the rows that each round draws, without replacement.
    criterion : str, default="deprecated"
        "squared_error" and "friedman_mse" are accepted too. All three give the same splits.
    max_depth : int or None, default=3
        The most splits on a path from a tree's root.
    min_samples_split, min_samples_leaf, min_weight_fraction_leaf, min_impurity_decrease, \
max_features, max_leaf_nodes, ccp_alpha, categorical_features
        As in `fastml.tree.DecisionTreeClassifier`.
    init : estimator or "zero", optional
        A clone of it gives the predictions to start from. It gets categories as their numbers.
        None is the best constant.
    random_state : int or RandomState, optional
        Seeds the draws of rows and features, the choice between features of equal gain, and the
        validation rows. None draws from NumPy's global generator.
    alpha : float, default=0.9
        The quantile to predict, or that of the absolute residuals up to which "huber" is squared.
    verbose : int, default=0
        Show a bar of the rounds, with the loss.
    warm_start : bool, default=False
        Keep the rounds of the last fit, and add more up to `n_estimators`. With an integer
        `random_state` and the same data, the result is the model of a single fit.
    validation_fraction : float, default=0.1
        The share of the rows that early stopping holds out, or of the subjects if `fit` is given
        `groups`. `cross_validate_report` passes its groups on.
    n_iter_no_change : int, optional
        Stop once the validation loss is not lower by `tol` than in any of so many rounds before.
        None holds out no rows.
    tol : float, default=1e-4
        In the units of the loss.

    Attributes
    ----------
    estimators_ : ndarray of DecisionTreeRegressor, of shape (n_estimators_, n_trees_per_iteration_)
    n_estimators_ : int
        The rounds that were made.
    train_score_ : ndarray of shape (n_estimators_,)
        After each round, the mean loss of the rows that it drew.
    oob_scores_, oob_improvement_ : ndarray of shape (n_estimators_,)
        With `subsample`, the mean loss of the other rows, and its fall since the round before.
    oob_score_ : float
        The last of `oob_scores_`.
    init_ : estimator or "zero"
    feature_importances_ : ndarray of shape (n_features,)
    is_categorical_ : ndarray of shape (n_features,) or None
    categories_ : list
    n_trees_per_iteration_, max_features_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        If X had column names.

    Notes
    -----
    The notes of `fastml.tree.DecisionTreeClassifier` apply to the trees. Other differences from
    scikit-learn:

    - X may hold missing values and categories, and `fit` takes `groups`.
    - A seed draws other rows for `subsample`, and only among those that have weight.
    - The first guess of a quantile is a value of y. scikit-learn interpolates if it has no weights.
    - `init` is cloned, `monitor` gets no local variables, and `apply` returns integers.
    - Predictions use the `learning_rate` of the last fit, even if it was set anew since.

    References
    ----------
    J. H. Friedman, "Greedy Function Approximation: A Gradient Boosting Machine", Annals of
    Statistics 29(5), 1189-1232, 2001.

    Examples
    --------
    >>> from fastml.ensemble import GradientBoostingRegressor
    >>> GradientBoostingRegressor().fit([[0], [1], [2]], [1, 2, 9]).predict([[1.8]]).round(2)
    array([9.])
    """

    _losses, _init_method = REGRESSION_LOSSES, "predict"

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "deprecated",
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = 3,
        min_impurity_decrease: float = 0.0,
        init: Any = None,
        random_state: Seed = None,
        max_features: float | str | None = None,
        alpha: float = 0.9,
        verbose: int = 0,
        max_leaf_nodes: int | None = None,
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        ccp_alpha: float = 0.0,
        categorical_features: Any = None,
    ) -> None:
        self.loss = loss
        self.learning_rate = learning_rate
        self.n_estimators = n_estimators
        self.subsample = subsample
        self.criterion = criterion
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_depth = max_depth
        self.min_impurity_decrease = min_impurity_decrease
        self.init = init
        self.random_state = random_state
        self.max_features = max_features
        self.alpha = alpha
        self.verbose = verbose
        self.max_leaf_nodes = max_leaf_nodes
        self.warm_start = warm_start
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.ccp_alpha = ccp_alpha
        self.categorical_features = categorical_features

    def predict(self, X: Matrix) -> Array:
        """Return the prediction after all rounds."""
        return np.asarray(self._scores(X)[0])

    def staged_predict(self, X: Matrix) -> Iterator[Array]:
        """Yield the prediction after each round."""
        return (scores[0] for scores in self._staged_scores(X))


class GradientBoostingClassifier(BoostingModel, sklearn.ensemble.GradientBoostingClassifier):
    """Gradient boosting of the classes' log odds, with exact splits.

    Parameters
    ----------
    loss : {"log_loss", "exponential"}, default="log_loss"
        "exponential" is the loss of AdaBoost, and takes two classes.
    learning_rate, n_estimators, subsample, criterion, min_samples_split, min_samples_leaf, \
min_weight_fraction_leaf, max_depth, min_impurity_decrease, init, random_state, max_features, \
verbose, max_leaf_nodes, warm_start, validation_fraction, n_iter_no_change, tol, ccp_alpha, \
categorical_features
        As in `GradientBoostingRegressor`. `init` needs `predict_proba`, and the validation rows are
        stratified by class.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    n_classes_ : int
    n_trees_per_iteration_ : int
        One for two classes, and otherwise one for each.
    estimators_, n_estimators_, train_score_, oob_scores_, oob_improvement_, oob_score_, init_, \
feature_importances_, is_categorical_, categories_, max_features_, n_features_in_, feature_names_in_
        As in `GradientBoostingRegressor`. For two classes, the log loss is reported doubled.

    Notes
    -----
    The notes of `GradientBoostingRegressor` apply here too.

    References
    ----------
    J. H. Friedman, "Greedy Function Approximation: A Gradient Boosting Machine", Annals of
    Statistics 29(5), 1189-1232, 2001.

    Examples
    --------
    >>> from fastml.ensemble import GradientBoostingClassifier
    >>> X, y = [[0], [1], [2], [3]], ["a", "a", "b", "b"]
    >>> GradientBoostingClassifier().fit(X, y).predict([[2.7]]).tolist()
    ['b']
    """

    classes_: Array
    _losses, _init_method = CLASS_LOSSES, "predict_proba"

    def __init__(
        self,
        *,
        loss: str = "log_loss",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "deprecated",
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = 3,
        min_impurity_decrease: float = 0.0,
        init: Any = None,
        random_state: Seed = None,
        max_features: float | str | None = None,
        verbose: int = 0,
        max_leaf_nodes: int | None = None,
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        ccp_alpha: float = 0.0,
        categorical_features: Any = None,
    ) -> None:
        self.loss = loss
        self.learning_rate = learning_rate
        self.n_estimators = n_estimators
        self.subsample = subsample
        self.criterion = criterion
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_depth = max_depth
        self.min_impurity_decrease = min_impurity_decrease
        self.init = init
        self.random_state = random_state
        self.max_features = max_features
        self.verbose = verbose
        self.max_leaf_nodes = max_leaf_nodes
        self.warm_start = warm_start
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.ccp_alpha = ccp_alpha
        self.categorical_features = categorical_features

    def decision_function(self, X: Matrix) -> Array:
        """Return each class's score, or for two classes only the second's."""
        scores = self._scores(X)
        return np.ascontiguousarray(scores[0] if len(scores) == 1 else scores.T)

    def predict(self, X: Matrix) -> Array:
        """Return the class of greatest score."""
        return self._classes_of(self._scores(X))

    def predict_proba(self, X: Matrix) -> Array:
        """Return the probability of each class."""
        scores = self._scores(X)
        return self._loss_function().probabilities(scores)

    def predict_log_proba(self, X: Matrix) -> Array:
        """Return the logarithm of `predict_proba`."""
        return np.asarray(log_probabilities(self.predict_proba(X)))

    def staged_decision_function(self, X: Matrix) -> Iterator[Array]:
        """Yield the scores after each round, of shape (n_samples, n_trees_per_iteration_)."""
        return (scores.T for scores in self._staged_scores(X))

    def staged_predict(self, X: Matrix) -> Iterator[Array]:
        """Yield the predicted classes after each round."""
        return map(self._classes_of, self._staged_scores(X))

    def staged_predict_proba(self, X: Matrix) -> Iterator[Array]:
        """Yield the probabilities after each round."""
        return (self._loss_function().probabilities(scores) for scores in self._staged_scores(X))

    def _classes_of(self, scores: Array) -> Array:
        labels = scores[0] >= 0 if len(scores) == 1 else scores.argmax(axis=0)
        return np.asarray(self.classes_.take(labels))

    def _target(self, y: Array, weights: Array | None, warm: bool) -> Array:
        classes, labels = numbered_classes(y)
        if warm and not np.array_equal(classes, self.classes_):
            raise ValueError(f"A warm start needs the classes {self.classes_}; y has {classes}.")
        if np.count_nonzero(np.bincount(labels, weights)) < 2:
            raise ValueError("y has only 1 class with any weight, and boosting needs at least 2.")
        self.classes_, self.n_classes_ = classes, len(classes)
        return labels.astype(np.min_scalar_type(len(classes)))  # they are held during the fit
