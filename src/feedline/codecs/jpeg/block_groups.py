"""Moves blocks into the vectors that an IDCT works on, and its results into tiles.

A *group* has one block in each 16 bytes of a vector, so eight vectors hold all its coefficients.
Block g of a group is `min(g, last)` strides after the first, so a short group repeats its last.
"""

from collections.abc import Callable

import numpy as np
from numba import int16

from feedline.codecs.jpeg.canvas import RING_ROWS
from feedline.codecs.jpeg.frame import ZIGZAG
from feedline.codecs.jpeg.vector_ops import rearrangement, transposed_quarters
from feedline.jit.kernel import inlined
from feedline.jit.memory import Record, address, load, store
from feedline.jit.target import WIDTH
from feedline.jit.vector import Vec, Vectors, pack_bytes, shuffle, splat

GROUP = WIDTH // 16
Shorts, Block, _Row = Vec(int16, 8 * GROUP), Vec(int16, 64), Vec(int16, 8)
_NUMBER = np.argsort(ZIGZAG).tolist()

GroupReader = Callable[[Record, int, int, int], Vectors]


def group_reader(places: list[list[int]]) -> GroupReader:
    """A kernel that takes a group's dequantised coefficients, and leaves zeros in their place.

    Each of the eight lists names the coefficients, as `8 * row + column`, that one vector gets.
    """
    numbers = [[_NUMBER[place] for place in row] for row in places]
    return _by_blocks(numbers) if GROUP == 4 else _by_rows(numbers)


def _by_blocks(numbers: list[list[int]]) -> GroupReader:
    """For AVX-512, where one instruction picks any coefficients of a block."""
    front, back = (shuffle(lambda *_, i=i: np.ravel(numbers[i : i + 4]).tolist()) for i in (0, 4))

    @inlined
    def ordered(plane: Record, at: int) -> Vectors:
        block = load(at, Block) * load(address(plane.factors), Block)
        return front(block, block), back(block, block)

    @inlined
    def take(plane: Record, at: int, stride: int, last: int) -> Vectors:
        a = ordered(plane, at)
        b = ordered(plane, at + stride * min(last, 1))
        c = ordered(plane, at + stride * min(last, 2))
        d = ordered(plane, at + stride * min(last, 3))
        _zero(at, stride, last)
        fronts = transposed_quarters(a[0], b[0], c[0], d[0])
        return fronts + transposed_quarters(a[1], b[1], c[1], d[1])

    return take


def _by_rows(numbers: list[list[int]]) -> GroupReader:
    """For narrower vectors, whose lanes move quickly only within each 16 bytes."""
    ordered = rearrangement(
        [[(n // 8, 8 * g + n % 8) for g in range(GROUP) for n in row] for row in numbers]
    )

    @inlined
    def take(plane: Record, at: int, stride: int, last: int) -> Vectors:
        second, factors = at + stride * min(last, GROUP - 1), address(plane.factors)
        rows = (
            _row(at, second, factors, 0), _row(at, second, factors, 1),
            _row(at, second, factors, 2), _row(at, second, factors, 3),
            _row(at, second, factors, 4), _row(at, second, factors, 5),
            _row(at, second, factors, 6), _row(at, second, factors, 7),
        )  # fmt: skip
        _zero(at, stride, last)
        return ordered(rows)

    return take


_fitted = shuffle(lambda *_: range(8 * GROUP))  # drops the second row if a vector holds only one


@inlined
def _row(first: int, second: int, factors: int, i: int) -> Vec:
    """The i-th eight coefficients of a group of one or two blocks, dequantised."""
    repeated = load(factors + 16 * i, _Row)
    rows = _fitted(load(first + 16 * i, _Row), load(second + 16 * i, _Row))
    return rows * _fitted(repeated, repeated)


@inlined
def _zero(at: int, stride: int, last: int) -> None:
    for g in range(GROUP):
        store(at + stride * min(g, last), splat(0, Block))


@inlined
def set_factors(plane: Record, quant: int) -> None:
    store(address(plane.factors), load(quant, Block))


_quadrupled = shuffle(lambda count, size: [i % count for i in range(64)])


@inlined
def _column_pairs(first: Vec, second: Vec) -> Vec:
    """Two columns of each block, as bytes. Quarters beyond the group's blocks are never stored."""
    pairs = pack_bytes(first, second)
    return _quadrupled(pairs, pairs)


@inlined
def put_tiles(plane: Record, x: int, y: int, last: int, c: Vectors) -> None:
    """Stores a group's eight columns of samples."""
    tile, stride = plane.tiles + (y & RING_ROWS - 1) * plane.pitch + 64 * x, 64 * plane.h
    tiles = transposed_quarters(
        _column_pairs(c[0], c[1]), _column_pairs(c[2], c[3]),
        _column_pairs(c[4], c[5]), _column_pairs(c[6], c[7]),
    )  # fmt: skip
    for g in range(GROUP):
        store(tile + stride * min(g, last), tiles[g])
