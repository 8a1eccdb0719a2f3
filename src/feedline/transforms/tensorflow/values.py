"""The range, the mean and the order of the channels. Values are taken as they are, uint8 too."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numba import float64

from feedline.errors import ConfigError
from feedline.jit.kernel import entry
from feedline.jit.memory import pointer, record
from feedline.plan.adjustments import adjust_floats, rescale
from feedline.plan.operations import (
    FLOAT_SUBTRACT,
    MOST_CHANNELS,
    OPERATION,
    REVERSE_CHANNELS,
    SUBTRACT_PADDING,
)
from feedline.plan.pipeline import Builder
from feedline.plan.plan import NEVER, PLAN, THIS_IMAGE, append
from feedline.transforms import arguments
from feedline.transforms.base import Transform


@dataclass(frozen=True, repr=False)
class Rescale(Transform):
    """`x * scale + offset`, as float32."""

    scale: float
    offset: float = 0.0

    def __post_init__(self) -> None:
        scale, offset = arguments.numbers("scale and offset", (self.scale, self.offset), (2,))
        self._settle(scale=scale, offset=offset)

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_rescale, (self.scale, 1, self.offset))


@entry
def _plan_rescale(plan_at: int, settings: int, key: int) -> int:
    """The settings are the scale, how many offsets there are, and those."""
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    count = int(given[1])
    if count != 1 and count != plan.channels:
        plan.refused = NEVER
        return 0
    for c in range(plan.channels):
        rescale(plan, c, given[0], given[2 + min(c, count - 1)])
    return 0


@dataclass(frozen=True, repr=False, eq=False)
class SubtractMean(Transform):
    """Subtracts a number for each channel, or an [H, W, C] image, and gives float32.

    `mean` is the numbers, or a `.npy` or `.mat` file of them. They are on the image's scale and in
    the order of its channels, or in the opposite order if `reverse` is set.
    """

    mean: Any
    reverse: bool = False
    values: np.ndarray = field(init=False, repr=False)  # float32 [C] or [H, W, C], as subtracted

    def __post_init__(self) -> None:
        is_file = isinstance(self.mean, str | os.PathLike)
        found = _read(Path(self.mean)) if is_file else self.mean
        name = os.fspath(self.mean) if is_file else "mean"
        values = _checked(found, name)
        self._settle(values=values[..., ::-1] if self.reverse else values)
        if is_file or values.ndim == 1:
            self._settle(mean=name if is_file else tuple(np.ravel(found).tolist()))
        else:
            self._settle(mean=values)

    def build(self, builder: Builder) -> None:
        if self.values.ndim == 1:
            builder.add(self, _plan_rescale, (1, len(self.values), *-self.values))
        else:
            # Settings are float64, so the float32 planes travel in them two to a value.
            planes = self.values.transpose(2, 0, 1).ravel()
            pairs = np.pad(planes, (0, SUBTRACT_PADDING + planes.size % 2)).view(np.float64)
            builder.add(self, _plan_subtract, (*self.values.shape, *pairs.tolist()))

    def explain(self, plan: np.void) -> str:
        image = tuple(int(plan[name]) for name in ("height", "width", "channels"))
        return f"has a mean of shape {self.values.shape}, but the image has shape {image}"

    def __repr__(self) -> str:
        is_image = isinstance(self.mean, np.ndarray)
        shown = f"<array of shape {self.mean.shape}>" if is_image else repr(self.mean)
        return f"SubtractMean(mean={shown}{', reverse=True' * bool(self.reverse)})"


def _read(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".mat"):
        raise ConfigError(f"{path}: a mean's file must be .npy or .mat. Pass others as an array.")
    try:
        with path.open("rb") as file:
            if suffix == ".npy":
                return np.load(file)
            from scipy.io import loadmat

            variables = loadmat(file)
    except ImportError as error:
        raise ConfigError(
            f"{path}: reading it needs SciPy. Install it: pip install scipy."
        ) from error
    except Exception as error:  # both readers raise many kinds
        raise ConfigError(f"{path}: the mean cannot be read: {error}. Check the file.") from error
    names = [name for name in variables if not name.startswith("__")]
    if "mean" not in names and len(names) != 1:
        raise ConfigError(f"{path}: none of its variables {names} is called 'mean'. Rename one.")
    return variables["mean" if "mean" in names else names[0]]


def _checked(found: Any, name: str) -> np.ndarray:
    try:
        values = np.array(found, np.float32)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name}: a mean must be an array of numbers: {error}.") from error
    if 0 < values.size <= MOST_CHANNELS and values.size in (1, *values.shape):
        values = values.ravel()  # MATLAB has no arrays of one dimension
    elif values.ndim != 3 or not values.size or values.shape[2] > MOST_CHANNELS:
        raise ConfigError(
            f"{name}: its shape is {values.shape}, but a mean is [channels] or [height, width, "
            "channels]. One from Caffe has its channels first: pass mean.transpose(1, 2, 0)."
        )
    if not np.isfinite(values).all():
        raise ConfigError(f"{name}: it holds {values[~np.isfinite(values)][0]}. Correct the mean.")
    return values


@entry
def _plan_subtract(plan_at: int, settings: int, key: int) -> int:
    plan, shape = record(plan_at, PLAN, 0), pointer(settings, float64)
    if shape[2] != plan.channels:
        plan.refused = NEVER
    elif shape[0] != plan.height or shape[1] != plan.width:
        plan.refused = THIS_IMAGE
    else:
        adjust_floats(plan, FLOAT_SUBTRACT, (0.0, 0.0, 0.0)).planes = settings + 24
    return 0


@dataclass(frozen=True, repr=False)
class ReverseChannels(Transform):
    """RGB to BGR, or back. It costs no copy."""

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_reverse)

    def explain(self, plan: np.void) -> str:
        return "would put alpha first. Decode to three channels"


@entry
def _plan_reverse(plan_at: int, settings: int, key: int) -> int:
    plan = record(plan_at, PLAN, 0)
    if plan.channels == 4:
        plan.refused = NEVER
    else:
        append(plan, REVERSE_CHANNELS, OPERATION)
    return 0
