# Compute a node's weight, loss and sums. See _kernels/tree/describe.py.

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

from fastml._ext.tree.layout cimport (
    CENTRE, ENTROPY, MEANS, MEDIANS, POISSON, POSITIVES, SHIFT, TIE, TWO_CLASSES, TWO_WEIGHTS,
    GrowthLimits, NodeRecord, TreeTarget,
)
from fastml._ext.tree.scan cimport entropy_term, poisson_divergence, weight_of

cdef enum:
    MAX_CANCELLATION = 8
    MAX_PASSES = 3


cdef inline void describe_node(
    const int32_t* all_rows,
    int64_t n_listed,
    const TreeTarget* target,
    const GrowthLimits* limits,
    NodeRecord* node,
    double* sums,
) noexcept nogil:
    cdef const int32_t* rows
    cdef int64_t n = node.stop - node.start, width = target.n_sums // target.n_targets, k
    cdef bint impure = False, large_enough
    node.loss, node.child, node.gain = 0, 0, 0
    for k in range(target.n_targets):
        rows = all_rows + first_listed(n_listed, target, node, k)
        if target.scan < MEANS:
            impure |= describe_classes(target, width, node, sums + k * width)
        elif target.scan == MEDIANS:
            impure |= describe_median(rows, n, target, k, node, sums + k * width)
        else:
            impure |= describe_mean(rows, n, target, k, node, sums + k * width)
    large_enough = n >= limits.min_split and node.weight >= 2 * limits.min_weight
    node.open = impure and large_enough and node.depth < limits.max_depth


cdef inline int64_t first_listed(
    int64_t n_listed, const TreeTarget* target, const NodeRecord* node, int64_t k
) noexcept nogil:
    if target.scan != MEDIANS:
        return node.start
    return node.start + k * (n_listed // target.n_targets)


cdef inline double y_of(const TreeTarget* target, int64_t row, int64_t k) noexcept nogil:
    return target.y[row * target.n_targets + k]


cdef inline void sum_children(
    const int32_t* all_rows,
    const TreeTarget* target,
    const NodeRecord* nodes,
    double* sums,
    int64_t parent,
    int64_t child,
) noexcept nogil:
    cdef const NodeRecord* left = &nodes[child]
    cdef const NodeRecord* right = &nodes[child + 1]
    cdef int64_t smaller = child + (right.stop - right.start < left.stop - left.start)
    cdef int64_t larger = 2 * child + 1 - smaller, n_sums = target.n_sums, c
    sum_class_weights(all_rows, target, &nodes[smaller], sums + smaller * n_sums)
    if target.exact_sums:
        for c in range(n_sums):
            sums[larger * n_sums + c] = sums[parent * n_sums + c] - sums[smaller * n_sums + c]
    else:
        sum_class_weights(all_rows, target, &nodes[larger], sums + larger * n_sums)


cdef inline void sum_class_weights(
    const int32_t* all_rows, const TreeTarget* target, const NodeRecord* node, double* sums
) noexcept nogil:
    cdef const int32_t* rows = all_rows + node.start
    cdef int64_t n = node.stop - node.start, second_class = 0, i, k
    cdef double negative = 0, positive = 0, added
    if target.scan == TWO_CLASSES:
        for i in range(n):
            second_class += target.labels[rows[i]]
        sums[0], sums[1] = n - second_class, second_class
    elif target.scan == TWO_WEIGHTS:
        for i in range(n):
            added = target.signed_weights[rows[i]]
            negative += (fabs(added) - added) / 2
            positive += (fabs(added) + added) / 2
        sums[0], sums[1] = negative, positive
    else:
        for k in range(target.n_sums):
            sums[k] = 0
        for k in range(target.n_targets):
            for i in range(n):
                sums[target.labels[rows[i] * target.n_targets + k]] += weight_of(target, rows[i])


cdef inline bint describe_classes(
    const TreeTarget* target, int64_t n_classes, NodeRecord* node, const double* sums
) noexcept nogil:
    cdef int64_t n_present = 0, k
    cdef double weight = 0, loss = 0
    for k in range(n_classes):
        weight += sums[k]
        n_present += sums[k] > 0
    if n_present > 1:
        for k in range(n_classes):
            if target.criterion == ENTROPY:
                loss += entropy_term(sums[k], weight)
            else:
                loss += sums[k] * ((weight - sums[k]) / weight)
    node.weight, node.loss = weight, node.loss + loss
    return n_present > 1


cdef inline bint describe_mean(
    const int32_t* rows,
    int64_t n,
    const TreeTarget* target,
    int64_t k,
    NodeRecord* node,
    double* sums,
) noexcept nogil:
    cdef double first = y_of(target, rows[0], k), centre = first, shift = 0, weight = 0, loss = 0
    cdef double y, added, excess, square
    cdef int64_t positives = 0, i
    cdef bint impure = False
    for _ in range(MAX_PASSES):
        centre += shift
        impure, positives, weight, excess, square = False, 0, 0, 0, 0
        for i in range(n):
            y, added = y_of(target, rows[i], k), weight_of(target, rows[i])
            weight += added
            excess += added * (y - centre)
            square += added * (y - centre) * (y - centre)
            positives += y > 0
            impure |= y != first
        shift = excess / weight
        loss = max(square - shift * excess, 0.0)
        if square <= MAX_CANCELLATION * loss:
            break
    if target.criterion == POISSON:
        loss = 0
        for i in range(n):
            loss += weight_of(target, rows[i]) * poisson_divergence(
                centre + shift, y_of(target, rows[i], k) - centre - shift
            )
    sums[<int>CENTRE], sums[<int>SHIFT], sums[<int>POSITIVES] = centre, shift, positives
    node.weight, node.loss = weight, node.loss + loss
    return impure


cdef inline bint describe_median(
    const int32_t* rows,
    int64_t n,
    const TreeTarget* target,
    int64_t k,
    NodeRecord* node,
    double* sums,
) noexcept nogil:
    cdef double weight = 0, loss = 0, reached = weight_of(target, rows[0]), low, high
    cdef int64_t place = 0, i
    for i in range(n):
        weight += weight_of(target, rows[i])
    while 2 * reached < weight * (1 - TIE):
        place += 1
        reached += weight_of(target, rows[place])
    low = y_of(target, rows[place], k)
    high = y_of(target, rows[place + 1], k) if 2 * reached <= weight * (1 + TIE) else low
    for i in range(n):
        loss += weight_of(target, rows[i]) * fabs(y_of(target, rows[i], k) - low)
    sums[<int>CENTRE], sums[<int>SHIFT], sums[<int>POSITIVES] = low, (high - low) / 2, 0
    node.weight, node.loss = weight, node.loss + loss
    return y_of(target, rows[0], k) != y_of(target, rows[n - 1], k)


cdef inline double value_of_node(
    const TreeTarget* target, const NodeRecord* node, const double* sums
) noexcept nogil:
    if target.scan < MEANS:
        return sums[1] / node.weight
    return sums[<int>CENTRE] + sums[<int>SHIFT]
