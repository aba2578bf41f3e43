"""Kernel values between many rows of a table (the targets) and a few rows (the sources).

A tile of targets at a time is transposed into a panel, so that lanes run across targets and no sum
crosses lanes. Dense and sparse rows add their products in the order of the columns. The arithmetic
has the panel's type, and float32 serves only RBF. Sums over more than BATCH sources are float64.

`dense_values` and `sparse_values` write `out`, from column `first` on. Given no `coef`, they store
k(source s, target t) in `out[s, t]`; else they add the sum over s of `coef[s, o]` k(s, t) to
`out[o, t]`. They allocate their own scratch space, since Python would hold the GIL to align it.
"""

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.linalg.microkernel import multiply_add, store_tile
from fastml._kernels.linalg.packing import transpose_rows
from fastml._kernels.linalg.views import block, first_aligned, transposed
from fastml._kernels.simd import (
    LANES64,
    VECTOR_BYTES,
    item,
    load,
    load64,
    load64_first,
    load_first,
    minimum,
    prefetch,
    register_tile,
    registers,
    splat,
    store,
    store_first,
    total,
)
from fastml._kernels.svm.functions import VECTORS, apply, exp, tile_width, zeros_like
from fastml._layouts.design import Strided
from fastml._layouts.sparse import Compressed
from fastml._layouts.svm import RBF, KernelFunction, LocalGram
from fastml._typing import Array, Read, Write

TILE = VECTORS * LANES64  # targets of float64; a tile has twice as many of float32
STRIP, GROUP = 4 if VECTOR_BYTES == 64 else 2, 6  # a register tile: vectors by sources
BATCH = 4 * GROUP  # sources whose values stay in the L1 cache between the stages
NORMS, SUMS = BATCH, BATCH + 1  # rows of `values`: the targets' squared norms, and a batch's sums
LINES = SUMS + 1  # in `values`
STREAMS = 4  # stored rows that are read together
# Beyond this gamma |x|^2, the formula |x|^2 - 2 x . y + |y|^2 could lose more than 1e-12 of k.
MAX_SCALED_NORM = 2048.0


@kernel
def dense_values(
    X: Read,
    rows: Read,
    origin: Read,
    sources: Read,
    norms: Read,
    function: KernelFunction,
    coef: Read,
    out: Write,
    first: int,
) -> None:
    """Compute the kernel values between the targets `X[rows] - origin` and the sources.

    The sources are centred already, and `norms` holds their squared norms.
    """
    lines, width = LINES + X.shape[1], tile_width(norms)
    memory = np.empty((lines + 1) * width, norms.dtype)
    scratch = memory[first_aligned(memory) :][: lines * width].reshape(lines, width)
    values, panel = scratch[:LINES], scratch[LINES:]
    for start in range(0, len(rows), width):
        count = _pack(X, rows[start:], origin, panel, values[NORMS])
        for low in range(0, len(sources), BATCH):
            size = min(BATCH, len(sources) - low)
            for s in range(0, size, GROUP):
                _group_products(panel, sources, low + s, values[s : s + GROUP])
            for s in range(size):
                if function.kind != RBF:
                    apply(function, values[s])
                elif function.gamma * norms[low + s] <= MAX_SCALED_NORM:
                    _rbf_of_products(function.gamma, norms[low + s], values[NORMS], values[s])
                else:
                    point = block(sources, (low + s, 0), 1, len(panel))
                    _point_values(function, panel, point, values[s])
            _write_values(values, size, coef, low, out, first + start, count)


@kernel
def sparse_values(
    X: Compressed,
    rows: Read,
    S: Compressed,
    sources: Read,
    norms: Read,
    function: KernelFunction,
    coef: Read,
    out: Write,
    first: int,
    panel_rows: int,
) -> None:
    """Compute the kernel values between the targets `X[rows]` and the sources `S[sources]`.

    `norms` holds the sources' squared norms. `panel_rows` exceeds any target's count of values.
    """
    lines, width = LINES + panel_rows, tile_width(norms)
    memory = np.empty((lines + 1) * width, norms.dtype)
    scratch = memory[first_aligned(memory) :][: lines * width].reshape(lines, width)
    values, panel = scratch[:LINES], scratch[LINES:]
    slots = np.zeros(X.width, np.int32)  # each column's row in the panel; 0 if the tile lacks it
    start = 0
    while start < len(rows):
        count = _scatter(X, rows[start:], slots, panel, values[NORMS])
        tile = rows[start : start + count]
        for low in range(0, len(sources), BATCH):
            size = min(BATCH, len(sources) - low)
            for s in range(size):
                _sparse_products(panel, slots, S, sources[low + s], values[s])
            for s in range(size):
                if function.kind != RBF:
                    apply(function, values[s])
                elif function.gamma * norms[low + s] <= MAX_SCALED_NORM:
                    _rbf_of_products(function.gamma, norms[low + s], values[NORMS], values[s])
                else:
                    for t in range(count):
                        values[s, t] = _sparse_distance(X, tile[t], S, sources[low + s])
                    apply(function, values[s])
            _write_values(values, size, coef, low, out, first + start, count)
        for row in tile:
            for p in range(X.indptr[row], X.indptr[row + 1]):
                slots[item(X.indices, p)] = 0
        start += count


@kernel
def mirror(matrix: Write, top: int, bottom: int, first: int) -> None:
    """Copy the rows from `top` to `bottom` of the tile at column `first` across the diagonal.

    `top` is a multiple of a vector's lanes. The last row fills what is left of the last vector.
    """
    count = min(tile_width(matrix), len(matrix) - first)
    source = block(matrix, (top, first), bottom - top, count)
    transpose_rows(source, block(matrix, (first, top), count, bottom - top))


@kernel
def add_cached_rows(
    cache: Read, slots: Read, coef: Read, out: Write, start: int, stop: int
) -> None:
    """Add `coef.T @ cache[slots]` to the two rows of `out`, from column `start` to `stop`.

    `slots` has a multiple of STREAMS entries, and the columns are whole vectors.
    """
    last = len(slots) - 1
    for low in range(0, len(slots), STREAMS):
        for t in range(start, stop, LANES64):
            first, second = load(out, (0, t)), load(out, (1, t))
            for s in range(STREAMS):
                prefetch(cache, (item(slots, min(low + STREAMS + s, last)), t))
                values = load64(cache, (item(slots, low + s), t))
                first += values * item(coef, (low + s, 0))
                second += values * item(coef, (low + s, 1))
            store(out, (0, t), first)
            store(out, (1, t), second)


@kernel
def add_precomputed_rows(K: Read, sources: Read, coef: Read, columns: Read, out: Write) -> None:
    """Add `coef @ K[sources][:, columns]` to `out`."""
    for s in range(len(sources)):
        row = K[sources[s]]
        for t in range(len(columns)):
            out[t] += coef[s] * item(row, columns[t])


@kernel
def project(X: Read, rows: Read, origin: Read, weights: Read, out: Write) -> None:
    """Store `(X[rows] - origin) @ weights` in `out`."""
    d = X.shape[1]
    for t in range(len(rows)):
        ahead, sums = rows[min(t + VECTORS, len(rows) - 1)], splat(0.0)
        for k in range(0, d, LANES64):
            prefetch(X, (ahead, k))
            centred = load64_first(X, (rows[t], k), d - k) - load_first(origin, k, d - k)
            sums += centred * load_first(weights, k, d - k)
        out[t] = total(sums)


@kernel
def sparse_project(X: Compressed, rows: Read, weights: Read, out: Write) -> None:
    """Store `X[rows] @ weights` in `out`."""
    for t, row in enumerate(rows):
        product = 0.0
        for p in range(X.indptr[row], X.indptr[row + 1]):
            product += item(X.data, p) * item(weights, item(X.indices, p))
        out[t] = product


@kernel
def sparse_norms(X: Compressed, rows: Read, out: Write) -> None:
    """Store the squared norms of `X[rows]` in `out`."""
    for t, row in enumerate(rows):
        squares = 0.0
        for p in range(X.indptr[row], X.indptr[row + 1]):
            squares += item(X.data, p) * item(X.data, p)
        out[t] = squares


@kernel
def start_local_gram(X: Read, rows: Read, origin: Read, gram: LocalGram) -> None:
    """Write the panels and the diagonal of `gram`."""
    fill_panels(X, rows, origin, gram)


@kernel
def gather_local_gram(K: Read, rows: Read, gram: LocalGram) -> None:
    """Write all of `gram` from `K[rows][:, rows]`."""
    gather(K, rows, gram)


@helper
def gather(K: Array, rows: Array, gram: LocalGram) -> None:
    """Copy `K[rows][:, rows]` and its diagonal into `gram`, padded with zeros."""
    n = len(rows)
    for i in range(n):
        row, out = K[rows[i]], gram.matrix[i]
        for j in range(n):
            out[j] = item(row, rows[j])
        out[n:] = 0.0
        gram.slots[i], gram.diagonal[i] = i, out[i]
    gram.diagonal[n:] = 0.0


@helper
def fill_panels(X: Array, rows: Array, origin: Array, gram: LocalGram) -> None:
    """Pack `X[rows] - origin` into the panels of `gram`, and compute its diagonal."""
    width = tile_width(gram.panels)
    for tile in range(len(gram.panels)):
        diagonal = gram.diagonal[tile * width :]
        _pack(X, rows[tile * width :], origin, gram.panels[tile], diagonal)
        if gram.function.kind == RBF:
            _zero(diagonal)
        apply(gram.function, diagonal)


@helper
def compute_tile(gram: LocalGram, i: int, tile: int, out: Array) -> None:
    """Write one tile of row `i` of the local kernel matrix."""
    width = tile_width(gram.panels)
    point = transposed(block(gram.panels, (i // width, 0, i % width), gram.panels.shape[1], 1))
    _point_values(gram.function, gram.panels[tile], point, out)


@helper
def _pack(X: Array, rows: Array, origin: Array, panel: Array, norms: Array) -> int:
    """Transpose up to a tile of centred rows into the panel, and return how many there were.

    The last row fills the lanes that are left over. The squared norms are written to `norms`.
    """
    d, width, zeros = X.shape[1], tile_width(panel), zeros_like(panel)
    source, target = block(X, (0, 0), len(rows), d), block(panel, (0, 0), d, width)
    transpose_rows(source, target, rows, origin, ahead=width)
    for lane in range(0, width, len(zeros)):
        squares = zeros
        for k in range(d):
            squares += load(panel, (k, lane)) * load(panel, (k, lane))
        store(norms, lane, squares)
    return min(width, len(rows))


@inline
def _group_products(panel: Array, sources: Array, low: int, out: Array) -> None:
    """Write the panel's dot products with GROUP sources, repeating the last if too few remain."""
    d, width = len(panel), STRIP * len(zeros_like(panel))
    for lane in range(0, tile_width(panel), width):
        tile = register_tile(zeros_like(panel), GROUP, STRIP)
        group = block(sources, (low, 0), len(sources) - low, d)
        multiply_add(tile, group, block(panel, (0, lane), d, width))
        store_tile(tile, block(out, (0, lane), GROUP, width))


@inline
def _point_values(function: KernelFunction, panel: Array, point: Strided, out: Array) -> None:
    """Write the kernel values of one point with a panel.

    RBF uses direct differences here, which cannot cancel.
    """
    tile, width = register_tile(zeros_like(panel), 1, VECTORS), tile_width(panel)
    if function.kind == RBF:
        for k in range(len(panel)):
            for v in range(VECTORS):
                value = item(point.values, k * point.column_step)
                difference = load(panel, (k, v * len(tile[0][v]))) - value
                tile[0][v] += difference * difference
    else:
        multiply_add(tile, point, block(panel, (0, 0), len(panel), width))
    store_tile(tile, block(out, (0,), 1, width))
    apply(function, out)


@helper
def _scatter(X: Compressed, rows: Array, slots: Array, panel: Array, norms: Array) -> int:
    """Scatter as many sparse rows as surely fit into the panel, up to a tile; return how many."""
    count = used = 0
    _zero(norms)
    _zero(panel[0])
    for row in rows[: tile_width(panel)]:
        if min(used + X.indptr[row + 1] - X.indptr[row], X.width) >= len(panel):
            break
        for p in range(X.indptr[row], X.indptr[row + 1]):
            column, value = item(X.indices, p), item(X.data, p)
            if item(slots, column) == 0:
                used += 1
                slots[column] = used
                _zero(panel[used])
            panel[item(slots, column), count] = value
            norms[count] += value * value
        count += 1
    return count


@inline
def _zero(values: Array) -> None:
    zeros = zeros_like(values)
    for v in range(VECTORS):
        store(values, v * len(zeros), zeros)


@inline
def _sparse_products(panel: Array, slots: Array, S: Compressed, source: int, out: Array) -> None:
    sums, lanes = registers(zeros_like(panel), VECTORS), len(zeros_like(panel))
    for p in range(item(S.indptr, source), item(S.indptr, source + 1)):
        slot, value = item(slots, item(S.indices, p)), item(S.data, p)
        for v in range(VECTORS):
            sums[v] += load(panel, (slot, v * lanes)) * value
    for v in range(VECTORS):
        store(out, v * lanes, sums[v])


@helper
def _sparse_distance(A: Compressed, a: int, B: Compressed, b: int) -> float:
    """Return the squared distance between two sparse rows, by direct differences."""
    p, q, squares = A.indptr[a], B.indptr[b], 0.0
    while p < A.indptr[a + 1] or q < B.indptr[b + 1]:
        left = A.indices[p] if p < A.indptr[a + 1] else A.width
        right = B.indices[q] if q < B.indptr[b + 1] else A.width
        difference = (A.data[p] if left <= right else 0.0) - (B.data[q] if right <= left else 0.0)
        squares += difference * difference
        p, q = p + (left <= right), q + (right <= left)
    return squares


@inline
def _rbf_of_products(gamma: float, norm: float, norms: Array, values: Array) -> None:
    """Turn a tile of dot products into RBF values, using the squared norms of both sides."""
    for lane in range(0, tile_width(values), len(zeros_like(values))):
        exponent = load(values, lane) * (2 * gamma) - (load(norms, lane) + norm) * gamma
        store(values, lane, exp(minimum(0.0, exponent)))


@inline
def _write_values(
    values: Array, size: int, coef: Array, low: int, out: Array, first: int, count: int
) -> None:
    """Store or accumulate in `out` the values of `size` sources from `low` on."""
    width = tile_width(values)
    if coef.size == 0:
        for s in range(size):
            for lane in range(0, count, LANES64):
                store_first(out, (low + s, first + lane), load64(values, (s, lane)), count - lane)
        return
    for output in range(coef.shape[1]):
        tile = register_tile(zeros_like(values), 1, VECTORS)
        factors = transposed(block(coef, (low, output), size, 1))
        multiply_add(tile, factors, block(values, (0, 0), size, width))
        store_tile(tile, block(values, (SUMS, 0), 1, width))
        for lane in range(0, count, LANES64):
            at, left = (output, first + lane), count - lane
            store_first(out, at, load64_first(out, at, left) + load64(values, (SUMS, lane)), left)
