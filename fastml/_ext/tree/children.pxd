# Give a split node's rows to its two children. See _kernels/tree/children.py.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from fastml._ext.splitmix cimport mix
from fastml._ext.tree.describe cimport describe_node, first_listed, sum_children
from fastml._ext.tree.draw cimport LEFT_SEED, RIGHT_SEED
from fastml._ext.tree.layout cimport MEANS, MEDIANS, GrowthState, NodeRecord, TreeTarget


cdef inline void make_children(
    const GrowthState* growth,
    NodeRecord* nodes,
    double* sums,
    int64_t index,
    const uint8_t* goes_right,
    uint32_t* right_buffer,
) noexcept nogil:
    cdef NodeRecord* node = &nodes[index]
    cdef const TreeTarget* target = &growth.target
    cdef int64_t child = node.child, n_sums = target.n_sums, middle = 0, k, new
    cdef int32_t* rows
    for k in range(target.n_targets if target.scan == MEDIANS else 1):
        rows = growth.rows + first_listed(growth.n_listed, target, node, k)
        middle = node.start + divide_rows(rows, node.stop - node.start, goes_right, right_buffer)
    cdef NodeRecord* left = &nodes[child]
    cdef NodeRecord* right = &nodes[child + 1]
    left.start, left.stop, left.seed = node.start, middle, mix(node.seed, LEFT_SEED)
    right.start, right.stop, right.seed = middle, node.stop, mix(node.seed, RIGHT_SEED)
    node.middle, left.left_turns, right.left_turns = middle, node.left_turns + 1, 0
    if target.scan < MEANS:
        sum_children(growth.rows, target, nodes, sums, index, child)
    for new in range(child, child + 2):
        nodes[new].depth = node.depth + 1
        nodes[new].lower, nodes[new].upper = node.lower, node.upper
        describe_node(
            growth.rows, growth.n_listed, target, &growth.limits, &nodes[new], sums + new * n_sums
        )


cdef inline int64_t divide_rows(
    int32_t* rows, int64_t n, const uint8_t* goes_right, uint32_t* right_buffer
) noexcept nogil:
    cdef int64_t left = 0, right = 0, i, row, side
    for i in range(n):
        row = rows[i]
        side = goes_right[row]
        rows[left], right_buffer[right] = row, row
        left += 1 - side
        right += side
    for i in range(right):
        rows[left + i] = right_buffer[i]
    return left
