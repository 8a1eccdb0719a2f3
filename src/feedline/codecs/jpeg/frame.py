"""What opening a JPEG file finds: the record at `DECODING.header`."""

import numpy as np
from numba import int64, uint8, uint64

from feedline.jit.bits import trailing_zeros
from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address, load, record

GREY, YCC, RGB, CMYK, YCCK = range(5)  # colour spaces
MOST_BLOCKS = 8  # in one MCU

# ZIGZAG[k] is the place, row * 8 + column, of a block's coefficient number k.
ZIGZAG = np.array(
    sorted(range(64), key=lambda i: (i // 8 + i % 8, i // 8 if (i // 8 + i % 8) % 2 else i % 8)),
    np.uint8,
)

COMPONENT = np.dtype(
    [
        ("id", "i8"),
        ("h", "i8"),  # its blocks across and down an MCU; divisors of the frame's h and v
        ("v", "i8"),
        ("quant_id", "i8"),
        # Addresses of checked Huffman tables as files hold them: 16 counts, then the symbols.
        ("dc", "i8"),
        ("ac", "i8"),
        ("quant", "i2", 64),  # in zigzag order; 0 to 32,767
    ],
    align=True,
)

FRAME = np.dtype(
    [
        ("width", "i8"),
        ("height", "i8"),
        ("space", "i8"),
        ("has_adobe_marker", "i8"),
        ("components", "i8"),  # 1, 3 or 4
        ("progressive", "i8"),
        ("shrink", "i8"),  # in draft mode, each side is divided by 2**shrink
        ("h", "i8"),  # an MCU is 8 * h by 8 * v pixels
        ("v", "i8"),
        ("columns", "i8"),  # of MCUs
        ("rows", "i8"),
        ("blocks", "i8"),  # in one MCU
        ("owner", "u1", MOST_BLOCKS),  # each block's component
        ("restart", "i8"),  # MCUs between restart markers, or 0
        ("scan_header", "i8"),  # the address of the first scan's marker
        ("scan", "i8"),  # the address of its compressed data
        ("end", "i8"),  # the address after the file
        ("huffman", "i8", 8),  # the tables defined so far, or 0: four for DC, then four for AC
        ("quantisers", "i8", 4),  # likewise; each begins with its precision and number
        ("component", COMPONENT, 4),
    ],
    align=True,
)
_COMPONENTS_AT = FRAME.fields["component"][1]  # type: ignore[index]

# A rectangle of MCUs; `right` and `bottom` lie just outside it.
AREA = np.dtype([("left", "i8"), ("top", "i8"), ("right", "i8"), ("bottom", "i8")], align=True)


@inlined
def component(frame: Record, index: int) -> Record:
    return record(address(frame) + _COMPONENTS_AT, COMPONENT, index)


@inlined
def byte(at: int) -> int:
    return load(at, uint8)


@inlined
def word(at: int) -> int:
    """A big-endian 16-bit number."""
    return load(at, uint8) << 8 | load(at + 1, uint8)


@inlined
def divide(count: int, size: int) -> int:
    """`count // size` for numbers that are not negative, which needs no code for the sign."""
    return int64(uint64(count) // uint64(size))


@kernel
def cover(frame: Record, left: int, top: int, width: int, height: int, area: Record) -> None:
    """Sets `area` to the MCUs that a window needs, with those that chroma upsampling reads."""
    across, down = int(frame.h > 1), int(frame.v > 1)
    x_shift = 3 + trailing_zeros(frame.h) - frame.shrink
    y_shift = 3 + trailing_zeros(frame.v) - frame.shrink
    area.left, area.top = max(left - across, 0) >> x_shift, max(top - down, 0) >> y_shift
    area.right = min((left + width - 1 + across >> x_shift) + 1, frame.columns)
    area.bottom = min((top + height - 1 + down >> y_shift) + 1, frame.rows)
