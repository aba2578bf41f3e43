"""Send rows down a fitted tree. See _kernels/tree_apply.py."""

from cython cimport floating
from libc.math cimport isnan
from libc.stdint cimport int32_t, int64_t, uint64_t

from fastml._ext.tree_layout cimport LEAF, Node, address

import numpy as np

cdef enum:
    ABREAST = 16

ctypedef fused index_t:
    int32_t
    int64_t


def find_leaves(
    nodes,
    const floating[::1] X,
    int64_t first,
    int64_t row_step,
    int64_t column_step,
    int64_t width,
    int64_t[::1] leaves,
):
    cdef const Node* tree = <Node*>address(nodes)
    cdef const Node* node
    cdef int64_t n_nodes = len(nodes), band, i
    cdef double value
    cdef bint moving, damaged = False
    with nogil:
        leaves[:] = 0
        for band from 0 <= band < leaves.shape[0] by ABREAST:
            moving = True
            while moving:
                moving = False
                for i in range(band, min(band + ABREAST, leaves.shape[0])):
                    node = tree + leaves[i]
                    if node.left_child == LEAF:
                        continue
                    if sound(node, leaves[i], n_nodes, width):
                        value = X[(first + i) * row_step + node.feature * column_step]
                        leaves[i], moving = child(node, value), True
                    else:
                        damaged = True
    return not damaged


def find_sparse_leaves(
    nodes,
    const floating[::1] data,
    const index_t[::1] indices,
    const int64_t[::1] indptr,
    int64_t width,
    int64_t[::1] leaves,
):
    cdef const Node* tree = <Node*>address(nodes)
    cdef double[::1] dense = np.zeros(width)
    cdef int64_t n_nodes = len(nodes), i, k, index
    cdef bint damaged = False
    with nogil:
        for i in range(leaves.shape[0]):
            for k in range(indptr[i], indptr[i + 1]):
                dense[indices[k]] = data[k]
            index = 0
            while tree[index].left_child != LEAF:
                if not sound(tree + index, index, n_nodes, width):
                    damaged = True
                    break
                index = child(tree + index, dense[tree[index].feature])
            leaves[i] = index
            for k in range(indptr[i], indptr[i + 1]):
                dense[indices[k]] = 0
    return not damaged


cdef inline bint sound(
    const Node* node, int64_t index, int64_t n_nodes, int64_t width
) noexcept nogil:
    cdef int64_t left = node.left_child, right = node.right_child
    cdef bint onwards = (index < min(left, right)) & (max(left, right) < n_nodes)
    return onwards & (<uint64_t>node.feature < <uint64_t>width)


cdef inline int64_t child(const Node* node, double value) noexcept nogil:
    cdef bint missing_left = (isnan(value) != 0) & (node.missing_go_to_left != 0)
    cdef int64_t left = (value <= node.threshold) | missing_left
    return node.right_child + left * (node.left_child - node.right_child)
