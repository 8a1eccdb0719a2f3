"""Runs an engine over a dataset that is read a few whole shards at a time."""

import logging
import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from feedline.datasets.core.index_cache import Stored, cached
from feedline.datasets.dataset import Dataset
from feedline.datasets.records.counted import Counted
from feedline.datasets.records.counts import relative_names, seek_file
from feedline.datasets.records.shard_threads import in_threads
from feedline.datasets.records.sharded import Sharded, part_at, sets_in, shard_starts
from feedline.datasets.records.stream import ShardStream, rooms_of, through_window
from feedline.datasets.source import digest
from feedline.distributed import ranks
from feedline.engine.assembly import Result
from feedline.engine.engine import Engine
from feedline.errors import ConfigError
from feedline.jit.kernel import kernels_in
from feedline.loader.progress import Position
from feedline.order.sharding import BatchSchedule
from feedline.order.windowed import Deal, WindowedPass, stride_of
from feedline.runtime.request import BatchRequest
from feedline.storage import urls
from feedline.storage.stat import ChangedFile, MissingFile, RefusedFile
from feedline.transforms import arguments

IN_TURN_WIDTH = 3
_DEFAULT_WINDOWS = 32, 16, 8
_MOST_CACHED_INDEXES = 10**7  # Beyond this, the table of the cache's seek indexes is too large.
_MOST_CARRIED_BYTES = 512 << 20
_STRIDES_AHEAD = 2
_PARTNER_DRAWS = 1 << 31
_NOT_RESTORED: tuple[int, list[Deal]] = -1, []

_log = logging.getLogger("feedline")


class Step(NamedTuple):
    """A batch to make, and the shards to keep or fetch meanwhile, the most urgent first."""

    request: BatchRequest
    wanted: list[int]


def run_streamed(
    engine: Engine, steps: Iterable[Step], width: int
) -> Generator[Result, None, None]:
    """As `Engine.run`. `width` is about how many shards a step wants."""
    starts, sets = shard_starts(engine.dataset.source), sets_in(engine.dataset.source)
    store, has_indexes = engine.seek_store, any(shards.seek_folder for shards in sets)
    if has_indexes or len(engine.dataset) > _MOST_CACHED_INDEXES:
        largest = max(file.size for shards in sets for file in shards.files)
        most_bytes = min(2 * width * largest // 16, _MOST_CARRIED_BYTES)
        store.carry(2 * width * int(np.diff(starts).max()), most_bytes * has_indexes)
    if not has_indexes and all(shards.is_at_hand for shards in sets):
        yield from engine.run(step.request for step in steps)
        return
    with closing(ShardStream(engine.dataset, width, store.add if has_indexes else None)) as stream:
        yield from _StreamedPass(engine, stream, starts).results(steps)


class _StreamedPass:
    """Passes each request on once its shards have come, and keeps those until it has a result."""

    def __init__(self, engine: Engine, stream: ShardStream, starts: np.ndarray) -> None:
        self._engine, self._stream, self._starts = engine, stream, starts
        self._under_way: deque[list[int]] = deque()  # the shards of each such request
        self._wanted: list[int] = []
        self._has_ended = False

    def results(self, steps: Iterable[Step]) -> Iterator[Result]:
        requests = self._requests(steps)
        while not self._has_ended:  # An engine's pass ends if it is left without a request.
            with closing(self._engine.run(requests)) as results:
                for result in results:
                    yield result
                    self._under_way.popleft()
                    self._move_window()

    def _requests(self, steps: Iterable[Step]) -> Iterator[BatchRequest | None]:
        stream = self._stream
        for request, wanted in steps:
            needed = self._shards_of(request)
            self._wanted = [*needed, *wanted]
            self._move_window()
            # Batches that are ready go out first, since their shards then make room for others.
            while self._under_way and not all(map(stream.has_come, needed)):
                yield None
            with kernels_in(self._engine.cache):
                stream.start_urgently(needed)
                for shard in needed:
                    stream.wait_for(shard)
            self._under_way.append(needed)
            yield replace(request, sources=stream.dataset)
        self._has_ended = True

    def _move_window(self) -> None:
        self._stream.keep_only(chain(self._wanted, *self._under_way))
        with kernels_in(self._engine.cache):
            self._stream.fetch_ahead(self._wanted)

    def _shards_of(self, request: BatchRequest) -> list[int]:
        partners = () if request.partners is None else request.partners[request.partners >= 0]
        return np.unique(part_at(self._starts, np.append(request.indices, partners))).tolist()


def first_shard(dataset: Dataset) -> Dataset:
    """The samples of one shard, for a look at the masks that must not fetch many."""
    starts = shard_starts(dataset.source)
    return dataset[: int(starts[starts > 0][0])] if len(dataset) and dataset.has_masks else dataset


def is_worth_streaming(dataset: Dataset) -> bool:
    """Whether a pass in the dataset's own order should read whole shards through the window."""
    try:
        shard_starts(dataset.source)
    except ConfigError:
        return False
    sets = sets_in(dataset.source)
    fits = rooms_of(dataset).max() * 2 <= min(shards.args.storage.copy_limit for shards in sets)
    return fits and any(isinstance(s, Counted) or _bytes_beyond_copies(s) for s in sets)


def _bytes_beyond_copies(shards: Sharded) -> tuple[int, int] | None:
    """The remote shards' size and the room for copies, if they do not fit."""
    size = sum(file.size for file in shards.files if urls.is_url(file.path))
    room = shards.args.storage.room_for_copies() if size else 0
    return (size, room) if size > room else None


def in_turn(dataset: Dataset, requests: Iterable[BatchRequest], stop: int) -> Iterator[Step]:
    """Steps for requests whose indices rise to `stop`. Each also wants the next few shards."""
    starts = shard_starts(dataset.source)
    filled = np.flatnonzero((np.diff(starts) > 0) & (starts[:-1] < stop))
    for request in requests:
        first = np.searchsorted(filled, part_at(starts, request.indices.flat[0]))
        yield Step(request, filled[first : first + IN_TURN_WIDTH].tolist())


def prepare_for_any_order(dataset: Dataset, shuffle: bool) -> None:
    """Says if a full shuffle will be slow, and indexes the shards that were only counted."""
    for shards in sets_in(dataset.source):
        if shuffle and (sizes := _bytes_beyond_copies(shards)):
            size, room = sizes
            _log.warning(
                "feedline: %r and the shards after it take %.3g GB, but local copies have room for "
                "%.3g GB, so shuffle=True will make a request for nearly every sample. Pass "
                "shuffle='shards' to fetch each shard once an epoch, or raise copy_gb.",
                urls.public(shards.files[0].path),
                size / 1e9,
                room / 1e9,
            )
        if isinstance(shards, Counted):
            shards.whole()


def import_seek_indexes(engine: Engine) -> None:
    """Puts the seek indexes that travel with the shards into the cache, once on each node."""

    def add(shards: Sharded, name: str) -> None:
        assert shards.seek_folder is not None
        storage = shards.args.storage
        with suppress(MissingFile, ChangedFile, RefusedFile):  # They only save time.
            file = storage.stat(seek_file(shards.seek_folder, name))
            engine.seek_store.add(bytes(storage.blob(file, copied=False).read(0, file.size)))

    def add_all(shards: Sharded) -> Stored:
        names = relative_names([file.path for file in shards.files])[1]
        with kernels_in(engine.cache):
            engine.seek_store.open()
            with closing(engine.seek_store):
                in_threads("Reading seek indexes", partial(add, shards), names, 16)
        return {}

    for shards in sets_in(engine.dataset.source):
        if shards.seek_folder and engine.cache and len(shards) <= _MOST_CACHED_INDEXES:
            files = digest(engine.dataset.identity, *(file.identity() for file in shards.files))
            cached(engine.cache, ("seek files", files), partial(add_all, shards), lambda old: old)


def _with_partners(
    request: BatchRequest, places: np.ndarray, order: WindowedPass, engine: Engine
) -> BatchRequest:
    """Draws the further sources of any mosaics from the round that each row is in."""
    if (tiling := engine.pipeline.tiling) is None:
        return request
    with kernels_in(engine.cache):
        partners = tiling.partners(request.keys, request.row_epochs, _PARTNER_DRAWS)
        if partners is not None:
            rows, _ = drawn = np.nonzero(partners >= 0)
            partners[drawn] = order.indices(places[rows], partners[drawn] / _PARTNER_DRAWS)
    return replace(request, partners=partners)


class ShardShuffle:
    """A loader's part in `shuffle="shards"`: its settings, its passes and its state."""

    def __init__(self, dataset: Dataset, window: int | None, ranks_per_node: int | None) -> None:
        if dataset.weights is not None:
            raise ConfigError(
                "shuffle='shards' gives every sample once, so it cannot follow weights. Pass "
                "shuffle=True, or weigh the loss."
            )
        self.starts = shard_starts(dataset.source)
        self.fingerprint = through_window(dataset)[0].fingerprint
        self._ranks_per_node = ranks_per_node
        if ranks_per_node is not None:
            self._ranks_per_node = arguments.count("ranks_per_node", ranks_per_node)
        self._restored = _NOT_RESTORED  # a place from epoch 0, and its deals
        self._latest: WindowedPass | None = None
        is_filled = np.diff(self.starts) > 0
        self._mean = len(dataset) / max(int(is_filled.sum()), 1)  # samples in a shard
        self._rooms = np.sort(rooms_of(dataset)[is_filled])[::-1]
        self._limit = min(shards.args.storage.copy_limit for shards in sets_in(dataset.source))
        self._is_default = window is None
        if window is None:
            fitting = (w for w in _DEFAULT_WINDOWS if self._room(w, 2, 1) <= self._limit)
            window = next(fitting, _DEFAULT_WINDOWS[-1])
        self.window = arguments.count("window", window)
        self._refuse_small_room(1, 1)

    @property
    def width(self) -> int:
        """The most shards that a node holds, with those that it fetches ahead."""
        return self.window + _STRIDES_AHEAD * stride_of(self.window)

    def ranks_per_node(self, world: int) -> int:
        if self._ranks_per_node is None:
            return ranks.ranks_on_every_node(world)
        if world % self._ranks_per_node:
            raise ConfigError(
                f"ranks_per_node={self._ranks_per_node} does not divide the {world} ranks. "
                "If the nodes differ, pass ranks_per_node=1."
            )
        return self._ranks_per_node

    def begin(self, seed: int, start: Position, schedule: BatchSchedule) -> WindowedPass:
        """The order of a pass. Raises if one of its batches may need more room than there is."""
        world, count = schedule.shard.world, int(self.starts[-1])
        each = self.ranks_per_node(world)
        deal = Deal(start.delivered, -start.delivered % world, world, each)
        place, earlier = self._restored
        if place != self._place(start):
            if place // count * count == self._place(start):  # That epoch is begun afresh.
                self._restored = _NOT_RESTORED
            earlier = self._latest.deals_before(start.first_epoch, deal) if self._latest else []
        order = WindowedPass(self.starts, self.window, seed, start.first_epoch, deal, earlier)
        # One batch has two windows where an epoch ends, or where an earlier node's stretch does.
        is_dealt_again = len(order.deals(self._place(start) // count)) > 1
        has_seam = is_dealt_again or (schedule.stop - 1) // count > schedule.start // count
        self._refuse_small_room(2 if has_seam else 1, schedule.batch_size * each)
        self._latest = order
        return order

    def steps(
        self,
        order: WindowedPass,
        schedule: BatchSchedule,
        requests: Iterable[tuple[BatchRequest, np.ndarray]],
        engine: Engine,
    ) -> Iterator[Step]:
        """Says which shards to fetch at each request. A request comes with its rows' places."""
        world = schedule.shard.world
        each = self.ranks_per_node(world)
        # The places that all ranks take while this node's window moves once.
        stride = max(int(stride_of(self.window) * self._mean / each), 1) * world
        last_wanted: dict[int, int] = {}  # for each shard, the latest place whose window has it
        looked_at = -stride
        for request, places in requests:
            place = int(places[0])
            if place >= looked_at + stride // 8:
                looked_at = place
                ahead = places[-1] + stride * np.arange(_STRIDES_AHEAD + 1)
                for later in [place, *np.minimum(ahead, schedule.last_own_place).tolist()]:
                    with kernels_in(engine.cache):
                        for shard in order.window_at(later):
                            last_wanted[shard] = max(later, last_wanted.get(shard, 0))
                last_wanted = {shard: at for shard, at in last_wanted.items() if at >= place}
            yield Step(_with_partners(request, places, order, engine), list(last_wanted))

    def state(self, position: Position) -> dict[str, Any]:
        """What a state needs besides the position: how the epoch's samples were dealt so far."""
        place, count = self._place(position), int(self.starts[-1])
        deals: list[Deal] = []
        if place == self._restored[0]:
            deals = self._restored[1]
        elif place % count and self._latest:
            deals = self._latest.deals(place // count)
        return {"window": self.window, "deals": [list(deal) for deal in deals]}

    def restore(self, state: Mapping[str, Any], position: Position) -> None:
        deals = [Deal(*numbers) for numbers in state["deals"]]
        if deals and self._is_default:
            self.window = state["window"]
        if deals and state["window"] != self.window:
            raise ConfigError(
                f"This state was saved inside an epoch with window={state['window']}, and this "
                f"loader has window={self.window}. Change the window only at an epoch's end."
            )
        self._restored, self._latest = (self._place(position), deals), None

    def _place(self, position: Position) -> int:
        return position.first_epoch * int(self.starts[-1]) + position.delivered

    def _room(self, window: int, windows: int, rows: int) -> int:
        """`rows` is how many samples a node takes in a step, during which the window moves on."""
        moves = math.ceil(rows / max(stride_of(window) * self._mean, 1))
        return int(self._rooms[: windows * window + moves * stride_of(window)].sum())

    def _refuse_small_room(self, windows: int, rows: int) -> None:
        room = partial(self._room, windows=windows, rows=rows)
        if room(self.window) > self._limit:
            tried = range(1, min(self.window, len(self._rooms)))
            fitting = [window for window in tried if room(window) <= self._limit]
            may_shrink = fitting and not self._restored[1]
            smaller = f", or pass window={fitting[-1]}" if may_shrink else ""
            why = " A pass that spans epochs, or is resumed on other nodes, needs two windows."
            raise ConfigError(
                f"A window of {self.window} shards and the next few need "
                f"{room(self.window) / 1e9:.3g} GB of local disk, but copy_gb is "
                f"{self._limit / 1e9:.3g}.{why if windows > 1 else ''} "
                f"Raise copy_gb= in feedline.open{smaller}."
            )
