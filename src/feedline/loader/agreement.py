"""Checks that the ranks of a job read parts of one and the same order.

It uses the job's key-value store and no collective, so no rank ever waits for another. The first
rank to reach a point leaves its order under that point's key, and the others compare with it.
Ranks may make passes of their own, so only points that all of them must reach alike are used:

- Batches 2, 4, 8 and so on of a pass, if collectives have run since its first batch. The number of
  collectives so far is the same on all ranks, and so tells which passes run together.
- The end of a loader's first whole epoch, in a loop without collectives. Such ranks may take
  their loaders in any order, so an order that fits any loader of this rank is accepted.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar
from weakref import WeakKeyDictionary, WeakSet

from feedline.distributed.job_store import Store
from feedline.errors import ConfigError
from feedline.loader.progress import TrackedBatch

Reading = dict[str, int | str]  # the settings that decide which samples go to which rank
_Loader = TypeVar("_Loader")

_REMEDIES = {
    "seed": "Give every rank the same seed; their augmentations differ as it is.",
    "epoch": "Call loader.set_epoch(epoch) before each pass, and load a state on every rank.",
    "ranks_per_node": "The nodes differ, so give every rank's loader ranks_per_node=1.",
    "position": "Load the same state on every rank.",
    "groups": "Give every rank the same steps and files, so that its buckets are the same.",
    "fingerprint": (
        "Open the same data on every rank, and give shard=None to a loader that only one rank "
        "reads. If the data is meant to differ, pass shard=(rank, world)."
    ),
}

_latest: WeakKeyDictionary[object, Reading] = WeakKeyDictionary()  # for each loader
_loaders: WeakKeyDictionary[object, Callable[..., Reading]] = WeakKeyDictionary()
_made_an_epoch: WeakSet[object] = WeakSet()
_first_epochs: list[Reading] = []  # without repeats, so that all ranks number them alike
_used_keys: set[str] = set()


def register(loader: _Loader, next_reading: Callable[[_Loader], Reading]) -> None:
    """Notes a new loader, which another rank may come to sooner than this one."""
    _loaders[loader] = next_reading


def checked(
    batches: Iterator[TrackedBatch],
    store: Store,
    loader: object,
    reading: Reading,
    batches_in_epoch: int,
) -> Iterator[TrackedBatch]:
    """Passes the batches on, and raises `ConfigError` if another rank reads another order.

    It checks when the loop comes back for another batch, so a peek is never checked.
    """
    _latest[loader] = reading
    kind = "shuffled" if "seed" in reading else "in turn"
    began = 0  # the number of collectives at the first batch
    due = 2  # the next batch at which to compare
    before_last = 0 if loader in _made_an_epoch else max(batches_in_epoch - 1, 1)
    in_lockstep = False
    for taken, batch in enumerate(batches, 1):
        if taken == 1:
            began = store.collectives()
        yield batch
        if taken == due:
            due *= 2
            if (now := store.collectives()) > began:
                in_lockstep = True
                point = f"{kind}/step {taken}/collectives {began} to {now}"
                # The other rank may be here with another of the loaders that run side by side.
                _compare(store, point, reading, _latest.values())
        if taken == before_last:
            _made_an_epoch.add(loader)
            if not in_lockstep and reading not in _first_epochs:
                _first_epochs.append(reading)
                number = sum(("seed" in other) == ("seed" in reading) for other in _first_epochs)
                unread = (ask(other) for other, ask in _loaders.items() if other is not loader)
                known = chain(_first_epochs, _latest.values(), unread)
                _compare(store, f"{kind}/first epoch {number}", reading, known)


def _compare(store: Store, point: str, ours: Reading, accepted: Iterable[Reading]) -> None:
    """Raises unless the first rank to reach `point` had one of the accepted readings."""
    if point in _used_keys:
        return
    _used_keys.add(point)
    rank = store.shard.rank
    try:
        first, theirs = json.loads(store.first_value(f"feedline/{point}", json.dumps([rank, ours])))
    except RuntimeError:  # the rank that holds the store has finished
        return
    if theirs not in accepted:
        name = next(name for name in ours | theirs if ours.get(name) != theirs.get(name))
        remedy = _REMEDIES.get(name, "Give every rank's loader the same arguments.")
        raise ConfigError(
            f"Rank {rank} reads with {name} {ours.get(name)}, but rank {first} with {name} "
            f"{theirs.get(name)}, so some samples would come twice and others never. {remedy}"
        )
