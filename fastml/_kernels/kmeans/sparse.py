"""The float32 screen for sparse rows, by |z|^2 - 2 z.c + |c|^2 over a row's stored values."""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.kmeans.bounds import lower_bound, upper_bound
from fastml._kernels.linalg.packing import transpose_rows
from fastml._kernels.linalg.views import block
from fastml._kernels.simd import LANES32, Vector, item, load, splat, store
from fastml._layouts.kmeans import MAX_DISTANCE, SparseScreen
from fastml._layouts.sparse import Compressed
from fastml._typing import Array, Read, Write

# With m stored values, a term meets fewer than m + SPARE_STEPS roundings of half this size.
STEP_ERROR, SPARE_STEPS = 2.0**-23, 16
MAX_ERROR = 0.125  # beyond it, the products of errors would count


@kernel
def pack_columns(centres: Read, origin: Read, scale: float, columns: Write) -> None:
    """Write the `columns` of a `SparseScreen`. Leftover lanes repeat the last centre."""
    (k, d), width = centres.shape, columns.shape[1]
    panel = block(columns, (0, 0), d, width)
    transpose_rows(block(centres, (0, 0), k, d), panel, None, origin, scale)


@kernel
def search(
    X: Compressed,
    rows: Write,
    screen: SparseScreen,
    labels: Write,
    upper: Write,
    lower: Write,
    moves: Write,
) -> tuple[int, int]:
    """Do what `assign.search` does with one group, for those of `rows` that the screen settles.

    The others are moved to the front of `rows`. Return the number of moves, and of those others.
    """
    scores, count, n_doubtful = np.empty(len(screen.norms), np.float32), 0, 0
    for row in rows:
        start, stop, norm = X.indptr[row], X.indptr[row + 1], 0.0
        for entry in range(start, stop):
            norm += (item(X.data, entry) * screen.scale) ** 2
        error = (stop - start + SPARE_STEPS) * STEP_ERROR
        for first in range(0, len(scores), LANES32):
            squares = (load(screen.norms, first) + norm) * (1 - error)
            store(scores, first, squares - _products(X, start, stop, screen, first) * 2)
        label, lowest, second = _two_lowest(scores, screen.n_centres)
        ub = upper_bound(max(lowest, 0) + 2 * error * (norm + screen.norms[label]), 1.0)
        lb = lower_bound(max(second, 0), 1.0)
        if lb > ub and norm < MAX_DISTANCE**2 and error < MAX_ERROR:
            moves[count, 0], moves[count, 1] = row, labels[row]
            count += label != labels[row]
            labels[row], upper[row], lower[0, row] = label, ub, lb
        else:
            rows[n_doubtful] = row
            n_doubtful += 1
    return count, n_doubtful


@inline
def _products(X: Compressed, start: int, stop: int, screen: SparseScreen, first: int) -> Vector:
    """Return the products of a row's stored values with one vector of centres."""
    even = odd = splat(np.float32(0))
    for entry in range(start, stop - 1, 2):
        even += _term(X, entry, screen, first)
        odd += _term(X, entry + 1, screen, first)
    if (stop - start) & 1:
        even += _term(X, stop - 1, screen, first)
    return even + odd


@inline
def _term(X: Compressed, entry: int, screen: SparseScreen, first: int) -> Vector:
    z = np.float32(item(X.data, entry) * screen.scale)
    return load(screen.columns, (item(X.indices, entry), first)) * z


@inline
def _two_lowest(scores: Array, k: int) -> tuple[int, float, float]:
    """Return the index of the lowest of the first k scores, that score, and the next."""
    label, lowest, second = 0, np.inf, np.inf
    for cluster in range(k):
        score = item(scores, cluster)
        label = cluster if score < lowest else label
        lowest, second = min(lowest, score), min(second, max(lowest, score))
    return label, lowest, second
