"""Grow a shallow regression tree from histograms. See _kernels/tree/histogram.py."""

from libc.math cimport INFINITY, NAN, fabs, isinf
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memset

from fastml._ext.simd cimport inlined, not_inlined, prefetch
from fastml._ext.splitmix cimport uniform
from fastml._ext.tree.describe cimport describe_node
from fastml._ext.tree.draw cimport COLUMN_DRAWS
from fastml._ext.tree.histogram_search cimport (
    Bin, BinPanel, BinSums, ColumnSplit, HistogramNode, HistogramState, category_mean, histogram_of,
    search_columns,
)
from fastml._ext.tree.layout cimport (
    MEANS, NEW_VALUE, REAL_SUMS, ROW_SHIFT, SQUARED_ERROR, TIE, FeatureValues, GrowthState,
    NodeRecord, Run, address, as_growth, as_values, value_at,
)
from fastml._ext.tree.partition cimport make_children
from fastml._ext.tree.scan cimport mean_of

cdef extern from * nogil:
    """
    typedef double bin_vector __attribute__((vector_size(32), aligned(8), may_alias));
    #define add_to_bin(sums, a, b, c, d) (*(bin_vector *)(sums) += (bin_vector){a, b, c, d})
    """
    void add_to_bin(BinSums*, double, double, double, double)

cdef enum:
    ABSENT = 0xFFFF
    MAX_CANCELLATION = 256
    LOOKAHEAD = 16


def cut_bins(
    const uint32_t[::1] entries, runs, const int64_t[::1] sizes, const int64_t[::1] firsts, bins
):
    cdef const Run* listed = <Run*>address(runs)
    cdef Bin* out = <Bin*>address(bins)
    cdef int64_t r, b, start, stop, i
    with nogil:
        for r in range(sizes.shape[0]):
            b, start, stop = firsts[r] - 1, listed[r].start, listed[r].start + listed[r].length
            for i in range(listed[r].start + 1, stop + 1):
                if i == stop or entries[i] & NEW_VALUE:
                    if b < firsts[r] or i - out[b].start > sizes[r]:
                        b += 1
                        out[b].start = start
                    out[b].length, out[b].mixed = i - out[b].start, start > out[b].start
                    start = i


def list_bins(const uint32_t[::1] entries, bins, uint32_t[::1] indptr, uint16_t[::1] listed):
    cdef const Bin* own = <Bin*>address(bins)
    cdef int64_t n_bins = len(bins), b, i, place
    with nogil:
        for b in range(n_bins):
            for i in range(own[b].start, own[b].start + own[b].length):
                indptr[(entries[i] >> ROW_SHIFT) + 2] += 1
        for i in range(2, indptr.shape[0]):
            indptr[i] += indptr[i - 1]
        for b in range(n_bins):
            for i in range(own[b].start, own[b].start + own[b].length):
                place = (entries[i] >> ROW_SHIFT) + 1
                listed[indptr[place]] = b
                indptr[place] += 1


def begin(growth, state, int64_t seed):
    cdef GrowthState tree = as_growth(growth, REAL_SUMS)
    cdef HistogramState own = as_state(state)
    cdef NodeRecord* root = own.nodes
    cdef bint everyone = tree.n_listed == own.n_rows
    cdef int64_t i
    with nogil:
        root.start, root.stop, root.depth, root.left_turns = 0, tree.n_listed, 0, 0
        root.seed, root.lower, root.upper = seed, -INFINITY, INFINITY
        describe_node(tree.rows, tree.n_listed, &tree.target, &tree.limits, root, own.sums)
        for i in range(own.n_rows):
            own.node_of_row[i] = 0 if everyone else ABSENT
        for i in range(0 if everyone else tree.n_listed):
            own.node_of_row[tree.rows[i]] = 0
        own.plans[0].slot = own.plans[0].turn = 0
        prepare(&tree, &own, 0)


def search(growth, state, panel, int64_t first, int64_t stop):
    cdef GrowthState tree = as_growth(growth, REAL_SUMS)
    cdef HistogramState own = as_state(state)
    cdef BinPanel columns = as_panel(panel)
    with nogil:
        search_nodes(&tree, &own, columns, first, stop)


def choose(growth, state, int64_t first, int64_t stop):
    cdef GrowthState tree = as_growth(growth, REAL_SUMS)
    cdef HistogramState own = as_state(state)
    with nogil:
        stop = choose_nodes(&tree, &own, first, stop)
    return stop


def mark(growth, state, int64_t first, int64_t stop, int64_t low, int64_t high):
    cdef GrowthState tree = as_growth(growth, REAL_SUMS)
    cdef HistogramState own = as_state(state)
    with nogil:
        mark_rows(tree.rows, own, first, stop, low, high)


def divide(growth, state, int64_t first, int64_t stop):
    cdef GrowthState tree = as_growth(growth, REAL_SUMS)
    cdef HistogramState own = as_state(state)
    with nogil:
        divide_nodes(tree, &own, first, stop)


def grow(growth, state, panel):
    cdef GrowthState tree = as_growth(growth, REAL_SUMS)
    cdef HistogramState own = as_state(state)
    cdef BinPanel columns = as_panel(panel)
    cdef int64_t first = 0, stop = 1, count
    with nogil:
        while first < stop:
            search_nodes(&tree, &own, columns, first, stop)
            count = choose_nodes(&tree, &own, first, stop)
            first, stop = stop, count
            mark_rows(tree.rows, own, first, stop, 0, tree.n_listed)
            divide_nodes(tree, &own, first, stop)
    return stop


cdef HistogramState as_state(object given):
    cdef HistogramState state
    state.values, state.runs = as_values(given.values), <Run*>address(given.runs)
    state.n_categories = <int32_t*>address(given.n_categories)
    state.first_bins, state.bins = <int64_t*>address(given.first_bins), <Bin*>address(given.bins)
    state.histograms = <BinSums*>address(given.histograms)
    state.prefixes, state.sums = <double*>address(given.prefixes), <double*>address(given.sums)
    state.nodes = <NodeRecord*>address(given.nodes)
    state.plans = <HistogramNode*>address(given.plans)
    state.splits = <ColumnSplit*>address(given.splits)
    state.left_codes = <uint8_t*>address(given.left_codes)
    state.node_of_row = <uint16_t*>address(given.node_of_row)
    state.goes_right = <uint8_t*>address(given.goes_right)
    state.right_buffer, state.best_first = <uint32_t*>address(given.right_buffer), given.best_first
    state.n_bins, state.n_rows = len(given.bins), len(given.node_of_row)
    state.n_nodes, state.n_codes = given.left_codes.shape
    return state


cdef BinPanel as_panel(object panel):
    first, stop, indptr, bins, row_length = panel
    return BinPanel(first, stop, <uint32_t*>address(indptr), <uint16_t*>address(bins), row_length)


cdef void prepare(
    const GrowthState* growth, const HistogramState* state, int64_t index
) noexcept nogil:
    cdef const NodeRecord* node = &state.nodes[index]
    cdef HistogramNode* plan = &state.plans[index]
    cdef int64_t wanted = growth.limits.max_features, d = growth.limits.n_features, column, left
    cdef bint drawn
    plan.centre, plan.source_loss = mean_of(state.sums + index * REAL_SUMS, 0), node.loss
    plan.source_weight, plan.summed = node.weight, node.open
    plan.subtracted = plan.waiting = False
    for column in range(d if node.open else 0):
        left = d - column
        drawn = wanted >= left or uniform(node.seed, COLUMN_DRAWS + d + column) * left < wanted
        state.splits[index * d + column].drawn = drawn
        wanted -= drawn


cdef not_inlined search_nodes(
    const GrowthState* growth,
    const HistogramState* state,
    BinPanel panel,
    int64_t first,
    int64_t stop,
) noexcept nogil:
    cdef int64_t low = state.first_bins[2 * panel.first_column], place, index, i
    cdef int64_t n_bins = state.first_bins[2 * panel.stop_column] - low
    cdef double* own
    cdef const double* sibling
    for place in range(first, stop):
        index = state.plans[place].turn
        if state.plans[index].summed:
            memset(histogram_of(state, index) + low, 0, n_bins * sizeof(BinSums))
            sum_rows(
                growth,
                panel,
                &state.nodes[index],
                state.plans[index].centre,
                histogram_of(state, index) + low,
            )
        if state.plans[index].subtracted:
            own = <double*>(histogram_of(state, index) + low)
            sibling = <double*>(histogram_of(state, (index - 1 ^ 1) + 1) + low)
            for i in range(4 * n_bins):
                own[i] -= sibling[i]
        if state.nodes[index].open:
            search_columns(growth, state, index, panel.first_column, panel.stop_column)


cdef not_inlined sum_rows(
    const GrowthState* growth,
    BinPanel panel,
    const NodeRecord* node,
    double centre,
    BinSums* histogram,
) noexcept nogil:
    cdef const int32_t* rows = growth.rows + node.start
    cdef const double* y = growth.target.y
    cdef const double* weights = growth.target.weights
    cdef int64_t n = node.stop - node.start, i, k, row
    cdef double weight, error
    for i in range(n):
        row = rows[min(i + 2 * LOOKAHEAD, n - 1)]
        if not panel.row_length:
            prefetch(panel.indptr + row)
        prefetch(y + row)
        row = rows[i]
        prefetch(panel.bins + row_start(panel, rows[min(i + LOOKAHEAD, n - 1)]))
        weight = weights[row] if weights else 1.0
        error = weight * (y[row] - centre)
        for k in range(row_start(panel, row), row_start(panel, row + 1)):
            add_to_bin(histogram + panel.bins[k], 1.0, weight, error, fabs(error))


cdef inline int64_t row_start(BinPanel panel, int64_t row) noexcept nogil:
    return row * panel.row_length if panel.row_length else panel.indptr[row]


cdef int64_t choose_nodes(
    const GrowthState* growth, const HistogramState* state, int64_t first, int64_t stop
) noexcept nogil:
    cdef const NodeRecord* nodes = state.nodes
    cdef int64_t count = stop, best = -1, index
    for index in range(first, stop):
        if nodes[index].open:
            choose_column(growth, state, index)
    for index in range(0 if state.best_first else first, stop if stop < state.n_nodes else 0):
        if not state.plans[index].waiting:
            continue
        if not state.best_first:
            count = place_split(growth, state, index, count)
        elif best < 0 or nodes[index].gain > nodes[best].gain or (
            nodes[index].gain == nodes[best].gain and nodes[index].start < nodes[best].start
        ):
            best = index
    return count if best < 0 else place_split(growth, state, best, count)


cdef void choose_column(
    const GrowthState* growth, const HistogramState* state, int64_t index
) noexcept nogil:
    cdef NodeRecord* node = &state.nodes[index]
    cdef int64_t d = growth.limits.n_features, column
    cdef ColumnSplit* split
    cdef double greatest = -INFINITY, lowest_lot = 1, lot
    for column in range(d):
        if state.splits[index * d + column].run >= 0:
            greatest = max(greatest, state.splits[index * d + column].gain)
    for column in range(d):
        split, lot = &state.splits[index * d + column], uniform(node.seed, COLUMN_DRAWS + column)
        if lot < lowest_lot and isinf(greatest) and not split.drawn:
            split.drawn = True
            search_columns(growth, state, index, column, column + 1)
        if lot < lowest_lot and split.run >= 0 and split.gain >= greatest - TIE * node.loss:
            lowest_lot, node.column, node.gain = lot, column, min(split.gain, node.loss)
    cdef bint gains_enough = node.gain + TIE * node.loss >= growth.limits.min_gain
    node.open, state.plans[index].waiting = False, lowest_lot < 1 and gains_enough


cdef int64_t place_split(
    const GrowthState* growth, const HistogramState* state, int64_t index, int64_t child
) noexcept nogil:
    cdef NodeRecord* node = &state.nodes[index]
    cdef HistogramNode* plan = &state.plans[index]
    cdef const uint32_t* entries = growth.entries
    cdef ColumnSplit split = state.splits[index * growth.limits.n_features + node.column]
    cdef const BinSums* histogram = histogram_of(state, index)
    cdef Run run = state.runs[split.run], paired = state.runs[split.run ^ 1]
    cdef int64_t n = node.stop - node.start, b, row, code
    cdef uint8_t* left_codes = state.left_codes + index * state.n_codes
    cdef double n_listed = 0
    node.child, node.threshold, node.descending, node.next_row = child, NAN, run.descending, -1
    state.plans[child].parent, plan.waiting, plan.met_missing = index, False, False
    if state.n_categories[node.column]:
        node.last_row = growth.rows[node.start]
        for b in range(state.first_bins[split.run], state.first_bins[split.run + 1]):
            row = entries[state.bins[b].start] >> ROW_SHIFT
            code = <int64_t>value_at(&state.values, row, node.column)
            left_codes[code] = category_mean(histogram, b) <= split.cut
        return child + 2
    for b in range(state.first_bins[2 * node.column], state.first_bins[2 * node.column + 2]):
        n_listed += histogram[b].rows
    cdef int64_t cut = <int64_t>split.cut, last = paired.start + paired.length - 1
    node.last_row = first_row(entries, state, index, cut, run.start - 1, -1)
    node.next_row = first_row(entries, state, index, cut + 1, run.start + run.length, 1)
    if node.next_row < 0 and not run.has_missing and n_listed == n:
        node.next_row = first_row(entries, state, index, last, paired.start - 1, -1)
    plan.met_missing = run.has_missing and n_listed < 2 * n
    plan.last_value = value_at(&state.values, node.last_row, node.column)
    return child + 2


cdef inline int64_t first_row(
    const uint32_t* entries,
    const HistogramState* state,
    int64_t index,
    int64_t start,
    int64_t stop,
    int64_t step,
) noexcept nogil:
    while start != stop:
        if state.node_of_row[entries[start] >> ROW_SHIFT] == index:
            return entries[start] >> ROW_SHIFT
        start += step
    return -1


cdef not_inlined mark_rows(
    const int32_t* rows,
    HistogramState state,
    int64_t first,
    int64_t stop,
    int64_t low,
    int64_t high,
) noexcept nogil:
    cdef FeatureValues values = state.values
    cdef bint is_plain = values.kind == "f" and not values.indptr
    cdef int64_t child
    for child in range(first, stop, 2):
        # From constant arguments, the compiler makes loops without needless tests.
        if is_plain and values.size == 4:
            mark_node(rows, state, child, low, high, 4)
        elif is_plain:
            mark_node(rows, state, child, low, high, 8)
        else:
            mark_node(rows, state, child, low, high, 0)


cdef inlined mark_node(
    const int32_t* rows, HistogramState state, int64_t child, int64_t low, int64_t high, int size
) noexcept nogil:
    """`size` is that of the floats of a dense X, and zero for any other."""
    cdef int64_t index = state.plans[child].parent, step = state.values.row_step * size, i, row
    cdef NodeRecord node = state.nodes[index]
    cdef const uint8_t* left_codes = state.left_codes + index * state.n_codes
    cdef const char* column = <char*>state.values.data
    cdef double sign = 1.0 - 2 * node.descending, last = sign * state.plans[index].last_value, value
    cdef bint categorical = state.n_categories[node.column] > 0, in_prefix, right
    column += node.column * state.values.column_step * size
    for i in range(max(node.start, low), min(node.stop, high)):
        row = rows[i]
        prefetch(column + rows[min(i + 2 * LOOKAHEAD, node.stop - 1)] * step)
        if size == 4:
            value = (<float*>(column + row * step))[0]
        elif size == 8:
            value = (<double*>(column + row * step))[0]
        else:
            value = value_at(&state.values, row, node.column)
        in_prefix = left_codes[<int64_t>value] if categorical else sign * value <= last
        right = in_prefix == node.descending
        state.goes_right[row], state.node_of_row[row] = right, child + right


cdef not_inlined divide_nodes(
    GrowthState growth, const HistogramState* state, int64_t first, int64_t stop
) noexcept nogil:
    cdef NodeRecord* nodes = state.nodes
    cdef HistogramNode* plans = state.plans
    cdef HistogramNode* plan
    cdef HistogramNode* small
    cdef HistogramNode* large
    cdef NodeRecord* node
    cdef int64_t child, index, smaller, larger, new
    cdef double offset
    cdef bint left_is_heavier
    # From these constants, the compiler makes loops without needless tests.
    growth.target.scan, growth.target.criterion, growth.target.n_targets = MEANS, SQUARED_ERROR, 1
    for child in range(first, stop, 2):
        index = plans[child].parent
        node, plan = &nodes[index], &plans[index]
        make_children(
            &growth, nodes, state.sums, index, state.goes_right, state.right_buffer + node.start
        )
        left_is_heavier = nodes[child].weight > nodes[child + 1].weight
        node.missing_left = node.descending if plan.met_missing else left_is_heavier
        smaller = child + (node.stop - node.middle < node.middle - node.start)
        larger = 2 * child + 1 - smaller
        for new in range(child, child + 2):
            nodes[new].open &= child + 2 < state.n_nodes
            prepare(&growth, state, new)
        plans[child].turn, plans[child + 1].turn = smaller, larger
        small, large = &plans[smaller], &plans[larger]
        small.slot, large.slot = (child + 1) // 2, plan.slot
        offset = small.source_weight * (small.centre - plan.centre) * (small.centre - plan.centre)
        if (
            nodes[larger].open
            and MAX_CANCELLATION * large.source_loss >= plan.source_loss
            and MAX_CANCELLATION * large.source_weight >= plan.source_weight
            and (MAX_CANCELLATION * small.source_loss >= offset or not nodes[smaller].open)
        ):
            small.centre = large.centre = plan.centre
            large.source_loss, large.source_weight = plan.source_loss, plan.source_weight
            small.source_loss += offset
            small.summed, large.summed, large.subtracted = True, False, True
