"""TensorFlow's colour arithmetic on float32, in the same order of operations as on the CPU."""

import triton
import triton.language as tl

from feedline.cuda.kernels.measure import M
from feedline.cuda.kernels.tasks import (
    T,
    at,
    clamp,
    constants_of,
    double,
    each_pixel,
    each_value,
    fields,
    in_upload,
    kernel,
    number,
    put_colour,
    real,
    value_at,
)
from feedline.cuda.kernels.values import scaled_at
from feedline.plan import operations

A = fields(operations.ADJUSTING)
KIND = constants_of(operations)


@triton.jit
def _curved(memory, task, x, y, c):
    kind = number(task + A.kind)
    if kind == KIND.FLOAT_CONTRAST:
        mean = tl.load(at(memory, task + T.extra, tl.float64) + M.mean + c)
        scale, factor = double(task + A.scale + c), double(task + A.amounts)
        shift = (double(task + A.shift + c) + mean * scale * (1 - factor)).to(tl.float32)
        result = value_at(memory, task, x, y, c) * (scale * factor).to(tl.float32) + shift
    elif kind == KIND.FLOAT_CLIP:
        low, high = real(task + A.amounts), real(task + A.amounts + 1)
        result = clamp(scaled_at(memory, task, x, y, c), low, high)
    elif kind == KIND.FLOAT_SUBTRACT:
        place = c * number(task + T.size) + y * number(task + T.width) + x
        mean_image = in_upload(memory, task, A.planes, tl.float32)
        result = scaled_at(memory, task, x, y, c) - tl.load(mean_image + place)
    else:
        result = value_at(memory, task, x, y, number(task + T.channels) - 1 - c)
    return result


@kernel()
def curve(memory, tasks):
    each_value(memory, tasks, _curved)


@triton.jit
def _from_hue(sixths, high, chroma):
    return high - chroma * clamp(2 - tl.abs(tl.abs(sixths) - 3), 0.0, 1.0)


@triton.jit
def _mix(memory, task, x, y, i):
    red, green = scaled_at(memory, task, x, y, 0), scaled_at(memory, task, x, y, 1)
    blue, kind = scaled_at(memory, task, x, y, 2), number(task + A.kind)
    high, amount = tl.maximum(tl.maximum(red, green), blue), real(task + A.amounts)
    chroma = high - tl.minimum(tl.minimum(red, green), blue)
    divisor = tl.maximum(chroma, 1e-30)
    if kind == KIND.FLOAT_SATURATION:
        gain = tl.maximum(tl.minimum(tl.div_rn(high, divisor), amount), 0.0)
        red, green = (red - high) * gain + high, (green - high) * gain + high
        blue = (blue - high) * gain + high
    elif kind == KIND.FLOAT_HUE:
        others = tl.where(green == high, blue - red + chroma * 2, red - green + chroma * 4)
        sixths = tl.div_rn(tl.where(red == high, green - blue, others), divisor) + amount * 6
        sixths = tl.where(sixths < 5, sixths, sixths - 6)
        red, green = _from_hue(sixths, high, chroma), _from_hue(sixths - 2, high, chroma)
        blue = _from_hue(sixths - 4, high, chroma)
    else:
        red = red * amount + green * real(task + A.amounts + 1) + blue * real(task + A.amounts + 2)
        green, blue = red, red
    put_colour(memory, task, i, red, green, blue, blue)


@kernel()
def mix(memory, tasks):
    each_pixel(memory, tasks, _mix)
