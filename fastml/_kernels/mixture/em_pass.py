"""One pass of EM for Gaussian mixtures: the E-step and the M-step's sums, fused tile by tile.

Matrices and diagonals have a kernel each, so that a fit compiles only its own half of the loops.
"""

import numpy as np

from fastml._kernels.jit import helper, kernel
from fastml._kernels.mixture.e_step import normalise, score_diagonals, score_matrices
from fastml._kernels.mixture.m_step_matrices import add_products
from fastml._kernels.mixture.m_step_variances import add_squares
from fastml._kernels.mixture.panels import PANEL, pack, panels_for
from fastml._layouts.mixture import NORMALISE, SCORE, SUM, Densities, Moments, Tile
from fastml._typing import Read, Write


@kernel
def pass_matrices(
    steps: int,
    X: Read,
    weights: Read,
    densities: Densities,
    origins: Read,
    tile: Tile,
    moments: Moments,
) -> None:
    """Take the `steps` on each tile of X, and add full matrices of products to `moments`.

    `densities` must have no scales. Empty `weights` stand for ones. `tile` ends up with the results
    for the last rows. So if X fits in it, the steps can be taken in separate calls, and on some of
    the components at a time.
    """
    capacity = len(tile.weights)
    rows = np.empty(capacity, np.int64)
    for first in range(0, len(X), capacity):
        part = X[first : first + capacity]
        n_panels = _load_tile(part, weights[first:], rows, tile.weights, tile.panels)
        if steps & SCORE:
            score_matrices(densities, n_panels, tile, X[first + capacity :])
        if steps & NORMALISE:
            moments.log_likelihood[0] += normalise(n_panels, tile)
        if steps & SUM:
            add_products(part, origins, tile, rows, moments)


@kernel
def pass_diagonals(
    steps: int,
    X: Read,
    weights: Read,
    densities: Densities,
    origins: Read,
    tile: Tile,
    moments: Moments,
) -> None:
    """Do what `pass_matrices` does, for `densities` with scales and diagonal second moments."""
    k, capacity = tile.resp.shape
    rows, dense = np.empty(capacity, np.int64), np.empty(k, np.int64)
    for first in range(0, len(X), capacity):
        part = X[first : first + capacity]
        n_panels = _load_tile(part, weights[first:], rows, tile.weights, tile.panels)
        if steps & SCORE:
            score_diagonals(densities, n_panels, tile, X[first + capacity :])
        if steps & NORMALISE:
            moments.log_likelihood[0] += normalise(n_panels, tile)
        if steps & SUM:
            add_squares(part, origins, tile, rows, dense, moments)


@helper
def _load_tile(X: Read, given: Read, rows: Write, weights: Write, panels: Write) -> int:
    """Write the weights and the panels of a tile, and return how many panels there are."""
    n, n_panels = len(X), panels_for(len(X))
    for i in range(n_panels * PANEL):
        rows[i] = min(i, n - 1)
        weights[i] = 0.0 if i >= n else given[i] if len(given) else 1.0
    pack(X, rows[: n_panels * PANEL], panels)
    return n_panels
