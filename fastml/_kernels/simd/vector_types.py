"""Numba types over LLVM's generic vectors, with their operators. Kernels use `simd`."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable


class VectorType(types.Type):
    """`lanes` numbers of one type, or as many truth values: a mask."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


class RegistersType(types.Type):
    """A few vectors on the stack, which LLVM keeps in registers once their loops are unrolled.

    The elements are vectors, or for a tile they are rows of vectors.
    """

    def __init__(self, element: "VectorType | RegistersType", count: int) -> None:
        self.element, self.count = element, count
        self.vector: Any = getattr(element, "vector", element)
        self.size: int = count * getattr(element, "size", 1)  # in vectors
        super().__init__(f"Registers({element} x {count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


@register_model(RegistersType)
class _RegistersModel(models.PrimitiveModel):
    def __init__(self, manager: Any, registers: RegistersType) -> None:
        vector = manager.lookup(registers.vector).get_value_type()
        super().__init__(manager, registers, vector.as_pointer())


def mask_of(vector: VectorType) -> VectorType:
    return VectorType(types.boolean, vector.lanes)


def common_vector(*operands: Any) -> VectorType | None:
    """The one vector type among operands that are otherwise scalars."""
    vectors = {each for each in operands if not isinstance(each, types.Number | types.Boolean)}
    vector = vectors.pop() if len(vectors) == 1 else None
    return vector if isinstance(vector, VectorType) else None


def as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: VectorType) -> Any:
    """`value` if it is a vector; a scalar is cast to the vector's type and put in every lane."""
    if isinstance(kind, VectorType):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, lane_numbers([0] * vector.lanes))


def lane_numbers(numbers: list[int]) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(numbers)), numbers)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def suffix(vector: Any) -> str:
    """How the names of LLVM's intrinsics spell a vector type, such as "v8f32"."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def compare(builder: Any, symbol: str, dtype: Any, a: Any, b: Any) -> Any:
    if isinstance(dtype, types.Float):
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)
    signed = getattr(dtype, "signed", False)
    return (builder.icmp_signed if signed else builder.icmp_unsigned)(symbol, a, b)


def _define(operation: Any, emit: Callable[..., Any], result: Callable[[VectorType], Any]) -> None:
    """Teach Numba a binary operator, between two vectors or a vector and a scalar."""

    @type_callable(operation)
    def infer(context: Any) -> Any:
        return lambda a, b: (vector := common_vector(a, b)) and result(vector)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = common_vector(*signature.args)
        assert vector is not None
        operands = zip(values, signature.args, strict=True)
        a, b = (as_vector(context, builder, value, kind, vector) for value, kind in operands)
        return emit(builder, vector.dtype, a, b)

    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(operation, *pair)(lower)


def _define_arithmetic(name: str, on_floats: str | None, on_integers: str | None) -> None:
    def emit(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        if isinstance(dtype, types.Float):
            return getattr(builder, str(on_floats))(a, b, flags=("contract",))
        return getattr(builder, str(on_integers))(a, b)

    for operation in getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__"):
        _define(operation, emit, lambda vector: vector)


def _define_comparison(name: str, symbol: str) -> None:
    _define(
        getattr(operator, name), lambda builder, *rest: compare(builder, symbol, *rest), mask_of
    )


_define_arithmetic("add", "fadd", "add")
_define_arithmetic("sub", "fsub", "sub")
_define_arithmetic("mul", "fmul", "mul")
_define_arithmetic("truediv", "fdiv", None)
_define_arithmetic("and", None, "and_")
_define_arithmetic("or", None, "or_")
_define_arithmetic("xor", None, "xor")
_define_arithmetic("lshift", None, "shl")
_define_arithmetic("rshift", None, "lshr")
_define_comparison("lt", "<")
_define_comparison("le", "<=")
_define_comparison("gt", ">")
_define_comparison("ge", ">=")
_define_comparison("eq", "==")
_define_comparison("ne", "!=")


@type_callable(operator.neg)
@type_callable(operator.invert)
def _infer_unary(context: Any) -> Any:
    return lambda operand: common_vector(operand)


@lower_builtin(operator.neg, VectorType)
def _negate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    floating = isinstance(signature.return_type.dtype, types.Float)
    return builder.fneg(*values) if floating else builder.neg(*values)


@lower_builtin(operator.invert, VectorType)
def _invert(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.not_(*values)


@type_callable(len)
def _infer_count(context: Any) -> Any:
    return lambda held: types.intp if isinstance(held, VectorType | RegistersType) else None


@lower_builtin(len, VectorType)
def _lanes(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.get_constant(types.intp, signature.args[0].lanes)


@lower_builtin(len, RegistersType)
def _register_count(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.get_constant(types.intp, signature.args[0].count)


@type_callable(operator.getitem)
def _infer_item(context: Any) -> Any:
    def infer(held: Any, index: Any) -> Any:
        return held.dtype if isinstance(held, VectorType) else _register_of(held)

    return infer


@type_callable(operator.setitem)
def _infer_assignment(context: Any) -> Any:
    return lambda held, index, value: types.none if _register_of(held) == value else None


def _register_of(held: Any) -> Any:
    return held.element if isinstance(held, RegistersType) else None


@lower_builtin(operator.getitem, VectorType, types.Integer)
def _get_lane(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.extract_element(*values)


@lower_builtin(operator.getitem, RegistersType, types.Integer)
def _get_register(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    element = signature.return_type
    if isinstance(element, RegistersType):
        return builder.gep(values[0], [builder.mul(values[1], values[1].type(element.size))])
    return builder.load(builder.gep(values[0], [values[1]]))


@lower_builtin(operator.setitem, RegistersType, types.Integer, VectorType)
def _set_register(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[2], builder.gep(values[0], [values[1]]))
    return context.get_dummy_value()
