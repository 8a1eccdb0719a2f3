"""Where batches are made, and how they are handed over: as NumPy arrays or as torch tensors."""

import logging
import re
from functools import partial
from typing import Any

import numpy as np

from feedline.cpu.backend import Executor
from feedline.engine.stats import Stats
from feedline.errors import ConfigError
from feedline.plan.pipeline import Options, Pipeline
from feedline.runtime.buffers import BufferPool

_log = logging.getLogger("feedline")


class Delivery:
    """`gpu` is set for a CUDA device, whose batches go through `send` on a loader's thread."""

    def __init__(self, device: Any, options: Options) -> None:
        self._options, self._torch, self._is_mps = options, None, False
        self.gpu: Any = None
        self.senders = 0
        if device is None:
            if options.dtype == "bfloat16":
                _numpy_bfloat16()
            return
        name = self._name = f"cuda:{device}" if type(device) is int else str(device)
        if not re.fullmatch(r"(cpu|mps)(:0)?|cuda(:(0|[1-9]\d?))?|interpreter", name):
            raise ConfigError(
                f"device must be None, 'cpu', 'cuda', 'cuda:N' or 'mps', not {device!r}."
            )
        self._torch = import_torch(device)
        if name.startswith("mps"):
            self._is_mps = True
            if not self._torch.backends.mps.is_available():
                raise ConfigError(
                    "device='mps' cannot be used: PyTorch finds no Apple GPU. Pass device='cpu'."
                )
        elif not name.startswith("cpu"):
            from feedline.cuda.device import LANES, open_device

            self.gpu, self.senders = open_device(name), LANES

    def executor(
        self, pipeline: Pipeline, has_masks: bool, stores: tuple[int, int], stats: Stats
    ) -> Executor:
        """The GPU's, unless `stats.gpu_fallback` is given the reason why it cannot be."""
        if not self.gpu:
            if self._is_mps:
                stats.gpu_fallback = "there are no kernels for Apple's GPUs"
            return Executor(pipeline, *stores)
        from feedline.cuda.backend import GpuBackend
        from feedline.cuda.self_test import obstacle

        if reason := obstacle(self.gpu, pipeline, has_masks):
            return self.cpu_executor(pipeline, stores, stats, reason)
        stats.gpu = self._name
        return GpuBackend(self.gpu, pipeline, *stores)

    def cpu_executor(
        self, pipeline: Pipeline, stores: tuple[int, int], stats: Stats, reason: str
    ) -> Executor:
        """In place of the GPU's: it makes batches in pinned memory, for `send` to copy."""
        stats.gpu, stats.gpu_fallback = None, reason
        _log.warning(
            "feedline: batches are made on the CPU and copied to the GPU, because %s", reason
        )
        executor = Executor(pipeline, *stores)
        executor.pool = partial(BufferPool, self.gpu.pinned)
        return executor

    def send(self, batch: dict[str, Any]) -> dict[str, Any]:
        """In a lane: the batch on the GPU."""
        return self._each(batch, self.gpu.upload)

    def hand_over(self, batch: dict[str, Any]) -> dict[str, Any]:
        """On the consumer's thread."""
        torch = self._torch
        if torch is None:
            return batch | {"image": map_views(self._arranged, batch["image"])}
        if self._is_mps:  # whose backend is not safe for threads, and has no float64
            batch = self._each(batch, self._to_mps)
        batch = {name: map_views(self._tensor, values, name) for name, values in batch.items()}
        return batch | {"image": map_views(self._arranged, batch["image"])}

    def _each(self, batch: dict[str, Any], move: Any) -> dict[str, Any]:
        def moved(values: Any) -> Any:
            return move(values) if is_numeric(values) else values

        return {n: v if n == "index" else map_views(moved, v, n) for n, v in batch.items()}

    def _to_mps(self, values: np.ndarray) -> Any:
        tensor = self._tensor(values)
        return (tensor.float() if values.dtype == np.float64 else tensor).to("mps")

    def _tensor(self, values: Any) -> Any:
        """Lists, and arrays of text, stay as they are."""
        torch: Any = self._torch
        if is_numeric(values):
            return torch.from_numpy(values)
        if self.gpu and isinstance(values, torch.Tensor):
            self.gpu.lend(values)
        return values

    def _arranged(self, images: Any) -> Any:
        if self._options.layout == "channels_last":
            images = images.swapaxes(1, 3).swapaxes(2, 3)
        if self._options.dtype == "bfloat16":
            return images.view(self._torch.bfloat16 if self._torch else _numpy_bfloat16())
        return images


def is_numeric(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"


def map_views(function: Any, values: Any, name: str = "image") -> Any:
    """Images and masks are lists where the steps give several outputs."""
    several = name in ("image", "mask") and isinstance(values, list)
    return [*map(function, values)] if several else function(values)


def _numpy_bfloat16() -> Any:
    try:
        from ml_dtypes import bfloat16
    except ImportError as error:
        raise ConfigError(
            "NumPy has no bfloat16. Pass device='cpu' to get torch tensors, or install ml_dtypes."
        ) from error
    return bfloat16


def import_torch(device: Any) -> Any:
    try:
        import torch
    except ImportError as error:
        raise ConfigError(
            f"device={device!r} gives torch tensors, but PyTorch is not installed. "
            "Install it, or leave device out to get NumPy arrays."
        ) from error
    return torch
