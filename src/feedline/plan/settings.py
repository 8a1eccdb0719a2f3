"""A step's settings: a NumPy record that its `build` fills and its planner reads, both by name."""

from collections.abc import Sequence

import numpy as np

from feedline.jit.kernel import inlined
from feedline.jit.memory import Record
from feedline.order.random import between
from feedline.plan.operations import MASK_FILL, MOST_CHANNELS

RANGE = np.dtype([("low", "f8"), ("high", "f8")], align=True)
CHANNELS = np.dtype(("f8", MOST_CHANNELS))  # a number for each channel
FILL = np.dtype(("f8", MASK_FILL + 1))  # what the `fill` of a `PADDING` points to


def settings_record(**fields: str | np.dtype | tuple[str, int]) -> np.dtype:
    """The type of one planner's settings."""
    return np.dtype(list(fields.items()), align=True)


def pack(layout: np.dtype, /, **values: object) -> np.ndarray:
    """An array of one record, with a value for every field."""
    if wrong := values.keys() ^ set(layout.names or ()):
        raise TypeError(f"these settings are missing or unknown: {', '.join(sorted(wrong))}")
    settings = np.zeros(1, layout)
    for name, value in values.items():
        settings[name] = value
    return settings


def with_table(settings: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Appends a table of any length, which the planner finds directly after its record."""
    layout = settings_record(head=settings.dtype, table=np.dtype((table.dtype, table.shape)))
    return pack(layout, head=settings, table=table)


def per_channel(values: Sequence[float]) -> tuple[float, ...]:
    """Fills a field of `CHANNELS`, repeating the last value as often as needed."""
    return (*values, *[values[-1]] * (MOST_CHANNELS - len(values)))


@inlined
def draw_in(key: int, draw: int, span: Record) -> float:
    """The key's draw number `draw`, uniform over a `RANGE`."""
    return between(key, draw, span.low, span.high)
