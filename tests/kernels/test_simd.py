import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml._kernels import simd
from fastml._kernels.exponential import exp64
from fastml._kernels.jit import inline, kernel
from fastml._typing import Read, Write

pytestmark = pytest.mark.bounds


def lanes(dtype):
    return simd.VECTOR_BYTES // np.dtype(dtype).itemsize


def test_exp_is_right_to_two_ulps_and_clamped():
    @inline
    def apply(x, out):
        for i in range(0, len(x), len(simd.load_first(x, 0, 0))):
            simd.store_first(out, i, exp64(simd.load_first(x, i, len(x) - i)), len(x) - i)

    x = np.r_[np.linspace(-708, 709, 10_001), 0, -709, -np.inf, np.inf]
    out = np.empty_like(x)
    numba.njit(lambda x, out: apply(x, out))(x, out)
    assert_allclose(out[:-4], np.exp(x[:-4]), rtol=2 * np.finfo(float).eps)
    assert out[-4:].tolist() == [1, 0, 0, out[-5]]


@kernel
def lanewise(a: Read, b: Read, out: Write):
    x, y = simd.load(a, 0), simd.load(b, 0)
    simd.store(out, (0, 0), (x + y) * 2 - 1 / y)
    simd.store(out, (1, 0), simd.select((x < y) & ~(x <= 0), -x, 7))
    simd.store(out, (2, 0), simd.minimum(x, y) + simd.maximum(x, 0))
    simd.store(out, (3, 0), simd.sqrt(simd.absolute(x)) + simd.iota(x))
    simd.store(out, (4, 0), simd.convert(x * 10, np.int32) + simd.splat(np.int32(1))[0])
    word = simd.bits(x > y)
    return simd.total(x), simd.least(x), simd.greatest(x), word, simd.count_bits(word)


def test_operations_agree_with_numpy(dtype, rng):
    x, y = rng.standard_normal((2, lanes(dtype)), dtype)
    out = np.empty((5, len(x)), dtype)
    found = lanewise(x, y, out)
    expected = [
        (x + y) * 2 - 1 / y,
        np.where((x < y) & (x > 0), -x, 7),
        np.minimum(x, y) + np.maximum(x, 0),
        np.sqrt(abs(x)) + np.arange(len(x)),
        np.trunc(x * 10) + 1,
    ]
    assert_allclose(out, expected, rtol=1e-5)
    word = sum(1 << lane for lane in np.flatnonzero(x > y))
    assert_allclose(found, [x.sum(), x.min(), x.max(), word, (x > y).sum()], rtol=1e-5)


@kernel
def copy_first(source: Read, loaded: Write, stored: Write, count: int):
    simd.store(loaded, 0, simd.load64_first(source, 0, count))
    simd.store_first(stored, 0, simd.load64(source, 0), count)


@pytest.mark.parametrize("count", [-3, 0, 1, simd.LANES64, 1 << 40])
def test_partial_vectors_touch_only_their_lanes(dtype, count):
    source = np.arange(1, simd.LANES64 + 1, dtype=dtype)
    loaded, stored = np.empty(len(source)), np.zeros_like(source)
    copy_first(source, loaded, stored, count)
    assert_array_equal([loaded, stored], [np.where(source <= count, source, 0)] * 2)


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
