"""Partition a node's rows and runs between its children, in place, keeping their order."""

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
from fastml._kernels.simd.vector_types import call_llvm
from fastml._kernels.splitmix import mix
from fastml._kernels.tree.describe import describe_node, first_listed, sum_children
from fastml._kernels.tree.draw import LEFT_SEED, RIGHT_SEED
from fastml._kernels.tree.scan import as_int64, count_targets, row_at
from fastml._layouts.tree import MEANS, MEDIANS, NEW_VALUE, ROW_SHIFT, GrowthState
from fastml._typing import Array

ALL_LANES = (1 << LANES32) - 1


@helper
def divide_runs(
    entries: Array,
    runs: Array,
    n_left: int,
    n_right: int,
    goes_right: Array,
    right_buffer: Array,
    left: Array,
    right: Array,
) -> tuple[int, int]:
    """Write the runs that can still split each child to `left` and `right`, and count them.

    Either of those may be `runs` itself. A child whose size is given as zero gets no runs.
    """
    for index in range(len(runs)):
        start, length = runs[index].start, runs[index].length
        kept = divide_run(entries, start, start + length, goes_right, right_buffer)
        _copy_run(runs[index], start, kept, left[index])
        _copy_run(runs[index], start + kept, length - kept, right[index])
    return _keep_runs(entries, left, len(runs), n_left), _keep_runs(
        entries, right, len(runs), n_right
    )


@inline
def _copy_run(run: Any, start: int, length: int, copy: Any) -> None:
    """Copy a run with other bounds. Numba would assign a whole record byte by byte."""
    copy.start, copy.length, copy.column = start, length, run.column
    copy.descending, copy.has_missing = run.descending, run.has_missing


@inline
def _keep_runs(entries: Array, runs: Array, n_runs: int, n: int) -> int:
    """Move the runs that can split a node of `n` rows to the front, and count them."""
    count = 0
    for index in range(n_runs if n else 0):
        run = runs[np.uint64(index)]
        useful = can_split(entries, run, n)
        _copy_run(run, run.start, run.length, runs[np.uint64(count)])
        count += useful
    return count


@inline
def can_split(entries: Array, run: Any, n: int) -> Any:
    """Return whether a run offers a node of `n` rows a split of its own.

    One vector nearly always decides, so there is no branch to mispredict.
    """
    n_values, done = as_int64(run.length < n), 0  # the rows that it leaves out count as a value
    mirrored = (run.length == n) & run.descending & run.has_missing
    while True:
        flags = bits((load(entries, run.start + done) & NEW_VALUE) != 0)
        n_values += count_bits(flags & (1 << min(run.length - done, LANES32)) - 1)
        done += LANES32
        if (n_values > 1) | (done >= run.length):
            return (n_values > 1) & (not mirrored)


@inline
def _divide_scalar(
    entries: Array, start: int, stop: int, goes_right: Array, right_buffer: Array
) -> int:
    """Partition one run an entry at a time, and return how many entries go left.

    Each entry is written to both sides and only one side advances, so there is no branch to
    mispredict. The NEW_VALUE flag of an entry that goes one way is carried to the next entry that
    goes the other way.
    """
    left, right, carry_left, carry_right = start, 0, 0, 0
    for i in range(start, stop):
        entry = as_int64(item(entries, i))
        side = as_int64(item(goes_right, entry >> ROW_SHIFT))
        to_left, to_right = entry | carry_left, entry | carry_right
        entries[np.uint64(left)], right_buffer[np.uint64(right)] = to_left, to_right
        carry_left, carry_right = to_left & side, to_right & (side ^ 1)
        left += side ^ 1
        right += side
    _copy_back(entries, left, right_buffer, right)
    return left - start


@inline
def _divide_by_vectors(
    entries: Array, start: int, stop: int, goes_right: Array, right_buffer: Array
) -> int:
    """Partition one run by vectors. An addition carries each flag across the other side's lanes."""
    left, right, carry_left, carry_right = start, as_int64(0), 0, 0
    for i in range(start, stop, LANES32):
        vector, lanes = load(entries, i), (1 << min(stop - i, LANES32)) - 1
        rights = _marked_lanes(entries, i, goes_right) & lanes
        lefts, flags = lanes ^ rights, bits((vector & NEW_VALUE) != 0)
        carry_left += (flags & rights) + (ALL_LANES ^ lefts)
        carry_right += (flags & lefts) + (ALL_LANES ^ rights)
        store_first(entries, left, _compress(vector, carry_left, lefts), count_bits(lefts))
        store(right_buffer, right, _compress(vector, carry_right, rights))
        carry_left, carry_right = carry_left >> LANES32, carry_right >> LANES32
        left += count_bits(lefts)
        right += count_bits(rights)
    _copy_back(entries, left, right_buffer, right)
    return left - start


@inline
def _marked_lanes(entries: Array, start: int, marks: Array) -> int:
    """Return the marks of a whole vector's rows, as bits. A gather instruction is slower.

    Past the run's end lie entries of other rows, whose marks may be any byte. They reach only
    higher bits.
    """
    marked = 0
    for lane in range(LANES32):
        marked = 2 * marked + as_int64(item(marks, row_at(entries, start + LANES32 - 1 - lane)))
    return marked


@inline
def _copy_back(entries: Array, start: int, right_buffer: Array, count: int) -> None:
    for i in range(0, count + 1, LANES32):  # at least once, which is easier to predict
        store_first(entries, start + i, load(right_buffer, i), count - i)


divide_run = _divide_by_vectors if VECTOR_BYTES == 64 else _divide_scalar


def _as_mask(builder: Any, word: Any) -> Any:
    return builder.bitcast(builder.trunc(word, ir.IntType(16)), ir.VectorType(ir.IntType(1), 16))


@operation
def _compress(_: Any, vector: Any, flagged: Any, lanes: Any) -> Any:
    """Set the lowest bit of the `flagged` lanes, and move `lanes` to the front. AVX-512 only."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name, kind = "llvm.x86.avx512.mask.compress.v16i32", values[0].type
        marked = builder.or_(values[0], kind([NEW_VALUE] * 16))
        marked = builder.select(_as_mask(builder, values[1]), marked, values[0])
        return call_llvm(builder, name, kind, marked, values[0], _as_mask(builder, values[2]))

    return vector(vector, types.int64, types.int64), emit


@inline
def make_children(
    growth: GrowthState,
    nodes: Array,
    sums: Array,
    index: int,
    goes_right: Array,
    right_buffer: Array,
) -> None:
    """Fill in the children of node `index`, whose rows' sides are marked in `goes_right`."""
    node, middle, target = nodes[index], 0, growth.target
    child = as_int64(node.child)
    for k in range(count_targets(target) if len(target.scan) == MEDIANS else 1):
        first = first_listed(growth.rows, target, node, k)
        listed = growth.rows[first : first + node.stop - node.start]
        middle = node.start + _divide_rows(listed, goes_right, right_buffer)
    left, right = nodes[child], nodes[child + 1]
    left.start, left.stop, left.seed = node.start, middle, mix(node.seed, LEFT_SEED)
    right.start, right.stop, right.seed = middle, node.stop, mix(node.seed, RIGHT_SEED)
    node.middle, left.left_turns, right.left_turns = middle, node.left_turns + 1, 0
    if len(target.scan) < MEANS:
        sum_children(growth.rows, target, nodes, sums, index, child)
    for new in range(child, child + 2):
        nodes[new].depth = node.depth + 1
        nodes[new].lower, nodes[new].upper = node.lower, node.upper
        describe_node(growth.rows, target, target.scan, growth.limits, nodes[new], sums[new])


@inline
def _divide_rows(rows: Array, goes_right: Array, right_buffer: Array) -> int:
    """Move the rows that go left to the front, in their order, and return their number."""
    left = right = 0
    for row in rows:
        side = as_int64(goes_right[np.uint32(row)])
        rows[np.uint64(left)] = right_buffer[np.uint64(right)] = row
        left += 1 - side
        right += side
    for i in range(right):
        rows[np.uint64(left + i)] = right_buffer[i]
    return left
