"""Changes of hue, saturation and value in OpenCV's 8-bit HSV. `plan/operations.py` defines them.

The way to HSV is in integers below 2 ** 24, which float32 holds exactly.
"""

from numba import float64
from numba.extending import intrinsic

from feedline.jit.kernel import inlined
from feedline.jit.lowering import (
    Builder,
    Context,
    Lowering,
    Signature,
    Typing,
    Value,
    Values,
    call_llvm,
)
from feedline.jit.memory import record
from feedline.jit.target import X86, has_feature
from feedline.jit.vector import (
    Vec,
    clamp,
    convert,
    maximum,
    minimum,
    splat,
    where_equal,
    where_less,
)
from feedline.ops.colour import each_pixel
from feedline.ops.levels import COUNT, Colour, Floats, truncated
from feedline.plan.operations import HSV_CHANGE, HSV_HUES

_Change = tuple[float, float, float]
_Doubles = Vec(float64, COUNT)
_ONE = 4096  # in OpenCV's fixed point
_HAS_FMA = X86 and has_feature("fma")


@intrinsic
def _fused_multiply_add(typing: Typing, a: Vec, b: Vec, c: Vec) -> Lowering:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return call_llvm(builder, f"llvm.fma.v{a.count}f32", args[0].type, args)

    return a(a, b, c), emit


@inlined
def _level(value: Vec, saturation: Vec, share: Vec) -> Vec:
    """One channel, which has lost this share of the saturation. The loss is rounded only once."""
    share = clamp(share, 0, 1)
    if _HAS_FMA:
        kept = _fused_multiply_add(saturation * -1, share, splat(1, Floats))
    else:
        lost = convert(saturation, _Doubles) * convert(share, _Doubles)
        kept = convert(splat(1, _Doubles) - lost, Floats)
    return value * kept * 255


@inlined
def _reciprocal(numerator: int, divisor: Vec) -> Vec:
    """Rounded to a whole number. Where the divisor is 0, the caller multiplies this by 0."""
    return truncated(splat(numerator, Floats) / maximum(divisor, 1) + 0.5)


@inlined
def _to_changed_hsv(red: Vec, green: Vec, blue: Vec, change: _Change) -> Colour:
    """Writing the results as bytes then cuts and truncates them."""
    hue_shift, saturation_gain, value_gain = change
    value = maximum(maximum(red, green), blue)
    chroma = value - minimum(minimum(red, green), blue)
    saturation = truncated(chroma * _reciprocal(255 * _ONE, value) * (1 / _ONE) + 0.5)
    others = where_equal(green, value, blue - red + chroma * 2, red - green + chroma * 4)
    hue = where_equal(red, value, green - blue, others) * _reciprocal(HSV_HUES * _ONE // 6, chroma)
    hue = hue * (1 / _ONE) + (hue_shift + 0.5)
    hue = where_less(hue, 0, hue + HSV_HUES, where_less(hue, HSV_HUES, hue, hue - HSV_HUES))
    return hue, saturation * saturation_gain, value * value_gain


@inlined
def _to_rgb(hue: Vec, saturation: Vec, value: Vec, change: _Change) -> Colour:
    sixths, saturation, value = hue * (6 / HSV_HUES), saturation * (1 / 255), value * (1 / 255)
    return (
        _level(value, saturation, minimum(sixths - 1, splat(5, Floats) - sixths)),
        _level(value, saturation, maximum(sixths - 3, splat(1, Floats) - sixths)),
        _level(value, saturation, maximum(sixths - 5, splat(3, Floats) - sixths)),
    )


@inlined
def _change_of(operation_at: int) -> _Change:
    change = record(operation_at, HSV_CHANGE, 0)
    return change.hue_shift, change.saturation_gain, change.value_gain


change_hsv = each_pixel(1, _change_of, _to_changed_hsv, _to_rgb, keeps_grey=False)
