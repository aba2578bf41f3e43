"""Radix-sort a node's rows, either as keys that hold a code or by their values in X."""

from typing import Any

import numpy as np

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import LANES64, bits, count_bits, item, load, lowest_bit
from fastml._kernels.tree.scan import as_int64
from fastml._layouts.tree import DIGIT_BITS, ROW_SHIFT, FeatureValues, FetchWorkspace
from fastml._typing import Array

CODE_SHIFT, CODE_BITS = 32, 31  # where a key holds its code, clear of the sign bit
MAX_PAIRWISE_SORT = 40  # comparing all pairs of so few keys is faster than a radix sort
MAX_KEY = 2**63 - 1


@inline
def sort_keys(workspace: FetchWorkspace, n: int, code_bits: int) -> int:
    """Sort the first `n` keys of `workspace.keys[0]` by their codes.

    Returns which of the two rows of `workspace.keys` holds the result.
    """
    keys, counts = workspace.keys, workspace.counts
    if code_bits == 1:  # the run has one value
        return 0
    if n <= MAX_PAIRWISE_SORT:
        for i in range(n, n + LANES64):
            keys[0, np.uint64(i)] = MAX_KEY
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


@helper
def sort_run(
    values: FeatureValues,
    number: int,
    rows: Array,
    workspace: FetchWorkspace,
    entries: Array,
    start: int,
) -> tuple[int, int]:
    """Write the node's part of run `number` to `entries`. Returns its length, and the number of
    values that were read. Each column's common value must be zero, or infinite if it has NaN.
    """
    column, sign = number >> 1, 1 - 2 * (number & 1)
    words, listed, common = workspace.listed[0], workspace.listed[1], item(values.common, column)
    dense, first, stop, count = len(values.indptr) == 0, 0, len(rows), as_int64(0)
    if not dense:
        first, stop = item(values.indptr, column), item(values.indptr, column + 1)
    for i in range(first, stop):
        row = as_int64(item(rows, i) if dense else item(values.indices, i))
        at = row * values.row_step + column * values.column_step if dense else i
        value = sign * np.float64(item(values.data, at))
        words[np.uint64(count)], listed[np.uint64(count)] = ordered_word(value), row
        count += (value < common) & (item(workspace.outside, row) == 0)
    _sort_listed(workspace, count)
    for i in range(count):
        new_value = i == 0 or item(words, i) != item(words, i - 1)
        entries[np.uint64(start + i)] = item(listed, i) << ROW_SHIFT | new_value
    return count, stop - first


@inline
def ordered_word(value: float) -> Any:
    """Return an integer that has the same order as the float."""
    word: Any = np.float64(value).view(np.int64)
    return -(word & MAX_KEY) if word < 0 else word


@inline
def _sort_listed(workspace: FetchWorkspace, n: int) -> None:
    """Sort both rows of `workspace.listed` by the first, from its lowest bits up.

    Bits at either end in which all words agree are skipped, so float32 and small integers take few
    passes.
    """
    listed, keys, varying = workspace.listed, workspace.keys, 0
    for i in range(n):
        varying |= item(listed, (0, i)) ^ item(listed, (0, 0))
    while varying:
        shift, width = lowest_bit(varying), 2
        while width < CODE_BITS and shift + width < 64 and varying >> shift + width:
            width += 1
        mask = (1 << width) - 1
        for i in range(n):
            code = (item(listed, (0, i)) ^ ~MAX_KEY) >> shift & mask  # negative words come first
            keys[0, i] = code << CODE_SHIFT | i
        line = sort_keys(workspace, n, width)
        for field in range(2):
            for i in range(n):
                keys[1 - line, i] = item(listed, (field, item(keys, (line, i)) & 0xFFFF_FFFF))
            for i in range(n):
                listed[field, i] = item(keys, (1 - line, i))
        varying &= ~(mask << shift)
