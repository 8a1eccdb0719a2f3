"""Checks that the ranks of a process group read parts of one and the same order.

It uses the group's key-value store and no collective, so no rank ever waits for another. The first
rank to reach a point leaves its order under that point's key, and the others compare with it.
Ranks may make passes of their own, so only points that all of them must reach alike are used:

- Steps 2, 4, 8 and so on of a pass, if collectives have run since its first step. The number of
  collectives so far is the same on all ranks, and so tells which passes run in step.
- The end of a loader's first whole epoch, which also covers loops without collectives.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from feedline.errors import ConfigError
from feedline.loader.progress import Step
from feedline.loader.ranks import torch_distributed
from feedline.order.sharding import Shard

Reading = dict[str, Any]  # all that decides which samples a pass gives to which rank

_REMEDIES = {
    "seed": "Give every rank the same seed; their augmentations differ as it is.",
    "epoch": "Call loader.set_epoch(epoch) before each pass, and load a state on every rank.",
    "position": "Load the same state on every rank.",
    "fingerprint": (
        "Open the same data on every rank, and give shard=None to a loader that only one rank "
        "reads. If the data is meant to differ, pass shard=(rank, world)."
    ),
}

_latest: WeakKeyDictionary[Any, Reading] = WeakKeyDictionary()  # for each loader
_made_an_epoch: WeakSet[Any] = WeakSet()
_first_epochs: list[Reading] = []  # without repeats, so that all ranks number them alike
_used_keys: set[str] = set()
_inherited: WeakSet[Any] = WeakSet()  # groups whose connection belongs to a parent process


def _note_fork() -> None:
    if distributed := torch_distributed():
        _inherited.add(distributed.group.WORLD)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def can_check(shard: Shard) -> bool:
    """Whether this is the rank's own part in a process group."""
    distributed = torch_distributed()
    if shard.world == 1 or distributed is None or distributed.group.WORLD in _inherited:
        return False
    in_a_worker = sys.modules["torch"].utils.data.get_worker_info() is not None
    return not in_a_worker and shard == (distributed.get_rank(), distributed.get_world_size())


def checked(
    steps: Iterator[Step], loader: Any, reading: Reading, steps_in_epoch: int
) -> Iterator[Step]:
    """Checks when the loop comes back for another batch, so a peek is never checked."""
    _latest[loader] = reading
    kind, began, due = "shuffled" if "seed" in reading else "in turn", 0, 2
    before_last = 0 if loader in _made_an_epoch else max(steps_in_epoch - 1, 1)
    for taken, step in enumerate(steps, 1):
        if taken == 1:
            began = _collectives()
        yield step
        if taken == due:
            due *= 2
            if (now := _collectives()) > began:
                _compare(f"{kind}/step {taken}/collectives {began} to {now}", reading)
        if taken == before_last:
            _made_an_epoch.add(loader)
            if reading not in _first_epochs:
                _first_epochs.append(reading)
                number = sum(("seed" in other) == ("seed" in reading) for other in _first_epochs)
                _compare(f"{kind}/first epoch {number}", reading)


def _collectives() -> int:
    """How many the default group has begun, or 0 if its backend does not count them."""
    with suppress(AttributeError, RuntimeError):
        return torch_distributed().group.WORLD._get_sequence_number_for_group()
    return 0


def _compare(point: str, ours: Reading) -> None:
    distributed = torch_distributed()
    if distributed is None or point in _used_keys:
        return
    _used_keys.add(point)
    rank, world = distributed.get_rank(), distributed.get_world_size()
    # torchrun's store outlives the ranks that it restarts.
    key = f"feedline/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{world}/{point}"
    try:
        store = distributed.distributed_c10d._get_default_store()
        first, theirs = json.loads(store.compare_set(key, "", json.dumps([rank, ours])))
        if store.add(f"{key}/ranks", 1) == world:
            store.delete_key(key)
            store.delete_key(f"{key}/ranks")
    except RuntimeError:  # the rank that holds the store has finished
        return
    # The other rank may have come here with another of the loaders that run side by side.
    if theirs not in _latest.values():
        name = next(name for name in ours | theirs if ours.get(name) != theirs.get(name))
        remedy = _REMEDIES.get(name, "Give every rank's loader the same arguments.")
        raise ConfigError(
            f"Rank {rank} reads with {name} {ours.get(name)}, but rank {first} with {name} "
            f"{theirs.get(name)}, so some samples would come twice and others never. {remedy}"
        )
