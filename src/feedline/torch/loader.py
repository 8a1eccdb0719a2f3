"""PyTorch's DataLoader, and the choice between our two routes for any loader."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.context import BaseContext
from typing import Any, TypedDict, TypeVar, Unpack

import torch
from torch.utils import data

from feedline.torch.deferred.iterators import DeferredRoute
from feedline.torch.delivery import Delivery
from feedline.torch.known.route import KnownRoute
from feedline.torch.report import Report
from feedline.type_hints import DeviceLike

_Batch_co = TypeVar("_Batch_co", covariant=True)


class Routes:
    """What a loader keeps for both routes. It is stored on the loader, as `_feedline`."""

    def __init__(self, device: DeviceLike | None = None, known: KnownRoute | None = None) -> None:
        self.delivery, self.report = Delivery(device), Report()
        self.known = known or KnownRoute()
        self.deferred: DeferredRoute | None = None


def fast_iterator(loader: data.DataLoader[Any]) -> Iterator[Any]:
    """A fast iterator for any of PyTorch's loaders. It takes the place of `_get_iterator`."""
    if "_feedline" not in vars(loader):
        vars(loader)["_feedline"] = Routes()
    routes: Routes = vars(loader)["_feedline"]
    if (stream := routes.known.iterator(loader, routes.delivery)) is not None:
        routes.report.log(
            "the dataset and its transforms are known, so threads make whole batches. Random "
            "transforms have PyTorch's distribution, and draws of their own."
        )
        return stream
    if routes.deferred is None:
        routes.deferred = DeferredRoute(loader, routes.delivery, routes.report)
    return routes.deferred.iterator(loader)


class _KeywordOptions(TypedDict, total=False):
    """PyTorch's keyword-only arguments. They are passed on as given, since versions differ."""

    prefetch_factor: int | None
    persistent_workers: bool
    pin_memory_device: str
    in_order: bool


class DataLoader(data.DataLoader[_Batch_co]):
    """Replaces `torch.utils.data.DataLoader`, and is faster with the same dataset and transforms.

    It takes all of PyTorch's arguments, and shards only through the sampler that it is given. With
    a dataset and transforms that it knows, such as torchvision's `ImageFolder`, threads make the
    batches in place of workers. Random transforms then keep their distributions, but draw other
    numbers than PyTorch would.

    Args:
        device: The device on which to deliver every tensor, such as "cuda". None is the CPU.

    Example:
        ```python
        from torchvision import datasets, transforms
        from feedline.torch import DataLoader

        transform = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])
        loader = DataLoader(datasets.ImageFolder("photos", transform), batch_size=64, shuffle=True)
        ```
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
        super().__init__(
            dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn,
            pin_memory, drop_last, timeout, worker_init_fn, multiprocessing_context, generator,
            **options,
        )  # fmt: skip
        self._feedline = Routes(device)

    def _get_iterator(self) -> Iterator[Any]:
        return fast_iterator(self)
