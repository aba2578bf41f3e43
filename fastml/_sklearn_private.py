"""The one file that touches scikit-learn's private names.

`plot_tree`, `export_text` and SHAP accept only subclasses of scikit-learn's trees, with its own
`Tree` in `tree_`. Such a subclass inherits private methods, which are replaced here.
"""

from typing import Any

import numpy as np
from sklearn.tree._tree import NODE_DTYPE
from sklearn.tree._tree import Tree as SklearnTree

from fastml._layouts.tree import LEAF
from fastml._typing import Array, Matrix
from fastml.solvers.tree import Tree
from fastml.solvers.tree_apply import checked_nodes, parents, partial_dependence

OUTPUT_SETTING = "_sklearn_output_config"  # the attribute in which `set_output` keeps its choice


def sklearn_tree(tree: Tree) -> tuple[Any, Tree]:
    """scikit-learn's `Tree` with the same nodes, and `tree` over that one's memory."""
    given, nodes = checked_nodes(tree), np.zeros(len(tree.nodes), NODE_DTYPE)
    parents(given)  # scikit-learn follows links and reads features unchecked
    features = given["feature"][given["left_child"] != LEAF]
    if ((features < 0) | (features >= tree.n_features)).any():
        raise ValueError("The tree is damaged: a feature is out of range.")
    for field in given.dtype.names or ():
        nodes[field] = given[field]
    view = SklearnTree(tree.n_features, np.array(tree.value.shape[1:], np.intp), 1)
    values = np.ascontiguousarray(tree.value[:, None], np.float64)
    state = {"max_depth": int(tree.depth.max()), "node_count": len(nodes)}
    view.__setstate__(state | {"nodes": nodes, "values": values})
    shared = view.__getstate__()["nodes"] if given.dtype == NODE_DTYPE else given
    return view, tree._replace(nodes=shared, value=view.value[:, 0])


class TreeOverrides:
    """Keeps scikit-learn's builder and its cast to float32 out of reach of its own tools."""

    fit: Any
    _new_rows: Any
    _fitted_tree: Any

    def _fit(self, X: Matrix, y: Any, sample_weight: Any = None, *_: Any, **__: Any) -> Any:
        return self.fit(X, y, sample_weight)

    def _validate_X_predict(self, X: Matrix, check_input: bool) -> Any:
        return self._new_rows(X)

    def _compute_partial_dependence_recursion(self, grid: Any, target_features: Any) -> Array:
        grid, features = np.asarray(grid, np.float64), np.asarray(target_features)
        return partial_dependence(self._fitted_tree(), grid, features)
