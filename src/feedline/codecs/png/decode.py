"""Inflates and verifies all of a PNG, then unfilters as much as the window depends on."""

from numba import uint8

from feedline.codecs.decoding import DECODING
from feedline.codecs.png import libdeflate, reasons
from feedline.codecs.png.header import CHUNK_FRAME, HEADER, foreign, word
from feedline.codecs.png.samples import present
from feedline.codecs.png.unfilter import BAND, MARGIN, PAETH, UP, unfilter_band
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, copy, fill, load, record
from feedline.jit.scratch import SCRATCH, take


@inlined
def _inflate(decoding: Record, header: Record, out: int, size: int) -> int:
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
        return foreign(decoding, reasons.NO_LIBRARY)
    failed = libdeflate.zlib_decompress(state, stream, header.data_size, out, size, 0)
    libdeflate.free_decompressor(state)
    scratch.used = used
    return foreign(decoding, reasons.DAMAGED) if failed else status.OK


@entry
def decode_png(decoding_at: int) -> int:
    decoding = record(decoding_at, DECODING, 0)
    header, scratch = record(decoding.header, HEADER, 0), record(decoding.scratch, SCRATCH, 0)
    top, right = decoding.window[1], decoding.window[0] + decoding.window[2]
    bottom, bits = top + decoding.window[3], header.samples * header.depth
    size, raw_stride = right * bits + 7 >> 3, header.row_bytes + 1
    step = size + MARGIN + 63 & -64 | 64  # an odd count of cache lines, so rows do not collide
    # A row of zeros, then the window's rows with part of a band before and after them.
    zeros = take(decoding.scratch, (1 + decoding.window[3] + 2 * BAND) * step)
    used = scratch.used
    raw = take(decoding.scratch, (decoding.height + BAND) * raw_stride + 2 * MARGIN)
    if zeros == 0 or raw == 0:
        return status.NO_ROOM
    raw += MARGIN
    result = _inflate(decoding, header, raw, decoding.height * raw_stride)
    if result != status.OK:
        return result
    first = 0  # the last row, not below the window's top, that needs no row above it
    for row in range(decoding.height):
        kind = load(raw + row * raw_stride, uint8)
        if kind > PAETH:
            return foreign(decoding, reasons.DAMAGED)
        if kind < UP and row <= top:
            first = row
    fill(zeros, 0, size)
    above, target = zeros, zeros + step
    for row in range(first, bottom, BAND):
        unfilter_band(raw + row * raw_stride, raw_stride, target, step, above, size, bits + 7 >> 3)
        above = target + (BAND - 1) * step
        if row + BAND > top:  # until then bands share memory: `above` is read before it is written
            target += BAND * step
    scratch.used = used
    return present(decoding, header, zeros + (1 + (top - first) % BAND) * step, step)
