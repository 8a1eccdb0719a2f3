"""Intrinsics that only the JPEG kernels need."""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from feedline.jit.kernel import inlined
from feedline.jit.lowering import (
    Builder,
    Context,
    Lowering,
    Signature,
    Type,
    Typing,
    Value,
    Values,
    call_llvm,
)
from feedline.jit.target import X86, has_feature
from feedline.jit.vector import Vec, VectorFunction, Vectors, pick, shuffle, spread, x86_lanewise


@intrinsic
def rarely(typing: Typing, condition: Type) -> Lowering:
    """Returns the condition, and hints that it is false, so its branch takes no registers."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return call_llvm(builder, "llvm.expect.i1", args[0].type, [args[0], args[0].type(0)])

    return types.boolean(types.boolean), emit


@intrinsic
def opaque(typing: Typing, value: Type) -> Lowering:
    """Returns the value, and makes LLVM compute it here, not again wherever it is used."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.asm(kind, "", "=r,0", args, side_effect=False)

    return types.int64(types.int64), emit


@intrinsic
def keep_apart(typing: Typing) -> Lowering:
    """Stops the calling kernel from being inlined, since its callers would take its registers."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        builder.function.attributes.add("noinline")

    return types.none(), emit


def _product(shift: int, rounding: int, instruction: tuple[str, str]) -> VectorFunction:
    @intrinsic
    def product(typing: Typing, a: Vec, factor: Type) -> Lowering:
        def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
            b = spread(context, builder, args[1], signature.args[1], a)
            if X86 and a.count >= 16:
                return x86_lanewise(builder, instruction, b.type, args[0], b)
            wide = ir.VectorType(ir.IntType(32), a.count)
            full = builder.mul(builder.sext(args[0], wide), builder.sext(b, wide))
            full = builder.add(full, wide([rounding] * a.count))
            return builder.trunc(builder.ashr(full, wide([shift] * a.count)), b.type)

        return a(a, factor), emit

    return product


# Of int16 lanes: `a * factor >> 16`, and `a * factor + 16384 >> 15`.
high_product = _product(16, 0, ("pmulh.w", "pmulh.w"))
rounded_product = _product(15, 1 << 14, ("pmul.hr.sw", "pmul.hr.sw"))


@intrinsic
def lane_sum(typing: Typing, value: Vec) -> Lowering:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        name = f"llvm.vector.reduce.add.v{value.count}i{value.item.bitwidth}"
        return call_llvm(builder, name, args[0].type.element, args)

    return value.item(value), emit


def rearrangement(plan: Sequence[Sequence[tuple[int, int]]]) -> Callable[[Vectors], Vectors]:
    """An operation that makes a tuple of vectors from the lanes of another.

    `plan` lists, for each resulting vector, the (vector, lane) of each of its lanes.
    """

    @intrinsic
    def operation(typing: Typing, vectors: types.UniTuple) -> Lowering:
        count = vectors.dtype.count
        result = types.UniTuple(vectors.dtype, len(plan))

        def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
            made = []
            for sources in plan:
                gathered = context.get_value_type(vectors.dtype)(None)
                for vector in sorted({vector for vector, _ in sources}):
                    lanes = [count + j if v == vector else i for i, (v, j) in enumerate(sources)]
                    gathered = pick(
                        builder, gathered, builder.extract_value(args[0], vector), lanes
                    )
                made.append(gathered)
            return context.make_tuple(builder, result, made)

        return result(vectors), emit

    return operation


def _quarters(*chosen: int) -> VectorFunction:
    """An operation that picks four of the eight quarters of two vectors."""
    return shuffle(lambda count, _: [q * count // 4 + i for q in chosen for i in range(count // 4)])


_even_quarters, _odd_quarters = _quarters(0, 4, 2, 6), _quarters(1, 5, 3, 7)
_front_halves, _back_halves = _quarters(0, 1, 4, 5), _quarters(2, 3, 6, 7)


@inlined
def transposed_quarters(a: Vec, b: Vec, c: Vec, d: Vec) -> Vectors:
    """Vector i of the result holds quarter i of each of the four."""
    even = _even_quarters(a, b), _even_quarters(c, d)
    odd = _odd_quarters(a, b), _odd_quarters(c, d)
    return _front_halves(*even), _front_halves(*odd), _back_halves(*even), _back_halves(*odd)


@intrinsic
def magnitude(typing: Typing, value: Vec) -> Lowering:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        name = f"llvm.abs.v{value.count}i{value.item.bitwidth}"
        return call_llvm(builder, name, args[0].type, [args[0], ir.IntType(1)(0)])

    return value(value), emit


@intrinsic
def with_first(typing: Typing, vector: Vec, value: Type) -> Lowering:
    """The vector with another value in its first lane."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.insert_element(args[0], args[1], ir.IntType(32)(0))

    return vector(vector, vector.item), emit


@intrinsic
def where_bit(typing: Typing, mask: Type, vector: Vec) -> Lowering:
    """The 64 lanes of a vector, with zeros for those whose bit is not set in `mask`."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        chosen = builder.bitcast(args[0], ir.VectorType(ir.IntType(1), 64))
        return builder.select(chosen, args[1], args[1].type(None))

    return vector(types.int64, vector), emit


@intrinsic
def reversed_bits(typing: Typing, value: Type) -> Lowering:
    return types.int64(types.int64), lambda c, builder, s, args: builder.bitreverse(args[0])


@intrinsic
def _deposit_at_once(typing: Typing, bits: Type, places: Type) -> Lowering:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return call_llvm(builder, "llvm.x86.bmi.pdep.64", args[0].type, args)

    return types.int64(types.int64, types.int64), emit


@inlined
def _deposit_in_turn(bits: int, places: int) -> int:
    result = 0
    while bits and places:
        result |= places & -places & -(bits & 1)
        bits, places = bits >> 1, places & places - 1
    return result


# deposit(bits, places) moves the low bits of `bits` (not negative) to the bits set in `places`.
deposit = _deposit_at_once if X86 and has_feature("bmi2") else _deposit_in_turn
