"""The state of a decision tree.

scikit-learn casts rows to float32 before it compares them with a threshold, and fastml does not.
The two send every row the same way if the threshold is the last float64 that rounds to its float32.
"""

from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from fastml._layouts.tree import LEAF, NODE
from fastml._sklearn.parameters import defaults
from fastml._sklearn.private import copied_tree, nodes_of
from fastml._sklearn.transfer import State, Transfer, shared
from fastml._typing import Array
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.tree import Tree

SIZES = "n_outputs_", "max_features_", "classes_"
# What a tree or a forest without categories holds from scikit-learn 1.10 on.
NO_CATEGORIES = dict.fromkeys(
    ["is_categorical_", "_categorical_encoder", "_preprocessor", "_categorical_counts"]
    if "categorical_features" in defaults(DecisionTreeRegressor)
    else []
)


def exported(ours: Any, theirs: Any) -> State:
    """Return a tree's attributes. The nodes are copied, unless they are scikit-learn's already."""
    state, view = shared(ours, *SIZES) | NO_CATEGORIES, ours._view
    if "classes_" in state:
        state["n_classes_"] = np.asarray(ours.n_classes_, np.intp)[()]
    if view is None:
        view = copied_tree(ours._fitted_tree(), getattr(ours, "n_classes_", 1))
    return state | {"tree_": view}


def imported(theirs: Any, ours: Any) -> State:
    """Return a tree over scikit-learn's nodes, with the greatest depth for each, and no gains."""
    refuse_categories(theirs)
    view = theirs.tree_
    depth, gain = _repeated(view.max_depth, view.node_count), _repeated(0.0, view.node_count)
    value = view.value if view.n_outputs > 1 else view.value[:, 0]
    tree = Tree(nodes_of(view), value, gain, depth, view.n_features)
    state = shared(theirs, *SIZES, "n_classes_") | {"_tree": tree._asdict(), "_view": view}
    if "classes_" in state and view.n_outputs == 1:
        state["n_classes_"] = int(theirs.n_classes_)
    return state


def imported_slowly(theirs: Any, ours: Any) -> State:
    """Return a tree with nodes of its own, which needs no cast of the rows."""
    tree = Tree(**imported(theirs, ours)["_tree"])
    nodes = tree.nodes.astype(NODE)
    splits = np.flatnonzero(nodes["left_child"] != LEAF)
    nodes["threshold"][splits] = _boundaries(nodes["threshold"][splits])
    loss, gain = nodes["impurity"] * nodes["weighted_n_node_samples"], np.zeros(len(nodes))
    children = loss[nodes["left_child"][splits]] + loss[nodes["right_child"][splits]]
    gain[splits] = (loss[splits] - children) / (loss[0] or 1)
    depth = (theirs.tree_.compute_node_depths() - 1).astype(np.int32)
    return {"_tree": tree._replace(nodes=nodes, gain=gain, depth=depth)._asdict(), "_view": None}


def refuse_categories(theirs: Any) -> None:
    """Refuse a tree or a forest that scikit-learn fitted on categories."""
    if vars(theirs).get("is_categorical_") is not None:
        raise UnsupportedOptionError("It splits on categories, and fastml's CART trees do not.")


def rounded_splits(ours: Any) -> set[int]:
    """Return the columns of the splits whose threshold is no boundary of float32."""
    nodes = ours._fitted_tree().nodes
    splits = nodes[(nodes["left_child"] != LEAF) & np.isfinite(nodes["threshold"])]
    thresholds = splits["threshold"]
    with np.errstate(over="ignore"):
        inside = thresholds.astype(np.float32) == np.nextafter(thresholds, np.inf).astype(
            np.float32
        )
    return set(splits["feature"][inside].tolist())


def _boundaries(thresholds: Array) -> Array:
    """Return for each threshold the greatest float64 whose cast to float32 does not exceed it."""
    with np.errstate(over="ignore"):
        below = thresholds.astype(np.float32)
        below = np.where(below > thresholds, np.nextafter(below, np.float32(-np.inf)), below)
        halfway = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    last = np.where(halfway.astype(np.float32) == below, halfway, np.nextafter(halfway, -np.inf))
    return np.where(np.isfinite(halfway), last, thresholds)


def _repeated(value: float, count: int) -> Array:
    one = np.array([value])
    return np.ndarray(count, one.dtype, one, strides=(0,))  # `broadcast_to` takes ten times as long


TREE = Transfer(exported, imported, imported_slowly=imported_slowly, rounded_splits=rounded_splits)
TRANSFERS = dict.fromkeys(["DecisionTreeClassifier", "DecisionTreeRegressor"], TREE)
