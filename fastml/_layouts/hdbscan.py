"""The records that the kernels of HDBSCAN take.

The *weight* of an edge is the largest of its length and the core distances of its two rows. Edges
are ranked by weight, then by length, then by their lower row and then by their higher row.
"""

from typing import NamedTuple

import numpy as np

from fastml._typing import Array

NOISE, INFINITE, MISSING = -1, -2, -3  # the labels of rows that are in no cluster
MIXED = -1  # the component of a cell whose rows are in several
NO_PARTNER = -1
IN_CLUSTER = -1.0  # the density of a node that has not left its cluster

# A merge of the single-linkage tree, as scikit-learn stores it. The n rows are the first nodes, and
# merge i makes the node n + i.
MERGE = np.dtype(
    [("left_node", "i8"), ("right_node", "i8"), ("value", "f8"), ("cluster_size", "i8")]
)


class DistanceLists(NamedTuple):
    """For each of some queries, a radius that holds k rows, and the distances below it so far."""

    values: Array  # (queries, capacity), in no order; there is always room for a leaf
    counts: Array
    radii: Array
    k: int


class BestEdges(NamedTuple):
    """For each row, the first-ranked edge that is known so far."""

    weights: Array
    lengths: Array
    partners: Array  # the row at its other end, or NO_PARTNER


class Components(NamedTuple):
    """The forest of Boruvka's algorithm. Rows are named by their positions in a k-d tree."""

    cores: Array  # padded to whole groups, as `of_rows` is
    of_rows: Array  # int32, and so are the next two
    of_leaves: Array
    of_nodes: Array
    # Each component has an edge to another that weighs no more than its bound. A negative bound
    # keeps a component from searching.
    bounds: Array
    edges: BestEdges  # to other components


class CondensedTree(NamedTuple):
    """The clusters of a single-linkage tree. A *density* is the inverse of a distance.

    Cluster 0 is the root. The others are numbered in pairs, as a breadth-first walk finds them.
    """

    owners: Array  # for each node, the cluster that it is in, or that it left
    exits: Array  # for each node, the density at which it left, or IN_CLUSTER
    parents: Array  # for each cluster
    births: Array  # for each cluster, the density at which it split from its parent
    sizes: Array  # for each cluster, its rows at that density
