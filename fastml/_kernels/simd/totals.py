"""A vector operation that sums the lanes of many vectors at once."""

from typing import Any

from numba.core import cgutils

from fastml._kernels.simd import operation
from fastml._kernels.simd.vector_types import lane_numbers


@operation
def totals(_: Any, square: Any) -> Any:
    """The vector whose lane i is the total of register i. There is a register for each lane."""
    size = square.vector.lanes

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = [builder.load(cgutils.gep_inbounds(builder, values[0], row)) for row in range(size)]
        while len(rows) > 1:  # a step of `transpose`, after which the two rows of a pair are added
            step = size // len(rows)
            low = [lane - step + size if lane & step else lane for lane in range(size)]
            halves = lane_numbers(low), lane_numbers([lane + step for lane in low])
            rows = [
                builder.fadd(*(builder.shuffle_vector(a, b, half) for half in halves))
                for a, b in zip(rows[::2], rows[1::2], strict=True)
            ]
        return rows[0]

    return (square.vector(square), emit) if square.count == size else None
