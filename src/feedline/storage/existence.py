"""Whether many local files exist, asked by a kernel so that threads can share the work."""

import ctypes
import os
import stat
import sys

import numpy as np
from numba import types, uint8, uint16

from feedline.jit import libc
from feedline.jit.kernel import entry
from feedline.jit.memory import load, stack_bytes

# Linux's `statx` fills the same record on every processor, which `stat` does not.
AVAILABLE = sys.platform == "linux" and hasattr(ctypes.CDLL(None), "statx")

_int, _word = types.int32, types.int64
_statx = types.ExternalFunction("statx", _int(_int, _word, _int, _int, _word))
_STATX_BYTES, _STATX_TYPE, _MODE_AT = 256, 1, 28
_KIND, _PLAIN_FILE = 0o170000, stat.S_IFREG
_FOLDER_FLAGS = getattr(os, "O_PATH", 0) | getattr(os, "O_CLOEXEC", 0)


def are_files(folder: str, names: str) -> bool:
    """Whether `os.path.isfile` holds for all these names, each of which ends in a NUL.

    Relative ones start from `folder`. It needs `AVAILABLE`.
    The answer is also False where the system refuses to say.
    """
    try:
        encoded = os.fsencode(f"{folder}\0{names}")
    except UnicodeError:
        return False
    return bool(all_are_files(np.frombuffer(encoded, np.uint8), len(encoded)))


@entry
def all_are_files(text: int, size: int) -> int:
    """Takes a folder and then names, each with a NUL after it.

    Bounds: Python's bytes end in a NUL of their own, at which any name stops.
    """
    folder, found = libc.open_file(text, _FOLDER_FLAGS), stack_bytes(_STATX_BYTES)
    if folder < 0:
        return 0
    answer = 1
    for at in range(1, size):
        if load(text + at - 1, uint8) == 0:
            failed = _statx(folder, text + at, 0, _STATX_TYPE, found)
            if failed or load(found + _MODE_AT, uint16) & _KIND != _PLAIN_FILE:
                answer = 0
                break
    libc.close_file(folder)
    return answer
