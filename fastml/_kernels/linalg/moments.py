"""Weighted sums over the rows of each class, about an origin for each class and column, in float64.

Empty `labels` put all rows in class 0, and empty `weights` mean ones. `totals` has three planes
with a row for each class: the sums of x - origin, of its square, and of its product with `target`.
With an empty `target` the third plane is not touched.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.linalg.extremes import update_extremes
from fastml._kernels.simd import LANES64, item, load64_first, prefetch, splat, store_first
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Read, Write

BAND = 32  # rows of one class that are summed in registers, one vector of columns after another
MAX_AHEAD = 1 << 15  # values; what is prefetched from further away would leave the L2 cache
ALONG_ROW = 24  # values, or three cache lines


@kernel
def find_heaviest_rows(labels: Read, weights: Read, rows: Write) -> None:
    """Write each class's first row of greatest weight to `rows`, if the class has any weight."""
    heaviest = np.zeros(len(rows))
    for i in range(max(len(labels), len(weights))):
        c, weight = _label(labels, i), row_weight(weights, i)
        if weight > heaviest[c]:
            heaviest[c], rows[c] = weight, i


@kernel
def add_rows(
    X: Read,
    labels: Read,
    weights: Read,
    target: Read,
    origins: Read,
    totals: Write,
    extremes: Write | None,
) -> None:
    """Add the rows of a dense table to the totals of their classes, and update any `extremes`.

    A row waits until its class has a whole band, so that the totals are seldom read and written.
    """
    waiting, counts = np.empty((len(origins), BAND), np.int32), np.zeros(len(origins), np.intp)
    for i in range(len(X)):
        c = _label(labels, i)
        count = counts[c]
        waiting[c, np.uint64(count)], counts[c] = i, (count + 1) & (BAND - 1)
        if count + 1 == BAND:
            _add_band(X, waiting[c], c, weights, target, origins, totals, extremes)
    for k in range(len(origins)):
        if counts[k]:
            _add_band(X, waiting[k, : counts[k]], k, weights, target, origins, totals, extremes)


@kernel
def merge_extremes(extremes: Write, other: Read) -> None:
    """Update `extremes` with the values of `other`."""
    values, rows = np.empty((8, extremes.shape[2])), np.arange(8)
    for k in range(8):
        for j in range(values.shape[1]):
            value = other[k // 4, k % 4, j]
            values[k, j] = np.nan if value == np.inf else value if k < 4 else -value
    for j in range(0, values.shape[1], LANES64):
        update_extremes(values, rows, j, values[0, :0], extremes)


@inline
def _add_band(
    X: Array,
    rows: Array,
    c: int | np.uint64,
    weights: Array,
    target: Array,
    origins: Array,
    totals: Array,
    extremes: Array | None,
) -> None:
    """Add some rows of class c. Prefetch later bands, or if rows are long, their next columns."""
    ahead = BAND * (len(origins) + 1) * X.shape[1]
    ahead = ahead if ahead <= MAX_AHEAD else ALONG_ROW
    for j in range(0, X.shape[1], LANES64):
        left = X.shape[1] - j
        origin, products = load64_first(origins, (c, j), left), splat(0.0)
        sums, squares = load64_first(totals, (0, c, j), left), load64_first(totals, (1, c, j), left)
        for place in range(len(rows)):
            i = item(rows, place)
            prefetch(X, (i, j + ahead))
            offset = load64_first(X, (i, j), left) - origin
            weighted = offset * row_weight(weights, i)
            sums += weighted
            squares += weighted * offset
            if len(target):
                products += weighted * item(target, i)
        store_first(totals, (0, c, j), sums, left)
        store_first(totals, (1, c, j), squares, left)
        if len(target):
            store_first(totals, (2, c, j), load64_first(totals, (2, c, j), left) + products, left)
        if extremes is not None:  # here, since a pass of their own would double the time
            update_extremes(X, rows, j, weights, extremes)


@kernel
def add_columns(columns: Read, rows: Read, target: Read, origin: Read, totals: Write) -> None:
    """Add the unweighted totals of one class, for a table that is stored by columns.

    `rows` lists the members of the class. An empty list means all rows, since no class is empty.
    Copying the rows for `add_rows` instead takes over twice as long with 20,000 columns.
    """
    for j in range(len(columns)):
        column, shift = columns[j], origin[j]
        sum_, square, product = 0.0, 0.0, 0.0
        for i in range(len(rows) if len(rows) else len(column)):
            row = np.uint64(rows[i] if len(rows) else i)
            offset = column[row] - shift
            sum_ += offset
            square += offset * offset
            if len(target):
                product += offset * target[row]
        totals[0, j] += sum_
        totals[1, j] += square
        totals[2, j] += product


@kernel
def add_stored(
    X: Compressed, labels: Read, weights: Read, target: Read, origins: Read, cells: Write
) -> None:
    """Add the stored values of a sparse table to `cells`, of shape (classes, columns + 1, sums).

    A cell sums the weights of its values' rows, and then the first two totals. With a `target` it
    also sums the weighted targets, and the third total. The last column stands for one that is
    stored in every row. Its weight exceeds another column's by that of the implicit zeros, and
    equals that of a full column to the last bit.
    """
    for i in range(len(X.indptr) - 1):
        c, weight = _label(labels, i), row_weight(weights, i)
        weighted_target = weight * item(target, i) if len(target) else 0.0
        for at in range(np.uint64(X.indptr[i]), np.uint64(X.indptr[i + 1])):
            j = np.uint64(X.indices[at])
            offset = X.data[at] - origins[c, j]
            cells[c, j, 0] += weight
            cells[c, j, 1] += weight * offset
            cells[c, j, 2] += weight * offset * offset
            if len(target):
                cells[c, j, 3] += weighted_target
                cells[c, j, 4] += weighted_target * offset
        cells[c, X.width, 0] += weight
        if len(target):
            cells[c, X.width, 3] += weighted_target


@inline
def row_weight(weights: Array, i: int) -> float:
    """Return the weight of row i, which is one if there are no weights."""
    return np.float64(item(weights, i) if len(weights) else 1.0)


@inline
def _label(labels: Array, i: int) -> np.uint64:
    return np.uint64(item(labels, i) if len(labels) else 0)
