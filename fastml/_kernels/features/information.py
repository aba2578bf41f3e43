"""Measure each column's information gain about the class, from its runs (`_layouts/tree.py`).

`xlogx[m]` is m log2 m in fixed point. The entropy of a set of rows, times its size, is
`xlogx[size]` minus the sum of `xlogx[count]` over its classes. Integer sums do not drift, and are
the same in any order.
"""

import numpy as np

from fastml._kernels.jit import helper, kernel
from fastml._layouts.tree import NEW_VALUE, ROW_SHIFT
from fastml._typing import Array, Read, Write


@kernel
def measure_columns(
    entries: Read, runs: Read, discrete: Read, labels: Read, counts: Read, xlogx: Read, out: Write
) -> None:
    """Write each column's gain and split information, in fixed point and times the row count."""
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
        node_loss = xlogx[n_known] - _sum(xlogx, known)

        if discrete[j]:
            for c in range(len(counts)):
                left[c], seen[c] = known[c], 0
            common = xlogx[n_known - len(below) - len(above)]
            size_terms, class_terms = common, 0
            for run in (below, above):
                more_size_terms, more_class_terms = _by_value(run, labels, xlogx, seen, left)
                size_terms, class_terms = (
                    size_terms + more_size_terms,
                    class_terms + more_class_terms,
                )
            loss = size_terms - class_terms - _sum(xlogx, left)
        else:
            loss, size_terms = node_loss, xlogx[n_known]
            for run in (below, above):
                loss, size_terms = _best_prefix(
                    run, labels, xlogx, known, seen, loss, size_terms, rounding
                )
        out[j, 0] = node_loss - loss if node_loss - loss > rounding else 0
        out[j, 1] = xlogx[n] - size_terms - xlogx[n - n_known]


@helper
def _sum(xlogx: Array, counts: Array) -> int:
    total = 0
    for count in counts:
        total += xlogx[count]
    return total


@helper
def _by_value(run: Array, labels: Array, xlogx: Array, seen: Array, left: Array) -> tuple[int, int]:
    """Return the sums of `xlogx` over the sizes of a run's values, and over their class counts.

    `seen` is zero before and after. The run's rows are taken out of the class counts `left`.
    """
    size_terms, class_terms, start = 0, 0, 0
    for i in range(len(run)):
        seen[np.uint32(labels[run[i] >> ROW_SHIFT])] += 1
        if i + 1 < len(run) and not run[i + 1] & NEW_VALUE:
            continue
        size = i + 1 - start
        for place in range(min(size, len(seen))):  # through the classes, or the rows if fewer
            c = labels[run[start + place] >> ROW_SHIFT] if size < len(seen) else place
            class_terms += xlogx[seen[c]]
            left[c] -= seen[c]
            seen[c] = 0
        size_terms, start = size_terms + xlogx[size], i + 1
    return size_terms, class_terms


@helper
def _best_prefix(
    run: Array,
    labels: Array,
    xlogx: Array,
    known: Array,
    seen: Array,
    best_loss: int,
    best_size_terms: int,
    rounding: int,
) -> tuple[int, int]:
    """Return the loss and size terms of the best split, among the given one and the run's prefixes.

    Of splits that tie, the least even one wins.
    """
    n_known, class_terms = 0, _sum(xlogx, known)
    for c in range(len(known)):
        n_known, seen[c] = n_known + known[c], 0
    one = np.uint64(1)
    for i in range(len(run)):
        label = np.uint32(labels[np.uint32(run[i] >> ROW_SHIFT)])
        inside, outside = np.uint64(seen[label]), np.uint64(known[label] - seen[label])
        class_terms += xlogx[inside + one] - xlogx[inside] + xlogx[outside - one] - xlogx[outside]
        seen[label] += 1
        size_terms = xlogx[np.uint64(i + 1)] + xlogx[np.uint64(n_known - i - 1)]
        loss = size_terms - class_terms
        if loss > best_loss + rounding or (i + 1 < len(run) and not run[i + 1] & NEW_VALUE):
            continue
        if loss < best_loss - rounding or size_terms > best_size_terms:
            best_loss, best_size_terms = loss, size_terms
    return best_loss, best_size_terms
