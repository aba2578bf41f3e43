"""Squared distances from rows to centres by direct float64 differences, for dense or sparse rows.

`panels[p, j, lane]` is column j of centre `p * LANES64 + lane`.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import (
    LANES64,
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
from fastml._layouts.kmeans import FARTHEST, NEAREST, ROUNDING
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Index, Read, Write

TILE = 8  # rows measured at once: enough independent sums to keep two multiply-add units busy
AHEAD = 512  # values; how far the rows are prefetched
TRUSTED_SHARE = 2.0**-12  # of the fine parts: their rounding is about 1e-12 of a larger distance


@inline
def bound_below(squared: float, scale: float) -> float:
    """A distance in the screen's units that stays a lower bound once it is rounded to float32."""
    return float(min(np.sqrt(squared) * scale * (1 - ROUNDING), FARTHEST))


@inline
def bound_above(squared: float, scale: float) -> float:
    return float(np.sqrt(squared) * scale * (1 + ROUNDING) + NEAREST)


@inline
def row_distance(X: Array, row: Index, centres: Array, cluster: int) -> float:
    d = X.shape[1]
    paired = d - d % (2 * LANES64)
    even = odd = splat(0.0)
    for j in range(0, paired, 2 * LANES64):
        gap = load64(X, (row, j)) - load64(centres, (cluster, j))
        even += gap * gap
        gap = load64(X, (row, j + LANES64)) - load64(centres, (cluster, j + LANES64))
        odd += gap * gap
    for j in range(paired, d, LANES64):
        gap = load64_first(X, (row, j), d - j) - load64_first(centres, (cluster, j), d - j)
        even += gap * gap
    return float(total(even + odd))


@helper
def nearest_centre(X: Array, row: int, centres: Array) -> tuple[int, float]:
    label, nearest = 0, np.inf
    for cluster in range(len(centres)):
        distance = row_distance(X, row, centres, cluster)
        if distance < nearest:
            label, nearest = cluster, distance
    return label, nearest


@kernel
def own_distances(X: Read, centres: Read, labels: Read, out: Write) -> None:
    """From each row to the centre of its label."""
    for row in range(len(X)):
        prefetch(X, (row + 1 + AHEAD // X.shape[1], 0))
        out[row] = row_distance(X, row, centres, labels[row])


@kernel
def all_distances(X: Read, panels: Read, out: Write) -> None:
    """From each row to every lane of the panels."""
    n, d = X.shape
    points, whole = np.empty((TILE, d + LANES64)), d - d % LANES64
    ahead = max(TILE, AHEAD // d)
    for first in range(0, n, TILE):
        for r in range(TILE):
            row = min(first + r, n - 1)
            for j in range(0, whole, LANES64):
                store(points, (r, j), load64(X, (row, j)))
            if whole < d:
                store(points, (r, whole), load64_first(X, (row, whole), d - whole))
        for panel in range(len(panels)):
            sums = registers(splat(0.0), TILE)
            for j in range(d):
                prefetch(X, (first + ahead, j * TILE))  # all of a coming tile, in order
                centres = load64(panels, (panel, j, 0))
                for r in range(TILE):
                    gap = centres - item(points, (r, j))
                    sums[r] += gap * gap
            for r in range(TILE):
                store(out, (min(first + r, n - 1), panel * LANES64), sums[r])


@kernel
def trial_potentials(
    distances: Read, weights: Read, piece: int, closest: Write, potentials: Write
) -> None:
    """The step of greedy k-means++. Column 0 of `distances` is a chosen centre, the others trials.

    Lowers `closest` by column 0. Then sums, over each piece of rows, the weighted distance to the
    closest centre if a column's centre were added.
    """
    for row in range(len(closest)):
        closest[row] = min(closest[row], distances[row, 0])
    for index in range(len(potentials)):
        for column in range(0, distances.shape[1], LANES64):
            potential = splat(0.0)
            for row in range(index * piece, min((index + 1) * piece, len(closest))):
                nearest = minimum(load64(distances, (row, column)), item(closest, row))
                potential += nearest * (item(weights, row) if len(weights) else 1.0)
            store(potentials, (index, column), potential)


# A sparse row's distance is a sum over its stored columns, plus |c|^2 less the centre's squares in
# those columns. That difference cancels, so each square is split in two: a coarse part on a grid on
# which sums are exact, and a fine remainder. Beside a huge value even the fine sums can swamp a
# distance, which is then taken column by column. `norms[p]` has five lines: the grid, the two parts
# of |c|^2, the least distance that they can be trusted with, and the centre's count of non-zeros.


@inline
def _split_square(centres: Vector, grid: Vector) -> tuple[Vector, Vector]:
    coarse = (centres * centres + grid) - grid
    return coarse, centres * centres - coarse


@kernel
def split_norms(panels: Read, norms: Write) -> None:
    """Fill in the other lines, given the grid: a power of two above |c|^2."""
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
        store(norms, (panel, 3, 0), unsigned * TRUSTED_SHARE)
        store(norms, (panel, 4, 0), count)


@inline
def _sparse_distances(X: Compressed, row: int, panels: Array, norms: Array, panel: int) -> Vector:
    grid = load64(norms, (panel, 0, 0))
    stored = coarse = fine = splat(0.0)
    for entry in range(X.indptr[row], X.indptr[row + 1]):
        centres = load64(panels, (panel, item(X.indices, entry), 0))
        gap, parts = centres - item(X.data, entry), _split_square(centres, grid)
        stored, coarse, fine = stored + gap * gap, coarse + parts[0], fine + parts[1]
    rest = (load64(norms, (panel, 1, 0)) - coarse) + (load64(norms, (panel, 2, 0)) - fine)
    distances, trusted = stored + maximum(rest, 0.0), load64(norms, (panel, 3, 0))
    if greatest(trusted - distances) > 0:
        doubt = trusted - distances
        return select(doubt > 0, stored + _unstored(X, row, panels, norms, panel, doubt), distances)
    return distances


@helper
def _unstored(
    X: Compressed, row: int, panels: Array, norms: Array, panel: int, doubt: Vector
) -> Vector:
    """The centres' squares outside a row's columns, in the lanes whose `doubt` is positive."""
    entry, stop = X.indptr[row], X.indptr[row + 1]
    missing, squares = load64(norms, (panel, 4, 0)), splat(0.0)
    for k in range(entry, stop):
        centres = load64(panels, (panel, item(X.indices, k), 0))
        missing -= select(absolute(centres) > 0, splat(1.0), splat(0.0))
    if greatest(minimum(missing, doubt)) <= 0:  # as for copies of a centre, which may be many
        return squares
    for j in range(panels.shape[1]):
        if entry < stop and item(X.indices, entry) == j:
            entry += 1
        else:
            centres = load64(panels, (panel, j, 0))
            squares += centres * centres
    return squares


@kernel
def sparse_own_distances(
    X: Compressed, panels: Read, norms: Read, labels: Read, out: Write
) -> None:
    for row in range(len(out)):
        panel, lane = labels[row] // LANES64, labels[row] % LANES64
        out[row] = _sparse_distances(X, row, panels, norms, panel)[lane]


@kernel
def sparse_all_distances(X: Compressed, rows: Read, panels: Read, norms: Read, out: Write) -> None:
    """From each of `rows` to every lane of the panels."""
    for panel in range(len(panels)):
        for i in range(len(rows)):
            store(out, (i, panel * LANES64), _sparse_distances(X, rows[i], panels, norms, panel))


@kernel
def settle_rows(
    distances: Read,
    k: int,
    rows: Read,
    scale: float,
    labels: Write,
    upper: Write,
    lower: Write,
    moves: Write,
) -> int:
    """As `kmeans.search` with one group, for `rows` whose distances to all k centres are known."""
    count = 0
    for i in range(len(rows)):
        row, label, nearest, second = rows[i], 0, np.inf, np.inf
        for cluster in range(k):
            second = min(second, max(nearest, distances[i, cluster]))
            if distances[i, cluster] < nearest:
                label, nearest = cluster, distances[i, cluster]
        upper[row], lower[0, row] = bound_above(nearest, scale), bound_below(second, scale)
        moves[count, 0], moves[count, 1] = row, labels[row]
        count += label != labels[row]
        labels[row] = label
    return count
