"""The taps of a resize: the inputs that each output is made from, and their weights.

Pillow's filters are here, TensorFlow's in `tf1_weights`, and OpenCV's in `opencv_weights`.
"""

import math

from numba import float64, int32

from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Pointer, Record, pointer, record
from feedline.plan import opencv_weights as opencv
from feedline.plan import tf1_weights as legacy
from feedline.plan.opencv_weights import OPENCV_LINEAR
from feedline.plan.operations import AXIS

NEAREST, LANCZOS, BILINEAR, BICUBIC, BOX, HAMMING = range(6)  # Pillow's numbers
PRECISION = 22  # bits after the point in a weight

_HAMMING = 0.5400000214576721, 0.46000000834465027  # Pillow writes 0.54 and 0.46 as float32


@inlined
def _support(filter: int) -> float:
    """How far a filter reaches, in outputs when shrinking and in inputs when enlarging."""
    return 1.0 if filter in (BILINEAR, NEAREST, HAMMING) else 3.0 if filter == LANCZOS else 2.0


@inlined
def _sinc(x: float) -> float:
    return math.sin(x * math.pi) / (x * math.pi) if x != 0.0 else 1.0


@inlined
def _response(filter: int, offset: float) -> float:
    """The filter's weight at `offset` from its centre, before weights are scaled to sum to 1."""
    x = abs(offset)
    if filter == BILINEAR:
        return max(1.0 - x, 0.0)
    if filter == BICUBIC:
        near, far = (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5
        return near if x < 1.0 else far if x < 2.0 else 0.0
    if filter == LANCZOS:
        return _sinc(offset) * _sinc(offset / 3) if -3.0 <= offset < 3.0 else 0.0
    if filter == BOX:
        return 1.0 if -0.5 < offset <= 0.5 else 0.0
    window = _HAMMING[0] + _HAMMING[1] * math.cos(x * math.pi)
    return 1.0 if x == 0.0 else _sinc(x) * window if x < 1.0 else 0.0


@inlined
def _radius(axis: Record, filter: int) -> float:
    return (0.5 if filter == BOX else _support(filter)) * max(axis.length / axis.scaled, 1.0)


@inlined
def _inputs(axis: Record, output: int, radius: float) -> tuple[float, int, int]:
    """An output's centre in the input, its first input, and the one after its last."""
    centre = (output + 0.5) * (axis.length / axis.scaled)
    return centre, max(int(centre - radius + 0.5), 0), min(int(centre + radius + 0.5), axis.length)


@inlined
def placed(axis: Record, low: int, high: int) -> int:
    """Where the stretch `low:high` of the axis's first cut starts in the input."""
    return axis.start + (axis.length - high if axis.mirrored else low)


@kernel
def reach(axis: Record, filter: int) -> tuple[int, int]:
    """The start and the length of a stretch of the input that holds all that the axis reads."""
    low, high = axis.first, axis.first + axis.count
    if axis.length != axis.scaled and legacy.is_legacy(filter):
        low = legacy.within(axis, legacy.inputs(axis, filter, low)[0])
        high = legacy.within(axis, legacy.inputs(axis, filter, high - 1)[1] - 1) + 1
    elif filter == OPENCV_LINEAR:
        low, high = opencv.inputs(axis, low)[0], opencv.inputs(axis, high - 1)[1]
    elif axis.length != axis.scaled:
        radius = _radius(axis, filter)
        low, high = _inputs(axis, low, radius)[1], _inputs(axis, high - 1, radius)[2]
    return placed(axis, low, high), high - low


@inlined
def tap_pitch(axis: Record, filter: int) -> int:
    """The int32s in a row of taps: first input, number of inputs, their weights, and one spare."""
    if filter == OPENCV_LINEAR:
        return opencv.TAP_PITCH
    if legacy.is_legacy(filter):
        return 2 + legacy.most_inputs(axis, filter)
    return 2 + min(2 * int(_radius(axis, filter)) + 3, axis.length + 1)


@inlined
def tap_bytes(axis: Record, filter: int) -> int:
    """The room that `fill_taps` needs: a row for each output, and some to work in."""
    return 4 * tap_pitch(axis, filter) * (axis.count + 3)


@inlined
def _row(axis: Record, taps: int, pitch: int, i: int) -> Pointer[int]:
    """The row of taps for output `i`. A reversed axis stores its rows backwards."""
    return pointer(taps + 4 * pitch * (axis.count - 1 - i if axis.reversed else i), int32)


@inlined
def _fill_nearest(axis: Record, taps: int, pitch: int) -> None:
    step = axis.length / axis.scaled
    place = step * 0.5
    for i in range(-axis.first, axis.count):  # Pillow adds its step up, rounding errors and all
        if i >= 0:
            row, nearest = _row(axis, taps, pitch, i), min(int(place), axis.length - 1)
            row[0], row[1], row[2] = placed(axis, nearest, nearest + 1), 1, 1 << PRECISION
        place += step


@inlined
def _fill_filtered(axis: Record, filter: int, taps: int, pitch: int) -> None:
    exact = pointer(taps + 4 * pitch * axis.count + 7 & -8, float64)
    radius, slope = _radius(axis, filter), 1.0 / max(axis.length / axis.scaled, 1.0)
    for i in range(axis.count):
        centre, low, high = _inputs(axis, axis.first + i, radius)
        row, count, total = _row(axis, taps, pitch, i), high - low, 0.0
        for j in range(count):
            exact[j] = _response(filter, (j + low - centre + 0.5) * slope)
            total += exact[j]
        row[0], row[1] = placed(axis, low, high), count
        place, step = (1 + count, -1) if axis.mirrored else (2, 1)
        for j in range(count):
            weight = (exact[j] / total if total != 0.0 else exact[j]) * (1 << PRECISION)
            row[place + j * step] = int(weight + math.copysign(0.5, weight))


@inlined
def _fill_legacy(axis: Record, filter: int, taps: int, pitch: int) -> None:
    """Places beyond an edge repeat the input at the edge, so their weights are added to it."""
    for i in range(axis.count):
        first, stop = legacy.inputs(axis, filter, axis.first + i)
        low, high = legacy.within(axis, first), legacy.within(axis, stop - 1) + 1
        row = _row(axis, taps, pitch, i)
        previous = -1
        row[0], row[1] = placed(axis, low, high), high - low
        for place in range(first, stop):
            weight = legacy.weight(axis, filter, axis.first + i, place) * (1 << PRECISION)
            source = legacy.within(axis, place)
            slot = 2 + (high - 1 - source if axis.mirrored else source - low)
            row[slot] = round(weight) + (row[slot] if source == previous else 0)
            previous = source


@inlined
def _fill_opencv(axis: Record, taps: int) -> None:
    for i in range(axis.count):
        low, high, share = opencv.inputs(axis, axis.first + i)
        row, second = _row(axis, taps, opencv.TAP_PITCH, i), 0 if axis.mirrored else 1
        row[0], row[1], row[2] = placed(axis, low, high), high - low, 1 << PRECISION
        if high - low == 2:
            row[2 + second] = round(share * (1 << PRECISION))
            row[3 - second] = (1 << PRECISION) - row[2 + second]
        at = opencv.BYTE_WEIGHTS
        row[at + 1 - second], row[at + second] = opencv.byte_weights(share)


@entry
def fill_taps(axis_at: int, filter: int, taps: int) -> int:
    """Writes a row for each output, in the order of the result. Inputs stay within `reach`."""
    axis = record(axis_at, AXIS, 0)
    if filter == OPENCV_LINEAR:
        _fill_opencv(axis, taps)
    elif filter == NEAREST or axis.length == axis.scaled:
        _fill_nearest(axis, taps, tap_pitch(axis, filter))
    elif legacy.is_legacy(filter):
        _fill_legacy(axis, filter, taps, tap_pitch(axis, filter))
    else:
        _fill_filtered(axis, filter, taps, tap_pitch(axis, filter))
    return 0
