"""The records that the neighbour kernels take: a k-d tree, a search of it, and a sparse index.

The rows are ordered so that each aligned run of 2^k *positions* is a cell of the tree. LEAF
positions make a leaf, and LEAF leaves make a *group*. The bits of one word can therefore name a set
of a leaf's rows, or a set of a group's leaves; each bit is called a *lane*. Above the groups the
tree is stored as a binary heap: node 1 is the root, and the second half of the nodes are the
groups.

To *screen* a pair of rows is to compute their distance in float32, with a bound on its rounding
error. Only the pairs that this bound leaves uncertain are computed again in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml._layouts.aligned import aligned_empty
from fastml._layouts.sparse import Compressed
from fastml._typing import Array

# Rows in a leaf: two of the widest vectors. Smaller leaves prune better but cost more to find.
LEAF = 32
GROUP = LEAF * LEAF
ROW_SHIFT = 31
ROW_BITS = 2**ROW_SHIFT - 1  # the part of a sorting key that holds its row
LONG_ROW = 16  # rows of this many columns or more are measured with vector instructions
# A heap of at most this size is kept as a descending list, which mispredicts fewer branches.
SHORT_HEAP = 32
STRIP = 12  # the rows that the matrix multiplication scores at once, on the widest processors
# A dot product is summed in blocks of this many columns, so that its rounding error hardly grows
# with more.
SUMMED_COLUMNS = 256
CHECK_EVERY = 16  # the columns between two checks of whether a whole tile is already too far


def constants(*values: object) -> list[Any]:
    """Return the values as NumPy scalars.

    Numba would compile a function anew for each Python constant that it is passed.
    """
    return list(np.array(values))


MANHATTAN, EUCLIDEAN, CHEBYSHEV = constants(0, 1, 2)  # the norms in which float32 can screen

# The blocks of `Search.scratch`. A box is a block of lowest corners and the block after it.
LEAF_BOXES, GROUP_BOX, LEAF_ROWS, SCRATCH_BLOCKS = constants(0, 2, 4, 5)


class Points(NamedTuple):
    """A flat view of the caller's dense rows.

    One of the two arrays of values is empty, so that one compilation serves both dtypes. The steps
    let it serve both C and Fortran order.
    """

    values32: Array  # empty if the rows are float64
    values64: Array  # empty if the rows are float32
    lengths: Array  # the divisor of each row; empty if the rows are not normalised
    width: int
    row_step: int
    column_step: int


class KDTree(NamedTuple):
    """A k-d tree over some rows of `points`.

    `tiles` and `boxes` are float32, in units of `unit` and relative to their group's origin.
    """

    points: Points
    order: Array  # the row at each position
    tiles: Array  # (leaves, d, LEAF): the rows of each leaf, transposed
    boxes: Array  # (2 groups, d, LEAF): the lowest, then the highest corners of a group's leaves
    magnitudes: Array  # (groups, LEAF): a bound on the 1-norms of each leaf's rows in `tiles`
    uniform: Array  # for each leaf, whether its rows are all the same
    origins: Array  # (groups, d)
    bounds: Array  # (nodes, 2, d): the exact box of each node
    unit: float  # about the distances of interest, so that float32 holds their squares


def empty_blocks(count: int, lines: int) -> Array:
    """Allocate an aligned float32 array of shape (count, lines, LEAF)."""
    return aligned_empty(count * lines, LEAF // 2).view(np.float32).reshape(count, lines, LEAF)


def padded_length(tree: KDTree) -> int:
    """Return the number of positions in the tree, with the last group counted as full."""
    return len(tree.origins) * GROUP


def as_lanes(tree: KDTree, chosen: Array) -> Array:
    """Pack a mask over the tree's positions into one word of lanes for each leaf."""
    packed = np.packbits(chosen[: len(tree.order)], bitorder="little")
    words = np.zeros(padded_length(tree) // LEAF, "<u4")
    words.view(np.uint8)[: len(packed)] = packed
    return words.astype(np.int64)


def all_lanes(tree: KDTree) -> Array:
    """Return, for each leaf, the lanes that hold a row."""
    lanes, (whole, rest) = (
        np.zeros(padded_length(tree) // LEAF, np.int64),
        divmod(len(tree.order), LEAF),
    )
    lanes[:whole], lanes[whole : whole + 1] = 2**LEAF - 1, 2**rest - 1
    return lanes


def scan_work(tree: KDTree) -> int:
    """Return the work of one query that prunes nothing."""
    return len(tree.tiles) * int(tree.tiles.shape[1] + CHECK_EVERY)


class Norm(NamedTuple):
    """A ball of the p-norm, and the norm in which float32 screens it.

    For any vector, min_ratio * p-norm <= screening norm <= max_ratio * p-norm.
    """

    p: float
    unit: float  # float64 decisions are made in this unit, which keeps radius^p in range
    radius: float  # in units of `unit`
    screen: int  # MANHATTAN, EUCLIDEAN or CHEBYSHEV
    min_ratio: float
    max_ratio: float


# The state of a dual-tree traversal, which lets it pause and resume.
CURSOR = np.dtype(
    [
        ("query_group", "i8"),  # the current group of queries
        ("stop", "i8"),  # the leaf of queries at which the search ends
        ("start", "i8"),  # the leaf of queries at which it began
        ("step", "i8"),  # the traversal has reached the group `query_group ^ step`
        ("level", "i8"),  # it is at that group's ancestor this many levels up
        ("node", "i8"),  # the current node of the tree, or 0
        ("leaves", "i8"),  # the leaves of `query_group` yet to be compared with that node
        ("leaf", "i8"),  # the current leaf of queries
        ("others", "i8"),  # the leaves of the node yet to be compared with `leaf`
        ("other", "i8"),  # the current leaf of the tree
        ("work", "i8"),  # how much more may be done before the search pauses
        ("shift", "f8"),  # the 1-norm of the offset between the two groups' origins
        ("inner", "f4"),  # a screened distance up to this is surely within the radius
        ("outer", "f4"),  # a screened distance above this is surely outside it
    ]
)


class Search(NamedTuple):
    """One thread's search of `tree` for the neighbours of some leaves of `queries`."""

    tree: KDTree
    queries: KDTree
    norm: Norm
    radii: Array  # one for each leaf of queries, in the trees' unit
    cursor: Array  # one CURSOR
    scratch: Array  # (SCRATCH_BLOCKS, d, LEAF), relative to the origin of the current node
    screened: Array  # (LEAF, LEAF): distances from `leaf` to `other`; squared if Euclidean


class Heaps(NamedTuple):
    """For each of some queries, a max-heap of its k nearest rows so far, by (distance, row)."""

    distances: Array  # (queries, k); infinite where a slot is vacant
    rows: Array  # (queries, k); ROW_BITS where a slot is vacant


class Float32Rows(NamedTuple):
    """Rows as scaled float32 offsets from an origin."""

    offsets: Array  # (rows, d or more)
    # A row whose squares could overflow float32 has NaN here, so that no score rules it out.
    sq_norms: Array


class SparsePoints(NamedTuple):
    """CSR rows. `values` has a row step of 0, so an entry's number serves as its column."""

    values: Points
    indices: Array  # int32
    indptr: Array
    width: int


class SparseIndex(NamedTuple):
    """An inverted index of sparse rows, for distances in the p-norm."""

    rows: SparsePoints
    columns: Compressed  # the same values in float64, divided by `unit`; with int32 indices
    own_scores: Array  # each row's score against zeros; all 0 if p is infinite
    longest: int  # the largest number of entries in a row
    p: float
    unit: float
