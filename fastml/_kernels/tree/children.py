"""Give a split node's rows to its two children, and describe those."""

import numpy as np

from fastml._kernels.jit import inline
from fastml._kernels.splitmix import mix
from fastml._kernels.tree.describe import describe_node, first_listed, sum_children
from fastml._kernels.tree.draw import LEFT_SEED, RIGHT_SEED
from fastml._kernels.tree.scan import as_int64, count_targets
from fastml._layouts.tree import MEANS, MEDIANS, GrowthState
from fastml._typing import Array


@inline
def make_children(
    growth: GrowthState,
    nodes: Array,
    sums: Array,
    index: int,
    goes_right: Array,
    right_buffer: Array,
) -> None:
    """Fill in the children of node `index`, whose rows' sides are marked in `goes_right`."""
    node, middle, target = nodes[index], 0, growth.target
    child = as_int64(node.child)
    for k in range(count_targets(target) if len(target.scan) == MEDIANS else 1):
        first = first_listed(growth.rows, target, node, k)
        listed = growth.rows[first : first + node.stop - node.start]
        middle = node.start + _divide_rows(listed, goes_right, right_buffer)
    left, right = nodes[child], nodes[child + 1]
    left.start, left.stop, left.seed = node.start, middle, mix(node.seed, LEFT_SEED)
    right.start, right.stop, right.seed = middle, node.stop, mix(node.seed, RIGHT_SEED)
    node.middle, left.left_turns, right.left_turns = middle, node.left_turns + 1, 0
    if len(target.scan) < MEANS:
        sum_children(growth.rows, target, nodes, sums, index, child)
    for new in range(child, child + 2):
        nodes[new].depth = node.depth + 1
        nodes[new].lower, nodes[new].upper = node.lower, node.upper
        describe_node(growth.rows, target, target.scan, growth.limits, nodes[new], sums[new])


@inline
def _divide_rows(rows: Array, goes_right: Array, right_buffer: Array) -> int:
    """Move the rows that go left to the front, in their order, and return their number."""
    left = right = 0
    for row in rows:
        side = as_int64(goes_right[np.uint32(row)])
        rows[np.uint64(left)] = right_buffer[np.uint64(right)] = row
        left += 1 - side
        right += side
    for i in range(right):
        rows[np.uint64(left + i)] = right_buffer[i]
    return left
