"""The centres of k-means as the search reads them, and the constants that its twins share."""

from typing import NamedTuple

from fastml._typing import Array

TILE_CENTRES = 4  # times two vectors of rows: enough sums to keep two multiply-add units busy
MASK_BITS = 64  # rows whose flags fill one integer; arrays of bounds are padded to a multiple
SUM_COLUMNS = 128  # the screen sums so many columns apart, which keeps its rounding bound small
LINE_VALUES = 16  # float32 values in a cache line, and in the widest vector

# These are in the screen's units, where most centres lie within about 1 of the origin.
MAX_DISTANCE = 1e15  # a row beyond this could overflow float32
MIN_DISTANCE = 1e-15  # added to upper bounds: the squares of smaller distances underflow
PADDING_DISTANCE = 1e37  # the squared distance to an entry that only pads a group
FAR_SQUARE = 2e31  # a centre beyond this squared norm is scored as if it were at a third of it
ROUNDING = 2.0**-22  # moves a float32 bound safely past the rounding of the step that made it

# The rows of the clusters' `totals`: the number of rows of positive weight, their weight, the most
# that this has been, and the summed size of the terms that went through the sums. The last two
# measure the rounding error of the sums.
COUNT, WEIGHT, PEAK_WEIGHT, MAGNITUDE = range(4)


class CentreScreen(NamedTuple):
    """The centres as the float32 screen reads them: shifted, scaled, and sorted into groups.

    For a point z = (x - origin) * scale, the screen's `score` of a centre c is
    (1 - error)(|z|^2 + |c|^2) - 2 z.c, with the index of c in its group written over the low bits.
    The true squared distance then satisfies

        score * lower_factor  <=  |z - c|^2  <=  score * upper_factor + |z|^2 * slack.

    Both hold only for |z| below MAX_DISTANCE, and the second only for a score below its square.
    """

    centres: Array  # (k, d) float64, in the data's units, for decisions that the screen cannot make
    members: Array  # (groups, group size) int32: cluster indices in increasing order, then -1
    group_of: Array  # (k,) int32
    tiles: Array  # float32, TILE_CENTRES members a row, interleaved: -2c, then (1 - error)|c|^2
    origin: Array  # (d,), in the rows' dtype
    scale: float
    index_mask: int  # the low bits of a score, which hold the centre's index in its group
    error: float
    lower_factor: float
    upper_factor: float
    slack: float


class WideScreen(NamedTuple):
    """The centres as the search of wide rows reads them: shifted, scaled and rounded to float32.

    If D is the float32 sum of the squared differences of z = (x - origin) * scale and c, then

        sqrt(D) * factor - |z| * ROUNDING  <=  |z - c|  <=  sqrt(D) / factor + |z| * ROUNDING.
    """

    centres: Array  # this and the next two are as in `CentreScreen`
    members: Array
    group_of: Array
    points: Array  # float32, a centre a row, padded with zeros to a multiple of LINE_VALUES
    origin: Array  # (d,), in the rows' dtype
    scale: float
    factor: float


class SparseScreen(NamedTuple):
    """The centres as the screen of sparse rows reads them: scaled, transposed and float32."""

    columns: Array  # (d, k padded to a multiple of LINE_VALUES)
    norms: Array  # |c|^2, padded likewise
    n_centres: int
    scale: float
