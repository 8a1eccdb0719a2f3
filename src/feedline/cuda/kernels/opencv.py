"""OpenCV's linear resize and its 8-bit HSV, as `plan/operations.py` defines them.

Bounds: the resize's taps stay within the reach, which is the source.
"""

import triton
import triton.language as tl

from feedline.cuda.kernels.tasks import (
    clamp,
    colour_at,
    constants_of,
    each_pixel,
    each_value,
    fields,
    in_upload,
    kernel,
    number,
    put_colour,
    real,
    truncated,
    value_at,
)
from feedline.cuda.records import TAPS_OF_BOTH_AXES
from feedline.plan import opencv_weights, operations

B = fields(TAPS_OF_BOTH_AXES)
H = fields(operations.HSV_CHANGE)
W = constants_of(opencv_weights)
C = constants_of(operations)


@triton.jit
def _taps(memory, task, taps: tl.constexpr, origin: tl.constexpr, output):
    """An output's two inputs along one axis, and their weights."""
    row = in_upload(memory, task, taps, tl.int32) + W.TAP_PITCH * output
    first = tl.load(row) - number(task + origin)
    weights = row + W.BYTE_WEIGHTS
    return first, first + tl.load(row + 1) - 1, tl.load(weights), tl.load(weights + 1)


@triton.jit
def _across(memory, task, x, y, c):
    left, right, left_weight, right_weight = _taps(memory, task, B.x_taps, B.left, x)
    total = value_at(memory, task, left, y, c).to(tl.int32) * left_weight
    return total + value_at(memory, task, right, y, c).to(tl.int32) * right_weight >> 4


@triton.jit
def _resized(memory, task, x, y, c):
    top, bottom, top_weight, bottom_weight = _taps(memory, task, B.y_taps, B.top, y)
    upper = _across(memory, task, x, top, c) * top_weight >> 16
    lower = _across(memory, task, x, bottom, c) * bottom_weight >> 16
    return (upper + lower + 2 >> 2).to(tl.float32)


@kernel()
def resize(memory, tasks):
    each_value(memory, tasks, _resized)


@triton.jit
def _over(value, numerator: tl.constexpr, divisor):
    """`value * numerator / divisor`, by a reciprocal that has 12 bits after the point."""
    divisor = tl.maximum(divisor.to(tl.int32), 1)
    return value.to(tl.int32) * ((numerator * 4096 + (divisor >> 1)) // divisor) + 2048 >> 12


@triton.jit
def _level(value, saturation, share):
    """float64 stands in for a fused multiply-add, which Triton's interpreter does not fuse."""
    kept = 1 - saturation.to(tl.float64) * clamp(share, 0.0, 1.0).to(tl.float64)
    return value * kept.to(tl.float32) * 255


@triton.jit
def _change_hsv(memory, task, x, y, i):
    red, green, blue, alpha = colour_at(memory, task, x, y)
    value = tl.maximum(tl.maximum(red, green), blue)
    chroma = value - tl.minimum(tl.minimum(red, green), blue)
    others = tl.where(green == value, blue - red + chroma * 2, red - green + chroma * 4)
    hue = _over(tl.where(red == value, green - blue, others), C.HSV_HUES // 6, chroma)
    hue = (hue + real(task + H.hue_shift).to(tl.int32) + C.HSV_HUES) % C.HSV_HUES
    sixths = hue.to(tl.float32) * (6 / C.HSV_HUES)
    saturation = _over(chroma, 255, value).to(tl.float32) * real(task + H.saturation_gain)
    saturation = truncated(tl.minimum(saturation, 255.0)) * (1 / 255)
    value = truncated(tl.minimum(value * real(task + H.value_gain), 255.0)) * (1 / 255)
    red = _level(value, saturation, tl.minimum(sixths - 1, 5 - sixths))
    green = _level(value, saturation, tl.maximum(sixths - 3, 1 - sixths))
    blue = _level(value, saturation, tl.maximum(sixths - 5, 3 - sixths))
    put_colour(memory, task, i, red, green, blue, alpha)


@kernel()
def hsv(memory, tasks):
    each_pixel(memory, tasks, _change_hsv)
