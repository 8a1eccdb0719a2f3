"""The card: choosing it, its streams and its memory. All of Feedline's calls to CUDA are here.

Work is queued on a *lane*, and whoever leaves a lane waits until that work is done. So a batch is
complete before anyone is given it, and no memory goes back to an allocator while it is in use.
"""

import os
import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from feedline.errors import ConfigError

LANES = 3  # so that one batch's upload and launches overlap the kernels of two others
LANE_BYTES = 192 << 20
INTERPRETER = "interpreter"
_SMALL_BYTES = 16 << 20  # all that a lane takes until it needs more
_OLDEST_CAPABILITY = 8, 0  # that Triton supports
_devices: dict[torch.device, "Device"] = {}


class Device:
    """With `place` on the CPU, this stands in for a card under Triton's interpreter."""

    def __init__(self, place: torch.device) -> None:
        self.place, self.is_card = place, place.type == "cuda"
        self._lanes: queue.LifoQueue[_Lane] = queue.LifoQueue()
        self._held = threading.local()
        for _ in range(LANES):
            self._lanes.put(_Lane(torch.cuda.Stream(place, priority=-1) if self.is_card else None))
        # torch keeps freed memory by stream, so batches all come from one.
        self._batches = torch.cuda.Stream(place) if self.is_card else None

    def obstacle(self) -> str | None:
        """Why Triton's kernels cannot run here, if it is known without trying."""
        if find_spec("triton") is None:
            return "Triton is not installed"
        if self.is_card and os.environ.get("TRITON_INTERPRET") == "1":
            return "TRITON_INTERPRET is set"
        if self.is_card and torch.version.hip:
            return "the kernels are written for NVIDIA's cards"
        if self.is_card and torch.cuda.get_device_capability(self.place) < _OLDEST_CAPABILITY:
            return f"{torch.cuda.get_device_name(self.place)} is too old for Triton"
        return None

    def pinned(self, size: int) -> torch.Tensor:
        with self._chosen():
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self.is_card)

    @contextmanager
    def lane(self) -> Iterator[None]:
        """Makes a free lane's stream the current one, and waits for it at the end."""
        lane = self._held.lane = self._lanes.get()
        try:
            # Memory that was made in a caller's inference mode could not be written outside it.
            with self._chosen(), self._on(lane.stream), torch.inference_mode(False):
                try:
                    yield
                finally:
                    self.wait()
        finally:
            self._lanes.put(lane)

    def wait(self) -> None:
        """In a lane: sleeps, without the GIL, until the lane's own work is done."""
        if self.is_card:
            done = torch.cuda.Event(blocking=True)
            done.record(self._held.lane.stream)
            done.synchronize()

    def memory(self, size: int) -> torch.Tensor:
        """In a lane: working memory, which is the same at every call unless it has to grow."""
        lane = self._held.lane
        if size > LANE_BYTES:
            return torch.empty(size, dtype=torch.uint8, device=self.place)
        if lane.memory is None or len(lane.memory) < size:
            size = _SMALL_BYTES if size <= _SMALL_BYTES else LANE_BYTES
            lane.memory = torch.empty(size, dtype=torch.uint8, device=self.place)
        return lane.memory

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """In a lane: a tensor for a batch."""
        with self._on(self._batches):
            tensor = torch.empty(shape, dtype=dtype, device=self.place)
        if self.is_card:  # streams come from a pool, so others may have work queued on that one
            self._held.lane.stream.wait_stream(self._batches)
        return tensor

    def upload(self, array: np.ndarray) -> torch.Tensor:
        """In a lane: a copy on the card. The caller keeps `array` until the lane has waited."""
        source = torch.from_numpy(array)
        return self.empty(source.shape, source.dtype).copy_(source, non_blocking=True)

    def lend(self, tensor: torch.Tensor) -> None:
        """Keeps a tensor's memory from reuse until the caller's stream has finished with it."""
        if tensor.is_cuda:
            tensor.record_stream(torch.cuda.current_stream(self.place))

    def free(self) -> None:
        """Hands the idle lanes' memory back to torch."""
        with self._lanes.mutex:
            for lane in self._lanes.queue:
                lane.memory = None

    def _chosen(self) -> Any:
        return torch.cuda.device(self.place) if self.is_card else nullcontext()

    def _on(self, stream: Any) -> Any:
        return torch.cuda.stream(stream) if self.is_card else nullcontext()


class _Lane:
    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.memory: torch.Tensor | None = None


class Pool:
    """Batches from torch's allocators, in place of a `BufferPool`: on the card, or pinned."""

    def __init__(self, device: Device, on_card: bool) -> None:
        self._device, self._on_card = device, on_card

    def take(self, shape: tuple[int, ...], dtype: np.dtype, keep: int) -> Any:
        if self._on_card:
            return self._device.empty(shape, getattr(torch, dtype.name))
        size = int(np.prod(shape)) * dtype.itemsize
        return np.ndarray(shape, dtype, self._device.pinned(max(size, 1)).numpy())

    def clear(self) -> None:
        """torch keeps the memory."""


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
    """The card that the script has chosen; or else the local rank's, if each rank sees them all."""
    rank = os.environ.get("LOCAL_RANK", "")
    return int(rank) if current == 0 and rank.isdigit() and int(rank) < count else current
