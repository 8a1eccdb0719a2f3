"""The kernel that takes rows of a job from bytes to uploads. It reads and plans as the CPU does."""

from numba import int64, uint8

from feedline.codecs.decoding import JPEG_BASELINE
from feedline.codecs.pixels import PIXELS, PIXELS_BYTES
from feedline.cuda import records
from feedline.cuda.records import BLOCK, STAGE, TASK, UPLOAD, WRITING, number_of
from feedline.cuda.staging.upload import (
    UPLOAD_BUILDER,
    add_task,
    aligned,
    details,
    extra_bytes,
    reserve,
    upload_of,
)
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.libc import nanoseconds
from feedline.jit.memory import (
    Record,
    address,
    copy,
    fetch_add,
    fill,
    load,
    pointer,
    record,
    stack_bytes,
    store,
    stream,
)
from feedline.jit.scratch import SCRATCH, take
from feedline.jit.table import dispatch
from feedline.jit.vector import Vec
from feedline.ops.common import WRITE_MASK, assign, narrow, narrow_to_reach, run_operations
from feedline.ops.write import batch_dtype, copy_interleaved
from feedline.plan.operations import (
    AFFINE,
    KINDS,
    MOST_CHANNELS,
    NO_KIND,
    OPERATION,
    SCALING,
    SLICE,
    WINDOWED,
)
from feedline.plan.plan import turns
from feedline.plan.weights import reach
from feedline.runtime.decoding import as_whole_image, decode_source, set_window
from feedline.runtime.planning import charge, claim_row, decode_planned_target, plan_row
from feedline.runtime.records import (
    AUGMENTING,
    DECODING,
    JOB,
    WORKSPACE,
    asked_dtype,
    holds_ids,
    plan_for_layer,
    plan_of,
    slot_number,
    source_of,
)

FIRST_LEVEL = 8  # of a view's own tasks; decoding has those below
_WRITE, _WRITE_MASK = number_of("output.write"), number_of("output.write_mask")
_BUILDER_BYTES, _UPLOAD_BYTES = UPLOAD_BUILDER.itemsize, UPLOAD.itemsize
_TASK_BYTES, _Line = TASK.itemsize, Vec(uint8, 32)
_CLAIMED, _FILLED, _NEEDED = (BLOCK.fields[name][1] for name in ("claimed", "filled", "needed"))  # type: ignore[index]


@kernel
def _upload(context: Record, builder: Record, pixels: Record, is_mask: int) -> int:
    """Makes the builder's image a copy of these pixels. Masks of int32 are sent as int64."""
    width, height, channels, sent = pixels.width, pixels.height, pixels.channels, builder.pixels
    item = 8 if is_mask and pixels.item == 4 else pixels.item
    sent.address = reserve(builder, width * height * channels * item)
    if sent.address == 0:
        return records.UPLOAD_FULL
    builder.in_columns = abs(pixels.y_stride) <= MOST_CHANNELS * pixels.item
    sent.width, sent.height, sent.channels, sent.item = width, height, channels, item
    sent.x_stride, sent.y_stride, sent.c_stride = channels * item, width * channels * item, item
    out = builder.upload + sent.address
    if item == 8:
        return dispatch(
            context.kernels, WRITE_MASK, (address(pixels), address(context), out, width)
        )
    return copy_interleaved(pixels, context, out)


@kernel
def _add_writing(job: Record, builder: Record, number: int, slot: int) -> Record:
    task = add_task(builder, number, builder.pixels.width * builder.pixels.height)
    task.level, task.width = -1, builder.pixels.width  # the last level, for every view alike
    writing = details(task, WRITING)
    writing.slot, writing.interleaved = slot, job.interleaved
    return writing


@kernel
def _lacking(stage: Record, plan: Record) -> int:
    """How many operations there are up to the last that the GPU does not have."""
    for i in range(plan.count, 0, -1):
        if not load(stage.has_stager + record(plan.operations, OPERATION, i - 1).kind, uint8):
            return i
    return 0


@inlined
def _share_of_cpu(stage: Record, plan: Record, on_cpu: int) -> int:
    """How many operations to run before uploading. A much smaller upload is worth a resize."""
    first = record(plan.operations, WINDOWED, 0)
    if on_cpu == records.EVERYTHING:
        return plan.count
    read = reach(first.x, first.filter)[1] * reach(first.y, first.filter)[1]
    shrinks = first.kind == SLICE or read > 4 * first.width * first.height
    return max(_lacking(stage, plan), int(shrinks))


@inlined
def _upload_view(workspace: Record, builder: Record, layer: int, plan: Record, count: int) -> int:
    pixels, first = (
        record(stack_bytes(PIXELS_BYTES), PIXELS, 0),
        record(plan.operations, WINDOWED, 0),
    )
    assign(pixels, source_of(workspace, layer).decoding.pixels)
    result = run_operations(plan, count, pixels, workspace.context, 0)
    left, top = narrow_to_reach(pixels, first) if count == 0 else (0, 0)
    result = result or _upload(workspace.context, builder, pixels, 0)
    narrow(builder.pixels, -left, -top, builder.pixels.width, builder.pixels.height)
    return result


@kernel
def _stage_image(
    job: Record,
    workspace: Record,
    stage: Record,
    builder: Record,
    view: int,
    layer: int,
    on_cpu: int,
) -> int:
    """Stages a view of the image or of the target, up to its writing."""
    plan = plan_for_layer(job, plan_of(workspace, view), layer)
    done = _share_of_cpu(stage, plan, on_cpu) if on_cpu else 0
    result = _upload_view(workspace, builder, layer, plan, done) if on_cpu else status.OK
    final = record(plan.operations, SCALING, plan.count - 1)
    scales = final.kind == AFFINE and done < plan.count
    builder.level = FIRST_LEVEL
    for i in range(done, plan.count - scales):
        operation = record(plan.operations, OPERATION, i)
        arguments = address(operation), address(builder)
        result = result or dispatch(stage.stagers, operation.kind, arguments)
    if result:
        return result
    writing = _add_writing(job, builder, _WRITE, slot_number(job, workspace.row, view, layer))
    writing.dtype = batch_dtype(asked_dtype(job, layer), plan.item)
    for c in range(MOST_CHANNELS):
        writing.scale[c] = final.scale[c] if scales else 1.0
        writing.shift[c] = final.shift[c] if scales else 0.0
    return status.OK


@inlined
def _stage_view(
    job: Record, workspace: Record, stage: Record, builder: Record, view: int, on_cpu: int
) -> int:
    plan, result = plan_of(workspace, view), status.OK
    ids = record(stack_bytes(PIXELS_BYTES), PIXELS, 0)
    for layer in range(0 if plan.placement.tile.is_hidden else job.layers):
        if holds_ids(job, layer):
            assign(ids, source_of(workspace, layer).decoding.pixels)
            result = result or run_operations(plan, plan.count, ids, workspace.context, 1)
            result = result or _upload(workspace.context, builder, ids, 1)
            _add_writing(job, builder, _WRITE_MASK, slot_number(job, workspace.row, view, layer))
            continue
        if layer:  # The CPU has decoded the target, whose tasks run beside the image's.
            on_cpu, builder.owned[1], builder.spare[1] = max(on_cpu, records.DECODING), 0, 0
        result = result or _stage_image(job, workspace, stage, builder, view, layer, on_cpu)
    return result


@inlined
def _post(stage: Record, builder: Record) -> int:
    """Appends the upload to the job's block. Once one has not fitted, no other does."""
    upload, block = upload_of(builder), record(stage.block, BLOCK, 0)
    claim = upload.size + extra_bytes(upload)
    if fetch_add(address(block) + _CLAIMED, claim) + claim > block.size:
        builder.finished = claim
        return records.BLOCK_FULL
    start = fetch_add(address(block) + _FILLED, upload.size)
    for i in range(0, upload.tasks, 32):  # past the caches, since only the GPU will read it
        stream(block.start + start + i, load(builder.upload + i, _Line))
    copy(block.start + start + upload.tasks, builder.tasks, upload.count * _TASK_BYTES)
    fetch_add(address(block) + _NEEDED, claim + upload.work)  # which also flushes those stores
    builder.finished = 0
    return status.OK


@inlined
def _begin(workspace: Record, stage: Record, builder: Record) -> bool:
    fill(address(builder), 0, _BUILDER_BYTES)
    builder.room, builder.context = load(stage.room, int64), address(workspace.context)
    builder.upload = take(workspace.context.scratch, builder.room)
    builder.tasks = take(workspace.context.scratch, stage.most_tasks * _TASK_BYTES)
    if builder.tasks:
        fill(builder.upload, 0, _UPLOAD_BYTES)
        upload_of(builder).row, upload_of(builder).size = workspace.row, aligned(_UPLOAD_BYTES)
    return builder.tasks != 0


@inlined
def _stage_row(job: Record, workspace: Record, stage: Record, builder: Record, on_cpu: int) -> int:
    """Returns DECLINED if more of the row has to be done on the CPU."""
    result, orientation, window = plan_row(job, workspace)
    if result or not _begin(workspace, stage, builder):
        return result or status.NO_ROOM
    source, lacking = source_of(workspace, 0), NO_KIND
    for view in range(job.views):
        plan = plan_of(workspace, view)
        count = _lacking(stage, plan)
        if count:
            lacking = record(plan.operations, OPERATION, count - 1).kind
    if source.given.address or source.decoding.decoder != JPEG_BASELINE or lacking != NO_KIND:
        on_cpu = max(on_cpu, records.DECODING)
    pointer(stage.on_cpu, int64)[workspace.row] = on_cpu
    pointer(stage.lacking, int64)[workspace.row] = lacking
    if on_cpu:
        result = decode_source(source, orientation, window)
    else:
        set_window(source, orientation, window)
        result = dispatch(stage.stagers, KINDS, (address(source.decoding), address(builder)))
        assign(source.decoding.pixels, builder.pixels)
        as_whole_image(source.decoding, orientation)
    result = result or decode_planned_target(job, workspace)
    charge(workspace, DECODING)
    scratch = record(workspace.context.scratch, SCRATCH, 0)
    for view in range(0 if result else job.views):
        used = scratch.used
        assign(builder.pixels, source.decoding.pixels)
        builder.in_columns = not turns(orientation)[2]
        if job.views > 1:  # views run side by side, so none takes memory that another has used
            builder.owned[1] = builder.spare[1] = 0
        result = result or _stage_view(job, workspace, stage, builder, view, on_cpu)
        scratch.used = used
    upload = upload_of(builder)
    if result:
        return result
    if upload.size > builder.room:
        return records.UPLOAD_FULL
    if on_cpu < records.EVERYTHING and upload.size + upload.work > stage.most_work:
        return records.DECLINED
    upload.tasks = upload.size
    upload.size += aligned(upload.count * _TASK_BYTES)
    return status.OK


@entry
def stage_rows(
    job_at: int, workspace_at: int, cursor_at: int, stage_at: int, builder_at: int
) -> int:
    """Stages the row in hand and then the cursor's. One whose status is not OK stays in hand.

    After BLOCK_FULL, a call with the same builder posts its upload without making it again.
    """
    job, workspace = record(job_at, JOB, 0), record(workspace_at, WORKSPACE, 0)
    stage, builder = record(stage_at, STAGE, 0), record(builder_at, UPLOAD_BUILDER, 0)
    workspace.clock, on_cpu = nanoseconds(), stage.least_on_cpu
    while claim_row(job, workspace, cursor_at):
        result = (
            status.OK if builder.finished else _stage_row(job, workspace, stage, builder, on_cpu)
        )
        result = result or _post(stage, builder)
        charge(workspace, AUGMENTING)
        if result == records.UPLOAD_FULL:
            store(stage.room, max(load(stage.room, int64), 2 * upload_of(builder).size))
        elif result == records.DECLINED:
            on_cpu = pointer(stage.on_cpu, int64)[workspace.row] + 1
        elif result:
            return result
        else:
            workspace.row, on_cpu = -1, stage.least_on_cpu
    return status.OK
