"""Make a node's runs of the columns that it draws, and touch no other column.

A large node sifts its rows out of the index's run. A small one looks up its rows' codes and sorts
them, as keys that hold a code above an entry.
"""

from typing import Any

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import LANES32, LANES64, bits, count_bits, item, load, store
from fastml._kernels.tree_draw import draw_column, first_slot, picked_place
from fastml._kernels.tree_partition import divide_run, offer_run
from fastml._kernels.tree_scan import row_at, wide
from fastml._layouts.tree import (
    DIGIT_BITS,
    PANEL_WORDS,
    ROW_SHIFT,
    SECOND_CLASS,
    SHORT_RUN,
    SIFTED,
    TWO_CLASSES,
    Fetching,
    Growth,
    Index,
)
from fastml._typing import Array

CODE_SHIFT = 32
FEW_KEYS = 40  # are quicker compared in all pairs than counted by digits
LAST_KEY = 2**63 - 1

Draws = tuple[int, int, int]


@helper
def fetch_runs(
    growth: Growth, index: Index, node: Any, draws: Draws, fetching: Fetching, spill: Array
) -> tuple[int, int]:
    """Write the runs that can split the node to `fetching.runs` and `growth.entries`.

    Their columns are the node's draws from `first` to `stop`, and on towards `last` while all are
    constant. Returns the number of runs, and of the entries that were visited.
    """
    (first, stop, last), entries, target = draws, growth.entries, growth.target
    rows, n = growth.rows[node.start : node.stop], wide(node.stop - node.start)
    for row in rows:
        fetching.outside[np.uint32(row)] = 0
    n_draws = n_runs = used = visits = wide(0)
    while n_draws < (stop if n_runs else last):
        column = draw_column(node.seed, n_draws, fetching.moved)
        n_draws += 1
        for number in range(2 * column, 2 * column + 2 * (n_draws > first)):
            whole = index.runs[np.uint64(number)]
            visits += min(whole.length, n) + 1
            if whole.length == 0:
                continue
            if whole.length <= SIFTED * n + SHORT_RUN:
                for i in range(0, whole.length, LANES32):
                    store(entries, used + i, load(index.entries, whole.start + i))
                length = divide_run(entries, used, used + whole.length, fetching.outside, spill)
            else:
                lookup = index.lookups[np.uint64(number)]
                length = _look_up(index.words, lookup, rows, fetching.keys[0])
                _write_run(
                    fetching.keys[_sort(fetching, length, lookup.bits)], length, entries, used
                )
            kind = whole.column, whole.descending, whole.has_missing
            if offer_run(entries, used, length, kind, n, fetching.runs[n_runs]):
                n_runs, used = n_runs + 1, used + length
    for k in range(n_draws):
        fetching.moved[picked_place(node.seed, k, len(fetching.moved))] = 0
    for row in rows:
        fetching.outside[np.uint32(row)] = 1
    if len(target.scan) == TWO_CLASSES:
        flag_entries(entries, wide(0), used, target.labels)
    return n_runs, visits


@inline
def flag_entries(entries: Array, start: int, stop: int, labels: Array) -> None:
    """Copy each row's label, zero or one, into its entry."""
    for i in range(start, stop):
        entries[np.uint64(i)] |= SECOND_CLASS * item(labels, row_at(entries, i))


@inline
def _look_up(words: Array, lookup: Any, rows: Array, keys: Array) -> int:
    """Write the keys of the rows that have a code, and count them."""
    start, slots, count = lookup.start, lookup.slots, 0
    shift, mask = wide(lookup.shift), (1 << wide(lookup.bits)) - 1
    for i in range(len(rows)):
        row = wide(item(rows, i))
        if slots:
            slot = first_slot(row, slots)
            while item(words, start + 2 * slot) and item(words, start + 2 * slot + 1) != row:
                slot = slot + 1 if slot + 1 < slots else 0
            code = wide(item(words, start + 2 * slot))
        else:
            code = wide(item(words, start + row * PANEL_WORDS)) >> shift & mask
        keys[i] = code << CODE_SHIFT | row << ROW_SHIFT
    # In the loop above, a store whose place hung on a code would hold up the next rows' loads.
    for i in range(len(rows)):
        key = keys[np.uint64(count)] = item(keys, i)
        count += key >> CODE_SHIFT != 0
    return count


@inline
def _sort(fetching: Fetching, n: int, code_bits: int) -> int:
    """Sort the first `n` keys of the first line by their codes. Returns the line that has them."""
    keys, counts = fetching.keys, fetching.counts
    if code_bits == 1:  # the run has one value
        return 0
    if n <= FEW_KEYS:
        for i in range(n, n + LANES64):
            keys[0, np.uint64(i)] = LAST_KEY
        for i in range(n):
            key, below = item(keys, (0, i)), 0
            for j in range(0, n, LANES64):
                below += count_bits(bits(load(keys, (0, j)) < key))
            keys[1, np.uint64(below)] = key
        return 1
    widest = DIGIT_BITS if n >> DIGIT_BITS - 1 else 8
    passes = (code_bits + widest - 1) // widest
    digit_bits = (code_bits + passes - 1) // passes
    mask = (1 << digit_bits) - 1
    for done in range(passes):
        source, target, shift = keys[done & 1], keys[~done & 1], CODE_SHIFT + done * digit_bits
        for digit in range(mask + 1):
            counts[digit] = 0
        for i in range(n):
            counts[np.uint64(item(source, i) >> shift & mask)] += 1
        before = 0
        for digit in range(mask + 1):
            counts[digit], before = before, before + counts[digit]
        for i in range(n):
            key = item(source, i)
            place = item(counts, key >> shift & mask)
            counts[np.uint64(key >> shift & mask)], target[np.uint32(place)] = place + 1, key
    return passes & 1


@inline
def _write_run(keys: Array, n: int, entries: Array, start: int) -> None:
    previous = 0
    for i in range(n):
        key = item(keys, i)
        entries[np.uint64(start + i)] = key | (key >> CODE_SHIFT != previous)  # NEW_VALUE
        previous = key >> CODE_SHIFT
