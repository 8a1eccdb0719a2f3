"""The operations that a plan is made of. Each device has a kernel for each kind."""

from typing import Any

import numpy as np

# Windowed operations read a known part of their input; crops, resizes and flips fold into them.
VIEW = 0  # no scaling, so no pixel is computed
RESAMPLE = 1  # uint8, in Pillow's integer arithmetic
RESAMPLE_FLOAT = 2  # the same weights on float32
GATHER = 3  # the nearest value, for masks
WINDOWED_KINDS = 8

PAD = 8
AFFINE = 9  # to float32, by a scale and a shift for each channel
TO_BYTES = 10  # float32 to uint8: scaled, saturated and truncated
PREMULTIPLY = 11  # Pillow resamples RGBA as colour times alpha
UNPREMULTIPLY = 12

SURVEY = 127  # no operation: (plan, ignored id, out) counts the classes in the planned mask
KINDS = 128
NO_KIND = -1
MOST_CHANNELS = 4

_HEAD = [
    ("kind", "i8"),
    ("mask_kind", "i8"),  # what the same record does to a mask, or NO_KIND
    ("width", "i8"),  # of the result
    ("height", "i8"),
]
_BYTES = 192


def operation_record(*fields: tuple[Any, ...]) -> np.dtype:
    """The record of one kind of operation. All have the same size and begin alike."""
    used = np.dtype([*_HEAD, *fields], align=True).itemsize
    return np.dtype([*_HEAD, *fields, ("unused", "u1", _BYTES - used)], align=True)


OPERATION = operation_record()

# Along one axis: cut, perhaps mirror, scale, cut again, perhaps mirror again.
AXIS = np.dtype(
    [
        ("start", "i8"),  # the first cut, in the input
        ("length", "i8"),
        ("mirrored", "i8"),
        ("scaled", "i8"),  # the length that it is scaled to
        ("first", "i8"),  # the second cut, in that
        ("count", "i8"),
        ("reversed", "i8"),
    ],
    align=True,
)
WINDOWED = operation_record(("filter", "i8"), ("mask_filter", "i8"), ("x", AXIS), ("y", AXIS))

CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)
PADDING = operation_record(
    ("left", "i8"),
    ("top", "i8"),
    ("inner_width", "i8"),
    ("inner_height", "i8"),
    ("mode", "i8"),
    ("fill", "i8"),  # the address of a float64 for each channel, then one for the mask
)
MASK_FILL = MOST_CHANNELS

SCALING = operation_record(("scale", "f8", MOST_CHANNELS), ("shift", "f8", MOST_CHANNELS))
