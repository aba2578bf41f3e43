"""The passes around the sort that turns columns into runs, and those that give runs their codes.

A key is a value's leading bits, as an integer of the same order, above the value's place in its
column. NumPy sorts such keys with vector instructions, far faster than it finds an `argsort`.
"""

import numpy as np

from fastml._kernels.jit import helper, kernel
from fastml._kernels.simd import item, prefetch
from fastml._kernels.tree.draw import first_slot
from fastml._kernels.tree.scan import row_at
from fastml._kernels.tree.sort import ordered_word
from fastml._layouts.tree import MAX_INSERTION_SORT, NEW_VALUE, PANEL_WORDS, ROW_SHIFT
from fastml._typing import Array, Read, Write

ROW_BLOCK = 256  # rows that stay in the cache while each of their columns is read
MAX_MOVES = 8  # moves for each key, after which the insertion sort of ties gives up


@kernel
def gather_columns(
    X: Read,
    row_step: int,
    column_step: int,
    first: int,
    common: Read,
    values: Write,
    rows: Write,
    counts: Write,
) -> None:
    """List each column of the flat X from `first` on, without its NaNs and its common value."""
    width, n = values.shape
    counts[:] = 0
    for block in range(0, n, ROW_BLOCK):
        for j in range(width):
            count, skipped = counts[j], common[j]
            for i in range(block, min(block + ROW_BLOCK, n)):
                at = i * row_step + (first + j) * column_step
                value = np.float64(item(X, at))
                prefetch(X, min(at + ROW_BLOCK * row_step, len(X) - 1))
                values[j, np.uint64(count)], rows[j, np.uint64(count)] = value, i
                count += (value < skipped) | (value > skipped)
            counts[j] = count


@kernel
def pack_keys(values: Read, starts: Read, counts: Read, mask: int, keys: Write) -> bool:
    """Write the keys, with places under `mask`. Returns whether any value lost bits.

    Columns of up to MAX_INSERTION_SORT values are sorted here too.
    """
    lost = 0
    for j in range(len(starts)):
        column, packed = values[starts[j] :], keys[starts[j] :]
        for place in range(counts[j]):
            ordered = ordered_word(column[place])
            lost |= ordered & mask
            key, hole = ordered & ~mask | place, place
            while counts[j] <= MAX_INSERTION_SORT and hole > 0 and packed[hole - 1] > key:
                packed[hole] = packed[hole - 1]
                hole -= 1
            packed[hole] = key
    return lost != 0


@kernel
def resolve_ties(
    values: Read, starts: Read, counts: Read, mask: int, keys: Write, resolved: Write
) -> None:
    """Order the sorted keys that tie only because they lost bits, by their full values.

    `resolved` is False for a column with too many such ties, which the caller must sort again.
    """
    for j in range(len(starts)):
        resolved[j] = _resolve_column(
            values[starts[j] :], keys[starts[j] : starts[j] + counts[j]], mask
        )


@helper
def _resolve_column(values: Array, keys: Array, mask: int) -> bool:
    moves = MAX_MOVES * len(keys)
    for i in range(1, len(keys)):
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


@kernel
def write_runs(
    values: Read,
    rows: Read,
    starts: Read,
    counts: Read,
    mask: int,
    keys: Read,
    lossy: bool,
    common: Read,
    runs: Write,
    entries: Write,
) -> None:
    """Fill each column's two runs, whose entries begin at the start of the first."""
    for j in range(len(starts)):
        start, count = starts[j], counts[j]
        column, listed, ordered = values[start:], rows[start:], keys[start : start + count]
        below, above = 0, count
        while below < above:
            middle = (below + above) // 2
            if column[ordered[middle] & mask] < common[j]:
                below = middle + 1
            else:
                above = middle
        up, down = runs[2 * j], runs[2 * j + 1]
        up.length, down.length = below, count if up.has_missing else count - below
        down.start = up.start + below
        for run, first, step in ((up, 0, 1), (down, count - 1, -1)):
            out, previous = entries[run.start :], ~0
            for i in range(run.length):
                key = item(ordered, first + i * step)
                new = (i == 0) | ((key ^ previous) & ~mask != 0)
                if lossy and not new:
                    new = item(column, key & mask) != item(column, previous & mask)
                out[i], previous = item(listed, key & mask) << ROW_SHIFT | NEW_VALUE * new, key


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
