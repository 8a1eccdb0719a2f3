"""The saved state of a loader. Every later release must load each version written here."""

from collections.abc import Mapping
from typing import Any

from feedline.datasets.dataset import Dataset
from feedline.datasets.description import description_of
from feedline.errors import ConfigError
from feedline.loader.groups import Groups
from feedline.loader.progress import Position
from feedline.loader.streaming import ShardShuffle
from feedline.order.sampling import Order

# Only `shuffle="shards"` needs the second, and only buckets and aspect groups the third.
_VERSION, _SHARDS_VERSION, _GROUPS_VERSION = 1, 2, 3
_COUNTS = "samples", "repeats", "first_epoch", "epoch", "position"
_KINDS = {"data": str, "shuffle": bool, "seed": int} | dict.fromkeys(_COUNTS, int)
_KINDS_IN = {
    _VERSION: _KINDS,
    _SHARDS_VERSION: _KINDS | {"shuffle": str, "window": int, "deals": list},
    _GROUPS_VERSION: _KINDS | {"groups": str, "taken": list},
}
_MOST_RANKS = 1 << 24
_MOST_PLACES = 1 << 61


def write_state(
    dataset: Dataset,
    order: Order,
    shards: ShardShuffle | None,
    groups: Groups | None,
    seed: int,
    position: Position,
) -> dict[str, Any]:
    """The state as JSON values. Its "position" counts from the start of its "epoch"."""
    later = max(position.delivered - 1, 0) // order.count  # the epoch of the last sample
    state = {
        "version": _SHARDS_VERSION if shards else _GROUPS_VERSION if groups else _VERSION,
        "data": (shards or dataset).fingerprint,
        "samples": order.count,
        "shuffle": "shards" if shards else order.shuffle,
        "repeats": order.repeats,
        "seed": seed,
        "first_epoch": position.first_epoch,
        "epoch": position.first_epoch + later,
        "position": position.delivered - later * order.count,
    }
    if groups:
        return state | groups.state(seed, position)
    return state | shards.state(position) if shards else state


def read_state(
    state: Mapping[str, Any],
    dataset: Dataset,
    order: Order,
    shards: ShardShuffle | None,
    groups: Groups | None,
) -> tuple[int, Position]:
    """The seed and the position, if the state can be continued on this data in this order."""
    _check_form(state)
    if reason := _difference(state, dataset, order, shards) or _other_groups(state, groups):
        raise ConfigError(
            f"This state cannot be continued: {reason}. Make the loader as it was then, or leave "
            "the state out and call set_epoch to start at the beginning of an epoch."
        )
    delivered = (state["epoch"] - state["first_epoch"]) * order.count + state["position"]
    position = Position(state["first_epoch"], delivered)
    if shards:
        shards.restore(state, position)
    if groups:
        groups.restore(state, position)
    return state["seed"], position


def _check_form(state: object) -> None:
    remedy = "Pass what Loader.state_dict() returned."
    if not isinstance(state, Mapping) or type(state.get("version")) is not int:
        raise ConfigError(f"{state!r:.80} is not a loader's state. {remedy}")
    if state["version"] not in _KINDS_IN:
        raise ConfigError(
            f"This state has version {state['version']}, and this release reads versions "
            f"{_VERSION} to {_GROUPS_VERSION}. Upgrade Feedline."
        )
    is_of_shards = state["version"] == _SHARDS_VERSION
    for name, kind in _KINDS_IN[state["version"]].items():
        if type(state.get(name)) is not kind or (name in _COUNTS and state[name] < 0):
            raise ConfigError(f"This state's {name!r} is {state.get(name)!r:.80}. {remedy}")
    in_order = state["position"] <= state["samples"] and state["first_epoch"] <= state["epoch"]
    if not in_order or (state["epoch"] - state["first_epoch"]) * state["samples"] > _MOST_PLACES:
        raise ConfigError(f"This state's epoch and position cannot be reached. {remedy}")
    if is_of_shards and not _are_deals(state["deals"], state["position"], state["samples"]):
        raise ConfigError(f"This state's 'deals' is {state['deals']!r:.80}. {remedy}")


def _are_deals(deals: list[Any], position: int, samples: int) -> bool:
    if not all(
        isinstance(deal, list | tuple) and [*map(type, deal)] == [int] * 4 for deal in deals
    ):
        return False
    starts = [start for start, *_ in deals]
    return (
        all(
            0 <= phase < world < _MOST_RANKS and each > 0 == world % each
            for _, phase, world, each in deals
        )
        and starts == sorted(set(starts))
        and (starts[0] == 0 and starts[-1] <= position if starts else position in (0, samples))
    )


def _other_groups(state: Mapping[str, Any], groups: Groups | None) -> str | None:
    """Why the state does not fit these groups, or None. They may change between two epochs."""
    then, now = state.get("groups"), groups and groups.fingerprint
    if then == now or state["position"] in (0, state["samples"]):
        return None
    if then and now:
        return "it was saved inside an epoch, and the buckets or the images' sizes have changed"
    had, has = ("with", "none") if then else ("without", "them")
    return f"it was saved inside an epoch {had} buckets or aspect groups, and this loader has {has}"


def _difference(
    state: Mapping[str, object], dataset: Dataset, order: Order, shards: ShardShuffle | None
) -> str | None:
    """Why the state does not fit this dataset and order, or None if it does."""
    shuffle = "shards" if shards else order.shuffle
    is_comparable = (state["shuffle"] == "shards") == bool(
        shards
    )  # The fingerprints differ in kind.
    if is_comparable and (state["samples"], state["data"]) != (
        order.count,
        (shards or dataset).fingerprint,
    ):
        reason = "it is from a dataset of the same size with other names, labels, weights or order"
        if (samples := state["samples"]) != order.count:
            reason = f"it is from a dataset of {samples:,} samples, and this has {order.count:,}"
        if earlier := description_of(dataset.source).earlier:
            reason += f" (an earlier release read this data as opening it with {earlier} does now)"
        return reason
    for name, value in (("shuffle", shuffle), ("repeats", order.repeats)):
        if state[name] != value:
            return f"it was saved with {name}={state[name]!r}, and this loader has {name}={value!r}"
    return None
