"""Keeps covariances positive definite in floating point, and factors their inverses.

Two things can make a covariance singular. A component may collapse onto one value of a column:
a floor added to the variances prevents that. Or columns may be collinear at a scale where the floor
is lost in rounding: the eigenvalues that are mere noise are then raised, which leaves every other
direction as it was. All components are raised to the same level, as they share the same floor. A
level of its own would give the narrowest the highest density, and with it the rows of the others.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._backend import kernels_for
from fastml._layouts.mixture import PIVOT_BAND
from fastml._runtime.pool import run_tasks, spans
from fastml._typing import Array
from fastml.solvers.mixture.model import covariance_shape, diagonals, groups_of, has_matrices

AUTO_FLOOR = 1e-6  # scikit-learn's default, for a column whose variance is at least one
MIN_VARIANCE = 1e-300  # sums of its inverse are still finite
MAX_ROUNDING = 1e150  # only a component without rows lies so far out; its square is still finite
# Times the number of columns, this is well above the rounding of a correlation's eigenvalues.
EIGENVALUE_NOISE = 2.0**-46
HEADROOM = 4.0  # few components have more than this many times the variance of all rows
MAX_SEPARATION = 2.0**20  # a column's variance over its components': more says nothing of them
MAX_WIDENING = 2.0**28  # of a variance; a component so much narrower has no near rival for rows
MIN_SHARED_COLUMNS = 640  # of a matrix whose bands of rows repay being cut into tasks
BAND_TASKS = 4  # more would be too short for the pool
ASYMMETRY = 1e-5  # how far a given precision may be from symmetric, relative to its diagonal

SINGULAR = (
    "A component has an ill-defined empirical covariance: it has collapsed onto too few distinct "
    "rows, or columns are collinear. Use reg_covar='auto', or fewer components."
)


class Floor(NamedTuple):
    """What is added to the variances of each component."""

    by_column: Array
    rounded: Array  # the columns whose floor is at least the squared rounding of the mean

    def at(self, means: Array) -> Array:
        if np.spacing(max(means.max(), -means.min())) <= math.sqrt(self.by_column.min()):
            return np.broadcast_to(self.by_column, means.shape)  # as nearly always
        rounding = np.minimum(np.spacing(np.abs(means) * self.rounded) / 2, MAX_ROUNDING)
        floors: Array = np.maximum(self.by_column, np.square(rounding))
        return floors


def variance_floor(reg_covar: float | str, covariance_type: str, variances: Array) -> Floor:
    """The floor for data whose columns have these variances."""
    varying = variances > 0
    if not isinstance(reg_covar, str):
        # Even with no regularisation, a lone variance cannot be told from the rounding of its mean.
        rounded = varying & (reg_covar == 0 and not has_matrices(covariance_type))
        return Floor(np.full(len(variances), reg_covar), rounded)
    # A constant column has no scale of its own, and borrows that of the widest.
    scales = np.where(varying, variances, variances.max() or 1.0)
    return Floor(np.maximum(AUTO_FLOOR * np.minimum(scales, 1), MIN_VARIANCE), varying)


def factor_precisions(
    covariance_type: str,
    covariances: Array,
    floors: Array,
    column_variances: Array,
    factors: Array | None = None,
) -> Array:
    """The Cholesky factors of the inverses of `covariances`, to which `floors` have been added.

    A matrix that is singular within rounding is mended in place, or refused if it has no floor.
    `factors` are its `inverse_factors`, if those are known.
    """
    variances = diagonals(covariances) if has_matrices(covariance_type) else covariances
    if variances.min() < MIN_VARIANCE / 2:
        raise ValueError(SINGULAR)
    if not has_matrices(covariance_type):
        return np.reciprocal(np.sqrt(variances))
    d = covariances.shape[-1]
    matrices = covariances.reshape(-1, d, d)
    factors = inverse_factors(matrices) if factors is None else factors
    variances, ratios = variances.reshape(-1, d), inflations(variances, factors)
    singular = _reaches_noise(variances, ratios, floors)
    if singular.any() and not floors.any():
        raise ValueError(SINGULAR)
    # Collinear columns vary, and yet there is a direction whose variance is mostly the floor.
    floor_shares = np.sum(floors / variances * ratios, 1, where=variances > 2 * floors)
    collinear = singular | (floor_shares > 0.5)
    if collinear.any():
        widths = _common_widths(variances, collinear, column_variances)
        noisy = _reaches_noise(widths, inflations(widths, factors), floors)
        for c in np.flatnonzero(collinear & noisy):
            matrices[c], factors[c] = _raise_eigenvalues(matrices[c], widths[c])
    return factors.reshape(covariances.shape)


def _reaches_noise(widths: Array, ratios: Array, floors: Array) -> Array:
    """Whether each matrix, with `widths` as its unit variances, may have an eigenvalue of noise."""
    # Both the floor and the trace of the inverse bound the least eigenvalue from below.
    traces = ratios.sum(1)
    bounds = np.maximum(1 / traces, (floors / widths).min(1))
    reached: Array = ~np.isfinite(traces) | (bounds < widths.shape[1] * EIGENVALUE_NOISE)
    return reached


def _common_widths(variances: Array, collinear: Array, column_variances: Array) -> Array:
    """For each component, the variances against which its eigenvalues are measured.

    They follow the data where they can, so that likelihoods compare between iterations and fits.
    """
    widest = variances[collinear].max(0)
    telling = column_variances / MAX_SEPARATION <= widest
    common = np.maximum(widest, HEADROOM * column_variances * telling)
    with np.errstate(over="ignore"):
        widths: Array = np.clip(common, variances, MAX_WIDENING * variances)
    return widths


def from_precisions(covariance_type: str, precisions: Any, k: int, d: int) -> tuple[Array, Array]:
    """The covariances and the factors of `precisions_init`."""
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
        _eliminate(roots, inverses)
        if not (np.isfinite(inverses).all() and _is_symmetric(matrices[group])):
            raise ValueError(f"{subject} symmetric, positive-definite.")
        covariances[group, ::-1, ::-1] = inverses.mT @ inverses
        transposed[group, ::-1, ::-1] = np.triu(roots)
    return covariances.reshape(given.shape), transposed.mT.reshape(given.shape)


def _is_symmetric(matrices: Array) -> bool:
    scales = np.sqrt(diagonals(matrices))[..., None]
    return bool((np.abs(matrices - matrices.mT) <= ASYMMETRY * scales * scales.mT).all())


def inverse_factors(matrices: Array) -> Array:
    """Upper triangular U with `U @ U.T` the inverse of each matrix; not finite if there is none."""
    inverses = np.empty(matrices.shape)
    run_tasks(
        lambda group: _eliminate(matrices[group].copy(), inverses[group]), groups_of(matrices)
    )
    return inverses.mT


def _eliminate(matrices: Array, inverses: Array) -> None:
    """Replace each matrix's upper triangle by R, where it is `R.T @ R`, and write inv(R).T."""
    kernels, d = kernels_for("mixture.cholesky", matrices.size), matrices.shape[1]
    inverses.fill(0)
    diagonals(inverses)[...] = 1
    if d < MIN_SHARED_COLUMNS:
        kernels.eliminate(matrices, inverses, 0, d, False)
        return
    for first, last in ((rows.start, rows.stop) for rows in spans(d, PIVOT_BAND)):
        prepare = partial(kernels.prepare, matrices, inverses, first, last, BAND_TASKS)
        run_tasks(prepare, range(BAND_TASKS))
        kernels.eliminate(matrices, inverses, first, last, True)


def inflations(variances: Array, factors: Array) -> Array:
    """Each variance over the variance that the column has when all others are known."""
    with np.errstate(over="ignore", invalid="ignore"):
        ratios: Array = variances * np.einsum("...ij,...ij->...i", factors, factors)
    return ratios


def principal_axes(covariance: Array, widths: Array) -> tuple[Array, Array, Array]:
    """The roots of `widths`, and the eigenvalues and eigenvectors with those as units."""
    scales = np.sqrt(widths)
    return scales, *np.linalg.eigh(covariance / scales / scales[:, None])


def _raise_eigenvalues(covariance: Array, widths: Array) -> tuple[Array, Array]:
    """The mended covariance, and the factor of its inverse."""
    scales, values, vectors = principal_axes(covariance, widths)
    root = (vectors * np.sqrt(np.maximum(values, len(values) * EIGENVALUE_NOISE))).T
    # Factoring the root, and not its square, keeps the raised eigenvalues clear of new noise.
    upper = np.asarray(np.linalg.qr(root, mode="r"))
    upper *= np.sign(upper.diagonal())[:, None] * scales
    return upper.T @ upper, np.linalg.inv(upper)  # no pivot is needed, so it stays triangular
