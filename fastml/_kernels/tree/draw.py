"""A node's random choices: the columns to search, their order, and thresholds if those are drawn.

All follow from the node's seed, and none depends on how a column is divided into runs.
"""

from typing import Any

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.splitmix import uniform
from fastml._kernels.tree.scan import row_at
from fastml._layouts.tree import FeatureValues, GrowthLimits
from fastml._typing import Array

# Positions in a node's stream of random numbers. Thresholds use the negative positions.
LEFT_SEED, RIGHT_SEED, COLUMN_DRAWS = 1, 2, 3


@inline
def paired_run(runs: Array, index: int) -> int:
    """Return the other run of the same column, or `index` if the node has none."""
    other = index - 1 if runs[index].descending else index + 1
    return other if 0 <= other < len(runs) and runs[other].column == runs[index].column else index


@helper
def draw_runs(node: Any, runs: Array, limits: GrowthLimits, drawn: Array) -> int:
    """Write the runs to search to the front of `drawn`, in random order, and count them.

    `max_features` columns are drawn from all of X's, and one more if all those are constant here.
    """
    first_runs, n_columns, column = drawn[len(runs) :], 0, -1
    for index in range(len(runs)):
        first_runs[n_columns] = index
        n_columns, column = n_columns + (runs[index].column != column), runs[index].column
    wanted = n_columns
    if limits.max_features < limits.n_features:
        wanted = 0
        for seen in range(n_columns):
            chance = uniform(node.seed, COLUMN_DRAWS + n_columns + seen)
            wanted += int(chance * (limits.n_features - seen)) < limits.max_features - wanted
        wanted = min(max(wanted, 1), n_columns)
    count = 0
    for k in range(wanted):
        pick = shuffle_position(node.seed, k, n_columns)
        first_run, first_runs[pick] = first_runs[pick], first_runs[k]
        last_run = min(first_run + 1, len(runs) - 1)
        last_run -= runs[last_run].column != runs[first_run].column
        drawn[count], drawn[count + last_run - first_run] = first_run, last_run
        count += last_run - first_run + 1
    return count


@inline
def draw_column(seed: Any, k: int, moved: Array) -> int:
    """Take step `k` of a Fisher-Yates shuffle of all columns, and return the column drawn.

    Position p holds column p + moved[p], so zeros stand for the unshuffled order.
    """
    pick = shuffle_position(seed, k, len(moved))
    column, moved[pick] = pick + moved[pick], k + moved[k] - pick
    return int(column)


@inline
def shuffle_position(seed: Any, k: int, n_columns: int) -> int:
    """Return the position that step `k` of the shuffle swaps with position `k`."""
    return k + int(uniform(seed, COLUMN_DRAWS + k) * (n_columns - k))


@inline
def first_slot(row: int, slots: int) -> int:
    """Return the slot at which the search for a row begins in a hash table (Fibonacci hashing)."""
    return (row * 0x9E3779B1 & 0xFFFFFFFF) * slots >> 32


@helper
def draw_threshold(
    entries: Array, values: FeatureValues, node: Any, runs: Array, index: int
) -> tuple[float, int]:
    """Draw a threshold within the column's range, and return it with the length of its prefix.

    The length is zero if the split belongs to the column's other run.
    """
    run, paired, n = runs[index], paired_run(runs, index), node.stop - node.start
    common, low, high, listed = values.common[run.column], np.inf, -np.inf, 0
    for each in runs[min(index, paired) : max(index, paired) + 1]:
        listed += each.length
        for end in each.start, each.start + each.length - 1:
            value = value_at(values, row_at(entries, end), run.column)
            low, high = min(low, value), max(high, value)
    if listed < n and not run.has_missing:
        low, high = min(low, common), max(high, common)
    share = uniform(node.seed, -2 * run.column - 1)
    threshold = low * (1 - share) + high * share
    threshold = threshold if low <= threshold < high else low
    descending = threshold >= common
    if run.has_missing and run.length < n and low < high:
        descending = uniform(node.seed, -2 * run.column - 2) < 0.5
    size, beyond = 0, run.length if run.descending == descending else 0
    while size < beyond:
        middle = (size + beyond) // 2
        value = value_at(values, row_at(entries, run.start + middle), run.column)
        if (value > threshold) == descending:
            size = middle + 1
        else:
            beyond = middle
    return threshold if low < high else np.inf, size


@helper
def value_at(values: FeatureValues, row: int, column: int) -> float:
    """Return one element of a dense or CSC X as float64."""
    if len(values.indptr) == 0:
        return np.float64(values.data[row * values.row_step + column * values.column_step])
    low, high = values.indptr[column], values.indptr[column + 1]
    while low < high:
        middle = (low + high) // 2
        if values.indices[middle] == row:
            return np.float64(values.data[middle])
        low, high = (middle + 1, high) if values.indices[middle] < row else (low, middle)
    return 0.0
