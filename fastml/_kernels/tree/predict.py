"""Send rows down a fitted tree. Each step checks its node, so a damaged tree does no harm.

The nodes may lie in scikit-learn's memory, whose records have other fields between these. Only
the first four words are fixed: the two children, the feature and the threshold.
"""

from typing import Any

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import item, prefetch
from fastml._layouts.aligned import CACHE_LINE
from fastml._layouts.tree import LEAF
from fastml._typing import Array, Read, Write

INTERLEAVED_ROWS = 64  # so many rows descend together, so that their waits for memory overlap
INTERLEAVED_PATHS = 16  # more would mostly wait for the longest


@kernel
def find_leaves(
    nodes: Read,
    left_categories: Read,
    X: Read,
    row_step: int,
    column_step: int,
    width: int,
    whole_rows: bool,
    rows: Read,
    leaves: Write,
) -> bool:
    """Write the leaves of these rows of the flat X. Returns whether their paths are valid.

    A row that reaches its leaf hands its lane to the next, so none waits for a deeper one. A lane's
    node is prefetched a round before its step, and its value half a round before. With `whole_rows`
    all of a row is prefetched as it enters.
    """
    n_lanes = waiting = min(INTERLEAVED_ROWS, len(rows))
    lanes, words = np.zeros((3, INTERLEAVED_ROWS), np.int64), nodes.view(np.int64)
    node_words = nodes.itemsize // words.itemsize
    places, starts, reached = lanes[0], lanes[1], lanes[2]
    for lane in range(n_lanes):
        places[lane], starts[lane] = lane, rows[lane] * row_step
    while n_lanes:
        for lane in range(n_lanes - 1, -1, -1):
            own, opposite = np.uint64(lane), np.uint64(lane ^ INTERLEAVED_ROWS // 2)
            feature = nodes[np.uint64(reached[opposite])].feature
            prefetch(X, starts[opposite] + feature * column_step)
            index = reached[own]
            node = nodes[np.uint64(index)]
            if node.left_child != LEAF:
                if not has_feature(node, width):
                    return False
                value = np.float64(item(X, starts[own] + node.feature * column_step))
                right = goes_right(nodes, index, left_categories, value)
                # The compiler would turn a choice between the two fields into a branch.
                child = item(words, index * node_words + right)
                if not is_valid_child(index, child, len(nodes)):
                    return False
                reached[own] = child
                prefetch(nodes, child)
                continue
            leaves[np.uint64(places[own])] = index
            if waiting < len(rows):
                places[own], starts[own], reached[own] = waiting, item(rows, waiting) * row_step, 0
                waiting += 1
                for column in range(0, width * whole_rows, CACHE_LINE // X.itemsize):
                    prefetch(X, starts[own] + column)
            else:
                n_lanes -= 1
                for field in range(len(lanes)):
                    lanes[field, own] = lanes[field, n_lanes]
    return True


@kernel
def find_sparse_leaves(
    nodes: Read, data: Read, indices: Read, indptr: Read, width: int, rows: Read, leaves: Write
) -> bool:
    """Write the leaves of these rows of a CSR matrix. Returns whether their paths are valid."""
    dense = np.zeros(width)
    for place, row in enumerate(rows):
        for k in range(indptr[row], indptr[row + 1]):
            dense[np.uint64(item(indices, k))] = item(data, k)
        leaves[place] = _sparse_leaf(nodes, dense)
        if leaves[place] < 0:
            return False
        for k in range(indptr[row], indptr[row + 1]):
            dense[np.uint64(item(indices, k))] = 0
    return True


@kernel
def write_paths(nodes: Read, leaves: Read, bounds: Read, steps: Write) -> bool:
    """Write the path from the root to each leaf, between its bounds. Returns whether all fit.

    In preorder, a leaf lies below the later of two children unless it comes before that one.
    Several paths are interleaved, as each step waits for the one before.
    """
    for first in range(0, len(leaves), INTERLEAVED_PATHS):
        stop, longest = min(first + INTERLEAVED_PATHS, len(leaves)), 0
        for place in range(first, stop):
            steps[bounds[place]], longest = 0, max(longest, bounds[place + 1] - bounds[place])
        for depth in range(1, longest):
            for place in range(first, stop):
                at = item(bounds, place) + depth
                if at < item(bounds, place + 1):
                    index = item(steps, at - 1)
                    node = nodes[np.uint64(index)]
                    earlier = min(node.left_child, node.right_child)
                    later = max(node.left_child, node.right_child)
                    child = earlier + (later - earlier) * (later <= item(leaves, place))
                    if not is_valid_child(index, child, len(nodes)):
                        return False
                    steps[np.uint64(at)] = child
        for place in range(first, stop):
            if steps[bounds[place + 1] - 1] != leaves[place]:
                return False
    return True


@inline
def _sparse_leaf(nodes: Array, dense: Array) -> int:
    """Return the leaf of one row, or -1 if its path is damaged.

    Most values are zero, so a path mostly goes on to the next node. That step is a branch of its
    own, so that the processor can predict it and run ahead of the comparison.
    """
    index = 0
    while nodes[np.uint64(index)].left_child != LEAF:
        node = nodes[np.uint64(index)]
        if not has_feature(node, len(dense)):
            return -1
        left = item(dense, node.feature) <= node.threshold
        if left and node.left_child == index + 1 and index + 1 < len(nodes):
            index += 1
            continue
        child = node.left_child if left else node.right_child
        if not is_valid_child(index, child, len(nodes)):
            return -1
        index = child
    return index


@inline
def goes_right(nodes: Array, index: Any, left_categories: Array, value: float) -> Any:
    """Return the side to which a split sends a value.

    A split on categories has NaN as its threshold, and a bit for each category that goes left.
    """
    node = nodes[np.uint64(index)]
    if not (np.isnan(value) or np.isnan(node.threshold)):
        return value > node.threshold
    if np.isnan(node.threshold) and 0 <= value < 32 * left_categories.shape[1]:
        code = np.int64(value)
        return np.int64(item(left_categories, (index, code >> 5))) >> (code & 31) & 1 == 0
    return node.missing_go_to_left == 0


@inline
def has_feature(node: Any, width: int) -> Any:
    return np.uint64(node.feature) < np.uint64(width)


@inline
def is_valid_child(index: int, child: int, stop: int) -> Any:
    return (index < child) & (child < stop)
