"""Gives uploads their places on the GPU, and sorts their tasks into launches."""

from numba import int64

from feedline.cuda.records import (
    KERNELS,
    LAUNCH,
    SCAN,
    TASK,
    UPLOAD,
    WAVE,
    WORK,
    WRITING,
    number_of,
)
from feedline.cuda.staging.upload import aligned, details, extra_bytes, seek_bytes
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, copy, fill, load, record

_KERNELS, _CHECK = len(KERNELS), number_of("huffman.decode_and_check")
_TASK_BYTES, _LAUNCH_BYTES = TASK.itemsize, LAUNCH.itemsize


@inlined
def _launch_of(task: Record, wave: Record) -> Record:
    level = task.level if task.level >= 0 else wave.levels - 1
    return record(wave.launches, LAUNCH, level * _KERNELS + task.kernel)


@inlined
def _placed(place: int, upload: int, work: int) -> int:
    return work + place - WORK if place >= WORK else upload + place


@inlined
def _choose(wave: Record) -> None:
    """Takes the uploads that fit, and counts the tasks of each launch."""
    at, wave.needed, wave.task_bytes, wave.seek_bytes = wave.start, 0, 0, 0
    while at < wave.end:
        upload = record(at, UPLOAD, 0)
        wave.needed += upload.size + extra_bytes(upload) + upload.work
        if wave.needed > wave.size:
            break
        for i in range(upload.count):
            _launch_of(record(at + upload.tasks, TASK, i), wave).count += 1
        wave.task_bytes += upload.count * _TASK_BYTES
        wave.seek_bytes += seek_bytes(upload)
        at += upload.size
    wave.stop, wave.task_bytes = at, aligned(wave.task_bytes)


@inlined
def _close_up(wave: Record) -> int:
    """Moves the launches that have work to the front, in their order, and returns their number."""
    count = 0
    for i in range(wave.levels * _KERNELS):
        launch = record(wave.launches, LAUNCH, i)
        if launch.total:
            launch.kernel = i % _KERNELS
            copy(wave.launches + count * _LAUNCH_BYTES, address(launch), _LAUNCH_BYTES)
            count += 1
    return count


@entry
def lay_out_wave(wave_at: int) -> int:
    """Writes the tasks of a wave at `wave.end`, launch by launch; returns how many those are.

    It takes the uploads from `wave.start` on that fit `wave.size`, which may be none.
    Bounds: each upload has claimed room for its tasks after the block's last one.
    A view whose entry in `wave.targets` is 0 is not written.
    """
    wave = record(wave_at, WAVE, 0)
    fill(wave.launches, 0, wave.levels * _KERNELS * _LAUNCH_BYTES)
    _choose(wave)
    first = 0
    for i in range(wave.levels * _KERNELS):
        launch = record(wave.launches, LAUNCH, i)
        launch.first, first, launch.count = first, first + launch.count, 0
    at, seek_results = wave.start, wave.stop - wave.start + wave.task_bytes
    work = seek_results + wave.seek_bytes
    while at < wave.stop:
        upload, place = record(at, UPLOAD, 0), at - wave.start
        for i in range(upload.count):
            staged = record(at + upload.tasks, TASK, i)
            launch = _launch_of(staged, wave)
            task = record(wave.end, TASK, launch.first + launch.count)
            copy(address(task), address(staged), _TASK_BYTES)
            task.upload, task.source.address = place, _placed(task.source.address, place, work)
            task.target, task.extra = (
                _placed(task.target, place, work),
                _placed(task.extra, place, work),
            )
            if task.level < 0:
                task.target = load(wave.targets + 8 * details(task, WRITING).slot, int64)
                task.size = task.size if task.target else 0
            elif task.kernel == _CHECK:
                details(task, SCAN).seek_results = seek_results
            launch.count += 1
            launch.largest, launch.total = max(launch.largest, task.size), launch.total + task.size
        at, seek_results, work = (
            at + upload.size,
            seek_results + seek_bytes(upload),
            work + upload.work,
        )
    return _close_up(wave)
