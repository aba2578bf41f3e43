"""The records that the kernels of silhouettes take."""

from typing import NamedTuple

from fastml._typing import Array

PANEL = 16  # rows in a panel: two of the widest vectors
PANEL32 = 32  # likewise in float32; rows are padded, and cut into blocks, by multiples of this
NARROW = 32  # with fewer columns, a pair's root takes about as long as its differences
CACHED_VALUES = 1 << 16  # the panels that stay in the cache while all other rows pass them
MAX_WIDTH = 256  # a strip of so many distances for each row of a tile stays in the first cache


class IntegerRows(NamedTuple):
    """Rows of integers so small that float32 multiplies and adds them without rounding."""

    panels: Array  # (panels, d, PANEL32): float32, transposed
    squares: Array  # each row's squared norm
    sum_columns: int  # the products of so many columns add up exactly; 0 if there are no such rows


class SortedRows(NamedTuple):
    """Dense rows, sorted by their clusters and padded to whole panels with rows of weight zero.

    A *run* is a stretch of rows that share their cluster in every labelling.
    """

    panels: Array  # (panels, d, PANEL): float64, transposed; no panels if `integers` has the rows
    integers: IntegerRows
    weights: Array
    clusters: Array  # (labellings, rows); no two labellings use the same number
    run_ends: Array  # for each row, the end of its run
    norm: int  # MANHATTAN, EUCLIDEAN or CHEBYSHEV
    are_chords: bool  # whether the rows lie on a unit sphere, and distances are arcs
