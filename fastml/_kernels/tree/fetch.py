"""Build a node's runs for the columns that it draws, without reading any other column.

A large node filters its rows out of the index's run. A small one looks up its rows' codes and sorts
them, as keys that hold a code above an entry. Without an index, a node sorts its rows' values.
"""

from typing import Any

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import LANES32, item, load, store
from fastml._kernels.tree.draw import draw_column, first_slot, shuffle_position
from fastml._kernels.tree.partition import can_split, divide_run
from fastml._kernels.tree.scan import as_int64, row_at
from fastml._kernels.tree.sort import CODE_SHIFT, sort_keys, sort_run
from fastml._layouts.tree import (
    FILTER_RATIO,
    PANEL_WORDS,
    ROW_SHIFT,
    SECOND_CLASS,
    SHORT_RUN,
    TWO_CLASSES,
    FeatureValues,
    FetchWorkspace,
    GrowthState,
    RunIndex,
)
from fastml._typing import Array

Draws = tuple[int, int, int]


@helper
def fetch_runs(
    growth: GrowthState,
    index: RunIndex | None,
    unsorted: FeatureValues | None,
    node: Any,
    draws: Draws,
    workspace: FetchWorkspace,
    right_buffer: Array,
) -> tuple[int, int]:
    """Write the runs that can split the node to `workspace.runs` and `growth.entries`.

    `draws` is (first, stop, last). The columns are the node's draws from `first` to `stop`, and
    further ones up to `last` for as long as all are constant. The runs come from whichever of
    `index` and `unsorted` is given. Returns the number of runs, and the number of entries that were
    visited.
    """
    (first, stop, last), entries, target = draws, growth.entries, growth.target
    rows, n = growth.rows[node.start : node.stop], as_int64(node.stop - node.start)
    for row in rows:
        workspace.outside[np.uint32(row)] = 0
    n_draws = n_runs = used = visits = length = as_int64(0)
    has_missing = False
    while n_draws < (stop if n_runs else last):
        column = draw_column(node.seed, n_draws, workspace.moved)
        n_draws += 1
        for number in range(2 * column, 2 * column + 2 * (n_draws > first)):
            if index is not None:
                whole = index.runs[np.uint64(number)]
                visits, has_missing = visits + min(whole.length, n) + 1, whole.has_missing
                if whole.length == 0:
                    continue
                if whole.length <= FILTER_RATIO * n + SHORT_RUN:
                    for i in range(0, whole.length, LANES32):
                        store(entries, used + i, load(index.entries, whole.start + i))
                    length = divide_run(
                        entries, used, used + whole.length, workspace.outside, right_buffer
                    )
                else:
                    lookup = index.lookups[np.uint64(number)]
                    length = _look_up(index.words, lookup, rows, workspace.keys[0])
                    line = sort_keys(workspace, length, lookup.bits)
                    _write_run(workspace.keys[line], length, entries, used)
            if unsorted is not None:
                length, read = sort_run(unsorted, number, rows, workspace, entries, used)
                visits, has_missing = visits + read + 1, item(unsorted.common, column) != 0
            run = workspace.runs[n_runs]
            run.start, run.length, run.column = used, length, column
            run.descending, run.has_missing = number & 1 == 1, has_missing
            if can_split(entries, run, n):
                n_runs, used = n_runs + 1, used + length
    for k in range(n_draws):
        workspace.moved[shuffle_position(node.seed, k, len(workspace.moved))] = 0
    for row in rows:
        workspace.outside[np.uint32(row)] = 1
    if len(target.scan) == TWO_CLASSES:
        flag_entries(entries, as_int64(0), used, target.labels)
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
    shift, mask = as_int64(lookup.shift), (1 << as_int64(lookup.bits)) - 1
    for i in range(len(rows)):
        row = as_int64(item(rows, i))
        if slots:
            slot = first_slot(row, slots)
            while item(words, start + 2 * slot) and item(words, start + 2 * slot + 1) != row:
                slot = slot + 1 if slot + 1 < slots else 0
            code = as_int64(item(words, start + 2 * slot))
        else:
            code = as_int64(item(words, start + row * PANEL_WORDS)) >> shift & mask
        keys[i] = code << CODE_SHIFT | row << ROW_SHIFT
    # This is a second loop, because a store whose address depends on a code would delay later
    # loads.
    for i in range(len(rows)):
        key = keys[np.uint64(count)] = item(keys, i)
        count += key >> CODE_SHIFT != 0
    return count


@inline
def _write_run(keys: Array, n: int, entries: Array, start: int) -> None:
    """Turn `n` sorted keys into the entries of a run, from `start` on."""
    previous = 0
    for i in range(n):
        key = item(keys, i)
        entries[np.uint64(start + i)] = key | (key >> CODE_SHIFT != previous)  # NEW_VALUE
        previous = key >> CODE_SHIFT
