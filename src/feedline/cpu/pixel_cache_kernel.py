"""The kernel of the pixel cache: gives a row's pixels as the leading, repeatable steps leave them.

An entry is filed under checksums of the row's bytes, which are read every time, so it cannot be
stale. It is a description, then the image and the mask as planes, all in pieces.
"""

import numpy as np
from numba import int32, int64, uint8

from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, address, call, copy, pointer, record, stack_bytes
from feedline.jit.scratch import SCRATCH, take
from feedline.ops.masks import TABLE
from feedline.order.random import fold
from feedline.plan.operations import MOST_CHANNELS
from feedline.plan.plan import PLAN
from feedline.runtime.records import CURSOR, FORM, JOB, STORAGE, VIEW_STATE, WORKSPACE
from feedline.runtime.rows import charge, mask_table
from feedline.storage.checksum import checksum
from feedline.storage.keyed_table import STORE
from feedline.storage.spans import SPAN

PIECE_BYTES = 1 << 18  # so that a piece is checked while it is still in the processor's cache

CACHE = np.dtype(
    [
        ("cached_row", "i8"),  # the entry point below; `rows` finds it here
        ("run_rows", "i8"),
        ("store", "i8"),
        ("full", "i8"),
        # What makes the row kernel run the leading steps and hand their result over as planes.
        ("program", "i8"),
        ("writers", "i8", 2 * MOST_CHANNELS),
        ("no_form", FORM),
        ("no_rows", CURSOR),
    ],
    align=True,
)

_ENTRY = np.dtype(
    [("plan", PLAN), ("mask_width", "i8"), ("mask_height", "i8"), ("mask_item", "i8")], align=True
)
_DESCRIPTION, _IMAGE, _MASK = range(3)
_ENTRY_BYTES, _JOB_BYTES, _SPAN_BYTES = _ENTRY.itemsize, JOB.itemsize, SPAN.itemsize
_PLAN_BYTES, _TWO_SPANS = PLAN.itemsize, 2 * SPAN.itemsize


@kernel
def _move(cache: Record, key: int, part: int, at: int, size: int, keeping: bool) -> bool:
    """Keeps or fetches one part of an entry; returns whether every piece was moved."""
    store = record(cache.store, STORE, 0)
    for start in range(0, size, PIECE_BYTES):
        length = min(PIECE_BYTES, size - start)
        arguments = cache.store, fold(key, part), start, at + start, length
        if call(store.keep if keeping else store.fetch, arguments) != (1 if keeping else length):
            return False
    return True


@kernel
def _read(job: Record, workspace: Record, spans: int, held: int) -> int:
    """Reads the row's span, and leaves at `held` one that gives those same bytes from memory."""
    span, in_memory = record(spans, SPAN, workspace.row), record(held, SPAN, 0)
    result = call(job.read_span, (address(span), workspace.context.scratch))
    copy(held, address(span), _SPAN_BYTES)
    in_memory.path = in_memory.unwrap = 0
    in_memory.offset, in_memory.size = span.data, span.length
    return result


@inlined
def _digest(held: int) -> int:
    span = record(held, SPAN, 0)
    return fold(checksum(span.data, span.length), checksum(address(span.shape), 24))


@inlined
def _sizes(about: Record) -> tuple[int, int]:
    plan = about.plan
    image = plan.width * plan.height * plan.channels * plan.item
    return image, about.mask_width * about.mask_height * about.mask_item


@kernel
def _offer(source: Record, at: int, width: int, height: int, channels: int, item: int) -> None:
    decoding, pixels = source.decoding, source.decoding.pixels
    source.ready, decoding.decoder, decoding.width, decoding.height = 1, -1, width, height
    pixels.address, pixels.width, pixels.height = at, width, height
    pixels.channels, pixels.item = channels, item
    pixels.x_stride, pixels.y_stride, pixels.c_stride = item, item * width, item * width * height


@inlined
def _run_leading_steps(job: Record, workspace: Record, cache: Record, held: int) -> int:
    """Has the row kernel do so, in the scratch memory after what is in use."""
    inner, scratch = (
        record(stack_bytes(_JOB_BYTES), JOB, 0),
        record(workspace.context.scratch, SCRATCH, 0),
    )
    copy(address(inner), address(job), _JOB_BYTES)
    inner.images = held - workspace.row * _SPAN_BYTES
    inner.masks = inner.images + _SPAN_BYTES if job.masks else 0
    inner.programs, inner.views, inner.pixel_cache = cache.program, 1, 0
    inner.forms, inner.plain_writers = address(cache.no_form), address(cache.writers)
    used = scratch.used
    scratch.start, scratch.size = scratch.start + used, scratch.size - used
    result = call(cache.run_rows, (address(inner), address(workspace), address(cache.no_rows)))
    scratch.start, scratch.size = scratch.start - used, scratch.size + used
    scratch.used += used
    scratch.wanted = max(scratch.wanted, scratch.used)
    return result


@inlined
def _pack_mask(about: Record, state: Record, out: int) -> None:
    ids = pointer(state.mask, int64)
    if about.mask_item == 1:
        for i in range(about.mask_width * about.mask_height):
            pointer(out, uint8)[i] = ids[i]
    else:
        for i in range(about.mask_width * about.mask_height):
            pointer(out, int32)[i] = ids[i]


@inlined
def _fetch(workspace: Record, cache: Record, about: Record) -> tuple[int, int, int]:
    """A status, and the addresses of the image and of the mask, which are 0 on a miss."""
    key, scratch = workspace.cache_key, record(workspace.context.scratch, SCRATCH, 0)
    if not _move(cache, key, _DESCRIPTION, address(about), _ENTRY_BYTES, False):
        return status.OK, 0, 0
    (image_size, mask_size), used = _sizes(about), scratch.used
    image, mask = take(address(scratch), image_size), take(address(scratch), mask_size)
    if mask == 0:
        return status.NO_ROOM, 0, 0
    found = _move(cache, key, _IMAGE, image, image_size, False)
    if found and _move(cache, key, _MASK, mask, mask_size, False):
        return status.OK, image, mask
    scratch.used = used
    return status.OK, 0, 0


@inlined
def _make(
    job: Record, workspace: Record, cache: Record, about: Record, held: int
) -> tuple[int, int, int]:
    """Works out an entry and keeps it. Returns as `_fetch` does."""
    result, key = _run_leading_steps(job, workspace, cache, held), workspace.cache_key
    if result != status.NEEDS_PYTHON:
        return result, 0, 0
    state = record(workspace.states, VIEW_STATE, 0)
    copy(address(about.plan), address(state.plan), _PLAN_BYTES)
    about.mask_width, about.mask_height = state.mask_width, state.mask_height
    about.mask_item = state.mask_item
    if not job.masks:
        about.mask_width = about.mask_height = about.mask_item = 0
    image_size, mask_size = _sizes(about)
    mask = take(workspace.context.scratch, mask_size)
    if mask == 0:
        return status.NO_ROOM, 0, 0
    _pack_mask(about, state, mask)
    kept = _move(cache, key, _IMAGE, state.image, image_size, True)
    kept = kept and _move(cache, key, _MASK, mask, mask_size, True)
    if not (kept and _move(cache, key, _DESCRIPTION, address(about), _ENTRY_BYTES, True)):
        cache.full = 1
    return status.OK, state.image, mask


@entry
def cached_row(job_at: int, workspace_at: int) -> int:
    """Makes the sources ready, unless the row is missing from a full cache."""
    job, workspace = record(job_at, JOB, 0), record(workspace_at, WORKSPACE, 0)
    cache, held = record(job.pixel_cache, CACHE, 0), stack_bytes(_TWO_SPANS)
    about_at = take(workspace.context.scratch, _ENTRY_BYTES)
    result = _read(job, workspace, job.images, held) if about_at else status.NO_ROOM
    if job.masks and not result:
        result = _read(job, workspace, job.masks, held + _SPAN_BYTES)
        workspace.context.is_mask = result != status.OK
    if result:
        return result
    key, table = _digest(held), mask_table(job, workspace)
    if job.masks:
        key = fold(
            fold(key, _digest(held + _SPAN_BYTES)), record(table, TABLE, 0).digest if table else 0
        )
    if key != workspace.cache_key:  # if Pillow has decoded this row, its file has changed since
        workspace.cache_key, workspace.image.given.address, workspace.mask.given.address = key, 0, 0
    about = record(about_at, _ENTRY, 0)
    result, image, mask = _fetch(workspace, cache, about)
    charge(workspace, STORAGE)
    if not (result or image or cache.full):
        result, image, mask = _make(job, workspace, cache, about, held)
    if image:
        plan, workspace.cached = about.plan, about_at
        _offer(workspace.image, image, plan.width, plan.height, plan.channels, plan.item)
        _offer(workspace.mask, mask, about.mask_width, about.mask_height, 1, about.mask_item)
    return result
