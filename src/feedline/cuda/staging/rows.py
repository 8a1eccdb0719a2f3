"""The kernel that takes rows of a job from bytes to parcels. It reads and plans as the CPU does."""

from numba import int64, uint8

from feedline.codecs.decoding import JPEG_BASELINE
from feedline.codecs.pixels import PIXELS, PIXELS_BYTES
from feedline.cuda import records
from feedline.cuda.records import BLOCK, PARCEL, STAGE, TASK, WRITING, number_of
from feedline.cuda.staging.upload import (
    DRAFT,
    add_task,
    aligned,
    details,
    extra_bytes,
    parcel_of,
    reserve,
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
from feedline.plan.operations import (
    AFFINE,
    KINDS,
    MOST_CHANNELS,
    NO_KIND,
    OPERATION,
    SCALING,
    VIEW,
    WINDOWED,
)
from feedline.plan.plan import turns
from feedline.plan.weights import reach
from feedline.runtime.decoding import as_whole_image, decode_source, set_window
from feedline.runtime.records import AUGMENTING, DECODING, JOB, VIEW_STATE, WORKSPACE
from feedline.runtime.rows import charge, claim_row, plain_writer, plan_row

FIRST_LEVEL = 8  # of a view's own tasks; decoding has those below
_WRITE, _WRITE_MASK = number_of("output.write"), number_of("output.write_mask")
_DRAFT_BYTES, _PARCEL_BYTES = DRAFT.itemsize, PARCEL.itemsize
_TASK_BYTES, _Line = TASK.itemsize, Vec(uint8, 32)
_CLAIMED, _FILLED, _NEEDED = (BLOCK.fields[name][1] for name in ("claimed", "filled", "needed"))  # type: ignore[index]


@kernel
def _upload(job: Record, context: Record, draft: Record, pixels: Record, is_mask: int) -> int:
    """Makes the draft's image a copy of these pixels. Masks of int32 are sent as int64."""
    width, height, channels, sent = pixels.width, pixels.height, pixels.channels, draft.pixels
    item = 8 if is_mask and pixels.item == 4 else pixels.item
    sent.address = reserve(draft, width * height * channels * item)
    if sent.address == 0:
        return records.PARCEL_FULL
    draft.in_columns = abs(pixels.y_stride) <= MOST_CHANNELS * pixels.item
    sent.width, sent.height, sent.channels, sent.item = width, height, channels, item
    sent.x_stride, sent.y_stride, sent.c_stride = channels * item, width * channels * item, item
    out = draft.parcel + sent.address
    if item == 8:
        return dispatch(context.kernels, WRITE_MASK, (address(pixels), address(context), out))
    writer = plain_writer(job, pixels)
    return dispatch(context.kernels, writer, (0, address(pixels), address(context), out))


@kernel
def _add_writing(stage: Record, draft: Record, number: int, slot: int) -> Record:
    task = add_task(draft, number, draft.pixels.width * draft.pixels.height)
    task.level, task.width = -1, draft.pixels.width  # the last level, for every view alike
    writing = details(task, WRITING)
    writing.slot, writing.interleaved = slot, stage.interleaved
    return writing


@kernel
def _lacking(stage: Record, plan: Record) -> int:
    """How many operations there are up to the last that the GPU does not have."""
    for i in range(plan.count, 0, -1):
        if not load(stage.twins + record(plan.operations, OPERATION, i - 1).kind, uint8):
            return i
    return 0


@inlined
def _share_of_cpu(stage: Record, plan: Record, on_cpu: int) -> int:
    """How many operations to run before uploading. A much smaller upload is worth a resize."""
    first = record(plan.operations, WINDOWED, 0)
    if on_cpu == records.EVERYTHING:
        return plan.count
    read = reach(first.x, first.filter)[1] * reach(first.y, first.filter)[1]
    shrinks = first.kind == VIEW or read > 4 * first.width * first.height
    return max(_lacking(stage, plan), int(shrinks))


@inlined
def _upload_view(job: Record, workspace: Record, draft: Record, plan: Record, count: int) -> int:
    pixels, first = (
        record(stack_bytes(PIXELS_BYTES), PIXELS, 0),
        record(plan.operations, WINDOWED, 0),
    )
    assign(pixels, workspace.image.decoding.pixels)
    result = run_operations(plan, count, pixels, workspace.context, 0)
    left, top = narrow_to_reach(pixels, first) if count == 0 else (0, 0)
    result = result or _upload(job, workspace.context, draft, pixels, 0)
    narrow(draft.pixels, -left, -top, draft.pixels.width, draft.pixels.height)
    return result


@inlined
def _stage_view(
    job: Record, workspace: Record, stage: Record, draft: Record, view: int, on_cpu: int
) -> int:
    plan, slot = record(workspace.states, VIEW_STATE, view).plan, workspace.row * job.views + view
    done = _share_of_cpu(stage, plan, on_cpu) if on_cpu else 0
    result = _upload_view(job, workspace, draft, plan, done) if on_cpu else status.OK
    final = record(plan.operations, SCALING, plan.count - 1)
    scales = final.kind == AFFINE and done < plan.count
    draft.level = FIRST_LEVEL
    for i in range(done, plan.count - scales):
        operation = record(plan.operations, OPERATION, i)
        arguments = address(operation), address(draft)
        result = result or dispatch(stage.stagers, operation.kind, arguments)
    if result:
        return result
    writing = _add_writing(stage, draft, _WRITE, 2 * slot)
    writing.dtype = stage.dtype if stage.dtype >= 0 else records.FLOAT32 * (plan.item == 4)
    for c in range(MOST_CHANNELS):
        writing.scale[c] = final.scale[c] if scales else 1.0
        writing.shift[c] = final.shift[c] if scales else 0.0
    shape = pointer(stage.shapes + 48 * slot, int64)
    shape[0], shape[1], shape[2], shape[3] = plan.height, plan.width, plan.channels, plan.item
    shape[4] = shape[5] = 0
    if job.masks:
        mask = record(stack_bytes(PIXELS_BYTES), PIXELS, 0)
        assign(mask, workspace.mask.decoding.pixels)
        result = run_operations(plan, plan.count, mask, workspace.context, 1)
        result = result or _upload(job, workspace.context, draft, mask, 1)
        _add_writing(stage, draft, _WRITE_MASK, 2 * slot + 1)
        shape[4], shape[5] = mask.height, mask.width
    return result


@inlined
def _post(stage: Record, draft: Record) -> int:
    """Appends the parcel to the job's block. Once one has not fitted, no other does."""
    parcel, block = parcel_of(draft), record(stage.block, BLOCK, 0)
    claim = parcel.size + extra_bytes(parcel)
    if fetch_add(address(block) + _CLAIMED, claim) + claim > block.size:
        draft.finished = claim
        return records.BLOCK_FULL
    start = fetch_add(address(block) + _FILLED, parcel.size)
    for i in range(0, parcel.tasks, 32):  # past the caches, since only the GPU will read it
        stream(block.start + start + i, load(draft.parcel + i, _Line))
    copy(block.start + start + parcel.tasks, draft.tasks, parcel.count * _TASK_BYTES)
    fetch_add(address(block) + _NEEDED, claim + parcel.work)  # which also flushes those stores
    draft.finished = 0
    return status.OK


@inlined
def _begin(workspace: Record, stage: Record, draft: Record) -> bool:
    fill(address(draft), 0, _DRAFT_BYTES)
    draft.room, draft.context = load(stage.room, int64), address(workspace.context)
    draft.parcel = take(workspace.context.scratch, draft.room)
    draft.tasks = take(workspace.context.scratch, stage.most_tasks * _TASK_BYTES)
    if draft.tasks:
        fill(draft.parcel, 0, _PARCEL_BYTES)
        parcel_of(draft).row, parcel_of(draft).size = workspace.row, aligned(_PARCEL_BYTES)
    return draft.tasks != 0


@inlined
def _stage_row(job: Record, workspace: Record, stage: Record, draft: Record, on_cpu: int) -> int:
    """Returns DECLINED if more of the row has to be done on the CPU."""
    result, orientation, window = plan_row(job, workspace)
    if result or not _begin(workspace, stage, draft):
        return result or status.NO_ROOM
    source, lacking = workspace.image, NO_KIND
    for view in range(job.views):
        plan = record(workspace.states, VIEW_STATE, view).plan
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
        result = dispatch(stage.stagers, KINDS, (address(source.decoding), address(draft)))
        assign(source.decoding.pixels, draft.pixels)
        as_whole_image(source.decoding, orientation)
    charge(workspace, DECODING)
    scratch = record(workspace.context.scratch, SCRATCH, 0)
    for view in range(0 if result else job.views):
        used = scratch.used
        assign(draft.pixels, source.decoding.pixels)
        draft.in_columns = not turns(orientation)[2]
        if job.views > 1:  # views run side by side, so none takes memory that another has used
            draft.owned[1] = draft.spare[1] = 0
        result = result or _stage_view(job, workspace, stage, draft, view, on_cpu)
        scratch.used = used
    parcel = parcel_of(draft)
    if result:
        return result
    if parcel.size > draft.room:
        return records.PARCEL_FULL
    if on_cpu < records.EVERYTHING and parcel.size + parcel.work > stage.most_work:
        return records.DECLINED
    parcel.tasks = parcel.size
    parcel.size += aligned(parcel.count * _TASK_BYTES)
    return status.OK


@entry
def stage_rows(job_at: int, workspace_at: int, cursor_at: int, stage_at: int, draft_at: int) -> int:
    """Stages the row in hand and then the cursor's. One whose status is not OK stays in hand.

    After BLOCK_FULL, a call with the same draft posts its parcel without making it again.
    """
    job, workspace = record(job_at, JOB, 0), record(workspace_at, WORKSPACE, 0)
    stage, draft = record(stage_at, STAGE, 0), record(draft_at, DRAFT, 0)
    workspace.clock, on_cpu = nanoseconds(), stage.least_on_cpu
    while claim_row(job, workspace, cursor_at):
        result = status.OK if draft.finished else _stage_row(job, workspace, stage, draft, on_cpu)
        result = result or _post(stage, draft)
        charge(workspace, AUGMENTING)
        if result == records.PARCEL_FULL:
            store(stage.room, max(load(stage.room, int64), 2 * parcel_of(draft).size))
        elif result == records.DECLINED:
            on_cpu = pointer(stage.on_cpu, int64)[workspace.row] + 1
        elif result:
            return result
        else:
            workspace.row, on_cpu = -1, stage.least_on_cpu
    return status.OK
