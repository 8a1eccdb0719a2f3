"""Adjustments that read a pixel's neighbours. `plan/operations.py` defines them."""

import math
from typing import Any

from numba import float32

from feedline.codecs.pixels import PIXELS
from feedline.jit import status
from feedline.jit.kernel import EntryPoint, entry, inlined, kernel
from feedline.jit.memory import Pointer, Record, copy, load, pointer, record, store
from feedline.jit.scratch import take
from feedline.jit.vector import Vec, clamp, convert
from feedline.ops.common import CONTEXT, by_rows, distinct_channels, swap_axes
from feedline.ops.levels import (
    COUNT,
    LEVELS,
    Bytes,
    Floats,
    Ints,
    copy_plane,
    renew_alike,
    truncated,
)
from feedline.ops.pad import folded
from feedline.plan.operations import ADJUSTMENT, BOX_BITS, BOX_PASSES, BOXES, GAUSSIAN, REFLECT


def _sharpness(item: int) -> EntryPoint:
    white, read, write, _ = LEVELS[item]

    @inlined
    def three(at: int) -> Vec:
        return read(at - item) + read(at) + read(at + item)

    def run(operation_at: int, pixels_at: int, context_at: int) -> int:
        """Bounds: a value before each line is read, and scratch memory has slack there."""
        operation, pixels = record(operation_at, ADJUSTMENT, 0), record(pixels_at, PIXELS, 0)
        amount, rounding = operation.amount, operation.rounding
        context = record(context_at, CONTEXT, 0)
        if min(pixels.width, pixels.height) < 3:
            return status.OK
        result = by_rows(pixels, context)
        source, y_stride, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
        result = result or renew_alike(pixels, context)
        if result:
            return result
        last = (pixels.width - 1) * item
        for c in range(distinct_channels(pixels)):
            copy_plane(pixels, c, source + c * c_stride, y_stride)
            for y in range(1, pixels.height - 1 if c < 3 else 0):
                line = source + c * c_stride + y * y_stride
                out = pixels.address + c * pixels.c_stride + y * pixels.y_stride
                for x in range(0, last, COUNT * item):
                    at, own = line + x, read(line + x)
                    box = three(at - y_stride) + three(at) + three(at + y_stride)
                    smooth = (box + own * 4) * (1 / 13)
                    if item == 1:
                        smooth = truncated(smooth + 0.5)
                    write(out + x, clamp((own - smooth) * amount + smooth, 0, white) + rounding)
                copy(out, line, item)
                copy(out + last, line + last, item)
        return status.OK

    return entry(run)


@kernel
def fill_bell(weights: Pointer[float], radius: int, sigma: float) -> None:
    """Writes a Gaussian's weights from the centre outwards. Both sides together sum to one."""
    total = -1.0
    for i in range(radius + 1):
        weights[i] = math.exp(-0.5 * (i / sigma) ** 2)
        total += 2 * weights[i]
    for i in range(radius + 1):
        weights[i] /= total


@inlined
def _reflected(place: int, size: int) -> int:
    return place if 0 <= place < size else folded(place, size, REFLECT)


def _gaussian(item: int) -> EntryPoint:
    read, write = LEVELS[item].read, LEVELS[item].write
    half = 0.5 if item == 1 else 0.0

    def run(operation_at: int, pixels_at: int, context_at: int) -> int:
        """Each row is blurred down into a line of floats with margins, and then across."""
        blur, pixels = record(operation_at, GAUSSIAN, 0), record(pixels_at, PIXELS, 0)
        context = record(context_at, CONTEXT, 0)
        wide, tall = blur.x_radius, blur.y_radius
        result = by_rows(pixels, context)
        source, y_stride, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
        width, height = pixels.width, pixels.height
        across = pointer(take(context.scratch, 4 * (wide + 1)), float32)
        down = pointer(take(context.scratch, 4 * (tall + 1)), float32)
        line = take(context.scratch, 4 * (width + 2 * wide)) + 4 * wide
        result = result or renew_alike(pixels, context)  # fails if any piece before it did
        if result:
            return result
        fill_bell(across, wide, blur.sigma)
        fill_bell(down, tall, blur.sigma)
        for c in range(distinct_channels(pixels)):
            plane = source + c * c_stride
            for y in range(height):
                for x in range(0, width, COUNT):
                    store(line + 4 * x, read(plane + y * y_stride + x * item) * down[0])
                for t in range(1, tall + 1):
                    above = plane + _reflected(y - t, height) * y_stride
                    below, weight = plane + _reflected(y + t, height) * y_stride, down[t]
                    for x in range(0, width, COUNT):
                        pair = read(above + x * item) + read(below + x * item)
                        store(line + 4 * x, load(line + 4 * x, Floats) + pair * weight)
                for t in range(1, wide + 1):
                    for x in (-t, width - 1 + t):
                        inside = abs(x) if x < 0 else 2 * (width - 1) - x
                        store(line + 4 * x, load(line + 4 * _reflected(inside, width), float32))
                out = pixels.address + c * pixels.c_stride + y * pixels.y_stride
                for x in range(0, width, COUNT):
                    at = line + 4 * x
                    total = load(at, Floats) * across[0] + half
                    for t in range(1, wide + 1):
                        total += (load(at - 4 * t, Floats) + load(at + 4 * t, Floats)) * across[t]
                    write(out + x * item, total)
        return status.OK

    return entry(run)


@inlined
def _weigh_bytes(near: Vec, far: Vec, inner: int, outer: int) -> Vec:
    # The sum may wrap into the sign bit, which does not change the byte that is kept.
    return convert(near * inner + far * outer + (1 << BOX_BITS - 1) >> BOX_BITS, Bytes)


@inlined
def _weigh_floats(near: Any, far: Any, inner: int, outer: int) -> Vec:
    return near * (inner / (1 << BOX_BITS)) + far * (outer / (1 << BOX_BITS))


def _boxes(item: int) -> EntryPoint:
    stored, sums, weigh = (
        (Bytes, Ints, _weigh_bytes) if item == 1 else (Floats, Floats, _weigh_floats)
    )

    @inlined
    def read(plane: int, y: int, last: int, y_stride: int) -> Vec:
        return convert(load(plane + min(max(y, 0), last) * y_stride, stored), sums)

    @kernel
    def box_down(boxes: Record, plane: int, y_stride: int, pixels: Record, target: int) -> None:
        """One pass down each strip. It keeps a running sum, so the radius costs nothing."""
        radius, inner, outer, last = boxes.radius, boxes.inner, boxes.outer, pixels.height - 1
        pitch = pixels.y_stride
        for x in range(0, pixels.width * item, COUNT * item):
            behind = read(plane + x, 0, last, y_stride)
            near = read(plane + x, radius, last, y_stride)
            for y in range(-radius, radius):
                near += read(plane + x, y, last, y_stride)
            for y in range(last + 1):
                ahead = read(plane + x, y + radius + 1, last, y_stride)
                store(target + x + y * pitch, weigh(near, behind + ahead, inner, outer))
                behind = read(plane + x, y - radius, last, y_stride)
                near += ahead - behind

    def run(operation_at: int, pixels_at: int, context_at: int) -> int:
        boxes, pixels = record(operation_at, BOXES, 0), record(pixels_at, PIXELS, 0)
        context = record(context_at, CONTEXT, 0)
        for _ in range(2):
            swap_axes(pixels)
            result = by_rows(pixels, context)
            source, y_stride, c_stride = pixels.address, pixels.y_stride, pixels.c_stride
            result = result or renew_alike(pixels, context)
            spare = take(context.scratch, pixels.y_stride * pixels.height)
            if result or spare == 0:
                return result or status.NO_ROOM
            for c in range(distinct_channels(pixels)):
                plane, step = source + c * c_stride, y_stride
                for remaining in range(BOX_PASSES, 0, -1):
                    target = pixels.address + c * pixels.c_stride if remaining % 2 else spare
                    box_down(boxes, plane, step, pixels, target)
                    plane, step = target, pixels.y_stride
        return status.OK

    return entry(run)


sharpness, sharpness_floats = _sharpness(1), _sharpness(4)
gaussian, gaussian_floats = _gaussian(1), _gaussian(4)
boxes, boxes_floats = _boxes(1), _boxes(4)
