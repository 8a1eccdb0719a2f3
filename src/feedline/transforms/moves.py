"""The one planner behind every augmentation policy, which is a table of moves."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, pointer, record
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
from feedline.plan.warps import rotation, warp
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
    """Does `action` by `base + span * level / FULL_LEVEL`, kept from `least` to `most`."""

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


_MOVE = np.dtype([(name, "f8") for name in Move._fields], align=True)
_FILL, _MOVES = 6, 11  # where they start in the settings


def add_policy(
    builder: Builder,
    owner: Transform,
    groups: Sequence[Sequence[Move]],
    picks: int,
    filters: Sequence[str],
    fill: Sequence[float],
    by_weight: bool = False,
) -> None:
    """Picks some of the groups, which are of one length, and makes all the moves of each.

    Each warp takes one of two `filters`, if there are two. `by_weight` picks no group twice.
    """
    owner._require(picks <= _MOST_PICKS, f"the number of moves is limited to {_MOST_PICKS}")
    length, numbers = len(groups[0]), [arguments.FILTERS[name] for name in filters]
    head = len(groups), length, picks, by_weight, numbers[0], numbers[-1], *fill
    table = [value for group in groups for move in group for value in move]
    builder.add(owner, _plan_policy, (*head, *table), picks * length * MOST_PER_ADJUSTMENT)


@inlined
def _amount(plan: Record, move: Record, key: int) -> float:
    level = move.level
    if move.noise > 0:
        level = (
            level * uniform(key, 1)
            if move.noise == math.inf
            else level + move.noise * normal(key, 1)
        )
    part = min(max(level, 0.0), move.top_level) / FULL_LEVEL * move.span
    if move.relative:  # float32, as torchvision has it, so that a whole shift stays whole
        part = float32(part * (plan.width if move.action == SHIFT_X else plan.height))
    part = float(int(part)) if move.whole else part
    amount = move.base + (-part if move.signed and uniform(key, 2) < 0.5 else part)
    return min(max(amount, move.least), move.most)


@inlined
def _make(plan: Record, action: int, amount: float, settings: int, key: int) -> None:
    if action in (BOX_BLUR, BLUR_UP_TO):
        box_blur(plan, amount if action == BOX_BLUR else between(key, 3, 0.1, amount))
    elif action < KINDS:
        in_levels = action in (SOLARIZE, LIFT_DARKS) and plan.item != 1
        adjust(plan, action, amount / 255 if in_levels else amount)
    elif action != IDENTITY and amount != 0:
        b, d = amount * (action == SHEAR_X), amount * (action == SHEAR_Y)
        matrix = 1.0, b, amount * (action == SHIFT_X), d, 1.0, amount * (action == SHIFT_Y)
        if action == ROTATE:
            matrix = rotation(amount, plan.width / 2, plan.height / 2)
        filter = int(pointer(settings, float64)[4 + below(key, 3, 2)])
        warp(plan, matrix, plan.width, plan.height, filter, settings + 8 * _FILL)


@inlined
def _next_by_weight(moves: int, count: int, key: int, after: float) -> tuple[int, float]:
    """In a race of exponential waits, the order of arrival is a draw without replacement."""
    winner, soonest = 0, math.inf
    for i in range(count):
        wait = -math.log(1.0 - uniform(key, i)) / record(moves, _MOVE, i).weight
        if after < wait < soonest:
            winner, soonest = i, wait
    return winner, soonest


@entry
def _plan_policy(plan_at: int, settings: int, key: int) -> int:
    plan, given = record(plan_at, PLAN, 0), pointer(settings, float64)
    moves, count, length, waited = settings + 8 * _MOVES, int(given[0]), int(given[1]), -1.0
    for pick in range(int(given[2])):
        group = below(fold(key, 0), pick, count)
        if given[3]:
            group, waited = _next_by_weight(moves, count, fold(key, 0), waited)
        for i in range(length):
            move, own = record(moves, _MOVE, group * length + i), fold(key, 1 + pick * length + i)
            if uniform(own, 0) < move.chance:
                _make(plan, int(move.action), _amount(plan, move, own), settings, own)
    return 0


def read_groups(text: str) -> list[list[tuple[str, float, Any]]]:
    """A published policy, written as "Name chance level, Name chance level; ..."."""
    groups = [[move.split() for move in group.split(",")] for group in text.split(";")]
    return [[(name, float(p), int(level)) for name, p, level in group] for group in groups]
