# Reorder a categorical column's run. See _kernels/tree/categories.py.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastml._ext.simd cimport lowest_bit, not_inlined
from fastml._ext.splitmix cimport mix, uniform
from fastml._ext.tree.layout cimport (
    ENTROPY, MAX_ENUMERATED, MEANS, NEW_VALUE, POISSON, ROW_SHIFT, TIE, CategoryWorkspace,
    GrowthLimits, NodeRecord, TreeTarget,
)
from fastml._ext.tree.scan cimport entropy_term, mean_of, quotient, weight_of

cdef enum:
    NODE, PREFIX, FIRST_GROUP

cdef enum:
    COUNT, WEIGHT, FIRST_SUM


cdef inline not_inlined order_categories(
    uint32_t* entries,
    const NodeRecord* node,
    const double* sums,
    const TreeTarget* target,
    const GrowthLimits* limits,
    const CategoryWorkspace* workspace,
) noexcept nogil:
    cdef int64_t n_groups = find_groups(entries, node.stop - node.start, workspace.starts)
    if n_groups == 2:
        return
    sum_groups(entries, sums, target, n_groups, workspace)
    cdef int64_t width = workspace.width, chosen = width - 1, subset = 0, step, group, column, place
    cdef bint is_ordered = width - FIRST_SUM == 1 + (target.scan < MEANS) and target.n_targets == 1
    cdef double best = -INFINITY, tolerance = TIE * node.loss, score
    if not is_ordered and n_groups <= MAX_ENUMERATED:
        chosen = 0
        for step in range(1, 1 << n_groups - 1):
            group = lowest_bit(step)
            subset ^= 1 << group
            add_group(workspace, group, 2.0 * (subset >> group & 1) - 1)
            score = prefix_score(workspace, limits, target.criterion)
            if score > best + tolerance:
                best, chosen = score, subset
        for group in range(n_groups):
            workspace.keys[group], workspace.order[group] = chosen >> group & 1, group
        sort_by_key(workspace.keys, workspace.order, n_groups)
    else:
        for column in range(FIRST_SUM, 0 if is_ordered else width):
            if target.scan < MEANS and workspace.totals[column] == 0:
                continue
            order_by_mean(workspace, column, n_groups)
            memset(workspace.totals + PREFIX * width, 0, width * sizeof(double))
            for place in range(n_groups - 1):
                add_group(workspace, <int64_t>workspace.order[place], 1)
                score = prefix_score(workspace, limits, target.criterion)
                if score > best + tolerance:
                    best, chosen = score, column
        order_by_mean(workspace, chosen, n_groups)
    move_groups(entries, n_groups, workspace)


cdef inline int64_t draw_categories(
    uint32_t* entries, const NodeRecord* node, int64_t column, const CategoryWorkspace* workspace
) noexcept nogil:
    cdef int64_t n_groups = find_groups(entries, node.stop - node.start, workspace.starts)
    cdef uint64_t seed = mix(node.seed, -2 * column - 1)
    cdef int64_t n_drawn = 0, size = 0, group, place
    for group in range(n_groups):
        workspace.keys[group], workspace.order[group] = uniform(seed, group), group
        n_drawn += workspace.keys[group] < 0.5
    sort_by_key(workspace.keys, workspace.order, n_groups)
    for place in range(min(max(n_drawn, 1), n_groups - 1)):
        group = <int64_t>workspace.order[place]
        size += workspace.starts[group + 1] - workspace.starts[group]
    move_groups(entries, n_groups, workspace)
    return size


cdef inline void sort_by_key(double* keys, double* items, int64_t n) noexcept nogil:
    cdef int64_t gap = n, i, hole
    cdef double key, own
    while gap > 1:
        gap = gap // 3 + 1
        for i in range(gap, n):
            key, own, hole = keys[i], items[i], i
            while hole >= gap and (
                keys[hole - gap] > key or (keys[hole - gap] == key and items[hole - gap] > own)
            ):
                keys[hole], items[hole] = keys[hole - gap], items[hole - gap]
                hole -= gap
            keys[hole], items[hole] = key, own


cdef inline int64_t find_groups(const uint32_t* entries, int64_t n, int32_t* starts) noexcept nogil:
    cdef int64_t n_groups = 0, i
    for i in range(n):
        starts[n_groups] = i
        n_groups += entries[i] & NEW_VALUE
    starts[n_groups] = n
    return n_groups


cdef inline void sum_groups(
    const uint32_t* entries,
    const double* sums,
    const TreeTarget* target,
    int64_t n_groups,
    const CategoryWorkspace* workspace,
) noexcept nogil:
    cdef int64_t width = workspace.width, n_targets = target.n_targets, group, i, k, row
    cdef const int32_t* starts = workspace.starts
    cdef double* own
    cdef double weight, centre
    memset(workspace.totals, 0, (FIRST_GROUP + n_groups) * width * sizeof(double))
    for group in range(n_groups):
        own = workspace.totals + (FIRST_GROUP + group) * width
        own[<int>COUNT] = starts[group + 1] - starts[group]
        for i in range(starts[group], starts[group + 1]):
            row = entries[i] >> ROW_SHIFT
            weight = weight_of(target, row)
            own[<int>WEIGHT] += weight
            for k in range(n_targets):
                if target.scan < MEANS:
                    own[FIRST_SUM + target.labels[row * n_targets + k]] += weight
                else:
                    centre = 0.0 if target.criterion == POISSON else mean_of(sums, k)
                    own[FIRST_SUM + k] += weight * (target.y[row * n_targets + k] - centre)
        for k in range(width):
            workspace.totals[k] += own[k]


cdef inline void add_group(
    const CategoryWorkspace* workspace, int64_t group, double sign
) noexcept nogil:
    cdef double* totals = workspace.totals
    cdef int64_t width = workspace.width, c
    for c in range(width):
        totals[PREFIX * width + c] += sign * totals[(FIRST_GROUP + group) * width + c]


cdef inline double prefix_score(
    const CategoryWorkspace* workspace, const GrowthLimits* limits, int64_t criterion
) noexcept nogil:
    cdef const double* whole = workspace.totals
    cdef const double* prefix = whole + PREFIX * workspace.width
    cdef double count = prefix[<int>COUNT], weight = prefix[<int>WEIGHT], score = 0, own, other
    cdef double rest = whole[<int>WEIGHT] - weight
    cdef bint too_light = min(weight, max(rest, 0.0)) < limits.min_weight
    cdef int64_t c
    if too_light or min(count, whole[<int>COUNT] - count) < limits.min_leaf:
        return -INFINITY
    for c in range(FIRST_SUM, workspace.width):
        own, other = prefix[c], whole[c] - prefix[c]
        if criterion == POISSON and min(own, other) <= TIE * (own + other):
            return -INFINITY
        if criterion == ENTROPY or criterion == POISSON:
            score -= entropy_term(own, weight) + (entropy_term(other, rest) if rest > 0 else 0.0)
        else:
            score += quotient(own * own, weight) + quotient(other * other, rest)
    return score


cdef inline void order_by_mean(
    const CategoryWorkspace* workspace, int64_t column, int64_t n_groups
) noexcept nogil:
    cdef const double* own
    cdef int64_t group
    for group in range(n_groups):
        own = workspace.totals + (FIRST_GROUP + group) * workspace.width
        workspace.keys[group], workspace.order[group] = own[column] / own[<int>WEIGHT], group
    sort_by_key(workspace.keys, workspace.order, n_groups)


cdef inline void move_groups(
    uint32_t* entries, int64_t n_groups, const CategoryWorkspace* workspace
) noexcept nogil:
    cdef int64_t done = 0, place, group, size
    for place in range(n_groups):
        group = <int64_t>workspace.order[place]
        size = workspace.starts[group + 1] - workspace.starts[group]
        memcpy(workspace.buffer + done, entries + workspace.starts[group], size * sizeof(uint32_t))
        done += size
    memcpy(entries, workspace.buffer, done * sizeof(uint32_t))
