"""TensorFlow's colour arithmetic on float32, which neither rounds nor clips."""

from collections.abc import Callable
from typing import Any

from numba import float32, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import EntryPoint, entry, inlined
from feedline.jit.memory import Record, address, load, record, stack_bytes, store
from feedline.jit.table import dispatch
from feedline.jit.target import WIDTH
from feedline.jit.vector import (
    Vec,
    clamp,
    convert,
    lane,
    maximum,
    minimum,
    splat,
    where_equal,
    where_less,
)
from feedline.ops.common import CONTEXT, by_rows, renew
from feedline.plan.operations import ADJUSTING, AFFINE, SCALING

# One register, so that three channels and what is made of them need no spilling.
_LANES = WIDTH // 4
_Bytes, _Floats = Vec(uint8, _LANES), Vec(float32, _LANES)
_Three = tuple[Vec, Vec, Vec]
_SCALING_BYTES = SCALING.itemsize
_TINY = 1e-30  # stands in for a chroma of 0 as a divisor, where what is divided is 0 too


@inlined
def _floats(at: int, item: int) -> Vec:
    return convert(load(at, _Bytes), _Floats) if item == 1 else load(at, _Floats)


@inlined
def _scaling(operation: Record, c: int) -> tuple[Vec, Vec]:
    return splat(operation.scale[c], _Floats), splat(operation.shift[c], _Floats)


@inlined
def _amounts(operation: Record) -> _Three:
    amounts = operation.amounts
    return splat(amounts[0], _Floats), splat(amounts[1], _Floats), splat(amounts[2], _Floats)


@inlined
def _scaled(at: int, item: int, scaling: tuple[Vec, Vec]) -> Vec:
    scale, shift = scaling
    return _floats(at, item) * scale + shift


def _into_new_floats(function: Callable[..., None]) -> EntryPoint:
    """Makes an operation of `fill(operation, pixels, source, y_stride, c_stride, item)`.

    `fill` writes `pixels` from the input's rows, which the other arguments describe.
    """
    fill = inlined(function)

    def run(operation_at: int, pixels_at: int, context_at: int) -> int:
        pixels, context = record(pixels_at, PIXELS, 0), record(context_at, CONTEXT, 0)
        result = by_rows(pixels, context)
        source, y_stride, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
        item = pixels.item
        result = result or renew(pixels, context, pixels.width, pixels.height, 4)
        if not result:
            fill(record(operation_at, ADJUSTING, 0), pixels, source, y_stride, c_stride, item)
        return result

    return entry(run)


def _each_colour(function: Callable[[Vec, Vec, Vec, _Three], _Three]) -> EntryPoint:
    """Makes an operation on three channels of `change(red, green, blue, amounts)`."""
    change = inlined(function)

    def fill(
        op: Record, pixels: Record, source: int, y_stride: int, c_stride: int, item: int
    ) -> None:
        scalings = _scaling(op, 0), _scaling(op, 1), _scaling(op, 2)
        amounts, plane = _amounts(op), pixels.c_stride
        for y in range(pixels.height):
            line, out = source + y * y_stride, pixels.address + y * pixels.y_stride
            for x in range(0, pixels.width, _LANES):
                red, green, blue = change(
                    _scaled(line + x * item, item, scalings[0]),
                    _scaled(line + x * item + c_stride, item, scalings[1]),
                    _scaled(line + x * item + 2 * c_stride, item, scalings[2]),
                    amounts,
                )
                store(out + 4 * x, red)
                store(out + 4 * x + plane, green)
                store(out + 4 * x + 2 * plane, blue)

    return _into_new_floats(fill)


def _each_value(function: Callable[[Vec, _Three, int], Vec]) -> EntryPoint:
    """Makes an operation of `change(values, amounts, at)`; `at` is their place in `planes`."""
    change = inlined(function)

    def fill(
        op: Record, pixels: Record, source: int, y_stride: int, c_stride: int, item: int
    ) -> None:
        amounts, at, width = _amounts(op), op.planes, pixels.width
        for c in range(pixels.channels):
            scaling = _scaling(op, c)
            for y in range(pixels.height):
                line = source + c * c_stride + y * y_stride
                out = pixels.address + c * pixels.c_stride + y * pixels.y_stride
                for x in range(0, width, _LANES):
                    values = _scaled(line + x * item, item, scaling)
                    store(out + 4 * x, change(values, amounts, at + 4 * x))
                at += 4 * width

    return _into_new_floats(fill)


@inlined
def _value_and_chroma(red: Vec, green: Vec, blue: Vec) -> tuple[Vec, Vec]:
    value = maximum(maximum(red, green), blue)
    return value, value - minimum(minimum(red, green), blue)


@_each_colour
def saturation(red: Vec, green: Vec, blue: Vec, amounts: _Three) -> _Three:
    value, chroma = _value_and_chroma(red, green, blue)
    gain = maximum(minimum(value / maximum(chroma, _TINY), amounts[0]), 0)
    return (
        (red - value) * gain + value,
        (green - value) * gain + value,
        (blue - value) * gain + value,
    )


@inlined
def _from_hue(sixths: Any, value: Vec, chroma: Vec) -> Vec:
    """One channel. `sixths`, from -6 to 6, is the hue's angle from that channel's own colour."""
    angle = maximum(sixths, sixths * -1) - 3
    return value - chroma * clamp(splat(2, _Floats) - maximum(angle, angle * -1), 0, 1)


@_each_colour
def hue(red: Vec, green: Vec, blue: Vec, amounts: _Three) -> _Three:
    value, chroma = _value_and_chroma(red, green, blue)
    others = where_equal(green, value, blue - red + chroma * 2, red - green + chroma * 4)
    sixths = where_equal(red, value, green - blue, others) / maximum(chroma, _TINY) + amounts[0] * 6
    sixths = where_less(sixths, 5, sixths, sixths - 6)  # from -1..11 to -1..5
    return (
        _from_hue(sixths, value, chroma),
        _from_hue(sixths - 2, value, chroma),
        _from_hue(sixths - 4, value, chroma),
    )


@_each_colour
def grey(red: Vec, green: Vec, blue: Vec, amounts: _Three) -> _Three:
    level = red * amounts[0] + green * amounts[1] + blue * amounts[2]
    return level, level, level


@_each_value
def clip(values: Vec, amounts: _Three, at: int) -> Vec:
    return clamp(values, amounts[0], amounts[1])


@_each_value
def subtract(values: Vec, amounts: _Three, at: int) -> Vec:
    return values - load(at, _Floats)


@inlined
def _mean(pixels: Record, c: int) -> float:
    """Each row is summed in float32 lanes, and the rows in float64."""
    width, item, total = pixels.width, pixels.item, 0.0
    whole = width - width % _LANES
    for y in range(pixels.height):
        line, sums = pixels.address + c * pixels.c_stride + y * pixels.y_stride, splat(0, _Floats)
        for x in range(0, whole, _LANES):
            sums += _floats(line + x * item, item)
        row = float32(0)
        for i in range(_LANES):
            row += lane(sums, i)
        for x in range(whole, width):
            row += lane(_floats(line + x * item, item), 0)
        total += row
    return total / (width * pixels.height)


@entry
def contrast(operation_at: int, pixels_at: int, context_at: int) -> int:
    operation, pixels = record(operation_at, ADJUSTING, 0), record(pixels_at, PIXELS, 0)
    context = record(context_at, CONTEXT, 0)
    factor = operation.amounts[0]
    result = by_rows(pixels, context)
    if result:
        return result
    # Contrast is affine once the mean is known, so it joins the scaling before it.
    both = record(stack_bytes(_SCALING_BYTES), SCALING, 0)
    for c in range(pixels.channels):
        both.scale[c] = operation.scale[c] * factor
        both.shift[c] = operation.shift[c] + _mean(pixels, c) * operation.scale[c] * (1 - factor)
    return dispatch(context.kernels, AFFINE, (address(both), pixels_at, context_at))


@entry
def reverse_channels(operation_at: int, pixels_at: int, context_at: int) -> int:
    pixels = record(pixels_at, PIXELS, 0)
    pixels.address += (pixels.channels - 1) * pixels.c_stride
    pixels.c_stride = -pixels.c_stride
    return status.OK
