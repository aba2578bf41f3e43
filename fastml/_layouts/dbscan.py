"""The clusters that DBSCAN has found so far."""

from typing import NamedTuple

from fastml._typing import Array

NOISE = -1
# Until clusters are numbered, each is known by its *leader*: its core point of the lowest row.
NO_LEADER = 2**31 - 1
MIXED, VACANT = -1, -2  # in place of a head: not known to be one cluster; without a core point


class Forest(NamedTuple):
    """Disjoint sets of the places of a tree, in int32. Threads share them.

    The *head* of a leaf or a node is a place in the one set that holds all its core points.
    """

    parents: Array  # never above the place itself; a root is its own parent
    leaf_heads: Array
    node_heads: Array
