"""Reads and writes uint8 or float32 as vectors of floats, so that one source serves both."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit.kernel import EntryPoint, entry, inlined
from feedline.jit.memory import Record, address, copy, load, record, store
from feedline.jit.target import WIDTH
from feedline.jit.vector import Vec, clamp, convert
from feedline.ops.common import renew, swap_axes
from feedline.plan.operations import MOST_CHANNELS

COUNT = max(WIDTH // 2, 16)  # lanes; it divides `common.LANES`
Bytes, Ints, Floats = Vec(uint8, COUNT), Vec(int32, COUNT), Vec(float32, COUNT)
_NUMBERS = np.arange(COUNT, dtype=np.int32)


Colour = tuple[Vec, Vec, Vec]  # three channels of the same pixels


class Levels(NamedTuple):
    """How kernels treat one type of value. Every vector here is `Floats`."""

    white: float
    read: Callable[[int], Vec]
    write: Callable[[int, Vec], None]  # uint8 is cut to its range and truncated
    grey: Callable[[Vec, Vec, Vec], Vec]  # from red, green and blue


@inlined
def lane_numbers() -> Vec:
    return load(address(_NUMBERS), Ints)


@inlined
def truncated(values: Vec) -> Vec:
    return convert(convert(values, Ints), Floats)


@inlined
def _read_bytes(at: int) -> Vec:
    return convert(convert(load(at, Bytes), Ints), Floats)


@inlined
def _write_bytes(at: int, values: Vec) -> None:
    store(at, convert(clamp(convert(values, Ints), 0, 255), Bytes))


@inlined
def _grey_of_bytes(red: Any, green: Any, blue: Any) -> Vec:
    """Pillow's 16-bit weights. The sum is below 2 ** 24, so float32 holds it exactly."""
    return truncated((red * 19595 + green * 38470 + blue * 7471 + 32768) * (1 / 65536))


@inlined
def _read_floats(at: int) -> Vec:
    return load(at, Floats)


@inlined
def _write_floats(at: int, values: Vec) -> None:
    store(at, values)


@inlined
def _grey_of_floats(red: Any, green: Any, blue: Any) -> Vec:
    return red * 0.2989 + green * 0.587 + blue * 0.114


LEVELS = {  # by the bytes in a value
    1: Levels(255.0, _read_bytes, _write_bytes, _grey_of_bytes),
    4: Levels(1.0, _read_floats, _write_floats, _grey_of_floats),
}


def in_stored_order(run: Callable[[int, int, int], int]) -> EntryPoint:
    """Makes an entry point of an operation's kernel that would work as well on columns as on rows.

    A decoded JPEG is stored by columns, which is also what a resize reads. Leaving it so saves
    two transposes. Floats go by rows, so that their sums do not depend on how they are stored.
    """

    def run_along_lines(operation_at: int, pixels_at: int, context_at: int) -> int:
        pixels = record(pixels_at, PIXELS, 0)
        in_columns = pixels.item == 1 and abs(pixels.y_stride) <= MOST_CHANNELS
        if in_columns:
            swap_axes(pixels)
        result = run(operation_at, pixels_at, context_at)
        if in_columns:
            swap_axes(pixels)
        return result

    return entry(run_along_lines)


@inlined
def renew_alike(pixels: Record, context: Record) -> int:
    """As `renew`, keeping the size and the type. Repeated grey stays one plane."""
    channels, repeated = pixels.channels, pixels.c_stride == 0
    pixels.channels = 1 if repeated else channels
    result = renew(pixels, context, pixels.width, pixels.height, pixels.item)
    pixels.channels, pixels.c_stride = channels, 0 if repeated else pixels.c_stride
    return result


@inlined
def copy_plane(pixels: Record, c: int, source: int, y_stride: int) -> None:
    """Copies the contiguous rows at `source` into channel `c`."""
    for y in range(pixels.height):
        out = pixels.address + c * pixels.c_stride + y * pixels.y_stride
        copy(out, source + y * y_stride, pixels.width * pixels.item)
