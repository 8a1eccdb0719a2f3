"""What the GPU found in files that had no seek index: their indexes, or that it has doubts."""

from numba import uint8

from feedline.codecs.jpeg.seek_index import POINT, write_index
from feedline.codecs.jpeg.vector_ops import bit_count
from feedline.codecs.seek_store import keep_index
from feedline.cuda.records import ANSWER, PARCEL, PIECE, WAVE
from feedline.cuda.staging.upload import answer_bytes
from feedline.jit.bits import shift_right
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, fill, load, record, store
from feedline.jit.vector import Vec, lanes_equal

_POINT_BYTES, _CHUNK = POINT.itemsize, 64
_Chunk = Vec(uint8, _CHUNK)


def room_for(answers: int) -> int:
    """The working memory that `keep_answers` needs for this many bytes of them."""
    return (answers // ANSWER.itemsize + 1) * (_POINT_BYTES + 8)


@inlined
def _is_vouched_for(parcel: Record, answers: int) -> bool:
    """Also that each point lies in its interval, which bounds what `_points` reads."""
    for i in range(parcel.piece_count):
        piece = record(address(parcel) + parcel.pieces, PIECE, i)
        if not 0 <= record(answers, ANSWER, i).bit <= piece.limit:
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
def _points(parcel: Record, answers: int, points: int) -> int:
    """Lists the pieces that hold an MCU, by their places in the file, and then the scan's end."""
    data, count, last_mcu = address(parcel) + parcel.data, 0, 0
    for i in range(parcel.piece_count):
        piece, answer = (
            record(address(parcel) + parcel.pieces, PIECE, i),
            record(answers, ANSWER, i),
        )
        last_mcu = piece.last_mcu
        if answer.mcu >= (record(answers, ANSWER, i + 1).mcu if piece.stop else last_mcu):
            continue
        cut, place = piece.bit >> 3, answer.bit >> 3
        stuffing = _stuffing(data + min(cut, place), data + max(cut, place))
        in_file = piece.in_file + place - cut + (stuffing if place >= cut else -stuffing)
        point = record(points, POINT, count)
        point.bit, point.mcu, count = 8 * in_file + (answer.bit & 7), answer.mcu, count + 1
        for c in range(3):
            point.dc[c] = answer.dc[c]
    point = record(points, POINT, count)
    fill(address(point), 0, _POINT_BYTES)
    point.bit, point.mcu = 8 * parcel.scan_size, last_mcu
    return count + 1


@entry
def keep_answers(wave_at: int, seek_store: int, room: int, doubted: int) -> int:
    """Keeps an index for each file that the GPU vouches for; sets `doubted[row]` for the rest."""
    wave = record(wave_at, WAVE, 0)
    answers = wave.end + wave.task_bytes
    at = wave.start
    while at < wave.stop:
        parcel = record(at, PARCEL, 0)
        if not _is_vouched_for(parcel, answers):
            store(doubted + parcel.row, uint8(1))
        elif parcel.piece_count:
            count = _points(parcel, answers, room)
            index = room + count * _POINT_BYTES
            length = write_index(room, count, index)
            if length:
                keep_index(seek_store, parcel.file_key, parcel.file_size, index, length)
        at, answers = at + parcel.size, answers + answer_bytes(parcel)
    return 0
