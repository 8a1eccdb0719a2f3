"""PyTorch's own iterators, with each fetch deferring. Sampling and seeding stay its own."""

import sys
from collections.abc import Callable, Sized
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.dataloader import (
    _DatasetKind,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)

from feedline.distributed.cores import fair_share
from feedline.torch.deferred import calls, image, tensor
from feedline.torch.deferred.fetch import Fetch, Tally, this_thread
from feedline.torch.deferred.gpu import GpuRenderer, Order, with_orders
from feedline.torch.deferred.hooks import deferring
from feedline.torch.deferred.memory import Parcel, TensorPool
from feedline.torch.deferred.render import IndexName
from feedline.torch.delivery import Delivery, loader_copy
from feedline.torch.report import Report

# After this many fetches in a row have deferred nothing, only one in every few tries again. That
# spares a dataset without images the cost of putting the hooks in place.
_PATIENCE, _TRY_EVERY = 8, 32
_REPORTED_IMAGES, _REPORTED_BATCHES = 200, 8  # The log line waits for either number.


class _Pools:
    """The memory of one process's fetches."""

    def __init__(self, is_shared: bool) -> None:
        self.is_shared = is_shared
        self.batches, self.images, self.copies = (TensorPool(is_shared) for _ in range(3))


@dataclass(frozen=True)
class _Settings:
    """What a fetcher needs to know. A worker is sent a copy."""

    index_name: IndexName
    threads: int
    for_gpu: bool


class _Fetcher:
    """Wraps one of PyTorch's fetchers. It gives each batch together with its tally."""

    def __init__(self, inner: Any, settings: _Settings, pools: _Pools) -> None:
        self._inner, self._settings, self._pools = inner, settings, pools
        self._fruitless, self._defers_thumbnails, self._starts_pass = 0, True, True
        collate_fn = inner.collate_fn

        def collate(samples: object) -> object:
            if this_thread.fetch is not None:
                this_thread.fetch.is_collating = True
            return collate_fn(samples)

        inner.collate_fn = collate

    def fetch(self, indices: object) -> object:
        self._fruitless += 1
        if self._fruitless > _PATIENCE and self._fruitless % _TRY_EVERY:
            batch = self._inner.fetch(indices)
            if this_thread.kept_images:
                _make_plain(batch)
            return batch, None
        pools = self._pools.batches, self._pools.images
        fetch = Fetch(self._settings.index_name, self._settings.threads, *pools)
        fetch.defers_thumbnails = self._defers_thumbnails
        fetch.starts_pass, self._starts_pass = self._starts_pass, False
        with deferring(fetch):
            try:
                batch = self._inner.fetch(indices)
            except Exception:  # The script may catch it, and go on to use what it has kept.
                self._finish(fetch)
                raise
            if self._settings.for_gpu and fetch.tensors:
                batch = with_orders(batch)
            self._finish(fetch)
            if fetch.tensors or this_thread.kept_images:
                _make_plain(batch, fetch)
        for pool in pools:
            pool.end_fetch()
        if fetch.tally.deferred and not fetch.tally.mostly_reached_collation:
            self._defers_thumbnails = False
        fetch.tally.has_opencv = "cv2" in sys.modules
        if not fetch.tally.rules:
            return batch, fetch.tally
        self._fruitless = 0
        fetched = batch, fetch.tally
        return Parcel(fetched, self._pools.copies) if self._pools.is_shared else fetched

    def _finish(self, fetch: Fetch) -> None:
        """Makes the tensors that are still alive. Large images may stay deferred.

        So may a stacked sample in a worker, where nothing but the batch can reach the loop.
        """
        tensor.make_all(fetch, with_stacked=not self._pools.is_shared)
        image.make_small_images(fetch)
        for reference in fetch.images:
            if (kept := reference()) is not None:
                this_thread.kept_images[id(kept)] = kept


def _make_plain(batch: object, fetch: Fetch | None = None) -> None:
    """Leaves nothing deferred in the batch, whichever fetch it came from."""
    leaves = tree_leaves(batch)
    if any(map(_may_hold_others, leaves)):
        if fetch is not None:
            tensor.make_all(fetch, with_stacked=True)
        leaves += this_thread.kept_images.values()
        this_thread.kept_images.clear()
    tensor.make_plain(leaves)
    for leaf in leaves:
        image.make_plain(leaf, is_forced=False)


def _may_hold_others(leaf: object) -> bool:
    """Whether it is a container that we cannot look into, such as a script's own batch class."""
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.hasobject
    return not isinstance(leaf, torch.Tensor | Image | Order | str | bytes | int | float | None)


@dataclass(frozen=True)
class _WorkerStart:
    """The worker_init_fn. PyTorch makes a worker's fetcher after it, and offers no other way in."""

    own: Callable[[int], None] | None
    settings: _Settings

    def __call__(self, worker_id: int) -> None:
        if self.own is not None:
            self.own(worker_id)
        create = _DatasetKind.create_fetcher
        # A persistent worker makes a fetcher for each epoch. They all use the same memory.
        pools = _Pools(is_shared=True)

        def create_fetcher(kind: int, dataset: object, *args: object) -> object:
            fetcher = create(kind, dataset, *args)
            # The dataset may run a loader of its own, which makes its fetcher here too.
            is_nested = sys._getframe(1).f_code.co_name != "_worker_loop"
            return fetcher if is_nested else _Fetcher(fetcher, self.settings, pools)

        _DatasetKind.create_fetcher = staticmethod(create_fetcher)


class DeferredRoute:
    """What one loader keeps from pass to pass."""

    def __init__(self, loader: DataLoader, delivery: Delivery, report: Report) -> None:
        self._delivery, self._report = delivery, report
        self._index_name = _index_name(loader.dataset)
        self.gpu = GpuRenderer(delivery.gpu, self._index_name) if delivery.gpu else None
        self.tally, self._batches = Tally(), 0

    def iterator(self, loader: DataLoader) -> Any:
        threads = max(fair_share() // (loader.num_workers or 1), 1)
        settings = _Settings(self._index_name, threads, self.gpu is not None)
        if loader.num_workers:
            loader.check_worker_number_rationality()
            for name in self.tally.rules:  # Forked workers then inherit the probes and kernels.
                _ = calls.RULES[name].agrees
            start = _WorkerStart(loader.worker_init_fn, settings)
            iterator: Any = _WithWorkers(loader_copy(loader, worker_init_fn=start))
        else:
            iterator = _WithoutWorkers(loader)
            pools = _Pools(is_shared=False)
            iterator._dataset_fetcher = _Fetcher(iterator._dataset_fetcher, settings, pools)
        iterator._route = self
        return iterator

    def deliver(self, fetched: Callable[[], Any]) -> object:
        try:
            batch, tally = fetched()
        except StopIteration:
            self._log()
            raise
        if tally is not None:
            self.tally.add(tally)
            self._batches += 1
            if self.tally.opened >= _REPORTED_IMAGES or self._batches >= _REPORTED_BATCHES:
                self._log()
        return self._delivery.moved(self.gpu.fill(batch) if self.gpu else batch)

    def _log(self) -> None:
        if self._batches and not self._report.is_done:
            self._report.log(*self.tally.described())


class _WithoutWorkers(_SingleProcessDataLoaderIter):
    _route: DeferredRoute

    def _next_data(self) -> object:
        return self._route.deliver(super()._next_data)


class _WithWorkers(_MultiProcessingDataLoaderIter):
    _route: DeferredRoute

    def _next_data(self) -> object:
        return self._route.deliver(super()._next_data)


def _index_name(dataset: object) -> IndexName:
    """Indexes are found by a file's contents, so two datasets that share a name lose nothing."""
    count = 0
    if isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset):
        with suppress(Exception):  # PyTorch does not always ask, so `__len__` may be unfinished.
            count = len(dataset)
    return IndexName(f"deferred {type(dataset).__qualname__} {count}".encode(), count)
