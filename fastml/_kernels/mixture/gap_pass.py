"""One pass of EM on rows with gaps.

Each component in turn writes its conditional means into the gaps of a tile. The loops for complete
rows then score the tile, or add it to the moments, for that component alone.
"""

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.mixture.conditionals import add_covariances, condition, list_gaps
from fastml._kernels.mixture.e_step import score_diagonals, score_matrices
from fastml._kernels.mixture.log_sum_exp import log_sum_exp, predict
from fastml._kernels.mixture.m_step_matrices import add_products
from fastml._kernels.mixture.m_step_variances import add_squares
from fastml._kernels.mixture.panels import PANEL, pack, panels_for
from fastml._kernels.mixture.responsibilities import divide_weights
from fastml._kernels.simd import LANES64, item
from fastml._layouts.mixture import Conditionals, Densities, GapTile, Moments, Tile
from fastml._typing import Read


@kernel
def pass_gaps(
    X: Read,
    weights: Read,
    order: Read,
    bounds: Read,
    densities: Densities,
    conditionals: Conditionals,
    origins: Read,
    tile: Tile,
    gaps: GapTile,
    moments: Moments,
) -> bool:
    """Take the E-step on the tiles of rows `order[bounds[t] : bounds[t + 1]]`, and add their sums.

    `densities` must not have both scales and factors. If `moments` has no components, the pass is a
    prediction: `tile` ends up with the results for the last rows, and with their conditional means
    in the gaps of its columns. Return False if a tile has more gaps than the workspace holds.
    """
    for t in range(len(bounds) - 1):
        n = bounds[t + 1] - bounds[t]
        if not list_gaps(X, weights, order[bounds[t] : bounds[t + 1]], gaps):
            return False
        n_panels = pack(gaps.rows[:n], gaps.weights, tile)
        _score(densities, conditionals, n, gaps, tile)
        moments.log_likelihood[0] += log_sum_exp(n_panels, tile)
        if len(moments.counts):
            _add_moments(conditionals, origins, n, gaps, tile, moments)
        else:
            predict(n_panels, tile)
            _fill_with_means(n, gaps, tile)
    return True


@inline
def _score(
    densities: Densities, conditionals: Conditionals, n: int, gaps: GapTile, tile: Tile
) -> None:
    """Write log(weight * density of a row's values) to `tile.resp`."""
    log_normalisers, means, scales, factors, centre = densities
    k = len(means)
    for c in range(0, k, LANES64):
        condition(conditionals, c, n, gaps)
    step = 1 if gaps.starts[n] else k
    for c in range(0, k, step):
        some, own = slice(c, c + step), _with_resp(tile, c, c + step)
        own_factors = factors[c : c + step] if len(factors) > 1 else factors
        model = Densities(log_normalisers[some], means[some], scales[some], own_factors, centre)
        _fill(c, n, gaps, tile, False)
        if len(factors):
            score_matrices(model, panels_for(n), own, gaps.rows)
        else:
            score_diagonals(model, panels_for(n), own, gaps.rows)
    for c in range(k):
        for i in range(n):
            tile.resp[c, i] += item(gaps.corrections, (i, c))


@inline
def _add_moments(
    conditionals: Conditionals, origins: Read, n: int, gaps: GapTile, tile: Tile, moments: Moments
) -> None:
    """Add the filled rows to `moments`, and their conditional covariances to those of `gaps`."""
    counts, sums, squares, log_likelihood = moments
    k, length = len(counts), panels_for(n) * PANEL
    divide_weights(length, tile)
    for i in range(length):
        tile.totals[i] = 1.0  # each component would divide again
    step = 1 if gaps.starts[n] else k
    for c in range(0, k, step):
        some, own = slice(c, c + step), _with_resp(tile, c, c + step)
        own_moments = Moments(counts[some], sums[some], squares[some], log_likelihood)
        _fill(c, n, gaps, tile, True)
        if len(conditionals.precisions):
            add_products(gaps.rows[:n], origins[some], own, own_moments)
        else:
            add_squares(gaps.rows[:n], origins[some], own, own_moments)
    for c in range(0, k, LANES64):
        add_covariances(conditionals, c, n, tile.resp, gaps)


@inline
def _with_resp(tile: Tile, first: int, stop: int) -> Tile:
    """Return the tile as the components from `first` to `stop` see it."""
    columns, scratch, offsets, band, distances, resp, totals = tile[:7]
    log_densities, labels, weights, gathered, rows, dense = tile[7:]
    return Tile(
        columns, scratch, offsets, band, distances, resp[first:stop], totals,
        log_densities, labels, weights, gathered, rows, dense,
    )  # fmt: skip


@inline
def _fill(c: int, n: int, gaps: GapTile, tile: Tile, rows_too: bool) -> None:
    """Write the conditional means of component c to the tile's gaps."""
    for gap in range(gaps.starts[n]):
        i, j = item(gaps.gap_rows, gap), item(gaps.gap_columns, gap)
        tile.columns[j, i] = item(gaps.fills, (gap, c))
        if rows_too:
            gaps.rows[i, j] = item(gaps.fills, (gap, c))


@helper
def _fill_with_means(n: int, gaps: GapTile, tile: Tile) -> None:
    """Write the conditional means under the whole mixture to the tile's gaps."""
    for gap in range(gaps.starts[n]):
        i, mean = item(gaps.gap_rows, gap), 0.0
        for c in range(len(tile.resp)):
            mean += item(tile.resp, (c, i)) * item(gaps.fills, (gap, c))
        tile.columns[item(gaps.gap_columns, gap), i] = mean
