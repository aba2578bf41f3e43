"""Arrays that start on a cache line. A vector load that straddles two lines costs double."""

import math
from typing import Any

import numpy as np

from fastml._typing import Array

CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Return an array of zeros that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return np.ndarray(shape, dtype, memory, start)


def aligned_empty(rows: int, columns: int) -> Array:
    """Return an aligned float64 matrix that is not zeroed, for large and sparsely used scratch."""
    memory = np.empty(rows * columns + CACHE_LINE // 8)
    start = -memory.ctypes.data % CACHE_LINE // 8
    return memory[start : start + rows * columns].reshape(rows, columns)
