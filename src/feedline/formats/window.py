"""A kernel's view of bytes by offset: all in memory, or a page at a time from an open file."""

import numpy as np

from feedline.jit import libc
from feedline.jit.kernel import inlined
from feedline.jit.memory import Record

PAGE = 4096
NO_FILE = -1

WINDOW = np.dtype(
    [
        ("data", "i8"),  # the address of `length` bytes; with a file, of room for `PAGE`
        ("offset", "i8"),  # of those bytes
        ("length", "i8"),
        ("file", "i8"),  # a descriptor, or NO_FILE
        ("error", "i8"),  # the errno of a read that failed
    ],
    align=True,
)


@inlined
def peek(window: Record, offset: int, size: int) -> int:
    """The address of `size` (at most `PAGE`) bytes until the next peek; 0 if they are not there."""
    if window.offset <= offset <= window.offset + window.length - size:
        return window.data + offset - window.offset
    if libc.AVAILABLE and window.file != NO_FILE:
        window.offset = offset
        window.length = libc.pread(window.file, window.data, PAGE, offset)
        if window.length >= size:
            return window.data
        if window.length < 0:
            window.error = libc.errno()
    return 0
