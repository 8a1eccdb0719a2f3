"""The operations that a plan is made of. Each device has a kernel for each kind."""

from typing import Any

import numpy as np

# Windowed operations read a known part of their input; crops, resizes and flips fold into them.
VIEW = 0  # no scaling, so no pixel is computed
RESAMPLE = 1  # uint8, in Pillow's integer arithmetic
RESAMPLE_FLOAT = 2  # the same weights on float32
GATHER = 3  # the nearest value, for masks
RESAMPLE_TO_FLOAT = 4  # uint8 or float32 in, float32 out: never rounded, and alpha is not special
WINDOWED_KINDS = 8

PAD = 8
AFFINE = 9  # to float32, by a scale and a shift for each channel
TO_BYTES = 10  # float32 to uint8: scaled, saturated and truncated
PREMULTIPLY = 11  # Pillow resamples RGBA as colour times alpha
UNPREMULTIPLY = 12

SURVEY = 127  # no operation: (plan, ignored id, out) counts the classes in the planned mask
# TensorFlow's arithmetic. Each has an `ADJUSTING` record, first does what an AFFINE with the same
# scale and shift would, and gives float32. `amounts` are called a, b and c here.
FLOAT_CONTRAST = 16  # (x - m) * a + m, where m is the mean of x's channel
FLOAT_SATURATION = 17  # HSV's saturation times a, kept within 0..1
FLOAT_HUE = 18  # HSV's hue plus a turns, with 0 <= a <= 1
FLOAT_GREY = 19  # red * a + green * b + blue * c, in each channel
FLOAT_CLIP = 20  # kept within a..b
FLOAT_SUBTRACT = 21  # less the image at `planes`, which is float32 [channels, height, width]
REVERSE_CHANNELS = 22  # has only the fields that all operations have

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
PADDING_MODES = "constant", "edge", "reflect", "symmetric"  # their names, which are also NumPy's
PADDING = operation_record(
    ("left", "i8"),
    ("top", "i8"),
    ("inner_width", "i8"),
    ("inner_height", "i8"),
    ("mode", "i8"),
    ("fill", "i8"),  # the address of a float64 for each channel, then one for the mask
)
MASK_FILL = MOST_CHANNELS

_SCALE_AND_SHIFT = ("scale", "f8", MOST_CHANNELS), ("shift", "f8", MOST_CHANNELS)
SCALING = operation_record(*_SCALE_AND_SHIFT)
ADJUSTING = operation_record(*_SCALE_AND_SHIFT, ("amounts", "f8", 3), ("planes", "i8"))
SUBTRACT_PADDING = 16  # values that may be read after the last of `planes`
