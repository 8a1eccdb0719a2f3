"""Turns coefficients into samples, in libjpeg's integer arithmetic.

A group of blocks is transformed at once, as `block_groups` describes. `is_in_range` checks
beforehand that a block could come from a real image, so that no IDCT overflows.
"""

import numpy as np
from numba import float32, int32, uint16

from feedline.codecs.jpeg.block_groups import (
    GROUP,
    Block,
    Shorts,
    group_reader,
    put_tiles,
    set_factors,
)
from feedline.codecs.jpeg.canvas import PLANE
from feedline.codecs.jpeg.frame import component
from feedline.codecs.jpeg.vector_ops import lane_sum, magnitude
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, load, record, store
from feedline.jit.vector import (
    Vec,
    Vectors,
    clamp,
    convert,
    minimum,
    pair_products,
    shuffle,
    splat,
    view,
    zip_high,
    zip_low,
)

_Ints, _Magnitudes, _Floats = Vec(int32, 4 * GROUP), Vec(uint16, 64), Vec(float32, 64)

# The largest norm of a block that we accept. A block of samples has at most 1,024, and quantising
# adds some. Within this limit, no value after the IDCT's first pass exceeds 16,383. Beyond that,
# libjpeg's versions overflow in different ways.
MOST_NORM = 1440
LIMIT_BYTES = 4 * 256  # the room that `set_limits` needs

# libjpeg's accurate IDCT is linear up to its two roundings: output i is _WEIGHTS[i] @ input.
_WEIGHTS = np.array(
    [
        [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
        [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
        [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
        [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
    ]
)
_PAIRS = ((0, 4), (2, 6), (1, 3), (5, 7))  # inputs that are multiplied and added at once


def in_pairs(weights: np.ndarray) -> np.ndarray:
    """Packs each two weights of `_PAIRS` into an int32, for `dot`."""
    return np.array([[w[i] & 0xFFFF | w[j] << 16 for i, j in _PAIRS] for w in weights])


_PAIR_WEIGHTS = in_pairs(_WEIGHTS)


# Four vectors hold the first column of each of `_PAIRS`, and four the second, so that `descaled`
# pairs them for the second pass.
take_paired_rows = group_reader(
    [
        [8 * row + column for column in columns for row in pair]
        for columns in zip(*_PAIRS, strict=True)
        for pair in _PAIRS
    ]
)
_alternate = shuffle(lambda count, size: [i + i % 2 * count for i in range(count)])
_high_halves = shuffle(lambda count, size: [(i | 1) + i % 2 * count for i in range(count)])


@inlined
def dot(pairs: Vec, weights: int) -> Vec:
    """Multiplies each pair of int16 lanes by the two packed `weights`, and adds the products."""
    return pair_products(pairs, view(splat(weights, _Ints), Shorts))


@inlined
def _dot(pairs: Vec, output: int, pair: int) -> Vec:
    return dot(pairs, _PAIR_WEIGHTS[output, pair])


@inlined
def _butterflies(p04: Vec, p26: Vec, p13: Vec, p57: Vec, added: int) -> Vectors:
    plus, minus = _dot(p04, 0, 0) + added, _dot(p04, 1, 0) + added
    wide, tall = _dot(p26, 0, 1), _dot(p26, 1, 1)
    e0, e1, e2, e3 = plus + wide, minus + tall, minus - tall, plus - wide
    o0, o1 = _dot(p13, 0, 2) + _dot(p57, 0, 3), _dot(p13, 1, 2) + _dot(p57, 1, 3)
    o2, o3 = _dot(p13, 2, 2) + _dot(p57, 2, 3), _dot(p13, 3, 2) + _dot(p57, 3, 3)
    return e0 + o0, e1 + o1, e2 + o2, e3 + o3, e3 - o3, e2 - o2, e1 - o1, e0 - o0


@inlined
def descaled(a: Vec, b: Vec, shift: int) -> Vec:
    """Shifts two int32 vectors right, and makes them the even and odd lanes of an int16 one."""
    if shift > 16:
        return _high_halves(view(a, Shorts), view(b, Shorts)) >> shift - 16
    return _alternate(view(a >> shift, Shorts), view(b << 16 - shift, Shorts))


@inlined
def _accurate_pass(p: Vectors, shift: int, added: int) -> Vectors:
    a = _butterflies(p[0], p[1], p[2], p[3], added)
    b = _butterflies(p[4], p[5], p[6], p[7], added)
    return (
        descaled(a[0], b[0], shift), descaled(a[1], b[1], shift), descaled(a[2], b[2], shift),
        descaled(a[3], b[3], shift), descaled(a[4], b[4], shift), descaled(a[5], b[5], shift),
        descaled(a[6], b[6], shift), descaled(a[7], b[7], shift),
    )  # fmt: skip


@inlined
def transposed_pairs(r0: Vec, r1: Vec, r2: Vec, r3: Vec) -> Vectors:
    """Four rows of four pairs each, as four columns of pairs."""
    a = zip_low(view(r0, _Ints), view(r2, _Ints))
    b = zip_high(view(r0, _Ints), view(r2, _Ints))
    c = zip_low(view(r1, _Ints), view(r3, _Ints))
    d = zip_high(view(r1, _Ints), view(r3, _Ints))
    return (
        view(zip_low(a, c), Shorts), view(zip_high(a, c), Shorts),
        view(zip_low(b, d), Shorts), view(zip_high(b, d), Shorts),
    )  # fmt: skip


@inlined
def _accurate(paired_rows: Vectors) -> Vectors:
    r = _accurate_pass(paired_rows, 11, 1 << 10)
    pairs = transposed_pairs(r[0], r[2], r[4], r[6]) + transposed_pairs(r[1], r[3], r[5], r[7])
    return _accurate_pass(pairs, 18, (1 << 17) + (128 << 18))


@entry
def accurate_idct(plane_at: int, at: int, stride: int, count: int, x: int, y: int) -> int:
    """Draws `count` blocks, one from each MCU, and zeroes their coefficients.

    The first becomes block (x, y) of the plane. Every IDCT is first called with a count of 0, which
    sets the plane's factors.
    """
    plane = record(plane_at, PLANE, 0)
    if count == 0:
        set_factors(plane, plane.quant)
    for last in range(count - 1, -1, -GROUP):
        put_tiles(plane, x, y, last, _accurate(take_paired_rows(plane, at, stride, last)))
        at, x = at + GROUP * stride, x + GROUP * plane.h
    return status.OK


@inlined
def set_limits(frame: Record, limits: int) -> None:
    """Writes, for each component, its quantisers and the smallest coefficients that are too big."""
    for c in range(frame.components):
        quant = clamp(load(address(component(frame, c).quant), Block), 1, MOST_NORM + 1)
        store(limits + 256 * c, quant)
        most = splat(MOST_NORM, _Floats) / convert(quant, _Floats)
        store(limits + 256 * c + 128, convert(most, Block) + 1)


@inlined
def is_in_range(block: Vec, limits: int, c: int) -> bool:
    """Whether a block's dequantised coefficients have a norm of at most `MOST_NORM`."""
    capped = minimum(view(magnitude(block), _Magnitudes), load(limits + 256 * c + 128, _Magnitudes))
    value = view(capped, Block) * load(limits + 256 * c, Block)
    return lane_sum(pair_products(value, value)) <= MOST_NORM * MOST_NORM
