"""Divide a node's runs between its children, in place, keeping their order."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastml._kernels.jit import helper, inline
from fastml._kernels.simd import (
    LANES32,
    VECTOR_BYTES,
    bits,
    count_bits,
    item,
    load,
    operation,
    store,
    store_first,
)
from fastml._kernels.simd.vector_types import VectorType, call_llvm
from fastml._kernels.tree.scan import wide
from fastml._layouts.tree import NEW_VALUE, ROW_SHIFT
from fastml._typing import Array

ALL_LANES = (1 << LANES32) - 1


@helper
def divide_runs(
    entries: Array,
    runs: Array,
    n_left: int,
    n_right: int,
    goes_right: Array,
    spill: Array,
    left: Array,
    right: Array,
) -> tuple[int, int]:
    """Write and count the runs that can still split each child. Either list may be `runs`.

    A child of no rows is not wanted, and gets no runs.
    """
    n_left_runs = n_right_runs = 0
    for index in range(len(runs)):
        run = runs[index]
        start, length, kind = run.start, run.length, (run.column, run.descending, run.has_missing)
        kept = divide_run(entries, start, start + length, goes_right, spill)
        n_left_runs += offer_run(entries, start, kept, kind, n_left, left[n_left_runs])
        n_right_runs += offer_run(
            entries, start + kept, length - kept, kind, n_right, right[n_right_runs]
        )
    return n_left_runs, n_right_runs


@inline
def offer_run(entries: Array, start: int, length: int, kind: Any, n: int, run: Any) -> Any:
    """Describe a run of a node of `n` rows, and say if it has a split that no other run has."""
    run.start, run.length = start, length
    run.column, run.descending, run.has_missing = kind
    if length != n:
        return (length > 0) & (n > 0)
    if run.descending and run.has_missing:
        return False
    for i in range(start + 1, start + length):  # noqa: SIM110 (Numba has no generator in `any`)
        if item(entries, i) & NEW_VALUE:
            return True
    return False


@inline
def _divide_singly(entries: Array, start: int, stop: int, goes_right: Array, spill: Array) -> int:
    """Each entry is written to both sides, and one side advances: there is no branch to miss.

    A flag of an entry that goes one way is owed to the next entry that goes the other way.
    """
    left, right, owed_left, owed_right = start, 0, 0, 0
    for i in range(start, stop):
        entry = wide(item(entries, i))
        side = wide(item(goes_right, entry >> ROW_SHIFT))
        to_left, to_right = entry | owed_left, entry | owed_right
        entries[np.uint64(left)], spill[np.uint64(right)] = to_left, to_right
        owed_left, owed_right = to_left & side, to_right & (side ^ 1)
        left += side ^ 1
        right += side
    _copy_back(entries, left, spill, right)
    return left - start


@inline
def _divide_by_vectors(
    entries: Array, start: int, stop: int, goes_right: Array, spill: Array
) -> int:
    """As `_divide_singly`. An addition carries each owed flag across the other side's lanes."""
    left, right, owed_left, owed_right = start, wide(0), 0, 0
    for i in range(start, stop, LANES32):
        vector, lanes = load(entries, i), (1 << min(stop - i, LANES32)) - 1
        rights = bits((_gather(goes_right, vector >> ROW_SHIFT, lanes) & 1) != 0)
        lefts, flags = lanes ^ rights, bits((vector & NEW_VALUE) != 0)
        owed_left += (flags & rights) + (ALL_LANES ^ lefts)
        owed_right += (flags & lefts) + (ALL_LANES ^ rights)
        store_first(entries, left, _compress(vector, owed_left, lefts), count_bits(lefts))
        store(spill, right, _compress(vector, owed_right, rights))
        owed_left, owed_right = owed_left >> LANES32, owed_right >> LANES32
        left += count_bits(lefts)
        right += count_bits(rights)
    _copy_back(entries, left, spill, right)
    return left - start


@inline
def _copy_back(entries: Array, start: int, spill: Array, count: int) -> None:
    for i in range(0, count, LANES32):
        store_first(entries, start + i, load(spill, i), count - i)


divide_run = _divide_by_vectors if VECTOR_BYTES == 64 else _divide_singly


def _as_mask(builder: Any, word: Any) -> Any:
    return builder.bitcast(builder.trunc(word, ir.IntType(16)), ir.VectorType(ir.IntType(1), 16))


@operation
def _gather(_: Any, array: Any, offsets: Any, lanes: Any) -> Any:
    """The four bytes at each of the offsets in the chosen `lanes`, and zeros. AVX-512 only."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base = context.make_array(array)(context, builder, values[0]).data
        name, kind = "llvm.x86.avx512.mask.gather.dpi.512", values[1].type
        mask, scale = _as_mask(builder, values[2]), ir.IntType(32)(1)
        return call_llvm(builder, name, kind, kind(None), base, values[1], mask, scale)

    return VectorType(types.uint32, 16)(array, offsets, types.int64), emit


@operation
def _compress(_: Any, vector: Any, flagged: Any, lanes: Any) -> Any:
    """Set the lowest bit of the `flagged` lanes, and move `lanes` to the front. AVX-512 only."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name, kind = "llvm.x86.avx512.mask.compress.v16i32", values[0].type
        marked = builder.or_(values[0], kind([NEW_VALUE] * 16))
        marked = builder.select(_as_mask(builder, values[1]), marked, values[0])
        return call_llvm(builder, name, kind, marked, values[0], _as_mask(builder, values[2]))

    return vector(vector, types.int64, types.int64), emit
