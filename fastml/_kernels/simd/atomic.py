"""Atomic operations on an int32 of an array that threads share.

They order no other access, so on Arm a thread may see two writes in either order. Use them only
for facts that stay true once they are written, such as "this row has at least n neighbours" or
"these two rows are connected". A stale value then costs time, and never changes a result. The end
of a job orders all of its writes before whatever follows.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from fastml._kernels.simd import address_of, operation

RELAXED = "monotonic"  # LLVM's name for it
ALIGNMENT = 4


@operation
def load_shared(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = address_of(context, builder, signature, values, 1)
        return builder.sext(builder.load_atomic(address, RELAXED, ALIGNMENT), cgutils.intp_t)

    return types.intp(array, index), emit


@operation
def store_shared(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = address_of(context, builder, signature, values, 1)
        builder.store_atomic(values[2], address, RELAXED, ALIGNMENT)

    return types.none(array, index, types.int32), emit


@operation
def increment_shared(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = address_of(context, builder, signature, values, 1)
        builder.atomic_rmw("add", address, cgutils.int32_t(1), RELAXED)

    return types.none(array, index), emit


@operation
def replace_shared(_: Any, array: Any, index: Any, old: Any, new: Any) -> Any:
    """Set `array[index]` to `new` if it is `old`. Returns whether it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = address_of(context, builder, signature, values, 1)
        return builder.extract_value(builder.cmpxchg(address, values[2], values[3], RELAXED), 1)

    return types.boolean(array, index, types.int32, types.int32), emit
