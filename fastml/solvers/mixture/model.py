"""The parameters of a Gaussian mixture, in scikit-learn's shapes, and the checks of given ones."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from fastml import _checks
from fastml._runtime.pool import spans
from fastml._typing import Array

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")
WEIGHTS_SLACK = 1e-6  # how far given weights may sum from one: they may have been float32
GROUP_VALUES = 1 << 16  # the most matrix entries in one operation, since Ctrl-C waits for it
FLOAT32 = np.finfo(np.float32)
MAX_FLOAT32_SHIFT = 0.01  # standard deviations by which rounding to float32 may move a mean


class Mixture(NamedTuple):
    """The parameters of a mixture of k Gaussians in d columns.

    Attributes
    ----------
    covariance_type : {"full", "tied", "diag", "spherical"}
        The form of the covariances.
    weights : ndarray of shape (k,)
        The mixing proportions.
    means : ndarray of shape (k, d)
        The mean of each component.
    covariances : ndarray
        Its shape is (k, d, d) for "full", (d, d) for "tied", (k, d) for "diag" and (k,) for
        "spherical".
    precisions_cholesky : ndarray
        The upper triangular U for which `U @ U.T` is a precision matrix, or one over the standard
        deviation for "diag" and "spherical". It has the shape of `covariances`.
    """

    covariance_type: str
    weights: Array
    means: Array
    covariances: Array
    precisions_cholesky: Array

    @property
    def precisions(self) -> Array:
        """The inverses of the covariances, computed from `precisions_cholesky`."""
        factors = self.precisions_cholesky
        return _gram_matrices(factors) if has_matrices(self.covariance_type) else factors * factors


def has_matrices(covariance_type: str) -> bool:
    return covariance_type in ("full", "tied")


def covariance_shape(covariance_type: str, k: int, d: int) -> tuple[int, ...]:
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[covariance_type]


def diagonals(matrices: Array) -> Array:
    """Return a writable view of the diagonal of each matrix."""
    view: Array = np.einsum("...ii->...i", matrices)
    return view


def log_normalisers_of(mixture: Mixture) -> Array:
    """Return the log normalisers, which are log(weight * density) at each component's own mean."""
    kind, weights, means, _, factors = mixture
    d, roots = means.shape[1], diagonals(factors) if has_matrices(kind) else factors
    with np.errstate(divide="ignore"):
        logs = np.log(roots, dtype=np.float64)
        log_roots = d * logs if kind == "spherical" else logs.sum(-1)
        log_normalisers: Array = (
            np.log(weights, dtype=np.float64) + log_roots - d / 2 * math.log(2 * math.pi)
        )
    return log_normalisers


def groups_of(matrices: Array) -> list[slice]:
    """Cut a stack of matrices into groups, so that no step is long and no temporary large."""
    return spans(len(matrices), max(GROUP_VALUES // matrices[0].size, 1))


def _gram_matrices(factors: Array) -> Array:
    """Return `F @ F.T` for each matrix F."""
    stack = factors.reshape(-1, *factors.shape[-2:])
    products = np.empty(stack.shape)
    for group in groups_of(stack):
        np.matmul(stack[group], stack[group].mT, out=products[group])
    return products.reshape(factors.shape)


def count_parameters(covariance_type: str, k: int, d: int) -> int:
    """Return the number of free parameters of a mixture."""
    triangle = d * (d + 1) // 2
    n_covariance = {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}
    return k - 1 + k * d + n_covariance[covariance_type]


def checked_weights(name: str, weights: Any, k: int) -> Array:
    checked = _checks.array(name, weights, (k,))
    if checked.min() < 0 or checked.max() > 1:
        raise ValueError(
            f"{name} should be in the range [0, 1]; got values from {checked.min():g} to "
            f"{checked.max():g}."
        )
    if abs(checked.sum() - 1) > WEIGHTS_SLACK:
        raise ValueError(f"{name} should be normalized; got a sum of {checked.sum():.8g}.")
    return checked


def checked_mixture(mixture: Mixture, d: int, k: int | None = None) -> Mixture:
    """Check a mixture, and return it in float64 with upper triangular factors.

    `covariances` is passed on without being read.
    """
    kind = _checks.choice("covariance_type", mixture.covariance_type, COVARIANCE_TYPES)
    means = _checks.array("means", mixture.means, (k, d))
    weights = checked_proportions(mixture.weights, len(means))
    shape = covariance_shape(kind, *means.shape)
    factors = _checks.array("precisions_cholesky", mixture.precisions_cholesky, shape)
    if has_matrices(kind) and not _are_upper(factors.reshape(-1, d, d)):
        if not _are_upper(factors.reshape(-1, d, d).mT):
            raise ValueError("precisions_cholesky must be triangular.")
        factors = _upper_factors(factors)
    if (diagonals(factors) if has_matrices(kind) else factors).min() <= 0:
        raise ValueError("precisions_cholesky must have a positive diagonal.")
    return Mixture(kind, weights, means, mixture.covariances, factors)


def checked_proportions(weights: Any, k: int) -> Array:
    checked = _checks.array("weights", weights, (k,))
    if not checked.any() or checked.min() < 0:
        raise ValueError("The weights of a mixture must not be negative, nor all zero.")
    return checked


def _are_upper(matrices: Array) -> bool:
    below = np.tri(matrices.shape[1], k=-1, dtype=bool)
    return not any(((matrices[group] != 0) & below).any() for group in groups_of(matrices))


def _upper_factors(factors: Array) -> Array:
    """Return upper triangular factors of the same precisions.

    A mixture that was built by hand often has lower triangular ones.
    """
    upper = np.empty_like(factors)
    for c in np.ndindex(factors.shape[:-2]):
        triangle = linalg.rq(factors[c], mode="r")
        upper[c] = triangle * np.sign(triangle.diagonal())
    return upper


def fits_float32(mixture: Mixture, precisions: Array) -> bool:
    """Return whether rounding to float32 keeps the range, the means and the covariances' rank."""
    variances = mixture.covariances
    if has_matrices(mixture.covariance_type):
        variances, precisions = diagonals(variances), diagonals(precisions)
        if (variances * precisions).sum(-1).max() * FLOAT32.epsneg > 1:
            return False
    elif mixture.covariance_type == "spherical":
        precisions = precisions[:, None]
    if max(variances.max(), precisions.max()) > 1 / FLOAT32.tiny:
        return False
    with np.errstate(over="ignore"):
        drift = np.square(mixture.means.astype(np.float32) - mixture.means) * precisions
    return bool(drift.sum(1).max() <= MAX_FLOAT32_SHIFT**2)
