"""What the kernels of the trees' "histogram" route read and write.

Each run of `_layouts/tree.py` is cut into *bins* of consecutive entries. A node's histogram sums
its rows in every bin. `_ext/tree/histogram_search.pxd` repeats these records for Cython.
"""

from typing import NamedTuple

import numpy as np

from fastml._layouts.tree import FeatureValues
from fastml._typing import Array

BIN = np.dtype(
    [
        ("start", "i8"),  # the position of its first entry
        ("length", "i4"),
        ("mixed", "?"),  # it holds several values, so thresholds lie within it
    ],
    align=True,
)
# What a histogram holds for a bin. The last two sum weight * (y - centre), and its magnitude.
ROWS, WEIGHTS, ERRORS, MAGNITUDES, BIN_SUMS = range(5)
ABSENT = 0xFFFF  # the node of a row without weight

# The best split of one node on one column.
COLUMN_SPLIT = np.dtype(
    [
        ("gain", "f8"),
        ("cut", "f8"),  # the position of the prefix's last entry, or its last category's mean
        ("run", "i4"),  # -1 if there is no split
        ("drawn", "?"),
    ],
    align=True,
)

# What this route keeps for a node, beside its NODE_RECORD.
HISTOGRAM_NODE = np.dtype(
    [
        ("centre", "f8"),
        ("source_loss", "f8"),  # of the last node above it whose histogram was summed from its rows
        ("source_weight", "f8"),
        ("last_value", "f8"),  # of its split's prefix
        ("slot", "i4"),  # which histogram is its own
        ("parent", "i4"),
        ("turn", "i4"),  # the node to search in its place, so that the smaller sibling comes first
        ("summed", "?"),  # its histogram is summed from its rows
        ("subtracted", "?"),  # its histogram is its parent's minus its sibling's
        ("waiting", "?"),  # it has a split, and no children yet
        ("met_missing", "?"),
    ],
    align=True,
)


class BinPanel(NamedTuple):
    """The bins of each row in some columns, as compressed rows. One task sums a panel."""

    first_column: int
    stop_column: int
    indptr: Array  # uint32; empty if there is a `row_length`
    bins: Array  # uint16, counted from the panel's first bin
    row_length: int  # the number of bins that every row has, or 0 if rows differ


class HistogramState(NamedTuple):
    """The bins of X, and the buffers in which one tree after another grows."""

    values: FeatureValues
    n_categories: Array  # int32, for each column; 0 if it is numeric
    runs: Array  # two for each column
    first_bins: Array  # int64, for each run, and then the number of bins
    bins: Array
    histograms: Array  # shape (n_slots, n_bins, BIN_SUMS)
    prefixes: Array  # shape (5, n_bins): the rows, weight and excess before each bin, and its bound
    nodes: Array  # NODE_RECORD
    sums: Array
    plans: Array  # HISTOGRAM_NODE
    splits: Array  # COLUMN_SPLIT, of shape (n_nodes, n_columns)
    left_codes: Array  # uint8, of shape (n_nodes, n_codes): the categories that go left
    node_of_row: Array  # uint16
    goes_right: Array  # uint8
    right_buffer: Array  # uint32
    best_first: bool
