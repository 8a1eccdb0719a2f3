"""Unfiltered rows as the channels that were asked for, converted as Pillow does."""

from numba import int32, uint8, uint32

from feedline.codecs.png.header import GREY_ALPHA, PALETTE, RGB, RGBA
from feedline.jit import status
from feedline.jit.kernel import inlined
from feedline.jit.memory import Record, load, stack_bytes, store
from feedline.jit.scratch import take

_OPAQUE, _GREY = 0xFF000000, 0x010101


@inlined
def _colour(at: int, step: int) -> int:
    return load(at, uint8) | load(at + step, uint8) << 8 | load(at + 2 * step, uint8) << 16


@inlined
def _luma(colour: int) -> int:
    red, green, blue = colour & 255, colour >> 8 & 255, colour >> 16 & 255
    return 19595 * red + 38470 * green + 7471 * blue + 0x8000 >> 16


@inlined
def _fill_table(table: int, header: Record, channels: int) -> None:
    """Four bytes of output for each value of a sample of up to 8 bits."""
    largest = (1 << header.depth) - 1
    for index in range(largest + 1):
        if channels == 0:
            value = index
        elif header.colour == PALETTE:
            value = _colour(header.palette + 3 * index, 1) if index < header.palette_size else 0
        else:
            value = 255 // largest * index * _GREY
        alpha = load(header.alphas + index, uint8) if index < header.alpha_count else 255
        store(table + 4 * index, uint32(_luma(value) if channels == 1 else value | alpha << 24))


@inlined
def _look_up(out: int, row: int, left: int, width: int, depth: int, table: int) -> None:
    if depth == 8:
        for x in range(width):
            store(out + 4 * x, uint32(load(table + 4 * load(row + left + x, uint8), uint32)))
        return
    for x in range(width):
        bit = (left + x) * depth
        index = load(row + (bit >> 3), uint8) >> 8 - depth - (bit & 7) & (1 << depth) - 1
        store(out + 4 * x, uint32(load(table + 4 * index, uint32)))


@inlined
def _convert(out: int, row: int, width: int, header: Record, channels: int) -> None:
    sample, coloured = header.depth >> 3, header.colour & RGB
    has_alpha, alpha = header.colour in (GREY_ALPHA, RGBA), (header.samples - 1) * sample
    for x in range(width):
        at = row + x * header.samples * sample
        value = _colour(at, sample if coloured else 0)
        if channels == 0:  # 16 bits of grey
            value = load(at, uint8) << 8 | load(at + 1, uint8)
        elif channels == 1:
            value = _luma(value)
        else:
            value |= load(at + alpha, uint8) << 24 if has_alpha else _OPAQUE
        store(out + 4 * x, int32(value))


@inlined
def present(decoding: Record, header: Record, rows: int, step: int) -> int:
    """Sets `decoding.pixels` from the window's rows, in place where steps alone can do it.

    The first byte of a 16-bit sample is its high one. A mask in colour has three channels.
    """
    pixels, channels, left = decoding.pixels, decoding.channels, decoding.window[0]
    sample, coloured = header.depth >> 3, header.colour & RGB and header.colour != PALETTE
    if channels == 0 and header.samples > 1 and sample == 1:
        channels = 3 if coloured else 1
    pixels.width, pixels.height = decoding.window[2], decoding.window[3]
    pixels.channels, pixels.item = max(channels, 1), 4 if channels == 0 and sample == 2 else 1
    indexed = sample == 0 or (header.colour == PALETTE and channels != 0)
    in_place = header.samples == 4 if channels == 4 else not (channels == 1 and coloured)
    # Operations tell rows from columns by a step of four bytes at most, which deep colour lacks.
    if in_place and not indexed and pixels.item == 1 and header.samples * sample <= 4:
        pixels.x_stride, pixels.y_stride = header.samples * sample, step
        pixels.address, pixels.c_stride = rows + left * pixels.x_stride, sample if coloured else 0
        return status.OK
    pixels.x_stride, pixels.y_stride, pixels.c_stride = 4, 4 * pixels.width, 1
    pixels.address = take(decoding.scratch, pixels.y_stride * pixels.height)
    if pixels.address == 0:
        return status.NO_ROOM
    table = stack_bytes(1024)
    if indexed:
        _fill_table(table, header, channels)
    for y in range(pixels.height):
        out, row = pixels.address + y * pixels.y_stride, rows + y * step
        if indexed:
            _look_up(out, row, left, pixels.width, header.depth, table)
        else:
            _convert(out, row + left * header.samples * sample, pixels.width, header, channels)
    return status.OK
