"""Checks for the arguments that several transforms take. Each returns the value in one form."""

import enum
import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from feedline.errors import ConfigError
from feedline.plan import weights
from feedline.plan.pipeline import DTYPES

LONGEST_SIDE = 1 << 16

FILTERS = {
    "nearest": weights.NEAREST,
    "bilinear": weights.BILINEAR,
    "bicubic": weights.BICUBIC,
    "lanczos": weights.LANCZOS,
    "box": weights.BOX,
    "hamming": weights.HAMMING,
}
LAYOUTS = ("CHW", "HWC", "channels_last")


class InterpolationMode(enum.StrEnum):
    """torchvision's names for Pillow's filters."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    LANCZOS = "lanczos"
    BOX = "box"
    HAMMING = "hamming"


def numbers(name: str, value: Any, lengths: Sequence[int], kind: type = float) -> tuple[Any, ...]:
    """A finite number or a sequence of them, as a tuple whose length is one of `lengths`."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    items = tuple(plain) if isinstance(plain, list | tuple) else (plain,)
    wanted = Integral if kind is int else Real
    if len(items) in lengths and all(isinstance(x, wanted) and math.isfinite(x) for x in items):
        return tuple(map(kind, items))
    count = " or ".join(map(str, lengths))
    noun = "whole number" if kind is int else "number"
    raise ConfigError(f"{name} must be {count} {noun}{'s' * (count != '1')}, not {value!r}.")


def count(name: str, value: Any, least: int = 1) -> int:
    (found,) = numbers(name, value, (1,), int)
    if found < least:
        raise ConfigError(f"{name} must be {least} or more, not {value!r}.")
    return found


def sides(name: str, value: Any) -> tuple[int, ...]:
    """One length in pixels, or a height and a width."""
    found = numbers(name, value, (1, 2), int)
    if not all(0 < side <= LONGEST_SIDE for side in found):
        raise ConfigError(f"{name} must be from 1 to {LONGEST_SIDE} pixels, not {value!r}.")
    return found


def height_and_width(name: str, value: Any) -> tuple[int, int]:
    found = sides(name, value)
    return found[0], found[-1]


def interval(
    name: str, value: Any, least: float = -math.inf, most: float = math.inf
) -> tuple[float, float]:
    low, high = numbers(name, value, (2,))
    if not least <= low <= high <= most:
        raise ConfigError(f"{name} must be (low, high) within {least} to {most}, not {value!r}.")
    return low, high


def within(name: str, value: Any, least: float, most: float) -> float:
    (number,) = numbers(name, value, (1,))
    if not least <= number <= most:
        raise ConfigError(f"{name} must be from {least:g} to {most:g}, not {value!r}.")
    return number


def probability(name: str, value: Any) -> float:
    return within(name, value, 0, 1)


def one_of(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise ConfigError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def filter_name(value: Any) -> str:
    """From a name, a Pillow constant, or torchvision's or our `InterpolationMode`."""
    plain = getattr(value, "value", value)
    names: dict[Any, str] = {number: name for name, number in FILTERS.items()}
    names["nearest-exact"] = "nearest"  # Pillow's nearest is the exact one
    plain = plain.lower() if isinstance(plain, str) else plain
    return one_of("interpolation", names.get(plain, plain), list(FILTERS))


def dtype_name(value: Any) -> str:
    """From a name, or a NumPy, torch or JAX type."""
    name = getattr(value, "__name__", str(value)).removeprefix("torch.")
    return one_of("dtype", name, DTYPES)
