# A node's random choices. See _kernels/tree/draw.py.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from fastml._ext.splitmix cimport uniform
from fastml._ext.tree.layout cimport (
    ROW_SHIFT, FeatureValues, GrowthLimits, NodeRecord, Run, value_at,
)

cdef enum:
    LEFT_SEED = 1
    RIGHT_SEED = 2
    COLUMN_DRAWS = 3


cdef inline int64_t paired_run(const Run* runs, int64_t n_runs, int64_t index) noexcept nogil:
    cdef int64_t other = index - 1 if runs[index].descending else index + 1
    return other if 0 <= other < n_runs and runs[other].column == runs[index].column else index


cdef inline int64_t draw_runs(
    const NodeRecord* node,
    const Run* runs,
    int64_t n_runs,
    const GrowthLimits* limits,
    int32_t* drawn,
) noexcept nogil:
    cdef int32_t* first_runs = drawn + n_runs
    cdef int64_t n_columns = 0, column = -1, count = 0, index, wanted, seen, k, pick
    cdef int64_t first_run, last_run
    cdef double chance
    for index in range(n_runs):
        first_runs[n_columns] = index
        n_columns, column = n_columns + (runs[index].column != column), runs[index].column
    wanted = n_columns
    if limits.max_features < limits.n_features:
        wanted = 0
        for seen in range(n_columns):
            chance = uniform(node.seed, COLUMN_DRAWS + n_columns + seen)
            wanted += <int64_t>(chance * (limits.n_features - seen)) < limits.max_features - wanted
        wanted = min(max(wanted, 1), n_columns)
    for k in range(wanted):
        pick = shuffle_position(node.seed, k, n_columns)
        first_run, first_runs[pick] = first_runs[pick], first_runs[k]
        last_run = min(first_run + 1, n_runs - 1)
        last_run -= runs[last_run].column != runs[first_run].column
        drawn[count], drawn[count + last_run - first_run] = first_run, last_run
        count += last_run - first_run + 1
    return count


cdef inline int64_t draw_column(
    uint64_t seed, int64_t k, int32_t* moved, int64_t n_columns
) noexcept nogil:
    cdef int64_t pick = shuffle_position(seed, k, n_columns), column = pick + moved[pick]
    moved[pick] = k + moved[k] - pick
    return column


cdef inline int64_t shuffle_position(uint64_t seed, int64_t k, int64_t n_columns) noexcept nogil:
    return k + <int64_t>(uniform(seed, COLUMN_DRAWS + k) * (n_columns - k))


cdef inline int64_t first_slot(int64_t row, int64_t slots) noexcept nogil:
    return (row * 0x9E3779B1LL & 0xFFFFFFFFLL) * slots >> 32


cdef inline int64_t draw_threshold(
    const uint32_t* entries,
    const FeatureValues* values,
    const NodeRecord* node,
    const Run* runs,
    int64_t n_runs,
    int64_t index,
    double* drawn,
) noexcept nogil:
    """Writes the threshold to `drawn`, and returns the prefix."""
    cdef Run run = runs[index]
    cdef int64_t paired = paired_run(runs, n_runs, index), n = node.stop - node.start
    cdef int64_t listed = 0, size = 0, each, end, entry, beyond, middle
    cdef double common = values.common[run.column], low = INFINITY, high = -INFINITY
    cdef double value, share, threshold
    cdef bint descending
    for each in range(min(index, paired), max(index, paired) + 1):
        listed += runs[each].length
        for end in range(2):
            entry = entries[runs[each].start + end * (runs[each].length - 1)]
            value = value_at(values, entry >> ROW_SHIFT, run.column)
            low, high = min(low, value), max(high, value)
    if listed < n and not run.has_missing:
        low, high = min(low, common), max(high, common)
    share = uniform(node.seed, -2 * <int64_t>run.column - 1)
    threshold = low * (1 - share) + high * share
    threshold = threshold if low <= threshold < high else low
    descending = threshold >= common
    if run.has_missing and run.length < n and low < high:
        descending = uniform(node.seed, -2 * <int64_t>run.column - 2) < 0.5
    beyond = run.length if run.descending == descending else 0
    while size < beyond:
        middle = (size + beyond) // 2
        value = value_at(values, entries[run.start + middle] >> ROW_SHIFT, run.column)
        if (value > threshold) == descending:
            size = middle + 1
        else:
            beyond = middle
    drawn[0] = threshold if low < high else INFINITY
    return size
