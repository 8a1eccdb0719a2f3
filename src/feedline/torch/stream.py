"""A pass whose batches threads make whole, ahead of time, with no image in a worker process."""

import copy
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy as np
import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _BaseDataLoaderIter, _MultiProcessingDataLoaderIter

from feedline.distributed.cores import fair_share
from feedline.engine.assembly import Result
from feedline.errors import MixedSizes
from feedline.runtime.request import BatchRequest
from feedline.torch.dataset_analysis import DatasetAnalysis, Piece
from feedline.torch.fused_dataset import as_tensors
from feedline.torch.introspection import full_name
from feedline.torch.proxy import FastDataset
from feedline.torch.samplers import settled_batches
from feedline.torch.seeding import as_in_a_worker, keys_from, own_rank
from feedline.transforms.base import Transform
from feedline.type_hints import Batch

if TYPE_CHECKING:
    from feedline.torch.loader import DataLoader

_ONLY_SEEDING = (
    "timm.data.loader._worker_init",
    "lightning.fabric.utilities.seed.pl_worker_init_function",
)


class Collation(NamedTuple):
    """What stands in for the collate_fn."""

    steps: tuple[Transform, ...]  # after the transform's
    # The loader's batch, from the engine's and a function that gives the collated targets.
    finish: Callable[[Batch, Callable[[], Any]], object]


def stacked(batch: Batch, targets: Callable[[], object]) -> list[object]:
    return [batch["image"], targets()]


def moved(batch: object, device: torch.device | None) -> object:
    if device is None:
        return batch
    return tree_map_only(torch.Tensor, lambda x: x.to(device, non_blocking=x.is_pinned()), batch)


@dataclass(eq=False)
class PendingBatch:
    """One batch that the sampler has asked for."""

    indices: Sequence[SupportsIndex] = ()
    pieces: list[Piece] | None = None
    targets: object = None  # collated, if a worker has made them
    batch: object = None  # if a worker has made all of it
    keys: np.ndarray | None = None
    error: Exception | None = None  # to raise when it is due


class _SamplerIterator(_BaseDataLoaderIter):
    """Starts the sampler, and draws from torch's generator, just when PyTorch's iterators do."""

    _sampler_iter: Iterator[Sequence[SupportsIndex]]

    def __init__(self, loader: "DataLoader") -> None:
        super().__init__(loader)
        if loader.num_workers:
            self._reset(loader)

    def _reset(self, loader: "DataLoader", first_iter: bool = False) -> None:
        super()._reset(loader, first_iter)
        # PyTorch only ever calls `next` on this iterator. Some start again if `iter` is called,
        # and others if `next` is called after their end, which `chain` never does.
        rest = chain(map(next, repeat(self._sampler_iter)))
        early = [*islice(rest, loader.prefetch_factor * loader.num_workers)]
        self._sampler_iter = chain(early, rest)

    def __next__(self) -> PendingBatch:
        return PendingBatch(next(self._sampler_iter))


class _Targets(FastDataset):
    """Makes only the targets, so that a target_transform and a worker_init_fn run in workers.

    The collate_fn is set if a worker_init_fn could have changed the worker's dataset.
    """

    _analysis: DatasetAnalysis
    _collate_fn: Callable[[Sequence[object]], object] | None

    def __init__(
        self,
        analysis: DatasetAnalysis,
        rank: int,
        collate_fn: Callable[[Sequence[object]], object] | None,
    ) -> None:
        super().__init__(analysis.dataset, analysis, rank)
        self.__dict__.update(_collate_fn=collate_fn, _changed=False)

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> Any:
        analysis = self._analysis
        pieces = analysis.locate(indices)
        if self._collate_fn and (self._changed or not analysis.is_current(pieces)):
            self.__dict__["_changed"] = True
            return PendingBatch(indices, batch=self._collate_fn(super().__getitems__(indices)))
        return PendingBatch(indices, pieces, pieces and analysis.targets(pieces))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        return _Targets, (self._analysis, self._rank, self._collate_fn)


def _needs_workers(loader: "DataLoader", analysis: DatasetAnalysis) -> bool:
    start = getattr(loader.worker_init_fn, "func", loader.worker_init_fn)
    own_start = start is not None and full_name(start) not in _ONLY_SEEDING
    own_targets = any(leaf.target_transform is not None for leaf in analysis.leaves.values())
    return bool(loader.num_workers) and (own_start or own_targets)


def _unchanged(pending: PendingBatch) -> PendingBatch:
    return pending


class Stream:
    """The iterator of a pass whose batches our threads make.

    Worker processes would have had copies of the dataset, so with `num_workers` it is taken as it
    stood at the start. Without them, a change shows in the very next batch.
    """

    def __init__(self, loader: "DataLoader", analysis: DatasetAnalysis) -> None:
        self._loader = loader = copy.copy(loader)  # persistent workers would make a cycle
        self._analysis, self._passes = analysis, 0
        if _needs_workers(loader, analysis):
            helper, collate_fn = copy.copy(loader), loader.worker_init_fn and loader.collate_fn
            targets = _Targets(analysis, own_rank(loader.sampler), collate_fn)
            vars(helper).update(dataset=targets, collate_fn=_unchanged, pin_memory=False)
            self._upcoming = _MultiProcessingDataLoaderIter(helper)
        else:
            self._upcoming = _SamplerIterator(loader)
        self._pins = loader.pin_memory and torch.cuda.is_available()
        self._begin()

    def _reset(self, loader: "DataLoader") -> None:
        self._made.close()
        self._upcoming._reset(self._loader)
        self._begin()

    def _begin(self) -> None:
        self._passes += 1
        seeds = self._upcoming._base_seed, self._passes, own_rank(self._loader.sampler)
        self._seeds = np.random.default_rng([*seeds, 0])
        self._made = _StreamPass(
            self._loader, self._analysis, self._upcoming, seeds, self._pins
        ).run()

    def __iter__(self) -> "Stream":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> object:
        make, loader = next(self._made), self._loader
        if make.func is _slowly and loader.num_workers:
            context: AbstractContextManager[None] = as_in_a_worker(
                int(self._seeds.integers(1 << 63))
            )
        else:
            context = nullcontext()
        with context:
            batch = make()
        return moved(
            pin_memory(batch) if self._pins and not loader._target else batch, loader._target
        )


class _StreamPass:
    """One pass of a `Stream`, which asks the sampler only when nobody can tell the difference.

    Our threads want batches at moments that vary, so they only ask for those that are settled. The
    sampler is asked for the others when PyTorch would ask: `_lead` batches before they are due.
    """

    def __init__(
        self,
        loader: "DataLoader",
        analysis: DatasetAnalysis,
        upcoming: Iterator[PendingBatch],
        seeds: tuple[int, ...],
        pins: bool,
    ) -> None:
        self._loader, self._analysis, self._upcoming, self._pins = loader, analysis, upcoming, pins
        self._keys = np.random.default_rng([*seeds, 1])
        self._waiting: deque[PendingBatch] = deque()
        self._lead = loader.num_workers and loader.prefetch_factor * loader.num_workers
        own_lead = 0 if isinstance(upcoming, _SamplerIterator) else self._lead
        self._settled, self._delivered = settled_batches(loader.batch_sampler) - own_lead, 0

    def run(self) -> Generator[partial[object], None, None]:
        """A function for each batch, so that one that raises does not end the pass.

        Whatever interrupts the engine, that one batch is made the slow way and the engine resumes.
        """
        self._take_due()
        while self._waiting or self._take():
            if not self._loader.num_workers:
                self._analysis = self._loader.dataset.current_analysis()
            collation, before = self._loader._collation(self._analysis), self._delivered
            if collation is not None and self._waiting[0].batch is None:
                with suppress(MixedSizes):  # The slow way reports this when it collates.
                    yield from self._stream(collation)
            if self._delivered == before:
                yield partial(_slowly, self._loader, self._deliver())

    def _take(self) -> PendingBatch | None:
        try:
            pending = next(self._upcoming, None)
        except Exception as error:
            pending = PendingBatch(error=error)
        if pending is not None:
            self._waiting.append(pending)
        return pending

    def _take_due(self) -> None:
        while len(self._waiting) < self._lead and self._take():
            pass

    def _deliver(self) -> PendingBatch:
        pending = self._waiting.popleft()
        self._delivered += 1
        self._take_due()
        return pending

    def _requests(self) -> Iterator[BatchRequest | None]:
        """The engine's requests. A None tells it to start on those that it has so far."""
        for number in count(self._delivered):
            while number - self._delivered == len(self._waiting):
                if number >= self._settled:
                    yield None
                elif not self._take():
                    return
            pending = self._waiting[number - self._delivered]
            if pending.targets is None and pending.batch is None:
                pending.pieces = self._analysis.locate(pending.indices)
            if pending.pieces is None:
                return
            rows = self._analysis.rows(pending.pieces)
            if pending.keys is None:
                pending.keys = keys_from(self._keys, len(rows))
            yield BatchRequest(rows, pending.keys)
            if number >= self._settled and (number + 1) % max(self._lead // 2, 1) == 0:
                yield None  # or one job would take the whole lead, and leave no next one

    def _stream(self, collation: Collation) -> Iterator[partial[object]]:
        loader, analysis = self._loader, self._analysis
        engine = loader._engine(analysis, collation, self._pins)
        engine.threads = fair_share()
        with closing(engine.run(self._requests())) as results:
            for result in results:
                pending = self._waiting[0]
                if not loader.num_workers and not self._is_current(pending):
                    return
                if loader._collation(analysis) != collation:
                    return
                self._deliver()
                if result.errors:  # the dataset's own loader has the last word on those
                    yield partial(_slowly, loader, pending)
                else:
                    yield partial(_finished, analysis, collation, pending, result)

    def _is_current(self, pending: PendingBatch) -> bool:
        pieces = self._analysis.locate(pending.indices)
        return pieces == pending.pieces and self._analysis.is_current(pieces)


def _finished(
    analysis: DatasetAnalysis, collation: Collation, pending: PendingBatch, result: Result
) -> object:
    def targets() -> object:
        assert pending.pieces is not None
        made = pending.targets is not None
        return pending.targets if made else analysis.targets(pending.pieces)

    result.batch["image"] = as_tensors(result.batch["image"])
    return collation.finish(result.batch, targets)


def _slowly(loader: "DataLoader", pending: PendingBatch) -> object:
    """Makes a batch as PyTorch would, with the dataset and the collate_fn."""
    if pending.error is not None:
        raise pending.error
    if pending.batch is not None:
        return pending.batch
    return loader.collate_fn(loader.dataset.__getitems__(pending.indices))
