"""Vectors of float32 as the bits of 16-bit floats, rounded to the nearest even."""

from collections.abc import Callable

from llvmlite import ir
from numba import float32, int16, int32, types, uint32
from numba.extending import intrinsic

from feedline.jit.kernel import inlined
from feedline.jit.lowering import Builder, Context, Lowering, Signature, Typing, Value, Values
from feedline.jit.target import TRIPLE, has_feature
from feedline.jit.vector import Vec, convert, view, where_less

# Without the instruction, LLVM would call a library that a cached kernel cannot count on.
HAS_FLOAT16 = has_feature("f16c") or TRIPLE.startswith(("aarch64", "arm64"))


def to_bfloat16(count: int) -> Callable[[Vec], Vec]:
    """Makes the kernel that converts `count` lanes to bfloat16."""
    words, halves = Vec(uint32, count), Vec(int16, count)

    @inlined
    def rounded(values: Vec) -> Vec:
        bits = view(values, words)
        return convert(bits + (bits >> 16 & 1) + 0x7FFF >> 16, halves)

    return rounded


@intrinsic
def _by_instruction(typing: Typing, values: Vec) -> Lowering:
    halves = Vec(types.int16, values.count)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        short = builder.fptrunc(args[0], ir.VectorType(ir.HalfType(), values.count))
        return builder.bitcast(short, context.get_value_type(halves))

    return halves(values), emit


def to_float16(count: int, has_instruction: bool = HAS_FLOAT16) -> Callable[[Vec], Vec]:
    """Makes the kernel that converts `count` lanes to float16."""
    words, floats, halves = Vec(int32, count), Vec(float32, count), Vec(int16, count)

    @inlined
    def native(values: Vec) -> Vec:
        return _by_instruction(values)

    @inlined
    def by_arithmetic(values: Vec) -> Vec:
        bits = view(values, words)
        size = bits & 0x7FFFFFFF
        normal = size + (size >> 13 & 1) + (0xFFF - (112 << 23)) >> 13
        tiny = view(view(size, floats) + 0.5, words) - 0x3F000000  # the addition does the rounding
        huge = where_less(size, 0x7F800001, 0x7C00, 0x7E00)
        half = where_less(size, 113 << 23, tiny, where_less(size, 143 << 23, normal, huge))
        return convert(half | bits >> 16 & 0x8000, halves)

    return native if has_instruction else by_arithmetic
