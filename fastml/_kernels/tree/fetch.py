"""Make a node's runs of the columns that it draws, and touch no other column.

A large node sifts its rows out of the index's run. A small one looks up its rows' codes and sorts
them, as keys that hold a code above an entry. Without an index, a node sorts its rows' values.
"""

from typing import Any

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import LANES32, item, load, store
from fastml._kernels.tree.draw import draw_column, first_slot, picked_place
from fastml._kernels.tree.partition import divide_run, offer_run
from fastml._kernels.tree.scan import row_at, wide
from fastml._kernels.tree.sort import CODE_SHIFT, sort_keys, sort_run
from fastml._layouts.tree import (
    PANEL_WORDS,
    ROW_SHIFT,
    SECOND_CLASS,
    SHORT_RUN,
    SIFTED,
    TWO_CLASSES,
    Fetching,
    Growth,
    Index,
    Values,
)
from fastml._typing import Array

Draws = tuple[int, int, int]


@helper
def fetch_runs(
    growth: Growth,
    index: Index | None,
    unsorted: Values | None,
    node: Any,
    draws: Draws,
    fetching: Fetching,
    spill: Array,
) -> tuple[int, int]:
    """Write the runs that can split the node to `fetching.runs` and `growth.entries`.

    Their columns are the node's draws from `first` to `stop`, and on towards `last` while all are
    constant. They come from whichever of `index` and `unsorted` is given. Returns the number of
    runs, and of the entries that were visited.
    """
    (first, stop, last), entries, target = draws, growth.entries, growth.target
    rows, n = growth.rows[node.start : node.stop], wide(node.stop - node.start)
    for row in rows:
        fetching.outside[np.uint32(row)] = 0
    n_draws = n_runs = used = visits = length = wide(0)
    has_missing = False
    while n_draws < (stop if n_runs else last):
        column = draw_column(node.seed, n_draws, fetching.moved)
        n_draws += 1
        for number in range(2 * column, 2 * column + 2 * (n_draws > first)):
            if index is not None:
                whole = index.runs[np.uint64(number)]
                visits, has_missing = visits + min(whole.length, n) + 1, whole.has_missing
                if whole.length == 0:
                    continue
                if whole.length <= SIFTED * n + SHORT_RUN:
                    for i in range(0, whole.length, LANES32):
                        store(entries, used + i, load(index.entries, whole.start + i))
                    length = divide_run(entries, used, used + whole.length, fetching.outside, spill)
                else:
                    lookup = index.lookups[np.uint64(number)]
                    length = _look_up(index.words, lookup, rows, fetching.keys[0])
                    line = sort_keys(fetching, length, lookup.bits)
                    _write_run(fetching.keys[line], length, entries, used)
            if unsorted is not None:
                length, read = sort_run(unsorted, number, rows, fetching, entries, used)
                visits, has_missing = visits + read + 1, item(unsorted.common, column) != 0
            kind = column, number & 1 == 1, has_missing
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
def _write_run(keys: Array, n: int, entries: Array, start: int) -> None:
    previous = 0
    for i in range(n):
        key = item(keys, i)
        entries[np.uint64(start + i)] = key | (key >> CODE_SHIFT != previous)  # NEW_VALUE
        previous = key >> CODE_SHIFT
