"""Squared distances from rows to centres by direct float64 differences, for dense or sparse rows.

`panels[p, j, lane]` is column j of centre `p * LANES64 + lane`.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.kmeans.bounds import lower_bound, upper_bound
from fastml._kernels.simd import LANES64 as LANES64  # the solver sizes its panels by this
from fastml._kernels.simd import (
    Vector,
    absolute,
    greatest,
    item,
    load64,
    load64_first,
    maximum,
    minimum,
    prefetch,
    registers,
    select,
    splat,
    store,
    total,
)
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Index, Read, Write

TILE = 8  # rows measured at once: enough independent sums to keep two multiply-add units busy
PREFETCH_VALUES = 512  # how far ahead the rows are prefetched
# A squared distance above this fraction of the fine parts (see below) is trusted, since their
# rounding error is then about 1e-12 of it. This limits a value's typical error, whereas
# `_linalg/sqdist.py` bounds the worst case of a decision.
TRUSTED_RATIO = 2.0**-12


@inline
def row_distance(X: Array, row: Index, centres: Array, cluster: int) -> float:
    """Return the squared distance from a row to a centre. This is what decides every near tie."""
    d = X.shape[1]
    paired = d - d % (2 * LANES64)
    even = odd = splat(0.0)
    for j in range(0, paired, 2 * LANES64):
        diff = load64(X, (row, j)) - load64(centres, (cluster, j))
        even += diff * diff
        diff = load64(X, (row, j + LANES64)) - load64(centres, (cluster, j + LANES64))
        odd += diff * diff
    for j in range(paired, d, LANES64):
        diff = load64_first(X, (row, j), d - j) - load64_first(centres, (cluster, j), d - j)
        even += diff * diff
    return float(total(even + odd))


@helper
def nearest_centre(X: Array, row: int, centres: Array) -> tuple[int, float]:
    """Return a row's nearest centre, or the first of several, and its squared distance."""
    label, nearest = 0, np.inf
    for cluster in range(len(centres)):
        distance = row_distance(X, row, centres, cluster)
        if distance < nearest:
            label, nearest = cluster, distance
    return label, nearest


@kernel
def assigned_distances(X: Read, centres: Read, labels: Read, out: Write) -> None:
    """Write the squared distance from each row to the centre of its label."""
    for row in range(len(X)):
        prefetch(X, (row + 1 + PREFETCH_VALUES // X.shape[1], 0))
        out[row] = row_distance(X, row, centres, labels[row])


@kernel
def all_distances(X: Read, panels: Read, out: Write) -> None:
    """Write the squared distance from each row to the centre in every lane of the panels."""
    measure_rows(X, 0, len(X), panels, np.empty((TILE, X.shape[1] + LANES64)), out)


@helper
def measure_rows(X: Array, start: int, stop: int, panels: Array, points: Array, out: Array) -> None:
    """Do what `all_distances` does, for a range of rows. `points` is room for a tile of them."""
    n, d = stop - start, X.shape[1]
    whole = d - d % LANES64
    ahead = max(TILE, PREFETCH_VALUES // d)
    for first in range(0, n, TILE):
        for r in range(TILE):
            row = start + min(first + r, n - 1)
            for j in range(0, whole, LANES64):
                store(points, (r, j), load64(X, (row, j)))
            if whole < d:
                store(points, (r, whole), load64_first(X, (row, whole), d - whole))
        for panel in range(len(panels)):
            sums = registers(splat(0.0), TILE)
            for j in range(d):
                prefetch(X, (start + first + ahead, j * TILE))  # covers a later tile, in order
                centres = load64(panels, (panel, j, 0))
                for r in range(TILE):
                    diff = centres - item(points, (r, j))
                    sums[r] += diff * diff
            for r in range(TILE):
                store(out, (min(first + r, n - 1), panel * LANES64), sums[r])


# A sparse row's squared distance is a sum over its stored columns, plus |c|^2 minus the centre's
# squares in those columns. That difference cancels, so each square is split in two: a coarse part
# on a grid on which sums are exact, and a fine remainder. Beside a huge value, even the fine sums
# can swamp a distance, which is then computed column by column. `norms[p]` has five rows: the grid,
# the two parts of |c|^2, the smallest squared distance that is trusted, and the centre's number of
# non-zeros.


@inline
def _split_square(centres: Vector, grid: Vector) -> tuple[Vector, Vector]:
    coarse = (centres * centres + grid) - grid
    return coarse, centres * centres - coarse


@kernel
def split_norms(panels: Read, norms: Write) -> None:
    """Fill in rows 1 to 4 of each `norms[p]`. Row 0 holds the grid, a power of two above |c|^2."""
    for panel in range(len(panels)):
        grid = load64(norms, (panel, 0, 0))
        coarse = fine = unsigned = count = splat(0.0)
        for j in range(panels.shape[1]):
            centres = load64(panels, (panel, j, 0))
            parts = _split_square(centres, grid)
            coarse, fine = coarse + parts[0], fine + parts[1]
            unsigned += absolute(parts[1])
            count += select(absolute(centres) > 0, splat(1.0), splat(0.0))
        store(norms, (panel, 1, 0), coarse)
        store(norms, (panel, 2, 0), fine)
        store(norms, (panel, 3, 0), unsigned * TRUSTED_RATIO)
        store(norms, (panel, 4, 0), count)


@inline
def _sparse_distances(X: Compressed, row: int, panels: Array, norms: Array, panel: int) -> Vector:
    """Return the squared distances from a sparse row to the centres of one panel."""
    grid = load64(norms, (panel, 0, 0))
    stored = coarse = fine = splat(0.0)
    for entry in range(X.indptr[row], X.indptr[row + 1]):
        centres = load64(panels, (panel, item(X.indices, entry), 0))
        diff, parts = centres - item(X.data, entry), _split_square(centres, grid)
        stored, coarse, fine = stored + diff * diff, coarse + parts[0], fine + parts[1]
    rest = (load64(norms, (panel, 1, 0)) - coarse) + (load64(norms, (panel, 2, 0)) - fine)
    distances, trusted = stored + maximum(rest, 0.0), load64(norms, (panel, 3, 0))
    if greatest(trusted - distances) > 0:
        shortfall = trusted - distances
        return select(
            shortfall > 0, stored + _unstored(X, row, panels, norms, panel, shortfall), distances
        )
    return distances


@helper
def _unstored(
    X: Compressed, row: int, panels: Array, norms: Array, panel: int, shortfall: Vector
) -> Vector:
    """Return the centres' squares outside a row's stored columns, summed column by column.

    Only the lanes with a positive `shortfall` are sure to be computed.
    """
    entry, stop = X.indptr[row], X.indptr[row + 1]
    missing, squares = load64(norms, (panel, 4, 0)), splat(0.0)
    for k in range(entry, stop):
        centres = load64(panels, (panel, item(X.indices, k), 0))
        missing -= select(absolute(centres) > 0, splat(1.0), splat(0.0))
    if greatest(minimum(missing, shortfall)) <= 0:  # skips duplicates of a centre
        return squares
    for j in range(panels.shape[1]):
        if entry < stop and item(X.indices, entry) == j:
            entry += 1
        else:
            centres = load64(panels, (panel, j, 0))
            squares += centres * centres
    return squares


@kernel
def sparse_assigned_distances(
    X: Compressed, panels: Read, norms: Read, labels: Read, out: Write
) -> None:
    """Write the squared distance from each sparse row to the centre of its label."""
    for row in range(len(out)):
        panel, lane = labels[row] // LANES64, labels[row] % LANES64
        out[row] = _sparse_distances(X, row, panels, norms, panel)[lane]


@kernel
def sparse_all_distances(X: Compressed, rows: Read, panels: Read, norms: Read, out: Write) -> None:
    """Write the squared distance from each of `rows` to the centre in every lane of the panels."""
    for panel in range(len(panels)):
        for i in range(len(rows)):
            store(out, (i, panel * LANES64), _sparse_distances(X, rows[i], panels, norms, panel))


@kernel
def assign_from_distances(
    distances: Read,
    k: int,
    rows: Read,
    scale: float,
    labels: Write,
    upper: Write,
    lower: Write,
    moves: Write,
) -> int:
    """Do what `assign.search` does with one group, given all the rows' squared distances."""
    count = 0
    for i in range(len(rows)):
        row, label, nearest, second = rows[i], 0, np.inf, np.inf
        for cluster in range(k):
            second = min(second, max(nearest, distances[i, cluster]))
            if distances[i, cluster] < nearest:
                label, nearest = cluster, distances[i, cluster]
        upper[row], lower[0, row] = upper_bound(nearest, scale), lower_bound(second, scale)
        moves[count, 0], moves[count, 1] = row, labels[row]
        count += label != labels[row]
        labels[row] = label
    return count
