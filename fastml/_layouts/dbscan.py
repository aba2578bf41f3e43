"""The union-find structure and the markers that DBSCAN's kernels share with its solver."""

from typing import NamedTuple

from fastml._typing import Array

NOISE = -1
# Until clusters are numbered, the *id* of each is the row of its first core point.
UNASSIGNED = 2**31 - 1  # the id of a row that belongs to no cluster so far
MIXED = -1  # in place of a root: the cell's core points are not known to be in one set
NO_CORE = -2  # in place of a root: the cell has no core point
TASK_ROWS = 1 << 16  # the rows of one task between the searches; a multiple of a tree's LEAF


class UnionFind(NamedTuple):
    """Disjoint sets of the positions of a k-d tree, in int32 arrays that threads share.

    Once all the core points of a leaf or a node are in one set, `leaf_roots` or `node_roots` caches
    that set's root. Later unions can make it an inner member, so its root is looked up again.
    """

    parents: Array  # never above the position itself; a root is its own parent
    leaf_roots: Array
    node_roots: Array
