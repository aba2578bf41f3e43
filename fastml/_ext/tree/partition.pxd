# Divide a node's runs between its children. See _kernels/tree/partition.py.

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcpy

from fastml._ext.simd cimport LANES32, count_bits
from fastml._ext.tree.layout cimport (
    CAN_COMPRESS, NEW_VALUE, ROW_SHIFT, Run, lanes_with, load_words, marked_lanes, store_lanes,
    words32,
)

cdef struct Side:
    int64_t n_rows
    Run* runs
    int64_t n_runs


cdef inline void divide_runs(
    uint32_t* entries,
    const Run* runs,
    int64_t n_runs,
    const uint8_t* goes_right,
    uint32_t* right_buffer,
    Side* left,
    Side* right,
) noexcept nogil:
    cdef int64_t index, kept
    cdef Run run
    for index in range(n_runs):
        run = runs[index]
        kept = divide_run(entries + run.start, run.length, goes_right, right_buffer)
        memcpy(entries + run.start + kept, right_buffer, (run.length - kept) * sizeof(uint32_t))
        record_run(entries, run, run.start, kept, left)
        record_run(entries, run, run.start + kept, run.length - kept, right)


cdef inline void record_run(
    const uint32_t* entries, Run run, int64_t start, int64_t length, Side* side
) noexcept nogil:
    cdef int64_t i
    run.start, run.length = start, length
    side.runs[side.n_runs] = run
    if length != side.n_rows:
        side.n_runs += (length > 0) & (side.n_rows > 0)
    elif not (run.descending and run.has_missing):
        for i in range(start + 1, start + length):
            if entries[i] & NEW_VALUE:
                side.n_runs += 1
                return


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
        rights = marked_lanes(goes_right, vector, ROW_SHIFT, lanes)
        lefts, flags = lanes ^ rights, lanes_with(vector, NEW_VALUE)
        carry_left += (flags & rights) + (all_lanes ^ lefts)
        carry_right += (flags & lefts) + (all_lanes ^ rights)
        store_lanes(entries + left, vector, carry_left, lefts)
        store_lanes(right_buffer + right, vector, carry_right, rights)
        carry_left, carry_right = carry_left >> LANES32, carry_right >> LANES32
        left += count_bits(lefts)
        right += count_bits(rights)
    return left
