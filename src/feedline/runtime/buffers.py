"""Memory for batches, used again once nothing refers to it: fresh pages cost more than decoding."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.jit.kernel import address_of

_ALIGNMENT = 64
POOLED_BYTES = 1 << 16  # below this, the allocator keeps the pages itself


class _Lease:
    """The base of a batch and of all its views. When the last of them goes, so does the lease."""

    def __init__(self, memory: np.ndarray, free: deque[np.ndarray], shape: Any, dtype: Any) -> None:
        self._memory, self._free = memory, free
        start = address_of(memory) + _ALIGNMENT - 1 & -_ALIGNMENT
        self.__array_interface__ = {
            "version": 3,
            "data": (start, False),
            "shape": shape,
            "typestr": dtype.str,
        }

    def __del__(self) -> None:
        self._free.append(self._memory)


def _pageable(size: int) -> np.ndarray:
    return np.empty(size, np.uint8)


class BufferPool:
    """Arrays for one field of the batches. It takes no lock, so that a fork cannot strand one."""

    def __init__(self, allocate: Callable[[int], np.ndarray] = _pageable) -> None:
        self._allocate, self._size = allocate, 0
        self._free: deque[np.ndarray] = deque(maxlen=0)

    def take(self, shape: tuple[int, ...], dtype: np.dtype, keep: int) -> np.ndarray:
        """An uninitialised array. About `keep` of them are needed at once."""
        size = math.prod(shape) * dtype.itemsize
        if size < POOLED_BYTES:
            return np.empty(shape, dtype)
        free = self._free
        if size > self._size or keep > (free.maxlen or 0):
            # Not a copy: another thread may be about to take from the old one.
            self._free = free = deque(maxlen=keep)
            self._size = max(size, self._size)
        try:
            memory = free.pop()
        except IndexError:
            memory = None
        if memory is None or memory.nbytes < size + _ALIGNMENT:
            # Another thread may just have set a smaller size.
            memory = self._allocate(max(size, self._size) + _ALIGNMENT)
        return np.asarray(_Lease(memory, free, shape, dtype))

    def clear(self) -> None:
        self._size, self._free = 0, deque(maxlen=0)
