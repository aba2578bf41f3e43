"""The kernel values of one point with all the support vectors, which are read in place.

`dense_point` and `sparse_point` write `values`, which must be zero and padded to whole tiles. They
return False if a product or distance is not finite, or a sparse index is invalid. `values` is then
meaningless.
"""

from fastml._kernels.jit import helper, inline, kernel
from fastml._kernels.simd import LANES64, item, load64_first, load_first, registers, splat, total
from fastml._kernels.svm.functions import apply
from fastml._kernels.svm.kernel_matrix import MAX_SCALED_NORM, TILE
from fastml._layouts.svm import RBF, KernelFunction
from fastml._typing import Array, Read, Write

GROUP = 4  # vectors at a time, which hides the latency of an addition and of memory
# The multiplier of Fibonacci hashing, about 2^32 over the golden ratio. It scatters runs and
# strides of columns.
GOLDEN = 2654435761


@kernel
def dense_point(x: Read, vectors: Read, function: KernelFunction, values: Write) -> bool:
    """Write the kernel values of a dense point. RBF uses differences, which cannot cancel."""
    d, last = len(x), len(vectors) - 1
    for first in range(0, len(vectors), GROUP):
        sums = registers(splat(0.0), GROUP)
        for k in range(0, d, LANES64):
            own = load_first(x, k, d - k)
            for s in range(GROUP):
                other = load64_first(vectors, (min(first + s, last), k), d - k)
                if function.kind == RBF:
                    sums[s] += (own - other) * (own - other)
                else:
                    sums[s] += own * other
        for s in range(GROUP):
            values[min(first + s, last)] = total(sums[s])
    return _finish(function, values)


@kernel
def sparse_point(
    columns: Read,
    x: Read,
    data: Read,
    indices: Read,
    indptr: Read,
    width: int,
    function: KernelFunction,
    values: Write,
    keys: Write,
    entries: Write,
) -> bool:
    """Write the kernel values of a sparse point, which has the values `x` in its `columns`.

    The vectors are the rows of a CSR matrix that has not been checked. `keys` (all -1) and
    `entries` (all zero) become a hash table of the point, so their length must be a power of two
    above that of `x`. Also returns False if the point's norm is so large that RBF could cancel.
    """
    norm = 0.0
    for p in range(len(x)):
        slot = _slot(keys, columns[p])
        keys[slot], entries[slot] = columns[p], x[p]
        norm += x[p] * x[p]
    if function.kind == RBF and function.gamma * norm > MAX_SCALED_NORM:
        return False
    for s in range(len(indptr) - 1):
        if not 0 <= indptr[s] <= indptr[s + 1] <= min(len(data), len(indices)):
            return False
        last, product, squares = -1, 0.0, 0.0
        for p in range(indptr[s], indptr[s + 1]):
            column, value = item(indices, p), item(data, p)
            if not last < column < width:
                return False
            product += value * item(entries, _slot(keys, column))
            last, squares = column, squares + value * value
        values[s] = abs(norm - 2 * product + squares) if function.kind == RBF else product
    return _finish(function, values)


@kernel
def add_decisions(values: Read, dual_coef: Read, starts: Read, out: Write) -> None:
    """Add each pair's sum of coefficients times values to `out`. Class c begins at `starts[c]`."""
    pair, k = 0, len(starts) - 1
    for first in range(k):
        for second in range(first + 1, k):
            out[pair] += _dot(values, dual_coef[second - 1], starts[first], starts[first + 1])
            out[pair] += _dot(values, dual_coef[first], starts[second], starts[second + 1])
            pair += 1


@inline
def _slot(keys: Array, column: int) -> int:
    """Return the column's slot in the hash table, or else the empty slot where it would go."""
    slot = ((column * GOLDEN & 0xFFFFFFFF) * len(keys)) >> 32
    while min(item(keys, slot) ^ column, item(keys, slot) + 1) > 0:  # one branch, seldom taken
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@inline
def _dot(a: Array, b: Array, start: int, stop: int) -> float:
    sums = splat(0.0)
    for s in range(start, stop, LANES64):
        sums += load_first(a, s, stop - s) * load_first(b, s, stop - s)
    return float(total(sums))


@helper
def _finish(function: KernelFunction, values: Array) -> bool:
    """Turn products or squared distances into kernel values, and say whether all were finite."""
    zeros = splat(0.0)
    for s in range(0, len(values), LANES64):
        zeros += load_first(values, s, LANES64) * 0.0
    for s in range(0, len(values), TILE):
        apply(function, values[s:])
    return bool(total(zeros) == 0)
