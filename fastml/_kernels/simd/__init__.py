"""Explicit vectors for Numba kernels, since LLVM vectorises neither argmin nor `exp` by itself.

A vector is as wide as the processor's registers. Vectors take `+ - * / & | ^ << >> ~`, `len` and
`[lane]`; comparisons give masks; a scalar operand is cast to the vector's type and fills its lanes.
An `index` is an integer or a tuple of integers, and is never wrapped around.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastml._kernels.jit import processor_features
from fastml._kernels.simd.vector_types import (
    RegistersType,
    VectorType,
    as_vector,
    call_llvm,
    common_vector,
    compare,
    lane_numbers,
    mask_of,
    suffix,
)

Vector: TypeAlias = Any
Registers: TypeAlias = Any

_FEATURES = processor_features().split(",")
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
LANES32, LANES64 = VECTOR_BYTES // 4, VECTOR_BYTES // 8


def operation(define: Callable[..., Any]) -> Any:
    """Turn a function of Numba types, which returns a signature and its code, into an operation."""
    return intrinsic(prefer_literal=True)(define)


def _full_vector(dtype: Any) -> VectorType:
    return VectorType(dtype, 8 * VECTOR_BYTES // dtype.bitwidth)


def address_of(context: Any, builder: Any, signature: Any, values: Any, span: Any) -> Any:
    """The address of `array[index]`, the first two arguments. `span` elements will be touched."""
    kind, index_kind = signature.args[:2]
    array = context.make_array(kind)(context, builder, values[0])
    if isinstance(index_kind, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, values[1]), index_kind, strict=True))
    else:
        parts = [(values[1], index_kind)]
    if len(parts) != kind.ndim or kind.layout != "C":
        raise TypeError(f"Vectors need a C-contiguous array and a full index; got {signature}.")
    index = [context.cast(builder, part, part_kind, types.intp) for part, part_kind in parts]
    if context.enable_boundscheck:
        span = index[-1].type(span) if isinstance(span, int) else span
        last = [*index[:-1], builder.add(index[-1], builder.sub(span, span.type(1)))]
        with builder.if_then(builder.icmp_signed(">", span, span.type(0))):
            for end in index, last:
                cgutils.get_item_pointer(context, builder, kind, array, end, boundscheck=True)
    return cgutils.get_item_pointer(context, builder, kind, array, index)


def _converted(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """The vector `value` with its lanes cast from the Numba type `source` to `target`."""
    if source == target:
        return value
    result = ir.VectorType(context.get_value_type(target), value.type.count)
    signed = getattr(source, "signed", False)
    grows = source == types.boolean or target.bitwidth > source.bitwidth
    if isinstance(source, types.Float) and isinstance(target, types.Float):
        cast = builder.fpext if grows else builder.fptrunc
    elif isinstance(source, types.Float):
        cast = builder.fptosi
    elif isinstance(target, types.Float):
        cast = builder.sitofp if signed else builder.uitofp
    else:
        cast = (builder.sext if signed else builder.zext) if grows else builder.trunc
    return cast(value, result)


def _first_lanes(context: Any, builder: Any, count: Any, kind: Any, lanes: int) -> tuple[Any, Any]:
    """A mask of the first `count` lanes, and how many those are."""
    count = context.cast(builder, count, kind, types.intp)
    for symbol, limit in (">", count.type(lanes)), ("<", count.type(0)):
        count = builder.select(builder.icmp_signed(symbol, count, limit), limit, count)
    limits = as_vector(context, builder, count, types.intp, VectorType(types.int32, lanes))
    return builder.icmp_signed("<", lane_numbers(list(range(lanes))), limits), count


def _load(array: Any, index: Any, vector: VectorType, *count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), vector.lanes)
        if count:
            mask, span = _first_lanes(context, builder, values[2], count[0], vector.lanes)
            address = address_of(context, builder, signature, values, span)
            name, alignment = f"llvm.masked.load.{suffix(stored)}.p0", ir.IntType(32)(1)
            value = call_llvm(builder, name, stored, address, alignment, mask, stored(None))
        else:
            address = address_of(context, builder, signature, values, vector.lanes)
            value = builder.load(builder.bitcast(address, stored.as_pointer()), align=1)
        return _converted(context, builder, value, array.dtype, vector.dtype)

    return vector(array, index, *count), emit


def _store(array: Any, index: Any, vector: VectorType, *count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = _converted(context, builder, values[2], vector.dtype, array.dtype)
        if count:
            mask, span = _first_lanes(context, builder, values[3], count[0], vector.lanes)
            address = address_of(context, builder, signature, values, span)
            name = f"llvm.masked.store.{suffix(value.type)}.p0"
            call_llvm(builder, name, ir.VoidType(), value, address, ir.IntType(32)(1), mask)
        else:
            address = address_of(context, builder, signature, values, vector.lanes)
            builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)

    return (types.none(array, index, vector, *count), emit) if array.mutable else None


@operation
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`, of the array's own type."""
    return _load(array, index, _full_vector(array.dtype))


@operation
def load_first(_: Any, array: Any, index: Any, count: Any) -> Any:
    """As `load`, reading no more than `count` elements; the other lanes are zero."""
    return _load(array, index, _full_vector(array.dtype), count)


@operation
def load64(_: Any, array: Any, index: Any) -> Any:
    """LANES64 elements from `array[index]` on, as float64."""
    return _load(array, index, _full_vector(types.float64))


@operation
def load64_first(_: Any, array: Any, index: Any, count: Any) -> Any:
    """As `load64`, reading no more than `count` elements; the other lanes are zero."""
    return _load(array, index, _full_vector(types.float64), count)


@operation
def load_lanes(_: Any, like: Any, array: Any, index: Any, count: Any) -> Any:
    """As `load_first`, with as many lanes as the vector `like`, whatever the array's type."""
    signature, emit = _load(array, index, VectorType(array.dtype, like.lanes), count)
    return signature.return_type(like, *signature.args), lambda context, builder, _, values: emit(
        context, builder, signature, values[1:]
    )


@operation
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the lanes from `array[index]` on, cast to the array's type."""
    return _store(array, index, vector)


@operation
def store_first(_: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """As `store`, writing no more than `count` elements."""
    return _store(array, index, vector, count)


@operation
def item(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without the test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = address_of(context, builder, signature, values, 1)
        return context.unpack_value(builder, array.dtype, address)

    return array.dtype(array, index), emit


@operation
def flat(_: Any, array: Any, index: Any) -> Any:
    """The values from `array[index]` to the array's end, as a view that counts no reference."""
    kind = types.Array(array.dtype, 1, "C", readonly=not array.mutable)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = context.make_array(array)(context, builder, values[0])
        start = address_of(context, builder, signature, values, 0)
        addresses = (builder.ptrtoint(pointer, cgutils.intp_t) for pointer in (start, whole.data))
        itemsize = cgutils.intp_t(array.dtype.bitwidth // 8)
        length = builder.sub(whole.nitems, builder.udiv(builder.sub(*addresses), itemsize))
        view = context.make_array(kind)(context, builder)
        context.populate_array(
            view, data=start, shape=[length], strides=[itemsize], itemsize=itemsize, meminfo=None
        )
        return view._getvalue()

    return kind(array, index), emit


@operation
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the cache."""
    return types.none(array, index), partial(_emit_prefetch, False)


@operation
def prefetch_to_write(_: Any, array: Any, index: Any) -> Any:
    """Start to take `array[index]` away from the other cores' caches."""
    return types.none(array, index), partial(_emit_prefetch, True)


def _emit_prefetch(writes: bool, context: Any, builder: Any, signature: Any, values: Any) -> None:
    address = builder.bitcast(address_of(context, builder, signature, values, 0), cgutils.voidptr_t)
    purpose, keep, data = (ir.IntType(32)(flag) for flag in (int(writes), 3, 1))
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, purpose, keep, data)


@operation
def splat(_: Any, scalar: Any) -> Any:
    """A vector of the scalar's type, with the scalar in every lane."""
    vector = _full_vector(types.unliteral(scalar))
    return vector(scalar), lambda context, builder, _, values: as_vector(
        context, builder, values[0], scalar, vector
    )


@operation
def iota(_: Any, like: Any) -> Any:
    """The vector 0, 1, 2, ... of the same type as `like`."""
    numbers = list(range(like.lanes))
    return like(like), lambda context, *_: ir.Constant(context.get_value_type(like), numbers)


@operation
def registers(_: Any, start: Any, count: Any) -> Any:
    """`count` (a constant) vectors that equal `start`. Index them in loops of constant length."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    return RegistersType(start, count.literal_value)(start, count), _emit_registers


@operation
def register_tile(_: Any, start: Any, rows: Any, vectors: Any) -> Any:
    """`rows` rows of `registers(start, vectors)`, indexed as `tile[r][v]`."""
    if not all(isinstance(count, types.IntegerLiteral) for count in (rows, vectors)):
        return None
    row = RegistersType(start, vectors.literal_value)
    return RegistersType(row, rows.literal_value)(start, rows, vectors), _emit_registers


def _emit_registers(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    size = signature.return_type.size
    slots = cgutils.alloca_once(builder, ir.ArrayType(values[0].type, size))
    for slot in range(size):
        builder.store(values[0], cgutils.gep_inbounds(builder, slots, 0, slot))
    return cgutils.gep_inbounds(builder, slots, 0, 0)


@operation
def transpose(_: Any, square: Any) -> Any:
    """Transpose, in place, as many of the first registers as a vector has lanes."""
    size = square.vector.lanes

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        slots = [cgutils.gep_inbounds(builder, values[0], row) for row in range(size)]
        rows = [builder.load(slot) for slot in slots]
        for step in (1 << power for power in range(size.bit_length() - 1)):
            # Swap the off-diagonal blocks of every square with sides of 2 * step.
            low = [lane - step + size if lane & step else lane for lane in range(size)]
            high = [lane + step for lane in low]
            for top in (row for row in range(size) if not row & step):
                pair = rows[top], rows[top + step]
                rows[top] = builder.shuffle_vector(*pair, lane_numbers(low))
                rows[top + step] = builder.shuffle_vector(*pair, lane_numbers(high))
        for row, slot in zip(rows, slots, strict=True):
            builder.store(row, slot)

    return (types.none(square), emit) if square.count >= size else None


@operation
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """The same lanes cast to a NumPy type, or to that of a vector or an array.

    Floats become integers by truncation.
    """
    target = VectorType(dtype.dtype, vector.lanes)
    return target(vector, dtype), lambda context, builder, _, values: _converted(
        context, builder, values[0], vector.dtype, target.dtype
    )


@operation
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits read as lanes of another NumPy type."""
    target = VectorType(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return target(vector, dtype), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(target)
    )


@operation
def select(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes of the mask, and `no` in the others."""
    vector = common_vector(yes, no)
    if vector is None or mask != mask_of(vector):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a = as_vector(context, builder, values[1], yes, vector)
        return builder.select(values[0], a, as_vector(context, builder, values[2], no, vector))

    return vector(mask, yes, no), emit


def _pick(builder: Any, symbol: str, dtype: Any, a: Any, b: Any) -> Any:
    return builder.select(compare(builder, symbol, dtype, a, b), a, b)


def _extreme(symbol: str, a: Any, b: Any) -> Any:
    vector = common_vector(a, b)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        assert vector is not None
        first = as_vector(context, builder, values[0], a, vector)
        second = as_vector(context, builder, values[1], b, vector)
        return _pick(builder, symbol, vector.dtype, first, second)

    return vector and (vector(a, b), emit)


@operation
def minimum(_: Any, a: Any, b: Any) -> Any:
    """Lane by lane; `b` where either is NaN."""
    return _extreme("<", a, b)


@operation
def maximum(_: Any, a: Any, b: Any) -> Any:
    """Lane by lane; `b` where either is NaN."""
    return _extreme(">", a, b)


def _lanewise(name: str, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, values: call_llvm(
        builder, f"llvm.{name}.{suffix(values[0].type)}", values[0].type, values[0]
    )


@operation
def absolute(_: Any, vector: Any) -> Any:
    return _lanewise("fabs", vector)


@operation
def sqrt(_: Any, vector: Any) -> Any:
    return _lanewise("sqrt", vector)


def _fold(vector: Any, combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Combine the two halves of a vector until one lane is left."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        while (half := value.type.count // 2) > 0:
            halves = (lane_numbers(list(range(start, start + half))) for start in (0, half))
            low, high = (builder.shuffle_vector(value, value, lanes) for lanes in halves)
            value = combine(builder, low, high)
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), emit


@operation
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    floating = isinstance(vector.dtype, types.Float)
    return _fold(vector, lambda builder, a, b: (builder.fadd if floating else builder.add)(a, b))


@operation
def least(_: Any, vector: Any) -> Any:
    """The smallest lane."""
    return _fold(vector, lambda builder, a, b: _pick(builder, "<", vector.dtype, a, b))


@operation
def greatest(_: Any, vector: Any) -> Any:
    """The largest lane."""
    return _fold(vector, lambda builder, a, b: _pick(builder, ">", vector.dtype, a, b))


@operation
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, in which lane i is bit i."""
    return types.int64(mask), lambda _, builder, __, values: builder.zext(
        builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64)
    )


@operation
def count_bits(_: Any, word: Any) -> Any:
    """How many bits of an integer are set."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@operation
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of an integer's lowest set bit; `word &= word - 1` then clears it."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(
        values[0], cgutils.false_bit
    )
