"""Coefficients to samples, in libjpeg's integer arithmetic.

Several blocks are transformed at once, one in each 16 bytes of a vector.
"""

from typing import Any

import numpy as np
from numba import int16, int32

from feedline.codecs.jpeg.canvas import PLANE, RING_ROWS
from feedline.codecs.jpeg.frame import ZIGZAG
from feedline.codecs.jpeg.vector_ops import rearrangement
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, load, record, store
from feedline.jit.target import WIDTH
from feedline.jit.vector import (
    Vec,
    high_half,
    join,
    low_half,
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
_Block = Vec(int16, 64)

# A block of samples has a norm of 1,024 at most, and quantising adds some. Up to this norm no
# first-pass value passes 16,383, beyond which libjpeg's versions overflow in different ways.
MOST_NORM = 1440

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
    return np.array([[w[i] & 0xFFFF | w[j] << 16 for i, j in _PAIRS] for w in weights])


_PAIR_WEIGHTS = in_pairs(_WEIGHTS)


def from_zigzag(places: list[list[int]]) -> Any:
    """From blocks' coefficients in zigzag order to vectors with those at `places`."""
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

# Block g of a group lies `min(g, last)` steps after the first, so a short group repeats its last.
if GROUP == 1:

    @inlined
    def _gather(at: int, step: int, last: int) -> Any:
        return load(at, _Row)

    @inlined
    def _scatter(at: int, step: int, last: int, value: Any) -> None:
        store(at, value)

else:

    @inlined
    def _gather_two(at: int, step: int, last: int) -> Any:
        return join(load(at, _Row), load(at + step * min(last, 1), _Row))

    @inlined
    def _scatter_two(at: int, step: int, last: int, value: Any) -> None:
        store(at, low_half(value, value))
        store(at + step * min(last, 1), high_half(value, value))

    @inlined
    def _gather_four(at: int, step: int, last: int) -> Any:
        later = _gather_two(at + step * min(last, 2), step, max(last - 2, 0))
        return join(_gather_two(at, step, last), later)

    @inlined
    def _scatter_four(at: int, step: int, last: int, value: Any) -> None:
        _scatter_two(at, step, last, low_half(value, value))
        _scatter_two(at + step * min(last, 2), step, max(last - 2, 0), high_half(value, value))

    _gather, _scatter = (_gather_two, _scatter_two) if GROUP == 2 else (_gather_four, _scatter_four)


@inlined
def _dequantised(at: int, step: int, last: int, factors: int, i: int) -> Any:
    return _gather(at + 16 * i, step, last) * load(factors + WIDTH * i, Shorts)


@inlined
def dot(pairs: Any, weights: int) -> Any:
    return pair_products(pairs, view(splat(weights, _Ints), Shorts))


@inlined
def _dot(pairs: Any, output: int, pair: int) -> Any:
    return dot(pairs, _PAIR_WEIGHTS[output, pair])


@inlined
def _butterflies(p04: Any, p26: Any, p13: Any, p57: Any, added: int) -> Any:
    plus, minus = _dot(p04, 0, 0) + added, _dot(p04, 1, 0) + added
    wide, tall = _dot(p26, 0, 1), _dot(p26, 1, 1)
    e0, e1, e2, e3 = plus + wide, minus + tall, minus - tall, plus - wide
    o0, o1 = _dot(p13, 0, 2) + _dot(p57, 0, 3), _dot(p13, 1, 2) + _dot(p57, 1, 3)
    o2, o3 = _dot(p13, 2, 2) + _dot(p57, 2, 3), _dot(p13, 3, 2) + _dot(p57, 3, 3)
    return e0 + o0, e1 + o1, e2 + o2, e3 + o3, e3 - o3, e2 - o2, e1 - o1, e0 - o0


@inlined
def descaled(a: Any, b: Any, shift: int) -> Any:
    """Two vectors of int32, shifted right, as the even and the odd lanes of one of int16."""
    if shift > 16:
        return _alternate(view(a >> 16, Shorts), view(b, Shorts)) >> shift - 16
    return _alternate(view(a >> shift, Shorts), view(b << 16 - shift, Shorts))


@inlined
def _accurate_pass(p: Any, shift: int, added: int) -> Any:
    a = _butterflies(p[0], p[1], p[2], p[3], added)
    b = _butterflies(p[4], p[5], p[6], p[7], added)
    return (
        descaled(a[0], b[0], shift), descaled(a[1], b[1], shift), descaled(a[2], b[2], shift),
        descaled(a[3], b[3], shift), descaled(a[4], b[4], shift), descaled(a[5], b[5], shift),
        descaled(a[6], b[6], shift), descaled(a[7], b[7], shift),
    )  # fmt: skip


@inlined
def transposed_pairs(r0: Any, r1: Any, r2: Any, r3: Any) -> Any:
    """Four rows of four pairs each, as four columns of pairs."""
    a, b = zip_low(view(r0, _Ints), view(r2, _Ints)), zip_high(view(r0, _Ints), view(r2, _Ints))
    c, d = zip_low(view(r1, _Ints), view(r3, _Ints)), zip_high(view(r1, _Ints), view(r3, _Ints))
    return (
        view(zip_low(a, c), Shorts), view(zip_high(a, c), Shorts),
        view(zip_low(b, d), Shorts), view(zip_high(b, d), Shorts),
    )  # fmt: skip


@inlined
def _accurate(zigzag: Any) -> Any:
    r = _accurate_pass(paired_rows(zigzag), 11, 1 << 10)
    pairs = transposed_pairs(r[0], r[2], r[4], r[6]) + transposed_pairs(r[1], r[3], r[5], r[7])
    return _accurate_pass(pairs, 18, (1 << 17) + (128 << 18))


@inlined
def set_factors(plane: Record, quant: int) -> None:
    """Repeats each eight factors for every block of a group."""
    for i in range(8):
        store(address(plane.factors) + WIDTH * i, _gather(quant + 16 * i, 0, 0))


@inlined
def take_group(plane: Record, at: int, step: int, last: int) -> Any:
    """A group's dequantised coefficients in zigzag order. Leaves zeros in their place."""
    factors = address(plane.factors)
    group = (
        _dequantised(at, step, last, factors, 0), _dequantised(at, step, last, factors, 1),
        _dequantised(at, step, last, factors, 2), _dequantised(at, step, last, factors, 3),
        _dequantised(at, step, last, factors, 4), _dequantised(at, step, last, factors, 5),
        _dequantised(at, step, last, factors, 6), _dequantised(at, step, last, factors, 7),
    )  # fmt: skip
    for g in range(GROUP):
        store(at + step * min(g, last), splat(0, _Block))
    return group


@inlined
def put_tiles(plane: Record, x: int, y: int, last: int, c: Any) -> None:
    """Stores a group's eight columns of samples."""
    tile, step = plane.tiles + (y & RING_ROWS - 1) * plane.pitch + 64 * x, 64 * plane.h
    _scatter(tile, step, last, pack_bytes(c[0], c[1]))
    _scatter(tile + 16, step, last, pack_bytes(c[2], c[3]))
    _scatter(tile + 32, step, last, pack_bytes(c[4], c[5]))
    _scatter(tile + 48, step, last, pack_bytes(c[6], c[7]))


@entry
def accurate_idct(plane_at: int, at: int, step: int, count: int, x: int, y: int) -> int:
    """Draws `count` blocks, one from each MCU, from block (x, y) of a plane on, and zeroes them.

    Every IDCT is first called with a count of 0, to set the plane's factors.
    """
    plane = record(plane_at, PLANE, 0)
    if count == 0:
        set_factors(plane, plane.quant)
    for last in range(count - 1, -1, -GROUP):
        put_tiles(plane, x, y, last, _accurate(take_group(plane, at, step, last)))
        at, x = at + GROUP * step, x + GROUP * plane.h
    return status.OK
