"""Support vector machines by plain SMO on the whole kernel matrix.

The dual: minimise coef' K coef / 2 - target' coef, with sum(coef) = 0 and coef within its bounds.
"""

import numpy as np
from scipy.spatial.distance import cdist

from fastml._typing import Array


def kernel_matrix(
    A: Array, B: Array, name: str, gamma: float = 1.0, degree: int = 3, coef0: float = 0.0
) -> Array:
    """Return the kernel values between the rows of A and those of B."""
    A, B = np.asarray(A, float), np.asarray(B, float)
    if name == "rbf":
        return np.asarray(np.exp(-gamma * cdist(A, B, "sqeuclidean")))
    if name == "linear":
        return np.asarray(A @ B.T)
    inner = gamma * (A @ B.T) + coef0
    return np.asarray(inner**degree if name == "poly" else np.tanh(inner))


def smo(K: Array, target: Array, lower: Array, upper: Array, tol: float) -> tuple[Array, float]:
    """Solve the dual with second-order selection of pairs; return coefficients and intercept."""
    coef, residual, diagonal = np.zeros(len(K)), np.array(target, float), K.diagonal()
    while True:
        up = np.where(coef < upper, residual, -np.inf)
        down = np.where(coef > lower, residual, np.inf)
        i = up.argmax()
        if up[i] - down.min() <= tol:
            return coef, float(up[i] + down.min()) / 2
        violation = np.maximum(up[i] - down, 0)
        curvature = np.maximum(diagonal[i] + diagonal - 2 * K[i], 1e-12 * diagonal.max())
        j = (violation**2 / curvature).argmax()
        step = min(violation[j] / curvature[j], upper[i] - coef[i], coef[j] - lower[j])
        coef[i], coef[j] = min(coef[i] + step, upper[i]), max(coef[j] - step, lower[j])
        residual -= step * (K[i] - K[j])


def fit_svm(K: Array, signs: Array, C: float | Array, tol: float = 1e-3) -> tuple[Array, float]:
    """Return the coefficients and intercept for two classes, whose `signs` are 1 and -1."""
    return smo(K, signs, np.minimum(C * signs, 0), np.maximum(C * signs, 0), tol)


def fit_svr(
    K: Array, y: Array, C: float | Array, epsilon: float, tol: float = 1e-3
) -> tuple[Array, float]:
    """Return a regression's coefficients and intercept.

    Each row has two variables, one for either edge of the epsilon tube.
    """
    bound, zero = np.broadcast_to(C, len(y)), np.zeros(len(y))
    target = np.r_[y - epsilon, y + epsilon]
    coef, intercept = smo(np.tile(K, (2, 2)), target, np.r_[zero, -bound], np.r_[bound, zero], tol)
    return coef[: len(y)] + coef[len(y) :], intercept
