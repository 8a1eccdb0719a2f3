"""The range, the mean and the order of the channels. Values are taken as they are, uint8 too."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from feedline.errors import ConfigError
from feedline.jit.kernel import entry
from feedline.jit.memory import record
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
from feedline.plan.settings import (
    CHANNELS,
    pack,
    per_channel,
    settings_record,
    with_table,
)
from feedline.transforms import arguments
from feedline.transforms.base import Transform

Mean: TypeAlias = ArrayLike | os.PathLike[str]  # numbers, or the path of a file of them

_RESCALE = settings_record(scale="f8", offset_count="i8", offsets=CHANNELS)
# This is followed by the mean as float32 [channels, height, width], and then its padding.
_MEAN_IMAGE = settings_record(height="i8", width="i8", channels="i8")
_MEAN_IMAGE_BYTES = _MEAN_IMAGE.itemsize


@dataclass(frozen=True, repr=False)
class Rescale(Transform):
    """Computes `x * scale + offset`, and gives float32.

    Unlike `Normalize`, it takes uint8 values as they are, from 0 to 255.

    Args:
        scale: The factor.
        offset: What is added after that.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.Rescale(2 / 255, -1)]  # Values are from -1 to 1.
        ```
    """

    scale: float
    offset: float = 0.0

    converts = gives_floats = True

    def __post_init__(self) -> None:
        scale, offset = arguments.numbers("scale and offset", (self.scale, self.offset), (2,))
        self._settle(scale=scale, offset=offset)

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_rescale, _rescale_settings(self.scale, [self.offset]))


def _rescale_settings(scale: float, offsets: list[float]) -> np.ndarray:
    return pack(_RESCALE, scale=scale, offset_count=len(offsets), offsets=per_channel(offsets))


@entry
def _plan_rescale(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _RESCALE, 0)
    if settings.offset_count != 1 and settings.offset_count != plan.channels:
        plan.refused = NEVER
        return 0
    for c in range(plan.channels):
        rescale(plan, c, settings.scale, settings.offsets[c])
    return 0


@dataclass(frozen=True, repr=False, eq=False)
class SubtractMean(Transform):
    """Subtracts a mean colour or a mean image, and gives float32.

    Unlike `Normalize`, it takes uint8 values as they are, from 0 to 255.

    Args:
        mean: A number for each channel, an `[H, W, C]` array, or a `.npy` or `.mat` file of either.
            It is on the image's scale and in the order of its channels.
        reverse: Whether `mean` has its channels in the opposite order to the image's.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.ReverseChannels(), T.SubtractMean((104, 117, 124))]
        ```
    """

    mean: Mean
    reverse: bool = False
    values: np.ndarray = field(init=False, repr=False)  # float32 [C] or [H, W, C], as subtracted

    converts = gives_floats = True

    def __post_init__(self) -> None:
        if isinstance(self.mean, str | os.PathLike):
            path = os.fspath(self.mean)
            values = _checked(_read(Path(path)), path)
            self._settle(mean=path)
        else:
            values = _checked(self.mean, "mean")
            self._settle(mean=tuple(np.ravel(self.mean).tolist()) if values.ndim == 1 else values)
        self._settle(values=values[..., ::-1] if self.reverse else values)

    def build(self, builder: Builder) -> None:
        if self.values.ndim == 1:
            builder.add(self, _plan_rescale, _rescale_settings(1, (-self.values).tolist()))
        else:
            height, width, channels = self.values.shape
            head = pack(_MEAN_IMAGE, height=height, width=width, channels=channels)
            planes = np.pad(self.values.transpose(2, 0, 1).ravel(), (0, SUBTRACT_PADDING))
            builder.add(self, _plan_subtract, with_table(head, planes))

    def explain(self, plan: np.void) -> str:
        image = tuple(int(plan[name]) for name in ("height", "width", "channels"))
        return f"has a mean of shape {self.values.shape}, but the image has shape {image}"

    def __repr__(self) -> str:
        mean = self.mean
        shown = f"<array of shape {mean.shape}>" if isinstance(mean, np.ndarray) else repr(mean)
        reverse = ", reverse=True" if self.reverse else ""
        return f"SubtractMean(mean={shown}{reverse})"


def _read(path: Path) -> np.ndarray:
    """The array in a .npy file, or the variable of a .mat file that holds the mean."""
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


def _checked(found: ArrayLike, name: str) -> np.ndarray:
    """The mean as float32 [C] or [H, W, C]. `name` says where it came from, for errors."""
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
def _plan_subtract(plan_at: int, settings_at: int, key: int) -> int:
    plan, mean = record(plan_at, PLAN, 0), record(settings_at, _MEAN_IMAGE, 0)
    if mean.channels != plan.channels:
        plan.refused = NEVER
    elif mean.height != plan.height or mean.width != plan.width:
        plan.refused = THIS_IMAGE
    else:
        adjust_floats(plan, FLOAT_SUBTRACT, (0.0, 0.0, 0.0)).planes = (
            settings_at + _MEAN_IMAGE_BYTES
        )
    return 0


@dataclass(frozen=True, repr=False)
class ReverseChannels(Transform):
    """Turns RGB into BGR, or back, without a copy. An image with alpha is refused.

    Example:
        ```python
        steps = [T.CenterCrop(224), T.ReverseChannels()]
        ```
    """

    converts = True

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_reverse)

    def explain(self, plan: np.void) -> str:
        return "would put alpha first. Decode to three channels"


@entry
def _plan_reverse(plan_at: int, settings_at: int, key: int) -> int:
    plan = record(plan_at, PLAN, 0)
    if plan.channels == 4:
        plan.refused = NEVER
    else:
        append(plan, REVERSE_CHANNELS, OPERATION)
    return 0
