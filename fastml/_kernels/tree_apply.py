"""Send rows down a fitted tree. Each step checks its node, so a damaged tree does no harm."""

from typing import Any

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import item
from fastml._layouts.tree import LEAF
from fastml._typing import Array, Read, Write

ABREAST = 16  # rows that descend together, so that their waits for memory overlap


@kernel
def find_leaves(
    nodes: Read, X: Read, first: int, row_step: int, column_step: int, width: int, leaves: Write
) -> bool:
    """Write the leaves of the flat X's rows from `first` on. Returns whether the tree is sound."""
    for band in range(0, len(leaves), ABREAST):
        reached, moving = leaves[band : band + ABREAST], True
        reached[:] = 0
        while moving:
            moving = False
            for i in range(len(reached)):
                index = np.uint64(reached[i])
                node = nodes[index]
                if node.left_child != LEAF:
                    if not _sound(nodes, reached[i], width):
                        return False
                    value = item(X, (first + band + i) * row_step + node.feature * column_step)
                    reached[i], moving = _child(node, value), True
    return True


@kernel
def find_sparse_leaves(
    nodes: Read, data: Read, indices: Read, indptr: Read, width: int, leaves: Write
) -> bool:
    """As `find_leaves`, for compressed rows."""
    dense = np.zeros(width)
    for i in range(len(leaves)):
        for k in range(indptr[i], indptr[i + 1]):
            dense[indices[k]] = data[k]
        index = 0
        while nodes[index].left_child != LEAF:
            if not _sound(nodes, index, width):
                return False
            index = _child(nodes[index], dense[nodes[index].feature])
        leaves[i] = index
        for k in range(indptr[i], indptr[i + 1]):
            dense[indices[k]] = 0
    return True


@inline
def _sound(nodes: Array, index: int, width: int) -> Any:
    node = nodes[np.uint64(index)]
    left, right = node.left_child, node.right_child
    onwards = (index < min(left, right)) & (max(left, right) < len(nodes))
    return onwards & (np.uint64(node.feature) < np.uint64(width))


@inline
def _child(node: Any, value: float) -> Any:
    left = (value <= node.threshold) | (np.isnan(value) & (node.missing_go_to_left != 0))
    return node.right_child + left * (node.left_child - node.right_child)
