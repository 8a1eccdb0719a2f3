"""Adds changes of scale and type to a plan."""

from feedline.jit.kernel import inlined
from feedline.jit.memory import Record
from feedline.plan.operations import ADJUSTING, AFFINE, MOST_CHANNELS, SCALING, TO_BYTES
from feedline.plan.plan import append, last


@inlined
def to_floats(plan: Record) -> Record:
    """The `SCALING` that makes the image float32. A run of them is one, and free at the end."""
    if last(plan, SCALING).kind != AFFINE:
        scaling = append(plan, AFFINE, SCALING)
        for c in range(MOST_CHANNELS):
            scaling.scale[c] = 1.0
        plan.item = 4
    return last(plan, SCALING)


@inlined
def rescale(plan: Record, channel: int, scale: float, shift: float) -> None:
    """Makes the image float32, with `x * scale + shift` in one channel."""
    scaling = to_floats(plan)
    scaling.scale[channel] *= scale
    scaling.shift[channel] = scaling.shift[channel] * scale + shift


@inlined
def to_bytes(plan: Record, scale: float) -> None:
    if plan.item != 1:
        scaling = append(plan, TO_BYTES, SCALING)
        for c in range(MOST_CHANNELS):
            scaling.scale[c] = scale
        plan.item = 1


@inlined
def adjust(plan: Record, kind: int, a: float, b: float, c: float) -> Record:
    """Adds an `ADJUSTING` operation, which takes over any AFFINE just before it."""
    to_floats(plan).kind = kind
    adjusting = last(plan, ADJUSTING)
    adjusting.amounts[0], adjusting.amounts[1], adjusting.amounts[2] = a, b, c
    return adjusting
