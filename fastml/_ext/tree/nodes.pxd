# Read the nodes of a fitted tree, in fastml's layout or in scikit-learn's.
# See _kernels/tree/predict.py.

from libc.math cimport isnan
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fastml._ext.tree.layout cimport address

cdef struct Node:  # the fields with which every layout of a node begins
    int64_t left_child
    int64_t right_child
    int64_t feature
    double threshold

cdef struct Nodes:
    const uint8_t* first
    int64_t count, itemsize, missing_offset
    const uint32_t* left_categories
    int64_t n_words


cdef inline Nodes as_nodes(nodes, left_categories):
    cdef Nodes tree = Nodes(<uint8_t*>address(nodes), len(nodes), nodes.itemsize, 0, NULL, 0)
    tree.missing_offset = nodes.dtype.fields["missing_go_to_left"][1]
    if left_categories is not None:
        tree.left_categories = <uint32_t*>address(left_categories)
        tree.n_words = left_categories.shape[1]
    return tree


cdef inline const Node* node_at(const Nodes* tree, int64_t index) noexcept nogil:
    return <const Node*>(tree.first + index * tree.itemsize)


cdef inline bint has_feature(const Node* node, int64_t width) noexcept nogil:
    return <uint64_t>node.feature < <uint64_t>width


cdef inline bint goes_right(const Nodes* tree, int64_t index, double value) noexcept nogil:
    cdef const Node* node = node_at(tree, index)
    cdef int64_t code
    if not (isnan(value) or isnan(node.threshold)):
        return value > node.threshold
    if isnan(node.threshold) and 0 <= value < 32 * tree.n_words:
        code = <int64_t>value
        return not tree.left_categories[index * tree.n_words + (code >> 5)] >> (code & 31) & 1
    return (<const uint8_t*>node)[tree.missing_offset] == 0
