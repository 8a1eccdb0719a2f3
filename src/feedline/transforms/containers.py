"""Steps made of steps."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.jit.kernel import entry
from feedline.jit.memory import record
from feedline.order.random import uniform
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.plan.settings import (
    pack,
    settings_record,
)
from feedline.transforms import arguments
from feedline.transforms.base import StepsLike, Transform, as_steps
from feedline.transforms.mixing import MixerChoice


@dataclass(frozen=True, repr=False)
class Compose(Transform):
    """Joins several steps into one. A loader also takes a plain list, so this is optional.

    Args:
        transforms: The steps, in the order in which they are applied.

    Example:
        ```python
        steps = T.Compose([T.Resize(256), T.CenterCrop(224)])
        ```
    """

    transforms: StepsLike

    def __post_init__(self) -> None:
        self._settle(transforms=as_steps(self.transforms))

    def build(self, builder: Builder) -> None:
        builder.extend(as_steps(self.transforms))


@dataclass(frozen=True, repr=False)
class RandomApply(Transform):
    """Applies all of its steps or none of them, at random for each sample.

    Around mixing steps such as `MixUp`, it chooses for each batch.

    Args:
        transforms: The steps. They cannot change the form of the batch, as `Views` or `Layout` do.
        p: The probability of applying them.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomApply([T.ColorJitter(0.4, 0.4)], p=0.8)]
        ```
    """

    transforms: StepsLike
    p: float = 0.5

    per_pixel = True

    def __post_init__(self) -> None:
        self._settle(transforms=as_steps(self.transforms), p=arguments.probability("p", self.p))

    def build(self, builder: Builder) -> None:
        _add_choice(builder, self, [as_steps(self.transforms), ()], [self.p, 1 - self.p])


@dataclass(frozen=True, repr=False)
class RandomChoice(Transform):
    """Applies one of its steps, picked at random for each sample.

    Around mixing steps such as `MixUp`, it chooses for each batch.

    Args:
        transforms: The steps to pick from. An inner list counts as one step. They cannot change the
            form of the batch, as `Views` or `Layout` do.
        p: A weight for each step. They need not add up to 1. None picks evenly.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.RandomChoice([T.MixUp(0.2), T.CutMix(1.0)])]
        ```
    """

    transforms: StepsLike
    p: Sequence[float] | None = None

    per_pixel = True

    def __post_init__(self) -> None:
        choices = as_steps(self.transforms, nested=Compose)
        self._settle(transforms=choices)
        self._require(choices, "there is no step to choose")
        if self.p is not None:
            weights = arguments.numbers("p", self.p, (len(choices),))
            self._settle(p=weights)
            valid = min(weights) >= 0 and sum(weights) > 0
            self._require(valid, "p must be 0 or more, and not all 0")

    def build(self, builder: Builder) -> None:
        branches = [[step] for step in as_steps(self.transforms)]
        _add_choice(builder, self, branches, self.p or [1.0] * len(branches))


@dataclass(frozen=True, repr=False)
class UntilEpoch(Transform):
    """Applies its steps only in the first epochs of training.

    The epoch is the loader's own, so it follows `set_epoch` and a restored state.

    Args:
        epoch: The first epoch without the steps, counted from 0.
        transforms: The steps. They cannot change the form of the batch, as `Views` or `Layout` do.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.UntilEpoch(80, [T.RandAugment()])]
        ```
    """

    epoch: int
    transforms: StepsLike

    per_pixel = True

    def __post_init__(self) -> None:
        arguments.count("epoch", self.epoch, 0)
        self._settle(transforms=as_steps(self.transforms))

    def build(self, builder: Builder) -> None:
        settings = pack(_UNTIL, epoch=min(self.epoch, 1 << 62), skip=0)
        builder.add(self, _plan_until, settings, 0)
        start = builder.length
        builder.extend_optional(self, as_steps(self.transforms))
        settings["skip"] = builder.length - start


_UNTIL = settings_record(epoch="i8", skip="i8")


@entry
def _plan_until(plan_at: int, settings_at: int, key: int) -> int:
    settings = record(settings_at, _UNTIL, 0)
    return settings.skip if record(plan_at, PLAN, 0).epoch >= settings.epoch else 0


def _add_choice(
    builder: Builder,
    owner: Transform,
    branches: Sequence[Sequence[Transform]],
    weights: Sequence[float],
) -> None:
    """Adds a random jump to one of the branches. Each then ends in a jump past the later ones.

    If the branches hold only mixers, the choice is made for each batch instead.
    """
    trials = [Builder() for _ in branches]
    for trial, branch in zip(trials, branches, strict=True):
        trial.extend(branch)
    if any(t.batch_steps for t in trials) and not any(t.length or t.later for t in trials):
        return MixerChoice(owner, [trial.batch_steps for trial in trials], weights).build(builder)
    shares = [*itertools.accumulate(weights)]
    choice = np.concatenate([pack(_JUMP, up_to=share / shares[-1], skip=0) for share in shares])
    builder.add(owner, _plan_jump, choice, 0)
    start = builder.length
    exits = []
    for number, branch in enumerate(branches):
        choice["skip"][number] = builder.length - start
        builder.extend_optional(owner, branch)
        if any(branches[number + 1 :]):
            jump = pack(_JUMP, up_to=1, skip=0)
            builder.add(owner, _plan_jump, jump, 0)
            exits.append((jump, builder.length))
    for jump, place in exits:
        jump["skip"] = builder.length - place


# The settings are a list of these. `up_to` is a running sum of probabilities, so the last is 1.
_JUMP = settings_record(up_to="f8", skip="i8")


@entry
def _plan_jump(plan_at: int, settings_at: int, key: int) -> int:
    draw = uniform(key, 0)
    chosen = 0
    while draw >= record(settings_at, _JUMP, chosen).up_to:
        chosen += 1
    return record(settings_at, _JUMP, chosen).skip
