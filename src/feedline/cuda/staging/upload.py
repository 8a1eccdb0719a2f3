"""Builds a row's upload: its bytes, its working memory on the GPU, and its tasks."""

import numpy as np

from feedline.codecs.pixels import PIXELS
from feedline.cuda.records import DETAILS_AT, SEEK_RESULT, TASK, UPLOAD, WORK, number_of
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, copy, fill, record
from feedline.ops.common import assign
from feedline.plan.operations import OPERATION

ALIGNMENT = 128  # a line of the GPU's cache

UPLOAD_BUILDER = np.dtype(
    [
        ("upload", "i8"),
        ("room", "i8"),
        ("tasks", "i8"),  # they join the upload when it is complete
        ("finished", "i8"),  # the room that a complete upload needs, while it waits for a block
        ("level", "i8"),
        ("context", "i8"),  # for the CPU's kernels
        ("pixels", PIXELS),  # the image as the tasks so far leave it
        ("owned", "i8", 2),  # the start and size of that image's memory, if no other view reads it
        ("spare", "i8", 2),  # the start and size of memory that is no longer read
        # Whether the CPU would hold the image column by column, which decides the order of sums.
        ("in_columns", "i8"),
    ],
    align=True,
)
_TASK_BYTES, _OPERATION_BYTES = TASK.itemsize, OPERATION.itemsize
_PACK = number_of("memory.pack")
_RESULT_BYTES = SEEK_RESULT.itemsize


@inlined
def aligned(size: int) -> int:
    return size + ALIGNMENT - 1 & -ALIGNMENT


@inlined
def seek_bytes(upload: Record) -> int:
    return aligned(upload.piece_count * _RESULT_BYTES)


@inlined
def extra_bytes(upload: Record) -> int:
    """The room for an upload's sorted tasks and its seek results, on the host and the GPU."""
    return aligned(upload.count * _TASK_BYTES) + seek_bytes(upload)


@inlined
def upload_of(builder: Record) -> Record:
    return record(builder.upload, UPLOAD, 0)


@inlined
def reserve(builder: Record, size: int) -> int:
    """Reserves bytes in the upload, and returns their offset.

    It returns 0 if they do not fit, and then no later ones fit either.
    """
    upload = upload_of(builder)
    start = upload.size
    upload.size += aligned(size)
    return start if upload.size <= builder.room else 0


@inlined
def work(builder: Record, size: int) -> int:
    """Reserves uninitialised working memory on the GPU."""
    upload = upload_of(builder)
    upload.work += aligned(size)
    return WORK + upload.work - aligned(size)


@kernel
def next_memory(builder: Record, size: int) -> int:
    """Memory for the result of a task that is the last to read the image."""
    start, room = builder.spare[0], builder.spare[1]
    if size > room:
        if start + aligned(room) == WORK + upload_of(builder).work:  # the last piece can grow
            upload_of(builder).work -= aligned(room)
        start = work(builder, size)
        room = size
    builder.spare[0], builder.spare[1] = builder.owned[0], builder.owned[1]
    builder.owned[0], builder.owned[1] = start, room
    return start


@kernel
def add_task(builder: Record, number: int, size: int) -> Record:
    """Adds a task that reads the image, after all tasks of this view so far."""
    upload = upload_of(builder)
    task = record(builder.tasks, TASK, upload.count)
    fill(address(task), 0, _TASK_BYTES)
    task.kernel, task.level, task.size = number, builder.level, size
    assign(task.source, builder.pixels)
    upload.count += 1
    builder.level += 1
    return task


@inlined
def details(task: Record, layout: np.dtype) -> Record:
    """A task's `details`, as a record of this layout."""
    return record(address(task) + DETAILS_AT, layout, 0)


@inlined
def carry(task: Record, operation: Record) -> None:
    """Gives the task's kernel the plan's own record to read."""
    copy(address(task) + DETAILS_AT, address(operation), _OPERATION_BYTES)


@kernel
def add_remake(
    builder: Record, number: int, width: int, height: int, channels: int, item: int
) -> Record:
    """Adds a task that makes a new image of the old one."""
    task = add_task(builder, number, width * height)
    pixels = builder.pixels
    plane = 4 * width * height
    task.target = pixels.address = next_memory(builder, plane * (1 if item == 1 else channels))
    task.width = pixels.width = width
    task.height = pixels.height = height
    task.channels = pixels.channels = channels
    task.item = pixels.item = item
    pixels.x_stride = 4
    pixels.y_stride = 4 * width
    builder.in_columns = 0
    pixels.c_stride = 1 if item == 1 else plane
    return task


@inlined
def add_change(builder: Record, number: int, width: int, height: int, item: int) -> Record:
    """Like `add_remake`, with the same number of channels."""
    return add_remake(builder, number, width, height, builder.pixels.channels, item)


@inlined
def add_alike(builder: Record, number: int) -> Record:
    """Like `add_remake`, with the same shape and type."""
    return add_change(
        builder, number, builder.pixels.width, builder.pixels.height, builder.pixels.item
    )


@kernel
def send(builder: Record, source: int, size: int) -> int:
    """Copies bytes into the upload, and returns what `reserve` returns.

    An upload that overflows is built again with more room.
    """
    start = reserve(builder, size)
    if start:
        copy(builder.upload + start, source, size)
    return start


@kernel
def as_words(builder: Record) -> None:
    """Makes sure that a uint8 image has a word for each pixel."""
    if builder.pixels.x_stride & 3:
        add_alike(builder, _PACK)
