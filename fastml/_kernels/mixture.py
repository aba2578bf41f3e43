"""One sweep of EM for Gaussian mixtures: the E-step and the M-step's sums, fused tile by tile."""

import numpy as np

from fastml._kernels.jit import kernel
from fastml._kernels.mixture_densities import normalise, score
from fastml._kernels.mixture_moments import add_moments
from fastml._kernels.mixture_panels import PANEL, pack, panels_for
from fastml._layouts.mixture import NORMALISE, SCORE, SUM, Densities, Moments, Tile
from fastml._typing import Read


@kernel
def sweep(
    steps: int,
    X: Read,
    weights: Read,
    densities: Densities,
    origins: Read,
    tile: Tile,
    moments: Moments,
) -> None:
    """Take the `steps` on each tile of X. Writes `tile`, and adds to `moments`.

    No weights means ones. `tile` ends up with the results for the last rows, so steps can be taken
    in separate calls, and on some of the components, if X fits in one tile.
    """
    k, room = tile.shares.shape
    rows, crowded = np.empty(room, np.int64), np.empty(k, np.bool_)
    for first in range(0, len(X), room):
        n = min(room, len(X) - first)
        part, n_panels = X[first : first + n], panels_for(n)
        for i in range(n_panels * PANEL):
            rows[i] = min(i, n - 1)
            tile.weights[i] = 0.0 if i >= n else weights[first + i] if len(weights) else 1.0
        pack(part, rows[: n_panels * PANEL], tile.panels)
        if steps & SCORE:
            score(densities, n_panels, tile)
        if steps & NORMALISE:
            moments.log_likelihood[0] += normalise(n_panels, tile)
        if steps & SUM:
            add_moments(part, origins, tile, rows, crowded, moments)
