"""The arrays that one output of a pipeline fills: their shape, their type and their memory."""

from typing import Any, NamedTuple

import numpy as np

from feedline.errors import ConfigError
from feedline.ops.write import ITEM_BYTES, writer_slot
from feedline.runtime.memory_bounds import machine_bytes

_MASK_TYPE = np.dtype(np.int64)


class Shape(NamedTuple):
    """Of one view as its plan leaves it. Zeros stand for what is not known, or for no mask."""

    height: int = 0
    width: int = 0
    channels: int = 0
    item: int = 0
    mask_height: int = 0
    mask_width: int = 0

    def __str__(self) -> str:
        kind = "uint8" if self.item == 1 else "float32"
        mask = f", its mask {self.mask_width}x{self.mask_height}" if self.mask_width else ""
        return f"{self.width}x{self.height} ({self.channels} channels of {kind}{mask})"


class Arrays(NamedTuple):
    """One output of one batch. `images` is as it lies in memory; bfloat16 is held as int16."""

    images: np.ndarray
    masks: np.ndarray | None


class Output:
    def __init__(
        self, rows_per_sample: int, dtype: str | None, layout: str, shape: Shape, pool: Any
    ) -> None:
        """`pool()` makes something like a `BufferPool`."""
        self.rows_per_sample, self._dtype, self._interleaved = (
            rows_per_sample,
            dtype,
            layout != "CHW",
        )
        self.expected = self.latest = shape
        self._images, self._masks = pool(), pool()

    def learn(self, shape: Shape) -> None:
        """Expects the shape that a batch came out in, unless every batch has a shape of its own."""
        settled = shape == self.latest or self.expected == self.latest
        self.expected, self.latest = shape if settled else Shape(), shape

    def dtype(self, shape: Shape) -> str:
        return self._dtype or ("float32" if shape.item == 4 else "uint8")

    def bytes_per_sample(self) -> int:
        return self._bytes_of(self.latest)

    def _bytes_of(self, shape: Shape) -> int:
        image = shape.height * shape.width * shape.channels * ITEM_BYTES[self.dtype(shape)]
        return self.rows_per_sample * (image + 8 * shape.mask_height * shape.mask_width)

    def form(self, shape: Shape) -> tuple[int, ...]:
        """The `FORM` of a view that has this shape."""
        if not shape.item:
            return (*shape, 0, 0)
        dtype, together = self.dtype(shape), shape.channels if self._interleaved else 1
        scaling_writer = 0 if dtype == "uint8" else writer_slot(1, dtype, together)
        return (*shape, writer_slot(shape.item, dtype, together), scaling_writer)

    def allocate(self, shape: Shape, samples: int, has_masks: bool, keep: int) -> Arrays:
        if (size := samples * self._bytes_of(shape)) > machine_bytes():
            raise ConfigError(
                f"A batch of {samples} samples of {shape} takes {size / 1e9:,.1f} GB, and this "
                f"machine has {machine_bytes() / 1e9:,.1f}. Lower batch_size or the steps' size."
            )
        rows, dtype = samples * self.rows_per_sample, self.dtype(shape)
        plane, channels = (shape.height, shape.width), shape.channels
        images = self._images.take(
            (rows, *plane, channels) if self._interleaved else (rows, channels, *plane),
            np.dtype("int16" if dtype == "bfloat16" else dtype),
            keep,
        )
        mask_shape = rows, shape.mask_height, shape.mask_width
        return Arrays(images, self._masks.take(mask_shape, _MASK_TYPE, keep) if has_masks else None)

    def clear(self) -> None:
        self._images.clear()
        self._masks.clear()
