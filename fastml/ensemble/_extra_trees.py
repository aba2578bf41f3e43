"""Extremely randomised trees: forests whose thresholds are drawn at random."""

from typing import Any

import sklearn.ensemble

from fastml._typing import Seed
from fastml.ensemble._forest_kinds import ClassForest, Metric, RegressionForest


class ExtraTreesClassifier(ClassForest, sklearn.ensemble.ExtraTreesClassifier):
    """The mean of classification trees that try one random threshold of each drawn feature.

    Parameters
    ----------
    bootstrap : bool, default=False
        Draw each tree's rows with replacement. Otherwise every tree takes all rows.
    n_estimators, criterion, max_depth, min_samples_split, min_samples_leaf, \
min_weight_fraction_leaf, max_features, max_leaf_nodes, min_impurity_decrease, oob_score, n_jobs, \
random_state, verbose, warm_start, class_weight, ccp_alpha, max_samples, monotonic_cst, \
categorical_features
        As in `RandomForestClassifier`.

    Attributes
    ----------
    estimators_ : list of DecisionTreeClassifier
        Their `splitter` is "random".
    estimators_samples_, classes_, n_classes_, feature_importances_, oob_score_, \
oob_decision_function_, n_features_in_, n_outputs_, feature_names_in_
        As in `RandomForestClassifier`.

    Notes
    -----
    The notes of `RandomForestClassifier` apply here too.

    References
    ----------
    P. Geurts, D. Ernst and L. Wehenkel, "Extremely Randomized Trees", Machine Learning 63(1), 3-42,
    2006.

    Examples
    --------
    >>> from fastml.ensemble import ExtraTreesClassifier
    >>> X, y = [[0], [1], [2], [3]], ["a", "a", "b", "b"]
    >>> ExtraTreesClassifier(random_state=0).fit(X, y).predict([[2.7]]).tolist()
    ['b']
    """

    _splitter = "random"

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
        bootstrap: bool = False,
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


class ExtraTreesRegressor(RegressionForest, sklearn.ensemble.ExtraTreesRegressor):
    """The mean of regression trees that try one random threshold of each drawn feature.

    Parameters
    ----------
    bootstrap : bool, default=False
        Draw each tree's rows with replacement. Otherwise every tree takes all rows.
    n_estimators, criterion, max_depth, min_samples_split, min_samples_leaf, \
min_weight_fraction_leaf, max_features, max_leaf_nodes, min_impurity_decrease, oob_score, n_jobs, \
random_state, verbose, warm_start, ccp_alpha, max_samples, monotonic_cst, \
categorical_features
        As in `RandomForestRegressor`.

    Attributes
    ----------
    estimators_ : list of DecisionTreeRegressor
        Their `splitter` is "random".
    estimators_samples_, feature_importances_, oob_score_, oob_prediction_, n_features_in_, \
n_outputs_, feature_names_in_
        As in `RandomForestRegressor`.

    Notes
    -----
    The notes of `RandomForestRegressor` apply here too.

    References
    ----------
    P. Geurts, D. Ernst and L. Wehenkel, "Extremely Randomized Trees", Machine Learning 63(1), 3-42,
    2006.

    Examples
    --------
    >>> from fastml.ensemble import ExtraTreesRegressor
    >>> ExtraTreesRegressor(random_state=0).fit([[0], [1], [2]], [1, 2, 9]).predict([[2]])
    array([9.])
    """

    _splitter = "random"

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
        bootstrap: bool = False,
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
