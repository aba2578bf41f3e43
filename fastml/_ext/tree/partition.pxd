# Divide a node's rows and runs between its children. See _kernels/tree/partition.py.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from fastml._ext.simd cimport LANES32, count_bits, not_inlined
from fastml._ext.splitmix cimport mix
from fastml._ext.tree.describe cimport describe_node, first_listed, sum_children
from fastml._ext.tree.draw cimport LEFT_SEED, RIGHT_SEED
from fastml._ext.tree.layout cimport (
    CAN_COMPRESS, MEANS, MEDIANS, NEW_VALUE, ROW_SHIFT, GrowthState, NodeRecord, Run, TreeTarget,
    lanes_with, load_words, packed_lanes, store_first_words, store_words, words32,
)

cdef struct Side:
    int64_t n_rows
    Run* runs
    int64_t n_runs


cdef inline not_inlined divide_runs(
    uint32_t* entries,
    const Run* runs,
    int64_t n_runs,
    const uint8_t* goes_right,
    uint32_t* right_buffer,
    Side* left,
    Side* right,
) noexcept nogil:
    cdef Run* lefts = left.runs
    cdef Run* rights = right.runs
    cdef int64_t index, kept
    cdef Run run
    for index in range(n_runs):
        run = runs[index]
        kept = divide_run(entries + run.start, run.length, goes_right, right_buffer)
        copy_back(entries + run.start + kept, right_buffer, run.length - kept)
        lefts[index] = Run(run.start, kept, run.column, run.descending, run.has_missing)
        rights[index] = Run(
            run.start + kept, run.length - kept, run.column, run.descending, run.has_missing
        )
    left.n_runs = keep_runs(entries, lefts, n_runs, left.n_rows)
    right.n_runs = keep_runs(entries, rights, n_runs, right.n_rows)


cdef inline int64_t keep_runs(
    const uint32_t* entries, Run* runs, int64_t n_runs, int64_t n
) noexcept nogil:
    cdef int64_t count = 0, index
    cdef Run run
    for index in range(n_runs if n else 0):
        run = runs[index]
        runs[count] = run
        count += can_split(entries, run, n)
    return count


cdef inline bint can_split(const uint32_t* entries, Run run, int64_t n) noexcept nogil:
    cdef int64_t n_values = run.length < n, done = 0, flags
    cdef bint mirrored = (run.length == n) & run.descending & run.has_missing
    while True:
        flags = lanes_with(load_words(entries + run.start + done), NEW_VALUE)
        n_values += count_bits(flags & (1 << min(run.length - done, <int64_t>LANES32)) - 1)
        done += LANES32
        if (n_values > 1) | (done >= run.length):
            return (n_values > 1) & (not mirrored)


cdef inline void copy_back(
    uint32_t* entries, const uint32_t* right_buffer, int64_t count
) noexcept nogil:
    cdef int64_t i
    for i from 0 <= i <= count by LANES32:
        store_first_words(entries + i, load_words(right_buffer + i), count - i)


cdef inline int64_t divide_run(
    uint32_t* entries, int64_t length, const uint8_t* goes_right, uint32_t* right_buffer
) noexcept nogil:
    """The entries that go right are left in `right_buffer`."""
    if CAN_COMPRESS:
        return divide_by_vectors(entries, length, goes_right, right_buffer)
    return divide_scalar(entries, length, goes_right, right_buffer)


cdef inline int64_t divide_scalar(
    uint32_t* entries, int64_t length, const uint8_t* goes_right, uint32_t* right_buffer
) noexcept nogil:
    cdef int64_t left = 0, right = 0, i
    cdef uint32_t carry_left = 0, carry_right = 0, side, to_left, to_right
    for i in range(length):
        side = goes_right[entries[i] >> ROW_SHIFT]
        to_left, to_right = entries[i] | carry_left, entries[i] | carry_right
        entries[left], right_buffer[right] = to_left, to_right
        carry_left, carry_right = to_left & side, to_right & (side ^ 1)
        left += side ^ 1
        right += side
    return left


cdef inline int64_t divide_by_vectors(
    uint32_t* entries, int64_t length, const uint8_t* goes_right, uint32_t* right_buffer
) noexcept nogil:
    cdef int64_t left = 0, right = 0, carry_left = 0, carry_right = 0
    cdef int64_t all_lanes = (1 << LANES32) - 1, i, lanes, lefts, rights, flags
    cdef words32 vector
    for i from 0 <= i < length by LANES32:
        vector, lanes = load_words(entries + i), (1 << min(length - i, <int64_t>LANES32)) - 1
        rights = marked_lanes(entries + i, goes_right) & lanes
        lefts, flags = lanes ^ rights, lanes_with(vector, NEW_VALUE)
        carry_left += (flags & rights) + (all_lanes ^ lefts)
        carry_right += (flags & lefts) + (all_lanes ^ rights)
        store_first_words(
            entries + left, packed_lanes(vector, carry_left, lefts), count_bits(lefts)
        )
        store_words(right_buffer + right, packed_lanes(vector, carry_right, rights))
        carry_left, carry_right = carry_left >> LANES32, carry_right >> LANES32
        left += count_bits(lefts)
        right += count_bits(rights)
    return left


cdef inline int64_t marked_lanes(const uint32_t* entries, const uint8_t* marks) noexcept nogil:
    cdef int64_t marked = 0, lane
    for lane in range(LANES32):
        marked = 2 * marked + marks[entries[LANES32 - 1 - lane] >> ROW_SHIFT]
    return marked


cdef inline void make_children(
    const GrowthState* growth,
    NodeRecord* nodes,
    double* sums,
    int64_t index,
    const uint8_t* goes_right,
    uint32_t* right_buffer,
) noexcept nogil:
    cdef NodeRecord* node = &nodes[index]
    cdef const TreeTarget* target = &growth.target
    cdef int64_t child = node.child, n_sums = target.n_sums, middle = 0, k, new
    cdef int32_t* rows
    for k in range(target.n_targets if target.scan == MEDIANS else 1):
        rows = growth.rows + first_listed(growth.n_listed, target, node, k)
        middle = node.start + divide_rows(rows, node.stop - node.start, goes_right, right_buffer)
    cdef NodeRecord* left = &nodes[child]
    cdef NodeRecord* right = &nodes[child + 1]
    left.start, left.stop, left.seed = node.start, middle, mix(node.seed, LEFT_SEED)
    right.start, right.stop, right.seed = middle, node.stop, mix(node.seed, RIGHT_SEED)
    node.middle, left.left_turns, right.left_turns = middle, node.left_turns + 1, 0
    if target.scan < MEANS:
        sum_children(growth.rows, target, nodes, sums, index, child)
    for new in range(child, child + 2):
        nodes[new].depth = node.depth + 1
        nodes[new].lower, nodes[new].upper = node.lower, node.upper
        describe_node(
            growth.rows, growth.n_listed, target, &growth.limits, &nodes[new], sums + new * n_sums
        )


cdef inline int64_t divide_rows(
    int32_t* rows, int64_t n, const uint8_t* goes_right, uint32_t* right_buffer
) noexcept nogil:
    cdef int64_t left = 0, right = 0, i, row, side
    for i in range(n):
        row = rows[i]
        side = goes_right[row]
        rows[left], right_buffer[right] = row, row
        left += 1 - side
        right += side
    for i in range(right):
        rows[left + i] = right_buffer[i]
    return left
