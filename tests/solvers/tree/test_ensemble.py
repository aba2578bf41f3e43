"""The predictor of ensembles gives what each tree gives alone, added in the trees' order."""

import numpy as np
import pytest
from scipy import sparse

import fastml
from fastml.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from fastml.solvers.forest import forest_leaves, forest_values
from fastml.solvers.tree import all_leaves, apply_tree, fit_tree, uncopied_table
from fastml.tree import DecisionTreeRegressor


def mixed_trees(X, y):
    """Large and small trees, and a lone leaf."""
    with fastml.config_context(backend="cython"):
        return [
            fit_tree(
                X,
                y * (depth != 1),
                criterion="squared_error",
                max_depth=depth,
                max_features=2,
                random_state=i,
            )
            for i, depth in enumerate([2, 3, None, None, 1, 7, 4, 5, None])
        ]


@pytest.mark.bounds
@pytest.mark.parametrize("n", [1, 9, 1301, 9000])
@pytest.mark.parametrize("form", ["missing", "complete", "fortran", "sparse"])
@pytest.mark.parametrize("n_targets", [1, 3])
def test_values_and_leaves_are_those_of_the_trees(backend, n, form, n_targets):
    rng = np.random.default_rng(0)
    X, new = (rng.standard_normal((m, 5)).round(2) for m in (900, n))
    X[X > 1] = np.nan
    new[new > 1] = np.nan if form == "missing" else 0
    trees = mixed_trees(X, rng.standard_normal((900, n_targets)))
    leaves = [apply_tree(tree, new) for tree in trees]
    expected = sum(tree.value[own] for tree, own in zip(trees, leaves, strict=True)) / len(trees)
    new = {"fortran": np.asfortranarray, "sparse": sparse.csr_array}.get(form, np.asarray)(new)
    with fastml.config_context(n_threads=2):
        np.testing.assert_array_equal(forest_values(trees, new), expected)
        np.testing.assert_array_equal(forest_leaves(trees, new).T, leaves)
        np.testing.assert_array_equal(forest_values(trees[2:3], new), trees[2].value[leaves[2]])


@pytest.mark.parametrize(
    ("field", "value"), [("left_child", 0), ("right_child", 10**9), ("feature", 5)]
)
def test_a_damaged_tree_is_refused(backend, field, value):
    X = np.random.default_rng(0).random((50, 5))
    trees = mixed_trees(X, X[:, 0])
    trees[1].nodes[field][0] = value
    with pytest.raises(ValueError, match="damaged"):
        forest_values(trees, X)


@pytest.mark.bounds
def test_nodes_that_an_edit_has_cut_off_are_passed_over(backend):
    X = np.random.default_rng(0).random((400, 2))
    tree = fit_tree(X, X.sum(axis=1), criterion="squared_error")
    tree.nodes["left_child"][0] = tree.nodes["left_child"][1]
    leaves = all_leaves([tree, tree], uncopied_table(X, "row"))
    np.testing.assert_array_equal(leaves, [apply_tree(tree, X)] * 2)


def test_extra_trees_are_random_trees_on_all_rows():
    rng = np.random.default_rng(0)
    X = rng.random((300, 4))
    y = X[:, 0] + X[:, 1]
    forest = ExtraTreesRegressor(5, max_depth=4, random_state=0).fit(X, y)
    seeds = [tree.random_state for tree in forest.estimators_]
    alone = [DecisionTreeRegressor(splitter="random", max_depth=4, random_state=s) for s in seeds]
    np.testing.assert_allclose(
        forest.predict(X), np.mean([t.fit(X, y).predict(X) for t in alone], 0)
    )
    classifier = ExtraTreesClassifier(30, bootstrap=True, oob_score=True, random_state=0)
    assert classifier.fit(X, y > 1).oob_score_ > 0.9
