"""What the C4.5 kernels read and write."""

from typing import NamedTuple

import numpy as np

from fastml._typing import Array

MISSING = -1  # the code of a missing value; other codes number a column's values in order
PLACE_BITS = 32  # a sort key is a case's code above its place among the node's cases

# The best test on one column.
TEST = np.dtype(
    [
        ("gain", "f8"),  # bits for each unit of weight
        ("information", "f8"),  # the split information, with the missing cases as a branch
        ("branches", "i8"),  # 0 if the column offers no test
        ("low", "i8"),  # the codes on either side of a threshold
        ("high", "i8"),
    ],
    align=True,
)


class Cases(NamedTuple):
    """The rows that reach a node, with part of their weight if a tested value was missing."""

    rows: Array
    labels: Array  # int32
    weights: Array


class C45Tree(NamedTuple):
    """A fitted multiway tree. Node 0 is the root, and a node's children follow it, side by side.

    Attributes
    ----------
    feature : ndarray of shape (n_nodes,)
        The column that a node tests, or -1 in a leaf.
    threshold : ndarray of shape (n_nodes,)
        A value up to it goes to the first child, and others to the second. NaN at other tests.
    first_child, n_children : ndarray of shape (n_nodes,)
        The index of a node's first child, and the number of its children.
    category : ndarray of shape (n_nodes,)
        The value that leads to a node from a categorical test; siblings are in ascending order.
    class_weights : ndarray of shape (n_nodes, n_classes)
        The training cases that reach a node.
    share : ndarray of shape (n_nodes,)
        A node's part of its parent's weight, and so of a case whose tested value is unknown.
    n_features : int
        The number of columns that the tree was fitted on.
    """

    feature: Array
    threshold: Array
    first_child: Array
    n_children: Array
    category: Array
    class_weights: Array
    share: Array
    n_features: int
