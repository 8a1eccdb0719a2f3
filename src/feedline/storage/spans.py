"""Where one encoded image is, in a form that kernels can read without the GIL."""

import ctypes
import os
from collections.abc import Iterable

import numpy as np
from numba import int32

from feedline.jit import libc, status
from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, call, record
from feedline.jit.scratch import take

WHOLE_FILE = -1
MAX_BYTES = 1 << 30  # of one image or record

# Whether kernels can read files here. Elsewhere, sources read in Python and give spans in memory.
READS_FILES = libc.AVAILABLE

SPAN = np.dtype(
    [
        # Set by the dataset, which keeps all that these point to alive.
        ("path", "i8"),  # the address of a NUL-terminated file name; 0 for bytes in memory
        ("offset", "i8"),  # in the file; or the address of the bytes in memory
        ("size", "i8"),
        ("shape", "i8", 3),  # height, width and channels of plain uint8 pixels; zeros if encoded
        ("item", "i8"),  # if not 0, those pixels are taken as they are, and have values this large
        ("unwrap", "i8"),  # 0, or an entry point that is given this record, once read, and scratch
        ("context", "i8"),  # for `unwrap`
        ("opened", "i8"),  # 0, or 1 more than a descriptor of the file, which its opener closes
        # Set by `read_span`, then narrowed to the image by `unwrap`, which returns a status.
        ("data", "i8"),
        ("length", "i8"),
        ("problem", "i8"),  # with UNREADABLE: an errno, or a negative code of ours
        # Set by the dataset or by `unwrap`: float32 (ymin, xmin, ymax, xmax), as stored.
        ("boxes", "i8"),
        ("box_count", "i8"),
    ],
    align=True,
)

CUT_SHORT, TOO_LARGE, CHANGED = -1, -2, -3  # a format's own problems are below these

OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0) | getattr(os, "O_NONBLOCK", 0)
_EINTR = 4


@inlined
def _read_file(span: Record, file: int, scratch: int) -> int:
    size = libc.lseek(file, 0, os.SEEK_END) if span.size == WHOLE_FILE else span.size
    if not 0 <= size <= MAX_BYTES:
        span.problem = libc.errno() if size < 0 else TOO_LARGE
        return status.UNREADABLE
    data, done = take(scratch, size), 0
    if data == 0:
        return status.NO_ROOM
    while done < size:
        count = libc.pread(file, data + done, size - done, span.offset + done)
        if count > 0:
            done += count
        elif count == 0 or libc.errno() != _EINTR:
            span.problem = libc.errno() if count else CUT_SHORT
            return status.UNREADABLE
    span.data, span.length = data, size
    return status.OK


@entry
def read_span(span_at: int, scratch: int) -> int:
    """Sets the span's `data` and `length`. Bytes in memory stay there, with no slack after them."""
    span = record(span_at, SPAN, 0)
    if not READS_FILES or span.path == 0:
        span.data, span.length = span.offset, span.size
    else:
        file = int32(span.opened - 1) if span.opened else libc.open_file(span.path, OPEN_FLAGS)
        if file < 0:
            span.problem = libc.errno()
            return status.UNREADABLE
        result = _read_file(span, file, scratch)
        if not span.opened:
            libc.close_file(file)
        if result != status.OK:
            return result
    return call(span.unwrap, (span_at, scratch)) if span.unwrap else status.OK


def point_at_files(spans: np.ndarray, paths: Iterable[str]) -> np.ndarray:
    """Sets the spans' paths. Returns the memory of the names, to be kept alive."""
    text = os.fsencode("\0".join([*paths, ""]))
    names = np.frombuffer(text, np.uint8)
    # Searching the bytes with NumPy would give up the GIL.
    sizes = np.fromiter(map(len, text.split(b"\0")), np.int64)[:-1] + 1
    spans["path"] = names.ctypes.data + sizes.cumsum() - sizes
    return names


def whole_files(spans: np.ndarray) -> list[str]:
    """The paths of the spans that are each a whole local file."""
    addresses = spans["path"][spans["size"] == WHOLE_FILE].tolist()
    return [os.fsdecode(ctypes.string_at(address)) for address in addresses if address]
