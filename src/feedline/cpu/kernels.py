"""The CPU's row kernel: it decodes each planned row, runs its views and writes them.

A view is written straight into its batch if that is allocated and has its shape. Otherwise it is
*parked*: copied to a block of the job's, from which it is written once all shapes are known.
"""

import numpy as np
from numba import uint8

from feedline.codecs.pixels import PIXELS, PIXELS_BYTES
from feedline.jit import status
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.libc import nanoseconds
from feedline.jit.memory import Record, address, copy, load, record, stack_bytes
from feedline.jit.scratch import SCRATCH, SLACK, take
from feedline.jit.table import dispatch
from feedline.ops.common import FILL_MARGINS, WRITE_MASK, assign, run_operations
from feedline.ops.write import (
    UINT8,
    batch_dtype,
    copy_interleaved,
    copy_planes,
    item_bytes,
    writer_slot,
)
from feedline.plan.operations import AFFINE, OPERATION
from feedline.plan.program import PROGRAM
from feedline.runtime.decoding import decode_source
from feedline.runtime.permits import PERMIT, acquire, release
from feedline.runtime.planning import (
    charge,
    claim_row,
    decode_planned_target,
    plan_row,
    views_in_hand,
)
from feedline.runtime.records import (
    AUGMENTING,
    CURSOR,
    DECODING,
    ID_BYTES,
    JOB,
    SLOT,
    VIEW_STATE,
    WORKSPACE,
    address_in_batch,
    asked_dtype,
    destination_of,
    holds_ids,
    holds_values,
    plan_for_layer,
    plan_of,
    size_in_batch,
    slot_number,
    source_of,
)

# The free part of the block that one thread parks in.
BLOCK = np.dtype([("next", "i8"), ("end", "i8"), ("wanted", "i8")], align=True)
BLOCK_FULL = 100  # a status of this kernel's own

# A parked slot. Its planes follow it.
_PARKED = np.dtype([("pixels", PIXELS), ("is_scaled", "i8"), ("scaling", OPERATION)], align=True)
_PARKED_BYTES, _OPERATION_BYTES = _PARKED.itemsize, OPERATION.itemsize


@inlined
def _parked_bytes(values: int, item: int) -> int:
    return _PARKED_BYTES + values * item + 63 & -64


@inlined
def _is_paused(job: Record, workspace: Record, view: int) -> bool:
    state = record(workspace.states, VIEW_STATE, view)
    return state.plan.step < record(job.programs, PROGRAM, view).count


@inlined
def _most_parked_bytes(job: Record, workspace: Record) -> int:
    """Is asked before decoding, so that a full block does not cost a second decode."""
    total, (first_view, stop) = 0, views_in_hand(job, workspace)
    for view in range(first_view, stop):
        for layer in range(0 if _is_paused(job, workspace, view) else job.layers):
            number = slot_number(job, workspace.row, view, layer)
            if not address_in_batch(job, number):
                slot = record(job.slots, SLOT, number)
                is_deep = plan_for_layer(job, plan_of(workspace, view), layer).depth != 0
                item = 4 if is_deep else min(slot.item, 4)
                total += _parked_bytes(slot.height * slot.width * slot.channels, item)
    return total


@kernel
def _write(job: Record, context: Record, number: int, pixels: Record, scaling: int) -> int:
    """Writes a slot into its batch, unless the batch has no place for it."""
    place, out = destination_of(job, number), address_in_batch(job, number)
    if not out:
        return status.OK
    width, height = size_in_batch(job, number)
    if place.item == ID_BYTES:
        planes, together, item, fill = 1, 1, ID_BYTES, job.id_fill
        ids = address(pixels), address(context), out, width
        result = dispatch(context.kernels, WRITE_MASK, ids)
    else:
        layer = number % job.layers
        dtype = batch_dtype(asked_dtype(job, layer), place.item)
        fill = job.value_fill if holds_values(job, layer) else job.image_fills[place.item // 4]
        planes, together = (1, place.channels) if job.interleaved else (place.channels, 1)
        item, writer = item_bytes(dtype), writer_slot(pixels.item, dtype, together)
        image = scaling, address(pixels), address(context), out, width, height
        result = dispatch(context.kernels, writer, image)
    if result or job.as_list or not job.pads:
        return result
    filled = pixels.width * together, pixels.height, place.width * together, place.height
    return dispatch(context.kernels, FILL_MARGINS, (out, planes, *filled, item, fill))


@inlined
def _park(slot: Record, context: Record, block: Record, pixels: Record, scaling: int) -> int:
    """Bounds: `_most_parked_bytes` has been checked, and counts at least the pixels' item."""
    slot.parked, parked = block.next, record(block.next, _PARKED, 0)
    block.next += _parked_bytes(pixels.width * pixels.height * pixels.channels, pixels.item)
    parked.is_scaled = scaling != 0
    if scaling:
        copy(address(parked.scaling), scaling, _OPERATION_BYTES)
    result = copy_planes(pixels, context, slot.parked + _PARKED_BYTES)
    assign(parked.pixels, pixels)
    return result


@inlined
def _run_view(job: Record, workspace: Record, block: Record, view: int) -> int:
    """Returns NEEDS_PYTHON if the view is paused, and leaves its layers in scratch memory."""
    state, context = record(workspace.states, VIEW_STATE, view), workspace.context
    plan, is_paused = state.plan, _is_paused(job, workspace, view)
    layers = take(context.scratch, job.layers * PIXELS_BYTES)
    if layers == 0:
        return status.NO_ROOM
    state.paused = layers if is_paused else 0
    for layer in range(0 if plan.placement.tile.is_hidden else job.layers):
        pixels, own = record(layers, PIXELS, layer), plan_for_layer(job, plan, layer)
        last, is_ids = record(own.operations, OPERATION, own.count - 1), holds_ids(job, layer)
        # Writers apply a final scaling for nothing, but only on the way to a float type.
        is_left = not is_ids and last.kind == AFFINE and job.dtype != UINT8 and not is_paused
        scaling = address(last) if is_left else 0
        assign(pixels, source_of(workspace, layer).decoding.pixels)
        result = run_operations(own, own.count - is_left, pixels, context, is_ids)
        number = slot_number(job, workspace.row, view, layer)
        if result:
            return result
        if is_paused:
            result = _keep_for_python(pixels, context, is_ids)
        elif address_in_batch(job, number):
            result = _write(job, context, number, pixels, scaling)
        else:
            result = _park(record(job.slots, SLOT, number), context, block, pixels, scaling)
        if result:
            return result
    return status.NEEDS_PYTHON if is_paused else status.OK


@inlined
def _keep_for_python(pixels: Record, context: Record, is_ids: bool) -> int:
    """Lays the pixels out as [H, W, C], which NumPy would take far longer to do."""
    out = take(context.scratch, pixels.width * pixels.height * pixels.channels * pixels.item)
    if out == 0:
        return status.NO_ROOM
    return copy_planes(pixels, context, out) if is_ids else copy_interleaved(pixels, context, out)


@inlined
def _run_row(job: Record, workspace: Record, block: Record) -> int:
    result, orientation, window = plan_row(job, workspace)
    wanted = 0 if result else _most_parked_bytes(job, workspace)
    if wanted:
        # A writer's last vector may read past the last parked line.
        block.wanted = wanted + SLACK
        result = BLOCK_FULL if block.next + block.wanted > block.end else status.OK
    result = result or decode_source(source_of(workspace, 0), orientation, window)
    result = result or decode_planned_target(job, workspace)
    charge(workspace, DECODING)
    if result:
        return result
    scratch, outcome = record(workspace.context.scratch, SCRATCH, 0), status.OK
    first_view, stop = views_in_hand(job, workspace)
    for view in range(first_view, stop):
        used = scratch.used
        result = _run_view(job, workspace, block, view)
        if result == status.OK:
            scratch.used = used
        elif result == status.NEEDS_PYTHON:
            outcome = result
        else:
            return result
    charge(workspace, AUGMENTING)
    return outcome


@entry
def run_rows(job_at: int, workspace_at: int, cursor_at: int, block_at: int, permit_at: int) -> int:
    """Runs the row in hand and then the cursor's. A row whose status is not OK stays in hand."""
    job, workspace = record(job_at, JOB, 0), record(workspace_at, WORKSPACE, 0)
    acquire(record(permit_at, PERMIT, 0))
    workspace.clock = nanoseconds()
    while claim_row(job, workspace, cursor_at):
        result = _run_row(job, workspace, record(block_at, BLOCK, 0))
        if result:
            return result
        workspace.row = -1
    if record(cursor_at, CURSOR, 0).stop:  # An empty cursor is for one row, and more may follow.
        release(record(permit_at, PERMIT, 0))
    # The thread that got the permit may have had this core since. That is no wait for the GIL.
    workspace.clock = nanoseconds()
    return status.OK


@entry
def write_parked(job_at: int, workspace_at: int, rows: int) -> int:
    """Writes the parked slots of the rows that loaded. After UNCOMPILED, it is called again."""
    job, context = record(job_at, JOB, 0), record(workspace_at, WORKSPACE, 0).context
    pixels = record(stack_bytes(PIXELS_BYTES), PIXELS, 0)
    for row in range(rows):
        for within_row in range(0 if load(job.failed + row, uint8) else job.views * job.layers):
            number = slot_number(job, row, 0, within_row)
            slot = record(job.slots, SLOT, number)
            if slot.parked and not job.cancelled:
                parked = record(slot.parked, _PARKED, 0)
                assign(pixels, parked.pixels)
                scaling = address(parked.scaling) if parked.is_scaled else 0
                result = _write(job, context, number, pixels, scaling)
                if result:
                    return result
                slot.parked = 0
    return status.OK
