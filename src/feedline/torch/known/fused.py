"""Runs datasets that have the same fused steps through one engine."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, TypeAlias

import numpy as np
import torch

from feedline import transforms as T
from feedline.datasets.dataset import Dataset
from feedline.datasets.open import open as open_dataset
from feedline.datasets.tables.python_lists import from_samples
from feedline.engine.engine import Engine
from feedline.plan.pipeline import Builder
from feedline.runtime.buffers import BufferPool
from feedline.torch.introspection import Unfused
from feedline.torch.known.datasets import StoredData, stored_data_of
from feedline.torch.known.translation import Translation
from feedline.type_hints import DeviceLike

Images: TypeAlias = torch.Tensor | list[torch.Tensor]  # a tensor, or one for each view


class Leaf:
    """One dataset whose loading we know, with a copy of its list of samples."""

    def __init__(self, dataset: Any, stored: StoredData, translation: Translation) -> None:
        self.dataset, self.stored, self.translation = dataset, stored, translation
        self.target_transform = dataset.target_transform
        self.samples = [] if stored.samples is None else [*map(tuple, stored.samples)]
        self.count = len(self.samples if stored.pixels is None else stored.pixels)
        self.start = 0  # its first row in the fused dataset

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
    """Leaves that have the same steps, as one Feedline dataset with its engine."""

    def __init__(self, leaves: list[Leaf]) -> None:
        self.leaves, self._first = leaves, leaves[0]
        self.fused_steps = self._first.translation.fused
        self._engine: tuple[object, Engine] | None = None
        for before, leaf in pairwise(leaves):
            own, other = before.stored, leaf.stored
            alike = other.pixels is own.pixels and other.channels == own.channels
            if not alike or leaf.translation.fused != self.fused_steps:
                raise Unfused
            if leaf.samples:
                leaf.start = before.start + before.count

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
        if self._engine is None or self._engine[0] != wanted:
            steps = [
                _AsPillow(self._first.stored.channels),
                *self.fused_steps.as_installed(),
                *later,
            ]
            pool = _PinnedPool if pinned else BufferPool
            self._engine = wanted, Engine(self.dataset, steps, device=device, new_pool=pool)
        return self._engine[1]


def as_tensors(images: Images | np.ndarray | list[np.ndarray]) -> Images:
    """An engine's array, or list of them. A pinned one goes out as the tensor that owns it."""
    if isinstance(images, list):
        return [*map(as_tensors, images)]
    if isinstance(images, np.ndarray):
        return images.base if torch.is_tensor(images.base) else torch.from_numpy(images)
    return images
