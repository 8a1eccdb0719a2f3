"""Decodes a window of a PNG.

The whole file is inflated and verified, and then the rows that the window depends on are
unfiltered. Their samples are converted to the wanted channels as Pillow converts them.
"""

from numba import int32, uint8, uint32

from feedline.codecs import reasons
from feedline.codecs.decoding import DECODING
from feedline.codecs.png import libdeflate
from feedline.codecs.png.header import CHUNK_FRAME, GREY_ALPHA, HEADER, PALETTE, RGB, RGBA, word
from feedline.codecs.png.unfilter import BAND, MARGIN, PAETH, UP, unfilter_band
from feedline.codecs.reasons import leave_to_pillow
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, copy, fill, load, record, stack_bytes, store
from feedline.jit.scratch import SCRATCH, take


@inlined
def _inflate(decoding: Record, header: Record, out: int, size: int) -> int:
    """Inflates the image data into exactly `size` bytes, and returns a status."""
    stream, scratch = header.first_data + 8, record(decoding.scratch, SCRATCH, 0)
    used = scratch.used
    if header.data_chunks > 1:  # libdeflate takes its input in one piece
        stream = joined = take(decoding.scratch, header.data_size)
        if stream == 0:
            return status.NO_ROOM
        chunk = header.first_data
        for _ in range(header.data_chunks):
            length = word(chunk)
            copy(joined, chunk + 8, length)
            joined += length
            chunk += length + CHUNK_FRAME
    state = libdeflate.new_decompressor()
    if state == 0:
        return leave_to_pillow(decoding, reasons.PNG_NO_LIBRARY)
    failed = libdeflate.zlib_decompress(state, stream, header.data_size, out, size, 0)
    libdeflate.free_decompressor(state)
    scratch.used = used
    return leave_to_pillow(decoding, reasons.PNG_DAMAGED) if failed else status.OK


_OPAQUE, _GREY = 0xFF000000, 0x010101


@inlined
def _colour(at: int, stride: int) -> int:
    return load(at, uint8) | load(at + stride, uint8) << 8 | load(at + 2 * stride, uint8) << 16


@inlined
def luma(colour: int) -> int:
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
        store(table + 4 * index, uint32(luma(value) if channels == 1 else value | alpha << 24))


@inlined
def _look_up(out: int, row: int, left: int, width: int, depth: int, table: int) -> None:
    """Converts a row of palette indices or small samples through the table."""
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
    """Converts a row of 8-bit or 16-bit samples to four bytes per pixel."""
    sample, coloured = header.depth >> 3, header.colour & RGB
    has_alpha, alpha = header.colour in (GREY_ALPHA, RGBA), (header.samples - 1) * sample
    for x in range(width):
        at = row + x * header.samples * sample
        value = _colour(at, sample if coloured else 0)
        if channels == 0:  # 16 bits of grey
            value = load(at, uint8) << 8 | load(at + 1, uint8)
        elif channels == 1:
            value = luma(value)
        else:
            value |= load(at + alpha, uint8) << 24 if has_alpha else _OPAQUE
        store(out + 4 * x, int32(value))


@inlined
def set_pixels(decoding: Record, rows: int, stride: int, channels: int) -> int:
    """Sets `decoding.pixels` from the window's rows, in place where strides alone can do it.

    The first byte of a 16-bit sample is its high one. A mask in colour has three channels.
    """
    header, pixels, left = record(decoding.header, HEADER, 0), decoding.pixels, decoding.window[0]
    sample, coloured = header.depth >> 3, header.colour & RGB and header.colour != PALETTE
    if channels == 0 and header.samples > 1 and sample == 1:
        channels = 3 if coloured else 1
    pixels.width, pixels.height = decoding.window[2], decoding.window[3]
    pixels.channels, pixels.item = max(channels, 1), 4 if channels == 0 and sample == 2 else 1
    indexed = sample == 0 or (header.colour == PALETTE and channels != 0)
    in_place = header.samples == 4 if channels == 4 else not (channels == 1 and coloured)
    # Operations tell rows from columns by a stride of four bytes at most, which deep colour lacks.
    if in_place and not indexed and pixels.item == 1 and header.samples * sample <= 4:
        pixels.x_stride, pixels.y_stride = header.samples * sample, stride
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
        out, row = pixels.address + y * pixels.y_stride, rows + y * stride
        if indexed:
            _look_up(out, row, left, pixels.width, header.depth, table)
        else:
            _convert(out, row + left * header.samples * sample, pixels.width, header, channels)
    return status.OK


@inlined
def unfiltered_window(decoding: Record) -> tuple[int, int, int]:
    """A status, the address of the start of the window's first row, and the stride of its rows."""
    header, scratch = record(decoding.header, HEADER, 0), record(decoding.scratch, SCRATCH, 0)
    top, right = decoding.window[1], decoding.window[0] + decoding.window[2]
    bottom, bits = top + decoding.window[3], header.samples * header.depth
    size, raw_stride = right * bits + 7 >> 3, header.row_bytes + 1
    stride = size + MARGIN + 63 & -64 | 64  # an odd count of cache lines, so rows do not collide
    # A row of zeros, then the window's rows with part of a band before and after them.
    zeros = take(decoding.scratch, (1 + decoding.window[3] + 2 * BAND) * stride)
    used = scratch.used
    raw = take(decoding.scratch, (decoding.height + BAND) * raw_stride + 2 * MARGIN)
    if zeros == 0 or raw == 0:
        return status.NO_ROOM, 0, 0
    raw += MARGIN
    result = _inflate(decoding, header, raw, decoding.height * raw_stride)
    if result != status.OK:
        return result, 0, 0
    first = 0  # the last row at or above the window's top that does not depend on the row above
    for row in range(decoding.height):
        kind = load(raw + row * raw_stride, uint8)
        if kind > PAETH:
            return leave_to_pillow(decoding, reasons.PNG_DAMAGED), 0, 0
        if kind < UP and row <= top:
            first = row
    fill(zeros, 0, size)
    above, target = zeros, zeros + stride
    for row in range(first, bottom, BAND):
        unfilter_band(
            raw + row * raw_stride, raw_stride, target, stride, above, size, bits + 7 >> 3
        )
        above = target + (BAND - 1) * stride
        if row + BAND > top:  # earlier bands share memory; `above` is read before it is written
            target += BAND * stride
    scratch.used = used
    return status.OK, zeros + (1 + (top - first) % BAND) * stride, stride


@entry
def decode_png(decoding_at: int) -> int:
    decoding = record(decoding_at, DECODING, 0)
    result, rows, stride = unfiltered_window(decoding)
    return result or set_pixels(decoding, rows, stride, decoding.channels)
