"""A parcel while it is being made."""

import numpy as np

from feedline.codecs.pixels import PIXELS
from feedline.cuda.records import ANSWER, DETAILS_AT, PARCEL, TASK, WORK, number_of
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, copy, fill, record
from feedline.ops.common import assign
from feedline.plan.operations import OPERATION

ALIGNMENT = 128  # a line of the GPU's cache

DRAFT = np.dtype(
    [
        ("parcel", "i8"),
        ("room", "i8"),
        ("tasks", "i8"),  # they join the parcel when it is complete
        ("finished", "i8"),  # the room that it needs, while it is complete and waits for a block
        ("level", "i8"),
        ("context", "i8"),  # for the CPU's kernels
        ("pixels", PIXELS),  # the image as the tasks so far leave it
        # The start and size of that image's memory, if no other view reads it, and of some that is
        # no longer read at all.
        ("owned", "i8", 2),
        ("spare", "i8", 2),
        ("in_columns", "i8"),  # whether the CPU would hold the image so, which orders some sums
    ],
    align=True,
)
_TASK_BYTES, _OPERATION_BYTES = TASK.itemsize, OPERATION.itemsize
_PACK, _ANSWER_BYTES = number_of("memory.pack"), ANSWER.itemsize


@inlined
def aligned(size: int) -> int:
    return size + ALIGNMENT - 1 & -ALIGNMENT


@inlined
def answer_bytes(parcel: Record) -> int:
    return aligned(parcel.piece_count * _ANSWER_BYTES)


@inlined
def extra_bytes(parcel: Record) -> int:
    """The room for a parcel's sorted tasks and its answers, on the host and on the GPU alike."""
    return aligned(parcel.count * _TASK_BYTES) + answer_bytes(parcel)


@inlined
def parcel_of(draft: Record) -> Record:
    return record(draft.parcel, PARCEL, 0)


@inlined
def reserve(draft: Record, size: int) -> int:
    """The offset of bytes to upload, or 0 if they do not fit; then no later ones do."""
    parcel = parcel_of(draft)
    start = parcel.size
    parcel.size += aligned(size)
    return start if parcel.size <= draft.room else 0


@inlined
def work(draft: Record, size: int) -> int:
    """Uninitialised memory on the GPU."""
    parcel = parcel_of(draft)
    parcel.work += aligned(size)
    return WORK + parcel.work - aligned(size)


@kernel
def next_memory(draft: Record, size: int) -> int:
    """Memory for the result of a task that is the last to read the image."""
    start, room = draft.spare[0], draft.spare[1]
    if size > room:
        if start + aligned(room) == WORK + parcel_of(draft).work:  # the last piece can grow
            parcel_of(draft).work -= aligned(room)
        start, room = work(draft, size), size
    draft.spare[0], draft.spare[1] = draft.owned[0], draft.owned[1]
    draft.owned[0], draft.owned[1] = start, room
    return start


@kernel
def add_task(draft: Record, number: int, size: int) -> Record:
    """Adds a task that reads the image, after all tasks of this view so far."""
    parcel = parcel_of(draft)
    task = record(draft.tasks, TASK, parcel.count)
    fill(address(task), 0, _TASK_BYTES)
    task.kernel, task.level, task.size = number, draft.level, size
    assign(task.source, draft.pixels)
    parcel.count += 1
    draft.level += 1
    return task


@inlined
def details(task: Record, layout: np.dtype) -> Record:
    return record(address(task) + DETAILS_AT, layout, 0)


@inlined
def carry(task: Record, operation: Record) -> None:
    """Gives the task's kernel the plan's own record to read."""
    copy(address(task) + DETAILS_AT, address(operation), _OPERATION_BYTES)


@kernel
def add_remake(
    draft: Record, number: int, width: int, height: int, channels: int, item: int
) -> Record:
    """Adds a task that makes a new image of the old one."""
    task, pixels = add_task(draft, number, width * height), draft.pixels
    plane = 4 * width * height
    task.target = pixels.address = next_memory(draft, plane * (1 if item == 1 else channels))
    task.width = pixels.width = width
    task.height = pixels.height = height
    task.channels = pixels.channels = channels
    task.item = pixels.item = item
    pixels.x_stride, pixels.y_stride, draft.in_columns = 4, 4 * width, 0
    pixels.c_stride = 1 if item == 1 else plane
    return task


@inlined
def add_change(draft: Record, number: int, width: int, height: int, item: int) -> Record:
    return add_remake(draft, number, width, height, draft.pixels.channels, item)


@inlined
def add_alike(draft: Record, number: int) -> Record:
    return add_change(draft, number, draft.pixels.width, draft.pixels.height, draft.pixels.item)


@kernel
def send(draft: Record, source: int, size: int) -> int:
    """Uploads some bytes; returns as `reserve` does. A parcel that has overflowed is made again."""
    start = reserve(draft, size)
    if start:
        copy(draft.parcel + start, source, size)
    return start


@kernel
def as_words(draft: Record) -> None:
    """Makes sure that a uint8 image has a word for each pixel."""
    if draft.pixels.x_stride & 3:
        add_alike(draft, _PACK)
