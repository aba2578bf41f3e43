# Make a node's runs of the columns that it draws. See _kernels/tree/fetch.py.

from libc.stdint cimport int32_t, int64_t, uint32_t

from fastml._ext.simd cimport LANES32
from fastml._ext.tree.draw cimport draw_column, first_slot, shuffle_position
from fastml._ext.tree.layout cimport (
    FILTER_RATIO, PANEL_WORDS, ROW_SHIFT, SECOND_CLASS, SHORT_RUN, TWO_CLASSES, FeatureValues,
    FetchWorkspace, GrowthState, Lookup, NodeRecord, Run, RunIndex, load_words, store_words,
)
from fastml._ext.tree.partition cimport can_split, divide_run
from fastml._ext.tree.sort cimport CODE_SHIFT, sort_keys, sort_run

cdef struct Draws:
    int64_t first, stop, last

cdef struct Fetched:
    int64_t n_runs, visits


cdef inline Fetched fetch_runs(
    const GrowthState* growth,
    const RunIndex* index,
    const FeatureValues* unsorted,
    const NodeRecord* node,
    Draws draws,
    FetchWorkspace* workspace,
    uint32_t* right_buffer,
) noexcept nogil:
    cdef const int32_t* rows = growth.rows + node.start
    cdef int64_t n = node.stop - node.start, n_columns = growth.limits.n_features
    cdef int64_t n_draws = 0, used = 0, visits = 0, i, column, number, length, line, n_runs = 0
    cdef uint32_t* entries
    cdef Run whole
    for i in range(n):
        workspace.outside[rows[i]] = 0
    while n_draws < (draws.stop if n_runs else draws.last):
        column = draw_column(node.seed, n_draws, workspace.moved, n_columns)
        n_draws += 1
        for number in range(2 * column, 2 * column + 2 * (n_draws > draws.first)):
            entries = growth.entries + used
            if index.runs:
                whole = index.runs[number]
                visits += min(whole.length, n) + 1
                if whole.length == 0:
                    continue
                if whole.length <= FILTER_RATIO * n + SHORT_RUN:
                    for i from 0 <= i < whole.length by LANES32:
                        store_words(entries + i, load_words(index.entries + whole.start + i))
                    length = divide_run(entries, whole.length, workspace.outside, right_buffer)
                else:
                    length = look_up(index.words, index.lookups[number], rows, n, workspace.keys[0])
                    line = sort_keys(workspace, length, index.lookups[number].bits)
                    write_run(workspace.keys[line], length, entries)
            else:
                whole = Run(0, 0, column, number & 1, unsorted.common[column] != 0)
                visits += 1
                length = sort_run(unsorted[0], number, rows, n, workspace, entries, &visits)
            whole.start, whole.length = used, length
            workspace.runs[n_runs] = whole
            if can_split(growth.entries, whole, n):
                n_runs, used = n_runs + 1, used + length
    for i in range(n_draws):
        workspace.moved[shuffle_position(node.seed, i, n_columns)] = 0
    for i in range(n):
        workspace.outside[rows[i]] = 1
    if growth.target.scan == TWO_CLASSES:
        flag_entries(growth.entries, used, growth.target.labels)
    return Fetched(n_runs, visits)


cdef inline void flag_entries(uint32_t* entries, int64_t n, const int32_t* labels) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        entries[i] |= SECOND_CLASS * labels[entries[i] >> ROW_SHIFT]


cdef inline int64_t look_up(
    const uint32_t* all_words, Lookup lookup, const int32_t* rows, int64_t n, int64_t* keys
) noexcept nogil:
    cdef const uint32_t* words = all_words + lookup.start
    cdef int64_t mask = (<int64_t>1 << lookup.bits) - 1, count = 0
    cdef int64_t i, row, slot, code, key
    for i in range(n):
        row = rows[i]
        if lookup.slots:
            slot = first_slot(row, lookup.slots)
            while words[2 * slot] and words[2 * slot + 1] != row:
                slot = slot + 1 if slot + 1 < lookup.slots else 0
            code = words[2 * slot]
        else:
            code = words[row * PANEL_WORDS] >> lookup.shift & mask
        keys[i] = code << CODE_SHIFT | row << ROW_SHIFT
    for i in range(n):
        key = keys[i]
        keys[count] = key
        count += key >> CODE_SHIFT != 0
    return count


cdef inline void write_run(const int64_t* keys, int64_t n, uint32_t* entries) noexcept nogil:
    cdef int64_t previous = 0, i
    for i in range(n):
        entries[i] = <uint32_t>keys[i] | (keys[i] >> CODE_SHIFT != previous)
        previous = keys[i] >> CODE_SHIFT
