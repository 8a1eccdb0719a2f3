"""The kernel that takes rows of a job from bytes to the batch: read, plan, decode, run, write.

It returns to Python only when it is out of rows, or when a row needs something that it cannot do.
"""

from numba import int64, uint8

from feedline.codecs.pixels import MAX_PIXELS, PIXELS, PIXELS_BYTES
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.libc import nanoseconds
from feedline.jit.memory import Record, address, call, copy, fetch_add, load, record, stack_bytes
from feedline.jit.scratch import SCRATCH, take
from feedline.jit.table import dispatch
from feedline.ops.common import MAP_MASK, WRITE_MASK, assign, run_operations
from feedline.ops.masks import TABLE
from feedline.plan.limits import too_large
from feedline.plan.operations import AFFINE, MOST_CHANNELS, NO_KIND, OPERATION, WINDOWED
from feedline.plan.plan import PLAN, restart
from feedline.plan.program import PROGRAM, begin, draw
from feedline.plan.weights import reach
from feedline.runtime.decoding import decode_source, open_source, turn_upright, upright_size
from feedline.runtime.records import (
    AUGMENTING,
    CURSOR,
    DECODING,
    FORM,
    JOB,
    STORAGE,
    VIEW_STATE,
    WORKSPACE,
)
from feedline.storage.spans import SPAN

_PLAN_BYTES = PLAN.itemsize
_STATE_BYTES, _OPERATION_BYTES = VIEW_STATE.itemsize, OPERATION.itemsize


@kernel
def charge(workspace: Record, stage: int) -> None:
    """Counts the time since the last call towards a stage."""
    now = nanoseconds()
    workspace.nanoseconds[stage] += now - workspace.clock
    workspace.clock = now


@kernel
def _open(job: Record, workspace: Record, source: Record, spans: int) -> int:
    span, result = record(spans, SPAN, workspace.row), status.OK
    if not source.given.address:
        result = call(job.read_span, (address(span), workspace.context.scratch))
        charge(workspace, STORAGE)
    return result or open_source(source, span)


@inlined
def mask_table(job: Record, workspace: Record) -> int:
    """The address of the table that the mask in hand has yet to go through, or 0."""
    pending = job.mask_tables and not workspace.resumed
    return load(job.mask_tables + 8 * workspace.row, int64) if pending else 0


@inlined
def _load_mask(job: Record, workspace: Record, orientation: int) -> int:
    """The whole mask as ids, turned with its image if it was drawn on the stored pixels."""
    workspace.context.is_mask, table, pixels = (
        1,
        mask_table(job, workspace),
        workspace.mask.decoding.pixels,
    )
    workspace.mask.decoding.channels = 3 if table and record(table, TABLE, 0).by_colour else 0
    result = _open(job, workspace, workspace.mask, job.masks)
    if result:
        return result
    size = upright_size(workspace.mask, 1)
    fits_stored = size == upright_size(workspace.image, 1)
    fits_upright = size == upright_size(workspace.image, orientation)
    if not (fits_stored or fits_upright or workspace.resumed):
        return status.MASK_SIZE
    turn = orientation if fits_stored and (workspace.turn_masks or not fits_upright) else 1
    result = decode_source(workspace.mask, 1, (0, 0, size[0], size[1]))
    if result == status.OK and (table or pixels.channels > 1):
        arguments = address(pixels), address(workspace.context), table
        result = dispatch(workspace.context.kernels, MAP_MASK, arguments)
    turn_upright(pixels, turn)
    workspace.context.is_mask = result != status.OK  # tells Python which of the two to attend to
    return result


@inlined
def _plan_view(job: Record, workspace: Record, view: int, orientation: int) -> int:
    plan, program = (
        record(workspace.states, VIEW_STATE, view).plan,
        record(job.programs, PROGRAM, view),
    )
    operations = take(workspace.context.scratch, program.most_operations * _OPERATION_BYTES)
    if operations == 0:
        return status.NO_ROOM
    channels, item = workspace.image.decoding.channels, 1
    if workspace.resumed:
        copy(address(plan), workspace.resumed, _PLAN_BYTES)
        plan.operations = operations
        channels, item = workspace.image.given.channels, workspace.image.given.item
    else:
        span = record(job.images, SPAN, workspace.row)
        begin(plan, program, operations)
        plan.boxes, plan.box_count, plan.orientation = span.boxes, span.box_count, orientation
        if span.item:
            channels, item = span.shape[2], span.item
        if workspace.cached:
            left = record(workspace.cached, PLAN, 0)  # its addresses may be another process's
            channels, item = left.channels, left.item
            plan.step, plan.orientation = left.step, left.orientation
            for axis in range(2):
                plan.box_scale[axis] = left.box_scale[axis]
                plan.box_shift[axis] = left.box_shift[axis]
    follows = job.masks and not program.whole_mask  # a whole mask need not be of the image's size
    plan.mask = address(workspace.mask.decoding.pixels) if follows else 0
    plan.kernels, plan.context = workspace.context.kernels, address(workspace.context)
    width, height = upright_size(workspace.image, orientation)
    restart(plan, width, height, channels, item)
    draw(address(plan), program, load(job.keys + 8 * workspace.row, int64))
    for i in range(plan.count):
        operation = record(operations, OPERATION, i)
        if too_large(operations + i * _OPERATION_BYTES):
            return status.TOO_LARGE
        if program.whole_mask:
            operation.mask_kind = NO_KIND
    return status.REFUSED if plan.refused > 0 else -plan.refused


@inlined
def _views(job: Record, workspace: Record) -> tuple[int, int]:
    return (
        (workspace.view_number, workspace.view_number + 1) if workspace.resumed else (0, job.views)
    )


@inlined
def _open_row(job: Record, workspace: Record) -> tuple[int, int]:
    """Takes the row from the pixel cache, or opens its files: a status, and the image's turn."""
    workspace.cached = workspace.image.ready = workspace.mask.ready = 0
    if job.pixel_cache and not workspace.resumed:
        result = call(load(job.pixel_cache, int64), (address(job), address(workspace)))
        if result or workspace.cached:
            return result, 1
    result = _open(job, workspace, workspace.image, job.images)
    orientation = workspace.image.decoding.orientation if job.upright else 1
    return result or (
        _load_mask(job, workspace, orientation) if job.masks else status.OK
    ), orientation


@inlined
def plan_row(job: Record, workspace: Record) -> tuple[int, int, tuple[int, int, int, int]]:
    """Opens the row and plans its views: a status, the turn, and the window that they read."""
    scratch, nothing = workspace.context.scratch, (0, 0, 0, 0)
    record(scratch, SCRATCH, 0).used = workspace.context.is_mask = 0
    result, orientation = _open_row(job, workspace)
    if result:
        return result, 1, nothing
    workspace.states = take(scratch, job.views * _STATE_BYTES)
    if workspace.states == 0:
        return status.NO_ROOM, 1, nothing
    charge(workspace, DECODING)
    left = top = MAX_PIXELS
    right = bottom = 0
    first_view, stop = _views(job, workspace)
    for view in range(first_view, stop):
        result = _plan_view(job, workspace, view, orientation)
        if result:
            workspace.view_number = view
            return result, 1, nothing
        first = record(record(workspace.states, VIEW_STATE, view).plan.operations, WINDOWED, 0)
        (x, width), (y, height) = reach(first.x, first.filter), reach(first.y, first.filter)
        left, top = min(left, x), min(top, y)
        right, bottom = max(right, x + width), max(bottom, y + height)
    charge(workspace, AUGMENTING)
    return status.OK, orientation, (left, top, right - left, bottom - top)


@inlined
def plain_writer(job: Record, image: Record) -> int:
    """The slot of the kernel that writes an image as [H, W, C], with no cast."""
    number = image.item // 4 * MOST_CHANNELS + image.channels - 1
    return load(job.plain_writers + 8 * number, int64)


@inlined
def _run_view(job: Record, workspace: Record, view: int) -> int:
    """Writes a view into the batch, or into scratch if it is unfinished or does not fit there."""
    state, form = record(workspace.states, VIEW_STATE, view), record(job.forms, FORM, view)
    plan, context = state.plan, workspace.context
    image = record(stack_bytes(PIXELS_BYTES), PIXELS, 0)
    mask = record(stack_bytes(PIXELS_BYTES), PIXELS, 0)
    fits = plan.step >= record(job.programs, PROGRAM, view).count
    fits &= plan.height == form.height and plan.width == form.width
    fits &= plan.channels == form.channels and plan.item == form.item
    if job.masks:
        assign(mask, workspace.mask.decoding.pixels)
        result = run_operations(plan, plan.count, mask, context, 1)
        if result:
            return result
        fits &= mask.height == form.mask_height and mask.width == form.mask_width
        state.mask_height, state.mask_width, state.mask_item = mask.height, mask.width, mask.item
    final = record(plan.operations, OPERATION, plan.count - 1)
    scaling = address(final) if fits and form.scaling_writer and final.kind == AFFINE else 0
    assign(image, workspace.image.decoding.pixels)
    result = run_operations(plan, plan.count - (scaling != 0), image, context, 0)
    if result:
        return result
    state.image = state.mask = 0
    if fits:
        target = job.targets + 16 * (workspace.row * job.views + view)
        image_out, mask_out = load(target, int64), load(target + 8, int64)
        writer = form.scaling_writer if scaling and image.item == 1 else form.writer
    else:
        size = image.width * image.height * image.channels * image.item
        state.image = image_out = take(context.scratch, size)
        state.mask = mask_out = take(
            context.scratch, 8 * mask.width * mask.height if job.masks else 0
        )
        if mask_out == 0:
            return status.NO_ROOM
        writer = plain_writer(job, image)
    result = dispatch(
        context.kernels, writer, (scaling, address(image), address(context), image_out)
    )
    if job.masks and not result:
        result = dispatch(context.kernels, WRITE_MASK, (address(mask), address(context), mask_out))
    return result or (status.OK if fits else status.NEEDS_PYTHON)


@inlined
def _run_row(job: Record, workspace: Record) -> int:
    result, orientation, window = plan_row(job, workspace)
    result = result or decode_source(workspace.image, orientation, window)
    charge(workspace, DECODING)
    if result:
        return result
    scratch, outcome = record(workspace.context.scratch, SCRATCH, 0), status.OK
    first_view, stop = _views(job, workspace)
    for view in range(first_view, stop):
        used = scratch.used
        result = _run_view(job, workspace, view)
        if result == status.OK:
            scratch.used = used
        elif result == status.NEEDS_PYTHON:
            outcome = result
        else:
            return result
    charge(workspace, AUGMENTING)
    return outcome


@inlined
def claim_row(job: Record, workspace: Record, cursor_at: int) -> bool:
    """Makes sure that the workspace has a row in hand, unless none is left."""
    while workspace.row < 0:
        row = fetch_add(cursor_at, 1)
        if row >= record(cursor_at, CURSOR, 0).stop or job.cancelled:
            return False
        if not load(job.failed + row, uint8):
            workspace.row, workspace.resumed = row, 0
            workspace.image.given.address = workspace.mask.given.address = 0
    return True


@entry
def run_rows(job_at: int, workspace_at: int, cursor_at: int) -> int:
    """Runs the row in hand and then the cursor's. A row whose status is not OK stays in hand."""
    job, workspace = record(job_at, JOB, 0), record(workspace_at, WORKSPACE, 0)
    workspace.clock = nanoseconds()
    while claim_row(job, workspace, cursor_at):
        result = _run_row(job, workspace)
        if result:
            return result
        workspace.row = -1
    return status.OK
