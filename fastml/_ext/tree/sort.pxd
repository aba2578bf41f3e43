# Sort a node's rows by their digits. See _kernels/tree/sort.py.

from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastml._ext.simd cimport LANES64, lowest_bit
from fastml._ext.tree.layout cimport (
    DIGIT_BITS, ROW_SHIFT, FeatureValues, FetchWorkspace, count_below, stored_value,
)

cdef enum:
    CODE_SHIFT = 32
    CODE_BITS = 31
    MAX_PAIRWISE_SORT = 40


cdef inline int64_t sort_keys(
    FetchWorkspace* workspace, int64_t n, int64_t code_bits
) noexcept nogil:
    cdef int64_t* source = workspace.keys[0]
    cdef int64_t* target = workspace.keys[1]
    cdef int32_t* counts = workspace.counts
    cdef int64_t i, j, below, done, shift, digit, before
    if code_bits == 1:
        return 0
    if n <= MAX_PAIRWISE_SORT:
        for i in range(LANES64):
            source[n + i] = INT64_MAX
        for i in range(n):
            below = 0
            for j from 0 <= j < n by LANES64:
                below += count_below(source + j, source[i])
            target[below] = source[i]
        return 1
    cdef int64_t widest = DIGIT_BITS if n >> DIGIT_BITS - 1 else 8
    cdef int64_t passes = (code_bits + widest - 1) // widest
    cdef int64_t digit_bits = (code_bits + passes - 1) // passes, mask = (1 << digit_bits) - 1
    for done in range(passes):
        shift = CODE_SHIFT + done * digit_bits
        memset(counts, 0, (mask + 1) * sizeof(int32_t))
        for i in range(n):
            counts[source[i] >> shift & mask] += 1
        before = 0
        for digit in range(mask + 1):
            counts[digit], before = before, before + counts[digit]
        for i in range(n):
            digit = source[i] >> shift & mask
            target[counts[digit]] = source[i]
            counts[digit] += 1
        source, target = target, source
    return passes & 1


cdef inline int64_t sort_run(
    FeatureValues values,
    int64_t number,
    const int32_t* rows,
    int64_t n,
    FetchWorkspace* workspace,
    uint32_t* entries,
    int64_t* visits,
) noexcept nogil:
    """Returns the run's length, and adds the number of values that were read to `visits`."""
    cdef int64_t column = number >> 1, first = 0, stop = n, count = 0, i, row, at
    cdef int64_t* words = workspace.listed[0]
    cdef int64_t* listed = workspace.listed[1]
    cdef double sign = 1 - 2 * (number & 1), common = values.common[column], value
    cdef bint dense = not values.indptr
    if not dense:
        first, stop = values.indptr[column], values.indptr[column + 1]
    for i in range(first, stop):
        row = rows[i] if dense else values.indices[i]
        at = row * values.row_step + column * values.column_step if dense else i
        value = sign * stored_value(&values, at)
        words[count], listed[count] = ordered_word(value), row
        count += (value < common) & (workspace.outside[row] == 0)
    sort_listed(workspace, count)
    for i in range(count):
        entries[i] = listed[i] << ROW_SHIFT | (i == 0 or words[i] != words[i - 1])
    visits[0] += stop - first
    return count


cdef inline int64_t ordered_word(double value) noexcept nogil:
    cdef int64_t word = 0
    memcpy(&word, &value, sizeof(word))
    return -(word & INT64_MAX) if word < 0 else word


cdef inline void sort_listed(FetchWorkspace* workspace, int64_t n) noexcept nogil:
    cdef const int64_t* words = workspace.listed[0]
    cdef int64_t** keys = workspace.keys
    cdef int64_t varying = 0, shift, width, mask, line, field, i
    for i in range(n):
        varying |= words[i] ^ words[0]
    while varying:
        shift, width = lowest_bit(varying), 2
        while width < CODE_BITS and shift + width < 64 and varying >> shift + width:
            width += 1
        mask = (<int64_t>1 << width) - 1
        for i in range(n):
            keys[0][i] = ((words[i] ^ ~INT64_MAX) >> shift & mask) << CODE_SHIFT | i
        line = sort_keys(workspace, n, width)
        for field in range(2):
            for i in range(n):
                keys[1 - line][i] = workspace.listed[field][<uint32_t>keys[line][i]]
            memcpy(workspace.listed[field], keys[1 - line], n * sizeof(int64_t))
        varying &= ~(<uint64_t>mask << shift)
