"""Writing protocol buffers, and the `tf.train.Example` made of them."""

from collections.abc import Mapping, Sequence

import numpy as np


def varint(value: int) -> bytes:
    """A negative number takes ten bytes."""
    value &= (1 << 64) - 1
    groups = [value >> shift & 127 for shift in range(0, max(1, value.bit_length()), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def bytes_field(number: int, value: bytes) -> bytes:
    """Bytes, text or a message."""
    return varint(number << 3 | 2) + varint(len(value)) + value


def example(features: Mapping[str, Sequence[bytes] | np.ndarray]) -> bytes:
    """Each feature is a list of bytes, or an array of integers or floats."""
    entries = (
        bytes_field(1, bytes_field(1, name.encode()) + bytes_field(2, _feature(values)))
        for name, values in features.items()
    )
    return bytes_field(1, b"".join(entries))


def _feature(values: Sequence[bytes] | np.ndarray) -> bytes:
    if not isinstance(values, np.ndarray):
        return bytes_field(1, b"".join(bytes_field(1, value) for value in values))
    if values.dtype.kind == "f":
        return bytes_field(2, bytes_field(1, values.astype("<f4").tobytes()))
    return bytes_field(3, bytes_field(1, b"".join(map(varint, values.ravel().tolist()))))
