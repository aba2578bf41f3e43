"""What the tree kernels read and write. `_ext/tree/layout.pxd` repeats these records for Cython.

A *run* lists rows in the order of one column, and every split sends a prefix of a run one way and
all other rows of the node the other way. So a run may leave out rows that never enter a prefix:

- A column with a common value (zero, if it is sparse) has an ascending run of the rows below that
  value and a descending run of the rows above it.
- A column with missing values has an ascending and a descending run of all its known rows, which
  send the missing ones right and left.
- Any other column has one ascending run of all rows. So has a categorical one, in which the missing
  values are one more category. A node reorders that run's categories before it searches it.

A node either inherits its part of every run from its parent, or fetches the runs of the few columns
that it draws: from a `RunIndex`, or by sorting its rows' `FeatureValues`.
"""

from typing import NamedTuple

import numpy as np

from fastml._typing import Array

# An entry of a run is a uint32 that holds the row's number above two flag bits.
NEW_VALUE = 1  # the value differs from the previous entry's, so a prefix may end before it
SECOND_CLASS = 2  # the row's label, where there are two classes
ROW_SHIFT = 2
MAX_ROWS = 1 << 30
PADDING = 64  # spare entries at the end, for vectors to read; after X's runs they name row 0
MAX_INSERTION_SORT = 24  # insertion sort of so few keys is faster than a call of NumPy
# A column's sort keys that tie have equal values, or are now ordered by value, or are yet to be.
EQUAL, RESOLVED, UNRESOLVED = range(3)

GINI, ENTROPY, SQUARED_ERROR, POISSON, ABSOLUTE_ERROR = range(5)
PACKED_CLASSES = 16  # so many classes' counts in a segment of rows fit the bytes of two words
# A node's sums for a real target. It predicts CENTRE + SHIFT, kept apart so that no offset cancels.
CENTRE, SHIFT, POSITIVES, REAL_SUMS = range(4)
# Gains closer than this share of the node's loss tie, so that rounding does not pick the split.
TIE = 1e-12
MAX_ENUMERATED = 10  # all subsets of so few categories are tried, where no order holds the best

RUN = np.dtype(
    [
        ("start", "i8"),  # the position of its first entry
        ("length", "i4"),
        ("column", "i4"),  # a node's runs are ordered by column, the ascending one first
        ("descending", "?"),
        ("has_missing", "?"),
    ],
    align=True,
)

# Where the codes of a run lie in `RunIndex.words`. A row's code numbers its value along the run,
# from one up, and is zero if the run leaves the row out.
LOOKUP = np.dtype(
    [
        ("start", "i8"),
        ("slots", "i8"),  # in a hash table of (code, row); 0 if the codes lie in a panel
        ("shift", "i4"),  # the position of a code within its word of a panel
        ("bits", "i4"),  # the width of the greatest code
    ],
    align=True,
)
# A panel packs the codes of several runs into one cache line for each row. A small subtree then
# finds its rows' codes in the cache, whichever columns its nodes draw.
PANEL_WORDS = 16
# A node of n rows filters its rows out of a run of up to FILTER_RATIO * n + SHORT_RUN entries,
# which is faster than sorting them by their codes. So short runs need no codes.
FILTER_RATIO, SHORT_RUN = 8, 32
DIGIT_BITS = 11  # the widest digit of that radix sort, so that its counts stay in the L1 cache

# A node of a growing tree.
NODE_RECORD = np.dtype(
    [
        ("seed", "u8"),  # follows from the path to it, so the order of growth changes nothing
        ("weight", "f8"),
        ("loss", "f8"),  # weight times impurity, summed over the targets
        ("gain", "f8"),  # the loss that its split removes
        ("threshold", "f8"),  # NaN unless it was drawn at random
        ("lower", "f8"),  # the bounds that monotonic constraints put on its value
        ("upper", "f8"),
        ("start", "i4"),  # it owns `GrowthState.rows[start:stop]`
        ("stop", "i4"),
        ("middle", "i4"),  # where its right child's rows begin
        ("depth", "i4"),
        ("left_turns", "i4"),  # how many of its ancestors have the same `start`
        ("child", "i4"),  # the left one, with the right one behind it; 0 if there is none
        ("column", "i4"),
        ("last_row", "i4"),  # the last row of the split's prefix
        ("next_row", "i4"),  # the row after it; -1 if the common value or only NaN follows
        ("descending", "?"),
        ("missing_left", "?"),
        ("open", "?"),  # it may be split, and has not been searched
    ],
    align=True,
)

# A node of a fitted tree, laid out like scikit-learn's so that the two can share their memory.
NODE = np.dtype(
    [
        ("left_child", "i8"),
        ("right_child", "i8"),
        ("feature", "i8"),
        ("threshold", "f8"),
        ("impurity", "f8"),
        ("n_node_samples", "i8"),
        ("weighted_n_node_samples", "f8"),
        ("missing_go_to_left", "u1"),
    ],
    align=True,
)
LEAF, UNDEFINED = -1, -2  # a leaf's children, and its feature and threshold
# A node as ensembles walk it. Its right child lies behind its left one.
PACKED_NODE = np.dtype([("threshold", "f8"), ("feature", "u4"), ("child", "u4")], align=True)


# Numba compiles tuples of different lengths apart. It drops any branch that the length of such an
# argument rules out, or an argument's being None, so a fit compiles little that it does not run.
Columns = tuple[int, ...]  # `(n_targets,)`; empty for a lone target, whose loops then vanish
Scan = tuple[int, ...]  # its length, one of these, names the scan that finds a target's splits
TWO_CLASSES, TWO_WEIGHTS, CLASS_COUNTS, GINI_WEIGHTS, ENTROPY_WEIGHTS, MEANS, MEDIANS = range(7)


class TreeTarget(NamedTuple):
    """The target and weights that a tree is fitted to. Arrays that go unused are empty.

    `labels` and `y` hold all targets of one row, and then those of the next. A node has equally
    many sums for each target, and a label is the index of its class among all of these sums.
    """

    criterion: int
    scan: Scan  # entries carry SECOND_CLASS for that of TWO_CLASSES
    labels: Array  # int32
    y: Array
    weights: Array  # empty if all are one
    signed_weights: Array  # negative in the first class, for the scan of TWO_WEIGHTS
    xlogx: Array  # n log2 n for each count n, for unweighted entropy
    xlogx_steps: Array  # the differences of `xlogx`, for more than two classes
    small_labels: Array  # the labels as bytes, which stay in the cache, up to PACKED_CLASSES
    columns: Columns
    exact_sums: bool  # class weights add up without rounding, as counts do


class GrowthLimits(NamedTuple):
    """The conditions under which a node may be split, in the kernels' working units."""

    max_depth: int
    min_split: int  # rows
    min_leaf: int
    min_weight: float
    min_gain: float
    max_features: int
    n_features: int


class FeatureValues(NamedTuple):
    """A read-only view of X, whether it is dense or sparse."""

    data: Array  # floats or integers: a flat dense X, or what CSC stores
    row_step: int  # the strides of a dense X, in elements
    column_step: int
    indices: Array  # int32
    indptr: Array  # int64; empty if X is dense
    common: Array  # for each column; infinite if it has no common value


class GrowthState(NamedTuple):
    """The state of one growing tree. A split permutes the node's part of `entries` and `rows`."""

    entries: Array
    # The rows, as int32. The absolute error lists them once for each target, and sorts each node's
    # rows by that target.
    rows: Array
    target: TreeTarget
    limits: GrowthLimits
    values: FeatureValues | None  # given only for the random splitter
    monotonic: Array | None  # int8: how the value must move as each column rises


class Assembly(NamedTuple):
    """The arrays of a fitted tree, and what it takes to fill them from the grown nodes."""

    nodes: Array  # NODE
    value: Array  # shape (n_nodes, n_targets, n_classes or 1)
    gain: Array
    depth: Array  # int32
    firsts: Array  # int32, for each `start`: how many nodes have a lower one
    root_loss: float
    regression: bool
    constrained: bool
    exponents: tuple[int, int, int]  # the powers of two that scaled y, weights and impurity


class RunIndex(NamedTuple):
    """The runs of all of X's rows, and their codes. Growth only reads it, so trees may share it."""

    entries: Array
    runs: Array  # two for each column
    lookups: Array  # one for each run
    words: Array  # uint32


class FetchWorkspace(NamedTuple):
    """One task's memory for fetching runs. Each fetch restores `outside` and `moved`."""

    outside: Array  # uint8 ones, for each row of X
    moved: Array  # int32 zeros, for each column: how far a shuffle has moved it
    keys: Array  # int64, shape (2, rows of the node + PADDING)
    listed: Array  # the same shape, for sorting by values
    counts: Array  # int32, for each digit
    runs: Array  # the fetched runs: up to two for each column drawn


class CategoryWorkspace(NamedTuple):
    """One task's memory for ordering categories. A group is a category that occurs in the node."""

    n_categories: Array  # int32, for each column; 0 if it is numeric
    starts: Array  # int32, for each group and one more
    totals: Array  # shape (2 + groups, 2 + classes or real targets)
    keys: Array  # float64, shape (2, groups): what is sorted, and the groups in that order
    buffer: Array  # uint32, for each row of the node


class SplitWorkspace(NamedTuple):
    """One task's working memory. Nothing in it outlives the work on a node."""

    goes_right: Array  # uint8, for each row of X
    right_buffer: Array  # uint32, for each row of the node, and padding
    drawn: Array  # int32, two for each run
    classes: Array  # int32, shape (3, n_sums)
    class_sums: Array  # float64, shape (4, n_sums)
    # These four serve the absolute error alone.
    places: Array  # int32, shape (n_targets, rows of X): each row's rank by target within the node
    links: Array  # int32, shape (3, rows of the node + 1): a linked list and a queue of rows
    ordered: Array  # float64, shape (2 * n_targets, rows of the node): sorted targets and weights
    removals: Array  # float64, shape (4, rows of the node): losses and medians as rows are removed
    categories: CategoryWorkspace | None = None
