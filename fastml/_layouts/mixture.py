"""A Gaussian mixture, its sums and its workspace, as the EM kernel sees them.

The kernel works on a *tile* of rows at a time. A tile is stored by columns, so that the lanes of a
vector run across rows. The E-step takes a *panel* of a few vectors of rows. As in scikit-learn,
`resp` stands for responsibilities and `precisions_chol` for precision Cholesky factors.
"""

from typing import NamedTuple

from fastml._typing import Array

# The steps of a pass, as bits. Each reads what the one before it left in `Tile.resp`. A pass ends
# with PREDICT or with SUM.
SCORE, EXPONENTIATE, PREDICT, SUM = 1, 2, 4, 8

# The M-step treats a responsibility as zero if it is less than this times the largest in its row. A
# million of them together are lost in the rounding of one whole row, and their products would be
# slow subnormal numbers.
MIN_RESPONSIBILITY = 2.0**-73

GROUP = 4  # rows, columns or components that share each load in the E-step
MAX_BAND = 5  # columns that the M-step takes together, with the widest vectors
MAX_LANES = 8  # float64 values in the widest vectors


class Densities(NamedTuple):
    """The parameters of the components' densities.

    log(weight * density) of component c at x is `log_normalisers[c] - |z|^2 / 2`, where:

    - without `scales`, z = T (x - means[c]), and T is `precisions_chol[c]` or the only factor;
    - without `precisions_chol`, z = scales[c] * (x - means[c]);
    - with both, x is first replaced by `precisions_chol[0] (x - centre)`.
    """

    log_normalisers: Array  # (k,)
    means: Array  # (k, d)
    scales: Array  # (k or 0, d), or (k, 1) if the components are spherical
    precisions_chol: Array  # (k, 1 or 0, d, d): transposed, and so lower triangular
    centre: Array  # (d,)


class Moments(NamedTuple):
    """Sums over the rows, weighted by each component's responsibilities and about its origin.

    If the tile has `distances`, the origins are the means, and `squares` has the shape (k, 1, 1).
    It is then summed over all columns, which the E-step has already done for each row.
    """

    counts: Array  # (k,)
    sums: Array  # (k, d)
    squares: Array  # (k, 1, d), or the lower triangles of (k, d, d) with all products
    log_likelihood: Array  # (1,): the weighted sum of the rows' log densities


class Tile(NamedTuple):
    """The workspace for r rows, where r is a whole number of panels."""

    columns: Array  # (d, r): the rows in float64, transposed
    scratch: Array  # (d, r): whitened or gathered rows
    offsets: Array  # one panel of rows, less a component's mean
    band: Array  # (r * MAX_BAND,): a few columns about a component's origin, times its `resp`
    distances: Array  # (k or 0, r): squared distances from the means of spherical components
    resp: Array  # (k, r): log(weight * density), then the responsibilities times `totals`
    totals: Array  # (r,): PREDICT divides `resp` by these
    log_densities: Array  # (r,), of the whole mixture
    labels: Array  # (r,): the likeliest component
    weights: Array  # (r,), zero beyond the last row
    gathered: Array  # (r,): the non-zero responsibilities of one component
    rows: Array  # (r,) int64: the rows to which those belong
    dense: Array  # (k,) int64: the components that are responsible for too many rows to gather


class Conditionals(NamedTuple):
    """What the distribution of a row's gaps, given its values, follows from.

    The components lie along the last axis, so that the lanes of a vector run across them. That axis
    has K entries: k, rounded up to a multiple of MAX_LANES by repeating the last component.
    """

    means: Array  # (d, K)
    deviations: Array  # (d, K): each column's standard deviation, given all the other columns
    inverse_deviations: Array  # (d, K)
    log_widths: Array  # (d, K): log(sqrt(2 pi) deviation)
    # The precision matrices in units of `deviations`, so with ones on their diagonals. The shape is
    # (d, d, K), or (d, d, MAX_LANES) if they are tied, or (0, d, MAX_LANES) if they are diagonal.
    precisions: Array


class GapTile(NamedTuple):
    """The further workspace for a tile of r rows with g gaps, of which a row has at most m."""

    rows: Array  # (r, d): the rows in float64, with zeros or one component's fills in their gaps
    weights: Array  # (r,)
    starts: Array  # (r + 1,) int64: where each row's gaps begin in the list of all
    gap_rows: Array  # (g + d,) int64
    gap_columns: Array  # (g + d,) int64
    fills: Array  # (g, K): the conditional mean of each gap, under each component
    corrections: Array  # (r, K): the log density of a row's values, minus that of the filled row
    offsets: Array  # (d, MAX_LANES): a row less the means, in units of the deviations
    solution: Array  # (m + 1, MAX_LANES)
    factor: Array  # (m, m, MAX_LANES): U' D U of the precisions among the gaps, with 1 / D for D
    inverse: Array  # (m, m, MAX_LANES): the inverse of those precisions
    # The sums of the conditional covariances under the responsibilities, over all tiles so far.
    covariances: Array  # (1, d, K), or the lower triangles of (d, d, K); empty in a prediction
