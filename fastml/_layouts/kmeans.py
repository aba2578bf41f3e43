"""The centres of k-means, laid out for the search, and the constants that its two twins share."""

from typing import NamedTuple

from fastml._typing import Array

TILE_CENTRES = 4  # times two vectors of rows: enough sums to keep two multiply-add units busy
WORD = 64  # rows whose doubts fill one integer; arrays of bounds are padded to a multiple

# In the screen's units, where the centres lie within about 1 of the origin:
FARTHEST = 1e15  # a row or a centre beyond this could overflow float32
NEAREST = 1e-15  # added to upper bounds: the squares of smaller distances underflow
NO_CENTRE = 1e37  # the squared distance to a place that holds no centre
ROUNDING = 2.0**-22  # moves a float32 bound safely past the rounding of the step that made it


class Screen(NamedTuple):
    """The centres as the float32 screen reads them: shifted, scaled, and sorted into groups.

    For a point z = (x - origin) * scale, the screen's `score` of a centre c is
    (1 - error)(|z|^2 + |c|^2) - 2 z.c, with c's place in its group written over the low bits. Then

        score * shrink  <=  |z - c|^2  <=  score * grow + |z|^2 * slack.
    """

    centres: Array  # (k, d) float64, in the data's units, for decisions that the screen cannot make
    members: Array  # (groups, group size) int32: rising cluster numbers, then -1
    group_of: Array  # (k,) int32
    tiles: Array  # float32, TILE_CENTRES members a row, interleaved: -2c, then (1 - error)|c|^2
    origin: Array  # (d,), in the rows' dtype
    scale: float
    place_mask: int  # the low bits
    error: float
    shrink: float
    grow: float
    slack: float
