"""Affine warps, as Pillow's `Image.transform` does them."""

import math

from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record
from feedline.plan.adjustments import ON_FLOATS
from feedline.plan.operations import operation_record
from feedline.plan.plan import append
from feedline.plan.weights import BILINEAR, NEAREST

# The centre (x, y) of an output pixel is read at (a x + b y + c, d x + e y + f), where `matrix` is
# a to f. A place outside the image gives `fill`; taps outside it repeat the border.
WARP_NEAREST = 45  # any type, and masks; unless b and d are 0, the matrix is rounded to 16 bits
WARP_BILINEAR = 46  # uint8 is truncated; ON_FLOATS applies to these two
WARP_BICUBIC = 47  # the cubic whose a is -1, unlike resizing's
WARP = operation_record(("matrix", "f8", 6), ("fill", "i8"))  # `fill` is as in `PADDING`

Matrix = tuple[float, float, float, float, float, float]


@kernel
def warp(plan: Record, matrix: Matrix, width: int, height: int, filter: int, fill: int) -> None:
    """Adds one operation, whose result has this size."""
    plan.width, plan.height = width, height
    plan.box_count = 0  # a box is not a box once it is turned
    kind = WARP_BILINEAR if filter == BILINEAR else WARP_BICUBIC
    kind = WARP_NEAREST if filter == NEAREST else kind if plan.item == 1 else kind + ON_FLOATS
    operation = append(plan, kind, WARP)
    operation.mask_kind, operation.fill = WARP_NEAREST, fill
    for i in range(6):
        operation.matrix[i] = matrix[i]


@inlined
def _tidy(value: float) -> float:
    """To 15 decimals, so that quarter turns are exact."""
    return round(value * 1e15) / 1e15


@kernel
def rotation(degrees: float, x: float, y: float) -> Matrix:
    """Anticlockwise about (x, y)."""
    angle = -math.radians(degrees % 360.0)
    cos, sin = _tidy(math.cos(angle)), _tidy(math.sin(angle))
    return cos, sin, cos * -x + sin * -y + x, -sin, cos, sin * x + cos * -y + y
