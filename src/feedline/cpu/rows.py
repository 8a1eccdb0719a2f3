"""The kernel that takes rows of a job from bytes to the batch: read, plan, decode, run, write.

It returns to Python only when it is out of rows, or when a row needs something that it cannot do.
"""

from numba import int64, uint8

from feedline.codecs.pixels import MAX_PIXELS, PIXELS, PIXELS_BYTES
from feedline.cpu.images import MAP_MASK, WRITE_MASK, assign, run_operations
from feedline.cpu.masks import TABLE
from feedline.cpu.records import (
    AUGMENTING,
    CURSOR,
    DECODING,
    FORM,
    JOB,
    STORAGE,
    VIEW_STATE,
    WORKER,
)
from feedline.cpu.source import decode_source, open_source, turn_upright, upright_size
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.libc import nanoseconds
from feedline.jit.memory import Record, address, call, copy, fetch_add, load, record, stack_bytes
from feedline.jit.scratch import SCRATCH, take
from feedline.jit.table import dispatch
from feedline.plan.limits import too_large
from feedline.plan.operations import AFFINE, MOST_CHANNELS, NO_KIND, OPERATION, WINDOWED
from feedline.plan.plan import PLAN, restart
from feedline.plan.program import PROGRAM, begin, draw
from feedline.plan.weights import reach
from feedline.storage.spans import SPAN

_PLAN_BYTES = PLAN.itemsize
_STATE_BYTES, _OPERATION_BYTES = VIEW_STATE.itemsize, OPERATION.itemsize


@kernel
def charge(worker: Record, stage: int) -> None:
    """Counts the time since the last call towards a stage."""
    now = nanoseconds()
    worker.nanoseconds[stage] += now - worker.clock
    worker.clock = now


@kernel
def _open(job: Record, worker: Record, source: Record, spans: int) -> int:
    span, result = record(spans, SPAN, worker.row), status.OK
    if not source.given.address:
        result = call(job.read_span, (address(span), worker.context.scratch))
        charge(worker, STORAGE)
    return result or open_source(source, span)


@inlined
def mask_table(job: Record, worker: Record) -> int:
    """The address of the table that the mask in hand has yet to go through, or 0."""
    pending = job.mask_tables and not worker.resumed
    return load(job.mask_tables + 8 * worker.row, int64) if pending else 0


@inlined
def _load_mask(job: Record, worker: Record, orientation: int) -> int:
    """The whole mask as ids, turned with its image if it was drawn on the stored pixels."""
    worker.context.is_mask, table, pixels = 1, mask_table(job, worker), worker.mask.decoding.pixels
    worker.mask.decoding.channels = 3 if table and record(table, TABLE, 0).by_colour else 0
    result = _open(job, worker, worker.mask, job.masks)
    if result:
        return result
    size = upright_size(worker.mask, 1)
    fits_stored = size == upright_size(worker.image, 1)
    fits_upright = size == upright_size(worker.image, orientation)
    if not (fits_stored or fits_upright or worker.resumed):
        return status.MASK_MISFIT
    turn = orientation if fits_stored and (worker.turn_masks or not fits_upright) else 1
    result = decode_source(worker.mask, 1, (0, 0, size[0], size[1]))
    if result == status.OK and (table or pixels.channels > 1):
        arguments = address(pixels), address(worker.context), table
        result = dispatch(worker.context.kernels, MAP_MASK, arguments)
    turn_upright(pixels, turn)
    worker.context.is_mask = result != status.OK  # tells Python which of the two to attend to
    return result


@inlined
def _plan_view(job: Record, worker: Record, view: int, orientation: int) -> int:
    plan, program = (
        record(worker.states, VIEW_STATE, view).plan,
        record(job.programs, PROGRAM, view),
    )
    operations = take(worker.context.scratch, program.most_operations * _OPERATION_BYTES)
    if operations == 0:
        return status.NO_ROOM
    channels, item = worker.image.decoding.channels, 1
    if worker.resumed:
        copy(address(plan), worker.resumed, _PLAN_BYTES)
        plan.operations = operations
        channels, item = worker.image.given.channels, worker.image.given.item
    else:
        span = record(job.images, SPAN, worker.row)
        begin(plan, program, operations)
        plan.boxes, plan.box_count, plan.orientation = span.boxes, span.box_count, orientation
        if span.item:
            channels, item = span.shape[2], span.item
        if worker.cached:
            left = record(worker.cached, PLAN, 0)  # its addresses may be another process's
            channels, item = left.channels, left.item
            plan.step, plan.orientation = left.step, left.orientation
            for axis in range(2):
                plan.box_scale[axis] = left.box_scale[axis]
                plan.box_shift[axis] = left.box_shift[axis]
    follows = job.masks and not program.whole_mask  # a whole mask need not be of the image's size
    plan.mask = address(worker.mask.decoding.pixels) if follows else 0
    plan.kernels, plan.context = worker.context.kernels, address(worker.context)
    width, height = upright_size(worker.image, orientation)
    restart(plan, width, height, channels, item)
    draw(address(plan), program, load(job.keys + 8 * worker.row, int64))
    for i in range(plan.count):
        operation = record(operations, OPERATION, i)
        if too_large(operations + i * _OPERATION_BYTES):
            return status.TOO_LARGE
        if program.whole_mask:
            operation.mask_kind = NO_KIND
    return status.REFUSED if plan.refused > 0 else -plan.refused


@inlined
def _views(job: Record, worker: Record) -> tuple[int, int]:
    return (worker.view_number, worker.view_number + 1) if worker.resumed else (0, job.views)


@inlined
def _open_row(job: Record, worker: Record) -> tuple[int, int]:
    """Takes the row from the pixel cache, or opens its files: a status, and the image's turn."""
    worker.cached = worker.image.ready = worker.mask.ready = 0
    if job.pixel_cache and not worker.resumed:
        result = call(load(job.pixel_cache, int64), (address(job), address(worker)))
        if result or worker.cached:
            return result, 1
    result = _open(job, worker, worker.image, job.images)
    orientation = worker.image.decoding.orientation if job.upright else 1
    return result or (_load_mask(job, worker, orientation) if job.masks else status.OK), orientation


@inlined
def plan_row(job: Record, worker: Record) -> tuple[int, int, tuple[int, int, int, int]]:
    """Opens the row and plans its views: a status, the turn, and the window that they read."""
    scratch, nothing = worker.context.scratch, (0, 0, 0, 0)
    record(scratch, SCRATCH, 0).used = worker.context.is_mask = 0
    result, orientation = _open_row(job, worker)
    if result:
        return result, 1, nothing
    worker.states = take(scratch, job.views * _STATE_BYTES)
    if worker.states == 0:
        return status.NO_ROOM, 1, nothing
    charge(worker, DECODING)
    left = top = MAX_PIXELS
    right = bottom = 0
    first_view, stop = _views(job, worker)
    for view in range(first_view, stop):
        result = _plan_view(job, worker, view, orientation)
        if result:
            worker.view_number = view
            return result, 1, nothing
        first = record(record(worker.states, VIEW_STATE, view).plan.operations, WINDOWED, 0)
        (x, width), (y, height) = reach(first.x, first.filter), reach(first.y, first.filter)
        left, top = min(left, x), min(top, y)
        right, bottom = max(right, x + width), max(bottom, y + height)
    charge(worker, AUGMENTING)
    return status.OK, orientation, (left, top, right - left, bottom - top)


@inlined
def plain_writer(job: Record, image: Record) -> int:
    """The slot of the kernel that writes an image as [H, W, C], with no cast."""
    number = image.item // 4 * MOST_CHANNELS + image.channels - 1
    return load(job.plain_writers + 8 * number, int64)


@inlined
def _run_view(job: Record, worker: Record, view: int) -> int:
    """Writes a view into the batch, or into scratch if it is unfinished or does not fit there."""
    state, form = record(worker.states, VIEW_STATE, view), record(job.forms, FORM, view)
    plan, context = state.plan, worker.context
    image = record(stack_bytes(PIXELS_BYTES), PIXELS, 0)
    mask = record(stack_bytes(PIXELS_BYTES), PIXELS, 0)
    fits = plan.step >= record(job.programs, PROGRAM, view).count
    fits &= plan.height == form.height and plan.width == form.width
    fits &= plan.channels == form.channels and plan.item == form.item
    if job.masks:
        assign(mask, worker.mask.decoding.pixels)
        result = run_operations(plan, plan.count, mask, context, 1)
        if result:
            return result
        fits &= mask.height == form.mask_height and mask.width == form.mask_width
        state.mask_height, state.mask_width, state.mask_item = mask.height, mask.width, mask.item
    final = record(plan.operations, OPERATION, plan.count - 1)
    scaling = address(final) if fits and form.scaling_writer and final.kind == AFFINE else 0
    assign(image, worker.image.decoding.pixels)
    result = run_operations(plan, plan.count - (scaling != 0), image, context, 0)
    if result:
        return result
    state.image = state.mask = 0
    if fits:
        target = job.targets + 16 * (worker.row * job.views + view)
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
    return result or (status.OK if fits else status.HANDED_OVER)


@inlined
def _run_row(job: Record, worker: Record) -> int:
    result, orientation, window = plan_row(job, worker)
    result = result or decode_source(worker.image, orientation, window)
    charge(worker, DECODING)
    if result:
        return result
    scratch, outcome = record(worker.context.scratch, SCRATCH, 0), status.OK
    first_view, stop = _views(job, worker)
    for view in range(first_view, stop):
        used = scratch.used
        result = _run_view(job, worker, view)
        if result == status.OK:
            scratch.used = used
        elif result == status.HANDED_OVER:
            outcome = result
        else:
            return result
    charge(worker, AUGMENTING)
    return outcome


@inlined
def claim_row(job: Record, worker: Record, cursor_at: int) -> bool:
    """Makes sure that the worker has a row in hand, unless none is left."""
    while worker.row < 0:
        row = fetch_add(cursor_at, 1)
        if row >= record(cursor_at, CURSOR, 0).stop or job.cancelled:
            return False
        if not load(job.failed + row, uint8):
            worker.row, worker.resumed = row, 0
            worker.image.given.address = worker.mask.given.address = 0
    return True


@entry
def run_rows(job_at: int, worker_at: int, cursor_at: int) -> int:
    """Runs the row in hand and then the cursor's. A row whose status is not OK stays in hand."""
    job, worker = record(job_at, JOB, 0), record(worker_at, WORKER, 0)
    worker.clock = nanoseconds()
    while claim_row(job, worker, cursor_at):
        result = _run_row(job, worker)
        if result:
            return result
        worker.row = -1
    return status.OK
