"""The CART estimators. They extend scikit-learn's so that its tools and SHAP accept them, and
inherit no parameter, and nothing that learns or predicts.
"""

from functools import partial
from typing import Any, Self

import numpy as np
import sklearn.tree
from sklearn.base import clone, is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from fastml import _checks
from fastml._base.estimator import as_configured, atomic
from fastml._base.shared_work import shared_work
from fastml._layouts.tree import NODE
from fastml._sklearn.private import TreeOverrides, sklearn_tree
from fastml._typing import Array, Matrix, Seed
from fastml.solvers.tree import (
    CLASS_CRITERIA,
    REGRESSION_CRITERIA,
    Tree,
    apply_tree,
    category_bits,
    critical_alphas,
    cut_tree,
    decision_paths,
    feature_count,
    fit_tree,
    pruning_path,
    subtree,
    validated_nodes,
)
from fastml.tree._cart_text import outline
from fastml.tree._family import cutting_parameters, limits_of, loosest_limits
from fastml.tree._labels import (
    Classes,
    by_target,
    class_weighted,
    log_probabilities,
    most_probable,
    numbered_targets,
    row_weights,
)
from fastml.tree._model import TreeModel
from fastml.tree._state import check_columns_and_classes, check_floats


class _Cart(TreeOverrides, TreeModel):
    """What the classifier and the regressor share."""

    criterion: str
    _view: Any  # scikit-learn's `Tree` over the same nodes, once it is asked for
    _warns_of_one_column = False

    @atomic
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Grow the tree, and prune it if `ccp_alpha` is positive.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            In dense input, NaN is a missing value.
        y : array of shape (n_samples,) or (n_samples, n_outputs)
            Several targets share one tree, whose impurity is the mean of theirs.
        sample_weight : array of shape (n_samples,), optional
            A weight of k counts as k copies of the row, and a weight of zero as its absence.
        check_input : bool
            Accepted here and in the other methods. The input is checked either way.

        Returns
        -------
        self
        """
        criterion = self._checked_criterion()
        ccp_alpha = _checks.real("ccp_alpha", self.ccp_alpha, 0)
        X, y = self._training_rows(X, y)
        y, weights = self._target(y, row_weights(sample_weight, X.shape[0]))
        work, limits = shared_work(self), limits_of(vars(self), X.shape[0])
        grow = partial(
            fit_tree,
            X,
            y,
            weights,
            criterion=criterion,
            splitter=self.splitter,
            min_samples_leaf=self.min_samples_leaf,
            min_weight_fraction_leaf=self.min_weight_fraction_leaf,
            max_features=self.max_features,
            max_leaf_nodes=self.max_leaf_nodes,
            min_impurity_decrease=self.min_impurity_decrease,
            monotonic_cst=self.monotonic_cst,
            n_categories=self._category_counts(),
            random_state=self.random_state,
            memo=work.of_all_families,
        )
        tree = work.once("tree", lambda: grow(**loosest_limits(work.members, X.shape[0])))
        if work.is_shared:
            tree = cut_tree(tree, *limits)
        if ccp_alpha:
            tree = subtree(tree, work.once(limits, partial(critical_alphas, tree)) > ccp_alpha)
        return self._set_tree(tree)

    def apply(self, X: Matrix, check_input: bool = True) -> Array:
        """Return the index of the leaf that each row reaches."""
        return apply_tree(self._fitted_tree(), self._new_rows(X))

    def decision_path(self, X: Matrix, check_input: bool = True) -> Any:
        """Return a CSR matrix of shape (n_samples, n_nodes), with ones along each row's path."""
        return as_configured(decision_paths(self._fitted_tree(), self._new_rows(X)))

    def cost_complexity_pruning_path(self, X: Matrix, y: Any, sample_weight: Any = None) -> Bunch:
        """Grow an unpruned copy, and return the `ccp_alphas` at which pruning would change it,
        with the weighted `impurities` of its leaves at each.
        """
        whole = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        return Bunch(**pruning_path(whole._fitted_tree())._asdict())

    def export_text(self, max_depth: int = 10) -> str:
        """Return the tree as an outline of up to `max_depth` levels, with its categories."""
        return outline(self, _checks.integer("max_depth", max_depth, 1))

    def get_depth(self) -> int:
        """Return the number of splits on the longest path from the root."""
        return int(self._fitted_tree().depth.max())

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return int(np.count_nonzero(self._fitted_tree().nodes["left_child"] < 0))

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the impurity that the splits remove."""
        tree = self._fitted_tree()
        splits = tree.nodes["left_child"] >= 0  # an edit of `tree_` may have made a leaf of one
        gains = np.bincount(tree.nodes["feature"].clip(0), tree.gain * splits, tree.n_features)
        return gains / (gains.sum() or 1)

    @property
    def tree_(self) -> Any:
        """The nodes as scikit-learn's `Tree`, built on first use. Edits to it take effect."""
        tree = self._fitted_tree()
        if self._view is None:
            view, shared = sklearn_tree(
                tree, getattr(self, "n_classes_", 1), self._category_counts()
            )
            self._tree, self._view = shared._asdict(), view
        return self._view

    def _shared_parameters(self) -> dict[str, int]:
        return cutting_parameters(self)

    def _checked_criterion(self) -> str:
        """Return the criterion's name."""
        is_alias = isinstance(self.criterion, str) and self.criterion == "friedman_mse"
        criterion = "squared_error" if is_alias and not is_classifier(self) else self.criterion
        self._check_criterion(criterion)
        return criterion

    def _stored_state(self) -> dict[str, Any]:
        state = super()._stored_state()
        if state.get("_view") is None:
            return state
        # The stored nodes must not depend on the layout of this release of scikit-learn.
        return state | {
            "_view": None,
            "_tree": self._tree | {"nodes": self._tree["nodes"].astype(NODE)},
        }

    def _check_state(self) -> None:
        tree = Tree(**self._tree)
        nodes = validated_nodes(tree)
        check_columns_and_classes(self, tree.n_features)
        _checks.integer("max_features_", self.max_features_, 1)
        check_floats("the tree's values", tree.value, (len(nodes), *self._value_shape()))
        check_floats("the tree's gains", tree.gain, (len(nodes),))
        # A threshold that sets missing values apart is infinite, and huge sums may have overflowed.
        columns = [j for j, own in enumerate(self._categories or ()) if own is not None]
        on_categories = np.isin(nodes["feature"], columns)
        if (on_categories & (nodes["left_child"] >= 0)).any() and not category_bits(tree).size:
            raise ValueError("its splits on categories have lost their subsets.")
        numbers = (
            nodes["threshold"][~on_categories],
            nodes["impurity"],
            nodes["weighted_n_node_samples"],
        )
        if any(np.isnan(field).any() for field in numbers) or self._view is not None:
            raise ValueError("its nodes hold NaN, or it has a second copy of them.")

    def _set_tree(self, tree: Tree) -> Self:
        """Store a grown tree as the fitted state. A classifier's classes are set separately."""
        self._tree, self._view = tree._asdict(), None
        self.n_features_in_, self.n_outputs_ = tree.n_features, tree.value[0, ..., 0].size
        self.max_features_ = feature_count(self.max_features, tree.n_features)
        return self

    def _target(self, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        """Return y and the weights as the solver takes them."""
        return y, weights

    def _fitted_tree(self) -> Tree:
        if "_tree" not in vars(self):
            check_is_fitted(self, "_tree")
        return Tree(**self._tree)


class DecisionTreeClassifier(_Cart, sklearn.tree.DecisionTreeClassifier):
    """A classification tree, each of whose splits is the best of all thresholds.

    Parameters
    ----------
    criterion : {"gini", "entropy", "log_loss"}, default="gini"
        The impurity that splits lower. The last two both mean information gain, in bits.
    splitter : {"best", "random"}, default="best"
        "random" tries one threshold of each feature, drawn uniformly from its range in the node.
    max_depth : int, optional
        The most splits on a path from the root. None sets no limit.
    min_samples_split : int or float, default=2
        The fewest rows of a node that is split; a float is a share of all rows.
    min_samples_leaf : int or float, default=1
        The fewest rows of a leaf; a float is a share of all rows.
    min_weight_fraction_leaf : float, default=0.0
        The least share of the total weight in a leaf.
    max_features : int, float, "sqrt" or "log2", optional
        How many features are drawn for each node; a float is a share of all.
    random_state : int or RandomState, optional
        Seeds those draws, and the choice between features of equal gain. None is a fixed seed.
    max_leaf_nodes : int, optional
        Split the leaf of greatest gain until there are so many.
    min_impurity_decrease : float, default=0.0
        The least that a split must take from the weighted mean impurity of all leaves.
    class_weight : dict, list of dicts or "balanced", optional
        Multiplies the rows' weights. "balanced" gives each class the same total weight. Several
        targets take a dict each, and their factors multiply.
    ccp_alpha : float, default=0.0
        The cost of a leaf in cost-complexity pruning.
    monotonic_cst : array of shape (n_features,), optional
        1 where the prediction must never fall as the feature rises, -1 where it must never rise,
        and 0 elsewhere. For one target only, and two classes, of which it binds the second.
        A split on a constrained feature must leave its children's values in that order. Their
        midpoint then bounds all values below them, and a node's value is clipped to its bounds.
        A missing value has no place in the order.
    categorical_features : list of str, int or bool, or "from_dtype", optional
        The columns that are split into two subsets of their categories: by name, by index, as a
        mask, or all of a frame's columns of categories or text. Each may have up to 1,023
        categories. A category that the fit has not seen counts as a missing value.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        With several targets, a list of such arrays.
    n_classes_ : int or ndarray of shape (n_outputs,)
    feature_importances_ : ndarray of shape (n_features,)
    is_categorical_ : ndarray of shape (n_features,) or None
    categories_ : list
        The sorted categories of each feature, and None for a numeric one.
    tree_ : scikit-learn's Tree
        It is built on first use and left out of pickles. `decision_path` follows edits that cut
        off or swap children, and refuses a tree whose nodes have changed their depths.
    max_features_, n_features_in_, n_outputs_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        If X had column names.

    Notes
    -----
    Differences from scikit-learn:

    - float64 input stays float64, and any two distinct values can be split. scikit-learn casts to
      float32, and treats values within 1e-7 as equal.
    - Each node has its own random generator, so that threads do not change the tree. A seed
      therefore draws other features and thresholds, and breaks ties differently.
    - If no split gains anything, the most even one is taken, since the first would make the tree a
      chain.
    - At a node that met no missing value, one follows the child of greater weight, not of more
      rows.
    - With `max_leaf_nodes`, nodes are still numbered in preorder, and a huge value reserves no
      memory.
    - The arrays of `tree_` can be edited, but it cannot be assigned. If a later scikit-learn
      changes its private layout, `tree_` raises an AttributeError that says so.
    - Categories also work with more than two classes, with several targets, and with scikit-learn
      1.9. "from_dtype" takes columns of text too. A category that a node has not met follows the
      heavier child. With categories, `tree_` needs scikit-learn 1.10 and at most 255 of them.

    References
    ----------
    L. Breiman, J. Friedman, R. Olshen and C. Stone, "Classification and Regression Trees",
    Wadsworth, 1984.

    Examples
    --------
    >>> from fastml.tree import DecisionTreeClassifier
    >>> DecisionTreeClassifier().fit([[0], [1], [2]], ["a", "a", "b"]).predict([[1.7]]).tolist()
    ['b']
    """

    _criteria = CLASS_CRITERIA

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Seed = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features

    def predict(self, X: Matrix, check_input: bool = True) -> Array:
        """Return the class of greatest weight in each row's leaf."""
        leaves, probabilities = self.apply(X), self._fitted_tree().value
        if len(leaves) > len(probabilities):
            return most_probable(self.classes_, probabilities).take(leaves, axis=0)
        return most_probable(self.classes_, probabilities.take(leaves, axis=0))

    def predict_proba(self, X: Matrix, check_input: bool = True) -> Any:
        """Return the class probabilities in each row's leaf, as a list if y had columns."""
        probabilities = self._fitted_tree().value.take(self.apply(X), axis=0)
        return by_target(self.classes_, probabilities)

    def predict_log_proba(self, X: Matrix) -> Any:
        """Return the logarithm of `predict_proba`: minus infinity where that is zero."""
        return log_probabilities(self.predict_proba(X))

    def _target(self, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        classes, labels = numbered_targets(y)
        self._set_classes(classes)
        return labels, class_weighted(self.class_weight, classes, labels, weights)

    def _set_classes(self, classes: Classes) -> None:
        self.classes_, several = classes, isinstance(classes, list)
        self.n_classes_ = np.array(list(map(len, classes))) if several else len(classes)


class DecisionTreeRegressor(_Cart, sklearn.tree.DecisionTreeRegressor):
    """A regression tree, each of whose splits is the best of all thresholds.

    Parameters
    ----------
    criterion : {"squared_error", "absolute_error", "poisson"}, default="squared_error"
        The loss that splits lower. Leaves predict their median under "absolute_error", and else
        their mean. "poisson" needs y >= 0, and makes no leaf that predicts zero. "friedman_mse" is
        another name for "squared_error".
    splitter, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, \
max_features, random_state, max_leaf_nodes, min_impurity_decrease, ccp_alpha, monotonic_cst, \
categorical_features
        As in `DecisionTreeClassifier`.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features,)
    is_categorical_ : ndarray of shape (n_features,) or None
    categories_ : list
        The sorted categories of each feature, and None for a numeric one.
    tree_ : scikit-learn's Tree
        It is built on first use and left out of pickles. `decision_path` follows edits that cut
        off or swap children, and refuses a tree whose nodes have changed their depths.
    max_features_, n_features_in_, n_outputs_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        If X had column names.

    Notes
    -----
    The notes of `DecisionTreeClassifier` apply here too. Other differences from scikit-learn:

    - A node is pure only if its targets are equal, however small their unit is.
    - "friedman_mse" gives no FutureWarning. "poisson" raises ValueError if one of several targets
      is zero throughout.
    - With several targets, `partial_dependence` by recursion gives a line for each, as
      `method="brute"` does. scikit-learn returns one line.

    References
    ----------
    L. Breiman, J. Friedman, R. Olshen and C. Stone, "Classification and Regression Trees",
    Wadsworth, 1984.

    Examples
    --------
    >>> from fastml.tree import DecisionTreeRegressor
    >>> DecisionTreeRegressor(max_depth=1).fit([[0], [1], [2]], [1, 2, 9]).predict([[0]])
    array([1.5])
    """

    _criteria = REGRESSION_CRITERIA

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Seed = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features

    def predict(self, X: Matrix, check_input: bool = True) -> Array:
        """Return the value of each row's leaf."""
        return self._fitted_tree().value.take(self.apply(X), axis=0)[..., 0]
