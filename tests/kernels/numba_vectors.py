"""The functions of vectors.c, written with the vector operations of the Numba kernels."""

import numpy as np

from fastml._kernels import simd
from fastml._kernels.jit import kernel
from fastml._kernels.simd import LANES32, LANES64
from fastml._kernels.simd.exponential import exp64
from fastml._kernels.tree import partition
from fastml._typing import Read, Write


def vector_bytes():
    return simd.VECTOR_BYTES


def can_compress():
    return simd.VECTOR_BYTES == 64


@kernel
def lanewise(a: Read, b: Read, out: Write):
    x, y = simd.load(a, 0), simd.load(b, 0)
    yes, no = simd.splat(a.dtype.type(1)), simd.splat(a.dtype.type(0))
    simd.store(out, (0, 0), x + y)
    simd.store(out, (1, 0), x - y)
    simd.store(out, (2, 0), x * y)
    simd.store(out, (3, 0), x / y)
    simd.store(out, (4, 0), -x)
    simd.store(out, (5, 0), simd.minimum(x, y))
    simd.store(out, (6, 0), simd.maximum(x, y))
    simd.store(out, (7, 0), simd.absolute(x))
    simd.store(out, (8, 0), simd.sqrt(x))
    simd.store(out, (9, 0), simd.select(x < y, x, y))
    simd.store(out, (10, 0), simd.select((x <= y) & (y >= x), yes, no))
    simd.store(out, (11, 0), simd.select((x == y) & ~(x != y), yes, no))
    simd.store(out, (12, 0), simd.select((x < y) & (x > 0), yes, no))
    simd.store(out, (13, 0), simd.select((x < y) | (x > 0), yes, no))
    simd.store(out, (14, 0), simd.splat(x[1]))
    simd.store(out, (15, 0), simd.iota(x))


@kernel
def across(a: Read, b: Read, out: Write):
    x = simd.load(a, 0)
    word = simd.bits(x < simd.load(b, 0))
    out[0], out[1], out[2], out[3] = simd.total(x), simd.least(x), simd.greatest(x), word
    out[4], out[5] = simd.count_bits(word), simd.lowest_bit(word | 1 << len(x))


@kernel
def partial(a: Read, out: Write, loaded64: Write, stored64: Write, count: int):
    simd.store(out, (0, 0), simd.load_first(a, 0, count))
    simd.store_first(out, (1, 0), simd.load(a, 0), count)
    simd.store(loaded64, 0, simd.load64_first(a, 0, count))
    simd.store_first(stored64, (0, 0), simd.load64(a, 0), count)
    simd.store(stored64, (1, 0), simd.load64(a, 0))


@kernel
def centred(a: Read, origin: Read, out: Write, count: int):
    like = simd.load(out, 0)
    difference = simd.load_lanes(like, a, 0, count) - simd.load_lanes(like, origin, 0, count)
    simd.store(out, 0, simd.convert(difference * 0.5, np.float32))


@kernel
def transposed32(square: Write):
    rows = simd.registers(simd.splat(np.float32(0)), LANES32)
    for row in range(len(rows)):
        rows[row] = simd.load(square, (row, 0))
    simd.transpose(rows)
    for row in range(len(rows)):
        simd.store(square, (row, 0), rows[row])


@kernel
def transposed64(square: Write):
    rows = simd.registers(simd.splat(0.0), LANES64)
    for row in range(len(rows)):
        rows[row] = simd.load(square, (row, 0))
    simd.transpose(rows)
    for row in range(len(rows)):
        simd.store(square, (row, 0), rows[row])


lanewise32 = lanewise64 = lanewise
across32 = across64 = across
partial32 = partial64 = partial
centred32 = centred64 = centred


@kernel
def exponentials(x: Read, out: Write, n: int):
    for i in range(0, n, simd.LANES64):
        simd.store_first(out, i, exp64(simd.load_first(x, i, n - i)), n - i)


@kernel
def tagged(a: Read, out: Write, tag: int):
    words = simd.reinterpret(simd.load(a, 0), np.int32)
    words = words ^ (words & 15) | tag
    simd.store(out, (0, 0), simd.reinterpret(words, np.float32))
    simd.store(out, (1, 0), words << 28 >> 28)


@kernel
def flagged_lanes(words: Read, flag: int):
    return simd.bits((simd.load(words, 0) & flag) != 0)


@kernel
def keys_below(keys: Read, key: int):
    return simd.count_bits(simd.bits(simd.load(keys, 0) < key))


@kernel
def compressed(words: Read, out: Write, flagged: int, lanes: int):
    packed = partition._compress(simd.load(words, 0), flagged, lanes)
    simd.store_first(out, 0, packed, simd.count_bits(lanes))
