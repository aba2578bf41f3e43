"""The optimality conditions, recomputed in float64 from a model's public attributes."""

from itertools import combinations

import numpy as np
from scipy import sparse

from fastml.reference.svm import kernel_matrix


def dense(values):
    return values.toarray() if sparse.issparse(values) else values


def curved(n, d, seed=0, noise=0.3):
    """Normal columns and a noisy response that no plane follows."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] / 2 + noise * rng.standard_normal(n)


def assert_optimal(model, X, y, weights=1.0):
    """X is the training data, or that data shifted where the kernel allows it."""
    X, bound = dense(X), model.C * np.broadcast_to(weights, len(y))
    K = kernel_matrix(X, X[model.support_], model.kernel, model._gamma, model.degree, model.coef0)
    dual_coef = dense(model.dual_coef_)
    if not hasattr(model, "classes_"):
        coef = np.zeros(len(y))
        coef[model.support_] = dual_coef[0]
        _assert_gap(coef, y - K @ dual_coef[0], -bound, bound, model.epsilon, model.tol)
        return
    flip = -1 if len(model.classes_) == 2 else 1
    for (i, first), (j, second) in combinations(enumerate(model.classes_), 2):
        own = y[model.support_]
        pair = flip * (dual_coef[j - 1] * (own == first) + dual_coef[i] * (own == second))
        coef, sign = np.zeros(len(y)), 1.0 * (y == first) - (y == second)
        coef[model.support_] = pair
        lower, upper = np.where(sign < 0, -bound, 0), np.where(sign > 0, bound, 0)
        _assert_gap(coef, sign - K @ pair, lower, upper, 0, model.tol)


def _assert_gap(coef, residual, lower, upper, epsilon, tol):
    assert ((lower <= coef) & (coef <= upper)).all()
    assert abs(coef.sum()) <= 1e-10 * abs(coef).sum()
    up = (residual - np.where(coef < 0, -epsilon, epsilon))[coef < upper]
    down = (residual - np.where(coef > 0, epsilon, -epsilon))[coef > lower]
    assert up.max() - down.min() <= tol
