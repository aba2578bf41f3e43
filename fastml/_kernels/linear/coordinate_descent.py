"""Coordinate descent on (rss + sum l2 w^2) / 2 + sum l1 |w|, and its duality gap.

`correlations` are those of the columns with the residual: minus the gradient of rss / 2. `norms`
are the columns' root mean squares. Sweeps update `coef` and whatever follows from it in place.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.linalg.design_matrix import add_sparse_column, column_dot, sparse_dot
from fastml._kernels.linalg.quantised import GROUP, UNROLL, load_levels
from fastml._kernels.linalg.vectors import subtract_multiple
from fastml._kernels.simd import LANES32, item, load, prefetch, registers, splat, store, total
from fastml._layouts.design import Strided
from fastml._layouts.sparse import Compressed
from fastml._typing import Read, Write

# A column without an L1 penalty makes every dual point infeasible but the exact one. Instead, the
# gap adds its gradient times this multiple of the distance that its coefficient may plausibly move.
FREE_FACTOR = 1000.0


@kernel
def sweep_gram(
    gram: Read,
    first: int,
    l1: Read,
    l2: Read,
    positive: bool,
    sweeps: int,
    coef: Write,
    correlations: Write,
) -> None:
    """Sweep over len(coef) rows and columns of `gram`, from `first` on."""
    for _ in range(sweeps):
        for j in range(len(coef)):
            row = gram[first + j, first:]
            new = soft_threshold(coef[j], correlations[j], row[j], l1[j], l2[j], positive)
            step = new - coef[j]
            if step != 0:
                coef[j] = new
                subtract_multiple(correlations, step, row)


@kernel
def subtract_rows(gram: Read, first: int, rows: Read, steps: Read, correlations: Write) -> None:
    """Subtract steps @ gram[rows, first:] from as many correlations as there are.

    Memory serves four rows at once faster than one after another.
    """
    whole = len(rows) - len(rows) % 4
    for j in range(0, whole, 4):
        a, b = gram[rows[j], first:], gram[rows[j + 1], first:]
        c, d = gram[rows[j + 2], first:], gram[rows[j + 3], first:]
        p, q, r, s = steps[j], steps[j + 1], steps[j + 2], steps[j + 3]
        for i in range(len(correlations)):
            correlations[i] = correlations[i] - p * a[i] - q * b[i] - r * c[i] - s * d[i]
    for j in range(whole, len(rows)):
        subtract_multiple(correlations, steps[j], gram[rows[j], first:])


@kernel
def sweep_dense(
    X: Strided,
    columns: Read,
    origin: Read,
    mean_offset: Read,
    norms: Read,
    l1: Read,
    l2: Read,
    positive: bool,
    weights: Read,
    offset: float,
    coef: Write,
    correlations: Write,
    residual: Write,
) -> float:
    """Sweep once over `columns` of X - origin - mean_offset, and return the new offset.

    The true residual is `residual + offset`. `weights` are the rows' weights, which add up to one,
    or empty if they are equal. The other vectors have an entry for each of `columns`.
    `correlations` receives each column's correlation with the residual just before its update.
    """
    n = X.n_rows
    gathered = np.empty(0 if X.row_step == 1 else n, X.values.dtype)
    for j in range(len(columns)):
        start, shift = columns[j] * X.column_step, origin[j]
        for i in range(len(gathered)):
            gathered[i] = item(X.values, start + i * X.row_step)
        column = gathered if len(gathered) else X.values[start : start + n]
        next_column = X.values[columns[min(j + 1, len(columns) - 1)] * X.column_step :]
        product = column_dot(column, shift, weights, residual, next_column)
        correlations[j] = product / (1 if len(weights) else n) + mean_offset[j] * offset
        new = soft_threshold(coef[j], correlations[j], norms[j] ** 2, l1[j], l2[j], positive)
        step = new - coef[j]
        if step != 0:
            coef[j], offset = new, offset + step * mean_offset[j]
            for i in range(n):
                residual[i] -= step * (column[i] - shift)
    return offset


@kernel
def sweep_sparse(
    X: Compressed,
    columns: Read,
    origin: Read,
    mean_offset: Read,
    norms: Read,
    l1: Read,
    l2: Read,
    positive: bool,
    weights: Read,
    offset: float,
    coef: Write,
    correlations: Write,
    residual: Write,
) -> float:
    """Do what `sweep_dense` does, for a sparse X that is stored by column."""
    for j in range(len(columns)):
        column, shift, product = columns[j], origin[j], 0.0
        if len(weights):
            for at in range(X.indptr[column], X.indptr[column + 1]):
                i = item(X.indices, at)
                product += (item(X.data, at) - shift) * item(weights, i) * item(residual, i)
        else:
            product = sparse_dot(X, column, shift, residual) / X.width
        correlations[j] = product + mean_offset[j] * offset
        new = soft_threshold(coef[j], correlations[j], norms[j] ** 2, l1[j], l2[j], positive)
        step = new - coef[j]
        if step != 0:
            coef[j], offset = new, offset + step * mean_offset[j]
            add_sparse_column(X, column, shift, -step, residual)
    return offset


@kernel
def sweep_quantised(
    levels: Read,
    columns: Read,
    slopes: Read,
    shifts: Read,
    norms: Read,
    l1: Read,
    l2: Read,
    positive: bool,
    first_correlations: Read,
    weights: Read,
    unit: float,
    coef: Write,
    correlations: Write,
    scores: Write,
) -> None:
    """Do what `sweep_dense` does, with the columns `norms * (slopes * levels + shifts)`.

    `unit * scores` is the change of the fit since the point of the `first_correlations`. The
    weights are never empty. They, the slopes, the shifts and the scores are float32.
    """
    for j in range(len(columns)):
        column, upcoming = levels[columns[j]], levels[columns[min(j + 1, len(columns) - 1)]]
        slope, shift, sums = slopes[j], shifts[j], registers(splat(np.float32(0)), GROUP)
        for first in range(0, len(scores), UNROLL):
            prefetch(upcoming, first)
            for part in range(GROUP):
                i = first + part * LANES32
                x = load_levels(column, i) * slope + shift
                sums[part] += x * (load(weights, i) * load(scores, i))
        product = total((sums[0] + sums[1]) + (sums[2] + sums[3]))
        correlations[j] = first_correlations[j] - unit * norms[j] * product
        new = soft_threshold(coef[j], correlations[j], norms[j] ** 2, l1[j], l2[j], positive)
        if new != coef[j]:
            step, coef[j] = np.float32((new - coef[j]) * norms[j] / unit), new
            slope, shift = slope * step, shift * step
            for i in range(0, len(scores), LANES32):
                store(scores, i, load(scores, i) + (load_levels(column, i) * slope + shift))


@kernel
def duality_gap(
    coef: Read,
    correlations: Read,
    norms: Read,
    l1: Read,
    l2: Read,
    positive: bool,
    rss: float,
    noise: float,
) -> tuple[float, float]:
    """Return the duality gap and the objective. The dual point is the rescaled residual.

    The L2 term counts as further rows of the data. Up to `noise` times its norm, a column's
    distance from optimality is taken for rounding.
    """
    scale, penalty, slack, aligned, free = 1.0, 0.0, 0.0, 0.0, 0.0
    for j in range(len(coef)):
        w, neg_grad = coef[j], correlations[j]
        if w == 0 and (neg_grad if positive else abs(neg_grad)) <= l1[j]:
            continue
        neg_grad -= l2[j] * w
        rss += l2[j] * w * w
        penalty += l1[j] * abs(w)
        subgrad = np.copysign(l1[j], neg_grad if w == 0 else w)
        excess = np.copysign(
            max(abs(neg_grad - subgrad) - noise * norms[j], 0.0), neg_grad - subgrad
        )
        neg_grad = subgrad + excess
        if l1[j] > 0:
            scale = min(scale, l1[j] / max(neg_grad if positive else abs(neg_grad), l1[j]))
            slack, aligned = slack - excess * w, aligned + neg_grad * w
        elif norms[j] > 0:
            slack, free = slack + FREE_FACTOR * abs(excess * w), free + abs(excess) / norms[j]
    gap = (1 - scale) * ((1 - scale) * rss / 2 + aligned) + slack
    return max(gap + FREE_FACTOR * free * np.sqrt(rss), 0.0), rss / 2 + penalty


@inline
def soft_threshold(
    w: float, neg_grad: float, curvature: float, l1: float, l2: float, positive: bool
) -> float:
    """Return the coefficient that minimises the objective along one coordinate."""
    neg_grad += curvature * w
    if neg_grad > l1 and curvature > 0:
        return (neg_grad - l1) / (curvature + l2)
    if neg_grad < -l1 and curvature > 0 and not positive:
        return (neg_grad + l1) / (curvature + l2)
    return 0.0
