"""Coordinate descent on the dual of a linear support vector machine.

The weights are the sum of the rows times their signs and dual coefficients. The last weight belongs
to a further column of the value `constant`. A sparse row's indices need not be sorted.
"""

from fastml._kernels.jit import inline, kernel
from fastml._kernels.linalg.design_matrix import LINE, add_sparse_column, column_dot, sparse_dot
from fastml._kernels.simd import item, prefetch
from fastml._layouts.design import Strided
from fastml._layouts.sparse import Compressed
from fastml._typing import Read, Write

AHEAD = 64  # stored values of the next row that are prefetched; the processor then follows on


@kernel
def squared_norms(X: Compressed, last_row: Write, squares: Write) -> bool:
    """Write each row's sum of squares, and return whether no row holds an index twice.

    `last_row` has an entry for each column, which is negative at first.
    """
    repeats = 0
    for i in range(len(squares)):
        square = 0.0
        for at in range(X.indptr[i], X.indptr[i + 1]):
            x, j = float(item(X.data, at)), item(X.indices, at)
            repeats += last_row[j] == i
            square, last_row[j] = square + x * x, i
        squares[i] = square
    return repeats == 0


@kernel
def sweep_sparse_rows(
    X: Compressed,
    order: Read,
    signs: Read,
    curvatures: Read,
    ridges: Read,
    bounds: Read,
    constant: float,
    duals: Write,
    margins: Write,
    weights: Write,
) -> None:
    """Take Newton's step in each of these rows' coefficients, between zero and its bound.

    `ridges` add to the dual's diagonal. `margins` receives each row's margin before its update.
    """
    for place in range(len(order)):
        i, upcoming = order[place], X.indptr[order[min(place + 1, len(order) - 1)]]
        for at in range(upcoming, upcoming + AHEAD, LINE):
            prefetch(X.data, at)
            prefetch(X.indices, at)
        margins[i] = signs[i] * (sparse_dot(X, i, 0.0, weights) + constant * weights[X.width])
        new = _updated(duals[i], margins[i], curvatures[i], ridges[i], bounds[i])
        if new != duals[i]:
            step, duals[i] = signs[i] * (new - duals[i]), new
            add_sparse_column(X, i, 0.0, step, weights)
            weights[X.width] += step * constant


@kernel
def sweep_dense_rows(
    X: Strided,
    order: Read,
    signs: Read,
    curvatures: Read,
    ridges: Read,
    bounds: Read,
    constant: float,
    duals: Write,
    margins: Write,
    weights: Write,
) -> None:
    """Do what `sweep_sparse_rows` does, for a C-ordered table."""
    d = X.n_columns
    for place in range(len(order)):
        i, upcoming = order[place], order[min(place + 1, len(order) - 1)]
        row = X.values[i * X.row_step :]
        score = column_dot(row, 0.0, weights[:0], weights[:d], X.values[upcoming * X.row_step :])
        margins[i] = signs[i] * (score + constant * weights[d])
        new = _updated(duals[i], margins[i], curvatures[i], ridges[i], bounds[i])
        if new != duals[i]:
            step, duals[i] = signs[i] * (new - duals[i]), new
            for j in range(d):
                weights[j] += step * row[j]
            weights[d] += step * constant


@inline
def _updated(dual: float, margin: float, curvature: float, ridge: float, bound: float) -> float:
    if curvature == 0:
        return bound
    return min(max(dual - (margin - 1 + ridge * dual) / curvature, 0.0), bound)
