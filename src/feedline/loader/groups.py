"""A loader's part in buckets and aspect groups: who is in which, its passes and its state."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from feedline.datasets.source import digest
from feedline.engine.engine import Engine
from feedline.engine.sizes import image_sizes
from feedline.errors import ConfigError, DataError, abbreviate
from feedline.jit.kernel import kernels_in
from feedline.loader.progress import Position
from feedline.order.grouped import GroupedEpoch, GroupedOrder, Steps
from feedline.order.sampling import Order
from feedline.order.sharding import BatchSchedule
from feedline.plan.pipeline import UNFIT, Pipeline
from feedline.runtime.request import BatchRequest
from feedline.transforms.buckets import ResizeToBucket

_KEPT_EPOCHS = 2  # Requests run ahead into the next epoch, while a state is of the earlier one.

_log = logging.getLogger("feedline")


class Groups:
    """Each step of a pass takes all ranks' samples from one group.

    A `BatchSchedule` gives the settings of a pass, and a *step size* is the rows of all ranks.
    """

    def __init__(self, engine: Engine, order: Order, skips_errors: bool) -> None:
        step = self._step = engine.pipeline.options.grouping
        assert step is not None
        if order.repeats > 1:
            raise ConfigError(f"{step!r} cannot keep a sample's repeats together. Leave one out.")
        self._cache = engine.cache
        names, groups = _assigned(engine, skips_errors)
        self._sizes = [step.size_of(name) for name in names.tolist()]
        with kernels_in(self._cache):
            _refuse_other_sizes(engine.pipeline, self._sizes)
        weights = engine.dataset.weights if order.shuffle else None
        self._order = GroupedOrder(order, groups, weights)
        self.fingerprint = digest(groups).hex()[:32]
        self._epochs: dict[tuple[int, int], GroupedEpoch] = {}
        # An epoch, and what had been taken of it when the latest pass began or a state was loaded.
        self._origin = -1, np.zeros(0, np.int64)
        self._step_size = 0  # of the steps since then
        self._warned_at = 0  # a step size

    @property
    def buckets(self) -> dict[tuple[int, int], int]:
        counts = zip(self._sizes, self._order.counts.tolist(), strict=True)
        return {size: samples for size, samples in counts if size}

    def steps_in_epoch(self, schedule: BatchSchedule) -> int:
        self.check_dropping(schedule)
        return self._order.step_count(schedule.step_size, schedule.drop_last)

    def check_dropping(self, schedule: BatchSchedule) -> None:
        """Says so if `drop_last` would leave out the same samples in every epoch.

        Each pass asks again, since a job's ranks may not be known when its loader is made.
        """
        lengths, size = self._order.run_lengths, schedule.step_size
        if not schedule.drop_last or (lengths >= size).all() or size == self._warned_at:
            return
        if (lengths < size).all():
            raise ConfigError(
                f"The largest group of {self._step!r} has {lengths.max():,} samples, which gives "
                f"no batch of {size} (over all ranks) with drop_last=True. Lower batch_size, or "
                "leave drop_last out."
            )
        self._warned_at = size
        _log.warning(
            "feedline: with drop_last=True, %d samples never come, because their groups have fewer "
            "than the %d of one step. Leave drop_last out, or use fewer buckets.",
            lengths[lengths < size].sum(),
            size,
        )

    def begin(
        self, seed: int, start: Position, schedule: BatchSchedule, marked: bool
    ) -> Iterator[BatchRequest]:
        """Begins a pass, and returns its requests. With `marked`, they have "valid"."""
        self.check_dropping(schedule)
        self._step_size = self._step_size or schedule.step_size
        self._origin, self._step_size = self._taken_at(seed, start), schedule.step_size
        return self._requests(seed, start.first_epoch, self._origin, schedule, marked)

    def places_in(self, steps: int, seed: int, first_epoch: int, schedule: BatchSchedule) -> int:
        """How far the first steps of a pass go. The next pass is to start there."""
        self._origin, self._step_size = (-1, self._none_taken()), schedule.step_size
        later, rest = divmod(steps, self.steps_in_epoch(schedule))
        if rest == 0:
            return later * self._order.order.count
        found = self._steps(seed, first_epoch + later, self._none_taken(), schedule.step_size)
        lengths = found.stops - found.starts
        is_given = (lengths == schedule.step_size) | (not schedule.drop_last)
        return later * self._order.order.count + int(np.cumsum(lengths)[is_given][rest - 1])

    def state(self, seed: int, position: Position) -> dict[str, Any]:
        """What a state needs besides the position: how many samples each group has given."""
        return {"groups": self.fingerprint, "taken": self._taken_at(seed, position)[1].tolist()}

    def restore(self, state: Mapping[str, Any], position: Position) -> None:
        """Needs a state of these groups, or one at the edge of an epoch."""
        epoch, offset = self._epoch_and_offset(position)
        taken, lengths = state["taken"] if offset else self._none_taken(), self._order.run_lengths
        fits = len(taken) == len(lengths) and all(
            isinstance(own, int | np.integer) and 0 <= own <= length
            for own, length in zip(taken, lengths.tolist(), strict=True)
        )
        if not fits or sum(taken) > offset:
            raise ConfigError(
                f"This state's 'taken' is {taken!r:.80}. Pass what Loader.state_dict() returned."
            )
        self._origin, self._step_size = (epoch, np.array(taken, np.int64)), 0

    def _requests(
        self,
        seed: int,
        first_epoch: int,
        origin: tuple[int, np.ndarray],
        schedule: BatchSchedule,
        marked: bool,
    ) -> Iterator[BatchRequest]:
        samples, taken = self._order.order.count, origin[1]
        for number in count(origin[0]):
            delivered = (number - first_epoch) * samples + int(taken.sum())
            if delivered >= schedule.stop:
                return
            steps = self._steps(seed, number, taken, schedule.step_size)
            epoch, taken = self._epoch(seed, number), self._none_taken()
            for start, stop in zip(map(int, steps.starts), map(int, steps.stops), strict=True):
                delivered += stop - start
                # There is one block of one batch, or none if `drop_last` leaves the step out.
                for places, valid, _ in replace(schedule, start=start, stop=stop).blocks():
                    with kernels_in(self._cache):
                        group, indices, keys = epoch.rows(start, places[0])
                    yield BatchRequest(
                        indices,
                        keys,
                        valid[0] if marked else None,
                        Position(first_epoch, delivered),
                        copies=True,
                        size=self._sizes[group],
                        epochs=np.full(len(keys), number),
                    )

    def _taken_at(self, seed: int, position: Position) -> tuple[int, np.ndarray]:
        """The epoch, and how many samples each group has given in whole steps up to there."""
        (number, offset), (begun_in, taken) = self._epoch_and_offset(position), self._origin
        if begun_in != number or taken.sum() > offset:
            taken = self._none_taken()
        if taken.sum() == offset or not self._step_size:
            return number, taken
        steps = self._steps(seed, number, taken, self._step_size)
        lengths = steps.stops - steps.starts
        lengths *= taken.sum() + np.cumsum(lengths) <= offset
        return number, taken + np.bincount(steps.runs, lengths, len(taken)).astype(np.int64)

    def _epoch_and_offset(self, position: Position) -> tuple[int, int]:
        later, offset = divmod(position.delivered, self._order.order.count)
        return position.first_epoch + later, offset

    def _none_taken(self) -> np.ndarray:
        return np.zeros_like(self._order.run_lengths)

    def _steps(self, seed: int, number: int, taken: np.ndarray, step_size: int) -> Steps:
        with kernels_in(self._cache):
            return self._epoch(seed, number).steps(step_size, taken)

    def _epoch(self, seed: int, number: int) -> GroupedEpoch:
        if (epoch := self._epochs.get((seed, number))) is None:
            with kernels_in(self._cache):
                epoch = GroupedEpoch(self._order, seed, number)
            latest = [*self._epochs.items(), ((seed, number), epoch)]
            self._epochs = dict(latest[-_KEPT_EPOCHS:])
        return epoch


def _assigned(engine: Engine, skips_errors: bool) -> tuple[np.ndarray, np.ndarray]:
    """The step's number for each group that has samples, and each sample's place among those."""
    dataset, options = engine.dataset, engine.pipeline.options
    step = options.grouping
    assert step is not None
    sizes = image_sizes(dataset, options.upright, engine.cache or False)
    is_read, numbers = sizes[:, 0] > 0, np.full(len(sizes), UNFIT)
    with kernels_in(engine.cache):
        numbers[is_read] = step.groups(sizes[is_read])
    unfit = np.flatnonzero(is_read & (numbers == UNFIT))
    if len(unfit) and (not skips_errors or len(unfit) == is_read.sum()):
        assert isinstance(step, ResizeToBucket)
        others = [dataset.key(index) for index in unfit[1:13].tolist()]
        more = f" Of {len(unfit) - 1:,} more, the first are {abbreviate(others)}." if others else ""
        key, cause = dataset.key(int(unfit[0])), step.misfit(*sizes[unfit[0]].tolist())
        raise DataError(
            f"{key}: {step!r} {cause}.{more} Change the step's limits, or pass on_error='skip' to "
            "leave such images out."
        )
    names, counts = np.unique(numbers[numbers != UNFIT], return_counts=True)
    if len(names) == 0:
        raise DataError(
            f"No image's size can be read, and the first is {dataset.key(0)}. Run `feedline check`."
        )
    # Samples that will fail join the largest group, so that no batch holds only those.
    numbers[numbers == UNFIT] = names[counts.argmax()]
    return names, np.searchsorted(names, numbers).astype(np.min_scalar_type(len(names)))


def _refuse_other_sizes(pipeline: Pipeline, sizes: list[tuple[int, int] | None]) -> None:
    for size in filter(None, sizes):
        for output in range(len(pipeline.rows_per_sample)):
            if (shape := pipeline.fixed_shape(output, size)) and shape[:2] != size:
                raise ConfigError(
                    f"{pipeline.options.grouping!r} gives a batch {size[1]}x{size[0]} pixels, but "
                    f"the steps leave {shape[1]}x{shape[0]}. Let it be the last to change the size."
                )
