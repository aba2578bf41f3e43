"""The passes around the sort that turns columns into runs. See _kernels/tree/rank.py."""

from libc.stdint cimport int64_t, uint8_t, uint32_t

from fastml._ext.simd cimport prefetch
from fastml._ext.tree.draw cimport first_slot
from fastml._ext.tree.layout cimport (
    EQUAL, MAX_INSERTION_SORT, NEW_VALUE, PANEL_WORDS, RESOLVED, ROW_SHIFT, UNRESOLVED,
    FeatureValues, Lookup, Run, address, as_values, stored_value,
)
from fastml._ext.tree.sort cimport ordered_word

cdef enum:
    ROW_BLOCK = 256
    MAX_MOVES = 8

cdef struct Column:
    int64_t origin, step


def pack_keys(
    values,
    int64_t first,
    const int64_t[::1] starts,
    int64_t mask,
    int64_t[::1] keys,
    int64_t[::1] counts,
):
    cdef FeatureValues table = as_values(values)
    cdef int64_t lost = 0, block = mask + 1 if table.indptr else ROW_BLOCK, done, j, end, place, at
    cdef double value, skipped
    cdef Column column
    with nogil:
        counts[:] = 0
        for done from 0 <= done <= mask by block:
            for j in range(counts.shape[0]):
                column, skipped = locate(&table, first + j), table.common[first + j]
                end = starts[j] + counts[j]
                for place in range(done, min(done + block, starts[j + 1] - starts[j])):
                    at = column.origin + place * column.step
                    value = stored_value(&table, at)
                    prefetch(<char*>table.data + (at + ROW_BLOCK * column.step) * table.size)
                    lost |= ordered_word(value)
                    keys[end] = ordered_word(value) & ~mask | place
                    end += (value < skipped) | (value > skipped)
                counts[j] = end - starts[j]
        for j in range(counts.shape[0]):
            if counts[j] <= MAX_INSERTION_SORT:
                insertion_sort(&keys[starts[j]], counts[j])
    return lost & mask != 0


cdef inline Column locate(const FeatureValues* values, int64_t column) noexcept nogil:
    if values.indptr:
        return Column(values.indptr[column], 1)
    return Column(column * values.column_step, values.row_step)


cdef inline double value_of(
    const FeatureValues* values, Column column, int64_t place
) noexcept nogil:
    return stored_value(values, column.origin + place * column.step)


cdef inline void insertion_sort(int64_t* keys, int64_t n) noexcept nogil:
    cdef int64_t i, key, hole
    for i in range(1, n):
        key, hole = keys[i], i
        while hole > 0 and keys[hole - 1] > key:
            keys[hole] = keys[hole - 1]
            hole -= 1
        keys[hole] = key


def resolve_ties(
    values,
    int64_t first,
    const int64_t[::1] starts,
    const int64_t[::1] counts,
    int64_t mask,
    int64_t[::1] keys,
    uint8_t[::1] ties,
):
    cdef FeatureValues table = as_values(values)
    cdef int64_t j
    with nogil:
        for j in range(counts.shape[0]):
            ties[j] = resolve_column(
                &table, locate(&table, first + j), &keys[starts[j]], counts[j], mask
            )


cdef int resolve_column(
    const FeatureValues* values, Column column, int64_t* keys, int64_t n, int64_t mask
) noexcept nogil:
    cdef int64_t moves = MAX_MOVES * n, i, key, hole
    cdef int outcome = EQUAL
    cdef double before, value
    for i in range(1, n):
        key, hole = keys[i], i
        while hole > 0 and (keys[hole - 1] ^ key) & ~mask == 0:
            before = value_of(values, column, keys[hole - 1] & mask)
            value = value_of(values, column, key & mask)
            if before != value:
                outcome = RESOLVED
            if before <= value:
                break
            keys[hole] = keys[hole - 1]
            hole -= 1
        keys[hole] = key
        moves -= i - hole
        if moves < 0:
            return UNRESOLVED
    return outcome


def write_runs(
    values,
    int64_t first,
    const int64_t[::1] starts,
    const int64_t[::1] counts,
    int64_t mask,
    const int64_t[::1] keys,
    const uint8_t[::1] ties,
    runs,
    uint32_t[::1] entries,
):
    cdef FeatureValues table = as_values(values)
    cdef Run* pair = <Run*>address(runs)
    cdef int64_t j, i, side, start, count, below, above, middle, key, previous, place, row
    cdef bint new, lossy
    cdef Column column
    with nogil:
        for j in range(counts.shape[0]):
            column, lossy = locate(&table, first + j), ties[j] != EQUAL
            start, count = starts[j], counts[j]
            below, above = 0, count
            while below < above:
                middle = (below + above) // 2
                if value_of(&table, column, keys[start + middle] & mask) < table.common[first + j]:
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
                    place, new = key & mask, (i == 0) | ((key ^ previous) & ~mask != 0)
                    if lossy and not new:
                        new = value_of(&table, column, place) != value_of(
                            &table, column, previous & mask
                        )
                    row = table.indices[column.origin + place] if table.indptr else place
                    entries[pair[side].start + i] = row << ROW_SHIFT | NEW_VALUE * new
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
