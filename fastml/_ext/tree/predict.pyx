"""Send rows down a fitted tree. See _kernels/tree/predict.py."""

from cython cimport floating
from libc.stdint cimport int32_t, int64_t

from fastml._ext.simd cimport prefetch
from fastml._ext.tree.layout cimport LEAF, value_t
from fastml._ext.tree.nodes cimport Node, Nodes, as_nodes, goes_right, has_feature, node_at

import numpy as np

cdef enum:
    INTERLEAVED_ROWS = 64
    INTERLEAVED_PATHS = 16
    CACHE_LINE = 64

ctypedef fused index_t:
    int32_t
    int64_t


def find_leaves(
    nodes,
    left_categories,
    const value_t[::1] X,
    int64_t row_step,
    int64_t column_step,
    int64_t width,
    bint whole_rows,
    const int64_t[::1] rows,
    int64_t[::1] leaves,
):
    cdef Nodes tree = as_nodes(nodes, left_categories)
    cdef const Node* node
    cdef int64_t n_lanes = min(<int64_t>INTERLEAVED_ROWS, rows.shape[0])
    cdef const value_t* values = &X[0]
    cdef int64_t waiting = n_lanes, lane, opposite, index, right, child, column
    cdef int64_t line = CACHE_LINE // sizeof(value_t)
    cdef int64_t[INTERLEAVED_ROWS] places, starts, reached
    cdef double value
    with nogil:
        for lane in range(INTERLEAVED_ROWS):
            places[lane], reached[lane] = lane, 0
            starts[lane] = rows[lane] * row_step if lane < n_lanes else 0
        while n_lanes:
            for lane in range(n_lanes - 1, -1, -1):
                opposite = lane ^ INTERLEAVED_ROWS // 2
                column = node_at(&tree, reached[opposite]).feature
                prefetch(values + starts[opposite] + column * column_step)
                index = reached[lane]
                node = node_at(&tree, index)
                if node.left_child != LEAF:
                    if not has_feature(node, width):
                        with gil:
                            return False
                    value = values[starts[lane] + node.feature * column_step]
                    right = goes_right(&tree, index, value)
                    child = (<const int64_t*>node)[right]
                    if not index < child < tree.count:
                        with gil:
                            return False
                    reached[lane] = child
                    prefetch(node_at(&tree, child))
                    continue
                leaves[places[lane]] = index
                if waiting < rows.shape[0]:
                    places[lane], starts[lane], reached[lane] = waiting, rows[waiting] * row_step, 0
                    waiting += 1
                    for column from 0 <= column < width * whole_rows by line:
                        prefetch(values + starts[lane] + column)
                else:
                    n_lanes -= 1
                    places[lane], starts[lane] = places[n_lanes], starts[n_lanes]
                    reached[lane] = reached[n_lanes]
    return True


def find_sparse_leaves(
    nodes,
    const floating[::1] data,
    const index_t[::1] indices,
    const int64_t[::1] indptr,
    int64_t width,
    const int64_t[::1] rows,
    int64_t[::1] leaves,
):
    cdef Nodes tree = as_nodes(nodes, None)
    cdef double[::1] dense = np.zeros(width)
    cdef int64_t place, row, k
    with nogil:
        for place in range(rows.shape[0]):
            row = rows[place]
            for k in range(indptr[row], indptr[row + 1]):
                dense[indices[k]] = data[k]
            leaves[place] = sparse_leaf(tree, &dense[0], width)
            if leaves[place] < 0:
                with gil:
                    return False
            for k in range(indptr[row], indptr[row + 1]):
                dense[indices[k]] = 0
    return True


def write_paths(nodes, const int64_t[::1] leaves, const int64_t[::1] bounds, index_t[::1] steps):
    cdef Nodes tree = as_nodes(nodes, None)
    cdef int64_t first, stop, longest, depth, place, at
    cdef int64_t index, earlier, later, child
    cdef const Node* node
    with nogil:
        for first from 0 <= first < leaves.shape[0] by INTERLEAVED_PATHS:
            stop, longest = min(first + INTERLEAVED_PATHS, leaves.shape[0]), 0
            for place in range(first, stop):
                steps[bounds[place]], longest = 0, max(longest, bounds[place + 1] - bounds[place])
            for depth in range(1, longest):
                for place in range(first, stop):
                    at = bounds[place] + depth
                    if at < bounds[place + 1]:
                        index = steps[at - 1]
                        node = node_at(&tree, index)
                        earlier = min(node.left_child, node.right_child)
                        later = max(node.left_child, node.right_child)
                        child = earlier + (later - earlier) * (later <= leaves[place])
                        if not index < child < tree.count:
                            with gil:
                                return False
                        steps[at] = <index_t>child
            for place in range(first, stop):
                if steps[bounds[place + 1] - 1] != leaves[place]:
                    with gil:
                        return False
    return True


cdef inline int64_t sparse_leaf(Nodes tree, const double* dense, int64_t width) noexcept nogil:
    cdef int64_t index = 0, child
    cdef const Node* node
    cdef bint left
    while node_at(&tree, index).left_child != LEAF:
        node = node_at(&tree, index)
        if not has_feature(node, width):
            return -1
        left = dense[node.feature] <= node.threshold
        if left and node.left_child == index + 1 < tree.count:
            index += 1
            continue
        child = node.left_child if left else node.right_child
        if not index < child < tree.count:
            return -1
        index = child
    return index
