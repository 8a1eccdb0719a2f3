"""torchvision's augmentation policies. Unlike torchvision's, they take a mask along."""

import enum
from dataclasses import dataclass

import numpy as np

from feedline.plan import adjustments, operations
from feedline.plan.pipeline import Builder
from feedline.transforms import arguments
from feedline.transforms.arguments import Fill, Interpolation
from feedline.transforms.base import Transform
from feedline.transforms.geometry import IGNORE
from feedline.transforms.policies import moves, published
from feedline.transforms.policies.moves import ENHANCERS, Move
from feedline.transforms.warps import warp_fill, warp_filter

_MOST_BINS = 1000
_FIXED = {
    "Identity": Move(moves.IDENTITY),
    "AutoContrast": Move(operations.AUTOCONTRAST),
    "Equalize": Move(operations.EQUALIZE),
    "Invert": Move(operations.SOLARIZE, -adjustments.LARGEST_AMOUNT),
}
_SHEARS = {"ShearX": moves.SHEAR_X, "ShearY": moves.SHEAR_Y}
_SHIFTS = {"TranslateX": moves.SHIFT_X, "TranslateY": moves.SHIFT_Y}
_RANDOM_MOVES = (
    "Identity", *_SHEARS, *_SHIFTS, "Rotate", *ENHANCERS,
    "Posterize", "Solarize", "AutoContrast", "Equalize",
)  # fmt: skip


class AutoAugmentPolicy(enum.StrEnum):
    """The datasets on which the policies of `AutoAugment` were learned.

    Example:
        ```python
        steps = [T.RandomCrop(32, padding=4), T.AutoAugment(T.AutoAugmentPolicy.CIFAR10)]
        ```
    """

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


def _bin(start: float, end: float, index: int, bins: int) -> float:
    """Value `index` of `torch.linspace`, whose rounding decides where solarizing starts."""
    end = float(np.float32(end))
    step = float(np.float32(end - start) / np.float32(bins - 1))
    near_start = index < bins // 2
    return float(
        np.float32(start + step * index if near_start else end - step * (bins - 1 - index))
    )


def _move(name: str, index: int, bins: int, wide: bool = False) -> Move:
    """A move at one of its magnitudes; `wide` has TrivialAugment's larger ranges."""
    if name in _SHEARS:
        return Move(_SHEARS[name], 0, _bin(0, 0.99 if wide else 0.3, index, bins), signed=True)
    if name in _SHIFTS:
        span = _bin(0, 32, index, bins) if wide else 150 / 331 * index / (bins - 1)
        return Move(_SHIFTS[name], 0, span, signed=True, whole=True, relative=not wide)
    if name == "Rotate":
        return Move(moves.ROTATE, 0, _bin(0, 135 if wide else 30, index, bins), signed=True)
    if name in ENHANCERS:
        return Move(ENHANCERS[name], 1, _bin(0, 0.99 if wide else 0.9, index, bins), signed=True)
    if name == "Posterize":
        return Move(operations.POSTERIZE, round(8 - index / ((bins - 1) / (6 if wide else 4))))
    if name == "Solarize":
        return Move(operations.SOLARIZE, 255 * _bin(1, 0, index, bins))
    return _FIXED[name]


class _Policy(Transform):
    """The base of torchvision's policies. A subclass gives the moves, and how many to pick."""

    interpolation: Interpolation
    fill: Fill | None
    mask_fill: int

    def _groups_and_picks(self) -> tuple[list[list[Move]], int]:
        raise NotImplementedError

    def __post_init__(self) -> None:
        self._settle(interpolation=warp_filter(self.interpolation))
        self.build(Builder())

    def build(self, builder: Builder) -> None:
        fill = warp_fill(self.fill, self.mask_fill)
        moves.add_policy(
            builder, self, *self._groups_and_picks(), [warp_filter(self.interpolation)], fill
        )


def _checked_bins(bins: int) -> int:
    name = "num_magnitude_bins"
    return int(arguments.within(name, arguments.count(name, bins), 2, _MOST_BINS))


@dataclass(frozen=True, repr=False)
class RandAugment(_Policy):
    """Applies torchvision's RandAugment: a few of 14 operations, all at one magnitude.

    timm's is a different augmentation; see `TimmRandAugment`. Masks follow the image.

    Args:
        num_ops: How many operations each image gets.
        magnitude: Their strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The number of levels of strength.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The colour of the areas that a rotation, shear or shift leaves empty: one value, or
            one for each channel. None is black.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandAugment(num_ops=2, magnitude=9)]
        ```
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Interpolation = "nearest"
    fill: Fill | None = None
    mask_fill: int = IGNORE

    def _groups_and_picks(self) -> tuple[list[list[Move]], int]:
        bins = _checked_bins(self.num_magnitude_bins)
        picks = arguments.count("num_ops", self.num_ops, 0)
        index = arguments.count("magnitude", self.magnitude, 0)
        self._require(index < bins, "magnitude must be less than num_magnitude_bins")
        return [[_move(name, index, bins)] for name in _RANDOM_MOVES], picks


@dataclass(frozen=True, repr=False)
class TrivialAugmentWide(_Policy):
    """Applies torchvision's TrivialAugment: one of 14 operations, at a random magnitude.

    Args:
        num_magnitude_bins: The number of levels of strength to pick from.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The colour of the areas that a rotation, shear or shift leaves empty: one value, or
            one for each channel. None is black.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.TrivialAugmentWide(interpolation="bilinear")]
        ```
    """

    num_magnitude_bins: int = 31
    interpolation: Interpolation = "nearest"
    fill: Fill | None = None
    mask_fill: int = IGNORE

    def _groups_and_picks(self) -> tuple[list[list[Move]], int]:
        bins = _checked_bins(self.num_magnitude_bins)
        return [[_move(name, i, bins, True)] for name in _RANDOM_MOVES for i in range(bins)], 1


@dataclass(frozen=True, repr=False)
class AutoAugment(_Policy):
    """Applies torchvision's AutoAugment: one of 25 learned pairs of operations.

    Args:
        policy: The dataset on which they were learned: "imagenet", "cifar10" or "svhn".
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The colour of the areas that a rotation, shear or shift leaves empty: one value, or
            one for each channel. None is black.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.AutoAugment("imagenet")]
        ```
    """

    policy: str | enum.Enum = "imagenet"
    interpolation: Interpolation = "nearest"
    fill: Fill | None = None
    mask_fill: int = IGNORE

    def _groups_and_picks(self) -> tuple[list[list[Move]], int]:
        names = [policy.value for policy in AutoAugmentPolicy]
        given = self.policy.value if isinstance(self.policy, enum.Enum) else self.policy
        name = arguments.one_of("policy", given, names)
        groups = moves.read_groups(getattr(published, name.upper()))
        return [[_move(n, i, 10)._replace(chance=p) for n, p, i in group] for group in groups], 1
