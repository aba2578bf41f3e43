"""The weighted moments of each column in each class of rows, in one pass that does not cancel.

Sums are taken about the heaviest row of each class. So an offset in a column cancels before
anything is squared, and a constant column has a variance of exactly zero. Sets of rows merge by the
pairwise update of Chan, Golub and LeVeque (1979).

Labels are class numbers of type intp, and empty ones put all rows in one class. Empty weights mean
ones.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml._backend import kernels
from fastml._data.blocks import dense_rows
from fastml._layouts.sparse import Compressed
from fastml._runtime.pool import checkpoint, spans
from fastml._typing import Array

ONE_CLASS, NO_TARGET = np.empty(0, np.intp), np.empty(0)
SPARSE_VALUES = 1 << 20  # stored values in one call of the kernel, which take a few milliseconds


class GroupMoments(NamedTuple):
    """Each class's total weight, and a row of means and of variances, zero if it has no weight."""

    weights: Array
    means: Array
    variances: Array


def moments_of(
    X: Array | Compressed,
    labels: Array,
    weights: Array,
    class_weights: Array,
    extremes: Array | None = None,
) -> GroupMoments:
    """Return the moments of some rows, which are not finite if X is not or its squares overflow.

    The same pass over a dense X updates any `extremes`, as `_kernels/linalg/extremes.py` describes.
    """
    origins = heaviest_rows(X, labels, weights, len(class_weights))
    origins[class_weights == 0] = 0
    with np.errstate(over="ignore", invalid="ignore"):
        totals = row_totals(X, labels, weights, NO_TARGET, origins, extremes)
        totals /= np.where(class_weights, class_weights, 1)[:, None]
        offsets, squares = totals
        squares -= offsets * offsets
        return GroupMoments(class_weights, origins + offsets, np.maximum(squares, 0, out=squares))


def merged(a: GroupMoments, b: GroupMoments) -> GroupMoments:
    """Return the moments of two sets of rows together, which have the same classes."""
    with np.errstate(over="ignore", invalid="ignore"):
        weights, step = a.weights + b.weights, b.means - a.means
        fraction_a, fraction_b = fractions(a.weights, weights), fractions(b.weights, weights)
        shift = fraction_b * step
        variances = fraction_a * a.variances + fraction_b * b.variances + fraction_a * step * shift
        return GroupMoments(weights, a.means + shift, variances)


def fractions(weights: Array, totals: Any) -> Array:
    """Return `weights / totals` as a column, with 0 for 0 / 0."""
    return np.asarray(weights / np.where(totals, totals, 1))[:, None]


def heaviest_rows(X: Array | Compressed, labels: Array, weights: Array, n_classes: int) -> Array:
    """Return each class's first row of greatest weight, as a dense float64 array."""
    rows = np.zeros(n_classes, np.intp)
    kernels.linalg.moments.find_heaviest_rows(labels, weights, rows)
    return np.ascontiguousarray(dense_rows(X, rows))


def row_totals(
    X: Array | Compressed,
    labels: Array,
    weights: Array,
    target: Array,
    origins: Array,
    extremes: Array | None = None,
) -> Array:
    """Return the weighted sums of x - origin, of its square, and of its product with any target.

    X is C-ordered or compressed. Each of the two or three sums has the shape of `origins`.
    """
    n_totals = 3 if len(target) else 2
    if not isinstance(X, Compressed):
        totals = np.zeros((n_totals, *origins.shape))
        kernels.linalg.moments.add_rows(X, labels, weights, target, origins, totals, extremes)
        return totals
    cells = np.zeros((len(origins), X.width + 1, 2 * n_totals - 1))
    n_rows, n_stored = X.shape[0], int(X.indptr[-1] - X.indptr[0])
    for rows in spans(n_rows, max(SPARSE_VALUES * n_rows // max(n_stored, 1), 1)):
        checkpoint()
        kernels.linalg.moments.add_stored(
            X.lines(rows), labels[rows], weights[rows], target[rows], origins, cells
        )
    return _with_implicit_zeros(np.moveaxis(cells, -1, 0), origins)


def _with_implicit_zeros(cells: Array, origins: Array) -> Array:
    """Return the totals of all values, from the sums that `add_stored` took of the stored ones."""
    stored, full = cells[..., :-1], cells[..., -1:]
    weights = full[0] - stored[0]  # of each column's implicit zeros
    offsets = np.where(weights > 0, -origins, 0)
    totals = [stored[1] + weights * offsets, stored[2] + weights * offsets * offsets]
    if len(cells) > 3:
        totals.append(stored[4] + (full[3] - stored[3]) * offsets)
    return np.array(totals)
