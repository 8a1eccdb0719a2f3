"""How batches are handed over: as NumPy arrays, or as torch tensors on a device."""

import re
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from types import ModuleType
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from feedline.datasets.schema import IMAGE, TARGET
from feedline.engine.lists import divided, each_array
from feedline.errors import ConfigError
from feedline.plan.pipeline import Options
from feedline.runtime.batches import Array
from feedline.type_hints import Batch, DeviceLike

if TYPE_CHECKING:
    from feedline.cuda.device import Device


class DeviceOutput:
    """`gpu` is set for a CUDA device, whose batches go through `upload` before `hand_over`."""

    def __init__(self, device: DeviceLike | None, options: Options, names: Collection[str]) -> None:
        """`names` are those that hold a list of arrays if the steps give several outputs."""
        self.names, self.options = names, options
        self.name = f"cuda:{device}" if type(device) is int else str(device)
        self.gpu: Device | None = None
        self.is_mps = self.name.startswith("mps")
        self._torch: ModuleType | None = None
        if device is None:
            if options.dtype == "bfloat16":
                _numpy_bfloat16()
            return
        if not re.fullmatch(r"(cpu|mps)(:0)?|cuda(:(0|[1-9]\d?))?|interpreter", self.name):
            raise ConfigError(
                f"device must be 'cpu', 'cuda', 'cuda:N', 'mps' or left out, not {device!r}."
            )
        self._torch = import_torch(device)
        if self.is_mps and not self._torch.backends.mps.is_available():
            raise ConfigError(
                "device='mps' cannot be used: PyTorch finds no Apple GPU. Pass device='cpu'."
            )
        if not self.name.startswith(("cpu", "mps")):
            from feedline.cuda.device import open_device

            self.gpu = open_device(self.name)

    @property
    def gives_tensors(self) -> bool:
        return self._torch is not None

    def stream(self) -> AbstractContextManager[None]:
        assert self.gpu is not None
        return self.gpu.stream()

    def upload(self, batch: Batch) -> Batch:
        """Must be called inside `stream`."""
        assert self.gpu is not None
        return self._moved(batch, self.gpu.upload)

    def hand_over(self, batch: Batch) -> Batch:
        """Must be called on the consumer's thread."""
        if self.is_mps:  # That backend is not safe for threads.
            batch = self._moved(batch, _to_mps)
        if self.gives_tensors:
            batch = self.each_value(batch, self._handed_over)
        if self.options.padding or "objects" in self.names:
            batch = batch | {name: divided(batch[name]) for name in self.names}
        images = (name for name in (IMAGE.name, TARGET.name) if name in self.names)
        return batch | {name: each_array(batch[name], self._shown) for name in images}

    def each_value(self, batch: Batch, change: Callable[[object], object]) -> Batch:
        """Changes each field. Outputs, lists of images and objects are changed array by array."""
        return {
            name: each_array(values, change) if name in self.names else change(values)
            for name, values in batch.items()
        }

    def _moved(self, batch: Batch, move: Callable[[np.ndarray], Array]) -> Batch:
        """The indices stay on the host."""
        moved = self.each_value(
            batch | {"index": None}, lambda values: move(values) if is_numeric(values) else values
        )
        return moved | {"index": batch["index"]}

    def _handed_over(self, values: object) -> object:
        if self.gpu and self._torch and isinstance(values, self._torch.Tensor):
            self.gpu.lend(values)
        return as_tensor(values)

    def _shown(self, images: Array) -> Array:
        """Gives stored images the layout and the type that were asked for, without a copy."""
        if self.options.layout == "channels_last":
            images = images.swapaxes(-3, -1).swapaxes(-2, -1)
        if self.options.dtype == "bfloat16" and images.itemsize == 2:  # A target of values is not.
            return images.view(self._torch.bfloat16 if self._torch else _numpy_bfloat16())
        return images


def is_numeric(values: object) -> TypeGuard[np.ndarray]:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"


def as_tensor(values: object) -> object:
    """Shares an array of numbers with a tensor. Lists and arrays of text stay as they are."""
    import torch

    if is_numeric(values):
        return torch.from_numpy(values)
    if isinstance(values, np.ndarray) and values.dtype.name == "bfloat16":
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return values


def _to_mps(values: np.ndarray) -> Array:
    import torch

    tensor = torch.from_numpy(values)
    # Apple's GPUs have no float64.
    return (tensor.float() if values.dtype == np.float64 else tensor).to("mps")


def _numpy_bfloat16() -> type:
    try:
        from ml_dtypes import bfloat16
    except ImportError as error:
        raise ConfigError(
            "NumPy has no bfloat16. Pass device='cpu' to get torch tensors, or install ml_dtypes."
        ) from error
    return bfloat16


def import_torch(device: DeviceLike | None) -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise ConfigError(
            f"device={device!r} gives torch tensors, but PyTorch is not installed. "
            "Install it, or leave device out to get NumPy arrays."
        ) from error
    return torch
