"""The taps of a resize: the inputs that each output is made from, and their weights.

Pillow's filters are here, TensorFlow's in `tf1_weights`, and OpenCV's in `opencv_weights`.
"""

import math

import numpy as np
from numba import float64, int32

from feedline.jit.kernel import entry, inlined, kernel
from feedline.jit.memory import Pointer, Record, address, load, pointer, record, stack_bytes, store
from feedline.jit.vector import (
    Vec,
    convert,
    lane,
    lanes_at_least,
    maximum,
    minimum,
    splat,
    where_equal,
    where_less,
)
from feedline.plan import opencv_weights as opencv
from feedline.plan import tf1_weights as legacy
from feedline.plan.opencv_weights import OPENCV_LINEAR
from feedline.plan.operations import AXIS

NEAREST, LANCZOS, BILINEAR, BICUBIC, BOX, HAMMING = range(6)  # Pillow's numbers
PRECISION = 22  # bits after the point in a weight

_HAMMING = 0.5400000214576721, 0.46000000834465027  # Pillow writes 0.54 and 0.46 as float32

_GROUP = 8  # outputs whose weights are worked out side by side
_GROUP_BYTES = 8 * _GROUP
_Floats, _Ints = Vec(float64, _GROUP), Vec(int32, _GROUP)
_LANE_NUMBERS = np.arange(_GROUP, dtype=np.float64)


@inlined
def _support(filter: int) -> float:
    """How far a filter reaches, in outputs when shrinking and in inputs when enlarging."""
    return 1.0 if filter in (BILINEAR, NEAREST, HAMMING) else 3.0 if filter == LANCZOS else 2.0


@inlined
def _sinc(x: float) -> float:
    return math.sin(x * math.pi) / (x * math.pi) if x != 0.0 else 1.0


@inlined
def _windowed_sinc(filter: int, offset: float) -> float:
    """The response of Lanczos or Hamming. Pillow's sines come from the C library, one by one."""
    if filter == LANCZOS:
        return _sinc(offset) * _sinc(offset / 3) if -3.0 <= offset < 3.0 else 0.0
    x = abs(offset)
    window = _HAMMING[0] + _HAMMING[1] * math.cos(x * math.pi)
    return 1.0 if x == 0.0 else _sinc(x) * window if x < 1.0 else 0.0


@inlined
def _response(filter: int, offsets: Vec) -> Vec:
    """The filter's weights at these offsets from its centre, before they are scaled to sum to 1."""
    x, one = maximum(offsets, offsets * -1.0), splat(1.0, _Floats)
    if filter == BILINEAR:
        return maximum(one - x, 0.0)
    if filter == BICUBIC:
        near, far = (x * 1.5 - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5
        return where_less(x, 1.0, near, where_less(x, 2.0, far, 0.0))
    if filter == BOX:
        return where_less(x, 0.5, one, where_equal(offsets, 0.5, one, 0.0))
    weights = pointer(stack_bytes(_GROUP_BYTES), float64)
    for i in range(_GROUP):
        weights[i] = _windowed_sinc(filter, lane(offsets, i))
    return load(address(weights), _Floats)


@inlined
def _radius(axis: Record, filter: int) -> float:
    return (0.5 if filter == BOX else _support(filter)) * max(axis.length / axis.scaled, 1.0)


@inlined
def _inputs(axis: Record, outputs: Vec, radius: float) -> tuple[Vec, Vec, Vec]:
    """Each output's centre in the input, its first input, and the one after its last.

    The last two have yet to be rounded down.
    """
    centres = (outputs + 0.5) * (axis.length / axis.scaled)
    return centres, maximum(centres - radius + 0.5, 0), minimum(centres + radius + 0.5, axis.length)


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
        low = int(lane(_inputs(axis, splat(low, _Floats), radius)[1], 0))
        high = int(lane(_inputs(axis, splat(high - 1, _Floats), radius)[2], 0))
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
    return tap_pitch(axis, filter) * (4 * axis.count + _GROUP_BYTES)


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
def _weigh(axis: Record, filter: int, centres: Vec, lows: Vec, counts: Vec, room: int) -> int:
    """Writes a vector with the first weight of each output, one with the second, and so on.

    They are `_GROUP_BYTES` apart in `room`. Returns how many vectors there are.
    """
    slope, starts = 1.0 / max(axis.length / axis.scaled, 1.0), convert(lows, _Floats)
    totals, most = splat(0.0, _Floats), 0
    while lanes_at_least(counts, most + 1):
        responses = _response(filter, (starts + most - centres + 0.5) * slope)
        exact = where_less(splat(most, _Ints), counts, responses, 0.0)
        store(room + most * _GROUP_BYTES, exact)
        totals, most = totals + exact, most + 1
    totals = where_equal(totals, 0.0, 1.0, totals)
    for at in range(room, room + most * _GROUP_BYTES, _GROUP_BYTES):
        weights = load(at, _Floats) / totals * (1 << PRECISION)
        store(at, convert(weights + where_less(weights, 0.0, -0.5, 0.5), _Ints))
    return most


@inlined
def _fill_filtered(axis: Record, filter: int, taps: int, pitch: int) -> None:
    room, radius = taps + 4 * pitch * axis.count, _radius(axis, filter)
    for first in range(0, axis.count, _GROUP):
        # The last output fills any lanes that are left over.
        numbers = minimum(load(address(_LANE_NUMBERS), _Floats) + first, axis.count - 1)
        centres, starts, stops = _inputs(axis, numbers + axis.first, radius)
        lows, highs = convert(starts, _Ints), convert(stops, _Ints)
        most = _weigh(axis, filter, centres, lows, highs - lows, room)
        for i in range(min(_GROUP, axis.count - first)):
            row, low, high = _row(axis, taps, pitch, first + i), lane(lows, i), lane(highs, i)
            row[0], row[1], weights = placed(axis, low, high), high - low, room + 4 * i
            if axis.mirrored:
                for j in range(high - low):
                    row[1 + high - low - j] = load(weights + j * _GROUP_BYTES, int32)
            else:  # A few zeros are cheaper than a loop whose length keeps changing.
                for j in range(most):
                    row[2 + j] = load(weights + j * _GROUP_BYTES, int32)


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
