"""The first half of the E-step on one tile: log(weight * density) of each component at each row.

Every squared Mahalanobis distance starts from the differences `x - mean`, so an offset in the data
causes no cancellation.
"""

from fastml._kernels.jit import helper, inline
from fastml._kernels.linalg.microkernel import multiply_add, store_tile
from fastml._kernels.linalg.views import block
from fastml._kernels.mixture.panels import PANEL, VECTORS, prefetch_part
from fastml._kernels.simd import (
    LANES64,
    Registers,
    Vector,
    flat,
    item,
    load,
    register_tile,
    registers,
    splat,
    store,
)
from fastml._layouts.design import Strided
from fastml._layouts.mixture import GROUP, Densities, Tile
from fastml._typing import Read, Write

SUMS = GROUP * VECTORS


@helper
def score_matrices(densities: Densities, n_panels: int, tile: Tile, upcoming: Read) -> None:
    """Write log(weight * density) to `tile.resp`, and prefetch the `upcoming` rows meanwhile."""
    log_normalisers, means, _, precisions_chol, _ = densities
    k, d = means.shape
    n_prefetch = PANEL * d // k + 1
    for c in range(k):
        prec_chol = precisions_chol[c % len(precisions_chol)]
        for p in range(n_panels):
            prefetch_part(upcoming, c * n_panels + p, n_prefetch)
            panel, out = block(tile.columns, (0, p * PANEL), d, PANEL), tile.resp[c, p * PANEL :]
            _whiten(panel, means[c], prec_chol, log_normalisers[c], tile.offsets, out, out[:0])


@helper
def score_diagonals(densities: Densities, n_panels: int, tile: Tile, upcoming: Read) -> None:
    """Do what `score_matrices` does, for densities with scales. Fill any `tile.distances` too."""
    _, means, _, precisions_chol, centre = densities
    k, d = means.shape
    groups = (k + GROUP - 1) // GROUP
    n_prefetch = PANEL * d // groups + 1
    for p in range(n_panels):
        panel = block(tile.columns, (0, p * PANEL), d, PANEL)
        if len(precisions_chol):
            whitened = flat(tile.scratch, (0, 0))
            _whiten(panel, centre, precisions_chol[0], 0.0, tile.offsets, tile.gathered, whitened)
            panel = block(tile.scratch, (0, 0), d, PANEL)
        for group in range(groups):
            prefetch_part(upcoming, p * groups + group, n_prefetch)
            c = group * GROUP
            if c + GROUP <= k:
                _score_diagonal(panel, densities, c, GROUP, tile.resp, tile.distances, p * PANEL)
                continue
            if k - c >= 2:
                _score_diagonal(panel, densities, c, 2, tile.resp, tile.distances, p * PANEL)
            if k % 2:
                _score_diagonal(panel, densities, k - 1, 1, tile.resp, tile.distances, p * PANEL)


@inline
def _whiten(
    panel: Strided,
    origin: Read,
    prec_chol: Read,
    log_norm: float,
    offsets: Write,
    out: Write,
    whitened: Write,
) -> None:
    """For z = prec_chol (x - origin), write `log_norm` - |z|^2 / 2 to `out`.

    z itself is written to `whitened` in the panel's layout, unless that is empty. `offsets` is
    scratch space.
    """
    d = len(origin)
    sq_dists = registers(splat(0.0), VECTORS)
    for j in range(d % GROUP):  # leftover columns come first, where the triangle is narrow
        z = register_tile(splat(0.0), 1, VECTORS)
        _whiten_columns(panel, origin, prec_chol, j, offsets, z, sq_dists, whitened)
    for j in range(d % GROUP, d, GROUP):
        group = register_tile(splat(0.0), GROUP, VECTORS)
        _whiten_columns(panel, origin, prec_chol, j, offsets, group, sq_dists, whitened)
    for v in range(VECTORS):
        store(out, v * LANES64, log_norm - 0.5 * sq_dists[v])


@inline
def _whiten_columns(
    panel: Strided,
    origin: Read,
    prec_chol: Read,
    first: int,
    offsets: Write,
    z: Registers,
    sq_dists: Registers,
    whitened: Write,
) -> None:
    """Compute a tile of z from entry `first` on, and add its squares to `sq_dists`.

    `offsets` holds x - origin for the columns before `first`. Those of the tile's own columns are
    added here, where they meet the factor's triangular block on the diagonal.
    """
    earlier = Strided(offsets, first, PANEL, PANEL, 1)
    multiply_add(z, block(prec_chol, (first, 0), len(z), first), earlier)
    _add_column(panel, origin, prec_chol, first, 0, offsets, z)
    if len(z) == GROUP:  # spelled out, as LLVM would not unroll a loop this large
        _add_column(panel, origin, prec_chol, first, 1, offsets, z)
        _add_column(panel, origin, prec_chol, first, 2, offsets, z)
        _add_column(panel, origin, prec_chol, first, 3, offsets, z)
    for i in range(len(z)):
        for v in range(VECTORS):
            sq_dists[v] += z[i][v] * z[i][v]
    if len(whitened):
        step = panel.row_step
        store_tile(z, Strided(flat(whitened, first * step), len(z), PANEL, step, 1))


@inline
def _add_column(
    panel: Strided, origin: Read, prec_chol: Read, first: int, i: int, offsets: Write, z: Registers
) -> None:
    """Write x - origin for column `first + i` to `offsets`, and add its terms to z."""
    a = first + i
    for v in range(VECTORS):
        offset = _column(panel, a, v) - item(origin, a)
        store(offsets, a * PANEL + v * LANES64, offset)
        for j in range(len(z)):
            if j >= i:
                z[j][v] += offset * item(prec_chol, (first + j, a))


@inline
def _score_diagonal(
    panel: Strided,
    densities: Densities,
    first: int,
    width: int,
    resp: Write,
    distances: Write,
    row: int,
) -> None:
    """Score one panel of rows against `width` components from `first` on."""
    log_normalisers, means, scales, _, _ = densities
    sq_dists = registers(splat(0.0), SUMS)
    if scales.shape[1] == 1:  # one scale serves all columns, so it is applied after the sum
        for a in range(means.shape[1]):
            for j in range(width):
                for v in range(VECTORS):
                    z = _column(panel, a, v) - item(means, (first + j, a))
                    sq_dists[j * VECTORS + v] += z * z
        for j in range(width):
            scale = item(scales, (first + j, 0))
            for v in range(VECTORS):
                if len(distances):
                    store(distances, (first + j, row + v * LANES64), sq_dists[j * VECTORS + v])
                sq_dists[j * VECTORS + v] = sq_dists[j * VECTORS + v] * scale * scale
    else:
        for a in range(means.shape[1]):
            for j in range(width):
                mean, scale = item(means, (first + j, a)), item(scales, (first + j, a))
                for v in range(VECTORS):
                    z = (_column(panel, a, v) - mean) * scale
                    sq_dists[j * VECTORS + v] += z * z
    for j in range(width):
        log_norm = item(log_normalisers, first + j)
        for v in range(VECTORS):
            store(resp, (first + j, row + v * LANES64), log_norm - 0.5 * sq_dists[j * VECTORS + v])


@inline
def _column(panel: Strided, a: int, v: int) -> Vector:
    """Return column a of the rows in the panel's vector v."""
    return load(panel.values, a * panel.row_step + v * LANES64)
