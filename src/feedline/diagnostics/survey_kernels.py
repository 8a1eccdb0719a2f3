"""The kernels that take note of each sample, in place of writing it into a batch."""

import numpy as np
from numba import float32, float64, int16, int32, int64, uint8

from feedline.codecs.decoding import JPEG_PROGRESSIVE
from feedline.codecs.pixels import PIXELS, PIXELS_BYTES
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.libc import nanoseconds
from feedline.jit.memory import (
    Record,
    address,
    call,
    load,
    pointer,
    prefetch,
    record,
    stack_bytes,
    store,
)
from feedline.jit.target import WIDTH
from feedline.jit.vector import Vec, convert, lane, pair_products, splat, view, where_less
from feedline.ops.common import LANES, assign, by_rows, run_operations, swap_axes
from feedline.ops.levels import COUNT, Floats, lane_numbers
from feedline.ops.masks import count_ids
from feedline.runtime.decoding import decode_source
from feedline.runtime.planning import charge, claim_row, decode_target, plan_row, span_of
from feedline.runtime.records import DECODING, JOB, WORKSPACE, plan_of, source_of
from feedline.storage.checksum import checksum

# What is noted of one sample. Sizes are as stored, and a decoder is a slot of `codecs.decoding`.
NOTE = np.dtype(
    [
        ("checksum", "i8"),
        ("bytes", "i8"),
        ("width", "i4"),
        ("height", "i4"),
        ("target_scale", "i4"),  # 0 without a target
        ("orientation", "i1"),
        ("decoder", "i1"),  # -1 where none of ours was used
        ("is_flat", "?"),  # whether it is no JPEG and has one colour, leaving alpha aside
    ],
    align=True,
)

SUMS_LANES = WIDTH // 4
SURVEY = np.dtype(
    [
        ("notes", "i8"),  # the address of a NOTE for each row
        ("mask_counts", "i8"),  # an int64 for each of `masks.WIDE_IDS`
        ("add_pixels", "i8"),  # the address of that kernel, or 0; it adds to the next two
        ("sums", "i8"),  # int64 [channels, 2, SUMS_LANES]: of the values, and of their squares
        ("planes", "i8"),  # uint16 [channels, height, `padded(width)`] of the plan's result; or 0
        # The same for deep images, in float64 and from 0 to 255. The sums have no lanes.
        ("deep_sums", "i8"),
        ("deep_planes", "i8"),
    ],
    align=True,
)

_Bytes, _Shorts, _Ints = Vec(uint8, WIDTH), Vec(int16, WIDTH // 2), Vec(int32, SUMS_LANES)
_Totals, _Row, _RowSums = Vec(int64, SUMS_LANES), Vec(uint8, LANES), Vec(int16, LANES)
_Doubles = Vec(float64, COUNT)
_PLACES = np.arange(WIDTH, dtype=np.uint8)
_MOST_VECTORS = 8192  # whose squares an int32 lane can add up
_LINES_AHEAD = (
    8  # adding up is quicker than memory, and lines are too short for the hardware's hints
)
_FLAT_LEVELS = 4  # Lossy compression moves a flat colour by up to this much.
_NO_ID = -(1 << 40)


@inlined
def padded(width: int) -> int:
    return width + LANES - 1 & -LANES


@inlined
def _with_vector(sums: tuple[Vec, Vec, Vec], values: Vec) -> tuple[Vec, Vec, Vec]:
    """Adds to the sums of the values, of the even ones' squares and of the odd ones'."""
    even, odd = view(values, _Shorts) & 0xFF, view(values, _Shorts) >> 8 & 0xFF
    return (
        sums[0] + pair_products(even + odd, splat(1, _Shorts)),
        sums[1] + pair_products(even, even),
        sums[2] + pair_products(odd, odd),
    )


@inlined
def _add_lines(first: int, step: int, lines: int, count: int, sums: int) -> None:
    """The first `count` values of each line, which are at most `_MOST_VECTORS` in all."""
    zeros, last = splat(0, _Ints), count - 1 & -WIDTH
    kept = where_less(load(address(_PLACES), _Bytes), count - last, 0xFF, 0)
    one = other = zeros, zeros, zeros  # they take turns, since a sum waits for the one before
    for y in range(lines):
        line, ahead = first + y * step, first + (y + _LINES_AHEAD) * step
        prefetch(ahead + last)
        for x in range(0, last, WIDTH):
            prefetch(ahead + x)
            one, other = other, _with_vector(one, load(line + x, _Bytes))
        one, other = other, _with_vector(one, load(line + last, _Bytes) & kept)
    plain, squares = one[0] + other[0], one[1] + one[2] + other[1] + other[2]
    store(sums, load(sums, _Totals) + convert(plain, _Totals))
    store(sums + 8 * SUMS_LANES, load(sums + 8 * SUMS_LANES, _Totals) + convert(squares, _Totals))


@inlined
def _add_channel(pixels: Record, c: int, sums: int) -> None:
    for x in range(0, pixels.width, _MOST_VECTORS * WIDTH):
        count = min(pixels.width - x, _MOST_VECTORS * WIDTH)
        lines = _MOST_VECTORS // ((count + WIDTH - 1) // WIDTH)
        for y in range(0, pixels.height, lines):
            first = pixels.address + c * pixels.c_stride + y * pixels.y_stride + x
            _add_lines(first, pixels.y_stride, min(lines, pixels.height - y), count, sums)


@inlined
def _add_plane(pixels: Record, c: int, planes: int) -> None:
    width = padded(pixels.width)
    for y in range(pixels.height):
        line = pixels.address + c * pixels.c_stride + y * pixels.y_stride
        sums = planes + 2 * (c * pixels.height + y) * width
        for x in range(0, width, LANES):
            prefetch(sums + 2 * (x + _LINES_AHEAD * width))
            values = convert(load(line + x, _Row), _RowSums)
            store(sums + 2 * x, load(sums + 2 * x, _RowSums) + values)


@inlined
def _add_deep_channel(pixels: Record, c: int, sums: int) -> None:
    plain = squares = splat(0, _Doubles)
    for y in range(pixels.height):
        line = pixels.address + c * pixels.c_stride + y * pixels.y_stride
        for x in range(0, pixels.width, COUNT):
            kept = where_less(lane_numbers(), pixels.width - x, load(line + 4 * x, Floats), 0)
            values = convert(kept, _Doubles)
            plain, squares = plain + values, squares + values * values
    for i in range(COUNT):
        pointer(sums, float64)[0] += lane(plain, i)
        pointer(sums, float64)[1] += lane(squares, i)


@inlined
def _add_deep_plane(pixels: Record, c: int, planes: int) -> None:
    for y in range(pixels.height):
        line = pointer(pixels.address + c * pixels.c_stride + y * pixels.y_stride, float32)
        sums = pointer(planes + 8 * (c * pixels.height + y) * pixels.width, float64)
        for x in range(pixels.width):
            sums[x] += line[x]


@entry
def add_pixels(survey_at: int, workspace_at: int) -> int:
    """Adds nothing unless it succeeds, since a row that fails here is run again."""
    survey, workspace = record(survey_at, SURVEY, 0), record(workspace_at, WORKSPACE, 0)
    whole, plan = source_of(workspace, 0).decoding.pixels, plan_of(workspace, 0)
    small, context = record(stack_bytes(PIXELS_BYTES), PIXELS, 0), workspace.context
    assign(small, whole)
    if abs(whole.y_stride) == 1:  # a JPEG comes by columns, which add up as well as rows do
        swap_axes(whole)
    result = by_rows(whole, context)
    if survey.planes:
        result = result or run_operations(plan, plan.count, small, context, 0)
        result = result or by_rows(small, context)
    if result:
        return result
    for c in range(whole.channels):
        if whole.item == 4:
            _add_deep_channel(whole, c, survey.deep_sums + 16 * c)
            if survey.planes:
                _add_deep_plane(small, c, survey.deep_planes)
            continue
        _add_channel(whole, c, survey.sums + 16 * SUMS_LANES * c)
        if survey.planes:
            _add_plane(small, c, survey.planes)
    return status.OK


@inlined
def _is_flat(pixels: Record) -> bool:
    """Takes uint8. For most images it returns within the first row."""
    for y in range(pixels.height):
        for c in range(min(pixels.channels, 3)):
            plane = pixels.address + c * pixels.c_stride
            first, line = int64(load(plane, uint8)), plane + y * pixels.y_stride
            for x in range(pixels.width):
                if abs(int64(load(line + x * pixels.x_stride, uint8)) - first) > _FLAT_LEVELS:
                    return False
    return True


@inlined
def _survey_row(job: Record, workspace: Record, survey: Record) -> int:
    result, orientation, window = plan_row(job, workspace)
    note, span = record(survey.notes, NOTE, workspace.row), span_of(job, workspace, 0)
    # This is done at the first sight of the bytes, since a row back from Pillow is not read again.
    if result in (status.OK, status.NEEDS_PILLOW) and not note.bytes:
        note.checksum, note.bytes = checksum(span.data, span.length), span.length
    if result:
        return result
    # A decoder checks a whole file whatever the window, so one pixel is enough to find damage.
    image = source_of(workspace, 0)
    may_have_alpha = image.given.address != 0 or image.decoding.decoder > JPEG_PROGRESSIVE
    is_whole = may_have_alpha or survey.add_pixels != 0
    result = decode_source(image, orientation, window if is_whole else (0, 0, 1, 1))
    if job.target_layer:
        result = result or decode_target(job, workspace, (0, 0, 1, 1))
    mask, decoding = source_of(workspace, 1).decoding.pixels, image.decoding
    if survey.mask_counts:
        result = result or by_rows(mask, workspace.context)
    if survey.add_pixels:
        result = result or call(survey.add_pixels, (address(survey), address(workspace)))
    if result:
        return result
    if survey.mask_counts:
        count_ids(mask, survey.mask_counts, _NO_ID)
    note.width, note.height = decoding.width, decoding.height
    note.orientation = decoding.orientation
    note.target_scale = plan_of(workspace, 0).target_scale if job.target_layer else 0
    note.is_flat = may_have_alpha and decoding.pixels.item == 1 and _is_flat(decoding.pixels)
    note.decoder = -1 if image.given.address else decoding.decoder
    return status.OK


@entry
def survey_rows(survey_at: int, job_at: int, workspace_at: int, cursor_at: int) -> int:
    """Runs the row in hand and then the cursor's. A row whose status is not OK stays in hand."""
    job, workspace = record(job_at, JOB, 0), record(workspace_at, WORKSPACE, 0)
    workspace.clock = nanoseconds()
    while claim_row(job, workspace, cursor_at):
        result = _survey_row(job, workspace, record(survey_at, SURVEY, 0))
        charge(workspace, DECODING)
        if result:
            return result
        workspace.row = -1
    return status.OK
