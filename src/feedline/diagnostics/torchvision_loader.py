"""The same job in torchvision: Pillow and its transforms, in a DataLoader's worker processes."""

import dataclasses
import inspect
import io
import itertools
import os
import time
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageOps

from feedline import transforms as T
from feedline.codecs.pixels import PILLOW_MODES
from feedline.datasets.dataset import Dataset
from feedline.datasets.records.originals import Original, originals
from feedline.diagnostics.bench import wait_for
from feedline.diagnostics.viewing import built
from feedline.errors import ConfigError, DataError
from feedline.transforms.base import StepsLike, as_steps
from feedline.type_hints import DeviceLike

_NO_WORK = (T.Decode, T.Layout, T.SameDraws, T.CachePixels)
_MIXING = (T.MixUp, T.CutMix)  # which torchvision applies outside the workers
_FEWEST_ROUNDS = 2


class TorchvisionDataset:
    """A map-style dataset. Making one refuses steps that torchvision does not have."""

    def __init__(self, steps: StepsLike) -> None:
        try:
            from torchvision.transforms import v2
        except ImportError as error:
            raise ConfigError("torchvision is not installed. Install it to compare.") from error
        self._options = built(steps).options
        self._transform = v2.Compose([*_translated(as_steps(steps)), v2.PILToTensor()])
        self.files: list[tuple[str | bytes, bytes | None]] = []  # each image, and its mask

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[object, ...]:
        from torchvision import tv_tensors

        file, mask = self.files[index]
        image: Image.Image = Image.open(file if isinstance(file, str) else io.BytesIO(file))
        if all(self._options.draft):
            image.draft(None, self._options.draft)
        if self._options.upright:
            ImageOps.exif_transpose(image, in_place=True)
        image = image.convert(PILLOW_MODES[self._options.channels])
        if mask is None:
            return (self._transform(image),)
        pixels, ids = self._transform(image, tv_tensors.Mask(Image.open(io.BytesIO(mask))))
        return pixels, ids.data.long()

    def rate(
        self,
        dataset: Dataset,
        indices: np.ndarray,
        batch_size: int,
        workers: int,
        seconds: float,
        device: DeviceLike | None,
    ) -> float:
        """Images per second once the workers are running.

        Records and masks are read into memory first, since torchvision has no reader for them.
        """
        from torch.utils.data import DataLoader

        if dataset.schema.target_layer:
            raise ConfigError("torchvision's steps cannot move a target. Compare without it.")
        self.files = []
        for index, found in zip(indices.tolist(), originals(dataset, indices), strict=True):
            if isinstance(found, Original):
                key = dataset.key(index)
                image = key if os.path.isfile(key) else found.image.data
                self.files.append((image, found.mask and found.mask.data))
        on_gpu = str(device).startswith("cuda")
        order = itertools.cycle(np.random.default_rng(0).permutation(len(self)).tolist())
        loader = DataLoader(self, batch_size, sampler=order, num_workers=workers, pin_memory=on_gpu)
        batches = iter(loader)
        ends: list[float] = []
        # The workers' batches come in bursts, so time is taken after one from each.
        while len(ends) <= _FEWEST_ROUNDS or ends[-1] - ends[0] < seconds:
            try:
                made = list(itertools.islice(batches, workers))
            except Exception as error:  # a worker's, with its traceback as the message
                cause = str(error).strip().rpartition("\n")[2]
                raise DataError(f"torchvision cannot load this data: {cause}") from error
            for tensor in itertools.chain(*made):
                tensor.to(device or "cpu", non_blocking=True)
            wait_for(device)
            ends.append(time.perf_counter())
        return (len(ends) - 1) * workers * batch_size / (ends[-1] - ends[0])


def _translated(steps: Sequence[T.Transform]) -> list[Callable[..., object]]:
    """torchvision's transform of the same name and arguments, for each step."""
    import torch
    from torchvision.transforms import v2

    found: list[Callable[..., object]] = []
    for step in steps:
        if isinstance(step, _NO_WORK):
            continue
        equivalent = getattr(v2, type(step).__name__, None)
        if equivalent is None or isinstance(step, (*_MIXING, T.Lambda, T.FiveCrop, T.TenCrop)):
            raise ConfigError(
                f"torchvision's workers have no step like {step!r}. Compare a recipe without it."
            )
        assert dataclasses.is_dataclass(step)
        names = {field.name for field in dataclasses.fields(step)}
        given = {
            n: getattr(step, n) for n in inspect.signature(equivalent).parameters if n in names
        }
        if "interpolation" in given:
            given["interpolation"] = v2.InterpolationMode(given["interpolation"])
        if "transforms" in given:
            given["transforms"] = [v2.Compose(_translated([s])) for s in given["transforms"]]
        if isinstance(step, T.ToDtype):
            given["dtype"] = getattr(torch, str(step.dtype))
        if isinstance(step, T.Normalize | T.ToDtype | T.RandomErasing):
            found.append(v2.PILToTensor())
        if isinstance(step, T.Normalize):
            found.append(v2.ToDtype(torch.float32, scale=True))
        try:
            found.append(equivalent(**given))
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"torchvision refuses {step!r}: {error}. Change that step."
            ) from error
    return found
