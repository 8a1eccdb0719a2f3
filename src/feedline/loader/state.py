"""The saved state of a loader. Every later release must load each version written here."""

from collections.abc import Mapping
from typing import Any

from feedline.datasets.dataset import Dataset
from feedline.datasets.description import description_of
from feedline.errors import ConfigError
from feedline.loader.progress import Position
from feedline.order.sampling import Order

_VERSION = 1
_COUNTS = "samples", "repeats", "first_epoch", "epoch", "position"
_KINDS = {"data": str, "shuffle": bool, "seed": int} | dict.fromkeys(_COUNTS, int)
_MOST_PLACES = 1 << 61


def write_state(
    dataset: Dataset, order: Order, seed: int, position: Position
) -> dict[str, int | str]:
    """The state as JSON values. Its "position" counts from the start of its "epoch"."""
    later = max(position.delivered - 1, 0) // order.count  # the epoch of the last sample
    return {
        "version": _VERSION,
        "data": dataset.fingerprint,
        "samples": order.count,
        "shuffle": order.shuffle,
        "repeats": order.repeats,
        "seed": seed,
        "first_epoch": position.first_epoch,
        "epoch": position.first_epoch + later,
        "position": position.delivered - later * order.count,
    }


def read_state(state: Mapping[str, Any], dataset: Dataset, order: Order) -> tuple[int, Position]:
    """The seed and the position, if the state can be continued on this data in this order."""
    _check_form(state)
    if reason := _difference(state, dataset, order):
        raise ConfigError(
            f"This state cannot be continued: {reason}. Make the loader as it was then, or leave "
            "the state out and call set_epoch to start at the beginning of an epoch."
        )
    delivered = (state["epoch"] - state["first_epoch"]) * order.count + state["position"]
    return state["seed"], Position(state["first_epoch"], delivered)


def _check_form(state: object) -> None:
    remedy = "Pass what Loader.state_dict() returned."
    if not isinstance(state, Mapping) or type(state.get("version")) is not int:
        raise ConfigError(f"{state!r:.80} is not a loader's state. {remedy}")
    if state["version"] != _VERSION:
        raise ConfigError(
            f"This state has version {state['version']}, and this release reads version "
            f"{_VERSION}. Upgrade Feedline."
        )
    for name, kind in _KINDS.items():
        if type(state.get(name)) is not kind or (name in _COUNTS and state[name] < 0):
            raise ConfigError(f"This state's {name!r} is {state.get(name)!r:.80}. {remedy}")
    in_order = state["position"] <= state["samples"] and state["first_epoch"] <= state["epoch"]
    if not in_order or (state["epoch"] - state["first_epoch"]) * state["samples"] > _MOST_PLACES:
        raise ConfigError(f"This state's epoch and position cannot be reached. {remedy}")


def _difference(state: Mapping[str, object], dataset: Dataset, order: Order) -> str | None:
    """Why the state does not fit this dataset and order, or None if it does."""
    if state["samples"] != order.count or state["data"] != dataset.fingerprint:
        reason = "it is from a dataset of the same size with other names, labels, weights or order"
        if (samples := state["samples"]) != order.count:
            reason = f"it is from a dataset of {samples:,} samples, and this has {order.count:,}"
        if earlier := description_of(dataset.source).earlier:
            reason += f" (an earlier release read this data as opening it with {earlier} does now)"
        return reason
    for name, value in (("shuffle", order.shuffle), ("repeats", order.repeats)):
        if state[name] != value:
            return f"it was saved with {name}={state[name]}, and this loader has {name}={value}"
    return None
