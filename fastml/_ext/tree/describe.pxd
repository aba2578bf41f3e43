# What a node's rows add up to. See _kernels/tree/describe.py.

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

from fastml._ext.tree.layout cimport (
    CENTRE, ENTROPY, MEANS, MEDIANS, POISSON, POSITIVES, SHIFT, TIE, TWO_CLASSES, Bud, Limits,
    Target,
)
from fastml._ext.tree.scan cimport divergence, surprise, weight_of


cdef inline void describe_node(
    const int32_t* all_rows,
    int64_t n_listed,
    const Target* target,
    const Limits* limits,
    Bud* node,
    double* sums,
) noexcept nogil:
    cdef const int32_t* rows
    cdef int64_t n = node.stop - node.start, width = target.n_sums // target.n_targets, k
    cdef bint mixed = False, roomy
    for k in range(target.n_sums):
        sums[k] = 0
    node.loss, node.child, node.gain = 0, 0, 0
    if target.scan < MEANS:
        weigh_classes(all_rows + node.start, n, target, sums)
    for k in range(target.n_targets):
        rows = all_rows + first_listed(n_listed, target, node, k)
        if target.scan < MEANS:
            mixed |= describe_classes(target, width, node, sums + k * width)
        elif target.scan == MEDIANS:
            mixed |= describe_median(rows, n, target, k, node, sums + k * width)
        else:
            mixed |= describe_mean(rows, n, target, k, node, sums + k * width)
    roomy = n >= limits.min_split and node.weight >= 2 * limits.min_weight
    node.open = mixed and roomy and node.depth < limits.max_depth


cdef inline int64_t first_listed(
    int64_t n_listed, const Target* target, const Bud* node, int64_t k
) noexcept nogil:
    if target.scan != MEDIANS:
        return node.start
    return node.start + k * (n_listed // target.n_targets)


cdef inline double y_of(const Target* target, int64_t row, int64_t k) noexcept nogil:
    return target.y[row * target.n_targets + k]


cdef inline void weigh_classes(
    const int32_t* rows, int64_t n, const Target* target, double* sums
) noexcept nogil:
    cdef int64_t seconds = 0, i, k
    if target.scan == TWO_CLASSES:
        for i in range(n):
            seconds += target.labels[rows[i]]
        sums[0], sums[1] = n - seconds, seconds
    else:
        for k in range(target.n_targets):
            for i in range(n):
                sums[target.labels[rows[i] * target.n_targets + k]] += weight_of(target, rows[i])


cdef inline bint describe_classes(
    const Target* target, int64_t n_classes, Bud* node, const double* sums
) noexcept nogil:
    cdef int64_t n_present = 0, k
    cdef double weight = 0, loss = 0
    for k in range(n_classes):
        weight += sums[k]
    for k in range(n_classes):
        if sums[k] > 0:
            n_present += 1
            if target.criterion == ENTROPY:
                loss += surprise(sums[k], weight)
            else:
                loss += sums[k] * ((weight - sums[k]) / weight)
    node.weight, node.loss = weight, node.loss + loss
    return n_present > 1


cdef inline bint describe_mean(
    const int32_t* rows, int64_t n, const Target* target, int64_t k, Bud* node, double* sums
) noexcept nogil:
    cdef double first = y_of(target, rows[0], k), weight = 0, excess = 0, loss = 0
    cdef double y, added, centre, shift, error
    cdef int64_t positives = 0, i
    cdef bint mixed = False, poisson = target.criterion == POISSON
    for i in range(n):
        y, added = y_of(target, rows[i], k), weight_of(target, rows[i])
        weight += added
        excess += added * (y - first)
        positives += y > 0
        mixed |= y != first
    centre, excess = first + excess / weight, 0
    for i in range(n):
        excess += weight_of(target, rows[i]) * (y_of(target, rows[i], k) - centre)
    shift = excess / weight
    for i in range(n):
        error = y_of(target, rows[i], k) - centre - shift
        loss += weight_of(target, rows[i]) * (
            divergence(centre + shift, error) if poisson else error * error
        )
    sums[<int>CENTRE], sums[<int>SHIFT], sums[<int>POSITIVES] = centre, shift, positives
    node.weight, node.loss = weight, node.loss + loss
    return mixed


cdef inline bint describe_median(
    const int32_t* rows, int64_t n, const Target* target, int64_t k, Bud* node, double* sums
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
    sums[<int>CENTRE], sums[<int>SHIFT] = low, (high - low) / 2
    node.weight, node.loss = weight, node.loss + loss
    return y_of(target, rows[0], k) != y_of(target, rows[n - 1], k)


cdef inline double value_of_node(
    const Target* target, const Bud* node, const double* sums
) noexcept nogil:
    if target.scan < MEANS:
        return sums[1] / node.weight
    return sums[<int>CENTRE] + sums[<int>SHIFT]
