"""Write grown nodes to their places in a fitted tree. See _kernels/tree/assemble.py."""

from libc.math cimport INFINITY, NAN, fabs, isfinite, isinf, isnan, ldexp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from fastml._ext.simd cimport inlined, prefetch
from fastml._ext.tree.layout cimport (
    CENTRE, LEAF, REAL_SUMS, SHIFT, UNDEFINED, FeatureValues, NodeRecord, address, as_values,
    value_at,
)

cdef extern from *:
    const double MAX_MOVEMENT "0.25"

cdef enum:
    LOOKAHEAD = 16

cdef struct Node:
    int64_t left_child, right_child, feature
    double threshold, impurity
    int64_t n_node_samples
    double weighted_n_node_samples
    uint8_t missing_go_to_left

cdef struct Assembly:
    Node* nodes
    double* value
    double* gain
    int32_t* depth
    const int32_t* firsts
    double root_loss
    bint regression, constrained
    int64_t n_targets, width, y_exponent, weight_exponent, impurity_exponent

cdef union Bits32:
    float value
    int32_t word

cdef union Bits64:
    double value
    int64_t word


def count_nodes(records, int32_t[::1] counts):
    cdef const NodeRecord* listed = <NodeRecord*>address(records)
    cdef int64_t n_records = len(records), index
    with nogil:
        for index in range(n_records):
            counts[listed[index].start] += not listed[index].open


def write_nodes(records, const double[:, ::1] sums, values, tree):
    cdef const NodeRecord* listed = <NodeRecord*>address(records)
    cdef FeatureValues table = as_values(values)
    cdef Assembly fitted = as_assembly(tree)
    cdef int64_t index
    with nogil:
        for index in range(sums.shape[0]):
            prefetch_gap(&listed[min(index + LOOKAHEAD, sums.shape[0] - 1)], &table)
            if not listed[index].open:
                write_node(&listed[index], &sums[index, 0], &table, &fitted)


def write_categories(
    nodes,
    const int64_t[::1] splits,
    const int64_t[::1] starts,
    const int32_t[::1] rows,
    values,
    const int32_t[::1] n_categories,
    uint32_t[:, ::1] left_categories,
):
    cdef Node* listed = <Node*>address(nodes)
    cdef FeatureValues table = as_values(values)
    cdef int64_t n_words = left_categories.shape[1], k, i, first, missing
    cdef Node* node
    cdef const Node* left
    cdef const Node* right
    cdef uint32_t* words
    cdef bint by_default
    with nogil:
        for k in range(splits.shape[0]):
            node, words = &listed[splits[k]], &left_categories[splits[k], 0]
            left, right = &listed[node.left_child], &listed[node.right_child]
            by_default = left.weighted_n_node_samples > right.weighted_n_node_samples
            first = starts[k] + left.n_node_samples * by_default
            for i in range(n_words):
                words[i] = -<uint32_t>by_default
            for i in range(first, first + (right if by_default else left).n_node_samples):
                set_bit(words, <int64_t>value_at(&table, rows[i], node.feature), not by_default)
            missing, node.threshold = n_categories[node.feature], NAN
            node.missing_go_to_left = words[missing >> 5] >> (missing & 31) & 1
            for i in range(missing, 32 * n_words):
                set_bit(words, i, node.missing_go_to_left)


cdef inline void set_bit(uint32_t* words, int64_t code, uint32_t bit) noexcept nogil:
    words[code >> 5] = words[code >> 5] & ~(<uint32_t>1 << (code & 31)) | bit << (code & 31)


cdef Assembly as_assembly(object tree):
    cdef Assembly read
    read.nodes, read.value = <Node*>address(tree.nodes), <double*>address(tree.value)
    read.gain, read.depth = <double*>address(tree.gain), <int32_t*>address(tree.depth)
    read.firsts, read.root_loss = <int32_t*>address(tree.firsts), tree.root_loss
    read.regression, read.constrained = tree.regression, tree.constrained
    read.n_targets, read.width = tree.value.shape[1:]
    read.y_exponent, read.weight_exponent, read.impurity_exponent = tree.exponents
    return read


cdef inlined prefetch_gap(const NodeRecord* record, const FeatureValues* values) noexcept nogil:
    cdef const char* column = <char*>values.data
    if record.child and not values.indptr:
        column += record.column * values.column_step * values.size
        prefetch(column + record.last_row * values.row_step * values.size)
        prefetch(column + record.next_row * values.row_step * values.size)


cdef inline void write_node(
    const NodeRecord* record, const double* sums, const FeatureValues* values, const Assembly* tree
) noexcept nogil:
    cdef int64_t place = tree.firsts[record.start] + record.left_turns
    cdef Node* node = &tree.nodes[place]
    if record.child:
        node.left_child, node.right_child = place + 1, tree.firsts[record.middle]
        node.feature, node.threshold = record.column, threshold_of(record, values)
        node.missing_go_to_left = record.missing_left
        tree.gain[place] = record.gain / tree.root_loss
    else:
        node.left_child, node.right_child = LEAF, LEAF
        node.feature, node.threshold = UNDEFINED, UNDEFINED
        tree.gain[place] = 0
    node.impurity = unscaled(record.loss / (record.weight * tree.n_targets), tree.impurity_exponent)
    node.n_node_samples = record.stop - record.start
    node.weighted_n_node_samples = unscaled(record.weight, tree.weight_exponent)
    tree.depth[place] = record.depth
    write_value(record, sums, tree, tree.value + place * tree.n_targets * tree.width)


cdef inline void write_value(
    const NodeRecord* record, const double* sums, const Assembly* tree, double* value
) noexcept nogil:
    cdef int64_t width = tree.width, k, c
    cdef double mean, weight = record.weight
    for k in range(tree.n_targets):
        if tree.regression:
            mean = sums[k * REAL_SUMS + CENTRE] + sums[k * REAL_SUMS + SHIFT]
            value[k] = unscaled(min(max(mean, record.lower), record.upper), tree.y_exponent)
            continue
        if tree.n_targets > 1:
            weight = 0
            for c in range(k * width, (k + 1) * width):
                weight += sums[c]
        for c in range(k * width, (k + 1) * width):
            value[c] = sums[c] / weight
    if tree.constrained and not tree.regression and width == 2:
        value[1] = min(max(value[1], record.lower), record.upper)
        value[0] = 1 - value[1]


cdef inline double unscaled(double value, int64_t exponent) noexcept nogil:
    cdef Bits64 power
    if -1023 < exponent < 1023:
        power.word = 1023 - exponent << 52
        return value * power.value
    return ldexp(value, -exponent)


cdef inline double threshold_of(
    const NodeRecord* record, const FeatureValues* values
) noexcept nogil:
    cdef double last = value_at(values, record.last_row, record.column)
    cdef double following = values.common[record.column], threshold = record.threshold
    cdef double low, high, middle, boundary
    cdef int64_t step, down
    if record.next_row >= 0:
        following = value_at(values, record.next_row, record.column)
    elif record.descending and isinf(following):
        following = -INFINITY
    low, high = min(last, following), max(last, following)
    if isnan(threshold):
        middle = low / 2 + high / 2
        threshold = middle if low <= middle < high or isinf(middle) else low
    cdef float rounded = <float>threshold
    cdef bint are_float32 = (<float>low == low) & (<float>high == high), is_near
    down = are_float32 & (rounded > threshold)
    for step in range(down, 2):
        boundary = last_rounding_to(float32_after(rounded, -step))
        is_near = fabs(boundary - threshold) <= MAX_MOVEMENT * (high - low)
        if low <= boundary < high and (is_near or are_float32):
            return boundary if isfinite(rounded) else threshold
    return threshold


cdef inline float float32_after(float value, int64_t steps) noexcept nogil:
    cdef Bits32 bits
    bits.value = value
    cdef int64_t word = (-(bits.word & 0x7FFFFFFF) if bits.word < 0 else bits.word) + steps
    bits.word = <uint32_t>(0x80000000LL - word if word < 0 else word)
    return bits.value


cdef inline double last_rounding_to(float value) noexcept nogil:
    cdef Bits64 halfway
    halfway.value = (<double>value + float32_after(value, 1)) / 2
    cdef int64_t rounds_up = <float>halfway.value != value
    halfway.word -= rounds_up * (1 if halfway.word > 0 else -1)
    return halfway.value
