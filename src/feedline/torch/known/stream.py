"""A pass whose batches threads make whole, ahead of time, with no image in a worker process."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy as np
import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.fetch import _MapDatasetFetcher
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _BaseDataLoaderIter

from feedline.distributed.cores import fair_share
from feedline.engine.assembly import Result
from feedline.engine.engine import Engine
from feedline.errors import ConfigError
from feedline.runtime.request import BatchRequest
from feedline.torch.delivery import Delivery, loader_copy
from feedline.torch.known.analysis import DatasetAnalysis, Piece, rows_of, targets_of
from feedline.torch.known.fused import as_tensors
from feedline.torch.known.samplers import settled_batches
from feedline.torch.known.seeding import as_in_a_worker, keys_from, own_rank
from feedline.transforms.base import Transform
from feedline.type_hints import Batch

if TYPE_CHECKING:
    from feedline.torch.known.route import KnownRoute


class Collation(NamedTuple):
    """What stands in for the collate_fn."""

    steps: tuple[Transform, ...]  # after the transform's
    # The loader's batch, from the engine's and a function that gives the collated targets.
    finish: Callable[[Batch, Callable[[], Any]], object]


def stacked(batch: Batch, targets: Callable[[], object]) -> list[object]:
    return [batch["image"], targets()]


@dataclass(eq=False)
class PendingBatch:
    """One batch that the sampler has asked for."""

    indices: Sequence[SupportsIndex] = ()
    pieces: list[Piece] | None = None
    keys: np.ndarray | None = None
    error: Exception | None = None  # to raise when it is due


class _SamplerIterator(_BaseDataLoaderIter):
    """Starts the sampler, and draws from torch's generator, just when PyTorch's iterators do."""

    _sampler_iter: Iterator[Sequence[SupportsIndex]]

    def __init__(self, loader: DataLoader) -> None:
        super().__init__(loader)
        if loader.num_workers:
            self._reset(loader)

    def _reset(self, loader: DataLoader, first_iter: bool = False) -> None:
        super()._reset(loader, first_iter)
        # PyTorch only ever calls `next` on this iterator. Some start again if `iter` is called,
        # and others if `next` is called after their end, which `chain` never does.
        rest = chain(map(next, repeat(self._sampler_iter)))
        early = [*islice(rest, loader.prefetch_factor * loader.num_workers)]
        self._sampler_iter = chain(early, rest)

    def __next__(self) -> PendingBatch:
        return PendingBatch(next(self._sampler_iter))


class Stream:
    """The iterator of a pass whose batches our threads make.

    Worker processes would have had copies of the dataset, so with `num_workers` it is taken as it
    stood at the start. Without them, a change shows in the very next batch.
    """

    def __init__(
        self, loader: DataLoader, route: "KnownRoute", analysis: DatasetAnalysis, delivery: Delivery
    ) -> None:
        self._loader = loader = loader_copy(loader)  # Persistent workers would make a cycle.
        self._route, self._analysis, self._delivery = route, analysis, delivery
        self._upcoming, self._passes = _SamplerIterator(loader), 0
        self._pins = self.pins(loader)
        self._begin()

    @staticmethod
    def pins(loader: DataLoader) -> bool:
        return loader.pin_memory and torch.cuda.is_available()

    def _reset(self, loader: DataLoader) -> None:
        self._made.close()
        self._upcoming._reset(self._loader)
        self._begin()

    def _begin(self) -> None:
        self._passes += 1
        seeds = self._upcoming._base_seed, self._passes, own_rank(self._loader.sampler)
        self._seeds = np.random.default_rng([*seeds, 0])
        engine_for = partial(self._route.engine, delivery=self._delivery, pinned=self._pins)
        self._made = _StreamPass(
            self._loader, self._route, self._analysis, self._upcoming, seeds, engine_for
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
        is_pinned = self._pins and self._delivery.device is None
        return self._delivery.moved(pin_memory(batch) if is_pinned else batch)


class _StreamPass:
    """One pass of a `Stream`, which asks the sampler only when nobody can tell the difference.

    Our threads want batches at moments that vary, so they only ask for those that are settled. The
    sampler is asked for the others when PyTorch would ask: `_lead` batches before they are due.
    """

    def __init__(
        self,
        loader: DataLoader,
        route: "KnownRoute",
        analysis: DatasetAnalysis,
        upcoming: Iterator[PendingBatch],
        seeds: tuple[int, ...],
        engine_for: Callable[[DatasetAnalysis, Collation], Engine],
    ) -> None:
        self._loader, self._route, self._analysis = loader, route, analysis
        self._upcoming, self._engine_for = upcoming, engine_for
        self._keys = np.random.default_rng([*seeds, 1])
        self._waiting: deque[PendingBatch] = deque()
        self._lead = loader.num_workers and loader.prefetch_factor * loader.num_workers
        self._settled, self._delivered = settled_batches(loader.batch_sampler), 0

    def run(self) -> Generator[partial[object], None, None]:
        """A function for each batch, so that one that raises does not end the pass.

        Whatever interrupts the engine, that one batch is made the slow way and the engine resumes.
        """
        self._take_due()
        while self._waiting or self._take():
            loader, before = self._loader, self._delivered
            analysis = self._analysis if loader.num_workers else self._route.analysis(loader)
            if analysis is not None and (collation := self._route.collation(loader, analysis)):
                self._analysis = analysis
                with suppress(ConfigError):  # The slow way reports mixed sizes when it collates.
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
            pending.pieces = self._analysis.locate(pending.indices)
            if pending.pieces is None:
                return
            rows = rows_of(pending.pieces)
            if pending.keys is None:
                pending.keys = keys_from(self._keys, len(rows))
            yield BatchRequest(rows, pending.keys)
            if number >= self._settled and (number + 1) % max(self._lead // 2, 1) == 0:
                yield None  # or one job would take the whole lead, and leave no next one

    def _stream(self, collation: Collation) -> Iterator[partial[object]]:
        loader, analysis = self._loader, self._analysis
        engine = self._engine_for(analysis, collation)
        engine.threads = fair_share()
        with closing(engine.run(self._requests())) as results:
            for result in results:
                pending = self._waiting[0]
                if not loader.num_workers and not self._is_current(pending):
                    return
                if self._route.collation(loader, analysis) != collation:
                    return
                self._deliver()
                if result.errors:  # the dataset's own loader has the last word on those
                    yield partial(_slowly, loader, pending)
                else:
                    assert pending.pieces is not None
                    yield partial(_finished, collation, pending.pieces, result)

    def _is_current(self, pending: PendingBatch) -> bool:
        pieces = self._analysis.locate(pending.indices)
        return pieces == pending.pieces and self._analysis.is_current(pieces)


def _finished(collation: Collation, pieces: list[Piece], result: Result) -> object:
    result.batch["image"] = as_tensors(result.batch["image"])
    return collation.finish(result.batch, partial(targets_of, pieces))


def _slowly(loader: DataLoader, pending: PendingBatch) -> object:
    """Makes a batch as PyTorch would, with the dataset and the collate_fn."""
    if pending.error is not None:
        raise pending.error
    return _MapDatasetFetcher(loader.dataset, True, loader.collate_fn, False).fetch(pending.indices)
