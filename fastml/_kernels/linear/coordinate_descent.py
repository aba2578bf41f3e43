"""Coordinate descent on (rss + sum l2 w^2) / 2 + sum l1 |w|, and its duality gap.

`correlations` are those of the columns with the residual: minus the gradient of rss / 2. `norms`
are the columns' root mean squares. Sweeps update `coef` and whatever follows from it in place.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.linalg.design_matrix import GROUP, STRETCH, add_sparse_column, sparse_dot
from fastml._kernels.simd import (
    LANES64,
    item,
    load64,
    load64_first,
    prefetch,
    registers,
    splat,
    total,
)
from fastml._layouts.design import Strided
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Read, Write

# A column without an L1 penalty allows no dual point but the exact one. Its gradient is charged
# instead over this many times the distance that its coefficient could plausibly move.
FREE_REACH = 1000.0


@kernel
def sweep_gram(
    gram: Read, l1: Read, l2: Read, positive: bool, sweeps: int, coef: Write, correlations: Write
) -> None:
    """Sweep over the leading len(coef) rows and columns of `gram`."""
    for _ in range(sweeps):
        for j in range(len(coef)):
            new = best_coefficient(coef[j], correlations[j], gram[j, j], l1[j], l2[j], positive)
            step = new - coef[j]
            if step != 0:
                coef[j] = new
                subtract_multiple(correlations, step, gram[j])


@kernel
def sweep_dense(
    X: Strided,
    columns: Read,
    origin: Read,
    drift: Read,
    norms: Read,
    l1: Read,
    l2: Read,
    positive: bool,
    shares: Read,
    offset: float,
    coef: Write,
    met: Write,
    residual: Write,
) -> float:
    """Sweep over `columns` of X - origin - drift; each other vector has an entry for each of them.

    The true residual is `residual + offset`, and the new offset is returned. `shares` are the
    rows' weights, which add up to one; none means equal. `met` gets the correlations on the way.
    """
    n = X.n_rows
    gathered = np.empty(0 if X.row_step == 1 else n, X.values.dtype)
    for j in range(len(columns)):
        start, shift = columns[j] * X.column_step, origin[j]
        for i in range(len(gathered)):
            gathered[i] = item(X.values, start + i * X.row_step)
        column = gathered if len(gathered) else X.values[start : start + n]
        following = X.values[columns[min(j + 1, len(columns) - 1)] * X.column_step :]
        met[j] = _mean_product(column, shift, shares, residual, following) + drift[j] * offset
        new = best_coefficient(coef[j], met[j], norms[j] ** 2, l1[j], l2[j], positive)
        step = new - coef[j]
        if step != 0:
            coef[j], offset = new, offset + step * drift[j]
            for i in range(n):
                residual[i] -= step * (column[i] - shift)
    return offset


@kernel
def sweep_sparse(
    X: Compressed,
    columns: Read,
    origin: Read,
    drift: Read,
    norms: Read,
    l1: Read,
    l2: Read,
    positive: bool,
    shares: Read,
    offset: float,
    coef: Write,
    met: Write,
    residual: Write,
) -> float:
    """As `sweep_dense`. The lines of X are its columns."""
    for j in range(len(columns)):
        column, shift, product = columns[j], origin[j], 0.0
        if len(shares):
            for at in range(X.indptr[column], X.indptr[column + 1]):
                i = item(X.indices, at)
                product += (item(X.data, at) - shift) * item(shares, i) * item(residual, i)
        else:
            product = sparse_dot(X, column, shift, residual) / X.width
        met[j] = product + drift[j] * offset
        new = best_coefficient(coef[j], met[j], norms[j] ** 2, l1[j], l2[j], positive)
        step = new - coef[j]
        if step != 0:
            coef[j], offset = new, offset + step * drift[j]
            add_sparse_column(X, column, shift, -step, residual)
    return offset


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
    """The gap at the dual point that scales the residual, and the objective.

    The L2 term counts as further rows of the data. Up to `noise` times its norm, a column's
    distance from optimality is taken for rounding.
    """
    shrink, penalty, slack, aligned, free = 1.0, 0.0, 0.0, 0.0, 0.0
    for j in range(len(coef)):
        w, pull = coef[j], correlations[j]
        if w == 0 and (pull if positive else abs(pull)) <= l1[j]:
            continue
        pull -= l2[j] * w
        rss += l2[j] * w * w
        penalty += l1[j] * abs(w)
        wanted = np.copysign(l1[j], pull if w == 0 else w)
        excess = np.copysign(max(abs(pull - wanted) - noise * norms[j], 0.0), pull - wanted)
        pull = wanted + excess
        if l1[j] > 0:
            shrink = min(shrink, l1[j] / max(pull if positive else abs(pull), l1[j]))
            slack, aligned = slack - excess * w, aligned + pull * w
        elif norms[j] > 0:
            slack, free = slack + FREE_REACH * abs(excess * w), free + abs(excess) / norms[j]
    gap = (1 - shrink) * ((1 - shrink) * rss / 2 + aligned) + slack
    return max(gap + FREE_REACH * free * np.sqrt(rss), 0.0), rss / 2 + penalty


@inline
def subtract_multiple(values: Array, factor: float, other: Array) -> None:
    for i in range(len(values)):
        values[i] -= factor * other[i]


@inline
def _mean_product(
    column: Array, shift: float, shares: Array, residual: Array, following: Array
) -> float:
    """Meanwhile it fetches the `following` column, which the processor cannot foresee."""
    n, sums = len(residual), registers(splat(0.0), GROUP)
    whole = n - n % STRETCH
    for first in range(0, whole, STRETCH):
        for part in range(GROUP):
            i = first + part * LANES64
            prefetch(following, i)
            term = (load64(column, i) - shift) * load64(residual, i)
            sums[part] += term * load64(shares, i) if len(shares) else term
    for i in range(whole, n, LANES64):
        term = (load64_first(column, i, n - i) - shift) * load64_first(residual, i, n - i)
        sums[0] += term * load64_first(shares, i, n - i) if len(shares) else term
    for part in range(1, GROUP):
        sums[0] += sums[part]
    return float(total(sums[0])) / (1 if len(shares) else n)


@inline
def best_coefficient(
    w: float, pull: float, curvature: float, l1: float, l2: float, positive: bool
) -> float:
    """The minimum along one coordinate: a soft threshold."""
    pull += curvature * w
    if pull > l1 and curvature > 0:
        return (pull - l1) / (curvature + l2)
    if pull < -l1 and curvature > 0 and not positive:
        return (pull + l1) / (curvature + l2)
    return 0.0
