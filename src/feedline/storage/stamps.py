"""Tells that a file has not changed, without reading it.

A *stamp* is a number made of a file's device, inode, size and times. One of those is the change
time, which every write moves and which no program can set. A stamp is 0 wherever that is in doubt.
"""

import ctypes
import sys
import time

import numpy as np
from numba import int32, int64

from feedline.jit import libc
from feedline.jit.kernel import address_of, inlined, kernel
from feedline.jit.memory import Record, call, fill, load, record, stack_bytes
from feedline.order.random import fold
from feedline.storage.spans import OPEN_FLAGS
from feedline.storage.stat import mounted_file_systems

# A write sets the times when it begins, so a file this new may still be changing under its stamp.
SETTLING_SECONDS = 60

# Others may make up their times and inodes, as images and mounted buckets do. And tmpfs does not
# see a write through a memory map.
_WITH_TRUE_TIMES = {b"btrfs", b"ext3", b"ext4", b"f2fs", b"nfs", b"nfs4", b"xfs", b"zfs"}

TRUST = np.dtype(
    [
        ("statx", "i8"),  # the addresses of these functions of the C library
        ("sync_file_range", "i8"),
        ("devices", "i8"),  # an int64 for each that is trusted: its major number << 32 | its minor
        ("device_count", "i8"),
        ("settled_before", "i8"),  # in seconds since 1970
    ],
    align=True,
)

# What we read of a `struct statx`, which is the same on every processor.
_STATX = np.dtype(
    {
        "names": ["mask", "inode", "size", "changed", "changed_ns", "modified", "major", "minor"],
        "formats": ["u4", "i8", "i8", "i8", "u4", "i8", "u4", "u4"],
        "offsets": [0, 32, 40, 96, 104, 112, 136, 140],
        "itemsize": 256,
    }
)
_STATX_BYTES = _STATX.itemsize
_WANTED = 0x3C0  # the two times, the inode and the size
_FROM_WORKING_FOLDER = -100
_NO_NAME, _ASK_THE_SERVER = 0x1000, 0x2000
_WRITE_AND_WAIT = 7


class Trust:
    """Which files have stamps. `address` is that of its `TRUST` record."""

    def __init__(self) -> None:
        self._record = np.zeros(1, TRUST)
        self.address = address_of(self._record)
        library = ctypes.CDLL(None) if sys.platform == "linux" else None
        if library is None or not hasattr(library, "statx"):
            return
        for name in ("statx", "sync_file_range"):
            self._record[name] = ctypes.cast(library[name], ctypes.c_void_p).value
        mounts = mounted_file_systems().items()
        trusted = [
            major << 32 | minor for (major, minor), kind in mounts if kind in _WITH_TRUE_TIMES
        ]
        self._devices = np.array(trusted, np.int64)
        self._record["devices"] = address_of(self._devices)
        self._record["device_count"] = len(trusted)

    def refresh(self) -> None:
        """Extends the trust to files that have settled since the last call."""
        self._record["settled_before"] = int(time.time() - SETTLING_SECONDS)


@inlined
def _is_trusted(trust: Record, device: int) -> bool:
    for i in range(trust.device_count):  # noqa: SIM110
        if load(trust.devices + 8 * i, int64) == device:
            return True
    return False


@kernel
def stamp_of(trust: Record, span: Record) -> int:
    """The stamp of the file that a span would be read from, or 0."""
    at, no_name = stack_bytes(_STATX_BYTES), stack_bytes(8)
    fill(no_name, 0, 8)
    start, name = (span.opened - 1, no_name) if span.opened else (_FROM_WORKING_FOLDER, span.path)
    arguments = start, name, _ASK_THE_SERVER | (_NO_NAME if span.opened else 0), _WANTED, at
    if trust.device_count == 0 or span.path == 0 or int32(call(trust.statx, arguments)):
        return 0
    file = record(at, _STATX, 0)
    device = int64(file.major) << 32 | file.minor
    # Whole seconds are the mark of a coarse clock, or of times that were written into an image.
    is_settled = file.changed < trust.settled_before and file.changed_ns != 0
    if not (file.mask & _WANTED == _WANTED and is_settled and _is_trusted(trust, device)):
        return 0
    place = fold(fold(device, file.inode), file.size)
    return fold(fold(fold(place, file.modified), file.changed), int64(file.changed_ns)) | 1


@kernel
def hold(trust: Record, span: Record) -> bool:
    """Opens a span's file until `release`. Returns whether any write will now move its stamp.

    Its bytes and its stamp then come from one file, even if its name is given to another meanwhile.
    A write through a memory map moves the times only if its page has been saved since the last.
    """
    if not libc.AVAILABLE:
        return False
    file = int64(libc.open_file(span.path, OPEN_FLAGS))
    span.opened = file + 1
    return file >= 0 and not int32(call(trust.sync_file_range, (file, 0, 0, _WRITE_AND_WAIT)))


@kernel
def release(span: Record) -> None:
    if not libc.AVAILABLE:
        return
    if span.opened:
        libc.close_file(int32(span.opened - 1))
        span.opened = 0
