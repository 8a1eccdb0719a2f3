"""The GPU: choosing it, its streams and its memory. All the loader's calls to torch.cuda are here.

Work is queued inside `Device.stream`, and whoever leaves that waits until the work is done. So a
batch is complete before anyone is given it, and no memory goes back to an allocator while in use.
"""

import os
import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch

from feedline.cuda.compiler import compiled, kernel_named, triton_obstacle
from feedline.cuda.failure import KernelFailure
from feedline.cuda.records import KERNELS
from feedline.errors import ConfigError

STREAMS = 3  # so that one batch's upload and launches overlap the kernels of two others
STREAM_BYTES = 304 << 20  # Batches of 256 ImageNet photos need up to 285 MiB.
INTERPRETER = "interpreter"
_SMALL_BYTES = 16 << 20  # all that a stream takes until it needs more
_SMALL_TENSOR = 1 << 20  # torch packs tensors up to this size into blocks of 2 MiB.
_OLDEST_CAPABILITY = 8, 0  # that Triton supports
_devices: dict[torch.device, "Device"] = {}


class Device:
    """With `place` on the CPU, this stands in for a GPU under Triton's interpreter."""

    stream_count = STREAMS

    def __init__(self, place: torch.device) -> None:
        self.place, self.is_gpu = place, place.type == "cuda"
        self.kernels: list[Any] = []  # in the order of `KERNELS`, once they are compiled
        self._streams: queue.LifoQueue[_Stream] = queue.LifoQueue()
        self._held, self._loading = threading.local(), threading.Lock()
        for _ in range(STREAMS):
            self._streams.put(_Stream(place))
        # torch keeps freed memory by stream, so batches all come from one.
        self._batches = torch.cuda.Stream(place) if self.is_gpu else None

    def obstacle(self) -> str | None:
        """Why Triton's kernels cannot run here, if it is known without trying."""
        if self.is_gpu and os.environ.get("TRITON_INTERPRET") == "1":
            return "TRITON_INTERPRET is set"
        if self.is_gpu and torch.version.hip:
            return "the kernels are written for NVIDIA's GPUs"
        if self.is_gpu and torch.cuda.get_device_capability(self.place) < _OLDEST_CAPABILITY:
            return f"{torch.cuda.get_device_name(self.place)} is too old for Triton"
        return triton_obstacle()

    def load_kernels(self) -> None:
        """Compiles them all, once in a process, so that none has to be in mid-pass."""
        with self._loading, self._chosen():
            if not self.kernels:
                for name in KERNELS if self.is_gpu else ():
                    compiled(name)
                self.kernels = [kernel_named(name) for name in KERNELS]

    def pinned(self, size: int) -> np.ndarray:
        with self._chosen():
            memory = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self.is_gpu)
        return memory.numpy()

    @contextmanager
    def stream(self) -> Iterator[None]:
        """Makes a free stream the current one, and waits for it at the end."""
        stream = self._held.stream = self._streams.get()
        try:
            # Memory that was made in a caller's inference mode could not be written outside it.
            with self._chosen(), self._on(stream.queue), torch.inference_mode(False):
                try:
                    yield
                finally:
                    stream.wait()
        finally:
            stream.in_use.clear()
            self._streams.put(stream)

    def hold(self, memory: Any) -> None:
        """Inside `stream`: keeps memory that queued work will use, until the stream ends."""
        self._held.stream.in_use.append(memory)

    def wait(self) -> None:
        """Inside `stream`: sleeps until the stream's own work is done."""
        self._held.stream.wait()

    def memory(self, size: int) -> torch.Tensor:
        """Inside `stream`: working memory, which stays the same unless it has to grow."""
        stream = self._held.stream
        if stream.memory is not None and size <= stream.memory.numel():
            return stream.memory
        size = _SMALL_BYTES if size <= _SMALL_BYTES else max(size, STREAM_BYTES)
        try:
            memory = torch.empty(size, dtype=torch.uint8, device=self.place)
        except torch.cuda.OutOfMemoryError as error:
            raise KernelFailure(f"there is no room for {size >> 20} MiB to work in") from error
        if size <= STREAM_BYTES:
            stream.memory = memory
        return memory

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Inside `stream`: a tensor for a batch."""
        with self._on(self._batches):
            tensor = torch.empty(shape, dtype=dtype, device=self.place)
        # That stream is from torch's pool, so others may have work queued on it. In deterministic
        # mode, so does `empty`.
        self._held.stream.follow(self._batches)
        self.hold(tensor)  # An error may drop its batch while kernels are still queued to write it.
        return tensor

    def upload(self, array: np.ndarray) -> torch.Tensor:
        """Inside `stream`: a copy on the GPU."""
        self.hold(array)
        source = torch.from_numpy(array)
        if self.is_gpu and array.nbytes <= _SMALL_TENSOR:  # This takes the GIL a third as often.
            return source.to(self.place, non_blocking=True)
        return self.empty(source.shape, source.dtype).copy_(source, non_blocking=True)

    def lend(self, tensor: torch.Tensor) -> None:
        """Keeps a tensor's memory from reuse until the caller's stream has finished with it."""
        if tensor.is_cuda:
            tensor.record_stream(torch.cuda.current_stream(self.place.index))

    def free(self) -> None:
        """Hands the idle streams' memory back to torch."""
        with self._streams.mutex:
            for stream in self._streams.queue:
                stream.memory = None

    def _chosen(self) -> Any:
        return torch.cuda.device(self.place.index) if self.is_gpu else nullcontext()

    @contextmanager
    def _on(self, stream: Any) -> Iterator[None]:
        """Needs the GPU chosen. It is several times quicker than `torch.cuda.stream`."""
        if stream is None:
            yield
            return
        before = torch.cuda.current_stream(self.place.index)
        torch.cuda.set_stream(stream)
        try:
            yield
        finally:
            torch.cuda.set_stream(before)


class _Stream:
    """A CUDA stream with its working memory. The interpreter has none to wait for."""

    def __init__(self, place: torch.device) -> None:
        self.queue: Any = None
        self.memory: torch.Tensor | None = None
        self.in_use: list[Any] = []
        if place.type == "cuda":
            self.queue = torch.cuda.Stream(place, priority=-1)
            self._done, self._allocated = torch.cuda.Event(blocking=True), torch.cuda.Event()

    def follow(self, other: Any) -> None:
        """Has later work wait for what is queued on another stream."""
        if other is not None:
            self._allocated.record(other)
            self._allocated.wait(self.queue)

    def wait(self) -> None:
        """Sleeps, without the GIL, until the stream's work is done."""
        if self.queue is not None:
            self._done.record(self.queue)
            self._done.synchronize()


class Pool:
    """Batches on the GPU from torch's allocator, in place of a `BufferPool`."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def take(self, shape: tuple[int, ...], dtype: np.dtype, keep: int) -> Any:
        return self._device.empty(shape, _torch_type(dtype))

    def clear(self) -> None:
        """torch keeps the memory."""


@cache
def _torch_type(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


def open_device(name: Any) -> Device:
    """The process's one `Device` for "cuda", "cuda:N" or the interpreter."""
    if name == INTERPRETER:
        if os.environ.get("TRITON_INTERPRET") != "1":
            raise ConfigError(f"device={name!r} needs TRITON_INTERPRET=1 in the environment.")
        place = torch.device("cpu")
    else:
        place = torch.device("cuda", _index_of(torch.device(name)))
    return _devices.get(place) or _devices.setdefault(place, Device(place))


def open_device_of(tensor: torch.Tensor) -> Device:
    return _devices[tensor.device]


def _index_of(asked: torch.device) -> int:
    if not torch.cuda.is_available():
        cause = (
            "PyTorch finds no GPU. Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
            if torch.version.cuda or torch.version.hip
            else "this PyTorch was built without CUDA. Install one with it (see pytorch.org)"
        )
        raise ConfigError(f"device='{asked}' cannot be used: {cause}; or pass device='cpu'.")
    count = torch.cuda.device_count()
    if asked.index is None:
        return default_index(torch.cuda.current_device(), count)
    if asked.index >= count:
        raise ConfigError(f"device='{asked}' cannot be used: the last GPU is cuda:{count - 1}.")
    return asked.index


def default_index(current: int, count: int) -> int:
    """The GPU that the script has chosen; or else the local rank's, if each rank sees them all."""
    rank = os.environ.get("LOCAL_RANK", "")
    return int(rank) if current == 0 and rank.isdigit() and int(rank) < count else current
