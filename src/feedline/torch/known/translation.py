"""Translates a whole transform into our steps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

from feedline import transforms as T
from feedline.errors import ConfigError
from feedline.torch.installed_pillow import pillow_rules
from feedline.torch.introspection import Unfused, is_altered, snapshot
from feedline.torch.known.rules import PILLOW, RULES, ImageState, name_of
from feedline.torch.transforms import Views
from feedline.transforms.given import LikePillow, PillowRules

_SEQUENCES = "v1.Compose", "v2.Compose", "nn.Sequential"
_CHOICES = "v1.RandomApply", "v2.RandomApply", "v1.RandomChoice", "v2.RandomChoice"
_VIEWS = "feedline.Views"


@dataclass(frozen=True)
class FusedSteps:
    """Our steps for a transform, or for its leading part."""

    steps: tuple[T.Transform, ...]
    form: ImageState  # of what they leave
    on_pillow: int = 0  # how many of the leading steps stand for Pillow's work, and not torch's

    def as_installed(self) -> list[T.Transform]:
        """The steps, with those that stand for Pillow following the version that is installed."""
        rules, count = pillow_rules() or PillowRules(), self.on_pillow
        return [LikePillow(rules, self.steps[:count]), *self.steps[count:]]


class Translation:
    """A transform as our steps. Raises `Unfused` unless all of it fuses and it gives tensors."""

    def __init__(self, transform: object, channels: int) -> None:
        self.transform, self.state = transform, snapshot(transform)
        self.fused = _branch([] if transform is None else [transform], ImageState(channels))
        if self.fused.form.kind == PILLOW:
            raise Unfused


def _flattened(transforms: Iterable[Any]) -> Iterator[Any]:
    for transform in transforms:
        name = name_of(transform)
        if name in _SEQUENCES and not is_altered(transform):
            yield from _flattened(transform if name == "nn.Sequential" else transform.transforms)
        else:
            yield transform


def _after(before: FusedSteps, transform: Any) -> FusedSteps:
    name = name_of(transform)
    if name not in RULES and name not in (*_CHOICES, _VIEWS):
        raise Unfused
    if before.form.views:
        raise Unfused
    if is_altered(transform):
        raise Unfused
    try:
        if name in _CHOICES:
            steps, form = [_choice(transform, before.form)], before.form
        elif name == _VIEWS:
            views, form = _views(transform, before.form)
            steps = [views]
        else:
            steps, form = RULES[name](transform, before.form)
    except ConfigError:  # past our limits, or wrong: its own code is the judge
        raise Unfused from None
    so_far = *before.steps, *steps
    is_pillows = before.form.kind == PILLOW and name != _VIEWS  # Each view says so for itself.
    return FusedSteps(so_far, form, len(so_far) if is_pillows else before.on_pillow)


def _branch(transforms: Iterable[object], form: ImageState) -> FusedSteps:
    return reduce(_after, _flattened(transforms), FusedSteps((), form))


def _views(transform: Views, form: ImageState) -> tuple[T.Transform, ImageState]:
    if form.kind != PILLOW:  # which one view could change in place for the next
        raise Unfused
    branches = [_branch([part], form) for part in transform.transforms]
    kinds = {branch.form.kind for branch in branches}
    if len(kinds) != 1 or PILLOW in kinds or any(branch.form.views for branch in branches):
        raise Unfused
    views = T.Views(*(branch.as_installed() for branch in branches))
    return views, ImageState(kind=kinds.pop(), views=True)


def _choice(transform: Any, form: ImageState) -> T.Transform:
    def branch(transforms: Iterable[object]) -> tuple[T.Transform, ...]:
        fused = _branch(transforms, form)
        if fused.form != form:
            raise Unfused
        return fused.steps

    if name_of(transform).endswith("RandomApply"):
        return T.RandomApply(branch(transform.transforms), transform.p)
    return T.RandomChoice([branch([part]) for part in transform.transforms], transform.p)
