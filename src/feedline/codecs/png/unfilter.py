"""Undoes PNG's filters on a band of rows at once, one row to a lane.

A byte depends on the one a pixel to its left, the one above, and the one above that left one, so a
row cannot be vectorised. But if each row lags a block behind the row above, the bytes in a column
of the band are independent. Blocks are transposed into a ring of such columns and back, which
serves every pixel size and any mix of filters with the same code.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types, uint8
from numba.extending import intrinsic

from feedline.jit.kernel import inlined, kernel
from feedline.jit.lowering import (
    Builder,
    Context,
    Lowering,
    Signature,
    Type,
    Typing,
    Value,
    Values,
)
from feedline.jit.memory import address, fill, load, stack_bytes, store
from feedline.jit.target import WIDTH
from feedline.jit.vector import (
    Vec,
    maximum,
    minimum,
    pick,
    splat,
    where_equal,
    where_less,
)

NONE, SUB, UP, AVERAGE, PAETH = range(5)

BAND = min(WIDTH, 32)  # rows
_BLOCK = 16  # bytes
MARGIN = _BLOCK * (BAND + 1)  # how far the lag carries reads and writes past either end of a row

_Column = Vec(uint8, BAND)
_LANES = np.arange(BAND, dtype=np.uint8)
_SLOT, _SLOTS = 64, 64  # a column fills the end of a slot, after the byte from the row above it
_RING_BYTES = _SLOT * _SLOTS


def _transposing(to_columns: bool) -> Callable[[int, int, int], None]:
    @intrinsic
    def transpose(typing: Typing, rows: Type, stride: Type, columns: Type) -> Lowering:
        """Moves a block between `BAND` rows that are `stride` apart and 16 slots of the ring."""

        def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
            def place(start: Value, stride: Value, index: int, size: int) -> Value:
                at = builder.add(start, builder.mul(stride, start.type(index)))
                return builder.inttoptr(at, ir.VectorType(ir.IntType(8), size).as_pointer())

            halves = range(0, BAND, _BLOCK)
            row_places = [
                [place(args[0], args[1], i + h, _BLOCK) for h in halves] for i in range(_BLOCK)
            ]
            slots = [place(args[2], args[2].type(_SLOT), i, BAND) for i in range(_BLOCK)]
            if to_columns:
                parts = [[builder.load(at, align=1) for at in places] for places in row_places]
                vectors = [pick(builder, part[0], part[-1], range(BAND)) for part in parts]
            else:
                vectors = [builder.load(at, align=1) for at in slots]
            zips = [
                [h + start + i + side for h in halves for i in range(8) for side in (0, BAND)]
                for start in (0, 8)
            ]
            for _ in range(4):  # four perfect shuffles swap the two halves of an 8-bit index
                vectors = [
                    pick(builder, vectors[i], vectors[i + 8], lanes)
                    for i in range(8)
                    for lanes in zips
                ]
            for vector, slot, places in zip(vectors, slots, row_places, strict=True):
                if to_columns:
                    builder.store(vector, slot, align=1)
                    continue
                for half, at in zip(halves, places, strict=True):
                    part = pick(builder, vector, vector, range(half, half + _BLOCK))
                    builder.store(part, at, align=1)

        return types.none(types.int64, types.int64, types.int64), emit

    return transpose


_to_columns, _to_rows = _transposing(True), _transposing(False)


@inlined
def _excess(a: Vec, b: Vec) -> Vec:
    """`a - b`, or 0 where that would be negative."""
    return maximum(a, b) - b


@inlined
def _paeth(left: Vec, up: Vec, corner: Vec) -> Vec:
    """Paeth's predictor, computed within 8 bits.

    It is the corner, if that lies in the middle third between the other two. Otherwise it is
    whichever of them is farther from the corner.
    """
    low = minimum(left, up)
    high = maximum(left, up)
    over, under = _excess(high, corner), _excess(corner, low)
    otherwise = where_equal(_excess(over, _excess(under, over)), 0, low, corner)
    return where_equal(_excess(under, _excess(over, under)), 0, high, otherwise)


@inlined
def _slot(ring: int, column: int) -> int:
    return ring + (column * _SLOT & _RING_BYTES - 1) + _SLOT - BAND


@kernel
def unfilter_band(
    source: int,
    source_stride: int,
    target: int,
    target_stride: int,
    above: int,
    size: int,
    pixel: int,
) -> None:
    """Unfilters the first `size` bytes of `BAND` rows, whose pixels have `pixel` bytes, at most 8.

    `source` is at the first row's filter byte, and `above` is the finished row before it. Every row
    is read, and written, up to `MARGIN` bytes past either end; `target_stride` must leave room for
    one such margin. The bytes decide no address, so rows of rubbish are harmless.
    """
    ring, first = stack_bytes(_RING_BYTES), stack_bytes(BAND)
    fill(ring, 0, _RING_BYTES)
    for row in range(BAND):
        store(first + row, uint8(load(source + row * source_stride, uint8)))
    for column in range(_BLOCK):
        store(_slot(ring, column - _BLOCK) - 1, uint8(load(above + column, uint8)))
    # With the inputs that a filter does not use set to zero, Paeth's predictor is that filter's.
    kinds, lanes = load(first, _Column), load(address(_LANES), _Column)
    uses_left = where_equal(kinds & 1, 1, 255, where_equal(kinds, PAETH, 255, 0))
    uses_up = where_less(kinds, UP, 0, 255)
    uses_corner = where_equal(kinds, PAETH, 255, 0)
    for block in range((size + _BLOCK - 1) // _BLOCK + BAND - 1):
        start = block * _BLOCK
        begun = where_less(splat(min(block, BAND), _Column), lanes, 0, 255)
        _to_columns(source + 1 + start, source_stride - _BLOCK, _slot(ring, start))
        for column in range(start, start + _BLOCK):
            here = _slot(ring, column)
            left = load(_slot(ring, column - pixel), _Column)
            up = load(_slot(ring, column - _BLOCK) - 1, _Column)
            corner = load(_slot(ring, column - _BLOCK - pixel) - 1, _Column)
            average = (left & up) + ((left ^ up) >> 1)
            paeth = _paeth(left & uses_left, up & uses_up, corner & uses_corner)
            predicted = where_equal(kinds, AVERAGE, average, paeth)
            store(here, (load(here, _Column) + predicted) & begun)
            store(here - 1, uint8(load(above + column + _BLOCK, uint8)))
        _to_rows(target + start, target_stride - _BLOCK, _slot(ring, start))
