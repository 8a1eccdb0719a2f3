"""The kernel of the pixel cache: it gives a row as the leading, repeatable steps leave it.

An entry is filed under checksums of the row's bytes, so it cannot be stale. A *note* ties that key
to the stamps of the row's files, which then need not be read again while those stay the same.

An entry's parts are a description and each layer's planes. On disk the planes are kept in pieces,
which are copied out and checked at every use. In memory they are used where they lie.
"""

import numpy as np
from numba import int64

from feedline.codecs.pixels import PIXELS, PIXELS_BYTES
from feedline.datasets.schema import MOST_LAYERS
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, address, call, copy, fill, load, record
from feedline.jit.scratch import SCRATCH, SLACK, take
from feedline.ops.common import assign, run_operations
from feedline.ops.masks import TABLE
from feedline.ops.write import copy_planes
from feedline.order.random import fold
from feedline.plan.plan import PLAN
from feedline.plan.program import PROGRAM
from feedline.runtime.decoding import decode_source
from feedline.runtime.planning import (
    charge,
    decode_target,
    mask_table,
    open_row,
    plan_view,
    read_row,
    span_of,
    window_of,
)
from feedline.runtime.records import (
    AUGMENTING,
    DECODING,
    JOB,
    STORAGE,
    WORKSPACE,
    holds_ids,
    plan_for_layer,
    source_of,
)
from feedline.storage.checksum import checksum
from feedline.storage.keyed_table import STORE, reserve
from feedline.storage.stamps import TRUST, hold, release, stamp_of

PIECE_BYTES = 1 << 18  # A piece is then checked while it is still in the processor's cache.

CACHE = np.dtype(
    [
        ("cached_row", "i8"),  # the entry point below, which `plan_row` finds here
        ("store", "i8"),
        ("in_memory", "i8"),
        ("full", "i8"),
        ("trust", "i8"),
        ("notes", "i8"),  # A sample's NOTE is found by its index, modulo their number.
        ("note_count", "i8"),
        ("program", PROGRAM),  # the leading steps
    ],
    align=True,
)

# `seal` is made of the stamps and the key, so a note that two threads write at once is ignored.
NOTE = np.dtype([("seal", "i8"), ("key", "i8")], align=True)

_DESCRIPTION = np.dtype([("plan", PLAN), ("layers", "u1", MOST_LAYERS * PIXELS_BYTES)], align=True)
_DESCRIPTION_BYTES, _DESCRIPTION_PART = _DESCRIPTION.itemsize, MOST_LAYERS


@kernel
def _move(cache: Record, key: int, part: int, at: int, size: int, keeping: bool) -> bool:
    """Keeps or fetches one part of an entry. Returns whether every piece was moved."""
    store = record(cache.store, STORE, 0)
    for start in range(0, size, PIECE_BYTES):
        length = min(PIECE_BYTES, size - start)
        arguments = cache.store, fold(key, part), start, at + start, length
        if call(store.keep if keeping else store.fetch, arguments) != (1 if keeping else length):
            return False
    return True


@inlined
def _key_of_row(job: Record, workspace: Record) -> int:
    key = 0
    for layer in range(job.layers):
        span, table = span_of(job, workspace, layer), mask_table(job, workspace, layer)
        key = fold(fold(key, checksum(span.data, span.length)), checksum(address(span.shape), 24))
        key = fold(key, record(table, TABLE, 0).digest if table else 0)
    return key


@kernel
def _stamp_of_row(job: Record, workspace: Record, cache: Record) -> int:
    """A number that changes whenever the row's key could, or 0 if there is none."""
    stamp = load(job.indices + 8 * workspace.row, int64)
    for layer in range(job.layers):
        span, table = span_of(job, workspace, layer), mask_table(job, workspace, layer)
        of_file = stamp_of(record(cache.trust, TRUST, 0), span)
        if of_file == 0:
            return 0
        stamp = fold(fold(fold(stamp, of_file), span.offset), span.size)
        stamp = fold(stamp, record(table, TABLE, 0).digest if table else 0)
    return stamp


@inlined
def _read_and_note(job: Record, workspace: Record, cache: Record, note: Record, stamp: int) -> int:
    """Reads the row and sets `workspace.cache_key`. With a `stamp`, it also writes the note."""
    can_note, held = stamp != 0, job.layers if stamp else 0
    for layer in range(held):
        can_note &= hold(record(cache.trust, TRUST, 0), span_of(job, workspace, layer))
    result = read_row(job, workspace, True)
    can_note = can_note and _stamp_of_row(job, workspace, cache) == stamp
    for layer in range(held):
        release(span_of(job, workspace, layer))
    if result:
        return result
    key, span = _key_of_row(job, workspace), span_of(job, workspace, 0)
    if key != workspace.cache_key:  # If Pillow has decoded this row, its file has changed since.
        workspace.cache_key = key
        for layer in range(job.layers):
            source_of(workspace, layer).given.address = 0
    can_note &= not (span.unwrap and span.box_count)  # A record's boxes come only by reading it.
    if can_note:
        note.seal, note.key = fold(stamp, key), key
    return status.OK


@inlined
def _layer(description: Record, layer: int) -> Record:
    return record(address(description.layers), PIXELS, layer)


@inlined
def _bytes_of(pixels: Record) -> int:
    return pixels.width * pixels.height * pixels.channels * pixels.item


@kernel
def _fetch(
    job: Record, workspace: Record, cache: Record, key: int, description: Record
) -> tuple[int, bool]:
    """Returns a status, and whether the description now points to the entry's layers."""
    scratch = record(workspace.context.scratch, SCRATCH, 0)
    if not _move(cache, key, _DESCRIPTION_PART, address(description), _DESCRIPTION_BYTES, False):
        return status.OK, False
    used = scratch.used
    for layer in range(0 if cache.in_memory else job.layers):
        pixels = _layer(description, layer)
        pixels.address = take(address(scratch), _bytes_of(pixels))
        if pixels.address == 0:
            return status.NO_ROOM, False
        if not _move(cache, key, layer, pixels.address, _bytes_of(pixels), False):
            scratch.used = used
            return status.OK, False
    return status.OK, True


@inlined
def _make(job: Record, workspace: Record, cache: Record, description: Record) -> int:
    """Runs the leading steps, and points the description to the layers that they leave."""
    plan, context = description.plan, workspace.context
    fill(address(description), 0, _DESCRIPTION_BYTES)
    result, orientation = open_row(job, workspace)
    result = result or plan_view(job, workspace, plan, cache.program, 0, orientation)
    result = result or decode_source(source_of(workspace, 0), orientation, window_of(plan))
    if job.target_layer and not result:
        result = decode_target(job, workspace, window_of(record(plan.target, PLAN, 0)))
    charge(workspace, DECODING)
    for layer in range(0 if result else job.layers):
        pixels = _layer(description, layer)
        assign(pixels, source_of(workspace, layer).decoding.pixels)
        own = plan_for_layer(job, plan, layer)
        result = run_operations(own, own.count, pixels, context, holds_ids(job, layer))
        if result:
            return result
        out = take(context.scratch, _bytes_of(pixels))
        result = copy_planes(pixels, context, out) if out else status.NO_ROOM
        if result:
            return result
    charge(workspace, AUGMENTING)
    return result


@inlined
def _keep(job: Record, key: int, cache: Record, description: Record) -> bool:
    """The description goes last, so that it is found only with all its layers."""
    for layer in range(job.layers):
        pixels = _layer(description, layer)
        if cache.in_memory:
            at = reserve(cache.store, _bytes_of(pixels) + 2 * SLACK)  # as in scratch memory
            if at == 0:
                return False
            copy(at + SLACK, pixels.address, _bytes_of(pixels))
            pixels.address = at + SLACK
        elif not _move(cache, key, layer, pixels.address, _bytes_of(pixels), True):
            return False
    return _move(cache, key, _DESCRIPTION_PART, address(description), _DESCRIPTION_BYTES, True)


@entry
def cached_row(job_at: int, workspace_at: int) -> int:
    """Makes the sources of the row in hand ready, and sets `workspace.earlier_plan`.

    If the cache is full and lacks the row, it only reads the row.
    """
    job, workspace = record(job_at, JOB, 0), record(workspace_at, WORKSPACE, 0)
    cache, workspace.layer = record(job.pixel_cache, CACHE, 0), 0
    description_at = take(workspace.context.scratch, _DESCRIPTION_BYTES)
    if description_at == 0:
        return status.NO_ROOM
    description = record(description_at, _DESCRIPTION, 0)
    index = load(job.indices + 8 * workspace.row, int64)
    note = record(cache.notes, NOTE, index % cache.note_count)
    stamp, key, result, is_found = _stamp_of_row(job, workspace, cache), note.key, status.OK, False
    is_noted = stamp != 0 and note.seal == fold(stamp, key)
    if is_noted:
        result, is_found = _fetch(job, workspace, cache, key, description)
    if not (result or is_found):
        result = _read_and_note(job, workspace, cache, note, 0 if is_noted else stamp)
        if result:
            return result
        key = workspace.cache_key
        result, is_found = _fetch(job, workspace, cache, key, description)
    charge(workspace, STORAGE)
    if result or (cache.full and not is_found):
        return result
    if not is_found:
        result = _make(job, workspace, cache, description)
        if result:
            # Python looks for a refused plan among the views' states, which begin with theirs.
            workspace.states, workspace.view_number = address(description.plan), 0
            return result
        if not _keep(job, key, cache, description):
            cache.full = 1
    workspace.earlier_plan = address(description.plan)
    for layer in range(job.layers):
        source, pixels = source_of(workspace, layer), _layer(description, layer)
        assign(source.decoding.pixels, pixels)
        source.decoding.width, source.decoding.height = pixels.width, pixels.height
        source.ready, source.turn, source.decoding.decoder = 1, 1, -1
    return status.OK
