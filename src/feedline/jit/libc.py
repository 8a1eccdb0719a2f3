"""The C library's files and clock, for kernels. They exist where `AVAILABLE` is true."""

import os
import sys
import time

from numba import int32, int64, types

from feedline.jit.kernel import inlined
from feedline.jit.memory import load, stack_bytes

AVAILABLE = os.name == "posix"

_int, _word = types.int32, types.int64

open_file = types.ExternalFunction("open", _int(_word, _int))
close_file = types.ExternalFunction("close", _int(_int))
lseek = types.ExternalFunction("lseek", _word(_int, _word, _int))
pread = types.ExternalFunction("pread", _word(_int, _word, _word, _word))
preadv = types.ExternalFunction("preadv", _word(_int, _word, _int, _word))
pwritev = types.ExternalFunction("pwritev", _word(_int, _word, _int, _word))
write = types.ExternalFunction("write", _word(_int, _word, _word))

_errno_at = types.ExternalFunction(
    "__errno_location" if sys.platform == "linux" else "__error", _word()
)


@inlined
def errno() -> int:
    return load(_errno_at(), int32)


_clock = types.ExternalFunction("clock_gettime", _int(_int, _word))
_MONOTONIC = getattr(time, "CLOCK_MONOTONIC", 0)


@inlined
def nanoseconds() -> int:
    """A steady clock, or always 0 where it is not `AVAILABLE`."""
    if not AVAILABLE:
        return 0
    reading = stack_bytes(16)
    _clock(_MONOTONIC, reading)
    return load(reading, int64) * 1_000_000_000 + load(reading + 8, int64)
