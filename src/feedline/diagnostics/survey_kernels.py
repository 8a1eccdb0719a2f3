"""The kernels that take note of each sample, in place of writing it into a batch."""

import numpy as np
from numba import int16, int32, int64, uint8, uint32

from feedline.codecs.checksum import checksum
from feedline.codecs.pixels import PIXELS
from feedline.cpu.images import LANES, assign, by_rows, run_operations, swap_axes
from feedline.cpu.masks import count_ids
from feedline.cpu.records import JOB, VIEW_STATE, WORKER
from feedline.cpu.rows import claim_row, plan_row
from feedline.cpu.source import decode_source
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, call, load, record, stack_bytes, store
from feedline.jit.vector import Vec, convert, pair_products, splat, where_less
from feedline.storage.spans import SPAN

# What is noted of one sample. Sizes are as stored, and a decoder is a slot of `codecs.decoding`.
NOTE = np.dtype(
    [
        ("checksum", "i8"),
        ("bytes", "i8"),
        ("width", "i4"),
        ("height", "i4"),
        ("orientation", "i1"),
        ("decoder", "i1"),  # -1 where none of ours was used
    ],
    align=True,
)

SUMS_LANES = LANES // 2
SURVEY = np.dtype(
    [
        ("notes", "i8"),  # the address of a NOTE for each row
        ("plans_only", "i8"),  # hand each row over as soon as it is planned
        ("mask_counts", "i8"),  # an int64 for each of `masks.WIDE_IDS`
        ("add_pixels", "i8"),  # the address of that kernel, or 0; it adds to the next two
        ("sums", "i8"),  # int64 [channels, 2, SUMS_LANES]: of the values, and of their squares
        ("planes", "i8"),  # uint32 [channels, height, width] of what the plan leaves; or 0
    ],
    align=True,
)

_Bytes, _Shorts, _Ints = Vec(uint8, LANES), Vec(int16, LANES), Vec(int32, LANES)
_Pairs, _Totals = Vec(int32, SUMS_LANES), Vec(int64, SUMS_LANES)
_PLACES = np.arange(LANES, dtype=np.int16)
_STRETCH = 8192 * LANES  # values whose squares an int32 lane can add up
_PIXELS_BYTES = PIXELS.itemsize
_NO_ID = -(1 << 40)


@inlined
def _add_line(line: int, count: int, sums: int) -> None:
    plain = squares = splat(0, _Pairs)
    places, ones, zeros = load(address(_PLACES), _Shorts), splat(1, _Shorts), splat(0, _Shorts)
    for x in range(0, count, LANES):
        values = convert(load(line + x, _Bytes), _Shorts)
        if count - x < LANES:
            values = where_less(places, splat(count - x, _Shorts), values, zeros)
        plain = plain + pair_products(values, ones)
        squares = squares + pair_products(values, values)
    store(sums, load(sums, _Totals) + convert(plain, _Totals))
    store(sums + 8 * SUMS_LANES, load(sums + 8 * SUMS_LANES, _Totals) + convert(squares, _Totals))


@inlined
def _add_row(line: int, count: int, totals: int) -> None:
    whole = count & -LANES
    for x in range(0, whole, LANES):
        store(totals + 4 * x, load(totals + 4 * x, _Ints) + convert(load(line + x, _Bytes), _Ints))
    for x in range(whole, count):
        store(totals + 4 * x, uint32(load(totals + 4 * x, uint32) + load(line + x, uint8)))


@entry
def add_pixels(survey_at: int, worker_at: int) -> int:
    """Adds nothing unless it succeeds, since a row that fails here is run again."""
    survey, worker = record(survey_at, SURVEY, 0), record(worker_at, WORKER, 0)
    whole, plan = worker.image.decoding.pixels, record(worker.states, VIEW_STATE, 0).plan
    small, context = record(stack_bytes(_PIXELS_BYTES), PIXELS, 0), worker.context
    assign(small, whole)
    if abs(whole.y_step) == 1:  # a JPEG comes by columns, which add up as well as rows do
        swap_axes(whole)
    result = by_rows(whole, context)
    if survey.planes:
        result = result or run_operations(plan, plan.count, small, context, 0)
        result = result or by_rows(small, context)
    if result:
        return result
    width = small.width
    for c in range(whole.channels):
        sums = survey.sums + 16 * SUMS_LANES * c
        for y in range(whole.height):
            line = whole.address + c * whole.c_step + y * whole.y_step
            for x in range(0, whole.width, _STRETCH):
                _add_line(line + x, min(whole.width - x, _STRETCH), sums)
        for y in range(small.height if survey.planes else 0):
            line = small.address + c * small.c_step + y * small.y_step
            _add_row(line, width, survey.planes + 4 * (c * small.height + y) * width)
    return status.OK


@inlined
def _survey_row(job: Record, worker: Record, survey: Record) -> int:
    result, orientation, window = plan_row(job, worker)
    note, span = record(survey.notes, NOTE, worker.row), record(job.images, SPAN, worker.row)
    # At the first sight of the bytes: a row that comes back from Pillow is not read again.
    if result in (status.OK, status.FOREIGN) and not note.bytes:
        note.checksum, note.bytes = checksum(span.data, span.length), span.length
    if result or survey.plans_only:
        return result or status.HANDED_OVER
    # A decoder checks a whole file whatever the window, so one pixel is enough to find damage.
    result = decode_source(worker.image, orientation, window if survey.add_pixels else (0, 0, 1, 1))
    mask, decoding = worker.mask.decoding.pixels, worker.image.decoding
    if job.masks:
        result = result or by_rows(mask, worker.context)
    if survey.add_pixels:
        result = result or call(survey.add_pixels, (address(survey), address(worker)))
    if result:
        return result
    if job.masks:
        count_ids(mask, survey.mask_counts, _NO_ID)
    note.width, note.height = decoding.width, decoding.height
    note.orientation = decoding.orientation
    note.decoder = -1 if worker.image.given.address else decoding.decoder
    return status.OK


@entry
def survey_rows(survey_at: int, job_at: int, worker_at: int, cursor_at: int) -> int:
    """As `rows.run_rows`."""
    job, worker = record(job_at, JOB, 0), record(worker_at, WORKER, 0)
    while claim_row(job, worker, cursor_at):
        result = _survey_row(job, worker, record(survey_at, SURVEY, 0))
        if result:
            return result
        worker.row = -1
    return status.OK
