"""Principal components: the leading right singular vectors of the centred rows.

The work is done on the shorter side of the table. A tall one is seen only through its blocks; a
wide one is transposed, and its components are then the left vectors.
"""

import operator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from fastml import _checks
from fastml._backend import MAX_SPEED, backend_for
from fastml._data.blocks import Block
from fastml._data.sources import as_blocks
from fastml._layouts.sparse import Compressed
from fastml._linalg.design_matrix import Design, design_blocks
from fastml._linalg.eigen import EPS
from fastml._linalg.matmul import (
    READ_WORK,
    can_be_densified,
    product,
    sparse_product,
    squared_residuals,
)
from fastml._linalg.operators import PASS_WORK, DenseOperator, SparseOperator, table_blocks
from fastml._linalg.svd import Scatter, left_vectors, right_vectors
from fastml._typing import Array, Matrix
from fastml.solvers.decomposition.pca_dominant import (
    restored_components,
    restored_values,
    shrinking_factors,
    shrunk,
)

CANCELLATION_RATIO = 1e-6  # a residual below this part of the total is summed, not subtracted
SIGN_TIE = 1e-9  # entries whose sizes agree to this ratio are tied for setting a component's sign
NULL_RATIO = 1e-24  # a variance below this ratio to the largest is rounding


class PCAResult(NamedTuple):
    """The principal components that `fit_pca` found.

    Attributes
    ----------
    mean : ndarray of shape (n_columns,)
        The mean of each column.
    components : ndarray of shape (n_components, n_columns)
        Orthonormal rows in X's float type. The largest entry of each is positive.
    variances : ndarray of shape (n_components,)
        The variance along each component, in descending order, with n_rows - 1 as the divisor.
    total_variance : float
        The sum of the columns' variances.
    noise_variance : float
        The mean of the other min(n_rows, n_columns) - n_components variances.
    n_rows : int
        The number of rows of X.
    """

    mean: Array
    components: Array
    variances: Array
    total_variance: float
    noise_variance: float
    n_rows: int


def fit_pca(X: Matrix, n_components: Any = None, *, tol: float = 0.0) -> PCAResult:
    """Find the principal components of X.

    Parameters
    ----------
    X : array, memory map, sparse matrix or Dask array of shape (n_rows, n_columns)
        At least two rows of finite numbers.
    n_components : int, float, "mle" or None, default=None
        A count, a fraction of the variance to exceed, "mle" for Minka's choice, or None for all.
    tol : float, default=0.0
        The relative residual at which a Lanczos iteration stops. Zero means 1e-8, or 1e-6 for
        float32.

    Returns
    -------
    PCAResult
        The mean, the components and their variances.
    """
    tol = _checks.real("tol", tol, 0, 1)
    blocks = design_blocks(X) if sparse.issparse(X) else table_blocks(X).reblock(READ_WORK)
    data = Design(blocks, centre=True)
    (n, d), mean = data.shape, data.origin + data.mean_offset
    if n < 2:
        raise ValueError("A variance needs two rows at least; got n_samples=1.")
    count, total = _max_components(n_components, n, d), n * float((data.norms**2).sum())
    if not np.isfinite(total):
        raise ValueError("X is too large: its squares overflow float64.")

    factors, n_scaled = shrinking_factors(data), 1
    if factors is not None:
        data, n_scaled = shrunk(data, factors), int((factors < 1).sum())
        X = sparse.csc_array(data.table[:3], data.shape) if data.is_sparse else X
    scatter = _scatter(X, data)
    with backend_for(data.size * count / MAX_SPEED):
        pairs = right_vectors(scatter, max(count, n_scaled), tol)
    values = pairs.values if factors is None else restored_values(factors, pairs.values)
    if n_components == "mle":
        count = minka_dimension(values, n)
    elif not isinstance(n_components, Integral | None):
        explained = values[:count].cumsum()
        count = min(int(explained.searchsorted(n_components * total, "right")) + 1, count)
    kept = pairs.first(count if factors is None else max(count, n_scaled))
    components = (left_vectors(scatter, kept) if scatter.centres_rows else kept.vectors).T

    n_discarded, scaled_total = min(n, d) - count, n * float((data.norms**2).sum())
    residual = max(scaled_total - kept.values.sum(), 0)
    if len(pairs.values) == scatter.size:
        residual = pairs.values[len(components) :].sum()
    elif (
        n_discarded
        and residual < CANCELLATION_RATIO * scaled_total
        and can_be_densified(data.shape, data.size)
    ):
        residual = _residual_sum_of_squares(X, data, np.ascontiguousarray(components))
    if factors is not None:
        residual += values[count : len(components)].sum()
        components = restored_components(factors, components[:count])
    components = _flip_signs(components)
    noise = float(residual / n_discarded / (n - 1)) if n_discarded else 0.0
    components = np.ascontiguousarray(components, data.dtype)
    return PCAResult(mean, components, values[:count] / (n - 1), total / (n - 1), noise, n)


def project(X: Array | Compressed, mean: Array, components: Array) -> Array:
    """Return (X - mean) @ components' for checked arguments, in the components' type if dense."""
    if isinstance(X, Compressed):
        axes = np.ascontiguousarray(components.T, np.float64)
        scores = sparse_product(X, axes)
        scores -= np.einsum("j,jk", mean, axes)
        return scores
    return product(X, components.T, column_origin=mean)


def minka_dimension(spectrum: Array, n_rows: int) -> int:
    """Return the rank with the most evidence, by Laplace's method (Minka, 2000, equation 30)."""
    d = len(spectrum)
    values = spectrum / (spectrum[0] or 1)
    ranks = np.arange(1, min(int((values > NULL_RATIO).sum()) + 1, d))
    logs, halves = np.log(values[ranks - 1]).cumsum(), (d - ranks + 1) / 2
    noise = np.maximum(values[::-1].cumsum()[::-1][ranks] / (d - ranks), NULL_RATIO)
    freedom = d * ranks - ranks * (ranks + 1) / 2

    def log_gaps(larger: Any, smaller: Any) -> float:
        return float(np.log(np.maximum(larger - smaller, EPS * larger)).sum())

    # The Hessian's determinant, with 1/b - 1/a written as (a - b) / ab.
    to_later = np.cumsum([log_gaps(values[k - 1], values[k:]) for k in ranks])
    among_kept = np.cumsum([log_gaps(values[: k - 1], values[k - 1]) for k in ranks])
    to_noise = [log_gaps(values[:k], noise[k - 1]) for k in ranks] - ranks * np.log(noise)
    hessian = to_later + among_kept + (d - ranks) * to_noise - (d - 1) * logs
    prior = (special.gammaln(halves) - halves * np.log(np.pi) - np.log(2)).cumsum()
    likelihood = -n_rows / 2 * (logs + (d - ranks) * np.log(noise))
    volume = ((freedom + ranks) * np.log(2 * np.pi / n_rows) - hessian) / 2
    return int(np.argmax([-np.inf, *(prior + likelihood + volume)]))


def _max_components(n_components: Any, n: int, d: int) -> int:
    """Check `n_components`, and return how many components must be computed for it."""
    if isinstance(n_components, Integral):
        if _checks.integer("n_components", n_components, 0) > min(n, d):
            raise ValueError(
                f"n_components={n_components} lies outside 0 to {min(n, d)}, the shorter side of X."
            )
        return int(n_components)
    if not isinstance(n_components, str | None):
        _checks.real("n_components, unless an integer,", n_components, 0, 1, ends="()")
    elif _checks.choice("n_components, unless a number,", n_components, ("mle", None)) and n < d:
        raise ValueError("n_components='mle' needs at least as many rows as columns.")
    return min(n, d)


def _scatter(X: Matrix, data: Design) -> Scatter:
    """Return the centred table's scatter, or its transpose's if it is wide and fits in memory."""
    transposed = data.shape[0] < data.shape[1] and (data.has_all_rows or data.has_room_for(1))
    whole: Any = data.table if transposed or data.is_sparse else None
    if not data.is_sparse:
        if transposed:
            return Scatter(DenseOperator(table_blocks(whole.T, data.origin)), centres_rows=True)
        return Scatter(DenseOperator(data.blocks.reblock(PASS_WORK), data.origin), data.mean_offset)
    columns = whole
    if data.origin.any():
        columns = whole._replace(data=whole.data - data.origin.repeat(np.diff(whole.indptr)))
        columns.data.flags.writeable = False  # the kernels are compiled for read-only data
    if columns is not whole or X.format != "csr":
        X = sparse.csc_array(columns[:3], data.shape)  # whose rows will need no sorting
    rows = _checks.compressed("X", X)
    if transposed:
        return Scatter(SparseOperator(columns, rows), centres_rows=True)
    return Scatter(SparseOperator(rows, columns), data.mean_offset)


def _flip_signs(components: Array) -> Array:
    """Return the components with signs that make the first of their largest entries positive."""
    components = np.ascontiguousarray(components)
    highest, lowest = components.max(1), components.min(1)
    flipped = -lowest > highest
    for tied in np.flatnonzero(np.abs(highest + lowest) < SIGN_TIE * highest):
        largest = np.abs(components[tied]) >= (1 - SIGN_TIE) * highest[tied]
        flipped[tied] = components[tied, largest.argmax()] < 0
    components *= np.where(flipped, -1.0, 1.0)[:, None]
    return components


def _residual_sum_of_squares(X: Matrix, data: Design, components: Array) -> float:
    """Return the sum of the squared distances from the rows to the span of the components."""
    mean = data.origin + data.mean_offset

    def task(block: Block) -> float:
        scores = project(block.X, mean, components)
        return float(squared_residuals(block.X, mean, scores, components).sum())

    if data.is_sparse:  # whose design is held by column
        return float(as_blocks(X, work_per_value=PASS_WORK).reduce(task, operator.add))
    return float(data.blocks.reblock(PASS_WORK).reduce(task, operator.add))
