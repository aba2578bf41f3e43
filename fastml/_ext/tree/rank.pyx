"""The passes around the sort that turns columns into runs. See _kernels/tree/rank.py."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from fastml._ext.simd cimport prefetch
from fastml._ext.tree.draw cimport first_slot
from fastml._ext.tree.layout cimport (
    MAX_INSERTION_SORT, NEW_VALUE, PANEL_WORDS, ROW_SHIFT, Lookup, Run, address, value_t,
)
from fastml._ext.tree.sort cimport ordered_word

cdef enum:
    ROW_BLOCK = 256
    MAX_MOVES = 8


def gather_columns(
    const value_t[::1] X,
    int64_t row_step,
    int64_t column_step,
    int64_t first,
    const double[::1] common,
    double[:, ::1] values,
    int32_t[:, ::1] rows,
    int64_t[::1] counts,
):
    cdef int64_t width = values.shape[0], n = values.shape[1], block, i, j, count, at
    cdef double value, skipped
    with nogil:
        counts[:] = 0
        for block from 0 <= block < n by ROW_BLOCK:
            for j in range(width):
                count, skipped = counts[j], common[j]
                for i in range(block, min(block + ROW_BLOCK, n)):
                    at = i * row_step + (first + j) * column_step
                    value = X[at]
                    prefetch(&X[min(at + ROW_BLOCK * row_step, X.shape[0] - 1)])
                    values[j, count], rows[j, count] = value, i
                    count += (value < skipped) | (value > skipped)
                counts[j] = count


def pack_keys(
    const double[::1] values,
    const int64_t[::1] starts,
    const int64_t[::1] counts,
    int64_t mask,
    int64_t[::1] keys,
):
    cdef int64_t lost = 0, j, start, place, ordered, key, hole
    with nogil:
        for j in range(starts.shape[0]):
            start = starts[j]
            for place in range(counts[j]):
                ordered = ordered_word(values[start + place])
                lost |= ordered & mask
                key, hole = ordered & ~mask | place, start + place
                while counts[j] <= MAX_INSERTION_SORT and hole > start and keys[hole - 1] > key:
                    keys[hole] = keys[hole - 1]
                    hole -= 1
                keys[hole] = key
    return lost != 0


def resolve_ties(
    const double[::1] values,
    const int64_t[::1] starts,
    const int64_t[::1] counts,
    int64_t mask,
    int64_t[::1] keys,
    uint8_t[::1] resolved,
):
    cdef int64_t j
    with nogil:
        for j in range(starts.shape[0]):
            resolved[j] = resolve_column(&values[starts[j]], &keys[starts[j]], counts[j], mask)


cdef bint resolve_column(
    const double* values, int64_t* keys, int64_t n, int64_t mask
) noexcept nogil:
    cdef int64_t moves = MAX_MOVES * n, i, key, hole
    for i in range(1, n):
        key, hole = keys[i], i
        while hole > 0 and (keys[hole - 1] ^ key) & ~mask == 0:
            if values[keys[hole - 1] & mask] <= values[key & mask]:
                break
            keys[hole] = keys[hole - 1]
            hole -= 1
        keys[hole] = key
        moves -= i - hole
        if moves < 0:
            return False
    return True


def write_runs(
    const double[::1] values,
    const int32_t[::1] rows,
    const int64_t[::1] starts,
    const int64_t[::1] counts,
    int64_t mask,
    const int64_t[::1] keys,
    bint lossy,
    const double[::1] common,
    runs,
    uint32_t[::1] entries,
):
    cdef Run* pair = <Run*>address(runs)
    cdef int64_t j, i, side, start, count, below, above, middle, key, previous
    cdef bint new
    with nogil:
        for j in range(starts.shape[0]):
            start, count = starts[j], counts[j]
            below, above = 0, count
            while below < above:
                middle = (below + above) // 2
                if values[start + (keys[start + middle] & mask)] < common[j]:
                    below = middle + 1
                else:
                    above = middle
            pair[0].length = below
            pair[1].length = count if pair[0].has_missing else count - below
            pair[1].start = pair[0].start + below
            for side in range(2):
                previous = 0
                for i in range(pair[side].length):
                    key = keys[start + (count - 1 - i if side else i)]
                    new = (i == 0) | ((key ^ previous) & ~mask != 0)
                    if lossy and not new:
                        new = values[start + (key & mask)] != values[start + (previous & mask)]
                    entries[pair[side].start + i] = (
                        <uint32_t>rows[start + (key & mask)] << ROW_SHIFT | NEW_VALUE * new
                    )
                    previous = key
            pair += 2


def count_values(const uint32_t[::1] entries, runs, int64_t[::1] counts):
    cdef const Run* listed = <Run*>address(runs)
    cdef int64_t number, i, count
    with nogil:
        for number in range(counts.shape[0]):
            count = 0
            for i in range(listed[number].start, listed[number].start + listed[number].length):
                count += entries[i] & NEW_VALUE
            counts[number] = count


def write_codes(const uint32_t[::1] entries, runs, lookups, uint32_t[::1] words):
    cdef const Run* listed = <Run*>address(runs)
    cdef const Lookup* places = <Lookup*>address(lookups)
    cdef int64_t n_runs = len(runs), number, i, row, slot, slots, shift
    cdef uint32_t code
    cdef uint32_t* own
    with nogil:
        for number in range(n_runs):
            own, code = &words[places[number].start], 0
            slots, shift = places[number].slots, places[number].shift
            for i in range(listed[number].start, listed[number].start + listed[number].length):
                row = entries[i] >> ROW_SHIFT
                code += entries[i] & NEW_VALUE
                if slots:
                    slot = first_slot(row, slots)
                    while own[2 * slot]:
                        slot = slot + 1 if slot + 1 < slots else 0
                    own[2 * slot], own[2 * slot + 1] = code, row
                else:
                    own[row * PANEL_WORDS] |= code << shift
