"""Gives parcels their places on the card, and sorts their tasks into launches."""

from numba import int64

from feedline.cuda.records import (
    ANSWER,
    KERNELS,
    LAUNCH,
    PARCEL,
    SCAN,
    TASK,
    WAVE,
    WORK,
    WRITING,
    number_of,
)
from feedline.cuda.staging.parcel import aligned, details
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, copy, load, record

_KERNELS, _CHECK = len(KERNELS), number_of("huffman.decode_and_check")
_TASK_BYTES, _ANSWER_BYTES = TASK.itemsize, ANSWER.itemsize


@inlined
def answer_bytes(parcel: Record) -> int:
    return aligned(parcel.piece_count * _ANSWER_BYTES)


@inlined
def _launch_of(task: Record, launches: int, levels: int) -> Record:
    level = task.level if task.level >= 0 else levels - 1
    return record(launches, LAUNCH, level * _KERNELS + task.kernel)


@inlined
def _placed(place: int, parcel: int, work: int) -> int:
    return work + place - WORK if place >= WORK else parcel + place


@inlined
def _choose(wave: Record, end: int, most_memory: int, launches: int, levels: int) -> None:
    at, wave.memory, wave.task_bytes, wave.answer_bytes = wave.start, 128, 0, 0
    while at < end:
        parcel = record(at, PARCEL, 0)
        needs = parcel.count * _TASK_BYTES + parcel.size + answer_bytes(parcel) + parcel.work
        if wave.memory + needs > most_memory and at > wave.start:
            break
        for i in range(parcel.count):
            _launch_of(record(at + parcel.tasks, TASK, i), launches, levels).count += 1
        wave.memory += needs
        wave.task_bytes += parcel.count * _TASK_BYTES
        wave.answer_bytes += answer_bytes(parcel)
        at += parcel.size
    wave.stop, wave.task_bytes = at, aligned(wave.task_bytes)


@entry
def link(
    wave_at: int, end: int, most_memory: int, targets: int, tasks: int, launches: int, levels: int
) -> int:
    """Makes a wave of the parcels from `wave.start` on that fit `most_memory`, and at least one.

    Needs room in `tasks` for all up to `end`, and a zeroed LAUNCH for each level and kernel.
    A view whose entry in `targets` is 0 is not written.
    """
    wave, first = record(wave_at, WAVE, 0), 0
    _choose(wave, end, most_memory, launches, levels)
    for i in range(levels * _KERNELS):
        launch = record(launches, LAUNCH, i)
        launch.first, first, launch.count = first, first + launch.count, 0
    at, answers = wave.start, wave.task_bytes + wave.stop - wave.start
    work = answers + wave.answer_bytes
    while at < wave.stop:
        parcel, place = record(at, PARCEL, 0), wave.task_bytes + at - wave.start
        for i in range(parcel.count):
            staged = record(at + parcel.tasks, TASK, i)
            launch = _launch_of(staged, launches, levels)
            task = record(tasks, TASK, launch.first + launch.count)
            copy(address(task), address(staged), _TASK_BYTES)
            task.parcel, task.source.address = place, _placed(task.source.address, place, work)
            task.target, task.extra = (
                _placed(task.target, place, work),
                _placed(task.extra, place, work),
            )
            if task.level < 0:
                task.target = load(targets + 8 * details(task, WRITING).slot, int64)
                task.size = task.size if task.target else 0
            elif task.kernel == _CHECK:
                details(task, SCAN).answers = answers
            launch.count += 1
            launch.largest, launch.total = max(launch.largest, task.size), launch.total + task.size
        at, answers, work = at + parcel.size, answers + answer_bytes(parcel), work + parcel.work
    return 0
