"""Sizes that no fit could survive are refused before the work begins."""

import numpy as np
import pytest

from fastml import _checks
from fastml.cluster import kmeans_plusplus
from fastml.linear_model import LassoCV, lasso_path
from fastml.neural_network import MLPRegressor
from fastml.svm import SVC

pytestmark = pytest.mark.filterwarnings("ignore:The number of unique classes")


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(_checks, "memory_limit", lambda: 500e6)


@pytest.mark.parametrize(("kernel", "k", "d"), [("rbf", 3000, 2), ("linear", 500, 1000)])
def test_too_many_pairs_of_classes(kernel, k, d, rng):
    with pytest.raises(MemoryError, match=f"pairs of {k:,} classes would need"):
        SVC(kernel=kernel).fit(rng.random((2 * k, d)), np.arange(2 * k) // 2)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda X, y: kmeans_plusplus(X, 2, n_local_trials=10**9), "trials"),
        (lambda X, y: lasso_path(X, y, alphas=10**6), "coefficients"),
        (lambda X, y: MLPRegressor(hidden_layer_sizes=30_000, solver="lbfgs").fit(X, y), "L-BFGS"),
        (lambda X, y: MLPRegressor(hidden_layer_sizes=400_000).fit(X[:, :1], y), "units"),
    ],
)
def test_a_parameter_that_needs_too_much_memory(call, cause, rng):
    with pytest.raises(MemoryError, match=f"{cause}.*would need"):
        call(rng.random((200, 100)), rng.random(200))


def test_too_many_alphas(rng):
    with pytest.raises(ValueError, match="at most"):
        LassoCV(alphas=10**8).fit(rng.random((20, 2)), rng.random(20))
