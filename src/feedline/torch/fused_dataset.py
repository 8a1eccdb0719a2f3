"""Runs the datasets that have the same fused steps through one engine."""

import math
import operator
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL import Image
from torch.utils.data import get_worker_info

from feedline import transforms as T
from feedline.datasets.dataset import Dataset
from feedline.datasets.open import open as open_dataset
from feedline.datasets.tables.python_lists import from_samples
from feedline.distributed.cores import fair_share
from feedline.engine.engine import Engine
from feedline.errors import MixedSizes
from feedline.plan.pipeline import Builder
from feedline.runtime.buffers import BufferPool
from feedline.runtime.request import BatchRequest
from feedline.torch.introspection import Unfused
from feedline.torch.known_datasets import StoredData, stored_data_of
from feedline.torch.rules import PILLOW, TV_IMAGE
from feedline.torch.translation import Translation
from feedline.type_hints import Batch, DeviceLike, Layout

_SAMPLED_ROWS = 32
# What one call of the engine costs, and what Pillow takes to open a file, in the bytes of JPEG
# that Pillow decodes in that time. Going by sizes, and not by a clock, lets a run repeat.
_CALL_BYTES, _OPENING_BYTES = 60_000, 10_000
_FEWEST_IN_MEMORY = 16
_SHARED_FROM = 16  # times the fewest rows, where starting threads begins to pay

Images: TypeAlias = torch.Tensor | list[torch.Tensor]  # a tensor, or one for each view
Pixels: TypeAlias = Images | np.ndarray  # an array if it is to become a Pillow image


class Leaf:
    """One dataset whose loading we know, with a copy of its list of samples."""

    def __init__(self, dataset: Any, stored: StoredData, translation: Translation) -> None:
        self.dataset, self.stored, self.translation = dataset, stored, translation
        self.target_transform = dataset.target_transform
        self.samples = [] if stored.samples is None else [*map(tuple, stored.samples)]
        self.count = len(self.samples if stored.pixels is None else stored.pixels)
        self.group, self.start = 0, 0  # its group's number, and its first row there

    def is_current(self, rows: Sequence[int] | None = None) -> bool:
        """Whether the dataset still has those rows, or all; the transform is judged elsewhere."""
        try:
            now, then = stored_data_of(self.dataset), self.stored
            same = now.pixels is then.pixels and now.channels == then.channels
            same &= self.dataset.transform is self.translation.transform
            same &= self.dataset.target_transform is self.target_transform
            if not same or now.samples is None or len(now.samples) != self.count:
                return same and now.samples is None
            if rows is None:
                return _are_same(now.samples, self.samples)
            return _are_same([now.samples[r] for r in rows], [self.samples[r] for r in rows])
        except (Unfused, ValueError):  # samples that are no longer pairs
            return False

    def targets(self, rows: Sequence[int]) -> list[object]:
        samples = self.samples
        found = (
            [samples[r][1] for r in rows] if samples else [self.dataset.targets[r] for r in rows]
        )
        change = self.target_transform
        if self.stored.missing_is_unlabelled:
            return [-1 if t is None else t if change is None else change(t) for t in found]
        return found if change is None else [*map(change, found)]

    def finished(self, image: Any, row: int) -> tuple[object, object]:
        """The sample, from what the fused steps left of its image."""
        form = self.translation.fused.form
        if form.kind == PILLOW:
            image = Image.fromarray(image if form.channels > 1 else image[:, :, 0].copy())
            if self.samples:  # notes such as EXIF stay with an image through Pillow's operations
                with Image.open(self.samples[row][0]) as file:
                    image.info = {k: v for k, v in file.info.items() if k != "transparency"}
        elif form.kind == TV_IMAGE:
            from torchvision import tv_tensors

            image = [*map(tv_tensors.Image, image)] if form.views else tv_tensors.Image(image)
        for transform in self.translation.rest:
            image = transform(image)
        return image, self.targets([row])[0]


def _are_same(samples: Sequence[Sequence[object]], noted: Sequence[Sequence[object]]) -> bool:
    """Whether the samples are unchanged. Types count too: 1.0 makes another tensor than 1."""
    return all(map(operator.is_, samples, noted)) or all(
        now is then or (type(now) is type(then) and np.isscalar(now) and now == then)
        for now, then in zip(chain.from_iterable(samples), chain.from_iterable(noted), strict=True)
    )


@dataclass(frozen=True, repr=False)
class _AsPillow(T.Transform):
    """Decodes as `Image.open(file).convert(mode)` does."""

    channels: int

    def build(self, builder: Builder) -> None:
        T.Decode(upright=False, channels=self.channels).build(builder)
        builder.options.as_pillow = True


class _PinnedPool:
    """torch's allocator keeps pinned memory for reuse, and knows when a copy has finished."""

    def take(self, shape: tuple[int, ...], dtype: np.dtype, keep: int) -> np.ndarray:
        return torch.empty(shape, dtype=getattr(torch, dtype.name), pin_memory=True).numpy()

    def clear(self) -> None:
        pass


class FusedDataset:
    """A group of leaves that have the same steps, as one Feedline dataset with its engines."""

    def __init__(self, first: Leaf) -> None:
        self.leaves: list[Leaf] = []
        self.fused, self._first = first.translation.fused, first
        self._engines: list[tuple[object, Engine]] = []
        self._process = 0  # the one in which `_batches` has set its engine up
        self._singly = self._warm = False

    def __getstate__(self) -> dict[str, object]:
        """Engines hold addresses, so a copy makes its own."""
        return {name: x for name, x in vars(self).items() if name != "dataset"} | {
            "_engines": [],
            "_process": 0,
        }

    def takes(self, leaf: Leaf) -> bool:
        """Whether this leaf can join the group."""
        own, other = self._first.stored, leaf.stored
        alike = other.pixels is own.pixels and other.channels == own.channels
        return alike and leaf.translation.fused == self.fused

    def add(self, leaf: Leaf) -> None:
        if self.leaves and leaf.samples:
            leaf.start = self.leaves[-1].start + self.leaves[-1].count
        self.leaves.append(leaf)

    @cached_property
    def has_class_numbers(self) -> bool:
        """Whether the engine's labels are the targets."""
        samples = chain.from_iterable(leaf.samples for leaf in self.leaves)
        plain = all(leaf.samples and leaf.target_transform is None for leaf in self.leaves)
        return plain and all(type(target) is int and 0 <= target < 2**31 for _, target in samples)

    @cached_property
    def dataset(self) -> Dataset:
        if self._first.stored.pixels is not None:
            return open_dataset(self._first.stored.pixels)
        samples = chain.from_iterable(leaf.samples for leaf in self.leaves)
        return from_samples(samples if self.has_class_numbers else ((s[0], -1) for s in samples))

    def engine(
        self,
        later: Sequence[T.Transform] = (),
        device: DeviceLike | None = None,
        pinned: bool = False,
    ) -> Engine:
        """The engine for the fused steps and then `later`."""
        wanted = tuple(later), device, pinned
        for made_for, engine in self._engines:
            if made_for == wanted:
                return engine
        steps = [_AsPillow(self._first.stored.channels), *self.fused.steps, *later]
        layout: Layout = "HWC" if self.fused.form.kind == PILLOW else "CHW"
        pool = _PinnedPool if pinned else BufferPool
        engine = Engine(self.dataset, steps, device=device, layout=layout, new_pool=pool)
        # The first serves `images`. Of the others, only the latest is likely to be used again.
        self._engines[1:] = []
        self._engines.append((wanted, engine))
        return engine

    def warm(self) -> None:
        """Loads the usual kernels once, rather than in each worker process of each epoch."""
        if self._warm:
            return
        self._warm = True
        rows = np.linspace(0, len(self.dataset) - 1, _SAMPLED_ROWS, dtype=np.int64)
        for _ in self.engine().run(
            BatchRequest(rows[i : i + 1], np.array([i])) for i in range(len(rows))
        ):
            pass
        self.engine().close()

    @cached_property
    def fewest_rows(self) -> int:
        """The smallest batch for which `images` saves more time than its call costs."""
        if not self._first.samples:
            return _FEWEST_IN_MEMORY
        sizes = []
        for path, _ in self._first.samples[:: math.ceil(self._first.count / _SAMPLED_ROWS)]:
            with suppress(OSError):
                sizes.append(os.path.getsize(path))
        return math.ceil(_CALL_BYTES / (_OPENING_BYTES + sum(sizes) / max(len(sizes), 1)))

    def images(
        self, rows: np.ndarray, keys: np.ndarray
    ) -> tuple[list[Pixels | None], Images | None]:
        """Each row's pixels, or None where loading fails; and their stack, if they are one."""
        size = 1 if self._singly else len(rows)
        requests = [
            BatchRequest(rows[i : i + size], keys[i : i + size], np.ones(size, bool))
            for i in range(0, len(rows), size)
        ]
        try:
            batches = self._batches(requests, len(rows) >= _SHARED_FROM * self.fewest_rows)
        except MixedSizes:  # A later transform or the collate_fn may allow for this.
            if self._singly:
                raise
            self._singly = True
            return self.images(rows, keys)
        as_tensor = self.fused.form.kind != PILLOW
        stacks = [as_tensors(b["image"]) if as_tensor else b["image"] for b in batches]
        made = [map(list, zip(*x, strict=True)) if self.fused.form.views else x for x in stacks]
        loaded = np.concatenate([batch["valid"] for batch in batches]).tolist()
        images = [x if ok else None for x, ok in zip(chain(*made), loaded, strict=True)]
        return images, stacks[0] if as_tensor and len(stacks) == 1 and all(loaded) else None

    def _batches(self, requests: list[BatchRequest], is_worth_threads: bool) -> list[Batch]:
        engine = self.engine()
        if self._process != os.getpid():
            self._process, worker = os.getpid(), get_worker_info()
            engine.threads = math.ceil(fair_share() / (worker.num_workers if worker else 1))
        engine.hold_stores()
        run = engine.run if is_worth_threads and engine.threads > 1 else engine.run_now
        return [result.batch for result in run(requests)]


def as_tensors(images: Pixels | list[np.ndarray]) -> Images:
    """An engine's array, or list of them. A pinned one goes out as the tensor that owns it."""
    if isinstance(images, list):
        return [*map(as_tensors, images)]
    if isinstance(images, np.ndarray):
        return images.base if torch.is_tensor(images.base) else torch.from_numpy(images)
    return images
