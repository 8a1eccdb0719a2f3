"""The kernels that check a file and that make deferred images.

The engine's row kernel makes a fixed number of views of each row, in arrays of its own. Here each
file has any number of views, and each view goes to an address that the caller has chosen.
"""

import numpy as np
from numba import int64

from feedline.codecs.pixels import PIXELS, PIXELS_BYTES
from feedline.codecs.seek_store import checksum, fetch_index, keep_index
from feedline.jit import status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, fetch_add, fill, record, stack_bytes, store
from feedline.jit.scratch import SCRATCH, take
from feedline.jit.table import dispatch
from feedline.ops.common import assign, run_operations
from feedline.ops.write import batch_dtype, writer_slot
from feedline.plan.operations import AFFINE, OPERATION
from feedline.plan.plan import PLAN, last, restart
from feedline.plan.program import PROGRAM, begin, draw
from feedline.runtime.decoding import decode_source, open_source
from feedline.runtime.planning import window_of
from feedline.runtime.records import WORKSPACE, source_of
from feedline.storage.spans import SPAN


def _integers(*names: str) -> np.dtype:
    return np.dtype([(name, "i8") for name in names], align=True)


# `views` is the number of its first view. The others follow that one.
_FILE = _integers("data", "size", "seek_store", "views", "view_count")
# `out` has room for an image of this shape. `together` is 1 for planes, or else the channels.
_VIEW = _integers("calls", "call_count", "out", "width", "height", "channels", "item", "together")

_PLAN_BYTES, _OPERATION_BYTES, _SPAN_BYTES = PLAN.itemsize, OPERATION.itemsize, SPAN.itemsize
_CHECKED = int.from_bytes(b"checked1", "little")  # kept in place of an index, if a file has none


@inlined
def _open(workspace: Record, data: int, size: int, seek_store: int) -> int:
    record(workspace.context.scratch, SCRATCH, 0).used = 0
    source, span = source_of(workspace, 0), record(stack_bytes(_SPAN_BYTES), SPAN, 0)
    fill(address(span), 0, _SPAN_BYTES)
    span.data, span.length = data, size
    source.ready, source.decoding.seek_store = 0, seek_store
    return open_source(source, span)


@entry
def check_file(workspace_at: int, data: int, size: int, seek_store: int, pixel_count: int) -> int:
    """Returns OK if the file decodes, and remembers that in the store.

    A decoder checks all of a file whatever the window, and keeps its seek index as it does so.
    """
    workspace = record(workspace_at, WORKSPACE, 0)
    scratch, source = workspace.context.scratch, source_of(workspace, 0)
    record(scratch, SCRATCH, 0).used = 0
    capacity = size // 4 + 4096
    key, index = checksum(data, size), take(scratch, capacity)
    if index == 0:
        return status.NO_ROOM
    if fetch_index(seek_store, key, size, index, capacity):
        return status.OK
    result = _open(workspace, data, size, seek_store)
    if not result and source.decoding.width * source.decoding.height != pixel_count:
        return status.NEEDS_PILLOW
    result = result or decode_source(source, 1, (0, 0, 1, 1))
    if not result and not fetch_index(seek_store, key, size, index, capacity):
        store(index, int64(_CHECKED))
        keep_index(seek_store, key, size, index, 8)
    return result


@inlined
def _plan(workspace: Record, program: Record, view: Record, plan: Record) -> int:
    """Refuses a plan whose result does not have the view's shape, since it would overrun `out`."""
    decoding = source_of(workspace, 0).decoding
    operations = take(workspace.context.scratch, program.most_operations * _OPERATION_BYTES)
    if operations == 0:
        return status.NO_ROOM
    fill(address(plan), 0, _PLAN_BYTES)
    begin(plan, program, operations, decoding.width, decoding.height)
    plan.calls, plan.call_count = view.calls, view.call_count
    restart(plan, decoding.width, decoding.height, 3, 1)
    draw(address(plan), program, 0)
    has_size = plan.width == view.width and plan.height == view.height
    has_type = plan.channels == view.channels and plan.item == view.item
    return status.OK if has_size and has_type and not plan.refused else status.REFUSED


@inlined
def _write(workspace: Record, view: Record, plan: Record) -> int:
    context, pixels = workspace.context, record(stack_bytes(PIXELS_BYTES), PIXELS, 0)
    assign(pixels, source_of(workspace, 0).decoding.pixels)
    is_scaled = last(plan, OPERATION).kind == AFFINE  # The writer does that for nothing.
    result = run_operations(plan, plan.count - is_scaled, pixels, context, 0)
    if result:
        return result
    scaling = address(last(plan, OPERATION)) if is_scaled else 0
    writer = writer_slot(pixels.item, batch_dtype(-1, view.item), view.together)
    arguments = scaling, address(pixels), address(context), view.out, view.width, view.height
    return dispatch(context.kernels, writer, arguments)


@inlined
def _make_file(workspace: Record, program: Record, file: Record, views: int) -> int:
    result = _open(workspace, file.data, file.size, file.seek_store)
    if result:
        return result
    source, scratch = source_of(workspace, 0), record(workspace.context.scratch, SCRATCH, 0)
    plans = take(address(scratch), file.view_count * _PLAN_BYTES)
    if plans == 0:
        return status.NO_ROOM
    left, top, right, bottom = source.decoding.width, source.decoding.height, 0, 0
    for i in range(file.view_count):
        plan = record(plans, PLAN, i)
        result = _plan(workspace, program, record(views, _VIEW, file.views + i), plan)
        if result:
            return result
        x, y, width, height = window_of(plan)
        left, top = min(left, x), min(top, y)
        right, bottom = max(right, x + width), max(bottom, y + height)
    result = decode_source(source, 1, (left, top, right - left, bottom - top))
    used = scratch.used
    for i in range(file.view_count):
        if result:
            return result
        scratch.used = used
        result = _write(workspace, record(views, _VIEW, file.views + i), record(plans, PLAN, i))
    return result


@entry
def make_files(
    workspace_at: int, program_at: int, files: int, count: int, views: int, cursor: int
) -> int:
    """Makes the views of the file in hand, and then of each file that it takes from `cursor`.

    A file whose status is not OK stays in hand. Needs every file to have a view.
    """
    workspace, program = record(workspace_at, WORKSPACE, 0), record(program_at, PROGRAM, 0)
    while True:
        if workspace.row < 0:
            workspace.row = fetch_add(cursor, 1)
        if workspace.row >= count:
            workspace.row = -1
            return status.OK
        result = _make_file(workspace, program, record(files, _FILE, workspace.row), views)
        if result:
            return result
        workspace.row = -1
