"""Every augmentation policy is a table of moves, and one planner reads them all."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import float32

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, address, record
from feedline.order.random import below, between, fold, normal, uniform
from feedline.plan.adjustments import MOST_PER_ADJUSTMENT, adjust, box_blur
from feedline.plan.operations import (
    BOX_BLUR,
    BRIGHTNESS,
    CONTRAST,
    KINDS,
    LIFT_DARKS,
    SATURATION,
    SHARPNESS,
    SOLARIZE,
)
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.plan.settings import (
    FILL,
    pack,
    settings_record,
    with_table,
)
from feedline.plan.warps import Matrix, rotation, warp
from feedline.transforms import arguments
from feedline.transforms.base import Transform

# A move's action is one of these, or the kind of an adjustment.
IDENTITY, ROTATE, SHEAR_X, SHEAR_Y, SHIFT_X, SHIFT_Y, BLUR_UP_TO = range(KINDS, KINDS + 7)
ENHANCERS = {
    "Brightness": BRIGHTNESS,
    "Color": SATURATION,
    "Contrast": CONTRAST,
    "Sharpness": SHARPNESS,
}
FULL_LEVEL = 10.0
_MOST_PICKS = 100


class Move(NamedTuple):
    """An action whose amount is `base + span * level / FULL_LEVEL`, within `least` and `most`."""

    action: int
    base: float = 0.0
    span: float = 0.0
    signed: bool = False  # the span counts either way, at random
    whole: bool = False  # the span's part is truncated
    relative: bool = False  # the span is a share of the image's side
    least: float = -math.inf
    most: float = math.inf
    chance: float = 1.0
    level: float = FULL_LEVEL
    noise: float = 0.0  # the level's standard deviation; infinite for uniform up to the level
    top_level: float = FULL_LEVEL
    weight: float = 1.0  # in a policy that picks by weight


_MOVE = np.dtype(list(Move.__annotations__.items()), align=True)
# This is followed by a `_MOVE` for each move of each group.
_POLICY = settings_record(
    groups="i8", group_length="i8", picks="i8", by_weight="?", filters=("i8", 2), fill=FILL
)
_POLICY_BYTES = _POLICY.itemsize


def add_policy(
    builder: Builder,
    owner: Transform,
    groups: Sequence[Sequence[Move]],
    picks: int,
    filters: Sequence[str],
    fill: Sequence[float],
    by_weight: bool = False,
) -> None:
    """Adds a step that picks `picks` of the groups at random, and makes all the moves of each.

    The groups must have the same length. With `by_weight`, no group is picked twice. If there are
    two `filters`, each warp takes one of them at random.
    """
    owner._require(picks <= _MOST_PICKS, f"the number of moves is limited to {_MOST_PICKS}")
    length = len(groups[0])
    head = pack(
        _POLICY,
        groups=len(groups),
        group_length=length,
        picks=picks,
        by_weight=by_weight,
        filters=(arguments.FILTERS[filters[0]], arguments.FILTERS[filters[-1]]),
        fill=fill,
    )
    table = np.array([move for group in groups for move in group], _MOVE)
    builder.add(owner, _plan_policy, with_table(head, table), picks * length * MOST_PER_ADJUSTMENT)


@inlined
def _amount(plan: Record, move: Record, key: int) -> float:
    level = move.level
    if move.noise == math.inf:
        level *= uniform(key, 1)
    elif move.noise > 0:
        level += move.noise * normal(key, 1)
    part = min(max(level, 0.0), move.top_level) / FULL_LEVEL * move.span
    if move.relative:  # float32, as torchvision has it, so that a whole shift stays whole
        part = float32(part * (plan.width if move.action == SHIFT_X else plan.height))
    part = float(int(part)) if move.whole else part
    amount = move.base + (-part if move.signed and uniform(key, 2) < 0.5 else part)
    return min(max(amount, move.least), move.most)


@inlined
def _matrix(plan: Record, action: int, amount: float) -> Matrix:
    if action == SHEAR_X:
        return 1.0, amount, 0.0, 0.0, 1.0, 0.0
    if action == SHEAR_Y:
        return 1.0, 0.0, 0.0, amount, 1.0, 0.0
    if action == SHIFT_X:
        return 1.0, 0.0, amount, 0.0, 1.0, 0.0
    if action == SHIFT_Y:
        return 1.0, 0.0, 0.0, 0.0, 1.0, amount
    return rotation(amount, plan.width / 2, plan.height / 2)


@inlined
def _make(plan: Record, action: int, amount: float, settings: Record, key: int) -> None:
    """Adds the operations of one move."""
    if action in (BOX_BLUR, BLUR_UP_TO):
        box_blur(plan, amount if action == BOX_BLUR else between(key, 3, 0.1, amount))
    elif action < KINDS:
        in_levels = action in (SOLARIZE, LIFT_DARKS) and plan.item != 1
        adjust(plan, action, amount / 255 if in_levels else amount)
    elif action != IDENTITY and amount != 0:
        filter, matrix = settings.filters[below(key, 3, 2)], _matrix(plan, action, amount)
        warp(plan, matrix, plan.width, plan.height, filter, address(settings.fill))


@inlined
def _next_by_weight(moves: int, count: int, key: int, after: float) -> tuple[int, float]:
    """Returns the next move in a weighted draw without replacement, and its wait.

    Each move waits an exponential time whose rate is its weight. They are taken in the order of
    their waits, so this is the move with the shortest wait above `after`.
    """
    winner, soonest = 0, math.inf
    for i in range(count):
        wait = -math.log(1.0 - uniform(key, i)) / record(moves, _MOVE, i).weight
        if after < wait < soonest:
            winner, soonest = i, wait
    return winner, soonest


@entry
def _plan_policy(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _POLICY, 0)
    moves, length = settings_at + _POLICY_BYTES, settings.group_length
    waited = -1.0
    for pick in range(settings.picks):
        if settings.by_weight:
            group, waited = _next_by_weight(moves, settings.groups, fold(key, 0), waited)
        else:
            group = below(fold(key, 0), pick, settings.groups)
        for i in range(length):
            move = record(moves, _MOVE, group * length + i)
            own = fold(key, 1 + pick * length + i)
            if uniform(own, 0) < move.chance:
                _make(plan, move.action, _amount(plan, move, own), settings, own)
    return 0


def read_groups(text: str) -> list[list[tuple[str, float, int]]]:
    """A published policy, written as "Name chance level, Name chance level; ..."."""
    groups = [[move.split() for move in group.split(",")] for group in text.split(";")]
    return [[(name, float(p), int(level)) for name, p, level in group] for group in groups]
