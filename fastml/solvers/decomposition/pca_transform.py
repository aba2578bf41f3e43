"""Scores, reconstructions and densities from fitted components. Each function checks its input.

Densities are those of probabilistic PCA (Tipping and Bishop, 1999): a normal distribution with
each component's variance along it, and the noise variance in every other direction.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fastml import _checks
from fastml._layouts.sparse import Compressed
from fastml._linalg.eigen import EPS
from fastml._linalg.matmul import product, squared_residuals
from fastml._typing import Array, Matrix
from fastml.solvers.decomposition.pca import PCAResult, project

RESOLUTION = 4 * EPS  # times the columns and the largest deviation: the least that is not zero
SINGULAR = (
    "The model has no density and no precision: it has a direction without any variance beyond "
    "rounding. Keep fewer components than the rank of X."
)


def pca_scores(model: PCAResult, X: Matrix, *, whiten: bool = False) -> Array:
    """Project rows on the principal components.

    Parameters
    ----------
    model : PCAResult
        The result of `fit_pca`.
    X : array or sparse matrix of shape (n_rows, n_columns)
        The rows, which are centred on the model's mean.
    whiten : bool, default=False
        Divide each coordinate by its component's standard deviation.

    Returns
    -------
    ndarray of shape (n_rows, n_components)
        The coordinates, in float32 if both X and the components are, and else in float64.
    """
    mean, components, variances = checked_axes(model)
    table, dtype = _checked_rows(X, len(mean), components)
    with np.errstate(over="ignore", invalid="ignore"):
        scores = project(table, mean, components.astype(dtype, copy=False))
        if _checks.boolean("whiten", whiten):
            scores /= _deviations(variances)
        return _finite_result(scores.astype(dtype, copy=False), table)


def pca_rows(model: PCAResult, scores: Matrix, *, whiten: bool = False) -> Array:
    """Reconstruct rows from their coordinates along the principal components.

    Parameters
    ----------
    model : PCAResult
        The result of `fit_pca`.
    scores : array of shape (n_rows, n_components)
        The coordinates, as `pca_scores` gives them.
    whiten : bool, default=False
        Whether the coordinates were whitened.

    Returns
    -------
    ndarray of shape (n_rows, n_columns)
        The mean plus each row's combination of the components.
    """
    mean, components, variances = checked_axes(model)
    if sparse.issparse(scores):
        raise TypeError("X must be dense; got a sparse matrix.")
    table, dtype = _checked_rows(scores, len(components), components)
    _checks.check_memory("The rows", len(table) * len(mean) * dtype.itemsize)
    if _checks.boolean("whiten", whiten):
        components = components * _deviations(variances)[:, None]
    with np.errstate(over="ignore", invalid="ignore"):
        rows = product(table, components.astype(dtype, copy=False))
        rows += mean
    return _finite_result(rows, table)


def pca_log_densities(model: PCAResult, X: Matrix) -> Array:
    """Compute the log density of each row under probabilistic PCA.

    Parameters
    ----------
    model : PCAResult
        The result of `fit_pca`. A model with a direction of no variance is refused.
    X : array or sparse matrix of shape (n_rows, n_columns)
        The rows.

    Returns
    -------
    ndarray of shape (n_rows,)
        The natural logarithms of the densities, in float64.
    """
    mean, components, variances, noise = _checked_gaussian(model, invertible=True)
    table, _ = _checked_rows(X, len(mean), components)
    n_discarded = len(mean) - len(components)
    with np.errstate(over="ignore", invalid="ignore"):
        scores = _finite_result(project(table, mean, components), table)
        distances = np.einsum("ik,ik->i", scores, scores / variances)
        if n_discarded:
            distances += squared_residuals(table, mean, scores, components) / noise
    log_determinant = np.log(variances).sum() + (n_discarded and n_discarded * np.log(noise))
    return np.asarray(-0.5 * (distances + log_determinant + len(mean) * np.log(2 * np.pi)))


def pca_covariance(model: PCAResult, *, inverse: bool = False) -> Array:
    """Compute the covariance matrix of probabilistic PCA, or its inverse.

    Parameters
    ----------
    model : PCAResult
        The result of `fit_pca`.
    inverse : bool, default=False
        Return the precision matrix. A model with a direction of no variance is then refused.

    Returns
    -------
    ndarray of shape (n_columns, n_columns)
        The matrix, in float64.
    """
    mean, components, variances, noise = _checked_gaussian(model, invertible=inverse)
    _checks.check_memory(f"A covariance matrix of side {len(mean):,}", 8 * len(mean) ** 2)
    noise = 0.0 if len(components) == len(mean) else 1 / noise if inverse else noise
    matrix: Array = components.T * ((1 / variances if inverse else variances) - noise) @ components
    matrix[np.diag_indices(len(mean))] += noise
    return matrix


def checked_axes(model: PCAResult) -> tuple[Array, Array, Array]:
    """Return the mean, components and variances, after checking that their shapes agree.

    The components are not scanned, since a value that is not finite shows in any result.
    """
    components = np.asarray(model.components)
    if components.ndim != 2 or components.dtype not in (np.float32, np.float64):
        raise ValueError("The components must be a 2D array of float32 or float64.")
    variances = _checks.array("variances", model.variances, components.shape[:1])
    if variances.min(initial=0) < 0:
        raise ValueError("Variances must not be negative.")
    return _checks.array("mean", model.mean, components.shape[1:]), components, variances


def _checked_gaussian(model: PCAResult, invertible: bool) -> tuple[Array, Array, Array, float]:
    """Return the mean, axes, variances and noise variance of the model's normal distribution."""
    mean, components, variances = checked_axes(model)
    noise = _checks.real("noise_variance", model.noise_variance, 0)
    variances = np.maximum(variances, noise)
    axes = _checks.array("components", components, (None, None))
    if invertible and _is_singular(mean, axes, variances, noise, np.finfo(components.dtype).eps):
        raise ValueError(SINGULAR)
    return mean, axes, variances, noise


def _is_singular(mean: Array, axes: Array, variances: Array, noise: float, eps: Any) -> bool:
    """Return whether some direction's variance is within the rounding of the rows or the fit."""
    squares, n_discarded = axes**2, len(mean) - len(axes)
    rounding = (eps * mean) ** 2 + float(eps) ** 2 * (variances @ squares + noise)  # of each column
    unresolved = (RESOLUTION * len(mean)) ** 2 * variances.max(initial=0)
    if (
        n_discarded
        and noise <= (1 - squares.sum(axis=0)).clip(0) @ rounding / n_discarded + unresolved
    ):
        return True
    return bool((variances <= squares @ rounding + unresolved).any())


def _checked_rows(X: Matrix, n_columns: int, components: Array) -> tuple[Any, np.dtype[Any]]:
    """Return X and the float type of a result. A dense X is left for `_finite_result` to scan."""
    table: Any
    if sparse.issparse(X):
        table = _checks.compressed("X", X)
    elif n_columns == 0 and np.ndim(X) == 2:  # the coordinates along no components
        table = np.asarray(X, components.dtype)
    else:
        table = _checks.matrix("X", X, any_order=True, scan=not len(components))
    if table.shape[1] != n_columns:
        raise ValueError(f"X has {table.shape[1]} columns, and the model takes {n_columns}.")
    values = table.data if isinstance(table, Compressed) else table
    return table, np.result_type(values, components)


def _finite_result(result: Array, table: Array | Compressed) -> Array:
    """Return the result if it is finite. A NaN or infinity in a dense X always shows in it."""
    try:
        return _checks.finite("the result", result)
    except ValueError:
        if not isinstance(table, Compressed):
            _checks.finite("X", table)
        raise ValueError(f"X is too large for {result.dtype}, or the model is damaged.") from None


def _deviations(variances: Array) -> Array:
    """Return the standard deviations, raised to the rounding of the largest so that none is 0."""
    deviations = np.sqrt(variances)
    return np.asarray(deviations.clip(EPS * deviations.max(initial=0) or 1))
