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
from fastml._linalg.operators import PASS_WORK, DenseTable, SparseTable, table_blocks
from fastml._linalg.svd import Scatter, left_vectors, right_vectors
from fastml._typing import Array, Matrix
from fastml.solvers.decomposition.pca_dominant import (
    restored_components,
    restored_values,
    shrinking_factors,
    shrunk,
)

CANCELLED_SHARE = 1e-6  # of the total; a smaller rest is measured, not found by subtraction
SAME_SIZE = 1e-9  # entries of a component that agree so far are tied for setting its sign
NULL_SHARE = 1e-24  # of the largest variance: a smaller one is rounding


class PCAResult(NamedTuple):
    """What `fit_pca` found."""

    mean: Array
    components: Array  # orthonormal rows in X's float type, each with a positive largest entry
    variances: Array  # along each, with n_rows - 1 as the divisor
    total_variance: float
    noise_variance: float  # the mean of the other min(n_rows, n_columns) - n_components variances
    n_rows: int


def fit_pca(X: Matrix, n_components: Any = None, *, tol: float = 0.0) -> PCAResult:
    """The principal components of an array, a memory map, a sparse matrix or a Dask array.

    `n_components` is a count, None for all, a share of the variance to exceed, or "mle" for Minka's
    choice. An iteration ends at a relative residual of `tol`; zero means 1e-8 (float32: 1e-6).
    """
    tol = _checks.real("tol", tol, 0, 1)
    blocks = design_blocks(X) if sparse.issparse(X) else table_blocks(X).recut(READ_WORK)
    data = Design(blocks, centre=True)
    (n, d), mean = data.shape, data.origin + data.drift
    if n < 2:
        raise ValueError("A variance needs two rows at least; got n_samples=1.")
    count, total = _most_components(n_components, n, d), n * float((data.norms**2).sum())
    if not np.isfinite(total):
        raise ValueError("X is too large: its squares overflow float64.")

    factors, least = shrinking_factors(data), 1
    if factors is not None:
        data, least = shrunk(data, factors), int((factors < 1).sum())
        X = sparse.csc_array(data.table[:3], data.shape) if data.is_sparse else X
    scatter = _scatter(X, data)
    pairs = right_vectors(scatter, max(count, least), tol)
    values = pairs.values if factors is None else restored_values(factors, pairs.values)
    if n_components == "mle":
        count = likeliest_dimension(values, n)
    elif not isinstance(n_components, Integral | None):
        explained = values[:count].cumsum()
        count = min(int(explained.searchsorted(n_components * total, "right")) + 1, count)
    kept = pairs.first(count if factors is None else max(count, least))
    components = (left_vectors(scatter, kept) if scatter.centres_rows else kept.vectors).T

    others, whole = min(n, d) - count, n * float((data.norms**2).sum())
    rest = max(whole - kept.values.sum(), 0)
    if len(pairs.values) == scatter.size:
        rest = pairs.values[len(components) :].sum()
    elif others and rest < CANCELLED_SHARE * whole and can_be_densified(data.shape, data.size):
        rest = _unexplained(X, data, np.ascontiguousarray(components))
    if factors is not None:
        rest += values[count : len(components)].sum()
        components = restored_components(factors, components[:count])
    components = _signed(components)
    noise = float(rest / others / (n - 1)) if others else 0.0
    components = np.ascontiguousarray(components, data.dtype)
    return PCAResult(mean, components, values[:count] / (n - 1), total / (n - 1), noise, n)


def project(X: Array | Compressed, mean: Array, components: Array) -> Array:
    """(X - mean) @ components', for checked arguments. Dense rows give it in the latter's type."""
    if isinstance(X, Compressed):
        axes = np.ascontiguousarray(components.T, np.float64)
        scores = sparse_product(X, axes)
        scores -= np.einsum("j,jk", mean, axes)
        return scores
    return product(X, components.T, column_origin=mean)


def likeliest_dimension(spectrum: Array, n_rows: int) -> int:
    """The rank with the most evidence, by Laplace's method (Minka, 2000, equation 30)."""
    d = len(spectrum)
    values = spectrum / (spectrum[0] or 1)
    ranks = np.arange(1, min(int((values > NULL_SHARE).sum()) + 1, d))
    logs, halves = np.log(values[ranks - 1]).cumsum(), (d - ranks + 1) / 2
    noise = np.maximum(values[::-1].cumsum()[::-1][ranks] / (d - ranks), NULL_SHARE)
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


def _most_components(n_components: Any, n: int, d: int) -> int:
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
    """That of the centred table, or of its transpose if that is smaller and within reach."""
    transposed = data.shape[0] < data.shape[1] and (data.has_all_rows or data.has_room_for(1))
    whole: Any = data.table if transposed or data.is_sparse else None
    if not data.is_sparse:
        if transposed:
            return Scatter(DenseTable(table_blocks(whole.T, data.origin)), centres_rows=True)
        return Scatter(DenseTable(data.blocks.recut(PASS_WORK), data.origin), data.drift)
    columns = whole
    if data.origin.any():
        columns = whole._replace(data=whole.data - data.origin.repeat(np.diff(whole.indptr)))
        columns.data.flags.writeable = False  # as kernels know it
    if columns is not whole or X.format != "csr":
        X = sparse.csc_array(columns[:3], data.shape)  # whose rows will need no sorting
    rows = _checks.compressed("X", X)
    if transposed:
        return Scatter(SparseTable(columns, rows), centres_rows=True)
    return Scatter(SparseTable(rows, columns), data.drift)


def _signed(components: Array) -> Array:
    """With the first of each one's largest entries positive."""
    components = np.ascontiguousarray(components)
    highest, lowest = components.max(1), components.min(1)
    flipped = -lowest > highest
    for tied in np.flatnonzero(np.abs(highest + lowest) < SAME_SIZE * highest):
        largest = np.abs(components[tied]) >= (1 - SAME_SIZE) * highest[tied]
        flipped[tied] = components[tied, largest.argmax()] < 0
    components *= np.where(flipped, -1.0, 1.0)[:, None]
    return components


def _unexplained(X: Matrix, data: Design, components: Array) -> float:
    """The sum of the squared distances from the rows to the span of the components."""
    mean = data.origin + data.drift

    def task(block: Block) -> float:
        scores = project(block.X, mean, components)
        return float(squared_residuals(block.X, mean, scores, components).sum())

    if data.is_sparse:  # whose design is held by column
        return float(as_blocks(X, work_per_value=PASS_WORK).reduce(task, operator.add))
    return float(data.blocks.recut(PASS_WORK).reduce(task, operator.add))
