"""Checks for the arguments that several transforms take. Each returns the value in one form."""

import enum
import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Protocol, TypeAlias, TypeVar, overload

import numpy as np

from feedline.errors import ConfigError
from feedline.plan import weights
from feedline.plan.opencv_weights import OPENCV_LINEAR
from feedline.plan.pipeline import DTYPES


class _TorchDType(Protocol):
    """A `torch.dtype`, described so that torch need not be installed."""

    @property
    def is_floating_point(self) -> bool: ...


Size: TypeAlias = int | Sequence[int]  # one length in pixels, or (height, width)
Fill: TypeAlias = float | Sequence[float]  # one value, or one for each channel
# A name such as "bilinear", a Pillow constant, or torchvision's or our `InterpolationMode`.
Interpolation: TypeAlias = str | int | enum.Enum
DType: TypeAlias = str | type | np.dtype | _TorchDType  # a name, or a NumPy, JAX or torch type

_Choice = TypeVar("_Choice")

LONGEST_SIDE = 1 << 16

FILTERS = {
    "nearest": weights.NEAREST,
    "bilinear": weights.BILINEAR,
    "bicubic": weights.BICUBIC,
    "lanczos": weights.LANCZOS,
    "box": weights.BOX,
    "hamming": weights.HAMMING,
}
OPENCV_FILTER = "opencv-linear"
_ALL_FILTERS = {**FILTERS, OPENCV_FILTER: OPENCV_LINEAR}
LAYOUTS = ("CHW", "HWC", "channels_last")


class InterpolationMode(enum.StrEnum):
    """The names of Pillow's resampling filters, as in torchvision.

    Steps also take the plain names, such as "bicubic". `NEAREST` and `NEAREST_EXACT` are the same
    filter here, as they are on a Pillow image.

    Example:
        ```python
        steps = [T.Resize(256, T.InterpolationMode.BICUBIC), T.CenterCrop(224)]
        ```
    """

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    LANCZOS = "lanczos"
    BOX = "box"
    HAMMING = "hamming"


@overload
def numbers(name: str, value: object, lengths: Sequence[int]) -> tuple[float, ...]: ...
@overload
def numbers(
    name: str, value: object, lengths: Sequence[int], kind: type[int]
) -> tuple[int, ...]: ...
def numbers(
    name: str, value: object, lengths: Sequence[int], kind: type = float
) -> tuple[float, ...]:
    """A finite number or a sequence of them, as a tuple whose length is one of `lengths`."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    items = tuple(plain) if isinstance(plain, list | tuple) else (plain,)
    wanted = Integral if kind is int else Real
    if len(items) in lengths and all(isinstance(x, wanted) and math.isfinite(x) for x in items):
        return tuple(map(kind, items))
    allowed = " or ".join(map(str, lengths))
    noun = "whole number" if kind is int else "number"
    plural = "" if allowed == "1" else "s"
    raise ConfigError(f"{name} must be {allowed} {noun}{plural}, not {value!r}.")


def count(name: str, value: object, least: int = 1) -> int:
    """A whole number that is `least` or more."""
    (found,) = numbers(name, value, (1,), int)
    if found < least:
        raise ConfigError(f"{name} must be {least} or more, not {value!r}.")
    return found


def epoch(name: str, value: object) -> int | None:
    """An epoch, counted from 0, or None."""
    return None if value is None else count(name, value, 0)


def sides(name: str, value: object) -> tuple[int, ...]:
    """One length in pixels, or a height and a width."""
    found = numbers(name, value, (1, 2), int)
    if not all(0 < side <= LONGEST_SIDE for side in found):
        raise ConfigError(f"{name} must be from 1 to {LONGEST_SIDE} pixels, not {value!r}.")
    return found


def height_and_width(name: str, value: object) -> tuple[int, int]:
    """As `sides`, with one length standing for a square."""
    found = sides(name, value)
    return found[0], found[-1]


def interval(
    name: str, value: object, least: float = -math.inf, most: float = math.inf
) -> tuple[float, float]:
    """A (low, high) pair, in order and within the limits."""
    low, high = numbers(name, value, (2,))
    if not least <= low <= high <= most:
        raise ConfigError(f"{name} must be (low, high) within {least} to {most}, not {value!r}.")
    return low, high


def within(name: str, value: object, least: float, most: float) -> float:
    (number,) = numbers(name, value, (1,))
    if not least <= number <= most:
        raise ConfigError(f"{name} must be from {least:g} to {most:g}, not {value!r}.")
    return number


def probability(name: str, value: object) -> float:
    return within(name, value, 0, 1)


def one_of(name: str, value: _Choice, choices: Sequence[object]) -> _Choice:
    if value not in choices:
        raise ConfigError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def filter_name(value: object) -> str:
    """The name of an `Interpolation`: a key in `FILTERS`, or `OPENCV_FILTER`."""
    plain = getattr(value, "value", value)
    names: dict[object, str] = {number: name for name, number in FILTERS.items()}
    names["nearest-exact"] = "nearest"  # Pillow's nearest is the exact one
    plain = plain.lower() if isinstance(plain, str) else plain
    return str(one_of("interpolation", names.get(plain, plain), list(_ALL_FILTERS)))


def filter_number(value: Interpolation) -> int:
    return _ALL_FILTERS[filter_name(value)]


def dtype_name(value: object) -> str:
    """The name in `DTYPES` for a `DType`."""
    name = getattr(value, "__name__", str(value)).removeprefix("torch.")
    return one_of("dtype", name, DTYPES)
