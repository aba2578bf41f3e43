"""A Gaussian mixture, its sums and its working space, as the EM kernel sees them.

The kernel works on a *tile* of rows at a time. A tile is stored as *panels* of a few vectors of
rows each, column after column, so that the lanes of a vector run across rows.
"""

from typing import NamedTuple

from fastml._typing import Array

# The steps of a sweep, as bits. Each reads what the one before it left in `Tile.shares`.
SCORE, NORMALISE, SUM = 1, 2, 4

# A component that takes less than this of a row takes none of it. A million such shares together
# are lost in the rounding of one whole row, and their products would be slow subnormal numbers.
NEGLIGIBLE_SHARE = 2.0**-73

GROUP = 4  # rows, columns or components that share each load in the E-step
MAX_BAND = 4  # columns that the M-step takes together, with the widest vectors
PIVOT_BAND = 32  # rows of a matrix that are factored in one reading of the rows above them


class Densities(NamedTuple):
    """log(weight * density) of component c at x is `heights[c] - |z|^2 / 2`.

    Without `scales`, z = T (x - means[c]), where T is the component's triangle, or the only one.
    Without `triangles`, z = scales[c] * (x - means[c]).
    With both, x is first replaced by `triangles[0] (x - centre)`.
    """

    heights: Array  # (k,)
    means: Array  # (k, d)
    scales: Array  # (k or 0, d), or (k, 1) if each component is round
    triangles: Array  # (k, 1 or 0, d, d), lower
    centre: Array  # (d,)


class Moments(NamedTuple):
    """Sums over the rows, each weighted by a component's share, about that component's origin.

    If the tile has `distances`, the origins are the means, and `squares` is (k, 1, 1): the sum over
    all columns, which the E-step has already taken for each row.
    """

    counts: Array  # (k,)
    sums: Array  # (k, d)
    squares: Array  # (k, 1, d), or the lower triangles of (k, d, d) with all products
    log_likelihood: Array  # (1,), times each row's weight


class Tile(NamedTuple):
    """Room for r rows, a whole number of panels. All float64."""

    panels: Array  # (r * d,)
    spare: Array  # (r * d,): panels of whitened or gathered rows
    band: Array  # (r * MAX_BAND,): a few columns about a component's origin, times its shares
    centred: Array  # (r * (d + MAX_BAND) or 0,): all columns about that origin, band after band
    distances: Array  # (k or 0, r): squared, from the means of round components
    shares: Array  # (k, r): log(weight * density), then the responsibilities
    log_densities: Array  # (r,), of the whole mixture
    labels: Array  # (r,): the likeliest component
    weights: Array  # (r,), zero beyond the last row
    picked: Array  # (r,): the shares of one component
