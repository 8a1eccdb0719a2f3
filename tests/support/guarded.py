"""Memory with an unreadable page on either side, so that a stray access crashes the test."""

import ctypes
import mmap
import os

import numpy as np


def _forbid(page):
    address, size = ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE)
    if os.name == "nt":
        no_access, before = 1, ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(address, size, no_access, before)
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


def guarded(size, at_end=True):
    """`size` zero bytes that touch the guard page after them, or else the one before them."""
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + inner):
        _forbid(whole.ctypes.data + offset)
    start = mmap.PAGESIZE + (inner - size if at_end else 0)
    return whole[start : start + size]


def guarded_copy(data, at_end=True):
    memory = guarded(len(data), at_end)
    memory[:] = np.frombuffer(data, np.uint8)
    return memory
