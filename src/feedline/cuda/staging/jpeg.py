"""Stages the bytes, tables and tasks that decode a window of a sequential JPEG on the GPU.

With a seek index, only the runs under the window are sent. Without one, the whole scan is.
"""

from numba import int16, int32, int64

from feedline.codecs.decoding import DECODING
from feedline.codecs.jpeg import seek_index
from feedline.codecs.jpeg.approximate_idcts import FAST_SCALES
from feedline.codecs.jpeg.frame import AREA, FRAME, YCC, ZIGZAG, byte, component, cover, word
from feedline.codecs.jpeg.header import EOI, RST0, next_marker
from feedline.codecs.jpeg.idct import MOST_NORM
from feedline.codecs.jpeg.stuffing import unstuff
from feedline.codecs.seek_store import checksum, fetch_index
from feedline.cuda.records import (
    DECLINED,
    END_OF_BLOCK,
    FOUND,
    NO_CODE,
    PAINTING,
    PIECE,
    RUN,
    SCAN,
    SHORT_SHIFT,
    UPLOAD_FULL,
    number_of,
)
from feedline.cuda.staging.upload import (
    UPLOAD_BUILDER,
    add_change,
    add_task,
    aligned,
    details,
    next_memory,
    reserve,
    upload_of,
)
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import (
    Record,
    address,
    copy,
    fill,
    load,
    pointer,
    record,
    stack_bytes,
    store,
)
from feedline.jit.scratch import take
from feedline.jit.vector import Vec, splat

_CLEAR, _WALK, _ADD_UP = (number_of(n) for n in ("memory.clear", "huffman.walk", "huffman.add_up"))
_DECODE, _CHECK = number_of("huffman.decode"), number_of("huffman.decode_and_check")
_IDCT, _FAST_IDCT = number_of("idct.accurate"), number_of("idct.fast")
_PAINT = number_of("paint.paint")
_WALKS = 3  # each settles at least one more group of pieces
_MOST_FLAT_PIECES = 6  # in a row; these take about as long as a whole typical photo
_MOST_SCAN = 1 << 26  # bytes, so that bits count in an int32
_PIECE_DATA = seek_index.SPACING // 8 - 32  # unstuffing adds half a vector to it, on average
_OVERRUN = 128  # of unstuffing here, and of reading ahead on the GPU
_RUN_BYTES, _PIECE_BYTES, _FOUND_BYTES = RUN.itemsize, PIECE.itemsize, FOUND.itemsize
_SCAN_BYTES = SCAN.itemsize
_POINT_BYTES, _PLANNED_BYTES = seek_index.POINT.itemsize, seek_index.RUN.itemsize
_SHORT = 16 - SHORT_SHIFT  # bits in the longest code that shares its entries
_MOST_ENTRIES = 4096  # three times what real tables need
_Entries = Vec(int16, 16)


@inlined
def _slide(spec: int) -> int:
    """The `slide` of a table, which `records.SHORT_SHIFT` explains."""
    short = longer = 0
    for length in range(1, 17):
        if length <= _SHORT:
            short += byte(spec + length - 1) << 16 - length
        else:
            longer += byte(spec + length - 1)
    first_long = short if longer else 1 << 16
    return first_long - (first_long >> SHORT_SHIFT)


@inlined
def _length_of_zero(spec: int) -> int:
    """The length of the code for symbol 0, or 0 if there is none.

    That symbol means "no change" in a DC table, and "end of block" in an AC table.
    """
    symbols = spec + 16
    for length in range(1, 17):
        for _ in range(byte(spec + length - 1)):
            if byte(symbols) == 0:
                return length
            symbols += 1
    return 0


@kernel
def _flat_mcu_bits(frame: Record) -> int:
    """The length of an MCU that repeats the flat colour of the one before."""
    bits = 0
    for block in range(frame.blocks):
        part = component(frame, frame.owner[block])
        bits += _length_of_zero(part.dc) + _length_of_zero(part.ac)
    return bits


@inlined
def _spread(table: int, start: int, stop: int, entry: int) -> None:
    """Fills entries `start` to `stop`.

    It writes up to a vector too much, onto the next entries or the table's slack.
    """
    for at in range(table + 2 * start, table + 2 * stop, 32):
        store(at, splat(entry, _Entries))


@kernel
def _fill_table(spec: int, is_dc: bool, slide: int, table: int) -> None:
    """Writes the GPU's form of a Huffman table.

    Bounds: the header's checks keep the codes within 16 bits.
    """
    bits, at, symbols = 0, 0, spec + 16
    for length in range(1, 17):
        for _ in range(byte(spec + length - 1)):
            symbol = byte(symbols)
            size, zeros = symbol & 15, symbol >> 4
            if size == 0 and zeros != 15 and not is_dc:
                zeros = END_OF_BLOCK
            bits, symbols = bits + (1 << 16 - length), symbols + 1
            stop = max(bits >> SHORT_SHIFT, bits - slide)
            _spread(table, at, stop, length + size | size << 5 | zeros << 9)
            at = stop
    _spread(table, at, (1 << 16) - slide, NO_CODE)


@kernel
def _stage_tables(frame: Record, builder: Record, scan: Record, is_fast: int) -> int:
    """Adds the quantisers and the Huffman tables to the upload, and returns a status."""
    scan.places = reserve(builder, 4 * 64 * frame.components)
    if scan.places == 0:
        return UPLOAD_FULL
    places, scan.codes = pointer(builder.upload + scan.places, int32), scan.places
    for c in range(frame.components):
        part = component(frame, c)
        for k in range(64):
            quant = min(part.quant[k], MOST_NORM + 1)  # a valid file has only zeros above this
            factor = quant * FAST_SCALES[k] + 2048 >> 12 if is_fast else quant
            places[64 * c + k] = ZIGZAG[k] | max(quant, 1) << 6 | factor << 17
        for is_dc in (True, False):
            spec, tables = (part.dc, scan.dc) if is_dc else (part.ac, scan.ac)
            before = component(frame, max(c - 1, 0))
            if c and spec == (before.dc if is_dc else before.ac):
                tables[c] = tables[c - 1]
                continue
            slide = _slide(spec)
            if (1 << 16) - slide > _MOST_ENTRIES:
                return DECLINED
            table = reserve(builder, 2 * ((1 << 16) - slide) + 32)
            if table == 0:
                return UPLOAD_FULL
            _fill_table(spec, is_dc, slide, builder.upload + table)
            tables[c] = table - scan.codes >> 1 << 16 | slide
    return status.OK


@inlined
def _suits_the_gpu(decoding: Record, frame: Record) -> bool:
    size, is_grey = frame.end - frame.scan, frame.components == 1
    if frame.shrink or size > _MOST_SCAN:
        return False
    if is_grey:
        return decoding.channels in (1, 3)
    luma = component(frame, 0)
    plain = frame.blocks == luma.h * luma.v + 2 and luma.h <= 2 and luma.v <= 2
    # libjpeg does not interpolate chroma that is under three samples wide.
    return plain and frame.space == YCC and decoding.channels == 3 and frame.width > 4


@kernel
def _stage_runs(frame: Record, planned: int, count: int, builder: Record, scan: Record) -> int:
    """Adds the `planned` runs and their unstuffed data to the upload, and returns a status."""
    size = _OVERRUN
    for i in range(count):
        size += record(planned, seek_index.RUN, i).stop - record(planned, seek_index.RUN, i).start
    if size > 2 * _MOST_SCAN:
        return DECLINED
    scan.runs, scan.data = reserve(builder, count * _RUN_BYTES), reserve(builder, size)
    if scan.data == 0:
        return UPLOAD_FULL
    at = 0
    for i in range(count):
        given, run = record(planned, seek_index.RUN, i), record(builder.upload + scan.runs, RUN, i)
        unstuff(given.start, given.stop, frame.end, builder.upload + scan.data + at)
        run.bit, run.count = 8 * at + given.bit, given.skip + given.count
        run.mcu = given.row * frame.columns + given.column - given.skip
        at += given.stop - given.start
        run.limit = 8 * at
        for c in range(3):
            run.dc[c] = given.dc[c]
    return status.OK


@inlined
def _has_flat_stretch(frame: Record, pieces: int, count: int, data: int, end: int) -> bool:
    """Whether many pieces in a row hold one flat colour.

    A flat colour repeats one MCU's bits, and there a wrong guess may never synchronise. The GPU
    would then pass through those pieces one after another, while its whole wave waits.
    """
    period, flat = _flat_mcu_bits(frame), 0  # Eight such MCUs take as many bytes as one has bits.
    for i in range(count):
        piece = record(pieces, PIECE, i)
        at, repeats = data + (piece.bit >> 3), piece.head != i
        for probe in (at, at + _PIECE_DATA // 2):
            inside = probe + period + 8 <= end
            repeats = repeats and inside and load(probe, int64) == load(probe + period, int64)
        flat = flat + 1 if repeats else 0
        if flat > _MOST_FLAT_PIECES and period:
            return True
    return False


@kernel
def _stage_pieces(frame: Record, builder: Record, scan: Record) -> int:
    """Adds the whole scan to the upload, cut into pieces, and returns a status.

    It declines a scan with a misplaced marker, and one that the CPU would decode sooner.
    """
    total, size, upload = frame.columns * frame.rows, frame.end - frame.scan, upload_of(builder)
    interval = frame.restart or total
    scan.runs = reserve(builder, (size // _PIECE_DATA + total // interval + 2) * _PIECE_BYTES)
    scan.data = reserve(builder, size + _OVERRUN)
    if scan.data == 0:
        return UPLOAD_FULL
    pieces, data = builder.upload + scan.runs, builder.upload + scan.data
    at, out, count = frame.scan, data, 0
    for mcu in range(0, total, interval):
        head, last = count, min(mcu + interval, total)
        while at + 2 <= frame.end and (count == head or word(at) <= 0xFF00):
            piece = record(pieces, PIECE, count)
            piece.bit, piece.in_file, count = 8 * (out - data), at - frame.scan, count + 1
            at, out = unstuff(at, min(at + _PIECE_DATA, frame.end), frame.end, out)
        limit, upload.scan_size = 8 * (out - data), at - frame.scan
        at = next_marker(at, frame.end)
        marker = EOI if last == total else RST0 + (mcu // interval & 7)
        if at + 2 > frame.end or word(at) != 0xFF00 + marker:
            return DECLINED
        at += 2
        for i in range(head, count):
            piece = record(pieces, PIECE, i)
            piece.limit, piece.head, piece.mcu, piece.last_mcu = limit, head, mcu, last
            # The last seven bits may be padding, which only the count of MCUs tells from data.
            after = record(pieces, PIECE, i + 1).bit
            piece.stop = max(min(after, limit - 7), 1) if i + 1 < count else 0
    if _has_flat_stretch(frame, pieces, count, data, out):
        return DECLINED
    upload.pieces, upload.piece_count, upload.data = scan.runs, count, scan.data
    return status.OK


@kernel
def _add_scan_task(builder: Record, number: int, count: int, scan: Record, found: int) -> None:
    task = add_task(builder, number, count)
    task.target, task.extra = builder.owned[0], found
    copy(address(details(task, SCAN)), address(scan), _SCAN_BYTES)


@inlined
def _add_tasks(decoding: Record, frame: Record, builder: Record, scan: Record, runs: int) -> None:
    """Adds the tasks that decode the window.

    Each has the same level with and without an index, so that all files share launches.
    """
    columns, pieces = scan.right - scan.left, upload_of(builder).piece_count
    blocks, window = columns * (scan.bottom - scan.top) * frame.blocks, decoding.window
    zeroed = 128 * blocks + aligned(pieces * _FOUND_BYTES)
    coefficients = next_memory(builder, max(zeroed, 4 * window[2] * window[3]))  # the pixels, later
    add_task(builder, _CLEAR, zeroed >> 3).target = coefficients
    for i in range(_WALKS + 2):
        if pieces:
            number = _WALK if i < _WALKS else _ADD_UP if i == _WALKS else _CHECK
            _add_scan_task(builder, number, pieces, scan, coefficients + 128 * blocks)
        elif i <= _WALKS:
            builder.level += 1
        else:
            _add_scan_task(builder, _DECODE, runs, scan, 0)
    pixels = builder.pixels
    pixels.address, pixels.channels = coefficients, decoding.channels
    task = add_task(builder, _FAST_IDCT if decoding.fast_idct else _IDCT, blocks)
    task.target = pixels.address = next_memory(builder, 64 * blocks)
    painting = details(add_change(builder, _PAINT, window[2], window[3], 1), PAINTING)
    painting.across, painting.down = frame.h - 1, frame.v - 1
    painting.blocks, painting.columns = frame.blocks, columns
    painting.left = window[0] - 8 * frame.h * scan.left
    painting.top = window[1] - 8 * frame.v * scan.top
    painting.last_x = (frame.width - 1 >> frame.h - 1) - 8 * scan.left
    painting.last_y = (frame.height - 1 >> frame.v - 1) - 8 * scan.top


@entry
def stage_jpeg(decoding_at: int, builder_at: int) -> int:
    """Makes the window the builder's image, or returns DECLINED to have the CPU decode it."""
    decoding, builder = record(decoding_at, DECODING, 0), record(builder_at, UPLOAD_BUILDER, 0)
    frame, scratch, window = record(decoding.header, FRAME, 0), decoding.scratch, decoding.window
    if not _suits_the_gpu(decoding, frame):
        return DECLINED
    scan, area = record(stack_bytes(_SCAN_BYTES), SCAN, 0), record(stack_bytes(32), AREA, 0)
    fill(address(scan), 0, _SCAN_BYTES)
    cover(frame, window[0], window[1], window[2], window[3], area)
    scan.left, scan.top, scan.right, scan.bottom = area.left, area.top, area.right, area.bottom
    scan.luma, scan.blocks, scan.columns = frame.h * frame.v, frame.blocks, frame.columns
    most, upload = seek_index.most_points(frame), upload_of(builder)
    points, index = take(scratch, most * _POINT_BYTES), take(scratch, 8 * most)
    planned = take(scratch, seek_index.most_runs(most, area) * _PLANNED_BYTES)
    if planned == 0:
        return status.NO_ROOM
    upload.file_key, upload.file_size = checksum(decoding.data, decoding.size), decoding.size
    length = fetch_index(decoding.seek_store, upload.file_key, decoding.size, index, 8 * most)
    result, runs = _stage_tables(frame, builder, scan, decoding.fast_idct), 0
    if seek_index.read_index(frame, index, length, points):
        runs = seek_index.plan_runs(frame, points, area, 1, planned)
        result = result or _stage_runs(frame, planned, runs, builder, scan)
    else:
        result = result or _stage_pieces(frame, builder, scan)
    if result == status.OK:
        _add_tasks(decoding, frame, builder, scan, runs)
    return result
