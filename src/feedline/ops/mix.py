"""Mixes the samples of a finished batch in place. `plan/mixing.py` defines how."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import int16, uint8

from feedline.jit.float16 import to_bfloat16, to_float16
from feedline.jit.kernel import EntryPoint, entry, inlined, kernel
from feedline.jit.memory import (
    address,
    call,
    copy,
    load,
    pointer,
    record,
    stack_bytes,
    store,
)
from feedline.jit.vector import Vec, convert, view
from feedline.ops.levels import COUNT, LEVELS, Floats, Ints
from feedline.plan.mixing import MIX

_Halves = Vec(int16, COUNT)
_VECTOR_BYTES = 4 * COUNT
_BAND_BYTES = 1 << 15  # mixed at a time along a cycle of partners, so that each is read once


def mix(batch: np.ndarray, mixes: np.ndarray) -> None:
    """Mixes a contiguous [samples, planes, height, width, values in a pixel] array.

    To be blended, it must be uint8, float32, float16, or bfloat16 stored as int16. Boxes can be
    pasted in any type.
    """
    samples, planes, height, width, depth = batch.shape
    pixel = depth * batch.itemsize
    band = max(_BAND_BYTES // (width * pixel), 1)
    saved, done = np.empty(band * width * pixel, np.uint8), np.zeros(samples, np.uint8)
    blend = _blender(batch.dtype.name).address if (mixes["keep"] < 1).any() else 0
    _mix(batch, samples, planes, height, width, pixel, band, mixes, saved, done, blend)


@entry
def _mix(
    batch: int, samples: int, planes: int, height: int, width: int, pixel: int, band: int,
    mixes: int, saved: int, done_at: int, blend: int,
) -> int:  # fmt: skip
    """Follows each cycle of partners. Its last sample reads a saved band of its first."""
    done, pitch = pointer(done_at, uint8), width * pixel
    size = planes * height * pitch
    for first in range(samples):
        if done[first] or record(mixes, MIX, first).partner == first:
            continue
        for plane in range(planes):
            for top in range(0, height, band):
                lines, start = min(band, height - top), batch + (plane * height + top) * pitch
                copy(saved, start + first * size, lines * pitch)
                sample = first
                while True:
                    mix, own = record(mixes, MIX, sample), start + sample * size
                    other = saved if mix.partner == first else start + mix.partner * size
                    if mix.keep < 1:
                        call(blend, (own, other, lines * pitch, address(mix)))
                    for y in range(max(mix.top - top, 0), min(mix.bottom - top, lines)):
                        at = y * pitch + mix.left * pixel
                        copy(own + at, other + at, (mix.right - mix.left) * pixel)
                    done[sample] = 1
                    sample = mix.partner
                    if sample == first:
                        break
    return 0


@inlined
def _read_bfloat16(at: int) -> Vec:
    return view(convert(load(at, _Halves), Ints) << 16, Floats)


@inlined
def _read_float16(at: int) -> Vec:
    """Moves sign, exponent and fraction into place; the product corrects the exponent's bias."""
    return view(convert(load(at, _Halves), Ints) << 13 & -0x70002000, Floats) * 2.0**112


def _half_writer(cast: Callable[[Vec], Vec]) -> Callable[[int, Vec], None]:
    @inlined
    def write(at: int, values: Vec) -> None:
        store(at, cast(values))

    return write


@cache
def _blender(dtype: str) -> EntryPoint:
    """The kernel that blends two stretches of this type."""
    step = np.dtype(dtype).itemsize * COUNT
    half = 0.5 if dtype == "uint8" else 0.0
    accessors: dict[str, tuple[Callable[[int], Any], Callable[[int, Vec], None]]] = {
        "uint8": (LEVELS[1].read, LEVELS[1].write),
        "float32": (LEVELS[4].read, LEVELS[4].write),
        "float16": (_read_float16, _half_writer(to_float16(COUNT))),
        "int16": (_read_bfloat16, _half_writer(to_bfloat16(COUNT))),
    }
    read, write = accessors[dtype]

    @kernel
    def vectors(own: int, other: int, size: int, keep: float) -> None:
        for i in range(0, size, step):
            write(own + i, read(own + i) * keep + read(other + i) * (1 - keep) + half)

    def blend(own: int, other: int, size: int, mix_at: int) -> int:
        """Touches no byte past `size`: the last values are blended in a copy."""
        keep, whole = record(mix_at, MIX, 0).keep, size - size % step
        vectors(own, other, whole, keep)
        own_tail, other_tail = stack_bytes(_VECTOR_BYTES), stack_bytes(_VECTOR_BYTES)
        copy(own_tail, own + whole, size - whole)
        copy(other_tail, other + whole, size - whole)
        vectors(own_tail, other_tail, size - whole, keep)
        copy(own + whole, own_tail, size - whole)
        return 0

    return entry(blend)
