"""TFRecord framing: a length and its CRC, then a payload and its CRC."""

import struct

import numpy as np
from numba import int64, uint32

from feedline.jit.crc import crc32c
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import load

HEADER, FOOTER = 12, 4


@inlined
def masked_crc(data: int, size: int) -> int:
    crc = crc32c(data, size, 0)
    return (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF


@inlined
def payload_size(header: int) -> int:
    """What the `HEADER` bytes at an address say, or a negative number if they are damaged."""
    return load(header, int64) if masked_crc(header, 8) == load(header + 8, uint32) else -1


@inlined
def is_intact(data: int, size: int) -> bool:
    """Whether these bytes are exactly one record, with both its CRCs right."""
    payload = size - HEADER - FOOTER
    if payload < 0 or payload_size(data) != payload:
        return False
    return masked_crc(data + HEADER, payload) == load(data + size - FOOTER, uint32)


@entry
def _crc(data: int, size: int) -> int:
    return masked_crc(data, size)


def _checked(data: bytes) -> bytes:
    return data + struct.pack("<I", _crc(np.frombuffer(data, np.uint8), len(data)))


def framed(payload: bytes) -> bytes:
    """One record. A TFRecord file is any number of these, end to end."""
    return _checked(struct.pack("<Q", len(payload))) + _checked(payload)


def starts_record(head: bytes) -> bool:
    return len(head) >= HEADER and _checked(head[:8]) == head[:HEADER]
