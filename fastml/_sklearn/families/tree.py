"""The state of a decision tree.

scikit-learn casts rows to float32 before it compares them with a threshold, and fastml does not.
The two send every row the same way if the threshold is the last float64 that rounds to its float32.
"""

from typing import Any

import numpy as np

from fastml._layouts.tree import LEAF, NODE
from fastml._sklearn.families import categories
from fastml._sklearn.private import copied_tree, nodes_of, subsets_of
from fastml._sklearn.transfer import State, Transfer, shared
from fastml._typing import Array
from fastml.solvers.tree import Tree

SIZES = "n_outputs_", "max_features_", "classes_"


def _exported_alone(ours: Any, theirs: Any) -> State:
    return exported(ours, theirs) | categories.exported(ours, theirs)


def exported(ours: Any, theirs: Any) -> State:
    """Return a tree's attributes. The nodes are copied, unless they are scikit-learn's already."""
    state, view = shared(ours, *SIZES) | categories.counted(ours), ours._view
    if "classes_" in state:
        state["n_classes_"] = np.asarray(ours.n_classes_, np.intp)[()]
    if view is None:
        view = copied_tree(
            ours._fitted_tree(), getattr(ours, "n_classes_", 1), ours._category_counts()
        )
    return state | {"tree_": view}


def imported(theirs: Any, ours: Any) -> State:
    """Return a tree over scikit-learn's nodes, with the greatest depth for each, and no gains."""
    view = theirs.tree_
    depth, gain = _repeated(view.max_depth, view.node_count), _repeated(0.0, view.node_count)
    value = view.value if view.n_outputs > 1 else view.value[:, 0]
    tree = Tree(nodes_of(view), value, gain, depth, view.n_features)
    state = shared(theirs, *SIZES, "n_classes_") | {"_view": view} | categories.imported(theirs)
    if "_categories" in state:
        (splits, bits), nodes = subsets_of(view), tree.nodes.astype(NODE)
        nodes["threshold"][splits] = np.nan
        tree, state["_view"] = tree._replace(nodes=nodes, left_categories=bits), None
    state["_tree"] = tree._asdict()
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


def imported_whole(theirs: Any, ours: Any) -> State:
    """Return all attributes of a tree that is kept."""
    return imported(theirs, ours) | imported_slowly(theirs, ours)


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


TREE = Transfer(
    _exported_alone, imported, imported_slowly=imported_slowly, rounded_splits=rounded_splits
)
TRANSFERS = dict.fromkeys(["DecisionTreeClassifier", "DecisionTreeRegressor"], TREE)
