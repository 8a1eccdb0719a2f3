"""The weights of TensorFlow 1's resizes: no half-pixel centres and no antialiasing.

Places are float32, as TensorFlow has them: in float64 some would fall on another input.
"""

import math

from numba import float32

from feedline.jit.kernel import inlined
from feedline.jit.memory import Record

LEGACY_BILINEAR, LEGACY_NEAREST, LEGACY_BICUBIC, LEGACY_AREA = range(8, 12)

_CUBIC = -0.75
_CUBIC_PHASES = 1024  # TensorFlow looks its bicubic weights up in a table


@inlined
def is_legacy(filter: int) -> bool:
    return filter >= LEGACY_BILINEAR


@inlined
def _step(axis: Record) -> float:
    return float32(axis.length) / float32(axis.scaled)


@inlined
def _place(axis: Record, output: int) -> float:
    return float32(output) * _step(axis)


@inlined
def most_inputs(axis: Record, filter: int) -> int:
    return axis.length // axis.scaled + 3 if filter == LEGACY_AREA else 4


@inlined
def inputs(axis: Record, filter: int, output: int) -> tuple[int, int]:
    """The first input of an output and the one after its last. Some may lie beyond the edges."""
    at = int(_place(axis, output))
    if filter == LEGACY_AREA:
        return at, math.ceil(_place(axis, output + 1))
    if filter == LEGACY_BICUBIC:
        return at - 1, at + 3
    return at, at + 1 + (filter == LEGACY_BILINEAR)


@inlined
def within(axis: Record, place: int) -> int:
    """The input that stands in for a place beyond an edge."""
    return min(max(place, 0), axis.length - 1)


@inlined
def weight(axis: Record, filter: int, output: int, place: int) -> float:
    """Needs `place` to be among the output's `inputs`."""
    at = _place(axis, output) + 0.0
    if filter == LEGACY_BILINEAR:
        return 1.0 - abs(place - at)
    if filter == LEGACY_AREA:
        end = _place(axis, output + 1)
        inside = place < at and end < place + 1  # where `end - at` would have a rounding error
        return 1.0 if inside else (min(place + 1.0, end) - max(place + 0.0, at)) / _step(axis)
    if filter == LEGACY_NEAREST:
        return 1.0
    x = abs(place - round(at * _CUBIC_PHASES) / _CUBIC_PHASES)
    if x <= 1.0:
        return ((_CUBIC + 2) * x - (_CUBIC + 3)) * x * x + 1
    return _CUBIC * (((x - 5) * x + 8) * x - 4)
