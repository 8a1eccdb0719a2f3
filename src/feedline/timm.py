"""A stand-in for `timm.data.create_loader`."""

import copy
import inspect
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, ParamSpec, TypeVar

import torch
from timm.data import FastCollateMixup
from timm.data import loader as original

from feedline import transforms as T
from feedline.engine.engine import Engine
from feedline.errors import ConfigError
from feedline.torch.delivery import Delivery
from feedline.torch.introspection import is_altered
from feedline.torch.known.analysis import DatasetAnalysis
from feedline.torch.known.route import KnownRoute
from feedline.torch.known.rules import name_of, timm_erasing
from feedline.torch.known.stream import Collation
from feedline.torch.loader import DataLoader, Routes
from feedline.type_hints import Batch

_CARRIED = "num_workers", "collate_fn", "pin_memory", "worker_init_fn", "persistent_workers"


_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


def _with_signature_of(
    model: Callable[_Arguments, _Returned],
) -> Callable[[Callable[..., _Returned]], Callable[_Arguments, _Returned]]:
    """Shows editors and `inspect` the arguments of `model`, in whichever version is installed."""

    def decorate(function: Callable[..., _Returned]) -> Callable[_Arguments, _Returned]:
        vars(function)["__signature__"] = inspect.signature(model)
        return function

    return decorate


@_with_signature_of(original.create_loader)
def create_loader(*args: Any, **kwargs: Any) -> DataLoader | original.PrefetchLoader:
    """Replaces `timm.data.create_loader`: it takes the same arguments and gives the same batches.

    timm itself chooses the transform, the sampler and the `collate_fn`. Random transforms keep
    their distributions, but may draw other numbers than timm would.

    Example:
        ```python
        from timm.data import create_dataset
        from feedline.timm import create_loader

        dataset = create_dataset("", "photos")
        loader = create_loader(dataset, (3, 224, 224), 64, use_prefetcher=False)
        ```
    """
    made = original.create_loader(*args, **kwargs)
    prefetches = isinstance(made, original.PrefetchLoader)
    theirs = made.loader if prefetches else made
    options = {name: getattr(theirs, name) for name in _CARRIED}
    endless = isinstance(theirs, original.MultiEpochsDataLoader)
    if theirs.batch_size is None:
        options["batch_sampler"] = theirs.batch_sampler
    else:
        options |= {"batch_size": theirs.batch_size, "drop_last": theirs.drop_last}
        if not isinstance(theirs.dataset, torch.utils.data.IterableDataset):
            options["sampler"] = theirs.sampler
    kind = _MultiEpochsLoader if endless else _Loader
    if not prefetches:
        return kind(theirs.dataset, **options)
    prefetcher = _PrefetchLoader.__new__(_PrefetchLoader)
    prefetcher.__dict__.update(vars(made))
    prefetcher.loader = kind(theirs.dataset, prefetcher=made, **options)
    return prefetcher


class _Finished(tuple):
    """A batch that has had all that timm's prefetcher would do to it."""


class _Loader(DataLoader):
    """Our DataLoader, which is told if it is under timm's prefetcher."""

    def __init__(
        self, *args: Any, prefetcher: original.PrefetchLoader | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        if prefetcher is not None:
            self._feedline = Routes(known=_PrefetchingRoute(prefetcher))


class _PrefetchingRoute(KnownRoute):
    """Our threads also do what timm's prefetcher would: they mix, normalise and erase."""

    def __init__(self, prefetcher: original.PrefetchLoader) -> None:
        super().__init__()
        self._prefetcher, self._finishing = prefetcher, _finishing_steps(prefetcher)

    def collation(
        self, loader: torch.utils.data.DataLoader, analysis: DatasetAnalysis
    ) -> Collation | None:
        if not self._finishing or analysis.fused.fused_steps.form.floats:
            return None
        if loader.collate_fn is original.fast_collate:
            return Collation(self._finishing, _with_targets)
        if analysis.fused.has_class_numbers and (mixer := _mixer(loader.collate_fn)):
            if self._prefetcher.is_cuda:  # On a GPU, the engine runs no step after mixing.
                return Collation((mixer,), self._finished_in_torch)
            return Collation((mixer, *self._finishing), _with_soft_labels)
        return None

    def _finished_in_torch(self, batch: Batch, targets: Callable[[], torch.Tensor]) -> _Finished:
        """Normalises and erases with torch.

        This runs on the current CUDA stream, which the batch belongs to, and not on the
        prefetcher's own.
        """
        settings = self._prefetcher
        images = batch["image"].to(settings.img_dtype).sub_(settings.mean).div_(settings.std)
        if settings.random_erasing is not None:
            images = settings.random_erasing(images)
        return _Finished((images, batch["label"]))

    def engine(
        self, analysis: DatasetAnalysis, collation: Collation, delivery: Delivery, pinned: bool
    ) -> Engine:
        if self._prefetcher.is_cuda:
            delivery = Delivery(self._prefetcher.device)
        return super().engine(analysis, collation, delivery, pinned)


class _MultiEpochsLoader(original.MultiEpochsDataLoader, _Loader):
    """timm's loader that keeps its iterator from one epoch to the next, on top of ours."""


class _PrefetchLoader(original.PrefetchLoader):
    """Passes finished batches straight on, and leaves the others to timm's prefetcher."""

    def __iter__(self) -> Iterator[tuple[torch.Tensor, ...]]:
        for finished, batches in groupby(self.loader, lambda batch: type(batch) is _Finished):
            if finished:
                for batch in batches:
                    yield tuple(tensor.to(self.device) for tensor in batch)
            else:
                theirs = copy.copy(self)
                theirs.loader = batches
                yield from original.PrefetchLoader.__iter__(theirs)
                self.stream = getattr(theirs, "stream", None)


def _finishing_steps(prefetcher: original.PrefetchLoader) -> tuple[T.Transform, ...] | None:
    """The steps that do the prefetcher's work, or None if we have no equivalent of it."""
    erasing = prefetcher.random_erasing
    if erasing is not None and (name_of(erasing) != "timm.RandomErasing" or erasing.num_splits > 1):
        return None
    mean, std = ((x.cpu().double() / 255).flatten() for x in (prefetcher.mean, prefetcher.std))
    try:
        erased = [] if erasing is None else [timm_erasing(erasing)]
        return T.Normalize(mean, std), *erased, T.ToDtype(prefetcher.img_dtype)
    except ConfigError:
        return None


def _mixer(collate: FastCollateMixup) -> T.Transform | None:
    """The step that does the work of timm's mixing collate_fn, or None if there is none."""
    if type(collate) is not FastCollateMixup or is_altered(collate):
        return None
    if getattr(collate, "multi_label", False):
        return None
    try:
        return T.TimmMixup(
            collate.mixup_alpha,
            collate.cutmix_alpha,
            collate.cutmix_minmax,
            collate.mix_prob if collate.mixup_enabled else 0,
            collate.switch_prob,
            collate.mode,
            collate.correct_lam,
            collate.label_smoothing,
            collate.num_classes,
        )
    except ConfigError:
        return None


def _with_targets(batch: Batch, targets: Callable[[], torch.Tensor]) -> _Finished:
    collated = targets()
    return _Finished((batch["image"], collated.long() if collated.ndim == 1 else collated))


def _with_soft_labels(batch: Batch, targets: Callable[[], torch.Tensor]) -> _Finished:
    return _Finished((batch["image"], batch["label"]))
