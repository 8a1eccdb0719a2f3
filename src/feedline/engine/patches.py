"""Turns a batch's images of any sizes into patches, on the device that holds them."""

import math
from typing import TYPE_CHECKING

import numpy as np

from feedline.datasets.schema import Schema
from feedline.errors import ConfigError
from feedline.jit.kernel import address_of
from feedline.ops.patches import CUTTING, cutter
from feedline.plan.pipeline import Builder, Patching
from feedline.runtime.batches import Array, Output
from feedline.runtime.buffers import BufferPool

if TYPE_CHECKING:
    from torch import Tensor

_KEPT_BATCHES = 8


def prepare_for_patches(builder: Builder, schema: Schema) -> None:
    """Checks the other steps, and lays the images out in the order that a patch has its values."""
    options, form = builder.options, builder.options.patching
    assert form is not None
    is_list = options.padding is not None and options.padding.as_list
    if form.steps_before != tuple(len(view.steps) for view in builder.views) or not is_list:
        raise ConfigError(
            f"{form.step} must be the last step, since it normalises and gives the batch its form. "
            "For another type of floats, pass dtype= to the loader."
        )
    if options.dtype == "uint8":
        raise ConfigError(f"{form.step} gives floats, so dtype cannot be uint8.")
    if schema.target_layer:
        raise ConfigError(f"{form.step} cannot cut targets. Open the dataset without target=.")
    options.layout = "HWC" if form.most else "CHW"


class Patcher:
    """It takes the images of a list: each at the start of its row of one array."""

    def __init__(self, patching: Patching, dtype: str | None) -> None:
        self._form, self._dtype, self._pool = patching, dtype or "float32", BufferPool()

    def free(self) -> None:
        self._pool.clear()

    def __call__(self, images: Array, sizes: np.ndarray) -> Output:
        """The patches as "image", and the arrays that describe them. Failed rows have no size."""
        form, grids = self._form, self._grids(sizes)
        channels, counts = images.shape[3 if form.most else 1], grids.prod(axis=1)
        values = channels * form.frames * form.side**2
        shape = (len(grids), form.most, values) if form.most else (int(counts.sum()), values)
        scaling = self._scaling(channels, images.itemsize)
        if isinstance(images, np.ndarray):
            patches: Array = self._on_cpu(images, grids, scaling, shape)
        else:
            patches = self._with_torch(images, grids, scaling, shape)
        if not form.most:
            return {"image": patches, "image_grid_thw": np.insert(grids, 0, 1, axis=1)}
        mask = (np.arange(form.most) < counts[:, None]).astype(np.int32)
        return {"image": patches, "pixel_attention_mask": mask, "spatial_shapes": grids}

    def _grids(self, sizes: np.ndarray) -> np.ndarray:
        """Each image's height and width in patches. The kernel relies on these checks."""
        form, grids = self._form, np.ascontiguousarray(sizes // self._form.side, np.int64)
        is_odd = (sizes % (form.side * form.merge)).any(axis=1)
        for height, width in sizes[is_odd | (grids.prod(axis=1) > (form.most or math.inf))]:
            most = f", and at most {form.most} patches" if form.most else ""
            raise ConfigError(
                f"{form.step} needs sides that are multiples of {form.side * form.merge}{most}, "
                f"but the steps give {width}x{height}. Put ResizeToPatches or SmartResize first."
            )
        return grids

    def _scaling(self, channels: int, item: int) -> np.ndarray:
        """float32 [2, channels]: the factors, and then the shifts."""
        mean, std = np.array(self._form.mean), np.array(self._form.std)
        if channels and max(len(mean), len(std)) not in (1, channels):
            raise ConfigError(
                f"{self._form.step} needs one value, or one for each of the image's {channels} "
                "channels."
            )
        parts = 1 / (std * (255 if item == 1 else 1)), -mean / std
        return np.array([np.resize(part, channels) for part in parts], np.float32)

    def _on_cpu(
        self, images: np.ndarray, grids: np.ndarray, scaling: np.ndarray, shape: tuple[int, ...]
    ) -> np.ndarray:
        form, channels = self._form, scaling.shape[1]
        stored = np.dtype("int16" if self._dtype == "bfloat16" else self._dtype)
        out = self._pool.take(shape, stored, _KEPT_BATCHES)
        if out.size == 0:
            return out
        planes, together = (1, channels) if form.most else (channels, 1)
        by_plane = scaling.reshape(2, planes, together).swapaxes(0, 1)
        table = np.ascontiguousarray(np.tile(by_plane, form.side))
        source = address_of(images), images[0].nbytes, len(grids), address_of(grids)
        layout = planes, form.merge, form.frames, form.most
        job = np.array([(*source, *layout, address_of(table), address_of(out))], CUTTING)
        cutter(images.itemsize, self._dtype, form.side, form.side * together)(job)
        return out

    def _with_torch(
        self, images: "Tensor", grids: np.ndarray, scaling: np.ndarray, shape: tuple[int, ...]
    ) -> "Tensor":
        """It is one launch for each image, which reads a permuted view of it."""
        import torch

        form, channels = self._form, scaling.shape[1]
        side, merge = form.side, form.merge
        allocate = torch.zeros if form.most else torch.empty
        out = allocate(shape, dtype=getattr(torch, self._dtype), device=images.device)
        scale, shift = torch.from_numpy(scaling).to(images.device)
        if not form.most:
            scale, shift = scale.view(-1, 1, 1, 1), shift.view(-1, 1, 1, 1)
        patches, start = out.flatten(0, -2), 0
        for image, (down, across) in zip(images, grids.tolist(), strict=True):
            pixels = image.flatten()[: down * across * side * side * channels]
            if form.most:
                ordered = pixels.view(down, side, across, side, channels).permute(0, 2, 1, 3, 4)
            else:
                blocks = pixels.view(
                    channels, down // merge, merge, side, across // merge, merge, side
                )
                ordered = blocks.permute(1, 4, 2, 5, 0, 3, 6).unsqueeze(5)
                ordered = ordered.expand(*ordered.shape[:5], form.frames, side, side)
            own = patches[start : start + down * across].view(ordered.shape)
            torch.addcmul(shift, ordered, scale, out=own)
            start += form.most or down * across
        return out.view(torch.int16) if self._dtype == "bfloat16" else out
