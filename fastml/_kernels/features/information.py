"""What each column tells about the class, from its sorted runs (see `_layouts/tree.py`).

`table[m]` is m log2 m in fixed point. A set of rows has the entropy table[size] - sum(table[count])
over its classes, times its size. Integer sums do not drift, and are the same in any order.
"""

import numpy as np

from fastml._kernels.jit import helper, kernel
from fastml._layouts.tree import NEW_VALUE, ROW_SHIFT
from fastml._typing import Array, Read, Write


@kernel
def measure_columns(
    entries: Read, runs: Read, discrete: Read, labels: Read, counts: Read, table: Read, out: Write
) -> None:
    """Write each column's gain and split information, in the table's unit and times the rows."""
    n, known, left, seen = len(labels), counts.copy(), counts.copy(), counts.copy()
    rounding = 2 * len(counts) + 4  # a unit for each entry of the table that a gain is made of
    for j in range(len(discrete)):
        up, down = runs[2 * j], runs[2 * j + 1]
        below = entries[up.start : up.start + up.length]
        above = entries[down.start : down.start + (0 if up.has_missing else down.length)]
        n_known = up.length if up.has_missing else n
        for c in range(len(counts)):
            known[c] = 0 if up.has_missing else counts[c]
        if up.has_missing:
            for entry in below:
                known[labels[entry >> ROW_SHIFT]] += 1
        whole = table[n_known] - _sum(table, known)

        if discrete[j]:
            for c in range(len(counts)):
                left[c], seen[c] = known[c], 0
            common = table[n_known - len(below) - len(above)]
            sizes, purity = common, 0
            for run in (below, above):
                more_sizes, more_purity = _by_value(run, labels, table, seen, left)
                sizes, purity = sizes + more_sizes, purity + more_purity
            loss = sizes - purity - _sum(table, left)
        else:
            loss, sizes = whole, table[n_known]
            for run in (below, above):
                loss, sizes = _best_prefix(run, labels, table, known, seen, loss, sizes, rounding)
        out[j, 0] = whole - loss if whole - loss > rounding else 0
        out[j, 1] = table[n] - sizes - table[n - n_known]


@helper
def _sum(table: Array, counts: Array) -> int:
    total = 0
    for count in counts:
        total += table[count]
    return total


@helper
def _by_value(run: Array, labels: Array, table: Array, seen: Array, left: Array) -> tuple[int, int]:
    """The table summed over each value's size, and over its class counts.

    `seen` is zero before and after. The run's rows are taken out of the class counts `left`.
    """
    sizes, purity, start = 0, 0, 0
    for i in range(len(run)):
        seen[np.uint32(labels[run[i] >> ROW_SHIFT])] += 1
        if i + 1 < len(run) and not run[i + 1] & NEW_VALUE:
            continue
        size = i + 1 - start
        for place in range(min(size, len(seen))):  # through the classes, or the rows if fewer
            c = labels[run[start + place] >> ROW_SHIFT] if size < len(seen) else place
            purity += table[seen[c]]
            left[c] -= seen[c]
            seen[c] = 0
        sizes, start = sizes + table[size], i + 1
    return sizes, purity


@helper
def _best_prefix(
    run: Array,
    labels: Array,
    table: Array,
    known: Array,
    seen: Array,
    best_loss: int,
    best_sizes: int,
    rounding: int,
) -> tuple[int, int]:
    """Improve on a split by a prefix of the run. Of those that tie, the least even one wins."""
    n_known, purity = 0, _sum(table, known)
    for c in range(len(known)):
        n_known, seen[c] = n_known + known[c], 0
    one = np.uint64(1)
    for i in range(len(run)):
        label = np.uint32(labels[np.uint32(run[i] >> ROW_SHIFT)])
        inside, outside = np.uint64(seen[label]), np.uint64(known[label] - seen[label])
        purity += table[inside + one] - table[inside] + table[outside - one] - table[outside]
        seen[label] += 1
        sizes = table[np.uint64(i + 1)] + table[np.uint64(n_known - i - 1)]
        loss = sizes - purity
        if loss > best_loss + rounding or (i + 1 < len(run) and not run[i + 1] & NEW_VALUE):
            continue
        if loss < best_loss - rounding or sizes > best_sizes:
            best_loss, best_sizes = loss, sizes
    return best_loss, best_sizes
