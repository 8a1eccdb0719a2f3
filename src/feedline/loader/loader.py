"""The loader that users iterate."""

import logging
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from types import TracebackType
from typing import Any, Literal, Self, TypedDict

import numpy as np
from PIL import Image

from feedline.audit.masks import checked_steps
from feedline.cache.location import CacheOption
from feedline.datasets.dataset import Dataset
from feedline.distributed import ranks
from feedline.distributed.cores import fair_share
from feedline.distributed.job_store import job_store
from feedline.engine.assembly import Result
from feedline.engine.engine import Engine
from feedline.engine.stand_ins import stand_in
from feedline.engine.stats import Stats
from feedline.errors import ConfigError, SampleError
from feedline.jit.kernel import kernels_in
from feedline.loader import accelerate, agreement, lightning, streaming
from feedline.loader.failures import Failures
from feedline.loader.groups import Groups
from feedline.loader.progress import Position, Progress, TrackedBatch
from feedline.loader.state import read_state, write_state
from feedline.order.sampling import Order
from feedline.order.sharding import BatchSchedule, Shard
from feedline.order.windowed import WindowedPass
from feedline.runtime.request import BatchRequest
from feedline.torch_habits import DROP_IN, explaining_habits
from feedline.transforms import arguments
from feedline.transforms.base import StepsLike, as_steps
from feedline.type_hints import Batch, DeviceLike, DtypeLike, Layout, OnError

_log = logging.getLogger("feedline")


class _EngineOptions(TypedDict):
    """The loader's arguments that are the engine's, kept so that a copy can make its own."""

    threads: int | None
    prefetch: int
    device: DeviceLike | None
    dtype: DtypeLike | None
    layout: Layout | None
    cache: CacheOption


class Loader:
    """Decodes a dataset's images, applies a list of transforms, and gives batches.

    Each pass over the loader is the next epoch. Threads make the batches ahead of time.

    A batch is a dict with "image", "index" and "label", a "mask" if the data has masks, and the
    dataset's fields. It also has "valid" if the loader is sharded, pads, or has both `drop_last`
    and `on_error="skip"`. That is False for padding, and for a copy in a skipped sample's place.

    A step such as `ResizeToBucket` makes each batch of one group, whose last batch is then short.

    Args:
        dataset: What `feedline.open` returns.
        steps: The transforms to apply, in order, such as a recipe. Functions are allowed too.
        batch_size: The number of source images in a batch, on each rank.
        shuffle: Whether each epoch has a new random order of the whole dataset. "shards" is
            for shards that no node can hold: each is read whole, once an epoch and by one node, and
            samples are mixed within a moving window of them.
        seed: Decides the order and every random choice. Give every rank the same one.
        drop_last: Whether to leave out a short last batch.
        epochs: How many epochs one pass spans. None makes it endless.
        threads: How many threads make batches. None is this process's share of the cores, and
            more while they wait for storage. The batches never depend on it.
        device: None gives NumPy arrays. "cpu", "cuda", "cuda:N" and "mps" give torch tensors.
        dtype: The type to cast images to, without scaling. None keeps what the transforms give.
        layout: "CHW", "HWC", or "channels_last", which is shaped as CHW and stored as HWC. None
            is "CHW" unless a transform sets another.
        on_error: "raise" stops at a sample that cannot be loaded. "skip" leaves it out and lists
            it in `errors`.
        shard: The part that this process reads: "auto" for its rank's, (rank, world size), or
            None for everything. It must be given in a distributed job.
        cache: A folder for the cache, or False for no cache. None is the usual folder.
        repeats: How many times each chosen sample comes in an epoch, each time with other random
            choices. The epoch keeps its length. It needs `shuffle`.
        pad: Whether to fill every batch up to `batch_size`.
        prefetch: The fewest batches to make ahead of time.
        max_error_share: The share of an epoch that may be skipped before `DataError` is raised.
        window: With `shuffle="shards"`, how many shards each node mixes at a time. None is 32,
            or fewer if the local disk is short.
        ranks_per_node: With `shuffle="shards"`, how many consecutive ranks share a disk, and so
            their shards. None asks the launcher. Give every rank the same number.

    Raises:
        ConfigError: An argument or a transform cannot be used.
        DataError: The dataset's masks look as if they would mislead training.

    Example:
        ```python
        loader = fl.Loader(fl.open("photos"), fl.recipes.imagenet(train=True), 64, shuffle=True)
        for batch in loader:
            images, labels = batch["image"], batch["label"]  # [64, 3, 224, 224] and [64]
        ```
    """

    # Accelerate's `skip_first_batches` makes a PyTorch loader from these and `batch_sampler`.
    collate_fn = staticmethod(accelerate.collate)
    prefetch_factor = None

    @explaining_habits
    def __init__(
        self,
        dataset: Dataset,
        steps: StepsLike,
        batch_size: int,
        shuffle: bool | Literal["shards"] = False,
        seed: int = 0,
        drop_last: bool = False,
        epochs: int | None = 1,
        threads: int | None = None,
        device: DeviceLike | None = None,
        dtype: DtypeLike | None = None,
        layout: Layout | None = None,
        on_error: OnError = "raise",
        shard: ranks.ShardOption = ...,
        cache: CacheOption = None,
        *,
        repeats: int = 1,
        pad: bool = False,
        prefetch: int = 2,
        max_error_share: float = 0.1,
        window: int | None = None,
        ranks_per_node: int | None = None,
    ) -> None:
        self.dataset = dataset
        self.shuffle, self.drop_last, self.pad = (
            _shuffle_option(shuffle),
            bool(drop_last),
            bool(pad),
        )
        self._shards: streaming.ShardShuffle | None = None
        if not isinstance(dataset, Dataset):
            raise ConfigError(
                f"Expected a dataset from feedline.open, not {type(dataset)}. {DROP_IN}"
            )
        if self.shuffle == "shards":
            self._shards = streaming.ShardShuffle(dataset, window, ranks_per_node)
        elif window is not None or ranks_per_node is not None:
            raise ConfigError("window= and ranks_per_node= apply only to shuffle='shards'.")
        else:
            streaming.prepare_for_any_order(dataset, bool(shuffle))
        audited = streaming.first_shard(dataset) if self._shards else dataset
        self.steps = checked_steps(audited, as_steps(steps), cache)
        self.batch_size = arguments.count("batch_size", batch_size)
        self.seed = arguments.numbers("seed", seed, (1,), int)[0]
        self.epochs = None if epochs is None else arguments.count("epochs", epochs)
        self.on_error = arguments.one_of("on_error", on_error, ("raise", "skip"))
        self.max_error_share = arguments.probability("max_error_share", max_error_share)
        self.repeats = arguments.count("repeats", repeats)
        if self.repeats > 1 and not shuffle:
            raise ConfigError("repeats needs shuffle=True, or the later samples would never come.")
        if self.repeats > 1 and self._shards:
            raise ConfigError(
                "shuffle='shards' gives every sample once. repeats needs shuffle=True."
            )
        self._shard = ranks.checked_option(shard)
        shard_so_far = ranks.ALONE if self._shard == "auto" else self.shard
        self._engine_options: _EngineOptions = {
            "threads": threads,
            "prefetch": prefetch,
            "device": device,
            "dtype": dtype,
            "layout": layout,
            "cache": cache,
        }
        self._engine = Engine(dataset, self.steps, **self._engine_options)
        self._order = Order(
            len(dataset),
            self.shuffle is True,
            weights=dataset.weights,
            repeats=self.repeats,
            same_draws=self._engine.pipeline.options.same_draws,
        )
        self._progress = Progress(len(dataset), self.epochs)
        self._failures = Failures(self.on_error, self.max_error_share, len(dataset))
        schedule = self._schedule(0, shard_so_far)  # Raises now if there would be no batch.
        self._groups = self._grouped(schedule)
        agreement.register(self, Loader._next_reading)

    @property
    def errors(self) -> list[SampleError]:
        """The samples that this rank has skipped, each once."""
        return list(self._failures.errors.values())

    @property
    def buckets(self) -> dict[tuple[int, int], int]:
        """For each bucket's (height, width), how many samples it has. Empty without buckets."""
        return self._groups.buckets if self._groups else {}

    @property
    def stats(self) -> Stats:
        """What has been loaded, and where the time went. Print it to see what limits the run."""
        return self._engine.stats

    @property
    def shard(self) -> Shard:
        """The rank and the world size that a pass would have now."""
        return ranks.resolve(self._shard)

    @property
    def threads(self) -> int:
        """The number of threads that a pass would use now."""
        return fair_share() if self._engine_options["threads"] is None else self._engine.threads

    @property
    def sampler(self) -> Self:
        """For scripts that call `loader.sampler.set_epoch`."""
        return self

    @property
    def batch_sampler(self) -> accelerate.BatchSampler:
        """For Accelerate's `skip_first_batches`. It gives no indices."""
        return accelerate.BatchSampler(self.__len__, self._pass_from)

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch of the next pass, which decides its order and its random choices.

        Unlike in PyTorch, the call is optional, because each pass is the next epoch. A restored
        position in that epoch is kept.

        Args:
            epoch: The epoch, counted from 0.

        Example:
            ```python
            loader = fl.Loader(fl.open("photos"), [T.RandomResizedCrop(224)], 64, shuffle=True)
            loader.set_epoch(30)
            ```
        """
        epoch = arguments.count("epoch", epoch, 0)
        if (batches := lightning.batches_in_its_epoch()) is None:
            self._progress.set_epoch(epoch)
        else:
            self._progress.set_pass(epoch, batches * self.batch_size * self.shard.world)

    def preview(self, samples: int | Sequence[int] = 6, draws: int = 4) -> Image.Image:
        """Draws source images beside several results of the transforms, as one picture.

        The loader's state is left as it is.

        Args:
            samples: How many samples to pick, or their indices.
            draws: The number of results for each sample.

        Returns:
            A Pillow image, which a notebook shows inline.

        Example:
            ```python
            loader = fl.Loader(fl.open("photos"), [T.RandomResizedCrop(224)], 64)
            loader.preview().save("preview.png")
            ```
        """
        # Diagnostics are built on the loader. This is the one import that goes against that order.
        from feedline.diagnostics.preview import preview

        cache = self._engine_options["cache"]
        with kernels_in(self._engine.cache):
            return preview(self.dataset, self.steps, samples, draws, self.seed, cache=cache)[0]

    def state_dict(self) -> dict[str, Any]:
        """Returns the loader's position, to save in a checkpoint at any point of an epoch.

        It counts the batches that were delivered, and not those that were made ahead.

        Returns:
            Plain JSON values for `load_state_dict`, which are the same on every rank.

        Example:
            ```python
            loader = fl.Loader(fl.open("photos"), [T.RandomResizedCrop(224)], 64, shuffle=True)
            for batch in loader:
                checkpoint = {"loader": loader.state_dict()}
            ```
        """
        return write_state(
            self.dataset, self._order, self._shards, self._groups, self.seed, self._progress.current
        )

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Makes the next pass the rest of the saved one, on any world size and batch size.

        The saved seed takes the place of the loader's own.

        Args:
            state: What `state_dict` returned.

        Raises:
            ConfigError: The state belongs to another dataset, or to another kind of order.

        Example:
            ```python
            data, steps = fl.open("photos"), [T.RandomResizedCrop(224)]
            state = fl.Loader(data, steps, 64, shuffle=True).state_dict()
            loader = fl.Loader(data, steps, 32, shuffle=True)
            loader.load_state_dict(state)
            ```
        """
        seed, position = read_state(state, self.dataset, self._order, self._shards, self._groups)
        if seed != self.seed:
            _log.warning("feedline: continuing with the saved seed %d, not %d", seed, self.seed)
        self.seed = seed
        self._progress.restore(position)

    def __len__(self) -> int:
        """The number of batches in a whole pass, which is the same on every rank."""
        if self.epochs is None:
            raise TypeError("A loader with epochs=None is endless, and has no length.")
        schedule = self._schedule(0, self.shard)
        return (
            self.epochs * self._groups.steps_in_epoch(schedule) if self._groups else len(schedule)
        )

    def __bool__(self) -> bool:
        return True  # Otherwise `if loader:` would ask an endless loader for its length.

    def __iter__(self) -> Generator[Batch, None, None]:
        shard = self.shard
        self._engine.threads = self.threads
        start = self._progress.begin_pass(self._is_sharded)
        self._failures.begin_epoch(shard.world)
        with ExitStack() as stack:
            for taken, (batch, position) in enumerate(self._pass(start, shard, stack), 1):
                self._progress.deliver(position, taken)
                yield batch
        self._progress.end_pass()

    def close(self) -> None:
        """Stops any pass and frees the buffers. The loader can still be used again.

        A `with` block calls this at its end.

        Example:
            ```python
            with fl.Loader(fl.open("photos"), [T.CenterCrop(224)], 64) as loader:
                batch = next(iter(loader))
            ```
        """
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def __getstate__(self) -> dict[str, object]:
        """The engine holds addresses, so a copy makes its own."""
        return {name: value for name, value in vars(self).items() if name != "_engine"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._engine = Engine(self.dataset, self.steps, **self._engine_options)
        agreement.register(self, Loader._next_reading)

    @property
    def _is_sharded(self) -> bool:
        return self._shard not in (None, ...)

    @property
    def _marks_rows(self) -> bool:
        """Whether batches have "valid"."""
        return self._is_sharded or self.pad or (self.drop_last and self.on_error == "skip")

    def _grouped(self, schedule: BatchSchedule) -> Groups | None:
        if (step := self._engine.pipeline.options.grouping) is None:
            return None
        if self._shards:
            raise ConfigError(
                f"{step!r} needs every image's size before the first batch, and shuffle='shards' "
                "reads a shard only in its turn. Pass shuffle=True, or give all images one size."
            )
        groups = Groups(self._engine, self._order, self.on_error == "skip")
        groups.check_dropping(schedule)
        return groups

    def _pass(self, start: Position, shard: Shard, stack: ExitStack) -> Iterator[TrackedBatch]:
        """The batches from `start`, adapted to whichever framework runs the training loop."""
        schedule = self._schedule(start.delivered, shard)
        remainder = 0
        accelerator = accelerate.accelerator_shard()
        needs = lightning.needs()
        # Moving the padding of a streamed batch would move samples, and so shards, between nodes.
        # Any group's last batch may have padding, so there it cannot all come last.
        may_move_padding = shard == accelerator and not (self._shards or self._groups)
        if may_move_padding and (remainder := schedule.real_rows_when_padded):
            schedule = replace(schedule, padding_last=True)
        results = self._results(start, schedule)
        batches = self._batches(stack.enter_context(closing(results)), needs.every_batch)
        if accelerator:
            batches = stack.enter_context(closing(accelerate.announced(batches, remainder)))
        if needs.reads_ahead:
            batches = lightning.lagging(batches, start)
        if needs.tensors and self._engine_options["device"] is None:
            batches = lightning.as_tensors(batches, self._engine.output)
        if shard.world > 1 and (store := job_store()) and store.shard == shard:
            epoch = replace(schedule, stop=min(schedule.start + len(self.dataset), schedule.stop))
            steps = self._groups.steps_in_epoch(schedule) if self._groups else len(epoch)
            batches = agreement.checked(batches, store, self, self._reading(start), steps)
        return batches

    def _results(self, start: Position, schedule: BatchSchedule) -> Generator[Result, None, None]:
        if (shards := self._shards) is None:
            streaming.import_seek_indexes(self._engine)
            if groups := self._groups:
                return self._engine.run(groups.begin(self.seed, start, schedule, self._marks_rows))
            requests = self._requests(self.seed, start.first_epoch, schedule)
            return self._engine.run(request for request, _ in requests)
        order = shards.begin(self.seed, start, schedule)
        requests = self._requests(self.seed, start.first_epoch, schedule, order)
        steps = shards.steps(order, schedule, requests, self._engine)
        return streaming.run_streamed(self._engine, steps, shards.width)

    def _pass_from(self, skipped: int) -> Generator[Batch, None, None]:
        """The next pass, without its first `skipped` batches."""
        schedule = self._schedule(0, self.shard)
        places = skipped * schedule.step_size
        if self._groups:  # Some of its steps are short, and the epoch decides which.
            is_whole = self.epochs is not None and skipped >= len(self)
            self._progress.skip(schedule.stop if is_whole else 0)
            first_epoch = self._progress.next_start().first_epoch
            places = self._groups.places_in(skipped, self.seed, first_epoch, schedule)
        self._progress.skip(places)
        yield from self

    def _batches(self, results: Iterator[Result], every_batch: bool) -> Iterator[TrackedBatch]:
        """Counts each result's failures, and pairs its batch with its position.

        A batch in which every sample failed is left out, unless the loop needs every batch.
        """
        for result in results:
            self._failures.note(result)
            if not result.all_failed:
                yield result.batch, result.request.tag
            elif every_batch or result.request.valid is not None:
                yield stand_in(result, self._engine), result.request.tag

    def _next_reading(self) -> agreement.Reading:
        return self._reading(self._progress.next_start())

    def _reading(self, start: Position) -> agreement.Reading:
        """The settings that all ranks must agree on.

        The data is among them only with `shard="auto"`. A program that chooses each rank's part
        itself may also give each rank its own data.
        """
        reading: agreement.Reading = {"batch_size": self.batch_size}
        if self._shard == "auto":
            reading["fingerprint"] = (self._shards or self.dataset).fingerprint
        if self._shards:
            each = self._shards.ranks_per_node(self.shard.world)
            reading |= {"window": self._shards.window, "ranks_per_node": each}
        if self._groups and self._shard == "auto":
            reading["groups"] = self._groups.fingerprint
        if self.shuffle:
            reading |= {"seed": self.seed, "repeats": self.repeats, "epoch": start.first_epoch}
        return reading | {"position": start.delivered}

    def _schedule(self, start: int, shard: Shard) -> BatchSchedule:
        """Which places of the order make up each of this rank's batches, from `start` on."""
        count, places = len(self.dataset), self._progress.places
        if not count:
            raise ConfigError("A dataset of 0 samples gives no batch.")
        if self.drop_last and places < self.batch_size * shard.world:
            raise ConfigError(
                f"A dataset of {count} samples gives no batch of {self.batch_size * shard.world} "
                "(over all ranks) with drop_last=True. Lower batch_size, or leave drop_last out."
            )
        return BatchSchedule(start, places, self.batch_size, shard, self.drop_last, self.pad)

    def _requests(
        self, seed: int, epoch: int, schedule: BatchSchedule, windowed: WindowedPass | None = None
    ) -> Iterator[tuple[BatchRequest, np.ndarray]]:
        """Each batch's request, with the places of its rows."""
        for places, valid, ends in schedule.blocks():
            with kernels_in(self._engine.cache):
                if windowed is None:
                    found = self._order.at(seed, epoch, places.ravel())
                else:
                    # Padding repeats a sample of this rank, since the last one is another node's.
                    places = np.where(valid, places, schedule.last_own_place)
                    chosen = windowed.indices(places.ravel())
                    found = chosen, self._order.keys_of(seed, epoch, places.ravel(), chosen)
            indices, keys = (array.reshape(places.shape) for array in found)
            epochs = epoch + places // len(self.dataset)
            for i, end in enumerate(ends):
                marks = valid[i] if self._marks_rows else None
                request = BatchRequest(
                    indices[i], keys[i], marks, Position(epoch, end), copies=True, epochs=epochs[i]
                )
                yield request, places[i]


def _shuffle_option(shuffle: object) -> bool | Literal["shards"]:
    if not isinstance(shuffle, str):
        return bool(shuffle)
    if shuffle != "shards":  # Any text would otherwise count as True, even "False".
        raise ConfigError(f"shuffle is True, False or 'shards', not {shuffle!r:.60}.")
    return "shards"
