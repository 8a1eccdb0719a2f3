"""What the GPU found in files that had no seek index: their indexes, or that it has doubts."""

from numba import uint8

from feedline.codecs.jpeg.seek_index import POINT, write_index
from feedline.codecs.seek_store import keep_index
from feedline.cuda.records import PIECE, SEEK_RESULT, UPLOAD, WAVE
from feedline.cuda.staging.upload import seek_bytes
from feedline.jit.bits import bit_count, shift_right
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, fill, load, record, store
from feedline.jit.vector import Vec, lanes_equal

_POINT_BYTES, _CHUNK = POINT.itemsize, 64
_Chunk = Vec(uint8, _CHUNK)


def room_for(seek_results: int) -> int:
    """The working memory that `keep_seek_results` needs for this many bytes of them."""
    return (seek_results // SEEK_RESULT.itemsize + 1) * (_POINT_BYTES + 8)


@inlined
def _is_vouched_for(upload: Record, seek_results: int) -> bool:
    """Also that each point lies in its interval, which bounds what `_points` reads."""
    for i in range(upload.piece_count):
        piece = record(address(upload) + upload.pieces, PIECE, i)
        if not 0 <= record(seek_results, SEEK_RESULT, i).bit <= piece.limit:
            return False
    return True


@inlined
def _stuffing(start: int, stop: int) -> int:
    """The bytes that the file has more than this unstuffed data, which is padded by a chunk."""
    count = 0
    for at in range(start, stop, _CHUNK):
        wanted = shift_right(-1, max(at + _CHUNK - stop, 0))
        count += bit_count(lanes_equal(load(at, _Chunk), 255) & wanted)
    return count


@inlined
def _points(upload: Record, seek_results: int, points: int) -> int:
    """Lists the pieces that hold an MCU, by their places in the file, and then the scan's end."""
    data, count, last_mcu = address(upload) + upload.data, 0, 0
    for i in range(upload.piece_count):
        piece, result = (
            record(address(upload) + upload.pieces, PIECE, i),
            record(seek_results, SEEK_RESULT, i),
        )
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
    """Keeps an index for each file that the GPU vouches for; sets `doubted[row]` for the rest."""
    wave = record(wave_at, WAVE, 0)
    seek_results = wave.end + wave.task_bytes
    at = wave.start
    while at < wave.stop:
        upload = record(at, UPLOAD, 0)
        if not _is_vouched_for(upload, seek_results):
            store(doubted + upload.row, uint8(1))
        elif upload.piece_count:
            count = _points(upload, seek_results, room)
            index = room + count * _POINT_BYTES
            length = write_index(room, count, index)
            if length:
                keep_index(seek_store, upload.file_key, upload.file_size, index, length)
        at, seek_results = at + upload.size, seek_results + seek_bytes(upload)
    return 0
