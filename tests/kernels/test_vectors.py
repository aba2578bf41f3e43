"""Each vector operation gives what scalar code does, in both backends and at every level.

The C headers are compiled here for each level that this processor runs, and on x86-64 also as
other processors see them. Numba has one level in a process, so `make levels` repeats its cases.
"""

import ctypes
import itertools
import os
import platform
import shlex
import subprocess
import sysconfig
import tomllib
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.kernels import numba_vectors
from tests.support.helpers import ROOT

pytestmark = pytest.mark.bounds

SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["fastml"]
LEVELS = import_module("fastml._ext.cpu").levels() + ["portable"] * (platform.machine() == "x86_64")
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.5, 1e-40, 3e38, np.inf, -np.inf, np.nan]

# The rows of `lanewise`, but for its last two.
SCALAR = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "negate": lambda x, y: -x,
    "minimum": lambda x, y: x if x < y else y,
    "maximum": lambda x, y: x if x > y else y,
    "absolute": lambda x, y: abs(x),
    "sqrt": lambda x, y: np.sqrt(x),
    "select": lambda x, y: x if x < y else y,
    "less_equal": lambda x, y: x <= y,
    "equal": lambda x, y: x == y,
    "both": lambda x, y: 0 < x < y,
    "either": lambda x, y: x < y or x > 0,
}


class CompiledC:
    """The functions of vectors.c at one level, taking arrays and integers."""

    def __init__(self, level, folder):
        compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
        options = [*SETTINGS["c-flags"], *SETTINGS["levels"][level], f"-I{ROOT / 'fastml/_ext'}"]
        source, library = ROOT / "tests/kernels/vectors.c", folder / f"{level}.so"
        command = [*compiler, *options, "-shared", "-fPIC", source, "-o", library, "-lm"]
        subprocess.run(command, check=True)
        self.library = ctypes.CDLL(str(library))

    def __getattr__(self, name):
        def as_c(value):
            return value.ctypes if isinstance(value, np.ndarray) else ctypes.c_int64(value)

        return lambda *arguments: self.library[name](*map(as_c, arguments))


@pytest.fixture(scope="module", params=["numba", *(f"cython-{level}" for level in LEVELS)])
def vectors(request, tmp_path_factory):
    backend, _, level = request.param.partition("-")
    return numba_vectors if backend == "numba" else CompiledC(level, tmp_path_factory.mktemp("c"))


def lanes_of(vectors, dtype):
    return vectors.vector_bytes() // np.dtype(dtype).itemsize


def for_type(vectors, name, dtype):
    return getattr(vectors, f"{name}{8 * np.dtype(dtype).itemsize}")


def word_of(truths):
    return sum(1 << lane for lane, true in enumerate(truths) if true)


def test_operations_on_each_lane(vectors, dtype, rng):
    lanes = lanes_of(vectors, dtype)
    pairs = np.array([*itertools.product(SPECIAL, SPECIAL), *rng.normal(size=(28, 2))], dtype)
    for x, y in pairs.reshape(-1, lanes, 2).swapaxes(1, 2).copy():
        out = np.empty((len(SCALAR) + 2, lanes), dtype)
        for_type(vectors, "lanewise", dtype)(x, y, out)
        for (name, scalar), found in zip(SCALAR.items(), out, strict=False):
            with np.errstate(all="ignore"):
                expected = np.array(list(map(scalar, x, y)), dtype)
            assert_array_equal(found, expected, err_msg=name)
            assert_array_equal(*(np.signbit(v[found == 0]) for v in (found, expected)), name)
        assert_array_equal(out[-2:], [np.full(lanes, x[1]), np.arange(lanes)])


def test_operations_across_the_lanes(vectors, dtype, rng):
    lanes, out = lanes_of(vectors, dtype), np.empty(6)
    for x, y in rng.integers(-50, 50, (100, 2, lanes)).astype(dtype):
        for_type(vectors, "across", dtype)(x, y, out)
        less = (x < y).tolist()
        first = [*less, True].index(True)
        assert out.tolist() == [sum(x), min(x), max(x), word_of(less), sum(less), first]


def counts(lanes):
    return [-(1 << 40), -3, *range(lanes + 2), 1 << 40]


def test_partial_vectors_touch_only_their_lanes(vectors, dtype):
    lanes, lanes64 = lanes_of(vectors, dtype), lanes_of(vectors, np.float64)
    x = np.arange(1, lanes + 1, dtype=dtype)
    for count in counts(lanes):
        out, loaded64 = np.full((2, lanes), -1, dtype), np.full(lanes64, -1.0)
        stored64 = np.full((2, lanes64), -1, dtype)
        for_type(vectors, "partial", dtype)(x, out, loaded64, stored64, count)
        loaded, stored = np.where(x <= count, x, 0), np.where(x <= count, x, -1)
        assert_array_equal(out, [loaded, stored])
        assert_array_equal([loaded64, *stored64], [v[:lanes64] for v in (loaded, stored, x)])


def test_a_centred_load_rounds_once(vectors, dtype, rng):
    lanes = lanes_of(vectors, np.float32)
    x, origin = (1e6 + rng.normal(size=(2, lanes))).astype(dtype)
    for count in counts(lanes):
        out = np.full(lanes, np.nan, np.float32)
        for_type(vectors, "centred", dtype)(x, origin, out, count)
        assert_array_equal(out, np.float32((x - origin) / 2) * (np.arange(lanes) < count))


def test_transposition(vectors, dtype):
    lanes = lanes_of(vectors, dtype)
    square = np.arange(lanes**2, dtype=dtype).reshape(lanes, lanes)
    found = square.copy()
    for_type(vectors, "transposed", dtype)(found)
    assert_array_equal(found, square.T)


def test_exp_is_right_to_two_ulps_and_clamped(vectors):
    x = np.r_[np.linspace(-708, 709, 10_001), 0, -709, -np.inf, np.inf]
    out = np.empty_like(x)
    vectors.exponentials(x, out, len(x))
    assert_allclose(out[:-4], np.exp(x[:-4]), rtol=2 * np.finfo(float).eps)
    assert out[-4:].tolist() == [1, 0, 0, out[-5]]


def test_a_tag_replaces_the_lowest_bits(vectors, rng):
    x = rng.standard_normal(lanes_of(vectors, np.float32), np.float32)
    out = np.empty((2, len(x)), np.float32)
    vectors.tagged(x, out, 11)
    assert_array_equal(out[0].view(np.int32), x.view(np.int32) & ~15 | 11)
    assert_array_equal(out[1], 11)


@pytest.mark.parametrize("flag", [1, 2, 1 << 31])
def test_the_lanes_that_have_a_flag(vectors, flag, rng):
    for words in rng.integers(1 << 32, size=(20, lanes_of(vectors, np.uint32)), dtype=np.uint32):
        assert vectors.flagged_lanes(words, flag) == word_of(words & flag)


def test_the_count_of_smaller_keys(vectors, rng):
    for keys in rng.integers(1 << 62, size=(20, lanes_of(vectors, np.int64))):
        for key in 0, int(keys[0]), int(keys[0]) + 1, 1 << 62:
            assert vectors.keys_below(keys, key) == np.sum(keys < key)


def test_chosen_lanes_are_flagged_and_compressed(vectors, rng):
    if not vectors.can_compress():
        pytest.skip("needs AVX-512")
    for words in rng.integers(400, size=(20, 16), dtype=np.uint32):
        flagged, chosen = rng.integers(2, size=(2, 16))
        out = np.full(16, 999, np.uint32)
        vectors.compressed(words, out, word_of(flagged), word_of(chosen))
        kept = (words | flagged)[chosen == 1].tolist()
        assert out.tolist() == kept + [999] * (16 - len(kept))
