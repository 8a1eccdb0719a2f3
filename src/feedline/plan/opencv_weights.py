"""The weights of OpenCV's `INTER_LINEAR`: two inputs on each axis, and no antialiasing."""

import math

from numba import float32

from feedline.jit.kernel import inlined
from feedline.jit.memory import Record

OPENCV_LINEAR = 6  # the first filter number that is not Pillow's
BYTE_BITS = 11  # bits after the point in the weights that resize uint8

# A row of taps has the usual four int32s, and then the two weights that resize uint8. These stay
# apart even at an edge, where both belong to one input, because each product is rounded.
BYTE_WEIGHTS = 4
TAP_PITCH = BYTE_WEIGHTS + 2


@inlined
def inputs(axis: Record, output: int) -> tuple[int, int, float]:
    """An output's first input, the one after its last, and the second one's share as float32."""
    place = float32((output + 0.5) * (1.0 / (axis.scaled / axis.length)) - 0.5)
    before = math.floor(place)
    share = place - float32(before)
    stop = min(before + (2 if share else 1), axis.length)
    return min(max(before, 0), axis.length - 1), max(stop, 1), share


@inlined
def byte_weights(share: float) -> tuple[int, int]:
    one = float32(1 << BYTE_BITS)
    return round((float32(1) - share) * one), round(share * one)
