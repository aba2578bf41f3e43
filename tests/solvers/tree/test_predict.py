"""Rows reach their leaves whatever their type, and no damaged tree leads them astray."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml.solvers.tree.cart import fit_tree
from fastml.solvers.tree.predict import apply_tree, decision_paths
from fastml.solvers.tree.prune import prune_tree, pruning_path
from fastml.solvers.tree.rank import INTEGERS
from tests.solvers.tree.test_cart import assert_same_splits

pytestmark = pytest.mark.usefixtures("backend")


def test_thousands_of_levels():
    X, y = np.arange(6000.0)[:, None], np.arange(6000) % 2
    tree = fit_tree(X, y, criterion="entropy")
    assert tree.depth.max() == 5999
    assert_array_equal(tree.value[apply_tree(tree, X), 1], y)
    assert decision_paths(tree, X[3000:3001]).sum() == tree.depth[apply_tree(tree, X)[3000]] + 1
    assert len(prune_tree(tree, pruning_path(tree).ccp_alphas[-1]).nodes) == 1


@pytest.mark.bounds
@pytest.mark.parametrize("kind", ["?", "u1", "i1", "u2", "i2", ">i2", "i4", "u4", "i8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_integers_count_as_their_floats(kind, order, rng):
    X = rng.integers(-(2**62), 2**62, (130, 5)) >> rng.integers(64, size=(130, 5))
    X, y = X.astype(kind, order), rng.integers(3, size=130)
    tree, floats = fit_tree(X, y), X.astype(np.float64)
    assert_same_splits(tree, fit_tree(floats, y))
    for rows in slice(None), slice(None, None, 2):
        assert_array_equal(apply_tree(tree, X[rows]), apply_tree(tree, floats[rows]))


def test_true_counts_as_one_whatever_its_byte():
    X, y = np.array([[0], [255]], np.uint8).view(bool), np.arange(2)
    assert fit_tree(X, y).nodes["threshold"][0] == pytest.approx(0.5)
    assert_array_equal(apply_tree(fit_tree(np.array([[0.0], [4.0]]), y), X), [1, 1])


@pytest.mark.parametrize("kind", INTEGERS)
def test_nodes_sort_integers_as_their_floats(kind, rng, backend):
    if backend == "numba" and kind is not np.int8:
        pytest.skip("Numba reads all types by the same line, and compiles each anew.")
    X, y = rng.integers(-(2**62), 2**62, (90, 200)).astype(kind), rng.integers(2, size=90)
    options = {"max_features": 4, "max_depth": 3}
    assert_same_splits(fit_tree(X, y, **options), fit_tree(X.astype(np.float64), y, **options))


@pytest.mark.bounds
@pytest.mark.parametrize("depth", [[0, 0, 1], [0, 1, 2], [0, -5, 2**30]])
def test_paths_of_wrong_depths_are_refused(depth):
    X = np.array([[0.0], [1.0]])
    with pytest.raises(ValueError, match="damaged"):
        decision_paths(fit_tree(X, [0, 1])._replace(depth=np.array(depth)), X)


@pytest.mark.bounds
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("field", "value"), [("left_child", 0), ("right_child", 3), ("feature", 1), ("feature", -1)]
)
def test_a_damaged_tree_is_refused(container, field, value):
    X = np.array([[0.0], [1.0]])
    tree = fit_tree(X, [0, 1])
    with pytest.raises(ValueError, match="damaged"):
        apply_tree(tree._replace(value=tree.value[:2]), container(X))
    tree.nodes[field][0] = value
    with pytest.raises(ValueError, match="damaged"):
        apply_tree(tree, container(X))
