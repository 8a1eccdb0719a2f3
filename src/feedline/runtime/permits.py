"""A semaphore that limits how many threads run rows, and that kernels use without the GIL.

A spare thread waits for a permit inside its kernel. So it starts as soon as another thread runs out
of rows, and that thread's wait for the GIL leaves no core idle.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numba import types

from feedline.jit.kernel import address_of, inlined
from feedline.jit.memory import Record

AVAILABLE = sys.platform == "linux"  # macOS has no unnamed semaphores.

# One thread's claim. While `semaphore` is 0, the thread needs no permit.
PERMIT = np.dtype([("semaphore", "i8"), ("is_held", "i8")], align=True)

_wait = types.ExternalFunction("sem_wait", types.int32(types.int64))
_post = types.ExternalFunction("sem_post", types.int32(types.int64))
_libc = ctypes.PyDLL(None) if AVAILABLE else None  # Its calls keep the GIL.
_SEMAPHORE_WORDS = 32  # A `sem_t` has 4 in glibc, and 16 in musl.


class Permits:
    """The permits of one pool of threads. They limit nothing unless they are `AVAILABLE`."""

    def __init__(self, count: int) -> None:
        self._memory = np.zeros(_SEMAPHORE_WORDS, np.int64)
        self._semaphore = ctypes.c_void_p(address_of(self._memory))
        if _libc:
            _libc.sem_init(self._semaphore, 0, count)

    def add(self, count: int) -> None:
        if _libc:
            for _ in range(count):
                _libc.sem_post(self._semaphore)

    @contextmanager
    def required(self, permit: np.ndarray) -> Iterator[None]:
        """Inside the block, kernels that are given this `PERMIT` wait for their turn."""
        permit[0] = self._semaphore.value, 0
        try:
            yield
        finally:
            self.add(permit[0]["is_held"])
            permit[0] = 0, 0


@inlined
def acquire(permit: Record) -> None:
    if AVAILABLE and permit.semaphore:
        while not permit.is_held:  # A signal interrupts the wait.
            permit.is_held = _wait(permit.semaphore) == 0


@inlined
def release(permit: Record) -> None:
    if AVAILABLE and permit.is_held:
        permit.is_held = 0
        _post(permit.semaphore)
