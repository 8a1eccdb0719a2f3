"""Blocks of samples to the pixels of a window: libjpeg's chroma upsampling and colour conversion.

Bounds: the kept MCUs cover the window, and the chroma next to it wherever the image has any.
"""

import triton
import triton.language as tl

from feedline.cuda.kernels.tasks import T, at, each_pixel, fields, kernel, number, put_word, to_byte
from feedline.cuda.records import PAINTING

P = fields(PAINTING)


@triton.jit
def _beside(place, halved, last):
    """The chroma sample of a pixel, and the one that it is blended with."""
    own = place >> halved
    return own, tl.minimum(tl.maximum(own + (2 * (place & 1) - 1) * halved, 0), last)


@triton.jit
def _blended(plane, near_x, far_x, near_y, far_y, bias):
    near = 3 * tl.load(plane + (near_y + near_x)).to(tl.int32)
    near += tl.load(plane + (near_y + far_x)).to(tl.int32)
    far = 3 * tl.load(plane + (far_y + near_x)).to(tl.int32)
    far += tl.load(plane + (far_y + far_x)).to(tl.int32)
    return 3 * near + far + bias >> 4


@triton.jit
def _paint(memory, task, x, y, i):
    across, down, blocks = number(task + P.across), number(task + P.down), number(task + P.blocks)
    x, y = x + number(task + P.left), y + number(task + P.top)
    samples = at(memory, task + T.source_address, tl.uint8)
    mcu, line = 64 * blocks, 64 * blocks * number(task + P.columns)
    in_block = 8 * (y & 7) + (x & 7)
    block = ((y >> 3 & down) << across) + (x >> 3 & across)
    place = (y >> 3 + down) * line + (x >> 3 + across) * mcu + 64 * block + in_block
    luma = tl.load(samples + place).to(tl.int32)
    if blocks == 1:
        cb, cr = tl.zeros_like(luma), tl.zeros_like(luma)
    elif blocks == 3:
        cb = tl.load(samples + (place + 64)).to(tl.int32) - 128
        cr = tl.load(samples + (place + 128)).to(tl.int32) - 128
    else:
        near_x, far_x = _beside(x, across, number(task + P.last_x))
        near_y, far_y = _beside(y, down, number(task + P.last_y))
        near_x, far_x = (near_x >> 3) * mcu + (near_x & 7), (far_x >> 3) * mcu + (far_x & 7)
        near_y = (near_y >> 3) * line + 8 * (near_y & 7)
        far_y = (far_y >> 3) * line + 8 * (far_y & 7)
        bias = tl.where(blocks == 6, 8 - (x & 1), 4 + 4 * (x & across | y & down))
        cb = _blended(samples + (mcu - 128), near_x, far_x, near_y, far_y, bias) - 128
        cr = _blended(samples + (mcu - 64), near_x, far_x, near_y, far_y, bias) - 128
    red, blue = luma + (cr * 91881 + 32768 >> 16), luma + (cb * 116130 + 32768 >> 16)
    green = luma + (32768 - cb * 22554 - cr * 46802 >> 16)
    put_word(memory, task, i, to_byte(red) | to_byte(green) << 8 | to_byte(blue) << 16)


@kernel()
def paint(memory, tasks):
    each_pixel(memory, tasks, _paint)
