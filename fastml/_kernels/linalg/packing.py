"""The packer: copies part of a table into a panel, which the micro-kernel reads from the cache.

Packing is where rows are chosen, centred, scaled and converted to the panel's type, so that the
multiplications need to do none of that. X must be stored by rows; for a table that is stored by
columns, pass its transpose. `copy_rows` lets the lanes of a vector run across the columns of X,
and `transpose_rows` across its rows.

With `rows`, row i is row `rows[i]` of the table, and `X.n_rows` is the length of that list.
"""

import numpy as np

from fastml._kernels.jit import inline
from fastml._kernels.simd import (
    LANES32,
    LANES64,
    convert,
    item,
    load64,
    load64_first,
    load_first,
    load_lanes,
    prefetch,
    registers,
    store,
    transpose,
)
from fastml._layouts.design import Strided
from fastml._typing import Array


@inline
def copy_rows(
    X: Strided,
    panel: Strided,
    rows: Array | None = None,
    origin: Array | None = None,
    row_origin: Array | None = None,
    row_scales: Array | None = None,
    ahead: int = 0,
) -> None:
    """Write `(X[i, j] - row_origin[i] - origin[j]) * row_scales[i]` to `panel[i, j]`.

    The arithmetic is float64. An origin that is empty or absent is zero. The panel's rows must have
    room for whole vectors. The values that lie `ahead` of those being read are prefetched.
    """
    left = X.n_columns % LANES64
    whole = X.n_columns - left
    for i in range(X.n_rows):
        source, target = _row_start(X, rows, i), i * panel.row_step
        shift = item(row_origin, i) if row_origin is not None and len(row_origin) else 0.0
        scale = item(row_scales, i) if row_scales is not None else 1.0
        for vector in range(whole // LANES64):
            j = vector * LANES64
            if ahead:
                prefetch(X.values, source + j + ahead)
            x = load64(X.values, source + j) - shift
            if origin is not None and len(origin):
                x -= load64(origin, j)
            store(panel.values, target + j, x * scale)
        if left:
            x = load64_first(X.values, source + whole, left) - shift
            if origin is not None and len(origin):
                x -= load64_first(origin, whole, left)
            store(panel.values, target + whole, x * scale)


@inline
def transpose_rows(
    X: Strided,
    panel: Strided,
    rows: Array | None = None,
    origin: Array | None = None,
    scale: float = 1.0,
    ahead: int = 0,
) -> None:
    """Write `(X[i, j] - origin[j]) * scale` to `panel[j, i]`, computed in the type of `origin`.

    Without `origin`, X is copied as it is and there must be no `scale`.

    The panel's columns are filled up to a whole number of vectors. Where X has too few rows for
    that, its last row is repeated. The row that lies `ahead` of the one being read is prefetched.
    """
    like, d, last = load_first(panel.values, 0, 0), X.n_columns, X.n_rows - 1
    lanes, square = len(like), registers(like, LANES32)
    # A few leftover columns are not worth the transposition of a square of float32.
    by_vector = d - d % lanes if lanes == LANES32 and d % lanes <= lanes // 2 else d
    for first in range(0, panel.n_columns, lanes):
        for j in range(0, by_vector, lanes):
            for r in range(lanes):
                if ahead:
                    prefetch(X.values, _row_start(X, rows, min(first + r + ahead, last)) + j)
                x = load_lanes(like, X.values, _row_start(X, rows, min(first + r, last)) + j, d - j)
                if origin is None:
                    square[r] = convert(x, like)
                else:
                    offset = convert(x, origin) - load_lanes(like, origin, j, d - j)
                    square[r] = convert(offset * scale, like)
            transpose(square)
            for r in range(lanes):
                if j + r < d:
                    store(panel.values, (j + r) * panel.row_step + first, square[r])
        for j in range(by_vector, d):
            for r in range(lanes):
                value = item(X.values, _row_start(X, rows, min(first + r, last)) + j)
                at = np.uintp(j * panel.row_step + first + r)
                panel.values[at] = value if origin is None else (value - item(origin, j)) * scale


@inline
def _row_start(X: Strided, rows: Array | None, i: int) -> int:
    if rows is None:
        return i * X.row_step
    return int(item(rows, i) * X.row_step)
