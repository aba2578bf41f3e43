"""The private names of scikit-learn that fastml's own estimators need.

`plot_tree`, `export_text` and SHAP accept only subclasses of scikit-learn's trees and forests, with
its own `Tree` in `tree_`. Such a subclass inherits private methods, which are replaced here.

Any release may change a private layout. So each is tried on a small example before its first use,
and a change gives an error that says so. Fits and predictions depend on none of them.
"""

from functools import cache
from typing import Any

import numpy as np
import sklearn
from sklearn.preprocessing import StandardScaler

from fastml._base.inputs.mixed import as_numbers, as_table, columns_of
from fastml._layouts.tree import LEAF, NODE, UNDEFINED
from fastml._runtime.pool import run_tasks
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.tree import Tree, partial_dependence, validated_nodes

# What scikit-learn 1.10 added to a node for splits on categories, and its codes for other nodes.
CATEGORY_FIELDS = {"left_cat_bitset", "split_kind"}
SPLIT_LEAF, SPLIT_NUMERIC, SPLIT_BITSET, NOT_CATEGORICAL = -1, 0, 1, -1
BITSET_WORDS = 8
FIELDS = list(NODE.names or ())
LAYOUT_FAULTS = ImportError, AttributeError, LookupError, TypeError, ValueError


@cache
def output_setting() -> str:
    """Return the name of the private attribute in which `set_output` keeps its choice."""
    added = vars(StandardScaler().set_output(transform="default")).keys() - vars(StandardScaler())
    if len(added) != 1:
        raise RuntimeError(_changed("how it keeps the choice of set_output"))
    return str(added.pop())


def sklearn_tree(
    tree: Tree, n_classes: int | Array, n_categories: Array | None
) -> tuple[Any, Tree]:
    """Return scikit-learn's `Tree` with the same nodes, and `tree` over that one's memory.

    An unknown layout raises AttributeError, so that tools which merely list a model's attributes,
    as a notebook does, pass over `tree_`.
    """
    try:
        _check_tree_layout()
    except LAYOUT_FAULTS as fault:
        layout = "the layout of its trees, so this tree cannot be given to its tools as tree_"
        raise AttributeError(_changed(layout)) from fault
    if reason := _unfit_categories(n_categories):
        raise AttributeError(f"{reason} Use export_text() or fastml.plot.cart_tree.")
    return _shared_tree(tree, n_classes, n_categories)


def _shared_tree(
    tree: Tree, n_classes: int | Array, n_categories: Array | None = None
) -> tuple[Any, Tree]:
    view = _copied_tree(tree._replace(nodes=validated_nodes(tree)), n_classes, n_categories)
    return view, tree._replace(nodes=nodes_of(view), value=view.value.reshape(tree.value.shape))


def copied_tree(tree: Tree, n_classes: int | Array, n_categories: Array | None = None) -> Any:
    """Return scikit-learn's `Tree` with a copy of the nodes, which must be valid."""
    try:
        _check_tree_layout()
    except LAYOUT_FAULTS as fault:
        raise UnsupportedOptionError(_changed("the layout of its trees")) from fault
    if reason := _unfit_categories(n_categories):
        raise UnsupportedOptionError(reason)
    return _copied_tree(tree, n_classes, n_categories)


def _unfit_categories(n_categories: Array | None) -> str | None:
    """Return why scikit-learn's `Tree` cannot hold splits on so many categories, if it cannot."""
    from sklearn.tree import _tree

    if n_categories is None:
        return None
    if not CATEGORY_FIELDS.issubset(_tree.NODE_DTYPE.names):
        return f"The trees of scikit-learn {sklearn.__version__} cannot split on categories."
    if n_categories.max() >= 32 * BITSET_WORDS:
        return f"scikit-learn's trees cannot hold subsets of {n_categories.max()} categories."
    return None


def subsets_of(view: Any) -> tuple[Array, Array]:
    """Return which nodes of scikit-learn's `Tree` split on categories, and all nodes' subsets."""
    nodes = view.__getstate__()["nodes"]
    if (nodes["split_kind"] > SPLIT_BITSET).any():
        raise UnsupportedOptionError("Its random splits on categories are hashes, not subsets.")
    splits = nodes["split_kind"] == SPLIT_BITSET
    return splits, nodes["left_cat_bitset"] * splits[:, None]


def nodes_of(view: Any) -> Array:
    """Return fastml's fields of the nodes of scikit-learn's `Tree`, over its memory."""
    return np.asarray(view.__getstate__()["nodes"][FIELDS])


def _copied_tree(tree: Tree, n_classes: int | Array, n_categories: Array | None) -> Any:
    from sklearn.tree import _tree

    nodes, values = tree.nodes, np.ascontiguousarray(_by_target(tree), np.float64)
    n_targets = values.shape[1]
    shape = [tree.n_features, np.full(n_targets, n_classes, np.intp), n_targets]
    if nodes.dtype != _tree.NODE_DTYPE:
        theirs = set(_tree.NODE_DTYPE.names)
        if theirs.difference(FIELDS) not in (set(), CATEGORY_FIELDS):
            raise ValueError(f"A node has the fields {sorted(theirs)}.")
        nodes = np.zeros(len(nodes), _tree.NODE_DTYPE)
        nodes[FIELDS] = tree.nodes
        if "split_kind" in theirs:
            nodes["split_kind"] = np.where(nodes["left_child"] == LEAF, SPLIT_LEAF, SPLIT_NUMERIC)
            shape.append(counts := np.full(tree.n_features, NOT_CATEGORICAL, np.intp))
            if n_categories is not None and (bits := tree.left_categories) is not None:
                counts[n_categories > 0] = n_categories[n_categories > 0]
                nodes["split_kind"][np.isnan(nodes["threshold"])] = SPLIT_BITSET
                nodes["left_cat_bitset"][:, : bits.shape[1]] = bits
    view = _tree.Tree(*shape)
    state = {"max_depth": int(tree.depth.max()), "node_count": len(nodes)}
    view.__setstate__(state | {"nodes": nodes, "values": values})
    return view


@cache
def _check_tree_layout() -> None:
    """Raise unless scikit-learn reads a small tree as fastml does, and the two share its memory."""
    leaf = (LEAF, LEAF, UNDEFINED, UNDEFINED, 0, 1, 1, 0)
    nodes = np.array([(1, 2, 1, 0.5, 0.25, 2, 2, 1), leaf, leaf], NODE)
    stump = Tree(nodes, np.array([[5.0], [4], [6]]), np.array([1.0, 0, 0]), np.array([0, 1, 1]), 2)
    view, shared = _shared_tree(stump, 1)
    rows = np.array([[9, 0.5], [0, 1], [9, np.nan]], np.float32)
    if view.predict(rows).ravel().tolist() != [4, 6, 4]:
        raise ValueError("Rows reach other leaves.")
    view.threshold[0] = view.value[0] = 7
    if not shared.nodes["threshold"][0] == shared.value[0, 0] == 7:
        raise ValueError("An edit of the nodes is lost.")


def _changed(what: str) -> str:
    return (
        f"scikit-learn {sklearn.__version__} has changed {what}. "
        "Upgrade fastml, or install scikit-learn 1.9 or 1.10."
    )


def _by_target(tree: Tree) -> Array:
    """Return the values with an axis of targets, even if there is only one."""
    return tree.value.reshape(len(tree.value), -1, tree.value.shape[-1])


def refuse_sklearn_parts(*options: object) -> None:
    """Refuse the criterion and splitter objects that scikit-learn's trees take besides names."""
    bases = (base for option in options for base in type(option).__mro__)
    if any(base.__module__.startswith("sklearn.tree.") for base in bases):
        raise UnsupportedOptionError("criterion and splitter must be names, not such objects.")


class TreeOverrides:
    """Replaces the private methods of a tree that scikit-learn's tools call.

    The inherited ones would run scikit-learn's builder, or cast X to float32.
    """

    fit: Any
    _new_rows: Any
    _fitted_tree: Any
    _categories: Any

    def _fit(
        self,
        X: Matrix,
        y: Any,
        sample_weight: Any = None,
        check_input: bool = True,
        missing_values_in_feature_mask: Any = None,
        categorical_counts: Any = None,
    ) -> Any:
        if categorical_counts is not None:
            raise UnsupportedOptionError(
                "scikit-learn's ensembles cannot pass categories to this tree."
            )
        return self.fit(X, y, sample_weight)

    def _validate_X_predict(self, X: Matrix, check_input: bool) -> Any:
        return self._new_rows(X)

    def _preprocess_X(self, X: Matrix, *, reset: bool) -> Any:
        return self._new_rows(X)

    def _compute_partial_dependence_recursion(self, grid: Any, target_features: Any) -> Array:
        features = np.asarray(target_features)
        if self._categories is not None:
            known, names = [self._categories[j] for j in features], [f"x{j}" for j in features]
            grid = as_numbers(columns_of(as_table(grid)), known, names)
        grid = np.asarray(grid, np.float64)
        tree = self._fitted_tree()
        alone = (tree._replace(value=own) for own in _by_target(tree).swapaxes(0, 1))
        means = np.array([partial_dependence(own, grid, features) for own in alone])
        return means.reshape(*tree.value.shape[1:-1], -1)


class ForestOverrides:
    """Replaces the private methods of a forest that scikit-learn's tools call."""

    estimators_: list[TreeOverrides]
    _new_rows: Any

    def _validate_X_predict(self, X: Matrix) -> Any:
        return self._new_rows(X)

    def _compute_partial_dependence_recursion(self, grid: Any, target_features: Any) -> Array:
        def of_tree(tree: TreeOverrides) -> Array:
            return tree._compute_partial_dependence_recursion(grid, target_features)

        return np.asarray(np.mean(run_tasks(of_tree, self.estimators_), axis=0))
