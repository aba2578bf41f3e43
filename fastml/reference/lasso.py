"""The elastic net by plain cyclic coordinate descent, on centred copies of the data."""

import numpy as np

from fastml._typing import Array


def lasso(
    X: Array,
    y: Array,
    alpha: float,
    *,
    l1_ratio: float = 1.0,
    sample_weight: Array | None = None,
    penalty_weights: Array | None = None,
    fit_intercept: bool = True,
    positive: bool = False,
    tol: float = 1e-10,
    max_iter: int = 100_000,
) -> tuple[Array, float]:
    """Return the coefficients and intercept, once no step moves the fit by `tol` of y's spread."""
    n, d = X.shape
    weights = np.full(n, 1 / n) if sample_weight is None else sample_weight / sample_weight.sum()
    strength = alpha * (np.ones(d) if penalty_weights is None else penalty_weights)
    l1, l2 = l1_ratio * strength, (1 - l1_ratio) * strength
    x_mean, y_mean = (weights @ X, weights @ y) if fit_intercept else (np.zeros(d), 0.0)
    columns = np.ascontiguousarray((X - x_mean).T * np.sqrt(weights))
    residual = (y - y_mean) * np.sqrt(weights)
    curvatures, spread = (columns**2).sum(1), np.linalg.norm(residual)

    coef = np.zeros(d)
    for _ in range(max_iter):
        before = coef.copy()
        for j in np.flatnonzero(curvatures):
            correlation = columns[j] @ residual + curvatures[j] * coef[j]
            shrunk = max(correlation - l1[j], 0) + (0 if positive else min(correlation + l1[j], 0))
            new = shrunk / (curvatures[j] + l2[j])
            residual -= (new - coef[j]) * columns[j]
            coef[j] = new
        if (abs(coef - before) * np.sqrt(curvatures)).max() <= tol * spread:
            break
    return coef, float(y_mean - x_mean @ coef)
