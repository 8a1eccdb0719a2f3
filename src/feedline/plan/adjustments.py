"""Adds changes of colour, scale and type to a plan. `operations.py` defines their arithmetic."""

import math

import numpy as np
from numba import float32

from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record
from feedline.plan.operations import (
    ADJUSTING,
    ADJUSTMENT,
    AFFINE,
    AUTOCONTRAST,
    BOX_BITS,
    BOX_BLUR,
    BOX_PASSES,
    BOXES,
    BRIGHTNESS,
    CONTRAST,
    EQUALIZE,
    GAUSSIAN,
    GAUSSIAN_BLUR,
    GREY,
    HUE,
    MOST_CHANNELS,
    ON_FLOATS,
    PERMUTATION,
    PERMUTE_CHANNELS,
    SATURATION,
    SCALING,
    SHARPNESS,
    TO_BYTES,
)
from feedline.plan.plan import append, last

LARGEST_AMOUNT = 1e6  # any level times this still fits an int32
MOST_PER_ADJUSTMENT = 3  # operations that `adjust` may add
BYTE_SCALE = 255.999  # torchvision's, which gives each level an equal share of 0..1
_NEGLIGIBLE_SIGMAS = 5.5  # further out, a weight is below float32's precision
_ABOVE_ROUNDING_ERROR = 1e-6  # With this added, truncating a quotient gives what `//` gives.
_BLENDS = BRIGHTNESS, CONTRAST, SATURATION, SHARPNESS


@inlined
def to_floats(plan: Record) -> Record:
    """Returns the `SCALING` that makes the image float32.

    Consecutive scalings share one operation. At the end of a plan it costs nothing, because the
    kernel that writes the batch applies it.
    """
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
    """Multiplies a float32 image by `scale` and makes it uint8. A uint8 image is left alone."""
    if plan.item != 1:
        scaling = append(plan, TO_BYTES, SCALING)
        for c in range(MOST_CHANNELS):
            scaling.scale[c] = scale
        plan.item = 1


@inlined
def adjust_floats(plan: Record, kind: int, amounts: tuple[float, float, float]) -> Record:
    """Adds an `ADJUSTING` operation, which takes over any AFFINE just before it."""
    to_floats(plan).kind = kind
    adjusting = last(plan, ADJUSTING)
    adjusting.amounts[0], adjusting.amounts[1], adjusting.amounts[2] = amounts
    return adjusting


@inlined
def append_for_item(plan: Record, kind: int, layout: np.dtype) -> Record:
    """Adds the operation, or its float32 variant if the image is float32."""
    return append(plan, kind if plan.item == 1 else kind + ON_FLOATS, layout)


@inlined
def begin_on_bytes(plan: Record) -> bool:
    """Prepares for an operation that takes only uint8. Returns whether the image was float32."""
    had_floats = plan.item != 1
    to_bytes(plan, BYTE_SCALE)
    return had_floats


@inlined
def end_on_bytes(plan: Record, had_floats: bool) -> None:
    if had_floats:
        for c in range(plan.channels):
            rescale(plan, c, 1 / 255, 0.0)


@kernel
def adjust(plan: Record, kind: int, amount: float) -> None:
    """Adds an `ADJUSTMENT`, unless it would change nothing."""
    if kind in (SATURATION, HUE) and plan.channels < 3:
        return
    if kind in _BLENDS and amount == 1 and plan.item == 1:  # on floats it would still clip
        return
    had_floats = kind == EQUALIZE and begin_on_bytes(plan)
    is_rounded = plan.rounds_blends and plan.item == 1
    adjustment = append_for_item(plan, kind, ADJUSTMENT)
    adjustment.amount, adjustment.is_exact = amount, plan.exact_hue
    if kind == AUTOCONTRAST:
        adjustment.amount = _ABOVE_ROUNDING_ERROR if is_rounded else 0.0
    elif is_rounded and kind in _BLENDS:
        adjustment.rounding = 0.5
    if kind == GREY:
        plan.channels = int(amount)
    end_on_bytes(plan, had_floats)


@inlined
def gaussian_blur(plan: Record, sigma: float, x_radius: int, y_radius: int) -> None:
    blur = append_for_item(plan, GAUSSIAN_BLUR, GAUSSIAN)
    reach = int(_NEGLIGIBLE_SIGMAS * sigma)
    blur.sigma = sigma
    blur.x_radius, blur.y_radius = min(x_radius, reach), min(y_radius, reach)


@kernel
def box_blur(plan: Record, sigma: float) -> None:
    """Adds the box blurs that approximate a Gaussian (Gwosdek et al., 2011), as Pillow does."""
    variance = float32(sigma) * float32(sigma) / float32(BOX_PASSES)
    whole = math.floor((float32(math.sqrt(12.0 * variance + 1.0)) - 1.0) / 2.0)
    excess = float32(whole * (whole + 1)) - float32(3) * variance
    room = float32(6) * (variance - float32((whole + 1) * (whole + 1)))
    radius = float32(whole) + float32(2 * whole + 1) * excess / room
    boxes = append_for_item(plan, BOX_BLUR, BOXES)
    boxes.radius, boxes.sigma = int(radius), sigma
    boxes.inner = int(float32(1 << BOX_BITS) / (radius * float32(2) + float32(1)))
    boxes.outer = max((1 << BOX_BITS) - (2 * boxes.radius + 1) * boxes.inner, 0) // 2


@inlined
def permute_channels(plan: Record, choice: int) -> None:
    """Applies one of the six orders of three channels. Choice 0 changes nothing."""
    if choice and plan.channels >= 3:
        permutation = append(plan, PERMUTE_CHANNELS, PERMUTATION)
        first, step = choice % 3, 1 + choice // 3
        for c in range(MOST_CHANNELS):
            permutation.order[c] = (first + c * step) % 3 if c < 3 else c
