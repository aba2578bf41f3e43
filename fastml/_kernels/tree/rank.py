"""The passes around the sort that turns columns into runs, and those that give runs their codes.

A key is a value's leading bits, as an integer of the same order, above the value's place in its
column. NumPy sorts such keys with vector instructions, far faster than it finds an `argsort`.
"""

from typing import Any

import numpy as np

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import item, prefetch
from fastml._kernels.tree.draw import first_slot
from fastml._kernels.tree.scan import row_at
from fastml._kernels.tree.sort import ordered_word
from fastml._layouts.tree import (
    EQUAL,
    MAX_INSERTION_SORT,
    NEW_VALUE,
    PANEL_WORDS,
    RESOLVED,
    ROW_SHIFT,
    UNRESOLVED,
    FeatureValues,
)
from fastml._typing import Array, Read, Write

ROW_BLOCK = 256  # rows that stay in the cache while each of their columns is read
MAX_MOVES = 8  # moves for each key, after which the insertion sort of ties gives up


@kernel
def pack_keys(
    values: FeatureValues, first: int, starts: Read, mask: int, keys: Write, counts: Write
) -> bool:
    """List the keys of each column from `first` on, without its NaNs and its common value.

    Column j has room from `starts[j]` to `starts[j + 1]`. Columns of up to MAX_INSERTION_SORT keys
    are sorted here too. Returns whether any value lost bits to the places under `mask`.
    """
    lost, block = 0, mask + 1 if len(values.indptr) else ROW_BLOCK
    counts[:] = 0
    for done in range(0, mask + 1, block):
        for j in range(len(counts)):
            (origin, step), skipped = _locate(values, first + j), values.common[first + j]
            end = starts[j] + counts[j]
            for place in range(done, min(done + block, starts[j + 1] - starts[j])):
                value = np.float64(item(values.data, origin + place * step))
                prefetch(
                    values.data, min(origin + (place + ROW_BLOCK) * step, len(values.data) - 1)
                )
                lost |= ordered_word(value)
                keys[np.uint64(end)] = ordered_word(value) & ~mask | place
                end += (value < skipped) | (value > skipped)
            counts[j] = end - starts[j]
    for j in range(len(counts)):
        if counts[j] <= MAX_INSERTION_SORT:
            _insertion_sort(keys[starts[j] : starts[j] + counts[j]])
    return lost & mask != 0


@inline
def _locate(values: FeatureValues, column: int) -> tuple[int, int]:
    """Return where a column begins in `values.data`, and the step between its places."""
    if len(values.indptr):
        return values.indptr[column], 1
    return column * values.column_step, values.row_step


@inline
def _value(values: FeatureValues, column: int, place: int) -> Any:
    origin, step = _locate(values, column)
    return np.float64(item(values.data, origin + place * step))


@inline
def _insertion_sort(keys: Array) -> None:
    for i in range(1, len(keys)):
        key, hole = keys[i], i
        while hole > 0 and keys[hole - 1] > key:
            keys[hole] = keys[hole - 1]
            hole -= 1
        keys[hole] = key


@kernel
def resolve_ties(
    values: FeatureValues,
    first: int,
    starts: Read,
    counts: Read,
    mask: int,
    keys: Write,
    ties: Write,
) -> None:
    """Order the sorted keys that tie only because they lost bits, by their full values.

    `ties` gets the outcome for each column.
    """
    for j in range(len(counts)):
        ties[j] = _resolve_column(values, first + j, keys[starts[j] : starts[j] + counts[j]], mask)


@helper
def _resolve_column(values: FeatureValues, column: int, keys: Array, mask: int) -> int:
    moves, outcome = MAX_MOVES * len(keys), EQUAL
    for i in range(1, len(keys)):
        key, hole = keys[i], i
        while hole > 0 and (keys[hole - 1] ^ key) & ~mask == 0:
            before = _value(values, column, keys[hole - 1] & mask)
            value = _value(values, column, key & mask)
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


@kernel
def write_runs(
    values: FeatureValues,
    first: int,
    starts: Read,
    counts: Read,
    mask: int,
    keys: Read,
    ties: Read,
    runs: Write,
    entries: Write,
) -> None:
    """Fill each column's two runs, whose entries begin at the start of the first."""
    for j in range(len(counts)):
        column, count, lossy = first + j, counts[j], ties[j] != EQUAL
        ordered, origin = keys[starts[j] : starts[j] + count], _locate(values, column)[0]
        below, above = 0, count
        while below < above:
            middle = (below + above) // 2
            if _value(values, column, ordered[middle] & mask) < values.common[column]:
                below = middle + 1
            else:
                above = middle
        up, down = runs[2 * j], runs[2 * j + 1]
        up.length, down.length = below, count if up.has_missing else count - below
        down.start = up.start + below
        for run, begin, step in ((up, 0, 1), (down, count - 1, -1)):
            out, previous = entries[run.start :], ~0
            for i in range(run.length):
                key = item(ordered, begin + i * step)
                place, new = key & mask, (i == 0) | ((key ^ previous) & ~mask != 0)
                if lossy and not new:
                    new = _value(values, column, place) != _value(values, column, previous & mask)
                row = item(values.indices, origin + place) if len(values.indptr) else place
                out[i], previous = row << ROW_SHIFT | NEW_VALUE * new, key


@kernel
def count_values(entries: Read, runs: Read, counts: Write) -> None:
    """Write how many distinct values each run has."""
    for number in range(len(runs)):
        start, count = runs[number].start, 0
        for i in range(runs[number].length):
            count += item(entries, start + i) & NEW_VALUE
        counts[number] = count


@kernel
def write_codes(entries: Read, runs: Read, lookups: Read, words: Write) -> None:
    """Enter the codes of each run's rows in `words`, which are zero before."""
    for number in range(len(runs)):
        run, lookup, code = runs[number], lookups[number], 0
        start, slots, shift = lookup.start, lookup.slots, lookup.shift
        for i in range(run.start, run.start + run.length):
            row = row_at(entries, i)
            code += item(entries, i) & NEW_VALUE
            if slots:
                slot = first_slot(row, slots)
                while item(words, start + 2 * slot):
                    slot = slot + 1 if slot + 1 < slots else 0
                words[start + 2 * slot], words[start + 2 * slot + 1] = code, row
            else:
                words[np.uint64(start + row * PANEL_WORDS)] |= code << shift
