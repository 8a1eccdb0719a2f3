"""Turns coefficients into samples, in libjpeg's integer arithmetic.

A *group* of blocks is transformed at once, one block in each 16 bytes of a vector. `is_in_range`
checks beforehand that a block could come from a real image, so that no IDCT overflows.
"""

from collections.abc import Callable

import numpy as np
from numba import float32, int16, int32, uint16

from feedline.codecs.jpeg.canvas import PLANE, RING_ROWS
from feedline.codecs.jpeg.frame import ZIGZAG, component
from feedline.codecs.jpeg.vector_ops import lane_sum, magnitude, rearrangement
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, load, record, store
from feedline.jit.target import WIDTH
from feedline.jit.vector import (
    Vec,
    Vectors,
    clamp,
    convert,
    high_half,
    join,
    low_half,
    minimum,
    pack_bytes,
    pair_products,
    shuffle,
    splat,
    view,
    zip_high,
    zip_low,
)

GROUP = WIDTH // 16
Shorts, _Ints, _Row = Vec(int16, 8 * GROUP), Vec(int32, 4 * GROUP), Vec(int16, 8)
Block, _Magnitudes, _Floats = Vec(int16, 64), Vec(uint16, 64), Vec(float32, 64)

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
_NUMBER = np.argsort(ZIGZAG).tolist()


def in_pairs(weights: np.ndarray) -> np.ndarray:
    """Packs each two weights of `_PAIRS` into an int32, for `dot`."""
    return np.array([[w[i] & 0xFFFF | w[j] << 16 for i, j in _PAIRS] for w in weights])


_PAIR_WEIGHTS = in_pairs(_WEIGHTS)


def from_zigzag(places: list[list[int]]) -> Callable[[Vectors], Vectors]:
    """An operation that takes coefficients in zigzag order, and gives a vector for each list."""
    return rearrangement(
        lambda count: [
            [(_NUMBER[p] // 8, start + _NUMBER[p] % 8) for start in range(0, count, 8) for p in row]
            for row in places
        ]
    )


# Four vectors hold the first column of each of `_PAIRS`, and four the second, so that `descaled`
# pairs them for the second pass.
paired_rows = from_zigzag(
    [
        [8 * row + column for column in columns for row in pair]
        for columns in zip(*_PAIRS, strict=True)
        for pair in _PAIRS
    ]
)
_alternate = shuffle(lambda count, size: [i + i % 2 * count for i in range(count)])

# Block g of a group is `min(g, last)` strides after the first, so a short group repeats its last.
if GROUP == 1:

    @inlined
    def _gather(at: int, stride: int, last: int) -> Vec:
        return load(at, _Row)

    @inlined
    def _scatter(at: int, stride: int, last: int, value: Vec) -> None:
        store(at, value)

else:

    @inlined
    def _gather_two(at: int, stride: int, last: int) -> Vec:
        return join(load(at, _Row), load(at + stride * min(last, 1), _Row))

    @inlined
    def _scatter_two(at: int, stride: int, last: int, value: Vec) -> None:
        store(at, low_half(value, value))
        store(at + stride * min(last, 1), high_half(value, value))

    @inlined
    def _gather_four(at: int, stride: int, last: int) -> Vec:
        later = _gather_two(at + stride * min(last, 2), stride, max(last - 2, 0))
        return join(_gather_two(at, stride, last), later)

    @inlined
    def _scatter_four(at: int, stride: int, last: int, value: Vec) -> None:
        _scatter_two(at, stride, last, low_half(value, value))
        _scatter_two(at + stride * min(last, 2), stride, max(last - 2, 0), high_half(value, value))

    _gather, _scatter = (_gather_two, _scatter_two) if GROUP == 2 else (_gather_four, _scatter_four)


@inlined
def _dequantised(at: int, stride: int, last: int, factors: int, i: int) -> Vec:
    return _gather(at + 16 * i, stride, last) * load(factors + WIDTH * i, Shorts)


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
        return _alternate(view(a >> 16, Shorts), view(b, Shorts)) >> shift - 16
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
def _accurate(zigzag: Vectors) -> Vectors:
    r = _accurate_pass(paired_rows(zigzag), 11, 1 << 10)
    pairs = transposed_pairs(r[0], r[2], r[4], r[6]) + transposed_pairs(r[1], r[3], r[5], r[7])
    return _accurate_pass(pairs, 18, (1 << 17) + (128 << 18))


@inlined
def set_factors(plane: Record, quant: int) -> None:
    """Repeats each eight factors for every block of a group."""
    for i in range(8):
        store(address(plane.factors) + WIDTH * i, _gather(quant + 16 * i, 0, 0))


@inlined
def take_group(plane: Record, at: int, stride: int, last: int) -> Vectors:
    """A group's dequantised coefficients in zigzag order. Leaves zeros in their place."""
    factors = address(plane.factors)
    group = (
        _dequantised(at, stride, last, factors, 0), _dequantised(at, stride, last, factors, 1),
        _dequantised(at, stride, last, factors, 2), _dequantised(at, stride, last, factors, 3),
        _dequantised(at, stride, last, factors, 4), _dequantised(at, stride, last, factors, 5),
        _dequantised(at, stride, last, factors, 6), _dequantised(at, stride, last, factors, 7),
    )  # fmt: skip
    for g in range(GROUP):
        store(at + stride * min(g, last), splat(0, Block))
    return group


@inlined
def put_tiles(plane: Record, x: int, y: int, last: int, c: Vectors) -> None:
    """Stores a group's eight columns of samples."""
    tile, stride = plane.tiles + (y & RING_ROWS - 1) * plane.pitch + 64 * x, 64 * plane.h
    _scatter(tile, stride, last, pack_bytes(c[0], c[1]))
    _scatter(tile + 16, stride, last, pack_bytes(c[2], c[3]))
    _scatter(tile + 32, stride, last, pack_bytes(c[4], c[5]))
    _scatter(tile + 48, stride, last, pack_bytes(c[6], c[7]))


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
        put_tiles(plane, x, y, last, _accurate(take_group(plane, at, stride, last)))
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
