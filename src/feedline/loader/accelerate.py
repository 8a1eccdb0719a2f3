"""What Accelerate needs from a loader that is not PyTorch's. It is never imported here."""

import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count

from feedline.loader.progress import TrackedBatch
from feedline.order.sharding import Shard
from feedline.type_hints import Batch

Batches = Generator[Batch, None, None]

_due = threading.local()  # `BatchSampler` leaves a function here for `collate` to call.


def accelerator_shard() -> Shard | None:
    """This process's place among Accelerate's, if the program has made an `Accelerator`."""
    state = sys.modules.get("accelerate.state")
    if state is None or not state.GradientState._shared_state:
        return None
    processes = state.PartialState._shared_state
    return Shard(processes.get("process_index", 0), processes.get("num_processes", 1))


@dataclass(eq=False)
class _ActiveLoader:
    """The attributes that Accelerate reads from the loader which is being iterated."""

    remainder: int  # the rows that `gather_for_metrics` keeps of the last batch, or 0 for all
    end_of_dataloader: bool = False  # True makes `accumulate` run the optimizer.


def announced(
    batches: Iterator[TrackedBatch], remainder: int
) -> Generator[TrackedBatch, None, None]:
    """Tells Accelerate which batch is the last, by looking one ahead as its own loaders do."""
    state = sys.modules["accelerate.state"].GradientState()
    active = _ActiveLoader(remainder)
    state._add_dataloader(active)
    try:
        following = next(batches, None)
        while following is not None:
            current, following = following, next(batches, None)
            active.end_of_dataloader = following is None
            yield current
    finally:
        if state.initialized:
            state._remove_dataloader(active)


class BatchSampler:
    """Lets `skip_first_batches` work on our loader.

    That function makes a PyTorch loader from `batch_sampler`, less its first items, and from
    `collate_fn`. Each item here is empty, so PyTorch loads nothing, and `collate` gives our batch.
    The first item to reach `collate` shows how many were skipped.
    """

    def __init__(self, length: Callable[[], int], start_at: Callable[[int], Batches]) -> None:
        self._length, self._start_at = length, start_at

    def __len__(self) -> int:
        return self._length()

    def __iter__(self) -> Iterator[list[int]]:
        batches: Batches | None = None

        def take(number: int) -> Batch:
            nonlocal batches
            batches = batches or self._start_at(number)
            return next(batches)

        try:
            numbers: Iterable[int] = range(len(self))
        except TypeError:  # it is endless
            numbers = count()
        try:
            for number in numbers:
                _due.take = partial(take, number)
                yield []
            next(batches or self._start_at(len(self)), None)  # This ends the pass.
        finally:
            _due.take = None
            if batches:
                batches.close()


def collate(no_samples: list[object]) -> Batch:
    """Gives the batch that belongs to the empty item which `BatchSampler` just yielded."""
    return _due.take()
