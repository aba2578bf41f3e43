"""The one file that touches scikit-learn's private names.

`plot_tree`, `export_text` and SHAP accept only subclasses of scikit-learn's trees and forests, with
its own `Tree` in `tree_`. Such a subclass inherits private methods, which are replaced here.
"""

from typing import Any

import numpy as np
from sklearn.tree._criterion import Criterion
from sklearn.tree._splitter import Splitter
from sklearn.tree._tree import NODE_DTYPE
from sklearn.tree._tree import Tree as SklearnTree

from fastml._runtime.pool import run_tasks
from fastml._typing import Array, Matrix
from fastml.exceptions import UnsupportedOptionError
from fastml.solvers.tree import Tree
from fastml.solvers.tree_apply import partial_dependence, sound_nodes

OUTPUT_SETTING = "_sklearn_output_config"  # the attribute in which `set_output` keeps its choice


def sklearn_tree(tree: Tree, n_classes: int | Array) -> tuple[Any, Tree]:
    """scikit-learn's `Tree` with the same nodes, and `tree` over that one's memory."""
    given, nodes = sound_nodes(tree), np.zeros(len(tree.nodes), NODE_DTYPE)
    for field in given.dtype.names or ():
        nodes[field] = given[field]
    values = np.ascontiguousarray(_by_target(tree), np.float64)
    n_targets = values.shape[1]
    view = SklearnTree(tree.n_features, np.full(n_targets, n_classes, np.intp), n_targets)
    state = {"max_depth": int(tree.depth.max()), "node_count": len(nodes)}
    view.__setstate__(state | {"nodes": nodes, "values": values})
    shared = view.__getstate__()["nodes"] if given.dtype == NODE_DTYPE else given
    return view, tree._replace(nodes=shared, value=view.value.reshape(tree.value.shape))


def _by_target(tree: Tree) -> Array:
    """The values with an axis of targets, even if there is only one."""
    return tree.value.reshape(len(tree.value), -1, tree.value.shape[-1])


def refuse_sklearn_parts(*options: object) -> None:
    """scikit-learn's trees also take parts of its builder for `criterion` and `splitter`."""
    if any(isinstance(option, Criterion | Splitter) for option in options):
        raise UnsupportedOptionError("criterion and splitter must be names, not such objects.")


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
        tree = self._fitted_tree()
        alone = (tree._replace(value=own) for own in _by_target(tree).swapaxes(0, 1))
        means = np.array([partial_dependence(own, grid, features) for own in alone])
        return means.reshape(*tree.value.shape[1:-1], -1)


class ForestOverrides:
    """The same for a forest."""

    estimators_: list[TreeOverrides]
    _new_rows: Any

    def _validate_X_predict(self, X: Matrix) -> Any:
        return self._new_rows(X)

    def _compute_partial_dependence_recursion(self, grid: Any, target_features: Any) -> Array:
        def of_tree(tree: TreeOverrides) -> Array:
            return tree._compute_partial_dependence_recursion(grid, target_features)

        return np.asarray(np.mean(run_tasks(of_tree, self.estimators_), axis=0))
