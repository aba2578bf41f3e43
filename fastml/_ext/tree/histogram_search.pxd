# The records of _layouts/histogram.py, and a node's best split from its histogram.
# See _kernels/tree/histogram_search.py.

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t

from fastml._ext.simd cimport lowest_bit
from fastml._ext.tree.categories cimport sort_by_key
from fastml._ext.tree.layout cimport (
    CENTRE, NEW_VALUE, REAL_SUMS, ROW_SHIFT, SHIFT, TIE, FeatureValues, GrowthLimits, GrowthState,
    NodeRecord, Run,
)
from fastml._ext.tree.scan cimport BLOCK, quotient

cdef extern from *:
    const double SLACK "1e-9"

cdef struct Bin:
    int64_t start
    int32_t length
    uint8_t mixed

cdef struct BinSums:
    double rows, weights, errors, magnitudes

cdef struct ColumnSplit:
    double gain, cut
    int32_t run
    uint8_t drawn

cdef struct HistogramNode:
    double centre, source_loss, source_weight, last_value
    int32_t slot, parent, turn
    uint8_t summed, subtracted, waiting, met_missing

cdef struct BinPanel:
    int64_t first_column, stop_column
    const uint32_t* indptr
    const uint16_t* bins
    int64_t row_length

cdef struct HistogramState:
    FeatureValues values
    const int32_t* n_categories
    const Run* runs
    const int64_t* first_bins
    const Bin* bins
    BinSums* histograms
    double* prefixes
    NodeRecord* nodes
    double* sums
    HistogramNode* plans
    ColumnSplit* splits
    uint8_t* left_codes
    uint16_t* node_of_row
    uint8_t* goes_right
    uint32_t* right_buffer
    bint best_first
    int64_t n_bins, n_nodes, n_codes, n_rows


cdef inline BinSums* histogram_of(const HistogramState* state, int64_t index) noexcept nogil:
    return state.histograms + state.plans[index].slot * state.n_bins


cdef inline void search_columns(
    const GrowthState* growth,
    const HistogramState* state,
    int64_t index,
    int64_t first,
    int64_t stop,
) noexcept nogil:
    cdef ColumnSplit* splits = state.splits + index * growth.limits.n_features
    cdef ColumnSplit split
    cdef double floor = 0
    cdef int64_t column, run
    for column in range(first, stop):
        splits[column].run = -1
        if splits[column].drawn and state.n_categories[column] == 0:
            for run in range(2 * column, 2 * column + 2):
                floor = bound_bins(&growth.limits, state, index, run, floor)
    for column in range(first, stop):
        if not splits[column].drawn:
            continue
        split = ColumnSplit(floor - SLACK * state.nodes[index].loss, 0, -1, True)
        if state.n_categories[column]:
            scan_categories(&growth.limits, state, index, 2 * column, &split)
        else:
            for run in range(2 * column, 2 * column + 2):
                scan_bins(growth, state, index, run, &split)
        splits[column], floor = split, max(floor, split.gain)


cdef inline double centred_mean(const HistogramState* state, int64_t index) noexcept nogil:
    cdef const double* sums = state.sums + index * REAL_SUMS
    return sums[<int>CENTRE] - state.plans[index].centre + sums[<int>SHIFT]


cdef inline double prefix_gain(
    const GrowthLimits* limits, const NodeRecord* node, double count, double weight, double excess
) noexcept nogil:
    cdef double rest = node.weight - weight
    cdef bint too_light = min(max(weight, 0.0), max(rest, 0.0)) < limits.min_weight
    if too_light or min(count, node.stop - node.start - count) < limits.min_leaf:
        return -INFINITY
    return quotient(excess * excess, weight / node.weight * rest)


cdef inline double bound_bins(
    const GrowthLimits* limits,
    const HistogramState* state,
    int64_t index,
    int64_t run,
    double floor,
) noexcept nogil:
    cdef const NodeRecord* node = &state.nodes[index]
    cdef const BinSums* histogram = histogram_of(state, index)
    cdef const Bin* bins = state.bins
    cdef double* lines = state.prefixes
    cdef double mean = centred_mean(state, index), whole = node.weight, inverse = 1 / node.weight
    cdef double count = 0, weight = 0, excess = 0, spread = 0, before, narrowest, reach
    cdef int64_t n_bins = state.n_bins, b
    cdef BinSums own
    for b in range(state.first_bins[run], state.first_bins[run + 1]):
        own, before, narrowest = histogram[b], excess, spread
        lines[b], lines[n_bins + b], lines[2 * n_bins + b] = count, weight, excess
        count, weight = count + own.rows, weight + own.weights
        excess += own.errors - mean * own.weights
        spread = weight * inverse * (whole - weight)
        reach = (fabs(before + excess) + own.magnitudes + fabs(mean) * own.weights) / 2
        narrowest = min(narrowest, spread)
        if not bins[b].mixed:
            reach, narrowest = excess, spread
        lines[3 * n_bins + b], lines[4 * n_bins + b] = reach * reach, narrowest
        if excess * excess > floor * spread:
            floor = max(floor, prefix_gain(limits, node, count, weight, excess))
    return floor


cdef inline void offer(
    ColumnSplit* split, double gain, int64_t run, double cut, double tolerance
) noexcept nogil:
    cdef double margin = -tolerance if split.run == run and run & 1 else tolerance
    if gain > split.gain + (0.0 if split.run < 0 else margin):
        split.gain, split.run, split.cut = gain, run, cut


cdef inline void scan_bins(
    const GrowthState* growth,
    const HistogramState* state,
    int64_t index,
    int64_t run,
    ColumnSplit* split,
) noexcept nogil:
    cdef const NodeRecord* node = &state.nodes[index]
    cdef const BinSums* histogram = histogram_of(state, index)
    cdef const GrowthLimits* limits = &growth.limits
    cdef const double* lines = state.prefixes
    cdef const uint32_t* entries = growth.entries
    cdef const uint16_t* node_of_row = state.node_of_row
    cdef double centre = state.sums[index * REAL_SUMS + CENTRE], slack = SLACK * node.loss
    cdef double shift = state.sums[index * REAL_SUMS + SHIFT], tolerance = TIE * node.loss
    cdef double whole = node.weight, inverse = 1 / whole, count, weight, excess, added, gain, spread
    cdef const double* weights = growth.target.weights
    cdef const double* y = growth.target.y
    cdef double mean = centred_mean(state, index), after, unread, error, reach
    cdef int64_t n_bins = state.n_bins, b, i, row, last, start, stop, members
    cdef BinSums sums
    cdef Bin own
    for b in range(state.first_bins[run], state.first_bins[run + 1]):
        if (lines[3 * n_bins + b] < (split.gain - slack) * lines[4 * n_bins + b]) | (
            histogram[b].rows == 0
        ):
            continue
        own, sums, last = state.bins[b], histogram[b], -1
        count, weight, excess = lines[b], lines[n_bins + b], lines[2 * n_bins + b]
        after = excess + (sums.errors - mean * sums.weights)
        unread = sums.magnitudes + fabs(mean) * sums.weights
        stop = own.start + own.length * (own.mixed & (sums.rows > 1))
        for start from own.start <= start < stop by BLOCK:
            members = members_of(entries + start, min(stop - start, BLOCK), node_of_row, index)
            while members:
                i, members = start + lowest_bit(members), members & members - 1
                spread = weight * inverse * (whole - weight)
                if excess * excess >= (split.gain - slack) * spread and differ(entries, last, i):
                    gain = prefix_gain(limits, node, count, weight, excess)
                    offer(split, gain, run, last, tolerance)
                row = entries[i] >> ROW_SHIFT
                added = weights[row] if weights else 1.0
                error = added * (y[row] - centre - shift)
                count, weight, last = count + 1, weight + added, i
                excess, unread = excess + error, unread - fabs(error)
            reach = (fabs(excess + after) + unread) / 2
            if reach * reach < (split.gain - slack) * lines[4 * n_bins + b]:
                break
        count, weight = lines[b] + sums.rows, lines[n_bins + b] + sums.weights
        gain = prefix_gain(limits, node, count, weight, after)
        offer(split, gain, run, own.start + own.length - 1, tolerance)


cdef inline int64_t members_of(
    const uint32_t* entries, int64_t length, const uint16_t* node_of_row, int64_t index
) noexcept nogil:
    cdef int64_t members = 0, i
    for i in range(length - 1, -1, -1):
        members = 2 * members + (node_of_row[entries[i] >> ROW_SHIFT] == index)
    return members


cdef inline bint differ(const uint32_t* entries, int64_t last, int64_t following) noexcept nogil:
    cdef int64_t i
    for i in range(last + 1, following + 1 if last >= 0 else 0):
        if entries[i] & NEW_VALUE:
            return True
    return False


cdef inline void scan_categories(
    const GrowthLimits* limits,
    const HistogramState* state,
    int64_t index,
    int64_t run,
    ColumnSplit* split,
) noexcept nogil:
    cdef const NodeRecord* node = &state.nodes[index]
    cdef const BinSums* histogram = histogram_of(state, index)
    cdef int64_t first = state.first_bins[run], n_groups = 0, b, place
    cdef double* keys = state.prefixes + first
    cdef double* order = keys + state.n_bins
    cdef double count = 0, weight = 0, excess = 0, gain
    cdef BinSums own
    for b in range(first, state.first_bins[run + 1]):
        if histogram[b].rows:
            keys[n_groups], order[n_groups] = category_mean(histogram, b), b
            n_groups += 1
    sort_by_key(keys, order, n_groups)
    for place in range(n_groups - 1):
        own = histogram[<int64_t>order[place]]
        count, weight = count + own.rows, weight + own.weights
        excess += own.errors - centred_mean(state, index) * own.weights
        if keys[place] < keys[place + 1]:
            gain = prefix_gain(limits, node, count, weight, excess)
            offer(split, gain, run, keys[place], TIE * node.loss)


cdef inline double category_mean(const BinSums* histogram, int64_t b) noexcept nogil:
    return quotient(histogram[b].errors, histogram[b].weights)
