"""Problems and optimality certificates that the tests of linear models share."""

import numpy as np
from scipy import sparse

FORMS = {"C": np.ascontiguousarray, "F": np.asfortranarray, "sparse": sparse.csr_array}


def linear_problem(n, d, density=0.7, noise=0.3, dtype=np.float64, seed=0):
    """Correlated columns with some zeros, the first far from the origin, and a sparse signal."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) + 0.5 * rng.standard_normal((n, 1))
    X[:, 1:] *= rng.random((n, d - 1)) < density
    coef = rng.standard_normal(d) * (np.arange(d) < 8)
    y = X @ coef + 2 + noise * rng.standard_normal(n)
    X[:, 0] += 5
    return X.astype(dtype), y


def counts(n, seed=1):
    """Whole-number weights with zeros among them."""
    weights = np.random.default_rng(seed).integers(0, 4, n)
    weights[-1] += 1
    return weights


def kkt_violation(neg_gradient, coef, l1, l2, positive=False):
    """Return how far the loss's negative gradient lies from the penalty's subdifferential."""
    neg_gradient = neg_gradient - l2 * coef
    at_zero = np.maximum((neg_gradient if positive else abs(neg_gradient)) - l1, 0)
    return np.where(coef == 0, at_zero, abs(neg_gradient - l1 * np.sign(coef))).max()


def lasso_violation(X, y, coef, intercept, alpha, l1_ratio=1.0, weights=None, positive=False):
    """The distance from optimality; `alpha` may have an entry for each column."""
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    neg_gradient = X.T @ (shares * (y - X @ np.asarray(coef, float) - intercept))
    return kkt_violation(neg_gradient, coef, alpha * l1_ratio, alpha * (1 - l1_ratio), positive)


def lasso_objective(X, y, coef, intercept, alpha, l1_ratio=1.0):
    penalty = l1_ratio * abs(coef).sum() + (1 - l1_ratio) * (coef**2).sum() / 2
    return np.mean((y - X @ coef - intercept) ** 2) / 2 + alpha * penalty


def classes_problem(n, d, n_classes, seed=0):
    """The same columns, and overlapping classes that all occur."""
    X, rng = linear_problem(n, d, seed=seed)[0], np.random.default_rng(seed + 1)
    scores = (X - X.mean(0)) @ rng.standard_normal((d, n_classes)) / np.sqrt(d)
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(1)
    labels[:n_classes] = np.arange(n_classes)
    return X, labels
