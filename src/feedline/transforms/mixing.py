"""Steps that mix the samples of a batch, and their labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from feedline.plan.mixing import unmixed
from feedline.plan.pipeline import Builder
from feedline.transforms import arguments
from feedline.transforms.base import Transform

Drawn = tuple[np.ndarray, np.ndarray]  # a MIX for each sample, and the share of its own label

_LARGEST_ALPHA = 1e6


class Mixer(Transform):
    """A step that the loader applies to whole batches."""

    num_classes: int | None
    label_smoothing: float
    until_epoch: int | None = None
    joins_objects = False  # whether a blended image gets its partner's objects

    def draw(self, rng: np.random.Generator, count: int, height: int, width: int) -> Drawn:
        """Decides how a batch of `count` images of this size is mixed."""
        raise NotImplementedError

    @property
    def blends(self) -> bool:
        """Whether it may average pixels, which a mask cannot follow."""
        return False

    def pick(self, rng: np.random.Generator) -> "Sequence[Mixer]":
        """The steps that one batch takes."""
        return [self]

    def members(self) -> "Sequence[Mixer]":
        """All that `pick` may return."""
        return [self]

    def build(self, builder: Builder) -> None:
        builder.batch_steps.append(self)

    def _check_labels(self) -> None:
        arguments.probability("label_smoothing", self.label_smoothing)
        if self.num_classes is not None:
            arguments.count("num_classes", self.num_classes)


@dataclass(frozen=True, repr=False)
class MixerChoice(Mixer):
    """What `RandomChoice` and `RandomApply` become around mixers: a choice for each batch."""

    owner: Transform
    branches: Sequence[Sequence[Mixer]]
    weights: Sequence[float]

    def pick(self, rng: np.random.Generator) -> Sequence[Mixer]:
        branch = rng.choice(len(self.branches), p=np.divide(self.weights, sum(self.weights)))
        return [mixer for step in self.branches[branch] for mixer in step.pick(rng)]

    def members(self) -> Sequence[Mixer]:
        return [mixer for branch in self.branches for step in branch for mixer in step.members()]

    def __repr__(self) -> str:
        return repr(self.owner)


def _set_boxes(
    mixes: np.ndarray, edges: Iterable[ArrayLike], height: int, width: int
) -> np.ndarray:
    """Stores (left, top, right, bottom), cut to the image. Returns the share outside each box."""
    limits = {"left": width, "top": height, "right": width, "bottom": height}
    for (name, limit), edge in zip(limits.items(), edges, strict=True):
        mixes[name] = np.clip(edge, 0, limit)
    areas = (mixes["right"] - mixes["left"]) * (mixes["bottom"] - mixes["top"])
    return 1 - areas / (height * width)


@dataclass(frozen=True, repr=False)
class _WithPrevious(Mixer):
    """The base of torchvision's mixers, which pair each sample with the one before it."""

    alpha: float = 1.0
    num_classes: int | None = None
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        arguments.within("alpha", self.alpha, 1 / _LARGEST_ALPHA, _LARGEST_ALPHA)
        self._check_labels()

    def _pairs(self, count: int) -> np.ndarray:
        mixes = unmixed(count)
        mixes["partner"] = (mixes["partner"] - 1) % count
        return mixes


class MixUp(_WithPrevious):
    """Blends each image, and its label, with the one before it in the batch.

    Unlike torchvision's, it goes in the list of steps. Class numbers become float32 rows
    `[N, classes]`. Shuffle the data, or neighbours are mostly of one class. It is refused on data
    with masks or objects.

    Args:
        alpha: The blend's weight is drawn once for each batch, from Beta(alpha, alpha).
        num_classes: The width of the label rows. None is the dataset's number of classes.
        label_smoothing: The share of each label that is spread evenly over all classes.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.Normalize([0.5], [0.5]), T.MixUp(alpha=0.2)]
        ```
    """

    blends = True

    def draw(self, rng: np.random.Generator, count: int, height: int, width: int) -> Drawn:
        mixes = self._pairs(count)
        mixes["keep"] = rng.beta(self.alpha, self.alpha)
        return mixes, mixes["keep"]


class CutMix(_WithPrevious):
    """Pastes a box from the image before it in the batch into each image, and mixes their labels.

    Unlike torchvision's, it goes in the list of steps. Class numbers become float32 rows
    `[N, classes]`, and masks follow. Shuffle the data, or neighbours are mostly of one class. It is
    refused on data with objects.

    Args:
        alpha: The box's share of the area is drawn once for each batch, from Beta(alpha, alpha).
        num_classes: The width of the label rows. None is the dataset's number of classes.
        label_smoothing: The share of each label that is spread evenly over all classes.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.Normalize([0.5], [0.5]), T.CutMix(alpha=1.0)]
        ```
    """

    def draw(self, rng: np.random.Generator, count: int, height: int, width: int) -> Drawn:
        mixes = self._pairs(count)
        half = 0.5 * np.sqrt(1 - rng.beta(self.alpha, self.alpha))
        x, y = rng.integers(width), rng.integers(height)
        across, down = int(half * width), int(half * height)
        return mixes, _set_boxes(mixes, (x - across, y - down, x + across, y + down), height, width)


@dataclass(frozen=True, repr=False)
class TimmMixup(Mixer):
    """Applies MixUp or CutMix, as timm's `Mixup` does, pairing the batch with its reverse.

    Class numbers become float32 rows `[N, classes]`, which are smoothed by default.

    Args:
        mixup_alpha: The alpha of MixUp's Beta distribution. 0 turns MixUp off.
        cutmix_alpha: The alpha of CutMix's. 0 turns CutMix off.
        cutmix_minmax: The range of the box's sides, as shares of the image's. It turns CutMix on,
            and takes the place of `cutmix_alpha`.
        prob: The probability of mixing at all.
        switch_prob: The probability of CutMix when both are on.
        mode: Whether to draw once for the "batch", for each "pair", or for each sample ("elem").
        correct_lam: Whether labels follow the area that is left of a box which passes the edge.
        label_smoothing: The share of each label that is spread evenly over all classes.
        num_classes: The width of the label rows. None is the dataset's number of classes.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.Normalize([0.5], [0.5]), T.TimmMixup(0.8, 1.0)]
        ```
    """

    mixup_alpha: float = 1.0
    cutmix_alpha: float = 0.0
    cutmix_minmax: Sequence[float] | None = None
    prob: float = 1.0
    switch_prob: float = 0.5
    mode: Literal["batch", "pair", "elem"] = "batch"
    correct_lam: bool = True
    label_smoothing: float = 0.1
    num_classes: int | None = None

    def __post_init__(self) -> None:
        for name in ("mixup_alpha", "cutmix_alpha"):
            arguments.within(name, getattr(self, name), 0, _LARGEST_ALPHA)
        for name in ("prob", "switch_prob"):
            arguments.probability(name, getattr(self, name))
        if self.cutmix_minmax is not None:
            sides = arguments.interval("cutmix_minmax", self.cutmix_minmax, 0, 1)
            self._settle(cutmix_minmax=sides, cutmix_alpha=1.0)
        arguments.one_of("mode", self.mode, ("batch", "pair", "elem"))
        self._require(self.mixup_alpha or self.cutmix_alpha, "one of the alphas must be above 0")
        self._check_labels()

    @property
    def blends(self) -> bool:
        return self._cut_chance < 1

    @property
    def _cut_chance(self) -> float:
        if self.mixup_alpha and self.cutmix_alpha:
            return self.switch_prob
        return 0.0 if self.mixup_alpha else 1.0

    def draw(self, rng: np.random.Generator, count: int, height: int, width: int) -> Drawn:
        rows = np.arange(count)
        # The number of the draw that each sample takes.
        owners = {"batch": 0 * rows, "pair": np.minimum(rows, rows[::-1]), "elem": rows}[self.mode]
        draws = unmixed(owners.max() + 1)
        mixed, cuts = rng.random((2, len(draws))) < [[self.prob], [self._cut_chance]]
        alphas = np.where(cuts, self.cutmix_alpha, self.mixup_alpha)
        shares = np.where(mixed, rng.beta(alphas, alphas), 1.0)
        top, bottom = self._stretch(rng, shares, height)
        left, right = self._stretch(rng, shares, width)
        cuts &= mixed
        uncut = _set_boxes(draws, np.array([left, top, right, bottom]) * cuts, height, width)
        draws["keep"] = np.where(cuts, 1.0, shares)
        if self.correct_lam or self.cutmix_minmax:
            shares = np.where(cuts, uncut, shares)
        mixes = draws[owners]
        mixes["partner"] = rows[::-1]
        return mixes, shares[owners]

    def _stretch(
        self, rng: np.random.Generator, shares: np.ndarray, side: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where each box starts and stops along one axis."""
        if self.cutmix_minmax:
            low, high = (int(side * share) for share in self.cutmix_minmax)
            lengths = rng.integers(low, max(high, low + 1), len(shares))
            starts = rng.integers(0, side - lengths + 1)
        else:
            lengths = (side * np.sqrt(1 - shares)).astype(int)
            starts = rng.integers(0, side, len(shares)) - lengths // 2
        return starts, starts + lengths
