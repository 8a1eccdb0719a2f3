"""The IDCTs that are used only on request. They are called like `idct.accurate_idct`."""

import numpy as np
from numba import int16, uint8, uint16, uint32

from feedline.codecs.jpeg import idct
from feedline.codecs.jpeg.block_groups import GROUP, group_reader, put_tiles, set_factors
from feedline.codecs.jpeg.canvas import PLANE, RING_ROWS
from feedline.codecs.jpeg.frame import ZIGZAG
from feedline.codecs.jpeg.idct import descaled, dot
from feedline.codecs.jpeg.vector_ops import high_product
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, fill, load, record, stack_bytes, store
from feedline.jit.vector import Vec, Vectors, interleave8, pack_bytes, pack_shorts

# The fast IDCT of Arai, Agui and Nakajima leaves these factors to dequantising.
_SCALE = np.append(1, np.sqrt(2) * np.cos(np.arange(1, 8) * np.pi / 16))
FAST_SCALES = np.rint(16384 * np.outer(_SCALE, _SCALE)).astype(np.int64).ravel()[ZIGZAG]
_take_rows = group_reader([list(range(8 * row, 8 * row + 8)) for row in range(8)])

# The first two outputs of libjpeg's IDCT to four samples, then both of that to two.
# The weight of input 0 is halved there, to fit 16 bits.
_REDUCED = idct.in_pairs(
    np.array(
        [
            [16384, 20995, 15137, 7373, 0, -4926, -6270, -4176],
            [16384, 8697, -15137, -17799, 0, 11893, 6270, -1730],
            [16384, 29692, 0, -10426, 0, 6967, 0, -5906],
            [16384, -29692, 0, 10426, 0, -6967, 0, 5906],
        ]
    )
)


@inlined
def _times(value: Vec, factor: int) -> Vec:
    """Multiplies by `factor / 256` as libjpeg-turbo's SSE2 code does, overflow and all."""
    return high_product(value << 2, factor << 6)


@inlined
def _fast_pass(r: Vectors) -> Vectors:
    plus, minus, wide = r[0] + r[4], r[0] - r[4], r[2] + r[6]
    tall = _times(r[2] - r[6], 362) - wide
    e0, e1, e2, e3 = plus + wide, minus + tall, minus - tall, plus - wide
    outer, inner, outer_gap, inner_gap = r[1] + r[7], r[5] + r[3], r[1] - r[7], r[5] - r[3]
    shared = _times(inner_gap + outer_gap, 473)
    o0 = outer + inner
    o1 = _times(inner_gap, -413) - inner_gap + shared - o0
    o2 = _times(outer - inner, 362) - o1
    o3 = _times(outer_gap, 277) - shared + o2
    return e0 + o0, e1 + o1, e2 + o2, e3 - o3, e3 + o3, e2 - o2, e1 - o1, e0 - o0


@inlined
def _level(value: Vec) -> Vec:
    return (value >> 5) + 128


@entry
def fast_idct(plane_at: int, at: int, stride: int, count: int, x: int, y: int) -> int:
    """libjpeg-turbo's IFAST on x86, which TensorFlow uses by default."""
    plane = record(plane_at, PLANE, 0)
    scaled = stack_bytes(128)
    if count == 0:
        for k in range(64):
            store(
                scaled + 2 * k,
                int16(load(plane.quant + 2 * k, int16) * FAST_SCALES[k] + 2048 >> 12),
            )
        set_factors(plane, scaled)
    for last in range(count - 1, -1, -GROUP):
        rows = _fast_pass(_take_rows(plane, at, stride, last))
        c = _fast_pass(interleave8(interleave8(interleave8(rows))))
        columns = (
            _level(c[0]), _level(c[1]), _level(c[2]), _level(c[3]),
            _level(c[4]), _level(c[5]), _level(c[6]), _level(c[7]),
        )  # fmt: skip
        put_tiles(plane, x, y, last, columns)
        at, x = at + GROUP * stride, x + GROUP * plane.h
    return status.OK


@inlined
def _reduced_pass(p: Vectors, half: int, shift: int, level: int) -> Vectors:
    """Gives four outputs. With `half`, only the first two mean anything."""
    i, shift = 2 * half, shift + half
    flat = (dot(p[0], _REDUCED[i, 0]) << half) + (2 * level + 1 << shift - 1)
    e0, e1 = flat + dot(p[1], _REDUCED[i, 1]), flat + dot(p[1], _REDUCED[i + 1, 1])
    o0 = dot(p[2], _REDUCED[i, 2]) + dot(p[3], _REDUCED[i, 3])
    o1 = dot(p[2], _REDUCED[i + 1, 2]) + dot(p[3], _REDUCED[i + 1, 3])
    return e0 + o0 >> shift, e1 + o1 >> shift, e1 - o1 >> shift, e0 - o0 >> shift


@inlined
def _sample(plane: Record, x: int, y: int) -> int:
    """The address of the first sample of block (x, y); its columns are 8 bytes apart."""
    row = y * plane.size
    return plane.tiles + (row >> 3 & RING_ROWS - 1) * plane.pitch + 8 * x * plane.size + (row & 7)


@entry
def reduced_idct(plane_at: int, at: int, stride: int, count: int, x: int, y: int) -> int:
    """Turns each block into 4 x 4 samples, 2 x 2 or one, for draft mode."""
    plane = record(plane_at, PLANE, 0)
    samples = stack_bytes(64)
    if count == 0:
        set_factors(plane, plane.quant)
    if plane.size == 1:
        for i in range(count):
            mean = load(at + i * stride, int16) * load(plane.quant, int16) + 4 >> 3
            store(_sample(plane, x + i * plane.h, y), uint8(min(max(mean + 128, 0), 255)))
            fill(at + i * stride, 0, 128)
        return status.OK
    half = int(plane.size == 2)
    for last in range(count - 1, -1, -GROUP):
        p = idct.take_paired_rows(plane, at, stride, last)
        a = _reduced_pass((p[0], p[1], p[2], p[3]), half, 12, 0)
        b = _reduced_pass((p[4], p[5], p[6], p[7]), half, 12, 0)
        rows = idct.transposed_pairs(
            descaled(a[0], b[0], 0), descaled(a[1], b[1], 0),
            descaled(a[2], b[2], 0), descaled(a[3], b[3], 0),
        )  # fmt: skip
        c = _reduced_pass(rows, half, 19, 128)
        store(samples, pack_bytes(pack_shorts(c[0], c[1]), pack_shorts(c[2], c[3])))
        for g in range(min(GROUP, last + 1)):
            source = samples + 16 * g
            target = _sample(plane, x + g * plane.h, y)
            if half:
                for i in range(2):
                    store(target + 8 * i, uint16(load(source + 4 * i, uint16)))
            else:
                for i in range(4):
                    store(target + 8 * i, uint32(load(source + 4 * i, uint32)))
        at, x = at + GROUP * stride, x + GROUP * plane.h
    return status.OK
