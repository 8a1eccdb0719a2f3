"""Lays out a wave of uploads on the GPU, and reads the seek results that come back.

Laying out gives each upload its place, and sorts the tasks into launches. For each JPEG that had no
seek index, the results either give one, or say that the file failed the GPU's checks.
"""

from numba import uint8

from feedline.codecs.jpeg.seek_index import POINT, write_index
from feedline.codecs.seek_store import keep_index
from feedline.cuda.records import (
    KERNELS,
    LAUNCH,
    PIECE,
    SCAN,
    SEEK_RESULT,
    TASK,
    UPLOAD,
    WAVE,
    WORK,
    WRITING,
    number_of,
)
from feedline.cuda.staging.upload import aligned, details, extra_bytes, seek_bytes
from feedline.jit.bits import bit_count, shift_right
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, copy, fill, load, record, store
from feedline.jit.vector import Vec, lanes_equal
from feedline.runtime.records import JOB, address_in_batch, size_in_batch

_KERNELS, _CHECK = len(KERNELS), number_of("huffman.decode_and_check")
_TASK_BYTES, _LAUNCH_BYTES = TASK.itemsize, LAUNCH.itemsize
_POINT_BYTES = POINT.itemsize
_CHUNK = 64
_Chunk = Vec(uint8, _CHUNK)


@inlined
def _launch_of(task: Record, wave: Record) -> Record:
    level = task.level if task.level >= 0 else wave.levels - 1
    return record(wave.launches, LAUNCH, level * _KERNELS + task.kernel)


@inlined
def _placed(place: int, upload: int, work: int) -> int:
    """Converts an address in a task to an offset in the wave's memory."""
    return work + place - WORK if place >= WORK else upload + place


@inlined
def _choose_uploads(wave: Record) -> None:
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
def _drop_empty_launches(wave: Record) -> int:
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
    """Writes the tasks of a wave at `wave.end`, launch by launch. Returns the number of launches.

    It takes the uploads from `wave.start` on that fit `wave.size`, which may be none. A slot that
    has no place in a batch is not written.

    Bounds: each upload has claimed room for its tasks after the block's last upload.
    """
    wave = record(wave_at, WAVE, 0)
    fill(wave.launches, 0, wave.levels * _KERNELS * _LAUNCH_BYTES)
    _choose_uploads(wave)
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
                writing = details(task, WRITING)
                job = record(wave.job, JOB, 0)
                width, height = size_in_batch(job, writing.slot)
                task.target = address_in_batch(job, writing.slot)
                writing.batch_width, writing.batch_plane = width, width * height
                task.size = task.size if task.target else 0
            elif task.kernel == _CHECK:
                details(task, SCAN).seek_results = seek_results
            launch.count += 1
            launch.largest, launch.total = max(launch.largest, task.size), launch.total + task.size
        at += upload.size
        seek_results = seek_results + seek_bytes(upload)
        work += upload.work
    return _drop_empty_launches(wave)


def room_for(size: int) -> int:
    """The working memory that `keep_seek_results` needs for `size` bytes of results."""
    return (size // SEEK_RESULT.itemsize + 1) * (_POINT_BYTES + 8)


@inlined
def _passed_checks(upload: Record, seek_results: int) -> bool:
    """Whether every piece passed the GPU's checks, and has its seek point inside its interval.

    The second condition bounds what `_list_points` reads.
    """
    for i in range(upload.piece_count):
        piece = record(address(upload) + upload.pieces, PIECE, i)
        if not 0 <= record(seek_results, SEEK_RESULT, i).bit <= piece.limit:
            return False
    return True


@inlined
def _stuffing(start: int, stop: int) -> int:
    """How many stuffed bytes the file has in this unstuffed data, which is padded by a chunk."""
    count = 0
    for at in range(start, stop, _CHUNK):
        wanted = shift_right(-1, max(at + _CHUNK - stop, 0))
        count += bit_count(lanes_equal(load(at, _Chunk), 255) & wanted)
    return count


@inlined
def _list_points(upload: Record, seek_results: int, points: int) -> int:
    """Lists the seek point of each piece that holds an MCU, then the scan's end.

    Their bits count in the file. Returns how many there are.
    """
    data, count, last_mcu = address(upload) + upload.data, 0, 0
    for i in range(upload.piece_count):
        piece = record(address(upload) + upload.pieces, PIECE, i)
        result = record(seek_results, SEEK_RESULT, i)
        last_mcu = piece.last_mcu
        if result.mcu >= (record(seek_results, SEEK_RESULT, i + 1).mcu if piece.stop else last_mcu):
            continue
        cut, place = piece.bit >> 3, result.bit >> 3
        stuffing = _stuffing(data + min(cut, place), data + max(cut, place))
        in_file = piece.in_file + place - cut + (stuffing if place >= cut else -stuffing)
        point = record(points, POINT, count)
        point.bit, point.mcu, count = 8 * in_file + (result.bit & 7), result.mcu, count + 1
        for c in range(3):
            point.dc[c] = result.dc[c]
    point = record(points, POINT, count)
    fill(address(point), 0, _POINT_BYTES)
    point.bit, point.mcu = 8 * upload.scan_size, last_mcu
    return count + 1


@entry
def keep_seek_results(wave_at: int, seek_store: int, room: int, doubted: int) -> int:
    """Keeps an index for each file that passed the checks. Sets `doubted[row]` for the rest."""
    wave = record(wave_at, WAVE, 0)
    seek_results = wave.end + wave.task_bytes
    at = wave.start
    while at < wave.stop:
        upload = record(at, UPLOAD, 0)
        if not _passed_checks(upload, seek_results):
            store(doubted + upload.row, uint8(1))
        elif upload.piece_count:
            count = _list_points(upload, seek_results, room)
            index = room + count * _POINT_BYTES
            length = write_index(room, count, index)
            if length:
                keep_index(seek_store, upload.file_key, upload.file_size, index, length)
        at, seek_results = at + upload.size, seek_results + seek_bytes(upload)
    return 0
