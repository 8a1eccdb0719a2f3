"""The first half of every backend's row kernel: take a row, read it, open it and plan its views.

A row whose status is not OK stays in hand. Python attends to the status, and the row starts again.
"""

from numba import int64, uint8

from feedline.codecs.pixels import MAX_PIXELS
from feedline.jit import status
from feedline.jit.kernel import inlined, kernel
from feedline.jit.libc import nanoseconds
from feedline.jit.memory import Record, address, call, copy, fetch_add, load, record
from feedline.jit.scratch import SCRATCH, take
from feedline.jit.table import dispatch
from feedline.ops.common import DEEPEN, KEEP_VALUES, MAP_MASK
from feedline.ops.masks import TABLE
from feedline.plan.geometry import follow_resize
from feedline.plan.given import CALL
from feedline.plan.limits import too_large
from feedline.plan.operations import NO_KIND, OPERATION, WINDOWED
from feedline.plan.placement import PLACEMENT
from feedline.plan.plan import PLAN, restart
from feedline.plan.program import AS_BYTES, PROGRAM, begin, draw
from feedline.plan.weights import reach
from feedline.runtime.decoding import decode_source, open_source, turn_upright, upright_size
from feedline.runtime.records import (
    ABSENT,
    AUGMENTING,
    CURSOR,
    DECODING,
    ID_BYTES,
    REQUEST,
    SLOT,
    STORAGE,
    VIEW_STATE,
    holds_ids,
    holds_values,
    plan_for_layer,
    plan_of,
    request_of,
    slot_number,
    source_of,
)
from feedline.storage.spans import SPAN

Window = tuple[int, int, int, int]  # left, top, width, height

_PLAN_BYTES, _PLACEMENT_BYTES, _CALL_BYTES = PLAN.itemsize, PLACEMENT.itemsize, CALL.itemsize
_STATE_BYTES, _OPERATION_BYTES = VIEW_STATE.itemsize, OPERATION.itemsize


@kernel
def charge(workspace: Record, stage: int) -> None:
    """Counts the time since the last call towards a stage."""
    now = nanoseconds()
    workspace.nanoseconds[stage] += now - workspace.clock
    workspace.clock = now


@inlined
def claim_row(job: Record, workspace: Record, cursor_at: int) -> bool:
    """Makes sure that the workspace has a row in hand, unless none is left."""
    while workspace.row < 0:
        row = fetch_add(cursor_at, 1)
        if row >= record(cursor_at, CURSOR, 0).stop or job.cancelled:
            return False
        if not load(job.failed + row, uint8):
            workspace.row, workspace.is_resumed = row, 0
            for layer in range(job.layers):
                source_of(workspace, layer).given.address = 0
    return True


@inlined
def span_of(job: Record, workspace: Record, layer: int) -> Record:
    return record(job.spans[layer], SPAN, workspace.row)


@inlined
def mask_table(job: Record, workspace: Record, layer: int) -> int:
    """The address of the table that a layer of the row in hand has yet to go through, or 0."""
    is_pending = job.mask_tables and layer == 1 and not workspace.is_resumed
    return load(job.mask_tables + 8 * workspace.row, int64) if is_pending else 0


@inlined
def views_in_hand(job: Record, workspace: Record) -> tuple[int, int]:
    """The range of views to run. A Python step resumes one at a time."""
    return (
        (workspace.view_number, workspace.view_number + 1)
        if workspace.is_resumed
        else (0, job.views)
    )


@inlined
def read_row(job: Record, workspace: Record, every_layer: bool) -> int:
    """Passes over layers that Python has decoded, unless `every_layer` is wanted."""
    for layer in range(job.layers):
        source = source_of(workspace, layer)
        source.ready = 0
        if every_layer or not source.given.address:
            workspace.layer, span = layer, span_of(job, workspace, layer)
            result = call(job.read_span, (address(span), workspace.context.scratch))
            if result:
                return result
    workspace.layer = 0
    charge(workspace, STORAGE)
    return status.OK


@inlined
def _load_ids(job: Record, workspace: Record, layer: int, orientation: int) -> int:
    """Decodes a whole layer of ids, and turns it if it was drawn on the stored pixels."""
    image, ids = source_of(workspace, 0), source_of(workspace, layer)
    size, pixels = upright_size(ids, 1), ids.decoding.pixels
    fits_stored = size == upright_size(image, 1)
    fits_upright = size == upright_size(image, orientation)
    if not (fits_stored or fits_upright or workspace.is_resumed):
        return status.MASK_SIZE
    result = decode_source(ids, 1, (0, 0, size[0], size[1]))
    table = mask_table(job, workspace, layer)
    if result == status.OK and (table or pixels.channels > 1):
        arguments = address(pixels), address(workspace.context), table
        result = dispatch(workspace.context.kernels, MAP_MASK, arguments)
    turn_upright(pixels, orientation if fits_stored and (job.turn_masks or not fits_upright) else 1)
    return result


@inlined
def _is_multiple(job: Record, size: tuple[int, int], of: tuple[int, int]) -> bool:
    times = job.target_scale or size[0] // of[0]
    return size == (times * of[0], times * of[1])


@inlined
def _line_up_target(job: Record, workspace: Record, orientation: int) -> int:
    """Chooses the target's turn: by its own EXIF, or the image's if it fits the stored pixels."""
    image, target = source_of(workspace, 0), source_of(workspace, job.target_layer)
    own = target.decoding.orientation if job.upright else 1
    fits_stored = _is_multiple(job, upright_size(target, 1), upright_size(image, 1))
    fits_upright = _is_multiple(job, upright_size(target, own), upright_size(image, orientation))
    target.turn = orientation if fits_stored and (job.turn_masks or not fits_upright) else own
    return status.OK if fits_stored or fits_upright else status.TARGET_SIZE


@inlined
def open_row(job: Record, workspace: Record) -> tuple[int, int]:
    """Opens the images and decodes the ids. Returns a status and the EXIF orientation."""
    orientation = 1
    for layer in range(job.layers):
        workspace.layer, source = layer, source_of(workspace, layer)
        if holds_ids(job, layer):
            table = mask_table(job, workspace, layer)
            source.decoding.channels = 3 if table and record(table, TABLE, 0).by_colour else 0
        result = open_source(source, span_of(job, workspace, layer))
        if holds_ids(job, layer):
            result = result or _load_ids(job, workspace, layer, orientation)
        elif layer:
            result = result or _line_up_target(job, workspace, orientation)
        elif job.upright:
            orientation = source.decoding.orientation
        if result:
            return result, 1
    workspace.layer = 0
    return status.OK, orientation


@inlined
def _take_from_request(job: Record, workspace: Record, plan: Record, view: int) -> None:
    request = record(job.requests, REQUEST, request_of(job, workspace.row))
    row = workspace.row - request.start
    plan.batch_height, plan.batch_width = request.height, request.width
    plan.source, plan.calls, plan.call_count = row % request.sources, 0, 0
    second_source = job.failed + workspace.row - plan.source + 1
    plan.has_partners = request.sources > 1 and load(second_source, uint8) != ABSENT
    plan.batch_key = load(job.keys + 8 * request.start, int64)
    plan.epoch = load(job.epochs + 8 * workspace.row, int64) if job.epochs else 0
    if request.calls:
        bounds = request.call_bounds + 8 * (row * job.views + view)
        plan.calls = request.calls + _CALL_BYTES * load(bounds, int64)
        plan.call_count = load(bounds + 8, int64) - load(bounds, int64)


@inlined
def _depth_of(job: Record, workspace: Record, layer: int) -> int:
    """Is not 0 if a layer's pixels are floats for which the steps plan as for uint8."""
    if workspace.is_resumed or holds_values(job, layer):
        return 0
    if workspace.earlier_plan:
        earlier = record(workspace.earlier_plan, PLAN, 0)
        return earlier.target_depth if layer else earlier.depth
    return source_of(workspace, layer).decoding.depth


@kernel
def _follow_depth(job: Record, workspace: Record, plan: Record, program: Record) -> int:
    """Rewrites the operations for a deep image or target, and for a target of values."""
    kernels, scratch, result = workspace.context.kernels, workspace.context.scratch, status.OK
    plan.depth = _depth_of(job, workspace, 0)
    if plan.depth:
        ending = AS_BYTES if plan.step < program.count else program.deep_ending
        result = dispatch(kernels, DEEPEN, (address(plan), ending, scratch))
    if result or not plan.target:
        return result
    target = record(plan.target, PLAN, 0)
    target.depth = _depth_of(job, workspace, job.target_layer)
    if job.target_fill:
        result = dispatch(kernels, KEEP_VALUES, (plan.target, job.target_fill))
    elif target.depth:
        result = dispatch(kernels, DEEPEN, (plan.target, program.deep_ending, scratch))
    plan.target_depth = target.depth
    return result


@inlined
def _form_of(job: Record, workspace: Record, layer: int) -> tuple[int, int]:
    """The channels and the item size that an open image has once it is decoded."""
    source, span = source_of(workspace, layer), span_of(job, workspace, layer)
    if workspace.earlier_plan:
        pixels = source.given if workspace.is_resumed else source.decoding.pixels
        return pixels.channels, 1 if _depth_of(job, workspace, layer) else pixels.item
    if span.item:
        return span.shape[2], span.item
    return source.decoding.channels, 4 if holds_values(job, layer) else 1


@kernel
def _begin_target(job: Record, workspace: Record, plan: Record, program: Record) -> int:
    """Gives a plan that has just been started a second one, for the target."""
    room = _PLAN_BYTES + program.most_operations * _OPERATION_BYTES
    plan.target = take(workspace.context.scratch, room)
    if plan.target == 0:
        return status.NO_ROOM
    target, source = record(plan.target, PLAN, 0), source_of(workspace, job.target_layer)
    width, height = upright_size(source, source.turn)
    channels, item = _form_of(job, workspace, job.target_layer)
    begin(target, program, plan.target + _PLAN_BYTES, width, height)
    restart(target, width, height, channels, item)
    plan.target_scale, plan.converts_target = width // plan.width, job.target_fill == 0
    return status.OK


@kernel
def _is_too_large(plan: Record) -> bool:
    for i in range(plan.count):  # noqa: SIM110
        if too_large(plan.operations + i * _OPERATION_BYTES):
            return True
    return False


@inlined
def plan_view(
    job: Record, workspace: Record, plan: Record, program: Record, view: int, orientation: int
) -> int:
    """Draws one program's plan for the row in hand, whose sources are open."""
    operations = take(workspace.context.scratch, program.most_operations * _OPERATION_BYTES)
    if operations == 0:
        return status.NO_ROOM
    image, span = source_of(workspace, 0), span_of(job, workspace, 0)
    width, height = upright_size(image, orientation)
    if workspace.earlier_plan:
        # Its addresses may be those of another process, so each is set again.
        copy(address(plan), workspace.earlier_plan, _PLAN_BYTES)
        plan.operations, plan.change_geometry = operations, program.change_geometry
        plan.target = 0
        plan.objects.count *= workspace.is_resumed
        follow_resize(plan, width, height)  # A Python step that changes the size counts as one.
    else:
        begin(plan, program, operations, width, height)
        plan.orientation, plan.file_orientation = orientation, image.decoding.orientation
    if not workspace.is_resumed:
        plan.boxes, plan.box_count = span.boxes, span.box_count
    _take_from_request(job, workspace, plan, view)
    if job.objects:
        arguments = job.objects, address(plan), workspace.row, view, workspace.is_resumed
        result = call(load(job.objects, int64), arguments)
        if result:
            return result
    # A mask that is delivered whole need not have the image's size, so steps cannot look at it.
    has_mask = job.layers > 1 and holds_ids(job, 1) and not program.whole_mask
    plan.mask = address(source_of(workspace, 1).decoding.pixels) if has_mask else 0
    plan.kernels, plan.context = workspace.context.kernels, address(workspace.context)
    channels, item = _form_of(job, workspace, 0)
    restart(plan, width, height, channels, item)
    if job.target_layer and _begin_target(job, workspace, plan, program):
        return status.NO_ROOM
    draw(address(plan), program, load(job.keys + 8 * workspace.row, int64))
    if _is_too_large(plan) or (plan.target and _is_too_large(record(plan.target, PLAN, 0))):
        return status.TOO_LARGE
    for i in range(plan.count if program.whole_mask else 0):
        record(operations, OPERATION, i).mask_kind = NO_KIND
    if plan.refused:
        return status.REFUSED if plan.refused > 0 else -plan.refused
    return _follow_depth(job, workspace, plan, program)


@inlined
def window_of(plan: Record) -> Window:
    """The part of the upright image that a plan reads."""
    first = record(plan.operations, WINDOWED, 0)
    (left, width), (top, height) = reach(first.x, first.filter), reach(first.y, first.filter)
    return left, top, width, height


@kernel
def window_of_views(job: Record, workspace: Record, layer: int) -> Window:
    """The part of the upright image, or target, that the planned views in hand read."""
    left = top = MAX_PIXELS
    right = bottom = 0
    first_view, stop = views_in_hand(job, workspace)
    for view in range(first_view, stop):
        x, y, width, height = window_of(plan_for_layer(job, plan_of(workspace, view), layer))
        left, top = min(left, x), min(top, y)
        right, bottom = max(right, x + width), max(bottom, y + height)
    return left, top, right - left, bottom - top


@kernel
def decode_target(job: Record, workspace: Record, window: Window) -> int:
    """As `decode_source`, for the target of a row that has one."""
    target = source_of(workspace, job.target_layer)
    result = decode_source(target, target.turn, window)
    workspace.layer = job.target_layer if result else 0
    return result


@inlined
def decode_planned_target(job: Record, workspace: Record) -> int:
    """Decodes as much of the row's target, if it has one, as the views read."""
    if not job.target_layer:
        return status.OK
    return decode_target(job, workspace, window_of_views(job, workspace, job.target_layer))


@inlined
def _note_shapes(job: Record, workspace: Record, view: int) -> None:
    """Tells the job's `Batches` the shapes that the view's plan leaves, and its placement."""
    plan, is_whole = plan_of(workspace, view), record(job.programs, PROGRAM, view).whole_mask
    tile = plan.placement.tile
    for layer in range(job.layers):
        slot = record(job.slots, SLOT, slot_number(job, workspace.row, view, layer))
        own, is_ids = plan_for_layer(job, plan, layer), holds_ids(job, layer)
        times = plan.target_scale if layer and not is_ids else 1
        slot.height = times * (tile.whole_height or plan.height)
        slot.width = times * (tile.whole_width or plan.width)
        slot.left, slot.top, slot.parked = times * tile.left, times * tile.top, 0
        slot.channels, slot.item = (1, ID_BYTES) if is_ids else (own.channels, own.item)
        if is_ids and is_whole:
            pixels = source_of(workspace, layer).decoding.pixels
            slot.height, slot.width = pixels.height, pixels.width
    if job.placements:
        placement = job.placements + (workspace.row * job.views + view) * _PLACEMENT_BYTES
        copy(placement, address(plan.placement), _PLACEMENT_BYTES)


@inlined
def plan_row(job: Record, workspace: Record) -> tuple[int, int, Window]:
    """Returns a status, the image's EXIF orientation, and the window that all views read."""
    scratch, nothing, orientation = workspace.context.scratch, (0, 0, 0, 0), 1
    record(scratch, SCRATCH, 0).used = 0
    if not workspace.is_resumed:
        workspace.earlier_plan = 0
    if job.pixel_cache and not workspace.is_resumed:
        result = call(load(job.pixel_cache, int64), (address(job), address(workspace)))
        is_cached = workspace.earlier_plan != 0
    else:
        result, is_cached = read_row(job, workspace, False), False
    if not (result or is_cached):
        result, orientation = open_row(job, workspace)
    if result:
        return result, 1, nothing
    workspace.states = take(scratch, job.views * _STATE_BYTES)
    if workspace.states == 0:
        return status.NO_ROOM, 1, nothing
    charge(workspace, DECODING)
    first_view, stop = views_in_hand(job, workspace)
    for view in range(first_view, stop):
        plan, program = plan_of(workspace, view), record(job.programs, PROGRAM, view)
        result = plan_view(job, workspace, plan, program, view, orientation)
        if result:
            workspace.view_number = view
            return result, 1, nothing
        if job.slots:
            _note_shapes(job, workspace, view)
    charge(workspace, AUGMENTING)
    return status.OK, orientation, window_of_views(job, workspace, 0)
