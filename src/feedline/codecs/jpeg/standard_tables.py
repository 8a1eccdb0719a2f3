"""The Huffman tables of the standard's annex K, which Motion JPEG frames leave out."""

import numpy as np

_AC_SYMBOLS = {0x00, 0xF0, *(16 * zeros + size for zeros in range(16) for size in range(1, 11))}


def _ac(shorter: str) -> bytes:
    """From the symbols of each length up to 15 bits; all the others, in order, have 16."""
    groups = [bytes.fromhex(symbols) for symbols in shorter.split("/")]
    groups.append(bytes(sorted(_AC_SYMBOLS.difference(*groups))))
    return bytes(map(len, groups)) + b"".join(groups)


def _dc(*counts: int) -> bytes:
    return bytes(counts).ljust(16, b"\0") + bytes(range(12))


_LUMA = "/0102/03/000411/051221/3141/06135161/072271/14328191a1/082342b1c1/1552d1f0/24336272///82"
_CHROMA = (
    "/0001/02/0311/04052131/06124151/076171/13223281/08144291a1b1c1/09233352f0/156272d1/0a162434"
    "//e1/25f1"
)
_TABLES = _dc(0, 1, 5, 1, 1, 1, 1, 1, 1), _dc(0, 3, *[1] * 9), _ac(_LUMA), _ac(_CHROMA)

# DC tables 0 and 1, then AC tables 0 and 1, as files hold them.
STANDARD_TABLES = np.frombuffer(b"".join(_TABLES), np.uint8)
STANDARD_STARTS = np.cumsum([0, *map(len, _TABLES)])
