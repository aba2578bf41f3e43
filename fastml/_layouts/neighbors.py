"""A k-d tree, a search through it, and an index of sparse rows, as kernels see them.

The rows are put in an order in which each aligned run of 2^k places is a cell of the tree. LEAF
places make a leaf, and LEAF leaves a group. So the bits of one word can name a set of a leaf's
rows, or a set of a group's leaves; each is then a *lane*. Above the groups the tree is a binary
heap: node 1 is the root, and the second half of the nodes are the groups.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml._layouts.sparse import Compressed
from fastml._typing import Array

LEAF = 32  # two of the widest vectors; smaller leaves prune better but cost more to find
GROUP = LEAF * LEAF
ROW_SHIFT = 31
ROW_BITS = 2**ROW_SHIFT - 1  # the part of a sorting key that holds its row
LONG_ROW = 16  # columns from which a row is measured with vectors: two of the widest
SHORT_HEAP = 32  # one no longer is kept in descending order, which mispredicts fewer branches
STRIP = 12  # rows that a product scores at once, with the most registers
SUMMED_COLUMNS = 256  # that a product sums apart, so that its rounding hardly grows with more
STRETCH = 16  # columns between two looks at whether a whole tile is already too far


def constants(*values: object) -> list[Any]:
    """As NumPy's scalars: Numba compiles a function anew for each Python constant it is passed."""
    return list(np.array(values))


MANHATTAN, EUCLIDEAN, CHEBYSHEV = constants(0, 1, 2)  # the norms in which float32 can screen

# The blocks of `Search.scratch`. A box is a block of lowest corners and the block after it.
LEAF_BOXES, GROUP_BOX, LEAF_ROWS, SCRATCH_BLOCKS = constants(0, 2, 4, 5)


class Points(NamedTuple):
    """The caller's own values, flat. One of the two arrays is empty, so one compilation serves
    both types; and the steps let it serve both orders.
    """

    narrow: Array  # float32
    wide: Array  # float64
    lengths: Array  # what each row is divided by; empty for nothing
    width: int
    row_step: int
    column_step: int


class Tree(NamedTuple):
    """`tiles` and `boxes` are float32, in units of `unit` and relative to their group's origin."""

    points: Points
    order: Array  # the row in each place
    tiles: Array  # (leaves, d, LEAF): the rows of each leaf, transposed
    boxes: Array  # (2 groups, d, LEAF): the lowest, then the highest corners of a group's leaves
    magnitudes: Array  # (groups, LEAF): no row of the leaf has a larger 1-norm in `tiles`
    uniform: Array  # for each leaf, whether its rows are all the same
    origins: Array  # (groups, d)
    bounds: Array  # (nodes, 2, d): the exact box of each node
    unit: float  # about the distances of interest, so that float32 holds their squares


class Norm(NamedTuple):
    """A ball of the p-norm, and a norm to screen it: least * p-norm <= screen <= most * p-norm."""

    p: float
    unit: float  # of the decisions in float64; it keeps the power of the radius in range
    radius: float  # in that unit
    screen: int
    least: float
    most: float


CURSOR = np.dtype(
    [
        ("home", "i8"),  # the group of queries in hand
        ("stop", "i8"),  # the leaf of queries at which the search ends
        ("start", "i8"),  # and the one at which it began
        ("step", "i8"),  # the walk has come to the group `home ^ step`
        ("level", "i8"),  # and looks at its ancestor so many levels up
        ("node", "i8"),  # the node found last, or 0
        ("leaves", "i8"),  # the leaves of `home` that have yet to meet that node
        ("leaf", "i8"),  # the leaf of queries in hand
        ("others", "i8"),  # the leaves of the node that `leaf` has yet to meet
        ("other", "i8"),  # the one that it meets now
        ("work", "i8"),  # how much more may be done before the search pauses
        ("shift", "f8"),  # the 1-norm of the move from the origin of `home` to that of the node
        ("inner", "f4"),  # a screened distance up to this is surely within the radius
        ("outer", "f4"),  # and one above this is surely not
    ]
)


class Search(NamedTuple):
    """One thread's search of `tree` for the neighbours of some leaves of `queries`."""

    tree: Tree
    queries: Tree
    norm: Norm
    radii: Array  # one for each leaf of queries, in the trees' unit
    cursor: Array  # one CURSOR
    scratch: Array  # (SCRATCH_BLOCKS, d, LEAF), relative to the origin of the node in hand
    screened: Array  # (LEAF, LEAF): distances from `leaf` to `other`; squared if Euclidean


class Heaps(NamedTuple):
    """For each of some queries, a max-heap of its k nearest rows so far, by (distance, row)."""

    distances: Array  # (queries, k); infinite where a slot is vacant
    rows: Array  # (queries, k); ROW_BITS where a slot is vacant


class Narrowed(NamedTuple):
    """Rows as float32 offsets from an origin. A *stray* is one that float32 cannot square."""

    offsets: Array  # (rows, d or more)
    sizes: Array  # the sum of each row's squares; NaN for a stray, so that no score rules it out


class SparseRows(NamedTuple):
    """Compressed rows. `values` has a row step of 0, so an entry's number serves as its column."""

    values: Points
    indices: Array  # int32
    indptr: Array
    width: int


class SparseIndex(NamedTuple):
    """A sparse table, ready to be scored against in the p-norm."""

    rows: SparseRows
    columns: Compressed  # the same values in float64, divided by `unit`; with int32 indices
    own_scores: Array  # each row's score against zeros; all 0 if p is infinite
    longest: int  # the most values in a row
    p: float
    unit: float
