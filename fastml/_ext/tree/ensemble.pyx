"""Send many rows down a batch of trees. See _kernels/tree/ensemble.py."""

from cython cimport floating
from libc.math cimport INFINITY, nextafterf
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fastml._ext.simd cimport not_inlined, prefetch
from fastml._ext.tree.layout cimport LEAF, address, value_t
from fastml._ext.tree.nodes cimport Node, Nodes, as_nodes, goes_right, has_feature, node_at

import numpy as np

from fastml._layouts.tree import PACKED_NODE

cdef extern from * nogil:
    bint unordered "__builtin_isunordered"(double, double)
    bint unlikely(bint)
    bint greater "__builtin_isgreater"(double, double)

cdef enum:
    ROW_BLOCK = 256
    STEPS = 6
    LOOKAHEAD = 32
    LINE_VALUES = 8

cdef union Threshold:  # chosen as an integer, since a choice of floats compiles to a branch
    double value
    uint64_t word

cdef struct PackedNode:
    Threshold threshold
    uint32_t feature, child


def find_leaves(
    nodes,
    const int64_t[::1] bounds,
    left_categories,
    const value_t[::1] X,
    int64_t row_step,
    int64_t column_step,
    int64_t width,
    int64_t first_row,
    uint32_t[:, ::1] leaves,
):
    cdef Nodes batch = as_nodes(nodes, left_categories)
    memory = np.empty(batch.count + 1, PACKED_NODE)
    cdef PackedNode* packed = <PackedNode*>address(memory)
    cdef uint32_t[::1] origins = np.empty(batch.count + 1, np.uint32)
    cdef uint32_t[::1] places = np.full(batch.count + 1, batch.count, np.uint32)
    cdef uint32_t[ROW_BLOCK] reached, rows
    cdef const value_t* values = &X[0] + first_row * row_step
    cdef int64_t tree, first, count, i
    with nogil:
        for tree in range(leaves.shape[0]):
            if not pack(
                batch, bounds[tree], bounds[tree + 1], width, packed, &origins[0], &places[0]
            ):
                with gil:
                    return False
        for first from 0 <= first < leaves.shape[1] by ROW_BLOCK:
            for tree in range(leaves.shape[0]):
                count = min(<int64_t>ROW_BLOCK, leaves.shape[1] - first)
                for i in range(count):
                    reached[i], rows[i] = bounds[tree], first + i
                while count:
                    descend(
                        &batch,
                        packed,
                        &origins[0],
                        values,
                        row_step,
                        column_step,
                        reached,
                        rows,
                        count,
                    )
                    count = drop_arrived(
                        packed, &origins[0], reached, rows, count, &leaves[tree, 0]
                    )
    return True


cdef not_inlined descend(
    const Nodes* batch,
    const PackedNode* packed,
    const uint32_t* origins,
    const value_t* X,
    int64_t row_step,
    int64_t column_step,
    uint32_t* reached,
    const uint32_t* rows,
    int64_t count,
) noexcept nogil:
    cdef const PackedNode* node
    cdef double value
    cdef const value_t* starts[ROW_BLOCK]
    cdef int64_t i, index, right
    for i in range(count):
        starts[i] = X + rows[i] * row_step
    for _ in range(STEPS):
        for i in range(count):
            node = packed + reached[i]
            value = starts[i][node.feature * column_step]
            right = greater(value, node.threshold.value)
            if unlikely(unordered(value, node.threshold.value)):
                index = origins[reached[i]]
                right = node_at(batch, index).left_child != LEAF and goes_right(batch, index, value)
            index = node.child + right
            reached[i] = index
            prefetch(packed + index)


cdef bint pack(
    Nodes batch,
    int64_t first,
    int64_t stop,
    int64_t width,
    PackedNode* packed,
    uint32_t* origins,
    uint32_t* places,
) noexcept nogil:
    cdef int64_t end = first + 1, n_placed = 0, spare = batch.count
    cdef int64_t index, place, left, right, is_split
    cdef const Node* node
    cdef Threshold infinite, own
    cdef bint valid
    places[first], infinite.value = first, INFINITY
    for index in range(first, stop):
        prefetch(node_at(&batch, index + LOOKAHEAD))
        node, place = node_at(&batch, index), places[index]
        if unlikely(place == spare):
            continue
        left, right = first + node.left_child, first + node.right_child
        is_split = node.left_child != LEAF
        valid = (index < min(left, right)) & (max(left, right) < stop) & (end + 2 <= stop)
        if is_split > (valid & has_feature(node, width)):
            return False
        own.value = node.threshold
        packed[place].threshold.word = own.word & -is_split | infinite.word & is_split - 1
        packed[place].feature = node.feature & -is_split
        packed[place].child = place + (end - place & -is_split)
        origins[place] = index
        places[spare + (left - spare & -is_split)] = end
        places[spare + (right - spare & -is_split)] = end + 1
        end, n_placed = end + 2 * is_split, n_placed + 1
    return n_placed == end - first


cdef inline int64_t drop_arrived(
    const PackedNode* packed,
    const uint32_t* origins,
    uint32_t* reached,
    uint32_t* rows,
    int64_t count,
    uint32_t* leaves,
) noexcept nogil:
    cdef int64_t kept = 0, i
    cdef uint32_t place, row
    for i in range(count):
        place, row = reached[i], rows[i]
        leaves[row] = origins[place]
        reached[kept], rows[kept] = place, row
        kept += packed[place].child != place
    return kept


def scan_leaves(
    nodes, const int64_t[::1] bounds, const floating[:, ::1] columns, uint32_t[:, ::1] leaves
):
    cdef Nodes batch = as_nodes(nodes, None)
    cdef int64_t n = columns.shape[1], tree, first, n_nodes, index, left, right, i
    cdef uint8_t[::1] memory = np.empty(n, np.uint8)
    cdef uint8_t* reached = &memory[0]
    cdef uint32_t* line
    cdef const Node* node
    cdef floating threshold
    with nogil:
        for tree in range(leaves.shape[0]):
            first, n_nodes, line = bounds[tree], bounds[tree + 1] - bounds[tree], &leaves[tree, 0]
            for i in range(n):
                reached[i] = 0
            for index in range(n_nodes):
                node = node_at(&batch, first + index)
                left, right = node.left_child, node.right_child
                if left == LEAF:
                    continue
                if not (
                    index < min(left, right)
                    and max(left, right) < n_nodes
                    and has_feature(node, columns.shape[0])
                ):
                    with gil:
                        return False
                threshold = <floating>node.threshold
                if threshold > node.threshold:
                    threshold = nextafterf(<float>threshold, -INFINITY)
                move_rows(
                    &columns[node.feature, 0],
                    threshold,
                    (<const uint8_t*>node)[batch.missing_offset],
                    index,
                    left,
                    right,
                    reached,
                    n,
                )
            for i in range(n):
                line[i] = <uint32_t>first + reached[i]
    return True


cdef not_inlined move_rows(
    const floating* values,
    floating threshold,
    bint missing_left,
    uint8_t own,
    uint8_t left,
    uint8_t right,
    uint8_t* reached,
    int64_t n,
) noexcept nogil:
    cdef int64_t i
    cdef uint8_t child
    if missing_left:
        for i in range(n):
            child = right if values[i] > threshold else left
            reached[i] = reached[i] ^ (own ^ child) & -<uint8_t>(reached[i] == own)
    else:
        for i in range(n):
            child = left if values[i] <= threshold else right
            reached[i] = reached[i] ^ (own ^ child) & -<uint8_t>(reached[i] == own)


def add_values(
    const double[:, ::1] values, const uint32_t[:, ::1] leaves, int64_t first, double[:, ::1] sums
):
    cdef int64_t n = sums.shape[0], width = sums.shape[1], tree, i, c
    cdef const uint32_t* line
    cdef const double* table = &values[0, 0]
    cdef double* out = &sums[0, 0]
    with nogil:
        for tree in range(leaves.shape[0]):
            line = &leaves[tree, first]
            if width == 1:
                for i in range(n):
                    out[i] += table[line[i]]
                continue
            for i in range(n):
                for c from 0 <= c < width by LINE_VALUES:
                    prefetch(table + line[min(i + LOOKAHEAD, n - 1)] * width + c)
                for c in range(width):
                    out[i * width + c] += table[line[i] * width + c]
