"""Resizing uint8 in OpenCV's arithmetic, which `plan/operations.py` defines.

The pass across keeps 15 bits of each value, which is too much to hold for a whole image in the
processor's cache. So it works on one band of rows at a time, and the pass down follows it.
"""

from numba import int16, int32, int64, uint8

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import load, pointer, prefetch, record, store
from feedline.jit.scratch import take
from feedline.jit.target import WIDTH
from feedline.jit.vector import (
    Vec,
    Vectors,
    byte_pair_products,
    convert,
    interleave8,
    pack_bytes,
    shuffle,
    splat,
    view,
    zip_high,
    zip_low,
)
from feedline.ops.common import (
    CONTEXT,
    by_columns,
    distinct_channels,
    narrow_to_reach,
    pitch_for,
    renew,
)
from feedline.ops.resample import make_taps
from feedline.plan.opencv_weights import BYTE_WEIGHTS, TAP_PITCH
from feedline.plan.operations import WINDOWED

_BAND = WIDTH  # rows of the input; one vector holds a column of them
_GROUPS = WIDTH // 16  # the processor shuffles within each 16 bytes
_TAP_BYTES = 4 * TAP_PITCH
_Bytes, _Shorts, _Ints = Vec(uint8, WIDTH), Vec(int16, WIDTH // 2), Vec(int32, WIDTH // 4)
_Products, _Words = Vec(int32, WIDTH // 2), Vec(int64, WIDTH // 8)
_first_group = shuffle(lambda count, size: (0, 1))
_rotate_groups = shuffle(lambda count, size: [(i + 2) % count for i in range(count)])
_undo_packing = shuffle(lambda count, size: [*range(0, count, 2), *range(1, count, 2)])


@inlined
def _prepare_across(taps: int, count: int, left: int, x_stride: int, columns: int) -> None:
    """Gives each output two int64 offsets, and its weights as two int32s of int8 pairs.

    A weight has 12 bits, so it is split into its low 5 bits and the rest. The last output is
    repeated, to make a whole number of eights.
    """
    for x in range(count + 7 & -8):
        row, at = pointer(taps + min(x, count - 1) * _TAP_BYTES, int32), columns + 24 * x
        first, second = row[BYTE_WEIGHTS], row[BYTE_WEIGHTS + 1]
        store(at, (row[0] - left) * x_stride)
        store(at + 8, (row[0] + row[1] - 1 - left) * x_stride)
        store(at + 16, int32((first >> 5 | second >> 5 << 8) * 0x10001))
        store(at + 20, int32((first & 31 | (second & 31) << 8) * 0x10001))


@inlined
def _weighed(pairs: Vec, high: Vec, low: Vec) -> Vec:
    return (byte_pair_products(pairs, high) << 1) + (byte_pair_products(pairs, low) >> 4)


@inlined
def _column(band: int, at: int) -> tuple[Vec, Vec]:
    """One output's column of the band: the first eight of each 16 rows, and the other eight."""
    first, second = band + load(at, int64), band + load(at + 8, int64)
    prefetch(second + 2 * _BAND)
    a, b = load(first, _Bytes), load(second, _Bytes)
    high = view(splat(load(at + 16, int32), _Ints), _Bytes)
    low = view(splat(load(at + 20, int32), _Ints), _Bytes)
    return _weighed(zip_low(a, b), high, low), _weighed(zip_high(a, b), high, low)


@inlined
def _store_as_rows(columns: Vectors, out: int, pitch: int) -> None:
    rows = interleave8(interleave8(interleave8(columns)))
    for y in range(8):
        words = view(rows[y], _Words)
        for group in range(_GROUPS):
            store(out + (16 * group + y) * pitch, _first_group(words, words))
            words = _rotate_groups(words, words)


@kernel
def _across(band: int, columns: int, width: int, rows: int, pitch: int) -> None:
    """Resizes a band whose columns are contiguous, into rows of int16.

    Bounds: reads a vector from each column, which may pass its end; writes whole eights.
    """
    for x in range(0, width, 8):
        at = columns + 24 * x
        a, b, c = _column(band, at), _column(band, at + 24), _column(band, at + 48)
        d, e, f = _column(band, at + 72), _column(band, at + 96), _column(band, at + 120)
        g, h, out = _column(band, at + 144), _column(band, at + 168), rows + 2 * x
        _store_as_rows((a[0], b[0], c[0], d[0], e[0], f[0], g[0], h[0]), out, pitch)
        _store_as_rows((a[1], b[1], c[1], d[1], e[1], f[1], g[1], h[1]), out + 8 * pitch, pitch)


@inlined
def _high_product(at: int, weight: Vec) -> Vec:
    return convert(
        convert(load(at, _Shorts), _Products) * convert(weight, _Products) >> 16, _Shorts
    )


@inlined
def _down(first: int, second: int, weights: tuple[int, int], out: int, width: int) -> None:
    upper, lower = splat(weights[0], _Shorts), splat(weights[1], _Shorts)
    for x in range(0, width, WIDTH):
        a, b = first + 2 * x, second + 2 * x
        front = _high_product(a, upper) + _high_product(b, lower) + 2 >> 2
        back = _high_product(a + WIDTH, upper) + _high_product(b + WIDTH, lower) + 2 >> 2
        words = view(pack_bytes(front, back), _Words)
        store(out + x, _undo_packing(words, words))


@entry
def resample(operation_at: int, pixels_at: int, context_at: int) -> int:
    operation, pixels = record(operation_at, WINDOWED, 0), record(pixels_at, PIXELS, 0)
    context = record(context_at, CONTEXT, 0)
    width, height = operation.width, operation.height
    left, top = narrow_to_reach(pixels, operation)
    first_result, x_taps, _ = make_taps(operation.x, operation.filter, context)
    second_result, y_taps, _ = make_taps(operation.y, operation.filter, context)
    result = first_result or second_result or by_columns(pixels, context)
    if result:
        return result
    source, x_stride, c_stride = pixels.address, pixels.x_stride, pixels.c_stride
    pitch = pitch_for(width + WIDTH, 2)
    columns, rows = take(context.scratch, 24 * (width + 7)), take(context.scratch, _BAND * pitch)
    if renew(pixels, context, width, height, 1):
        return status.NO_ROOM
    pixels.c_stride = pixels.c_stride if c_stride else 0
    _prepare_across(x_taps, width, left, x_stride, columns)
    backwards = operation.y.mirrored != operation.y.reversed
    for c in range(distinct_channels(pixels)):
        band = -_BAND  # its first row
        for i in range(height):
            y = height - 1 - i if backwards else i  # so that the input is read from the top
            taps = pointer(y_taps + y * _TAP_BYTES, int32)
            first, last = taps[0] - top, taps[0] + taps[1] - 1 - top
            if first < band or last >= band + _BAND:
                band = first
                _across(source + c * c_stride + band, columns, width, rows, pitch)
            weights = taps[BYTE_WEIGHTS], taps[BYTE_WEIGHTS + 1]
            out = pixels.address + c * pixels.c_stride + y * pixels.y_stride
            _down(rows + (first - band) * pitch, rows + (last - band) * pitch, weights, out, width)
    return status.OK
