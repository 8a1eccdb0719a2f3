"""A transform, divided into the steps that fuse and the rest, which runs as it is."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from feedline import transforms as T
from feedline.errors import ConfigError
from feedline.torch.introspection import Unfused, is_altered, snapshot
from feedline.torch.rules import PILLOW, RULES, ImageState, name_of
from feedline.torch.transforms import Views

_SEQUENCES = "v1.Compose", "v2.Compose", "nn.Sequential"
_CHOICES = "v1.RandomApply", "v2.RandomApply", "v1.RandomChoice", "v2.RandomChoice"
_VIEWS = "feedline.Views"


@dataclass(frozen=True)
class FusedSteps:
    """Our steps for the leading part of a transform, and whether any is random."""

    steps: tuple[T.Transform, ...]
    form: ImageState  # of what they leave
    draws: bool = False


class Translation:
    """Divides a transform into `fused`, which the engine runs, and `rest`, which runs after.

    `obstacle` names the first part that cannot be fused, and is empty if all can.
    """

    def __init__(self, transform: object, channels: int) -> None:
        self.transform, self.state = transform, snapshot(transform)
        self._parts = [*_flattened([] if transform is None else [transform])]
        stages, self.obstacle = [FusedSteps((), ImageState(channels))], ""
        for part in self._parts:
            try:
                stages.append(_after(stages[-1], part))
            except Unfused as why:
                self.obstacle = _described(part, why)
                break
        # Our levels / 255 can be one unit in the last place off, which code that multiplies
        # them back and truncates would turn into a whole level.
        while self.obstacle and (stages[-1].form.views or _are_scaled_levels(stages[-1])):
            stages.pop()
        self.fused, self.rest = stages[-1], self._parts[len(stages) - 1 :]

    @property
    def worthwhile(self) -> bool:
        """Handing over a whole decoded image saves too little over the dataset's own loading."""
        return bool(self.fused.steps) or (not self.rest and bool(self._parts))


def _are_scaled_levels(fused: FusedSteps) -> bool:
    return fused.form.floats and not any(isinstance(step, T.Normalize) for step in fused.steps)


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
        raise Unfused("after Views")
    if is_altered(transform):
        raise Unfused("with a hook or a method of its own")
    try:
        if name in _CHOICES:
            steps, form, draws = [_choice(transform, before.form)], before.form, True
        elif name == _VIEWS:
            views, form, draws = _views(transform, before.form)
            steps = [views]
        else:
            (steps, form), draws = RULES[name].rule(transform, before.form), RULES[name].draws
    except ConfigError:  # past our limits, or wrong: its own code is the judge
        raise Unfused("with these arguments") from None
    return FusedSteps((*before.steps, *steps), form, before.draws or draws)


def _branch(transforms: Iterable[object], form: ImageState) -> FusedSteps:
    fused = FusedSteps((), form)
    for part in _flattened(transforms):
        try:
            fused = _after(fused, part)
        except Unfused as why:
            raise Unfused(f"around {_described(part, why)}") from None
    return fused


def _described(transform: object, why: Unfused) -> str:
    return f"{getattr(transform, '__name__', type(transform).__name__)} {why}".strip()


def _views(transform: Views, form: ImageState) -> tuple[T.Transform, ImageState, bool]:
    if form.kind != PILLOW:  # which one view could change in place for the next
        raise Unfused("on a tensor")
    branches = [_branch([part], form) for part in transform.transforms]
    kinds = {branch.form.kind for branch in branches}
    if len(kinds) != 1 or PILLOW in kinds or any(branch.form.views for branch in branches):
        raise Unfused("whose transforms do not each end in one tensor")
    views = T.Views(*(branch.steps for branch in branches))
    return views, ImageState(kind=kinds.pop(), views=True), any(branch.draws for branch in branches)


def _choice(transform: Any, form: ImageState) -> T.Transform:
    def branch(transforms: Iterable[object]) -> tuple[T.Transform, ...]:
        fused = _branch(transforms, form)
        if fused.form != form:
            raise Unfused("around a change of type")
        return fused.steps

    if name_of(transform).endswith("RandomApply"):
        return T.RandomApply(branch(transform.transforms), transform.p)
    return T.RandomChoice([branch([part]) for part in transform.transforms], transform.p)
