"""A vector type for kernels, so that SIMD code reads as plain Python.

LLVM maps a vector of any length onto the registers of the machine. The right side of an operator
is a vector of the same type, or a number, which is given to every lane.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from feedline.jit.kernel import inlined
from feedline.jit.target import NATIVE_WIDTH, X86


class Vec(types.Type):
    """`count` lanes of the Numba number type `item`."""

    def __init__(self, item: Any, count: int) -> None:
        self.item, self.count = item, count
        super().__init__(f"{item}x{count}")

    @property
    def is_float(self) -> bool:
        return isinstance(self.item, types.Float)


@register_model(Vec)
class _VecModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vec: Vec) -> None:
        item = manager.lookup(vec.item).get_value_type()
        super().__init__(manager, vec, ir.VectorType(item, vec.count))


def pick(builder: Any, a: Any, b: Any, indices: Iterable[int]) -> Any:
    """Emits the given lanes of `a` followed by `b`."""
    lanes = list(indices)
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def spread(context: Any, builder: Any, value: Any, given: Any, vec: Vec) -> Any:
    """Emits `value`, a vector or a number of type `given`, as a `vec`."""
    if given == vec:
        return value
    empty = context.get_value_type(vec)(ir.Undefined)
    item = context.cast(builder, value, given, vec.item)
    first = builder.insert_element(empty, item, ir.IntType(32)(0))
    return pick(builder, first, empty, [0] * vec.count)


def call_llvm(builder: Any, name: str, result: Any, args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _compare(builder: Any, vec: Vec, test: str, a: Any, b: Any) -> Any:
    if vec.is_float:
        return builder.fcmp_ordered(test, a, b)
    return (builder.icmp_signed if vec.item.signed else builder.icmp_unsigned)(test, a, b)


def _operator(functions: list[Any], emit_lanes: Callable[[Any, Vec, Any, Any], Any]) -> None:
    class Typing(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            if len(args) == 2 and isinstance(args[0], Vec):
                return args[0](args[0], types.unliteral(args[1]))
            return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vec, other = signature.args
        return emit_lanes(builder, vec, args[0], spread(context, builder, args[1], other, vec))

    for function in functions:
        infer_global(function)(Typing)
        lower_builtin(function, Vec, Vec)(emit)
        lower_builtin(function, Vec, types.Number)(emit)


def _arithmetic(name: str, signed: str, unsigned: str, on_floats: str = "") -> None:
    def emit(builder: Any, vec: Vec, a: Any, b: Any) -> Any:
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


def _choice(test: str) -> Any:
    @intrinsic
    def choose(typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        result = next((kind for kind in (yes, no) if isinstance(kind, Vec)), a)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kinds = zip(args, signature.args, (a, a, result, result), strict=True)
            left, right, first, second = (spread(context, builder, *kind) for kind in kinds)
            return builder.select(_compare(builder, a, test, left, right), first, second)

        return result(a, b, yes, no), emit

    return choose


where_less = _choice("<")  # where_less(a, b, yes, no) is `yes if a < b else no` in each lane
where_equal = _choice("==")


def _extreme(test: str) -> Any:
    @intrinsic
    def extreme(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            other = spread(context, builder, args[1], signature.args[1], a)
            return builder.select(_compare(builder, a, test, args[0], other), args[0], other)

        return a(a, b), emit

    return extreme


minimum, maximum = _extreme("<"), _extreme(">")


@intrinsic
def clamp(typing: Any, value: Any, low: Any, high: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        for test, i in ((">", 1), ("<", 2)):
            edge = spread(context, builder, args[i], signature.args[i], value)
            result = builder.select(_compare(builder, value, test, result, edge), result, edge)
        return result

    return value(value, low, high), emit


@intrinsic
def splat(typing: Any, value: Any, kind: Any) -> Any:
    vec = kind.instance_type
    return vec(value, kind), lambda c, b, s, args: spread(c, b, args[0], s.args[0], vec)


@intrinsic
def lane(typing: Any, value: Any, index: Any) -> Any:
    return value.item(value, types.int64), lambda c, b, s, args: b.extract_element(*args)


@intrinsic
def convert(typing: Any, value: Any, kind: Any) -> Any:
    """Each lane as another type. Floats are truncated, and must fit."""
    vec = kind.instance_type

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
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
def view(typing: Any, value: Any, kind: Any) -> Any:
    """The same bits as another type."""
    vec = kind.instance_type
    return vec(value, kind), lambda c, b, s, args: b.bitcast(args[0], c.get_value_type(vec))


@intrinsic
def lanes_equal(typing: Any, value: Any, wanted: Any) -> Any:
    """A bit for each lane that equals `wanted`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        other = spread(context, builder, args[1], signature.args[1], value)
        equal = _compare(builder, value, "==", args[0], other)
        return builder.zext(builder.bitcast(equal, ir.IntType(value.count)), ir.IntType(64))

    return types.int64(value, wanted), emit


def shuffle(indices_for: Callable[[int, int], Iterable[int]]) -> Any:
    """An operation on two vectors that picks the lanes `indices_for(count, item_bytes)`."""

    @intrinsic
    def operation(typing: Any, a: Any, b: Any) -> Any:
        indices = list(indices_for(a.count, a.item.bitwidth // 8))
        return Vec(a.item, len(indices))(a, b), lambda c, bld, s, x: pick(bld, x[0], x[1], indices)

    return operation


def _zip(half: int) -> Any:
    def indices(count: int, size: int) -> Iterator[int]:
        step = 16 // size
        for start in range(half * step // 2, count, step):
            for i in range(start, start + step // 2):
                yield from (i, count + i)

    return shuffle(indices)


zip_low, zip_high = _zip(0), _zip(1)  # interleave within each 16 bytes, as the hardware does
join = shuffle(lambda count, size: range(2 * count))
low_half = shuffle(lambda count, size: range(count // 2))  # of the first vector
high_half = shuffle(lambda count, size: range(count // 2, count))


def x86_lanewise(builder: Any, names: tuple[str, str], result: Any, a: Any, b: Any) -> Any:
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
def pair_products(typing: Any, a: Any, b: Any) -> Any:
    """Multiplies int16 lanes and adds neighbours, as int32."""
    vec = Vec(types.int32, a.count // 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if X86 and a.count >= 16:
            result = context.get_value_type(vec)
            return x86_lanewise(builder, ("pmadd.wd", "pmaddw.d"), result, args[0], args[1])
        wide = ir.VectorType(ir.IntType(32), a.count)
        both = builder.mul(*(builder.sext(x, wide) for x in args))
        return builder.add(*(pick(builder, both, both, range(i, a.count, 2)) for i in (0, 1)))

    return vec(a, b), emit


@intrinsic
def byte_pair_products(typing: Any, a: Any, b: Any) -> Any:
    """Multiplies uint8 lanes by int8 lanes and adds neighbours, as int16. The sums must fit."""
    vec = Vec(types.int16, a.count // 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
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


def _pack(item: Any, instruction: str) -> Any:
    @intrinsic
    def pack(typing: Any, a: Any, b: Any) -> Any:
        vec, step = Vec(item, 2 * a.count), 128 // a.item.bitwidth

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            result = context.get_value_type(vec)
            if X86 and a.count >= 2 * step:
                return x86_lanewise(builder, (instruction, instruction), result, args[0], args[1])
            starts = [s + side for s in range(0, a.count, step) for side in (0, a.count)]
            both = pick(builder, args[0], args[1], [s + i for s in starts for i in range(step)])
            for test, limit in (("<", item.minval), (">", item.maxval)):
                edge = both.type([limit] * vec.count)
                both = builder.select(builder.icmp_signed(test, both, edge), edge, both)
            return builder.trunc(both, result)

        return vec(a, b), emit

    return pack


# Two vectors as one of half-size lanes, saturated. They undo the order of zip_low and zip_high.
pack_shorts = _pack(types.int16, "packssdw")  # from int32
pack_bytes = _pack(types.uint8, "packuswb")  # from int16


@inlined
def interleave8(r: Any) -> Any:
    """Interleaves eight vectors. Doing so thrice transposes them within each 16 bytes."""
    return (
        zip_low(r[0], r[4]), zip_high(r[0], r[4]), zip_low(r[1], r[5]), zip_high(r[1], r[5]),
        zip_low(r[2], r[6]), zip_high(r[2], r[6]), zip_low(r[3], r[7]), zip_high(r[3], r[7]),
    )  # fmt: skip
