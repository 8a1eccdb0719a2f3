"""Memory with an unreadable page on either side, so that a stray access crashes the test."""

import ctypes
import mmap
import os

import numpy as np
import pytest


def guarded(size, at_end=True):
    """`size` zero bytes that touch the guard page after them, or else the one before them."""
    if os.name != "posix":
        pytest.skip("guard pages need mprotect")
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for offset in (0, mmap.PAGESIZE + inner):
        assert protect(whole.ctypes.data + offset, mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (inner - size if at_end else 0)
    return whole[start : start + size]


def guarded_copy(data, at_end=True):
    memory = guarded(len(data), at_end)
    memory[:] = np.frombuffer(data, np.uint8)
    return memory
