"""Memory for a fetch's tensors, which is used again because fresh pages cost more than decoding.

In a worker it is shared memory, and a batch reaches the training loop without a copy. PyTorch
would make new shared memory for each batch.
"""

import ctypes
import io
import math
import os
import pickle
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from feedline.jit.kernel import address_of
from feedline.runtime.buffers import POOLED_BYTES
from feedline.torch.deferred.pages import ALIGNMENT, private_block, shared_block

# A segment starts with two counts, of the tensors in it that the worker has sent and of those that
# the loop has finished with. Each process writes only one of them. Then comes a flag, by which the
# loop says that it will never give the segment back.
_SENT, _RETURNED, _ABANDONED = 0, 1, 2
_MOST_SEGMENTS = 64  # Each shared one keeps a file open.
# A segment that is free for longer than this is given back. One is often needed only now and then,
# when the loop is late, and making it again takes as long as making a batch.
_IDLE_FETCHES = 100

_forks = 0
_shared: "weakref.WeakValueDictionary[int, _Segment]" = weakref.WeakValueDictionary()  # by address


class _Segment:
    """The memory of one tensor at a time."""

    def __init__(self, wanted: int, is_shared: bool) -> None:
        # Sizes are rounded up so that they recur.
        self.size = wanted + -wanted % (1 << wanted.bit_length() - 4)
        self.idle_fetches, self.is_leased = 0, False
        if is_shared:
            block, self.sendable = shared_block(ALIGNMENT + self.size, ALIGNMENT + wanted)
        else:
            block = private_block(ALIGNMENT + self.size)
        self.counts = _counts_of(block)  # As a view, this keeps the block alive.
        self.counts[:] = 0
        self.start = address_of(block) + ALIGNMENT
        if is_shared:
            _shared[self.start] = self

    @property
    def is_free(self) -> bool:
        return not self.is_leased and self.counts[_SENT] == self.counts[_RETURNED]

    @property
    def is_worth_keeping(self) -> bool:
        return self.idle_fetches <= _IDLE_FETCHES and not self.counts[_ABANDONED]


class _Lease:
    """The base of a tensor and of all its views. When the last of them goes, so does the lease."""

    def __init__(self, start: int, size: int, on_end: Callable[[], None]) -> None:
        self._on_end = on_end
        self.__array_interface__ = {
            "version": 3,
            "data": (start, False),
            "shape": (size,),
            "typestr": "|u1",
        }

    def __del__(self) -> None:
        self._on_end()

    def as_tensor(self, dtype: torch.dtype) -> torch.Tensor:
        tensor = torch.from_numpy(np.asarray(self))
        # Sending a tensor to another process moves its storage's values and frees the old memory,
        # to which NumPy arrays and DLPack capsules still point. They do keep the storage alive.
        tensor.untyped_storage()._feedline_lease = self
        return tensor.view(dtype)


class TensorPool:
    """Gives uninitialised tensors. One thread at a time may use it."""

    def __init__(self, is_shared: bool) -> None:
        self._is_shared, self._segments = is_shared, list[_Segment]()

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        segment = self._take(size) if size >= POOLED_BYTES else None
        if segment is None:
            return torch.empty(shape, dtype=dtype, device="cpu")
        segment.is_leased, segment.idle_fetches = True, 0
        lease = _Lease(segment.start, size, lambda: setattr(segment, "is_leased", False))
        return lease.as_tensor(dtype).view(shape).detach()

    def end_fetch(self) -> None:
        for segment in self._segments:
            segment.idle_fetches += segment.is_free
        self._segments = [s for s in self._segments if s.is_worth_keeping]

    def _take(self, size: int) -> _Segment | None:
        fitting = [s for s in self._segments if size <= s.size <= 4 * size and s.is_free]
        if fitting:
            return min(fitting, key=lambda segment: segment.size)
        # A script that keeps its batches fills the pool. Those segments now belong to it.
        if len(self._segments) == _MOST_SEGMENTS:
            if all(segment.is_leased for segment in self._segments):
                return None
            self._segments.remove(next(s for s in self._segments if not s.is_leased))
        self._segments.append(_Segment(size, self._is_shared))
        return self._segments[-1]


class Parcel:
    """Goes through a worker's queue, and arrives as its contents.

    `pool` is for large tensors that the script allocated itself. Only the queue's thread uses it.
    """

    def __init__(self, contents: object, pool: TensorPool) -> None:
        self._contents, self._pool = contents, pool

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[bytes]]:
        file = io.BytesIO()
        _LendingPickler(file, self._pool).dump(self._contents)
        self._pool.end_fetch()
        return pickle.loads, (file.getvalue(),)


class _LendingPickler(ForkingPickler):
    """Sends a tensor that lies in a shared segment as a place in that segment.

    A small one, such as the labels, goes as its bytes. PyTorch would make a file of shared memory
    for it, and pass that over a new connection.
    """

    def __init__(self, file: io.BytesIO, pool: TensorPool) -> None:
        super().__init__(file)
        self._pool = pool
        self._copies: dict[int, torch.Tensor] = {}  # by the identity of the original's storage

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.UntypedStorage and _is_small_and_private(value):
            return _storage_of, (ctypes.string_at(value.data_ptr(), value.nbytes()),)
        if type(value) is not torch.Tensor or value.layout != torch.strided or value.is_nested:
            return NotImplemented
        if not value.is_cpu or value.requires_grad or value.is_quantized:
            return NotImplemented
        if value.is_conj() or value.is_neg():
            return NotImplemented
        storage = value.untyped_storage()
        segment = _shared.get(storage.data_ptr()) or self._segment_with_copy(value)
        if segment is None:
            return NotImplemented
        segment.counts[_SENT] += 1
        place = value.shape, value.stride(), value.storage_offset()
        return _received, (segment.sendable, storage.nbytes(), value.dtype, place)

    def _segment_with_copy(self, value: torch.Tensor) -> _Segment | None:
        """A part of a storage is left to PyTorch, which shares a dataset's own array only once."""
        storage = value.untyped_storage()
        size, key = storage.nbytes(), storage._cdata
        if key not in self._copies:
            if size < POOLED_BYTES or size != value.nbytes or storage.is_shared():
                return None
            self._copies[key] = self._pool.empty((size,), torch.uint8)
            ctypes.memmove(self._copies[key].data_ptr(), storage.data_ptr(), size)
        return _shared.get(self._copies[key].data_ptr())


def _is_small_and_private(storage: torch.UntypedStorage) -> bool:
    is_small = storage.device.type == "cpu" and 0 < storage.nbytes() < POOLED_BYTES
    return is_small and not storage.is_shared()


def _storage_of(data: bytes) -> torch.UntypedStorage:
    storage = torch.UntypedStorage(len(data))
    ctypes.memmove(storage.data_ptr(), data, len(data))
    return storage


def _received(
    memory: torch.Tensor, size: int, dtype: torch.dtype, place: tuple[Any, ...]
) -> torch.Tensor:
    forks = _forks

    def give_back() -> None:
        # After a fork, another process may still be using the segment.
        _counts_of(memory.numpy())[_RETURNED if forks == _forks else _ABANDONED] += 1

    lease = _Lease(memory.data_ptr() + ALIGNMENT, size, give_back)
    return lease.as_tensor(dtype).as_strided(*place).detach()


def _counts_of(block: np.ndarray) -> np.ndarray:
    return block[:ALIGNMENT].view(np.int64)


def _count_fork() -> None:
    global _forks
    _forks += 1


# Forks count on both sides, since another thread may receive a batch while one is beginning.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_parent=_count_fork, after_in_child=_count_fork)
