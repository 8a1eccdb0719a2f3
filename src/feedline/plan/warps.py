"""Adds affine warps to a plan. `operations.py` defines their arithmetic."""

import math

from feedline.jit.kernel import inlined, kernel
from feedline.jit.memory import Record, address
from feedline.plan.geometry import follow_warp
from feedline.plan.operations import ON_FLOATS, WARP, WARP_BICUBIC, WARP_BILINEAR, WARP_NEAREST
from feedline.plan.placement import Matrix
from feedline.plan.plan import append
from feedline.plan.weights import BILINEAR, NEAREST


@inlined
def matrix_of(operation: Record) -> Matrix:
    stored = operation.matrix
    return stored[0], stored[1], stored[2], stored[3], stored[4], stored[5]


@kernel
def warp(plan: Record, matrix: Matrix, width: int, height: int, filter: int, fill: int) -> None:
    """Adds one operation, whose result has this size."""
    plan.width, plan.height = width, height
    plan.box_count = 0  # A box that has been turned no longer guides a crop.
    kind = WARP_NEAREST
    if filter != NEAREST:
        kind = WARP_BILINEAR if filter == BILINEAR else WARP_BICUBIC
        if plan.item != 1:
            kind += ON_FLOATS
    operation = append(plan, kind, WARP)
    operation.mask_kind, operation.fill = WARP_NEAREST, fill
    for i in range(6):
        operation.matrix[i] = matrix[i]
    follow_warp(plan, address(operation.matrix))


@inlined
def _tidy(value: float) -> float:
    """Rounds to 15 decimals, so that quarter turns are exact."""
    return round(value * 1e15) / 1e15


@kernel
def rotation(degrees: float, x: float, y: float) -> Matrix:
    """The matrix that turns an image anticlockwise about (x, y)."""
    angle = -math.radians(degrees % 360.0)
    cos, sin = _tidy(math.cos(angle)), _tidy(math.sin(angle))
    return cos, sin, cos * -x + sin * -y + x, -sin, cos, sin * x + cos * -y + y
