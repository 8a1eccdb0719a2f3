"""A vector type for kernels, so that SIMD code reads as plain Python.

LLVM maps a vector of any length onto the registers of the machine. The right side of an operator
is a vector of the same type, or a number, which is given to every lane.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from llvmlite import ir
from numba import types
from numba.core.datamodel import DataModelManager
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from feedline.jit.kernel import inlined
from feedline.jit.lowering import (
    Builder,
    Context,
    LLVMType,
    Lowering,
    Signature,
    Type,
    Typing,
    Value,
    Values,
    call_llvm,
)
from feedline.jit.target import NATIVE_WIDTH, X86


class Vec(types.Type):
    """`count` lanes of the Numba number type `item`."""

    def __init__(self, item: types.Number, count: int) -> None:
        self.item, self.count = item, count
        super().__init__(f"{item}x{count}")

    @property
    def is_float(self) -> bool:
        return isinstance(self.item, types.Float)

    if TYPE_CHECKING:  # `_arithmetic` defines these for kernels

        def __add__(self, other: "Vec | float") -> "Vec": ...
        def __sub__(self, other: "Vec | float") -> "Vec": ...
        def __mul__(self, other: "Vec | float") -> "Vec": ...
        def __truediv__(self, other: "Vec | float") -> "Vec": ...
        def __floordiv__(self, other: "Vec | float") -> "Vec": ...
        def __rshift__(self, other: "Vec | float") -> "Vec": ...
        def __lshift__(self, other: "Vec | float") -> "Vec": ...
        def __or__(self, other: "Vec | float") -> "Vec": ...
        def __and__(self, other: "Vec | float") -> "Vec": ...
        def __xor__(self, other: "Vec | float") -> "Vec": ...


# Annotations. In a kernel, `Vec` stands for a vector itself, whose type is some `Vec(item, count)`.
Vectors = tuple[Vec, ...]
VectorFunction = Callable[..., Vec]


@register_model(Vec)
class _VecModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vec: Vec) -> None:
        item = manager.lookup(vec.item).get_value_type()
        super().__init__(manager, vec, ir.VectorType(item, vec.count))


def pick(builder: Builder, a: Value, b: Value, indices: Iterable[int]) -> Value:
    """Emits the given lanes of `a` followed by `b`."""
    lanes = list(indices)
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def spread(context: Context, builder: Builder, value: Value, given: Type, vec: Vec) -> Value:
    """Emits `value`, a vector or a number of type `given`, as a `vec`."""
    if given == vec:
        return value
    empty = context.get_value_type(vec)(ir.Undefined)
    item = context.cast(builder, value, given, vec.item)
    first = builder.insert_element(empty, item, ir.IntType(32)(0))
    return pick(builder, first, empty, [0] * vec.count)


def _compare(builder: Builder, vec: Vec, test: str, a: Value, b: Value) -> Value:
    if vec.is_float:
        return builder.fcmp_ordered(test, a, b)
    return (builder.icmp_signed if vec.item.signed else builder.icmp_unsigned)(test, a, b)


def _operator(
    functions: list[Callable[..., object]],
    emit_lanes: Callable[[Builder, Vec, Value, Value], Value],
) -> None:
    """Gives vectors the Python operators in `functions`."""

    class Template(AbstractTemplate):
        def generic(self, args: tuple[Type, ...], kws: dict[str, Type]) -> Signature | None:
            if len(args) == 2 and isinstance(args[0], Vec):
                return args[0](args[0], types.unliteral(args[1]))
            return None

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        vec, other = signature.args
        return emit_lanes(builder, vec, args[0], spread(context, builder, args[1], other, vec))

    for function in functions:
        infer_global(function)(Template)
        lower_builtin(function, Vec, Vec)(emit)
        lower_builtin(function, Vec, types.Number)(emit)


def _arithmetic(name: str, signed: str, unsigned: str, on_floats: str = "") -> None:
    """Defines an operator by the names of its LLVM instructions for each kind of lane."""

    def emit(builder: Builder, vec: Vec, a: Value, b: Value) -> Value:
        how = on_floats if vec.is_float else signed if vec.item.signed else unsigned
        return getattr(builder, how)(a, b)

    _operator([getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")], emit)


_arithmetic("add", "add", "add", "fadd")
_arithmetic("sub", "sub", "sub", "fsub")
_arithmetic("mul", "mul", "mul", "fmul")
_arithmetic("truediv", "", "", "fdiv")
_arithmetic("floordiv", "", "udiv")
_arithmetic("rshift", "ashr", "lshr")
_arithmetic("lshift", "shl", "shl")
_arithmetic("or", "or_", "or_")
_arithmetic("and", "and_", "and_")
_arithmetic("xor", "xor", "xor")


def _choice(test: str) -> VectorFunction:
    @intrinsic
    def choose(typing: Typing, a: Vec, b: Type, yes: Type, no: Type) -> Lowering:
        result = next((kind for kind in (yes, no) if isinstance(kind, Vec)), a)

        def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
            kinds = zip(args, signature.args, (a, a, result, result), strict=True)
            left, right, first, second = (spread(context, builder, *kind) for kind in kinds)
            return builder.select(_compare(builder, a, test, left, right), first, second)

        return result(a, b, yes, no), emit

    return choose


where_less = _choice("<")  # where_less(a, b, yes, no) is `yes if a < b else no` in each lane
where_equal = _choice("==")


def _extreme(test: str) -> VectorFunction:
    @intrinsic
    def extreme(typing: Typing, a: Vec, b: Type) -> Lowering:
        def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
            other = spread(context, builder, args[1], signature.args[1], a)
            return builder.select(_compare(builder, a, test, args[0], other), args[0], other)

        return a(a, b), emit

    return extreme


minimum, maximum = _extreme("<"), _extreme(">")


@intrinsic
def clamp(typing: Typing, value: Vec, low: Type, high: Type) -> Lowering:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        result = args[0]
        for test, i in ((">", 1), ("<", 2)):
            edge = spread(context, builder, args[i], signature.args[i], value)
            result = builder.select(_compare(builder, value, test, result, edge), result, edge)
        return result

    return value(value, low, high), emit


@intrinsic
def splat(typing: Typing, value: Type, kind: Type) -> Lowering:
    """A vector with `value` in every lane."""
    vec = kind.instance_type
    return vec(value, kind), lambda c, b, s, args: spread(c, b, args[0], s.args[0], vec)


@intrinsic
def lane(typing: Typing, value: Vec, index: Type) -> Lowering:
    """The number in one lane."""
    return value.item(value, types.int64), lambda c, b, s, args: b.extract_element(*args)


@intrinsic
def convert(typing: Typing, value: Vec, kind: Type) -> Lowering:
    """Converts each lane to another type. Floats are truncated, and must fit."""
    vec = kind.instance_type

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        if value == vec:
            return args[0]
        narrower = vec.item.bitwidth < value.item.bitwidth
        if value.is_float:
            how = ("fptrunc" if narrower else "fpext") if vec.is_float else "fptosi"
        elif vec.is_float:
            how = "sitofp" if value.item.signed else "uitofp"
        else:
            how = "trunc" if narrower else "sext" if value.item.signed else "zext"
        return getattr(builder, how)(args[0], context.get_value_type(vec))

    return vec(value, kind), emit


@intrinsic
def view(typing: Typing, value: Vec, kind: Type) -> Lowering:
    """Reinterprets the same bits as another type."""
    vec = kind.instance_type
    return vec(value, kind), lambda c, b, s, args: b.bitcast(args[0], c.get_value_type(vec))


def _lanes(test: str) -> Callable[[Vec, Vec | int], int]:
    @intrinsic
    def lanes(typing: Typing, a: Vec, b: Type) -> Lowering:
        def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
            other = spread(context, builder, args[1], signature.args[1], a)
            holds = _compare(builder, a, test, args[0], other)
            return builder.zext(builder.bitcast(holds, ir.IntType(a.count)), ir.IntType(64))

        return types.int64(a, b), emit

    return lanes


# These give an int64 with a bit set for each lane in which the comparison holds.
lanes_equal, lanes_at_least = _lanes("=="), _lanes(">=")


def shuffle(indices_for: Callable[[int, int], Iterable[int]]) -> VectorFunction:
    """An operation on two vectors that picks the lanes `indices_for(count, item_bytes)`."""

    @intrinsic
    def operation(typing: Typing, a: Vec, b: Vec) -> Lowering:
        indices = list(indices_for(a.count, a.item.bitwidth // 8))
        return Vec(a.item, len(indices))(a, b), lambda c, bld, s, x: pick(bld, x[0], x[1], indices)

    return operation


def _zip(half: int) -> VectorFunction:
    def indices(count: int, size: int) -> Iterator[int]:
        group = 16 // size
        for start in range(half * group // 2, count, group):
            for i in range(start, start + group // 2):
                yield from (i, count + i)

    return shuffle(indices)


zip_low, zip_high = _zip(0), _zip(1)  # interleave within each 16 bytes, as the hardware does
join = shuffle(lambda count, size: range(2 * count))
low_half = shuffle(lambda count, size: range(count // 2))  # of the first vector
high_half = shuffle(lambda count, size: range(count // 2, count))


def x86_lanewise(
    builder: Builder, names: tuple[str, str], result: LLVMType, a: Value, b: Value
) -> Value:
    """Emits an instruction, named for AVX2 and for AVX-512, that works within each 16 bytes."""
    size = a.type.count * a.type.element.width // 8
    if size <= NATIVE_WIDTH:
        name = f"avx512.{names[1]}.512" if size == 64 else f"avx2.{names[0]}"
        return call_llvm(builder, f"llvm.x86.{name}", result, [a, b])
    half, count = ir.VectorType(result.element, result.count // 2), a.type.count
    parts = [
        x86_lanewise(builder, names, half, pick(builder, a, a, lanes), pick(builder, b, b, lanes))
        for lanes in (range(count // 2), range(count // 2, count))
    ]
    return pick(builder, parts[0], parts[1], range(result.count))


@intrinsic
def pair_products(typing: Typing, a: Vec, b: Vec) -> Lowering:
    """Multiplies int16 lanes and adds neighbours, as int32."""
    vec = Vec(types.int32, a.count // 2)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        if X86 and a.count >= 16:
            result = context.get_value_type(vec)
            return x86_lanewise(builder, ("pmadd.wd", "pmaddw.d"), result, args[0], args[1])
        wide = ir.VectorType(ir.IntType(32), a.count)
        both = builder.mul(*(builder.sext(x, wide) for x in args))
        return builder.add(*(pick(builder, both, both, range(i, a.count, 2)) for i in (0, 1)))

    return vec(a, b), emit


@intrinsic
def byte_pair_products(typing: Typing, a: Vec, b: Vec) -> Lowering:
    """Multiplies uint8 lanes by int8 lanes and adds neighbours, as int16. The sums must fit."""
    vec = Vec(types.int16, a.count // 2)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        result = context.get_value_type(vec)
        if X86 and a.count >= 32:
            return x86_lanewise(builder, ("pmadd.ub.sw", "pmaddubs.w"), result, args[0], args[1])
        values, weights = (builder.bitcast(arg, result) for arg in args)
        eight = result([8] * vec.count)
        first = builder.and_(values, result([0xFF] * vec.count))
        return builder.add(
            builder.mul(first, builder.ashr(builder.shl(weights, eight), eight)),
            builder.mul(builder.lshr(values, eight), builder.ashr(weights, eight)),
        )

    return vec(a, b), emit


def _pack(item: types.Number, instruction: str) -> VectorFunction:
    @intrinsic
    def pack(typing: Typing, a: Vec, b: Vec) -> Lowering:
        vec = Vec(item, 2 * a.count)
        group = 128 // a.item.bitwidth  # lanes in 16 bytes

        def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
            result = context.get_value_type(vec)
            if X86 and a.count >= 2 * group:
                return x86_lanewise(builder, (instruction, instruction), result, args[0], args[1])
            starts = [s + side for s in range(0, a.count, group) for side in (0, a.count)]
            both = pick(builder, args[0], args[1], [s + i for s in starts for i in range(group)])
            for test, limit in (("<", item.minval), (">", item.maxval)):
                edge = both.type([limit] * vec.count)
                both = builder.select(builder.icmp_signed(test, both, edge), edge, both)
            return builder.trunc(both, result)

        return vec(a, b), emit

    return pack


# These narrow two vectors into one, with saturation. They undo the order of zip_low and zip_high.
pack_shorts = _pack(types.int16, "packssdw")  # from int32
pack_bytes = _pack(types.uint8, "packuswb")  # from int16


@inlined
def interleave8(r: Vectors) -> Vectors:
    """Interleaves eight vectors. Doing so three times transposes them within each 16 bytes."""
    return (
        zip_low(r[0], r[4]), zip_high(r[0], r[4]), zip_low(r[1], r[5]), zip_high(r[1], r[5]),
        zip_low(r[2], r[6]), zip_high(r[2], r[6]), zip_low(r[3], r[7]), zip_high(r[3], r[7]),
    )  # fmt: skip
