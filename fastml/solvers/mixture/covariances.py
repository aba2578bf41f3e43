"""Keeps covariances positive definite in floating point, and factors their inverses.

Two things can make a covariance singular. First, a component may collapse onto one value of a
column, which a floor added to the variances prevents. Second, columns may be collinear at a scale
where the floor is lost in rounding. The eigenvalues that are only rounding noise are then raised,
which leaves every other direction unchanged.

All components are raised to the same level, just as they share the same floor. With separate
levels, the narrowest component would get the highest density and take the rows of the others.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._linalg.cholesky import factorise_and_invert
from fastml._runtime.pool import run_tasks
from fastml._typing import Array
from fastml.solvers.mixture.model import covariance_shape, diagonals, groups_of, has_matrices

AUTO_FLOOR = 1e-6  # scikit-learn's default, for a column whose variance is at least one
MIN_VARIANCE = 1e-300  # sums of its inverse are still finite
MAX_ROUNDING = 1e150  # only a component without rows lies so far out; its square is still finite
# Times the number of columns, this is well above the rounding of a correlation's eigenvalues.
EIGENVALUE_NOISE = 2.0**-46
VARIANCE_MARGIN = 4.0  # few components have more than this many times the variance of all rows
# If a column's variance exceeds that of its components by more than this factor, it says nothing
# about their scale.
MAX_SEPARATION = 2.0**20
# A reference variance is at most this many times the component's own, because a component that is
# so much narrower does not compete with the others for rows.
MAX_VARIANCE_RATIO = 2.0**28
ASYMMETRY = 1e-5  # how far a given precision may be from symmetric, relative to its diagonal

SINGULAR = (
    "A component has an ill-defined empirical covariance: it has collapsed onto too few distinct "
    "rows, or columns are collinear. Use reg_covar='auto', or fewer components."
)


class VarianceFloor(NamedTuple):
    """The amounts that are added to the variances of every component."""

    by_column: Array
    rounded: Array  # the columns whose floor is at least the squared rounding of the mean

    def at(self, means: Array) -> Array:
        """Return the floors of components with these means: a row for each, or one row for all."""
        if math.ulp(np.abs(means).max()) <= math.sqrt(self.by_column.min()):
            return self.by_column[None]  # the usual case
        rounding = np.minimum(np.spacing(np.abs(means) * self.rounded) / 2, MAX_ROUNDING)
        floors: Array = np.maximum(self.by_column, np.square(rounding))
        return floors


def variance_floor(reg_covar: float | str, covariance_type: str, variances: Array) -> VarianceFloor:
    """Return the floor for data whose columns have the given variances."""
    varying = variances > 0
    if not isinstance(reg_covar, str):
        # Even without regularisation, a variance below the squared rounding of its mean is noise.
        rounded = varying & (reg_covar == 0 and not has_matrices(covariance_type))
        return VarianceFloor(np.full(len(variances), reg_covar), rounded)
    # A constant column has no scale of its own, and borrows that of the widest.
    scales = np.where(varying, variances, variances.max() or 1.0)
    return VarianceFloor(np.maximum(AUTO_FLOOR * np.minimum(scales, 1), MIN_VARIANCE), varying)


def factor_precisions(
    covariance_type: str,
    covariances: Array,
    floors: Array,
    column_variances: Array,
    factors: Array | None = None,
) -> Array:
    """Return the precision Cholesky factors of `covariances`, which already include `floors`.

    A matrix that is singular within rounding is repaired in place, or refused if there is no floor.
    `factors` are the `inverse_factors` of the matrices, if the caller has them.
    """
    variances = diagonals(covariances) if has_matrices(covariance_type) else covariances
    if variances.min() < MIN_VARIANCE / 2:
        raise ValueError(SINGULAR)
    if not has_matrices(covariance_type):
        return np.reciprocal(np.sqrt(variances))
    d = covariances.shape[-1]
    matrices = covariances.reshape(-1, d, d)
    factors = inverse_factors(matrices) if factors is None else factors
    variances, ratios = variances.reshape(-1, d), variance_inflation(variances, factors)
    limits = np.maximum(2 * floors / variances, d * EIGENVALUE_NOISE)
    if (
        np.vecdot(ratios, limits).max() < 1
    ):  # the usual case, in which no matrix needs the tests below
        return factors.reshape(covariances.shape)
    singular = _may_be_singular(variances, ratios, floors)
    if singular.any() and not floors.any():
        raise ValueError(SINGULAR)
    # Collinear columns vary, and yet there is a direction whose variance is mostly the floor.
    floor_fractions = np.sum(floors / variances * ratios, 1, where=variances > 2 * floors)
    collinear = singular | (floor_fractions > 0.5)
    if collinear.any():
        reference = _reference_variances(variances, collinear, column_variances)
        noisy = _may_be_singular(reference, variance_inflation(reference, factors), floors)
        for c in np.flatnonzero(collinear & noisy):
            matrices[c], factors[c] = _raise_eigenvalues(matrices[c], reference[c])
    return factors.reshape(covariances.shape)


def _may_be_singular(reference: Array, ratios: Array, floors: Array) -> Array:
    """Return whether each matrix, scaled by `reference`, may have an eigenvalue of mere noise."""
    # Both the floor and the trace of the inverse bound the least eigenvalue from below.
    traces = ratios.sum(1)
    bounds = np.maximum(1 / traces, (floors / reference).min(1))
    reached: Array = ~np.isfinite(traces) | (bounds < reference.shape[1] * EIGENVALUE_NOISE)
    return reached


def _reference_variances(variances: Array, collinear: Array, column_variances: Array) -> Array:
    """Return, for each component, the variances by which its matrix is scaled to judge eigenvalues.

    Where possible they depend only on the data, so that likelihoods are comparable between
    iterations and between fits.
    """
    widest = variances[collinear].max(0)
    informative = column_variances / MAX_SEPARATION <= widest
    common = np.maximum(widest, VARIANCE_MARGIN * column_variances * informative)
    with np.errstate(over="ignore"):
        reference: Array = np.clip(common, variances, MAX_VARIANCE_RATIO * variances)
    return reference


def from_precisions(covariance_type: str, precisions: Any, k: int, d: int) -> tuple[Array, Array]:
    """Check `precisions_init`, and return its covariances and precision Cholesky factors."""
    given = _checks.array("precisions_init", precisions, covariance_shape(covariance_type, k, d))
    subject = f"precisions_init: each '{covariance_type} precision' should be"
    if not has_matrices(covariance_type):
        if given.min() <= 0:
            raise ValueError(f"{subject} positive.")
        return 1 / given, np.sqrt(given)
    matrices = given.reshape(-1, d, d)
    covariances, transposed = np.empty((2, *matrices.shape))
    for group in groups_of(matrices):
        # Reversing rows and columns turns the R of `R.T @ R` into the U.T of `U @ U.T`.
        roots = matrices[group, ::-1, ::-1].copy()
        inverses = np.empty_like(roots)
        factorise_and_invert(roots, inverses)
        if not (np.isfinite(inverses).all() and _is_symmetric(matrices[group])):
            raise ValueError(f"{subject} symmetric, positive-definite.")
        covariances[group, ::-1, ::-1] = inverses.mT @ inverses
        transposed[group, ::-1, ::-1] = np.triu(roots)
    return covariances.reshape(given.shape), transposed.mT.reshape(given.shape)


def _is_symmetric(matrices: Array) -> bool:
    scales = np.sqrt(diagonals(matrices))[..., None]
    return bool((np.abs(matrices - matrices.mT) <= ASYMMETRY * scales * scales.mT).all())


def inverse_factors(matrices: Array) -> Array:
    """Return the upper triangular U for which `U @ U.T` is the inverse of each matrix.

    U is not finite if the matrix is not positive definite.
    """
    inverses = np.empty(matrices.shape)
    run_tasks(
        lambda group: factorise_and_invert(matrices[group].copy(), inverses[group]),
        groups_of(matrices),
    )
    return inverses.mT


def variance_inflation(variances: Array, factors: Array) -> Array:
    """Return the variance inflation factors.

    Each is a column's variance divided by its conditional variance given all other columns.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        ratios: Array = variances * np.einsum("...ij,...ij->...i", factors, factors)
    return ratios


def principal_axes(covariance: Array, reference: Array) -> tuple[Array, Array, Array]:
    """Return the roots of `reference`, and the eigendecomposition of the matrix scaled by them."""
    scales = np.sqrt(reference)
    return scales, *np.linalg.eigh(covariance / scales / scales[:, None])


def _raise_eigenvalues(covariance: Array, reference: Array) -> tuple[Array, Array]:
    """Raise the eigenvalues above the noise. Return the covariance and its precision factor."""
    scales, values, vectors = principal_axes(covariance, reference)
    root = (vectors * np.sqrt(np.maximum(values, len(values) * EIGENVALUE_NOISE))).T
    # Factoring the root, and not its square, keeps the raised eigenvalues clear of new noise.
    upper = np.asarray(np.linalg.qr(root, mode="r"))
    upper *= np.sign(upper.diagonal())[:, None] * scales
    return upper.T @ upper, np.linalg.inv(upper)  # no pivot is needed, so it stays triangular
