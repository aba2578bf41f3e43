"""One pass of EM for Gaussian mixtures: the E-step and the M-step's sums, fused tile by tile.

Matrices and diagonals have a kernel each, so that a fit compiles only its own half of the loops.
"""

from fastml._kernels.jit import kernel
from fastml._kernels.mixture.e_step import score_diagonals, score_matrices
from fastml._kernels.mixture.log_sum_exp import log_sum_exp, predict
from fastml._kernels.mixture.m_step_matrices import add_products
from fastml._kernels.mixture.m_step_variances import add_squares
from fastml._kernels.mixture.panels import PANEL as PANEL
from fastml._kernels.mixture.panels import pack
from fastml._layouts.mixture import EXPONENTIATE, PREDICT, SCORE, SUM, Densities, Moments, Tile
from fastml._typing import Read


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
    for first in range(0, len(X), capacity):
        part = X[first : first + capacity]
        n_panels = pack(part, weights[first:], tile)
        if steps & SCORE:
            score_matrices(densities, n_panels, tile, X[first + capacity :])
        if steps & EXPONENTIATE:
            moments.log_likelihood[0] += log_sum_exp(n_panels, tile)
        if steps & PREDICT:
            predict(n_panels, tile)
        if steps & SUM:
            add_products(part, origins, tile, moments)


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
    capacity = len(tile.weights)
    for first in range(0, len(X), capacity):
        part = X[first : first + capacity]
        n_panels = pack(part, weights[first:], tile)
        if steps & SCORE:
            score_diagonals(densities, n_panels, tile, X[first + capacity :])
        if steps & EXPONENTIATE:
            moments.log_likelihood[0] += log_sum_exp(n_panels, tile)
        if steps & PREDICT:
            predict(n_panels, tile)
        if steps & SUM:
            add_squares(part, origins, tile, moments)
