"""Adjustments that map each channel through a curve. `plan/operations.py` defines them."""

from collections.abc import Callable
from typing import Any

from numba import float64, int32, int64, uint8

from feedline.codecs.pixels import PIXELS, PIXELS_BYTES
from feedline.jit import status
from feedline.jit.kernel import EntryPoint, entry, inlined
from feedline.jit.memory import Record, fill, load, pointer, record, stack_bytes, store
from feedline.jit.vector import Vec, clamp, convert, lane, maximum, minimum, splat, where_less
from feedline.ops.common import CONTEXT, assign, by_rows, distinct_channels
from feedline.ops.levels import (
    COUNT,
    LEVELS,
    Floats,
    Ints,
    copy_plane,
    in_stored_order,
    lane_numbers,
    renew_alike,
    truncated,
)
from feedline.plan.operations import ADJUSTMENT

_Measured = tuple[float, float]  # what a curve needs to know about the image
_Measure = Callable[[Record, int, _Measured], _Measured]
_Curve = Callable[[Vec, float, _Measured], Vec]

_Doubles = Vec(float64, COUNT)
_TALLIES = 4  # neighbours are often equal, and would wait for each other on one counter


@inlined
def _nothing(source: Record, c: int, measured: _Measured) -> _Measured:
    return measured


def _each_value(item: int, curve: _Curve, measure: _Measure = _nothing) -> EntryPoint:
    """Makes a kernel that applies `curve(values, amount, measured)` to each colour channel.

    `measure(source, c, last)` runs first, and is given what it found for the channel before.
    """
    read, write = LEVELS[item].read, LEVELS[item].write

    @inlined
    def run(operation_at: int, pixels_at: int, context_at: int) -> int:
        operation, pixels = record(operation_at, ADJUSTMENT, 0), record(pixels_at, PIXELS, 0)
        amount, rounding = operation.amount, operation.rounding
        context = record(context_at, CONTEXT, 0)
        source = record(stack_bytes(PIXELS_BYTES), PIXELS, 0)
        result = by_rows(pixels, context)
        assign(source, pixels)
        result = result or renew_alike(pixels, context)
        if result:
            return result
        measured, length = (0.0, 0.0), pixels.width * item
        for c in range(min(distinct_channels(pixels), 3)):
            measured = measure(source, c, measured)
            for y in range(pixels.height):
                line = source.address + c * source.c_stride + y * source.y_stride
                out = pixels.address + c * pixels.c_stride + y * pixels.y_stride
                for x in range(0, length, COUNT * item):
                    write(out + x, curve(read(line + x), amount, measured) + rounding)
        if distinct_channels(pixels) == 4:
            copy_plane(pixels, 3, source.address + 3 * source.c_stride, source.y_stride)
        return status.OK

    return in_stored_order(run)


def _blend(item: int, measure: _Measure) -> EntryPoint:
    white = LEVELS[item].white

    @inlined
    def curve(values: Vec, amount: float, measured: _Measured) -> Vec:
        other, _ = measured
        return clamp((values - other) * amount + other, 0, white)

    return _each_value(item, curve, measure)


def _contrast(item: int) -> EntryPoint:
    read, grey = LEVELS[item].read, LEVELS[item].grey

    @inlined
    def mean_grey(source: Record, c: int, measured: _Measured) -> _Measured:
        if c > 0:
            return measured
        total, step = splat(0, _Doubles), source.c_stride if source.channels >= 3 else 0
        for y in range(source.height):
            sums = splat(0, Floats)
            for x in range(0, source.width, COUNT):
                at = source.address + y * source.y_stride + x * item
                values = read(at)
                if source.channels >= 3:
                    values = grey(values, read(at + step), read(at + 2 * step))
                sums += where_less(lane_numbers(), source.width - x, values, 0)
            total += convert(sums, _Doubles)
        mean = 0.0
        for i in range(COUNT):
            mean += lane(total, i)
        mean /= source.width * source.height
        return float(int(mean + 0.5)) if item == 1 else mean, 0.0

    return _blend(item, mean_grey)


def _solarize(item: int) -> EntryPoint:
    white = LEVELS[item].white

    @inlined
    def curve(values: Vec, amount: float, measured: _Measured) -> Vec:
        # Rounded up first, because float32 could round a threshold down onto a level.
        threshold = -(-amount // 1) if item == 1 else amount
        return where_less(values, threshold, values, splat(white, Floats) - values)

    return _each_value(item, curve)


def _lift_darks(item: int) -> EntryPoint:
    white = LEVELS[item].white

    @inlined
    def curve(values: Vec, amount: float, measured: _Measured) -> Vec:
        return where_less(values, white / 2, minimum(values + amount, white), values)

    return _each_value(item, curve)


def _posterize(item: int) -> EntryPoint:
    span = 256.0 if item == 1 else 1.0

    @inlined
    def curve(values: Vec, amount: float, measured: _Measured) -> Any:
        levels = 1 << int(amount)
        return truncated(clamp(values * (levels / span), 0, levels - 1)) * (span / levels)

    return _each_value(item, curve)


def _autocontrast(item: int) -> EntryPoint:
    read, white = LEVELS[item].read, LEVELS[item].white

    @inlined
    def stretch(source: Record, c: int, measured: _Measured) -> _Measured:
        """The scale and the shift that take channel `c` from black to white."""
        plane = source.address + c * source.c_stride
        lows = highs = splat(lane(read(plane), 0), Floats)
        for y in range(source.height):
            for x in range(0, source.width, COUNT):
                values = read(plane + y * source.y_stride + x * item)
                values = where_less(lane_numbers(), source.width - x, values, lane(read(plane), 0))
                lows, highs = minimum(lows, values), maximum(highs, values)
        low, high = float64(lane(lows, 0)), float64(lane(highs, 0))
        for i in range(COUNT):
            low, high = min(low, lane(lows, i)), max(high, lane(highs, i))
        return (white / (high - low), -low * (white / (high - low))) if high > low else (1.0, 0.0)

    @inlined
    def curve(values: Vec, amount: float, measured: _Measured) -> Vec:
        scale, shift = measured
        exact = convert(values, _Doubles) * scale + shift  # Pillow's are doubles
        if item == 1:
            return convert(convert(exact + amount, Ints), Floats)
        return clamp(convert(exact, Floats), 0, white)

    return _each_value(item, curve, stretch)


@inlined
def _tally(plane: int, y_stride: int, width: int, height: int, tallies: int) -> None:
    """Leaves the histogram in the first 256 of the int32s at `tallies`."""
    fill(tallies, 0, 1024 * _TALLIES)
    counts = pointer(tallies, int32)
    for y in range(height):
        line = plane + y * y_stride
        for x in range(0, width - 7, 8):
            word = load(line + x, int64)
            for i in range(8):
                counts[256 * (i % _TALLIES) + (word >> 8 * i & 255)] += 1
        for x in range(width & -8, width):
            counts[load(line + x, uint8)] += 1
    for i in range(1, _TALLIES):
        for level in range(256):
            counts[level] += counts[256 * i + level]


@entry
def equalize(operation_at: int, pixels_at: int, context_at: int) -> int:
    pixels, context = record(pixels_at, PIXELS, 0), record(context_at, CONTEXT, 0)
    result = by_rows(pixels, context)
    source, y_stride, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
    result = result or renew_alike(pixels, context)
    if result:
        return result
    tallies, table, width = stack_bytes(4096), pointer(stack_bytes(256), uint8), pixels.width
    counts = pointer(tallies, int32)
    for c in range(distinct_channels(pixels)):
        _tally(source + c * c_stride, y_stride, width, pixels.height, tallies)
        brightest = 255
        while counts[brightest] == 0:
            brightest -= 1
        step = (width * pixels.height - counts[brightest]) // 255 if c < 3 else 0
        below = step // 2
        for level in range(256):
            table[level] = min(below // step, 255) if step else level
            below += counts[level]
        for y in range(pixels.height):
            line = source + c * c_stride + y * y_stride
            out = pixels.address + c * pixels.c_stride + y * pixels.y_stride
            for x in range(0, width, 8):
                word, mapped = load(line + x, int64), 0
                for i in range(8):
                    mapped |= int64(table[word >> 8 * i & 255]) << 8 * i
                store(out + x, mapped)
    return status.OK


brightness, brightness_floats = _blend(1, _nothing), _blend(4, _nothing)
contrast, contrast_floats = _contrast(1), _contrast(4)
solarize, solarize_floats = _solarize(1), _solarize(4)
lift_darks, lift_darks_floats = _lift_darks(1), _lift_darks(4)
posterize, posterize_floats = _posterize(1), _posterize(4)
autocontrast, autocontrast_floats = _autocontrast(1), _autocontrast(4)
