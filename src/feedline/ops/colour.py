"""Adjustments that mix a pixel's channels. `plan/operations.py` defines them."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import float64

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import EntryPoint, entry, inlined
from feedline.jit.memory import record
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
from feedline.ops.common import CONTEXT, by_rows, renew
from feedline.ops.levels import (
    COUNT,
    LEVELS,
    Colour,
    Floats,
    Ints,
    copy_plane,
    in_stored_order,
    truncated,
)
from feedline.plan.operations import ADJUSTMENT

_Doubles = Vec(float64, COUNT)
_Amount = TypeVar("_Amount")
_Change = Callable[[Vec, Vec, Vec, _Amount], Colour]
_Line = Callable[[int, int, int, int, int, _Amount], None]


@inlined
def _amount_of(operation_at: int) -> float:
    return record(operation_at, ADJUSTMENT, 0).amount


@inlined
def _blend_of(operation_at: int) -> tuple[float, float]:
    operation = record(operation_at, ADJUSTMENT, 0)
    return operation.amount, operation.rounding


@inlined
def _turn_of(operation_at: int) -> tuple[float, int]:
    operation = record(operation_at, ADJUSTMENT, 0)
    return operation.amount, operation.is_exact


def _along_a_line(item: int, change: _Change[_Amount]) -> _Line[_Amount]:
    read, write = LEVELS[item].read, LEVELS[item].write

    @inlined
    def line(
        source: int, c_stride: int, out: int, plane: int, length: int, amount: _Amount
    ) -> None:
        for x in range(0, length, COUNT * item):
            at = source + x
            red, green, blue = change(
                read(at), read(at + c_stride), read(at + 2 * c_stride), amount
            )
            write(out + x, red)
            write(out + x + plane, green)
            write(out + x + 2 * plane, blue)

    return line


def each_pixel(
    item: int,
    amount_of: Callable[[int], _Amount],
    change: _Change[_Amount],
    then: _Change[_Amount] | None = None,
    keeps_grey: bool = True,
) -> EntryPoint:
    """Makes a kernel of `change(red, green, blue, amount_of(operation))`.

    `then` is a second pass over each line's result. Two short passes beat one long one, whose chain
    of dependent instructions leaves the processor waiting. `keeps_grey` lets the kernel skip a grey
    image. The image must have at least three channels.
    """
    first, second = _along_a_line(item, change), _along_a_line(item, then or change)
    has_second = then is not None

    @inlined
    def run(operation_at: int, pixels_at: int, context_at: int) -> int:
        amount, pixels = amount_of(operation_at), record(pixels_at, PIXELS, 0)
        context = record(context_at, CONTEXT, 0)
        if keeps_grey and item == 1 and pixels.c_stride == 0:
            return status.OK
        result = by_rows(pixels, context)
        source, y_stride, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
        result = result or renew(pixels, context, pixels.width, pixels.height, item)
        if result:
            return result
        plane, length = pixels.c_stride, pixels.width * item
        for y in range(pixels.height):
            out = pixels.address + y * pixels.y_stride
            first(source + y * y_stride, c_stride, out, plane, length, amount)
            if has_second:
                second(out, plane, out, plane, length, amount)
        if pixels.channels == 4:
            copy_plane(pixels, 3, source + 3 * c_stride, y_stride)
        return status.OK

    return in_stored_order(run)


def _saturation(item: int) -> EntryPoint:
    grey_of, white = LEVELS[item].grey, LEVELS[item].white

    @inlined
    def change(red: Vec, green: Vec, blue: Vec, blend: tuple[float, float]) -> Colour:
        grey, (amount, rounding) = grey_of(red, green, blue), blend
        return (
            clamp((red - grey) * amount + grey, 0, white) + rounding,
            clamp((green - grey) * amount + grey, 0, white) + rounding,
            clamp((blue - grey) * amount + grey, 0, white) + rounding,
        )

    return each_pixel(item, _blend_of, change)


@inlined
def _to_hsv(red: Vec, green: Vec, blue: Vec) -> Any:
    """The hue in sixths of a turn from -1 to 5, the saturation, and the value.

    Of Pillow's three quotients one is 0 and one is 1, so only the middle channel's is taken.
    """
    high, low = maximum(maximum(red, green), blue), minimum(minimum(red, green), blue)
    middle = maximum(minimum(red, green), minimum(maximum(red, green), blue))
    chroma = high - low
    part = (high - middle) / where_equal(chroma, 0, 1, chroma)
    ahead = where_equal(red, high, green, where_equal(green, high, blue, red))
    centre = where_equal(red, high, 0, where_equal(green, high, splat(2, Floats), 4))
    sixths = where_equal(ahead, low, (centre - 1) + part, (centre + 1) - part)
    return sixths, chroma / where_equal(chroma, 0, 1, high), high


@inlined
def _channel(sixths: Vec, offset: int, fall: Vec, value: Vec) -> Vec:
    """One of red, green and blue. `fall` is how far the lowest channel is below `value`."""
    place = sixths + offset
    place = where_less(place, 6, place, place - 6)
    return value - fall * clamp(minimum(place, splat(4, Floats) - place), 0, 1)


@inlined
def _to_rgb(sixths: Vec, saturation: Vec, value: Vec) -> Any:
    fall = value * saturation
    return (
        _channel(sixths, 5, fall, value),
        _channel(sixths, 3, fall, value),
        _channel(sixths, 1, fall, value),
    )


@inlined
def _level(share: Vec) -> Vec:
    return convert(convert(share, _Doubles) * 255.0, Ints)


@inlined
def _turned_hsv_bytes(red: Vec, green: Vec, blue: Vec, turn: tuple[float, int]) -> Colour:
    """Rounds wherever Pillow does, because one level of hue moves a colour by six levels."""
    sixths, saturation, value = _to_hsv(red, green, blue)
    turns = convert(sixths, _Doubles) * (1 / 6)
    hue = _level(convert(where_less(turns, 0, turns + 1, turns), Floats)) + int(turn[0] * 255) & 255
    return convert(hue, Floats), convert(_level(saturation), Floats), value


@inlined
def _exact_channel(steps: Vec, offset: int, fall: Vec, value: Vec) -> Vec:
    """As `_channel`, with `steps` and `fall` 255 times as large, so that every number is whole.

    They stay below 2 ** 24, so float32 holds them exactly.
    """
    place = steps + 255 * offset
    place = where_less(place, 1530, place, place - 1530)
    drop = fall * clamp(minimum(place, splat(1020, Floats) - place), 0, 255)
    whole = truncated(drop * (1 / 65025))
    return value - where_less(drop - whole * 65025, 32513, whole, whole + 1)


@inlined
def _from_hsv_bytes(hue: Vec, saturation: Vec, value: Vec, turn: tuple[float, int]) -> Colour:
    _, is_exact = turn
    if is_exact:
        steps, fall = hue * 6, value * saturation
        return (
            _exact_channel(steps, 5, fall, value),
            _exact_channel(steps, 3, fall, value),
            _exact_channel(steps, 1, fall, value),
        )
    red, green, blue = _to_rgb(hue * (6 / 255), saturation * (1 / 255), value)
    return red + 0.5, green + 0.5, blue + 0.5


@inlined
def _turn_floats(red: Vec, green: Vec, blue: Vec, amount: float) -> Colour:
    sixths, saturation, value = _to_hsv(red, green, blue)
    sixths += 6 * amount + 6
    red, green, blue = _to_rgb(sixths - truncated(sixths * (1 / 6)) * 6, saturation, value)
    return clamp(red, 0, 1), clamp(green, 0, 1), clamp(blue, 0, 1)


def _grey(item: int) -> EntryPoint:
    _, read, write, grey_of = LEVELS[item]

    def run(operation_at: int, pixels_at: int, context_at: int) -> int:
        pixels, context = record(pixels_at, PIXELS, 0), record(context_at, CONTEXT, 0)
        if pixels.channels >= 3:
            result = by_rows(pixels, context)
            source, y_stride, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
            pixels.channels = 1
            result = result or renew(pixels, context, pixels.width, pixels.height, item)
            if result:
                return result
            for y in range(pixels.height):
                line, out = source + y * y_stride, pixels.address + y * pixels.y_stride
                for x in range(0, pixels.width * item, COUNT * item):
                    at = line + x
                    write(out + x, grey_of(read(at), read(at + c_stride), read(at + 2 * c_stride)))
        pixels.channels, pixels.c_stride = int(record(operation_at, ADJUSTMENT, 0).amount), 0
        return status.OK

    return entry(run)


saturation, saturation_floats = _saturation(1), _saturation(4)
hue = each_pixel(1, _turn_of, _turned_hsv_bytes, _from_hsv_bytes)
hue_floats = each_pixel(4, _amount_of, _turn_floats)
grey, grey_floats = _grey(1), _grey(4)
