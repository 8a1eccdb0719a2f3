"""PyTorch's DataLoader, which takes the fast path wherever that gives the same batches."""

import logging
from typing import Any, TypeVar

import torch
from torch.utils import data

from feedline.engine.engine import Engine
from feedline.errors import ConfigError
from feedline.torch.dataset_analysis import Route
from feedline.torch.known_datasets import unwrapped
from feedline.torch.proxy import FastDataset, collate
from feedline.torch.samplers import settled_batches
from feedline.torch.seeding import own_rank
from feedline.torch.stream import Ending, Stream, moved, stacked

_log = logging.getLogger("feedline")
_Batch_co = TypeVar("_Batch_co", covariant=True)


class DataLoader(data.DataLoader[_Batch_co]):
    """Takes the arguments of `torch.utils.data.DataLoader`, and a `device` to deliver batches on.

    It shards only through the sampler that it is given.
    """

    # The leading arguments are spelled out, because Lightning rebuilds a loader by their names.
    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Any = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Any = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        device: Any = None,
        **options: Any,
    ) -> None:
        self._target, self._said = _checked(device), ""
        tuned = isinstance(dataset, FastDataset)
        route = dataset.current_route() if tuned else Route(dataset)
        batched = batch_size is not None or batch_sampler is not None
        if route.sees_any and batched:
            dataset = dataset if tuned else FastDataset(unwrapped(dataset), route)
            collate_fn = collate if collate_fn in (None, data.default_collate) else collate_fn
        super().__init__(
            dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn,
            pin_memory, drop_last, timeout, worker_init_fn, multiprocessing_context, generator,
            **options,
        )  # fmt: skip
        self._report(route)
        if batched:
            self._prepare(route)
            if (ending := self._ending(route)) is not None:
                self._engine(route, ending, pinned=False)

    def _get_iterator(self) -> Any:
        if isinstance(self.dataset, FastDataset) and self._auto_collation:
            route = self.dataset.current_route()
            self._report(route)
            if self._ending(route) is not None and self._may_work_ahead():
                return Stream(self, route)
            self._prepare(route)
            self.dataset.__dict__["_rank"] = own_rank(self.sampler)
        batches = super()._get_iterator()
        return batches if self._target is None else _Moved(batches, self._target)

    def _may_work_ahead(self) -> bool:
        """Without workers, PyTorch asks a sampler only when a batch is due."""
        return bool(self.num_workers or settled_batches(self.batch_sampler))

    def _ending(self, route: Route) -> Ending | None:
        """How threads end a batch, if they can make it whole."""
        plain = self.collate_fn in (collate, data.default_collate)
        return Ending((), stacked) if plain and route.is_whole else None

    def _engine(self, route: Route, ending: Ending, pinned: bool) -> Engine:
        if self._target is not None and self._target.type == "cuda":
            return route.groups[0].engine(ending.steps, self._target)
        if ending.steps:  # which may end in a type that NumPy lacks
            return route.groups[0].engine(ending.steps, "cpu")
        return route.groups[0].engine(pinned=pinned)

    def _prepare(self, route: Route) -> None:
        """Finds wrong arguments now, and does once what each worker would otherwise repeat."""
        for group in route.groups:
            group.engine()
            if self.num_workers:
                group.warm()

    def _report(self, route: Route) -> None:
        complaint = route.complaint
        if not self._auto_collation and not complaint:
            complaint = (
                "batch_size=None loads each sample at PyTorch's speed. "
                "To make it fast, give a batch_size or a batch_sampler."
            )
        if not complaint and self._ending(route) and not self._may_work_ahead():
            complaint = (
                "This sampler may rely on being asked only when a batch is due, so none is made "
                "ahead of time or on a GPU. To make it fast, give the loader some num_workers."
            )
        if complaint and complaint != self._said:
            _log.warning("feedline: %s", complaint)
        self._said = complaint


class _Moved:
    """One of PyTorch's iterators, with its batches on a device."""

    def __init__(self, batches: Any, device: torch.device) -> None:
        self._batches, self._device = batches, device

    def __iter__(self) -> "_Moved":
        return self

    def __next__(self) -> Any:
        return moved(next(self._batches), self._device)

    def __len__(self) -> int:
        return len(self._batches)

    def _reset(self, loader: DataLoader) -> None:
        self._batches._reset(loader)


def _checked(device: Any) -> torch.device | None:
    if device is None:
        return None
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ConfigError(
            f"device={device!r} cannot be used: {str(error).splitlines()[0]}. "
            "Name a device that this machine has, or leave device out."
        ) from error
