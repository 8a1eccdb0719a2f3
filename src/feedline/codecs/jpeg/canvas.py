"""Where decoded blocks go: through an IDCT into tiles, and from there into the window's pixels.

A tile is 8 x 8 samples, column after column. Each component has a ring of tile rows, so a large
window is drawn and painted band by band, in memory that does not grow with its height. The IDCTs
and the painters are entry points of their own, so that only those in use are compiled.
"""

import numpy as np

from feedline.codecs import decoding as slots
from feedline.codecs.jpeg.frame import AREA, GREY, YCC, component, cover
from feedline.jit import status
from feedline.jit.bits import trailing_zeros
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, fill, record
from feedline.jit.scratch import take
from feedline.jit.table import dispatch
from feedline.jit.target import WIDTH

RING_ROWS = 64  # of tiles
BAND = 448  # rows of pixels; with the MCUs that they touch they fit the ring
RING_COLUMNS = 16  # gathered columns that a component keeps while it is painted

# One component of the MCUs that the window needs.
PLANE = np.dtype(
    [
        ("factors", "i2", 64),  # quantisers, as its IDCT wants them
        ("quant", "i8"),  # the address of the component's quantisers
        ("size", "i8"),  # a block becomes this many samples across and down
        ("h", "i8"),
        ("v", "i8"),
        ("idct", "i8"),  # its slot in the table of decoders
        ("tiles", "i8"),
        ("pitch", "i8"),  # bytes from one row of tiles to the next
        ("left", "i8"),  # the first tile's first sample, in the whole component
        ("top", "i8"),
        ("width", "i8"),  # samples in the whole component
        ("height", "i8"),
        ("across", "i8"),  # a sample covers 2**across by 2**down pixels
        ("down", "i8"),
        ("smooth", "i8"),  # whether upsampling interpolates
        ("ring", "i8"),  # the gathered columns, then one upsampled column
        ("ring_pitch", "i8"),
        ("gathered", "i8"),  # the first column that is not gathered yet
        ("first_row", "i8"),  # the gathered columns hold these rows of tiles, counted from `top`
        ("end_row", "i8"),
        ("unused", "i8", 5),  # so that every plane is aligned
    ],
    align=True,
)

CANVAS = np.dtype(
    [
        ("planes", PLANE, 4),
        ("area", AREA),
        ("band", AREA),  # the MCUs to draw before painting; empty when all is painted
        ("top", "i8"),  # the band's rows of pixels
        ("height", "i8"),
        ("decoder_table", "i8"),
        ("painter", "i8"),  # its slot in the table of decoders
        ("stride", "i8"),  # bytes from one MCU's coefficients to the next; set by the decoder
        ("offset", "i8", 8),  # of each block in its MCU; also set by the decoder
    ],
    align=True,
)
CANVAS_BYTES = CANVAS.itemsize


@inlined
def plane_of(canvas: Record, index: int) -> Record:
    return record(address(canvas), PLANE, index)


@kernel
def _set_plane(frame: Record, c: int, canvas: Record, scratch: int) -> None:
    """Lays out one component, and takes memory for its tiles and columns."""
    part = component(frame, c)
    plane = plane_of(canvas, c)
    area = canvas.area
    across = trailing_zeros(frame.h) - trailing_zeros(part.h)
    down = trailing_zeros(frame.v) - trailing_zeros(part.v)
    # libjpeg shrinks subsampled components less, where that saves upsampling them.
    saved = min(across, down, frame.shrink)
    shrink = frame.shrink - saved
    plane.width = (frame.width - 1 >> across + shrink) + 1
    plane.height = (frame.height - 1 >> down + shrink) + 1
    across, down, size = across - saved, down - saved, 8 >> shrink
    plane.across, plane.down, plane.size, plane.h, plane.v = across, down, size, part.h, part.v
    plane.smooth = (across | down == 1) & (frame.shrink < 3) & ((across == 0) | (plane.width > 2))
    plane.left, plane.top = size * part.h * area.left, size * part.v * area.top
    plane.quant = address(part.quant)
    # Odd numbers of cache lines, so that rows and columns do not compete for a cache set.
    plane.pitch = 64 * (size * part.h * (area.right - area.left) + 7 >> 3 | 1)
    rows = min(part.v * (area.bottom - area.top) + 7, RING_ROWS)  # `_gather` reads eights
    plane.ring_pitch = 64 * ((rows >> 3) + 3 | 1)
    plane.tiles = take(scratch, plane.pitch * rows)
    plane.ring = take(scratch, plane.ring_pitch * (RING_COLUMNS + 4))


@kernel
def _next_band(decoding: Record, frame: Record, canvas: Record) -> None:
    window = decoding.window
    top = canvas.top + canvas.height
    canvas.top, canvas.height = top, min(window[1] + window[3] - top, BAND)
    cover(frame, window[0], top, window[2], canvas.height, canvas.band)
    if canvas.height == 0:
        canvas.band.bottom = 0


@kernel
def prepare(decoding: Record, frame: Record, canvas: Record) -> int:
    """Takes memory for the tiles and for the window's pixels; returns a status."""
    window, pixels = decoding.window, decoding.pixels
    cover(frame, window[0], window[1], window[2], window[3], canvas.area)
    canvas.top, canvas.height, canvas.decoder_table = window[1], 0, decoding.decoder_table
    _next_band(decoding, frame, canvas)
    is_plain = (
        decoding.channels == 3
        if frame.space == YCC
        else frame.space == GREY and decoding.channels < 4
    )
    canvas.painter = slots.JPEG_PAINT if is_plain else slots.JPEG_PAINT_ANY
    result = dispatch(canvas.decoder_table, canvas.painter, (0, 0))
    for c in range(frame.components):
        _set_plane(frame, c, canvas, decoding.scratch)
        plane = plane_of(canvas, c)
        plane.idct = slots.JPEG_FAST_IDCT if decoding.fast_idct else slots.JPEG_IDCT
        if plane.size < 8:
            plane.idct = slots.JPEG_REDUCED_IDCT
        result |= dispatch(canvas.decoder_table, plane.idct, (address(plane), 0, 0, 0, 0, 0))
    pixels.width, pixels.height = window[2], window[3]
    pixels.channels = decoding.channels
    pixels.item = 1
    pixels.y_stride = 1
    column = pixels.height + WIDTH - 1 & -WIDTH
    pixels.c_stride = 0 if is_plain and frame.space == GREY else column
    pixels.x_stride = column + (pixels.channels - 1) * pixels.c_stride
    pixels.address = take(decoding.scratch, pixels.x_stride * pixels.width)
    return result if pixels.address else status.NO_ROOM


@kernel
def draw(frame: Record, canvas: Record, at: int, row: int, column: int, count: int) -> None:
    """Draws those of `count` MCUs in one row that the window needs, and leaves all of them zero."""
    area, stride = canvas.area, canvas.stride
    first = max(column, area.left)
    last = min(column + count, area.right)
    if not area.top <= row < area.bottom or first >= last:
        first = last = column
    kept = at + (first - column) * stride
    block = 0
    for c in range(frame.components if first < last else 0):
        plane = plane_of(canvas, c)
        for i in range(plane.h * plane.v):
            x = (first - area.left) * plane.h + (i & plane.h - 1)
            y = (row - area.top) * plane.v + (i >> trailing_zeros(plane.h))
            source, block = kept + canvas.offset[block], block + 1
            dispatch(
                canvas.decoder_table,
                plane.idct,
                (address(plane), source, stride, last - first, x, y),
            )
    fill(at, 0, kept - at)
    fill(at + (last - column) * stride, 0, (column + count - last) * stride)


@kernel
def paint_to(decoding: Record, frame: Record, canvas: Record, rows: int) -> None:
    """Paints the bands that lie within the first `rows` rows of MCUs.

    It must be called at least at the end of each band.
    """
    while 0 < canvas.band.bottom <= rows:
        dispatch(canvas.decoder_table, canvas.painter, (address(decoding), address(canvas)))
        _next_band(decoding, frame, canvas)
