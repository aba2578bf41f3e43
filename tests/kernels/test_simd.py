"""What only Numba's vectors have. test_vectors.py covers the operations of both backends."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastml._kernels import simd
from fastml._kernels.jit import kernel
from fastml._typing import Read, Write

pytestmark = pytest.mark.bounds


@kernel
def with_scalars(a: Read, out: Write):
    x = simd.load(a, 0)
    simd.store(out, (0, 0), simd.select(x > 0, 4 * x - 1, 7) + simd.maximum(x, 0))
    simd.store(out, (1, 0), simd.convert(x * 8, np.int32) + simd.splat(np.int32(1))[0])


def test_scalars_fill_the_lanes_and_conversions_truncate(dtype, rng):
    x = rng.standard_normal(simd.VECTOR_BYTES // np.dtype(dtype).itemsize, dtype)
    out = np.empty((2, len(x)), dtype)
    with_scalars(x, out)
    assert_array_equal(out, [np.where(x > 0, 4 * x - 1, 7) + x.clip(0), np.trunc(x * 8) + 1])


@kernel
def sum_by_turns(x: Read):
    sums = simd.registers(simd.splat(0.0), 3)
    for i in range(0, len(x), len(sums) * simd.LANES64):
        simd.prefetch(x, i + 1000)
        for turn in range(len(sums)):
            sums[turn] += simd.load64(x, i + turn * simd.LANES64) * simd.item(x, 1)
    return simd.total(sums[0] + sums[1] + sums[2])


def test_registers_accumulate():
    x = np.arange(12.0 * simd.LANES64)
    assert sum_by_turns(x) == x.sum()


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="needs NUMBA_BOUNDSCHECK=1")
def test_bounds_checks_cover_vectors():
    with pytest.raises(IndexError):
        sum_by_turns(np.zeros(3 * simd.LANES64 - 1))
