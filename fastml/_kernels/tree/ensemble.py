"""Send many rows down a batch of trees, whose nodes are first packed into 16 bytes each.

Packed siblings are neighbours, so a step is `child + (value > threshold)`, without a branch. A leaf
is its own child. The rows of a block take each step together, so no step waits for the one before.

Trees of up to 255 nodes take another way: each split is tested on all rows, as a loop of vectors.
"""

import numpy as np

from fastml._kernels.jit import inline, kernel
from fastml._kernels.simd import item, prefetch
from fastml._kernels.tree.predict import goes_right, has_feature, is_valid_child
from fastml._layouts.aligned import CACHE_LINE
from fastml._layouts.tree import LEAF, PACKED_NODE
from fastml._typing import Array, Read, Write

ROW_BLOCK = 256
STEPS = 6  # that a block takes before it drops the rows that have reached their leaves
LOOKAHEAD = 32  # rows that are added while a leaf's values arrive from memory
LINE_VALUES = CACHE_LINE // 8


@kernel
def find_leaves(
    nodes: Read,
    bounds: Read,
    left_categories: Read,
    X: Read,
    row_step: int,
    column_step: int,
    width: int,
    first_row: int,
    leaves: Write,
) -> bool:
    """Write the leaves of the flat X's rows from `first_row` on, with a line for each tree.

    Tree t has the nodes from `bounds[t]` to `bounds[t + 1]`, and its leaves are written as indices
    into all of `nodes`. Returns whether the trees are valid.
    """
    packed, origins = np.empty(len(nodes) + 1, PACKED_NODE), np.empty(len(nodes) + 1, np.uint32)
    places = np.full(len(nodes) + 1, len(nodes), np.uint32)
    for tree in range(len(leaves)):
        if not _pack(nodes, bounds[tree], bounds[tree + 1], width, packed, origins, places):
            return False
    reached, rows = np.empty(ROW_BLOCK, np.uint32), np.empty(ROW_BLOCK, np.uint32)
    for first in range(0, leaves.shape[1], ROW_BLOCK):
        for tree in range(len(leaves)):
            count = min(ROW_BLOCK, leaves.shape[1] - first)
            for i in range(count):
                reached[i], rows[i] = bounds[tree], first + i
            while count:
                for _ in range(STEPS):
                    for i in range(count):
                        node = packed[item(reached, i)]
                        start = (first_row + np.int64(item(rows, i))) * row_step
                        value = np.float64(item(X, start + np.int64(node.feature) * column_step))
                        right = value > node.threshold
                        if np.isnan(value) | np.isnan(node.threshold):
                            index = np.int64(item(origins, item(reached, i)))
                            is_split = nodes[index].left_child != LEAF
                            right = is_split and goes_right(nodes, index, left_categories, value)
                        reached[np.uint64(i)] = node.child + right
                        prefetch(packed, node.child + right)
                count = _drop_arrived(packed, origins, reached, rows, count, leaves[tree])
    return True


@inline
def _pack(
    nodes: Array, first: int, stop: int, width: int, packed: Array, origins: Array, places: Array
) -> bool:
    """Pack one tree in a single pass, and return whether it is valid.

    `places` gets each node's index in `packed`, and `origins` the reverse. Their spare last entries
    take what a leaf writes for its children.
    """
    places[first], end, n_placed, spare = first, first + 1, 0, len(nodes)
    for index in range(first, stop):
        place = np.int64(item(places, index))
        if place == spare:  # an edit has cut it off; without this branch each node would wait
            continue
        node, own = nodes[np.uint64(index)], packed[np.uint64(place)]
        left, right = first + node.left_child, first + node.right_child
        is_split = node.left_child != LEAF
        valid = is_valid_child(index, left, stop) & is_valid_child(index, right, stop)
        if is_split & ~(valid & has_feature(node, width) & (end + 2 <= stop)):
            return False
        own.threshold = node.threshold if is_split else np.inf
        own.feature, own.child = node.feature * is_split, place + (end - place) * is_split
        origins[np.uint64(place)] = index
        places[np.uint64(spare + (left - spare) * is_split)] = end
        places[np.uint64(spare + (right - spare) * is_split)] = end + 1
        end, n_placed = end + 2 * is_split, n_placed + 1
    return n_placed == end - first  # or a node has two parents


@inline
def _drop_arrived(
    packed: Array, origins: Array, reached: Array, rows: Array, count: int, leaves: Array
) -> int:
    """Write each row's node to `leaves`. Keep the rows that are not in a leaf, and count them."""
    kept = 0
    for i in range(count):
        place, row = item(reached, i), item(rows, i)
        leaves[row] = origins[place]
        reached[np.uint64(kept)], rows[np.uint64(kept)] = place, row
        kept += packed[place].child != place
    return kept


@kernel
def scan_leaves(nodes: Read, bounds: Read, columns: Read, leaves: Write) -> bool:
    """Do as `find_leaves` does, for small trees without categories, from a transposed table.

    A parent comes before its children, so one pass over the nodes moves each row to its leaf.
    """
    reached, rounded = np.empty(columns.shape[1], np.uint8), np.empty(2, columns.dtype)
    rounded[1] = -np.inf
    for tree in range(len(leaves)):
        first, n_nodes = bounds[tree], bounds[tree + 1] - bounds[tree]
        reached[:] = 0
        for index in range(n_nodes):
            node = nodes[first + index]
            left, right = node.left_child, node.right_child
            if left == LEAF:
                continue
            valid = is_valid_child(index, left, n_nodes) & is_valid_child(index, right, n_nodes)
            if not valid & has_feature(node, len(columns)):
                return False
            rounded[0] = node.threshold
            if rounded[0] > node.threshold:
                rounded[0] = np.nextafter(rounded[0], rounded[1])
            values, threshold = columns[node.feature], rounded[0]
            own, to_left, to_right = np.uint8(index), np.uint8(left), np.uint8(right)
            if node.missing_go_to_left:
                for i in range(len(reached)):
                    child = to_right if values[i] > threshold else to_left
                    reached[i] = child if reached[i] == own else reached[i]
            else:
                for i in range(len(reached)):
                    child = to_left if values[i] <= threshold else to_right
                    reached[i] = child if reached[i] == own else reached[i]
        for i in range(len(reached)):
            leaves[tree, i] = first + reached[i]
    return True


@kernel
def add_values(values: Read, leaves: Read, first: int, sums: Write) -> None:
    """Add the values of the rows' leaves to `sums`, tree by tree, from row `first` of `leaves`."""
    for tree in range(len(leaves)):
        line = leaves[tree]
        if sums.shape[1] == 1:
            for i in range(len(sums)):
                sums[i, 0] += item(values, (item(line, first + i), 0))
            continue
        for i in range(len(sums)):
            for c in range(0, sums.shape[1], LINE_VALUES):
                prefetch(values, (item(line, min(first + i + LOOKAHEAD, len(line) - 1)), c))
            for c in range(sums.shape[1]):
                sums[i, c] += item(values, (item(line, first + i), c))
