"""Allocates blocks of memory in huge pages, where the system has them.

A batch of 60 MB has 15,000 ordinary pages, and faulting them in takes longer than filling them.
"""

import ctypes
import mmap
import os
from contextlib import suppress

import numpy as np
import torch

from feedline.jit.kernel import address_of

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
_MAP_FIXED, _MADV_COLLAPSE = 0x10, 25  # Linux's numbers, which the `mmap` module lacks


def private_block(size: int) -> np.ndarray:
    """Uninitialised bytes. NumPy asks for huge pages, and torch does not."""
    return _aligned(np.empty(size + ALIGNMENT, np.uint8), ALIGNMENT)[:size]


def shared_block(size: int, used: int) -> tuple[np.ndarray, torch.Tensor]:
    """Shared bytes, and the same bytes as a tensor that torch can send to another process.

    The first `used` of them are about to be written.
    """
    sends_files = torch.multiprocessing.get_sharing_strategy() == "file_descriptor"
    if used >= _HUGE_PAGE and sends_files and hasattr(os, "memfd_create"):
        # A sandbox may forbid these calls.
        with suppress(OSError), open(os.memfd_create("feedline"), "r+b", buffering=0) as file:
            file.truncate(size)
            tensor = _as_tensor(torch.UntypedStorage._new_shared_fd_cpu(file.fileno(), size))
            return _in_huge_pages(file.fileno(), size, used), tensor
    tensor = _as_tensor(torch.UntypedStorage._new_shared(size))
    return tensor.numpy(), tensor


def _in_huge_pages(file: int, size: int, used: int) -> np.ndarray:
    """Maps the file at a multiple of the huge page's size, which neither torch nor `mmap` can.

    It replaces part of a larger mapping, whose owner then unmaps both.
    """
    room = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    whole = np.frombuffer(room, np.uint8)
    block = _aligned(whole, _HUGE_PAGE)[:size]
    start, access = address_of(block), mmap.PROT_READ | mmap.PROT_WRITE
    word, number = ctypes.c_ssize_t, ctypes.c_int
    prototype = ctypes.CFUNCTYPE(word, word, word, number, number, number, word, use_errno=True)
    map_at = prototype(("mmap", ctypes.CDLL(None)))
    if map_at(start, size, access, mmap.MAP_SHARED | _MAP_FIXED, file, 0) != start:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    used -= used % _HUGE_PAGE
    block[:used:_HUGE_PAGE] = 0  # Linux collapses no range that is wholly empty.
    with suppress(OSError):  # Before Linux 6.1, or with no huge page free, the pages stay small.
        room.madvise(_MADV_COLLAPSE, start - address_of(whole), used)
    return block


def _aligned(memory: np.ndarray, alignment: int) -> np.ndarray:
    return memory[-address_of(memory) % alignment :]


def _as_tensor(storage: torch.UntypedStorage) -> torch.Tensor:
    """`share_memory_` would first make and copy a private block."""
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
