"""The adjustments of `plan/adjustments.py` that read one pixel, rounding as the CPU's do.

Kinds share a kernel, so that a batch whose samples drew different ones still takes few launches.
"""

import triton
import triton.language as tl

from feedline.cuda.kernels.measure import M, grey_of
from feedline.cuda.kernels.tasks import (
    T,
    at,
    clamp,
    colour_at,
    constants_of,
    double,
    each_pixel,
    each_value,
    fields,
    kernel,
    number,
    put_colour,
    real,
    truncated,
    value_at,
    white_of,
)
from feedline.plan import operations

A = fields(operations.ADJUSTMENT)
KIND = constants_of(operations)


@triton.jit
def _kind_of(task):
    return number(task + A.kind) - tl.where(number(task + T.source_item) == 1, 0, KIND.ON_FLOATS)


@triton.jit
def blend(task, values, other):
    blended = (values - other) * real(task + A.amount) + other
    return clamp(blended + real(task + A.rounding), 0.0, white_of(task))


@triton.jit
def _stretched(task, values, summary, c):
    low, high = tl.load(summary + M.low + c), tl.load(summary + M.high + c)
    gain = white_of(task).to(tl.float64) / tl.where(high > low, high - low, 1.0)
    exact = tl.where(high > low, values.to(tl.float64) * gain + -low * gain, values.to(tl.float64))
    whole = (exact + double(task + A.amount)).to(tl.int32).to(tl.float32)
    return tl.where(number(task + T.item) == 1, whole, clamp(exact.to(tl.float32), 0.0, 1.0))


@triton.jit
def _curved(memory, task, x, y, c):
    values, kind, white = value_at(memory, task, x, y, c), _kind_of(task), white_of(task)
    amount, is_bytes = double(task + A.amount), number(task + T.item) == 1
    if kind == KIND.BRIGHTNESS:
        result = blend(task, values, 0.0)
    elif kind == KIND.CONTRAST:
        mean = tl.load(at(memory, task + T.extra, tl.float64) + M.grey)
        result = blend(task, values, tl.where(is_bytes, truncated(mean + 0.5), mean.to(tl.float32)))
    elif kind == KIND.SOLARIZE:
        threshold = tl.where(is_bytes, tl.ceil(amount), amount).to(tl.float32)
        result = tl.where(values < threshold, values, white - values)
    elif kind == KIND.LIFT_DARKS:
        lifted = tl.minimum(values + amount.to(tl.float32), white)
        result = tl.where(values < white * 0.5, lifted, values)
    elif kind == KIND.POSTERIZE:
        levels, span = (1 << amount.to(tl.int32)).to(tl.float32), tl.where(is_bytes, 256.0, 1.0)
        result = truncated(clamp(values * tl.div_rn(levels, span), 0.0, levels - 1))
        result *= tl.div_rn(span, levels)
    elif kind == KIND.AUTOCONTRAST:
        result = _stretched(task, values, at(memory, task + T.extra, tl.float64), c)
    else:
        table = at(memory, task + T.extra, tl.uint8) + 256 * c
        result = tl.load(table + values.to(tl.int32)).to(tl.float32)
    return tl.where(c < 3, result, values)


@kernel()
def curve(memory, tasks):
    each_value(memory, tasks, _curved)


@triton.jit
def _to_hsv(red, green, blue):
    """The hue in sixths of a turn from -1 to 5, the saturation, and the value."""
    high, low = tl.maximum(tl.maximum(red, green), blue), tl.minimum(tl.minimum(red, green), blue)
    middle = tl.maximum(tl.minimum(red, green), tl.minimum(tl.maximum(red, green), blue))
    chroma = high - low
    part = tl.div_rn(high - middle, tl.where(chroma == 0, 1.0, chroma))
    ahead = tl.where(red == high, green, tl.where(green == high, blue, red))
    centre = tl.where(red == high, 0.0, tl.where(green == high, 2.0, 4.0))
    sixths = tl.where(ahead == low, (centre - 1) + part, (centre + 1) - part)
    return sixths, tl.div_rn(chroma, tl.where(chroma == 0, 1.0, high)), high


@triton.jit
def _from_hsv(task, sixths, saturation, high):
    """One channel; `sixths` has been turned so that the channel's own colour is at 5."""
    place = tl.where(sixths < 6, sixths, sixths - 6)
    level = high - high * saturation * clamp(tl.minimum(place, 4 - place), 0.0, 1.0)
    if (number(task + A.is_exact) != 0) & (number(task + T.item) == 1):
        # The hue and the saturation are 255ths, and in whole numbers nothing is rounded early.
        steps = (clamp(tl.minimum(place, 4 - place), 0.0, 1.0) * 255 + 0.5).to(tl.int32)
        drop = high.to(tl.int32) * (saturation * 255 + 0.5).to(tl.int32) * steps
        level = high - ((drop + 32512) // 65025).to(tl.float32)
    return tl.where(number(task + T.item) == 1, level + 0.5, clamp(level, 0.0, 1.0))


@triton.jit
def _turned(task, red, green, blue):
    amount = double(task + A.amount)
    sixths, saturation, high = _to_hsv(red, green, blue)
    if number(task + T.item) == 1:
        turns = sixths.to(tl.float64) * tl.full((), 1 / 6, tl.float64)
        turns = tl.where(turns < 0, turns + 1, turns).to(tl.float32)
        hue = (turns.to(tl.float64) * 255).to(tl.int32) + (amount * 255).to(tl.int32) & 255
        saturation = truncated(saturation.to(tl.float64) * 255) * (1 / 255)
        sixths = hue.to(tl.float32) * (6 / 255)
    else:
        sixths += (6 * amount + 6).to(tl.float32)
        sixths -= truncated(sixths * (1 / 6)) * 6
    return (
        _from_hsv(task, sixths + 5, saturation, high),
        _from_hsv(task, sixths + 3, saturation, high),
        _from_hsv(task, sixths + 1, saturation, high),
    )


@triton.jit
def _mix(memory, task, x, y, i):
    red, green, blue, alpha = colour_at(memory, task, x, y)
    kind, grey = _kind_of(task), grey_of(task, red, green, blue)
    if kind == KIND.SATURATION:
        red, green, blue = blend(task, red, grey), blend(task, green, grey), blend(task, blue, grey)
    elif kind == KIND.HUE:
        red, green, blue = _turned(task, red, green, blue)
    else:
        red, green, blue, alpha = grey, grey, grey, grey
    put_colour(memory, task, i, red, green, blue, alpha)


@kernel()
def mix(memory, tasks):
    each_pixel(memory, tasks, _mix)
