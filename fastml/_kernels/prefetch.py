"""A prefetch for memory that other cores have read, and that this one is about to write."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastml._kernels.simd import address_of, operation
from fastml._kernels.vector_types import call_llvm


@operation
def prefetch_to_write(_: Any, array: Any, index: Any) -> Any:
    """Start to take `array[index]` away from the other cores' caches."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = address_of(context, builder, signature, values, 0)
        write, keep, data = (ir.IntType(32)(flag) for flag in (1, 3, 1))
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, write, keep, data)

    return types.none(array, index), emit
