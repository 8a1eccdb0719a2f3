"""Huffman decoding with one run for each thread, and finding the runs of a scan with no index.

A decoder that starts at a wrong bit soon synchronises with the true one. So each piece of a scan is
walked from a guess, and walked again whenever the piece before it ends somewhere new. Decoding then
checks that each piece begins where the last one ended, and makes all the checks of the CPU's first
pass.

Bounds: a table has an entry for any 16 bits, and each drops from 1 to 31 of them. A thread stops at
its `limit`, and the data is padded for reading ahead. Only MCUs inside the kept area are stored.
"""

import triton
import triton.language as tl

from feedline.codecs.jpeg.idct import MOST_NORM
from feedline.cuda import records
from feedline.cuda.kernels.tasks import T, at, constants, fields, in_upload, kernel, number, task_of

LANES = tl.constexpr(32)  # one warp, so that no thread waits for a longer run than it must
S = fields(records.SCAN)
R, P, F, A = (
    fields(r, 0, 4) for r in (records.RUN, records.PIECE, records.FOUND, records.SEEK_RESULT)
)
C = constants(
    short=records.SHORT_SHIFT,
    end_of_block=records.END_OF_BLOCK,
    norm=MOST_NORM,
    symbols=8,  # between two checks of whether any thread is still going
    summed=256,  # pieces at a time
)


@triton.jit
def _swapped(word):
    return (word << 24 | (word & 0xFF00) << 8 | word >> 8 & 0xFF00 | word >> 24).to(tl.uint64)


@triton.jit
def _start_reading(data, bit):
    """The two words that hold `bit`, and the next, which is loaded well before it is needed."""
    first = data + (bit >> 5)
    return _swapped(tl.load(first)) << 32 | _swapped(tl.load(first + 1)), tl.load(first + 2)


@triton.jit
def _of_component(c, luma, blue, red):
    return tl.where(c <= 0, luma, tl.where(c == 1, blue, red))


@triton.jit
def _tables_of(task):
    dc, ac = task + S.dc, task + S.ac
    return number(dc), number(dc + 1), number(dc + 2), number(ac), number(ac + 1), number(ac + 2)


@triton.jit
def _next_symbol(data, codes, tables, pair, ahead, bit, c, k, live):
    """Reads the symbol at coefficient `k`. Threads that are not `live` read an entry of 0."""
    dc = _of_component(c, tables[0], tables[1], tables[2])
    table = tl.where(k == 0, dc, _of_component(c, tables[3], tables[4], tables[5]))
    bits = (pair << (bit & 31).to(tl.uint64) >> 32).to(tl.uint32)
    top = (bits >> 16).to(tl.int32)
    place = (table >> 16) + tl.maximum(top >> C.short, top - (table & 0xFFFF))
    entry = tl.load(codes + place, live, 0).to(tl.int32)
    length, span = entry & 31, 1 << (entry >> 5 & 15)
    raw = (bits >> (-length & 31).to(tl.uint32)).to(tl.int32) & span - 1
    crosses = (bit & 31) + length >= 32
    bit += length
    pair = tl.where(crosses, pair << 32 | _swapped(ahead), pair)
    ahead = tl.load(data + ((bit >> 5) + 2), crosses, ahead)
    return pair, ahead, bit, entry, tl.where(raw < span >> 1, raw - span + 1, raw)


@triton.jit
def _decode(memory, task, bit, limit, mcu, count, luma, blue, red, checks: tl.constexpr):
    """Stores dequantised coefficients. Returns the bit after them, and whether it saw damage."""
    data = in_upload(memory, task, S.data, tl.uint32)
    codes = in_upload(memory, task, S.codes, tl.int16)
    places, out = in_upload(memory, task, S.places, tl.int32), at(memory, task + T.target, tl.int16)
    tables, columns, blocks = _tables_of(task), number(task + S.columns), number(task + S.blocks)
    left, top = number(task + S.left), number(task + S.top)
    width, height = number(task + S.right) - left, number(task + S.bottom) - top
    first = 1 - number(task + S.luma)  # `c` counts an MCU's blocks from here, so luma's are <= 0
    x, y = mcu % columns - left, mcu // columns - top
    k, norm = tl.zeros_like(bit), tl.zeros_like(bit)
    c, damaged = k + first, k != 0
    pair, ahead = _start_reading(data, bit)
    while tl.max(((count > 0) & (bit < limit)).to(tl.int32)) > 0:
        for _ in range(C.symbols):
            live, is_dc = (count > 0) & (bit < limit), k == 0
            pair, ahead, bit, entry, coefficient = _next_symbol(
                data, codes, tables, pair, ahead, bit, c, k, live
            )
            coefficient += tl.where(is_dc, _of_component(c, luma, blue, red), 0)
            luma = tl.where(is_dc & (c <= 0), coefficient, luma)
            blue = tl.where(is_dc & (c == 1), coefficient, blue)
            red = tl.where(is_dc & (c == 2), coefficient, red)
            zeros = entry >> 9 & 63
            k += zeros
            place = tl.load(places + (64 * tl.maximum(c, 0) + tl.minimum(k, 63)))
            scaled = coefficient * (place >> 17)
            kept = live & (coefficient != 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
            block = (y * width + x) * blocks + c - first
            tl.store(out + (64 * block + (place & 63)), scaled.to(tl.int16), kept)
            if checks:
                size = tl.minimum(tl.abs(coefficient * (place >> 6 & 2047)), C.norm + 1)
                norm = tl.where(is_dc, 0, norm) + size * size
                strays = (k > 63) & (zeros != C.end_of_block)
                wild = is_dc & ((coefficient < -2048) | (coefficient > 2047))
                damaged |= live & ((entry < 0) | strays | wild | (norm > C.norm * C.norm))
            c += ((k >= 63) & live).to(tl.int32)
            k = tl.where(k >= 63, 0, k + 1)
            ends = c == first + blocks
            c, count, x = tl.where(ends, first, c), count - ends.to(tl.int32), x + ends.to(tl.int32)
            wraps = x + left == columns
            x, y = tl.where(wraps, -left, x), y + wraps.to(tl.int32)
    return bit, damaged | (count != 0)


@kernel(units=LANES.value, warps=1, serial=True)
def decode(memory, tasks):
    """Decodes the runs that a seek index gave."""
    task = task_of(memory, tasks)
    size = number(task + T.size)
    for start in range(tl.program_id(0) * LANES, size, tl.num_programs(0) * LANES):
        i = start + tl.arange(0, LANES)
        run = in_upload(memory, task, S.runs, tl.int32) + R.words * tl.minimum(i, size - 1)
        bit, limit, mcu = tl.load(run + R.bit), tl.load(run + R.limit), tl.load(run + R.mcu)
        luma, blue, red = tl.load(run + R.dc), tl.load(run + R.dc + 1), tl.load(run + R.dc + 2)
        count = tl.load(run + R.count, i < size, 0)
        _decode(memory, task, bit, limit, mcu, count, luma, blue, red, False)


@triton.jit
def _start_of(piece, found, i):
    """Where the piece before was last seen to end, or else where this one was cut."""
    end = tl.load(found - F.words + F.end, tl.load(piece + P.head) != i, 0, volatile=True)
    return tl.where(end > 0, end, tl.load(piece + P.bit))


@triton.jit
def _walk(memory, task, bit, stop, limit):
    """Passes over whole MCUs up to `stop`. Returns the bit after them, and their `sums`."""
    data = in_upload(memory, task, S.data, tl.uint32)
    codes = in_upload(memory, task, S.codes, tl.int16)
    tables, first, blocks = _tables_of(task), 1 - number(task + S.luma), number(task + S.blocks)
    k = tl.zeros_like(bit)
    c, mcus, luma, blue, red, live = k + first, k, k, k, k, bit < stop
    pair, ahead = _start_reading(data, bit)
    while tl.max(live.to(tl.int32)) > 0:
        for _ in range(C.symbols):
            pair, ahead, bit, entry, change = _next_symbol(
                data, codes, tables, pair, ahead, bit, c, k, live
            )
            luma += tl.where((k == 0) & (c <= 0), change, 0)
            blue += tl.where((k == 0) & (c == 1), change, 0)
            red += tl.where((k == 0) & (c == 2), change, 0)
            k += entry >> 9 & 63
            c += ((k >= 63) & live).to(tl.int32)
            k = tl.where(k >= 63, 0, k + 1)
            ends = c == first + blocks
            c, mcus = tl.where(ends, first, c), mcus + ends.to(tl.int32)
            live &= (bit < limit) & ((bit < stop) | (ends == 0))
    return bit, mcus, luma, blue, red


@kernel(units=LANES.value, warps=1, serial=True)
def walk(memory, tasks):
    """Settles each group of pieces, starting where the group before it ended, if that is known.

    That group may be changing at the same time. Whatever is read from it is only another guess.
    """
    task = task_of(memory, tasks)
    size = number(task + T.size)
    for start in range(tl.program_id(0) * LANES, size, tl.num_programs(0) * LANES):
        real = start + tl.arange(0, LANES) < size
        i = tl.minimum(start + tl.arange(0, LANES), size - 1)
        piece = in_upload(memory, task, S.runs, tl.int32) + P.words * i
        found = at(memory, task + T.extra, tl.int32) + F.words * i
        stop, limit = tl.load(piece + P.stop, real, 0), tl.load(piece + P.limit)
        walked, bit = tl.load(found + F.walked), _start_of(piece, found, i)
        rounds = 0
        while (tl.max(((walked != bit + 1) & (stop > 0)).to(tl.int32)) > 0) & (rounds <= LANES):
            due = (walked != bit + 1) & (stop > 0)
            end, mcus, luma, blue, red = _walk(memory, task, bit, tl.where(due, stop, 0), limit)
            walked = bit + 1  # zeroed memory then says that the piece has not been walked
            tl.store(found + F.walked, walked, due)
            tl.store(found + F.end, end, due)
            tl.store(found + F.sums, mcus, due)
            tl.store(found + F.sums + 1, luma, due)
            tl.store(found + F.sums + 2, blue, due)
            tl.store(found + F.sums + 3, red, due)
            tl.debug_barrier()
            bit = _start_of(piece, found, i)
            rounds += 1


@kernel(units=0)
def add_up(memory, tasks):
    """Sets each piece's `before` to the sums of all the pieces before it."""
    task = task_of(memory, tasks)
    size, column = number(task + T.size), tl.arange(0, 4)[None, :]
    carried = tl.zeros((1, 4), tl.int32)
    for start in range(0, size, C.summed):
        i = start + tl.arange(0, C.summed)[:, None]
        found = at(memory, task + T.extra, tl.int32) + (F.words * i + column)
        sums = tl.load(found + F.sums, i < size, 0)
        tl.store(found + F.before, carried + tl.cumsum(sums, 0) - sums, i < size)
        carried += tl.sum(sums, 0)[None, :]


@triton.jit
def _since(found, head, column: tl.constexpr):
    return tl.load(found + F.before + column) - tl.load(head + F.before + column)


@kernel(units=LANES.value, warps=1, serial=True)
def decode_and_check(memory, tasks):
    """Decodes the walked pieces, checks them, and writes each one's seek result."""
    task = task_of(memory, tasks)
    size, all_found = number(task + T.size), at(memory, task + T.extra, tl.int32)
    for start in range(tl.program_id(0) * LANES, size, tl.num_programs(0) * LANES):
        real = start + tl.arange(0, LANES) < size
        i = tl.minimum(start + tl.arange(0, LANES), size - 1)
        piece = in_upload(memory, task, S.runs, tl.int32) + P.words * i
        found, head = all_found + F.words * i, all_found + F.words * tl.load(piece + P.head)
        bit, limit = _start_of(piece, found, i), tl.load(piece + P.limit)
        mcu, is_last = tl.load(piece + P.mcu) + _since(found, head, 0), tl.load(piece + P.stop) == 0
        luma, blue, red = _since(found, head, 1), _since(found, head, 2), _since(found, head, 3)
        left = tl.load(piece + P.last_mcu) - mcu
        count = tl.where(is_last, left, tl.load(found + F.sums))
        valid = real & (count >= 0) & (count <= left)
        valid &= is_last | (tl.load(found + F.walked) == bit + 1)
        end, damaged = _decode(
            memory, task, bit, limit, mcu, tl.where(valid, count, 0), luma, blue, red, True
        )
        meets = tl.where(is_last, end > limit - 8, end == tl.load(found + F.end)) & (end <= limit)
        result = at(memory, task + S.seek_results, tl.int32) + A.words * i
        tl.store(result + A.bit, tl.where(valid & meets & (damaged == 0), bit, -1), real)
        tl.store(result + A.mcu, mcu, real)
        tl.store(result + A.dc, luma, real)
        tl.store(result + A.dc + 1, blue, real)
        tl.store(result + A.dc + 2, red, real)
