"""Uploads a wave and launches its kernels in one call, which does not hold the GIL.

Each function returns 0, or the status of the first call to the driver that failed.
"""

from numba import int32, int64

from feedline.cuda.records import CODE, KERNELS, LAUNCH, QUEUE, TASK, WAVE
from feedline.cuda.staging.answers import keep_answers
from feedline.cuda.staging.link import link
from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Record, call, fill, pointer, record, stack_bytes

_MOST_TASKS = 65535  # This is CUDA's limit on a grid's second axis.
_MOST_PROGRAMS = 4096  # for one task
_KERNELS, _TASK_BYTES = len(KERNELS), TASK.itemsize

# After our two, Triton adds arguments for scratch memory, which these kernels do not use. Their
# number depends on its version, and the driver reads only as many as a kernel has.
_ARGUMENTS = 8
_ARGUMENT_BYTES = 8 * _ARGUMENTS


@inlined
def _ask(function: int, arguments: tuple[int, ...]) -> int:
    """The driver's functions return an int32."""
    return int32(call(function, arguments))


@inlined
def _programs(code: Record, launch: Record) -> int:
    """Programs loop over a task, so one giant need not fill the grid with idle ones.

    The time of a serial kernel is that of its longest loop, so that one gets all that it can use.
    """
    size = launch.largest
    if not code.serial:
        size = min(size, 4 * launch.total // launch.count + 1)
    return min(-(-size // code.units), _MOST_PROGRAMS) if code.units else 1


@kernel
def _launch(queue: Record, number: int, launch: Record, memory: int, tasks: int) -> int:
    """`tasks` is the offset of the first task in `memory`."""
    code, values_at = record(queue.code, CODE, number), stack_bytes(_ARGUMENT_BYTES)
    places_at = stack_bytes(_ARGUMENT_BYTES)
    fill(values_at, 0, _ARGUMENT_BYTES)
    for i in range(_ARGUMENTS):
        pointer(places_at, int64)[i] = values_at + 8 * i
    values, programs = pointer(values_at, int64), _programs(code, launch)
    for done in range(0, launch.count, _MOST_TASKS):
        values[0], values[1] = memory, tasks + (launch.first + done) * _TASK_BYTES
        grid, block = (programs, min(launch.count - done, _MOST_TASKS), 1), (code.threads, 1, 1)
        arguments = (code.function, *grid, *block, code.shared, queue.stream, places_at, 0)
        result = _ask(queue.calls.launch, arguments)
        if result:
            return result
    return 0


@inlined
def _upload(queue: Record, wave: Record) -> int:
    """The tasks lie after the block's last parcel, so the last wave goes in one copy."""
    parcels, upload = wave.stop - wave.start, queue.calls.upload
    if wave.stop == wave.end:
        return _ask(upload, (wave.memory, wave.start, parcels + wave.task_bytes, queue.stream))
    result = _ask(upload, (wave.memory, wave.start, parcels, queue.stream))
    return result or _ask(upload, (wave.memory + parcels, wave.end, wave.task_bytes, queue.stream))


@inlined
def _wait(queue: Record) -> int:
    result = _ask(queue.calls.record_event, (queue.event, queue.stream))
    return result or _ask(queue.calls.wait_for_event, (queue.event,))


@entry
def send_wave(queue_at: int, wave_at: int) -> int:
    """Sends the parcels from `wave.start` on that fit the wave's memory, and sets `wave.stop`.

    If not even one fits, it only sets `wave.needed`. It waits for the GPU if there are answers to
    read, or if another wave will write its tasks over these.
    """
    queue, wave = record(queue_at, QUEUE, 0), record(wave_at, WAVE, 0)
    if not link(wave):
        return 0
    result = _ask(queue.calls.set_context, (queue.context,)) or _upload(queue, wave)
    tasks = wave.stop - wave.start
    for i in range(wave.levels * _KERNELS):
        launch = record(wave.launches, LAUNCH, i)
        if launch.total:
            result = result or _launch(queue, i % _KERNELS, launch, wave.memory, tasks)
    answers = wave.end + wave.task_bytes
    if wave.answer_bytes:
        copy = answers, wave.memory + tasks + wave.task_bytes, wave.answer_bytes, queue.stream
        result = result or _ask(queue.calls.download, copy)
    if wave.answer_bytes or wave.stop < wave.end:
        result = result or _wait(queue)
    if wave.answer_bytes and not result:
        keep_answers(wave, answers)
    return result


@entry
def launch_tasks(queue_at: int, number: int, launch_at: int, memory: int) -> int:
    """Launches one kernel on tasks that are at the start of `memory`."""
    queue = record(queue_at, QUEUE, 0)
    result = _ask(queue.calls.set_context, (queue.context,))
    return result or _launch(queue, number, record(launch_at, LAUNCH, 0), memory, 0)
