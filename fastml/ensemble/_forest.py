"""The random forest estimators. They extend scikit-learn's so that its tools and SHAP accept them,
and inherit no parameter, and nothing that learns or predicts.
"""

from typing import Any

import sklearn.ensemble

from fastml._typing import Seed
from fastml.ensemble._forest_kinds import ClassForest, Metric, RegressionForest


class RandomForestClassifier(ClassForest, sklearn.ensemble.RandomForestClassifier):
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


class RandomForestRegressor(RegressionForest, sklearn.ensemble.RandomForestRegressor):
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
