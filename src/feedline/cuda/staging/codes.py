"""A JPEG's Huffman and quantisation tables, in the form that the GPU reads."""

from numba import int16, int32

from feedline.codecs.jpeg.approximate_idcts import FAST_SCALES
from feedline.codecs.jpeg.frame import ZIGZAG, byte, component
from feedline.codecs.jpeg.idct import MOST_NORM
from feedline.cuda.records import DECLINED, END_OF_BLOCK, NO_CODE, SHORT_SHIFT, UPLOAD_FULL
from feedline.cuda.staging.upload import reserve
from feedline.jit import status
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, pointer, store
from feedline.jit.vector import Vec, splat

_SHORT = 16 - SHORT_SHIFT  # bits in the longest code that shares its entries
_MOST_ENTRIES = 4096  # three times what real tables need
_Entries = Vec(int16, 16)


@inlined
def _slide(spec: int) -> int:
    short = longer = 0
    for length in range(1, 17):
        if length <= _SHORT:
            short += byte(spec + length - 1) << 16 - length
        else:
            longer += byte(spec + length - 1)
    first_long = short if longer else 1 << 16
    return first_long - (first_long >> SHORT_SHIFT)


@inlined
def _length_of_zero(spec: int) -> int:
    """Of the code for "no change" in a DC table, or for "end of block" in an AC table; or 0."""
    symbols = spec + 16
    for length in range(1, 17):
        for _ in range(byte(spec + length - 1)):
            if byte(symbols) == 0:
                return length
            symbols += 1
    return 0


@kernel
def flat_mcu_bits(frame: Record) -> int:
    """The length of an MCU that repeats the flat colour of the one before."""
    bits = 0
    for block in range(frame.blocks):
        part = component(frame, frame.owner[block])
        bits += _length_of_zero(part.dc) + _length_of_zero(part.ac)
    return bits


@inlined
def _spread(table: int, start: int, stop: int, entry: int) -> None:
    """Writes up to a vector too many, which the next entries or the table's slack take."""
    for at in range(table + 2 * start, table + 2 * stop, 32):
        store(at, splat(entry, _Entries))


@kernel
def _fill_table(spec: int, is_dc: bool, slide: int, table: int) -> None:
    """Bounds: the header's checks keep the codes within 16 bits."""
    bits, at, symbols = 0, 0, spec + 16
    for length in range(1, 17):
        for _ in range(byte(spec + length - 1)):
            symbol = byte(symbols)
            size, zeros = symbol & 15, symbol >> 4
            if size == 0 and zeros != 15 and not is_dc:
                zeros = END_OF_BLOCK
            bits, symbols = bits + (1 << 16 - length), symbols + 1
            stop = max(bits >> SHORT_SHIFT, bits - slide)
            _spread(table, at, stop, length + size | size << 5 | zeros << 9)
            at = stop
    _spread(table, at, (1 << 16) - slide, NO_CODE)


@kernel
def stage_tables(frame: Record, builder: Record, scan: Record, is_fast: int) -> int:
    scan.places = reserve(builder, 4 * 64 * frame.components)
    if scan.places == 0:
        return UPLOAD_FULL
    places, scan.codes = pointer(builder.upload + scan.places, int32), scan.places
    for c in range(frame.components):
        part = component(frame, c)
        for k in range(64):
            quant = min(part.quant[k], MOST_NORM + 1)  # a sound file has only zeros under more
            factor = quant * FAST_SCALES[k] + 2048 >> 12 if is_fast else quant
            places[64 * c + k] = ZIGZAG[k] | max(quant, 1) << 6 | factor << 17
        for is_dc in (True, False):
            spec, tables = (part.dc, scan.dc) if is_dc else (part.ac, scan.ac)
            before = component(frame, max(c - 1, 0))
            if c and spec == (before.dc if is_dc else before.ac):
                tables[c] = tables[c - 1]
                continue
            slide = _slide(spec)
            if (1 << 16) - slide > _MOST_ENTRIES:
                return DECLINED
            table = reserve(builder, 2 * ((1 << 16) - slide) + 32)
            if table == 0:
                return UPLOAD_FULL
            _fill_table(spec, is_dc, slide, builder.upload + table)
            tables[c] = table - scan.codes >> 1 << 16 | slide
    return status.OK
