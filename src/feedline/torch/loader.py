"""PyTorch's DataLoader, which takes the fast path wherever that gives the same batches."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.context import BaseContext
from typing import Any, TypedDict, TypeVar, Unpack

import torch
from torch.utils import data
from torch.utils.data.dataloader import _BaseDataLoaderIter

from feedline.engine.engine import Engine
from feedline.errors import ConfigError
from feedline.torch.dataset_analysis import DatasetAnalysis
from feedline.torch.known_datasets import unwrapped
from feedline.torch.proxy import FastDataset, collate
from feedline.torch.samplers import settled_batches
from feedline.torch.seeding import own_rank
from feedline.torch.stream import Collation, Stream, moved, stacked
from feedline.type_hints import DeviceLike

_log = logging.getLogger("feedline")
_Batch_co = TypeVar("_Batch_co", covariant=True)


class _KeywordOptions(TypedDict, total=False):
    """PyTorch's keyword-only arguments. They are passed on as given, since versions differ."""

    prefetch_factor: int | None
    persistent_workers: bool
    pin_memory_device: str
    in_order: bool


class DataLoader(data.DataLoader[_Batch_co]):
    """Takes the arguments of `torch.utils.data.DataLoader`, and a `device` to deliver batches on.

    It shards only through the sampler that it is given.
    """

    # The leading arguments are spelled out, because Lightning rebuilds a loader by their names.
    def __init__(
        self,
        dataset: data.Dataset[_Batch_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[object] | None = None,
        batch_sampler: Iterable[Sequence[object]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], object] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: str | BaseContext | None = None,
        generator: torch.Generator | None = None,
        *,
        device: DeviceLike | None = None,
        **options: Unpack[_KeywordOptions],
    ) -> None:
        self._target = _checked(device)
        self._reported = ""
        is_wrapped = isinstance(dataset, FastDataset)
        analysis = dataset.current_analysis() if is_wrapped else DatasetAnalysis(dataset)
        batched = batch_size is not None or batch_sampler is not None
        if analysis.sees_any and batched:
            dataset = dataset if is_wrapped else FastDataset(unwrapped(dataset), analysis)
            collate_fn = collate if collate_fn in (None, data.default_collate) else collate_fn
        super().__init__(
            dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn,
            pin_memory, drop_last, timeout, worker_init_fn, multiprocessing_context, generator,
            **options,
        )  # fmt: skip
        self._report(analysis)
        if batched:
            self._prepare(analysis)
            if (collation := self._collation(analysis)) is not None:
                self._engine(analysis, collation, pinned=False)

    def _get_iterator(self) -> Iterator[object]:
        if isinstance(self.dataset, FastDataset) and self._auto_collation:
            analysis = self.dataset.current_analysis()
            self._report(analysis)
            if self._collation(analysis) is not None and self._may_work_ahead():
                return Stream(self, analysis)
            self._prepare(analysis)
            self.dataset.__dict__["_rank"] = own_rank(self.sampler)
        batches = super()._get_iterator()
        return batches if self._target is None else _Moved(batches, self._target)

    def _may_work_ahead(self) -> bool:
        """Without workers, PyTorch asks a sampler only when a batch is due."""
        return bool(self.num_workers or settled_batches(self.batch_sampler))

    def _collation(self, analysis: DatasetAnalysis) -> Collation | None:
        """What replaces the collate_fn if our threads can make whole batches, and else None."""
        plain = self.collate_fn in (collate, data.default_collate)
        return Collation((), stacked) if plain and analysis.is_whole else None

    def _engine(self, analysis: DatasetAnalysis, collation: Collation, pinned: bool) -> Engine:
        if self._target is not None and self._target.type == "cuda":
            return analysis.groups[0].engine(collation.steps, self._target)
        if collation.steps:  # They may end in a type that NumPy lacks.
            return analysis.groups[0].engine(collation.steps, "cpu")
        return analysis.groups[0].engine(pinned=pinned)

    def _prepare(self, analysis: DatasetAnalysis) -> None:
        """Finds wrong arguments now, and does once what each worker would otherwise repeat."""
        for group in analysis.groups:
            group.engine()
            if self.num_workers:
                group.warm()

    def _report(self, analysis: DatasetAnalysis) -> None:
        """Logs why the loader is slow, once for each reason."""
        slow_reason = analysis.slow_reason
        if not self._auto_collation and not slow_reason:
            slow_reason = (
                "batch_size=None loads each sample at PyTorch's speed. "
                "To make it fast, give a batch_size or a batch_sampler."
            )
        if not slow_reason and self._collation(analysis) and not self._may_work_ahead():
            slow_reason = (
                "This sampler may rely on being asked only when a batch is due, so none is made "
                "ahead of time or on a GPU. To make it fast, give the loader some num_workers."
            )
        if slow_reason and slow_reason != self._reported:
            _log.warning("feedline: %s", slow_reason)
        self._reported = slow_reason


class _Moved:
    """One of PyTorch's iterators, with its batches on a device."""

    def __init__(self, batches: _BaseDataLoaderIter, device: torch.device) -> None:
        self._batches, self._device = batches, device

    def __iter__(self) -> "_Moved":
        return self

    def __next__(self) -> object:
        return moved(next(self._batches), self._device)

    def __len__(self) -> int:
        return len(self._batches)

    def _reset(self, loader: DataLoader) -> None:
        self._batches._reset(loader)


def _checked(device: DeviceLike | None) -> torch.device | None:
    if device is None:
        return None
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ConfigError(
            f"device={device!r} cannot be used: {str(error).splitlines()[0]}. "
            "Name a device that this machine has, or leave device out."
        ) from error
