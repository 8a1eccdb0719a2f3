"""The operations that a plan is made of. Each is declared once, here.

A declaration gives the operation's record, its CPU kernel and its GPU stager. The comment above it
defines the arithmetic, which both devices follow. An operation's number, its "kind", is its place
in this file. Kernels compile these numbers in, and this file is part of their key in the cache.
"""

from typing import NamedTuple

import numpy as np

NO_KIND = -1
MOST_CHANNELS = 4
ON_FLOATS = 1  # added to a kind, gives its float32 variant, if it declares one

_RECORD_BYTES = 192
_COMMON_FIELDS = [
    ("kind", "i8"),
    ("mask_kind", "i8"),  # what the same record does to a mask, or NO_KIND
    ("width", "i8"),  # of the result
    ("height", "i8"),
]


class Declaration(NamedTuple):
    """One kind of operation. Entry points are named, so that only those in use are imported."""

    name: str
    record: np.dtype
    kernel: str  # an entry point under `feedline.ops`
    stager: str | None  # one under `feedline.cuda.staging`, if the GPU can do the operation


DECLARATIONS: list[Declaration] = []  # indexed by kind


def _declare(
    name: str, record: np.dtype, kernel: str, stager: str | None, on_floats: str | None = None
) -> int:
    """Returns the new kind. `on_floats` is the kernel of a float32 variant with the same stager."""
    kind = len(DECLARATIONS)
    DECLARATIONS.append(Declaration(name, record, kernel, stager))
    if on_floats:
        DECLARATIONS.append(Declaration(name, record, on_floats, stager))
    return kind


def _record(*fields: tuple[str, str | np.dtype] | tuple[str, str, int]) -> np.dtype:
    """An operation's record. All have the same size, and begin with the same fields."""
    used = np.dtype([*_COMMON_FIELDS, *fields], align=True).itemsize
    return np.dtype([*_COMMON_FIELDS, *fields, ("unused", "u1", _RECORD_BYTES - used)], align=True)


OPERATION = _record()


# Windowed operations
#
# These read a known part of their input, so crops, resizes and flips fold into them. They must be
# declared first, because a kind below WINDOWED_KINDS is how kernels recognise one.

# What happens along one axis: cut, perhaps mirror, scale, cut again, perhaps mirror again.
AXIS = np.dtype(
    [
        ("start", "i8"),  # the first cut, in the input
        ("length", "i8"),
        ("mirrored", "i8"),
        ("scaled", "i8"),  # the length that it is scaled to
        ("first", "i8"),  # the second cut, in the scaled axis
        ("count", "i8"),
        ("reversed", "i8"),
    ],
    align=True,
)
WINDOWED = _record(("filter", "i8"), ("mask_filter", "i8"), ("x", AXIS), ("y", AXIS))

# Cuts and mirrors without scaling, so it changes the strides and computes no pixel.
SLICE = _declare("slice", WINDOWED, "arrange.slice_pixels", "operations.slice_pixels")
# Resizes uint8 in Pillow's integer arithmetic.
RESAMPLE = _declare("resample", WINDOWED, "resample.resample", "operations.resample")
# Resizes float32 with the same weights.
RESAMPLE_FLOAT = _declare(
    "resample_float", WINDOWED, "resample.resample_floats", "operations.resample"
)
# Resizes a mask by taking the nearest value.
GATHER = _declare("gather", WINDOWED, "resample.gather", None)
# Resizes either type to float32. Nothing is rounded, and alpha is a channel like any other.
RESAMPLE_TO_FLOAT = _declare(
    "resample_to_float", WINDOWED, "float_resample.resample_to_floats", "operations.resample"
)
# Resizes uint8 as OpenCV's `INTER_LINEAR` does, with weights out of 2048. The pass across drops 4
# bits from its sum. The pass down drops 16 from each product, and rounds 2 more off their sum.
# Alpha is a channel like any other.
RESAMPLE_OPENCV = _declare(
    "resample_opencv", WINDOWED, "opencv_resample.resample", "operations.resample_opencv"
)
WINDOWED_KINDS = len(DECLARATIONS)


# Borders and warps

CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)
PADDING_MODES = "constant", "edge", "reflect", "symmetric"  # their names, which are also NumPy's
MASK_FILL = MOST_CHANNELS  # the place of the mask's value in a fill
PADDING = _record(
    ("left", "i8"),
    ("top", "i8"),
    ("inner_width", "i8"),
    ("inner_height", "i8"),
    ("mode", "i8"),
    ("fill", "i8"),  # the address of a float64 for each channel, then one for the mask
)
# Adds a border to an image of either type or to a mask, as `numpy.pad` does.
PAD = _declare("pad", PADDING, "pad.pad", "operations.pad")

# Affine warps are those of Pillow's `Image.transform`. `matrix` is (xx, xy, x0, yx, yy, y0), and
# the centre (x, y) of an output pixel is read at (xx x + xy y + x0, yx x + yy y + y0). A place
# outside the image gives `fill`, which is as in `PADDING`. Taps outside it repeat the border.
WARP = _record(("matrix", "f8", 6), ("fill", "i8"))
# Takes either type, and masks. Unless xy and yx are 0, the matrix is rounded to 16 fractional bits.
WARP_NEAREST = _declare("warp_nearest", WARP, "warp_nearest.warp", "operations.warp_nearest")
# Interpolates linearly. A uint8 result is truncated.
WARP_BILINEAR = _declare(
    "warp_bilinear", WARP, "warp.bilinear", "operations.warp", on_floats="warp.bilinear_floats"
)
# Interpolates with the cubic whose parameter is -1, which is not the cubic of resizing.
WARP_BICUBIC = _declare(
    "warp_bicubic", WARP, "warp.bicubic", "operations.warp", on_floats="warp.bicubic_floats"
)
# These two take uint8 without alpha, and equal Pillow's at every level. The others may be one off.
EXACT_BILINEAR = _declare("exact_bilinear", WARP, "warp_exact.bilinear", None)
EXACT_BICUBIC = _declare("exact_bicubic", WARP, "warp_exact.bicubic", None)


# Changes of scale and type

_SCALE_AND_SHIFT = ("scale", "f8", MOST_CHANNELS), ("shift", "f8", MOST_CHANNELS)
SCALING = _record(*_SCALE_AND_SHIFT)
# Gives `x * scale + shift` as float32, with a scale and a shift for each channel.
AFFINE = _declare("affine", SCALING, "values.affine", "adjustments.scale")
# Turns float32 into uint8: scaled, saturated and truncated.
TO_BYTES = _declare("to_bytes", SCALING, "values.to_bytes", "adjustments.scale")
# Pillow interpolates RGBA as colour times alpha. No plan holds these two: the kernels that
# interpolate call them before and after their own work.
PREMULTIPLY = _declare("premultiply", OPERATION, "values.premultiply", None)
UNPREMULTIPLY = _declare("unpremultiply", OPERATION, "values.unpremultiply", None)


# Adjustments
#
# These change colours, leave every pixel in its place, and never touch a mask. On uint8 they are
# Pillow's. On float32, which runs from 0 to 1, they are torchvision's for tensors. A fourth channel
# is alpha, which only the blurs change. An image with fewer than three channels is grey.

ADJUSTMENT = _record(("amount", "f8"), ("rounding", "f8"), ("is_exact", "i8"))


def _adjustment(name: str, kernel: str, on_floats: str | None) -> int:
    return _declare(name, ADJUSTMENT, kernel, "adjustments.adjust", on_floats)


# The four blends give `other + amount * (x - other)` in float32, cut to the range and truncated.
# `rounding` is added before truncating. It is 0 unless a later Pillow is being followed.
# The other is black.
BRIGHTNESS = _adjustment("brightness", "tones.brightness", "tones.brightness_floats")
# The other is the mean of the image's grey, which is rounded on uint8.
CONTRAST = _adjustment("contrast", "tones.contrast", "tones.contrast_floats")
# The other is the pixel's grey.
SATURATION = _adjustment("saturation", "colour.saturation", "colour.saturation_floats")
# The other is the 3x3 mean whose centre counts five times, rounded on uint8. At the border it is x.
SHARPNESS = _adjustment("sharpness", "blur.sharpness", "blur.sharpness_floats")
# Adds `amount` turns to the hue. On uint8, it adds int(255 * amount) to Pillow's 8-bit hue.
# A few colours in a million are then a level from Pillow's, unless `is_exact` is set.
HUE = _adjustment("hue", "colour.hue", "colour.hue_floats")
# Leaves `amount` equal channels.
GREY = _adjustment("grey", "colour.grey", "colour.grey_floats")
# Inverts the values from `amount` up.
SOLARIZE = _adjustment("solarize", "tones.solarize", "tones.solarize_floats")
# Adds `amount` to the values in the lower half of the range.
LIFT_DARKS = _adjustment("lift_darks", "tones.lift_darks", "tones.lift_darks_floats")
# Keeps the highest `amount` bits.
POSTERIZE = _adjustment("posterize", "tones.posterize", "tones.posterize_floats")
# Stretches each channel over the whole range. On uint8, it adds `amount` before it truncates.
AUTOCONTRAST = _adjustment("autocontrast", "tones.autocontrast", "tones.autocontrast_floats")
# Flattens each channel's histogram. It takes uint8 only.
EQUALIZE = _adjustment("equalize", "tones.equalize", None)

HSV_HUES = 180  # in a turn of OpenCV's 8-bit hue
HSV_CHANGE = _record(("hue_shift", "f8"), ("saturation_gain", "f8"), ("value_gain", "f8"))
# Goes to OpenCV's 8-bit HSV and back, and takes uint8 only. The shift is a whole number below
# HSV_HUES. The gains are multiples of 2 ** -16, and their products are cut and truncated. The way
# back is that of OpenCV's vector code, which is in float32 and truncates.
OPENCV_HSV = _declare("opencv_hsv", HSV_CHANGE, "opencv_hsv.change_hsv", "adjustments.recolour")

PERMUTATION = _record(("order", "i8", MOST_CHANNELS))
# Makes channel c of an image of either type from its channel `order[c]`.
PERMUTE_CHANNELS = _declare(
    "permute_channels", PERMUTATION, "channels.permute", "adjustments.recolour"
)

GAUSSIAN = _record(("sigma", "f8"), ("x_radius", "i8"), ("y_radius", "i8"))
# The weights are exp(-(i / sigma) ** 2 / 2), scaled to sum to one. The border is reflected, and a
# uint8 result is rounded.
GAUSSIAN_BLUR = _declare(
    "gaussian_blur", GAUSSIAN, "blur.gaussian", "adjustments.gaussian", "blur.gaussian_floats"
)

BOX_PASSES = 3
BOX_BITS = 24
BOXES = _record(("radius", "i8"), ("inner", "i8"), ("outer", "i8"), ("sigma", "f8"))
# Makes three passes across and then three down, over a repeated border. Each pass weighs the values
# within `radius` by `inner` and the next two by `outer`, out of 1 << BOX_BITS, and rounds uint8.
BOX_BLUR = _declare("box_blur", BOXES, "blur.boxes", "adjustments.boxes", "blur.boxes_floats")


# TensorFlow's arithmetic
#
# Each of these first does what an AFFINE with the same scale and shift would, and gives float32.

ADJUSTING = _record(*_SCALE_AND_SHIFT, ("amounts", "f8", 3), ("planes", "i8"))
SUBTRACT_PADDING = 16  # values that may be read after the last of `planes`


def _float_adjustment(name: str, kernel: str, record: np.dtype = ADJUSTING) -> int:
    return _declare(name, record, kernel, "adjustments.adjust_floats")


# Gives `(x - mean) * amounts[0] + mean`, with the mean of x's own channel.
FLOAT_CONTRAST = _float_adjustment("float_contrast", "float_colour.contrast")
# Multiplies HSV's saturation by `amounts[0]`, and keeps it within 0..1.
FLOAT_SATURATION = _float_adjustment("float_saturation", "float_colour.saturation")
# Adds `amounts[0]` turns, which must be from 0 to 1, to HSV's hue.
FLOAT_HUE = _float_adjustment("float_hue", "float_colour.hue")
# Sets each channel to the sum of red, green and blue, weighted by `amounts`.
FLOAT_GREY = _float_adjustment("float_grey", "float_colour.grey")
# Keeps each value from `amounts[0]` to `amounts[1]`.
FLOAT_CLIP = _float_adjustment("float_clip", "float_colour.clip")
# Subtracts the image at `planes`, which is float32 [channels, height, width].
FLOAT_SUBTRACT = _float_adjustment("float_subtract", "float_colour.subtract")
# Reverses the order of the channels. Unlike the others, it does not scale and keeps the type.
REVERSE_CHANNELS = _float_adjustment("reverse_channels", "float_colour.reverse_channels", OPERATION)


# Erasing

NOISE_LEVELS = 4096  # evenly spaced quantiles of the standard normal distribution
ERASURE = _record(
    ("left", "i8"),
    ("top", "i8"),
    ("across", "i8"),
    ("down", "i8"),
    ("values", "f8", MOST_CHANNELS),
    ("noisy", "i8"),  # if set, noise takes the place of the values
    ("seed", "i8"),
    ("in_place", "i8"),  # the operation before made these pixels, so no other view shares them
)
# Overwrites a rectangle of an image of either type, and leaves the mask alone. The noise at
# (x, y, c) of the rectangle is the level picked by the low 12 bits of
# `fold(fold(seed, MOST_CHANNELS * y + c), x // 4) >> 16 * (x % 4)`.
ERASE = _declare("erase", ERASURE, "erase.erase", "adjustments.erase")

KINDS = len(DECLARATIONS)
