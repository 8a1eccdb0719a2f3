"""Steps made of steps."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numba import float64

from feedline.jit.kernel import entry
from feedline.jit.memory import pointer
from feedline.order.random import uniform
from feedline.plan.pipeline import Builder
from feedline.transforms import arguments
from feedline.transforms.base import Transform, as_steps
from feedline.transforms.mixing import MixerChoice


@dataclass(frozen=True, repr=False)
class Compose(Transform):
    """Several steps as one."""

    transforms: Sequence[Any]

    def __post_init__(self) -> None:
        self._settle(transforms=as_steps(self.transforms))

    def build(self, builder: Builder) -> None:
        builder.extend(self.transforms)


@dataclass(frozen=True, repr=False)
class RandomApply(Transform):
    """All of the steps with probability `p`, and otherwise none."""

    transforms: Sequence[Any]
    p: float = 0.5

    def __post_init__(self) -> None:
        self._settle(transforms=as_steps(self.transforms), p=arguments.probability("p", self.p))

    def build(self, builder: Builder) -> None:
        _add_choice(builder, self, [self.transforms, ()], [self.p, 1 - self.p])


@dataclass(frozen=True, repr=False)
class RandomChoice(Transform):
    """One of the steps, picked evenly or by the weights `p`. An inner list counts as one step."""

    transforms: Sequence[Any]
    p: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self._settle(transforms=as_steps(self.transforms, nested=Compose))
        self._require(self.transforms, "there is no step to choose")
        if self.p is not None:
            weights = arguments.numbers("p", self.p, (len(self.transforms),))
            self._settle(p=weights)
            self._require(min(weights) >= 0 < sum(weights), "p must be 0 or more, and not all 0")

    def build(self, builder: Builder) -> None:
        weights = self.p or [1.0] * len(self.transforms)
        _add_choice(builder, self, [[step] for step in self.transforms], weights)


def _add_choice(
    builder: Builder, owner: Transform, branches: Sequence[Sequence[Any]], weights: Sequence[float]
) -> None:
    """A jump to one branch; each but the last ends in a jump past the others."""
    trials = [Builder() for _ in branches]
    for trial, branch in zip(trials, branches, strict=True):
        trial.extend(branch)
    if any(t.batch_steps for t in trials) and not any(t.length or t.later for t in trials):
        return MixerChoice(owner, [trial.batch_steps for trial in trials], weights).build(builder)
    shares = [*itertools.accumulate(weights)]
    choice = builder.add(owner, _plan_jump, [x for s in shares for x in (s / shares[-1], 0)], 0)
    start, exits = builder.length, []
    for number, branch in enumerate(branches):
        choice[2 * number + 1] = builder.length - start
        builder.extend_optional(owner, branch)
        if any(branches[number + 1 :]):
            exits.append((builder.add(owner, _plan_jump, (1, 0), 0), builder.length))
    for jump, place in exits:
        jump[1] = builder.length - place


@entry
def _plan_jump(plan_at: int, settings: int, key: int) -> int:
    """The settings are pairs: a running share, whose last is 1, and the steps to skip."""
    given, draw, i = pointer(settings, float64), uniform(key, 0), 0
    while draw >= given[i]:
        i += 2
    return int(given[i + 1])
