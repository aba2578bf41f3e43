"""Coordinate descent on the dual of a linear support vector machine, for sparse rows.

The weights are the sum of the rows times their signs and dual coefficients. The last weight belongs
to a further column of the value `constant`. A row's indices need not be sorted.
"""

from fastml._kernels.jit import kernel
from fastml._kernels.linalg.design_matrix import LINE, add_sparse_column, sparse_dot
from fastml._kernels.simd import item, prefetch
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
def sweep_rows(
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
        slope, curvature = margins[i] - 1 + ridges[i] * duals[i], curvatures[i]
        new = min(max(duals[i] - slope / curvature, 0.0), bounds[i]) if curvature else bounds[i]
        if new != duals[i]:
            step, duals[i] = signs[i] * (new - duals[i]), new
            add_sparse_column(X, i, 0.0, step, weights)
            weights[X.width] += step * constant
