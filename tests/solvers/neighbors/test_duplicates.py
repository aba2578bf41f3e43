"""Copies of a row tie, so a search that measured them all would take quadratic time."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml.reference.dbscan import distances
from fastml.reference.neighbors import nearest
from fastml.solvers.neighbors import EUCLIDEAN, NeighborIndex
from fastml.solvers.neighbors.duplicates import surplus_copies
from fastml.solvers.neighbors.kdtree_index import index_tree
from fastml.solvers.neighbors.points import dense_points
from tests.support.neighbors import by_route

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture
def X(rng):
    """Rare flags, whose copies no median split gathers. Some of the zeros are negative."""
    return (rng.random((3000, 6)) < 0.1) * rng.choice([-1.0, 1.0], (3000, 6))


@pytest.mark.parametrize("k", [1, 5, 70])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_tree_keeps_the_first_k_copies_of_each_row(X, k, order, dtype):
    kinds = np.unique(X, axis=0, return_inverse=True)[1].ravel()
    expected = np.concatenate([np.flatnonzero(kinds == kind)[:k] for kind in np.unique(kinds)])
    tree = index_tree(np.asarray(X, dtype, order), EUCLIDEAN).without_surplus_copies(k)
    assert_array_equal(np.sort(tree.order), np.sort(expected))


def test_rows_that_differ_in_their_last_bit_are_no_copies():
    X = np.ones((900, 2))
    X[-40:, 1] += np.arange(1, 41) * 2.0**-52
    assert_array_equal(np.sort(surplus_copies(dense_points(X), 3)), np.arange(3, 860))


@pytest.mark.bounds
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("route", ["tree", "products"])
def test_the_earliest_copies_are_found(X, metric, route, rng):
    X = X @ rng.standard_normal((6, 6))  # so that only copies tie
    queries = rng.standard_normal((40, 6))
    index = NeighborIndex(X, metric)
    matrix = distances(queries, X, metric, 1 if metric == "manhattan" else 2)
    for k in 4, 300, 4:
        with by_route(route):
            assert_array_equal(index.nearest(queries, k).rows, nearest(matrix.round(12), k)[1])
