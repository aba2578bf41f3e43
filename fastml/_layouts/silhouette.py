"""The record that the kernels of silhouettes take."""

from typing import NamedTuple

from fastml._typing import Array

PANEL = 16  # rows in a panel: two of the widest vectors
CACHED_VALUES = 1 << 16  # the panels that stay in the cache while all other rows pass them
MAX_WIDTH = 256  # a strip of so many distances for each row of a tile stays in the first cache


class SortedRows(NamedTuple):
    """Dense rows, sorted by their clusters and padded to whole panels with rows of weight zero.

    A *run* is a stretch of rows that share their cluster in every labelling.
    """

    panels: Array  # (panels, d, PANEL): float64, transposed
    weights: Array
    clusters: Array  # (labellings, rows); no two labellings use the same number
    run_ends: Array  # for each row, the end of its run
    norm: int  # MANHATTAN, EUCLIDEAN or CHEBYSHEV
    are_chords: bool  # whether the rows lie on a unit sphere, and distances are arcs
