"""Operations that change colours and leave every pixel in its place. None of them touches a mask.

On uint8 they are Pillow's; on float32, from 0 to 1, they are torchvision's for tensors. A fourth
channel is alpha, which only the blurs change. Fewer than three channels are grey.
"""

import math

from numba import float32

from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record
from feedline.plan.operations import operation_record
from feedline.plan.plan import append
from feedline.plan.values import rescale, to_bytes

# These four give `other + amount * (x - other)` in float32, cut to the range and truncated.
BRIGHTNESS = 32  # the other is black
CONTRAST = 33  # the mean of the image's grey; on uint8 it is rounded
SATURATION = 34  # the pixel's grey
SHARPNESS = 35  # the 3x3 mean whose centre counts five times, rounded on uint8; at the border, x
HUE = 36  # adds `amount` turns; on uint8, int(255 * amount) to Pillow's 8-bit hue
GREY = 37  # leaves `amount` equal channels
SOLARIZE = 38  # inverts the values from `amount` up
LIFT_DARKS = 39  # adds `amount` to the values in the lower half of the range
POSTERIZE = 40  # keeps `amount` bits
AUTOCONTRAST = 41  # stretches each channel over the whole range
EQUALIZE = 42  # flattens each channel's histogram; uint8 only
ADJUSTMENT = operation_record(("amount", "f8"))

# Weights exp(-(i / sigma) ** 2 / 2) that sum to one, over a reflected border. uint8 is rounded.
GAUSSIAN_BLUR = 43
GAUSSIAN = operation_record(("sigma", "f8"), ("x_radius", "i8"), ("y_radius", "i8"))

# Three passes across and then three down, over a repeated border. Each weighs the values within
# `radius` by `inner` and the next two by `outer`, out of 1 << BOX_BITS, and rounds uint8.
BOX_BLUR = 44
BOXES = operation_record(("radius", "i8"), ("inner", "i8"), ("outer", "i8"), ("sigma", "f8"))
BOX_PASSES, BOX_BITS = 3, 24

ON_FLOATS = 16  # added to a kind from 32 to 47 when the image is float32

LARGEST_AMOUNT = 1e6  # times any level, it still fits an int32
MOST_PER_ADJUSTMENT = 3  # operations that `adjust` may add
_NEGLIGIBLE_SIGMAS = 5.5  # further out, a weight is below float32's precision


@inlined
def append_for_item(plan: Record, kind: int, layout: Record) -> Record:
    return append(plan, kind if plan.item == 1 else kind + ON_FLOATS, layout)


@kernel
def adjust(plan: Record, kind: int, amount: float) -> None:
    """Adds an `ADJUSTMENT`, unless it would change nothing."""
    if (kind in (SATURATION, HUE) and plan.channels < 3) or (
        kind <= SHARPNESS and amount == 1 and plan.item == 1
    ):
        return
    through_bytes = kind == EQUALIZE and plan.item != 1
    if through_bytes:
        to_bytes(plan, 255.999)
    append_for_item(plan, kind, ADJUSTMENT).amount = amount
    if kind == GREY:
        plan.channels = int(amount)
    for c in range(plan.channels if through_bytes else 0):
        rescale(plan, c, 1 / 255, 0.0)


@inlined
def gaussian_blur(plan: Record, sigma: float, x_radius: int, y_radius: int) -> None:
    blur, reach = append_for_item(plan, GAUSSIAN_BLUR, GAUSSIAN), int(_NEGLIGIBLE_SIGMAS * sigma)
    blur.sigma, blur.x_radius, blur.y_radius = sigma, min(x_radius, reach), min(y_radius, reach)


@kernel
def box_blur(plan: Record, sigma: float) -> None:
    """The boxes that stand for a Gaussian (Gwosdek et al., 2011), rounded as in Pillow."""
    variance = float32(sigma) * float32(sigma) / float32(BOX_PASSES)
    whole = math.floor((float32(math.sqrt(12.0 * variance + 1.0)) - 1.0) / 2.0)
    excess = float32(whole * (whole + 1)) - float32(3) * variance
    room = float32(6) * (variance - float32((whole + 1) * (whole + 1)))
    radius = float32(whole) + float32(2 * whole + 1) * excess / room
    boxes = append_for_item(plan, BOX_BLUR, BOXES)
    boxes.radius, boxes.sigma = int(radius), sigma
    boxes.inner = int(float32(1 << BOX_BITS) / (radius * float32(2) + float32(1)))
    boxes.outer = max((1 << BOX_BITS) - (2 * boxes.radius + 1) * boxes.inner, 0) // 2
