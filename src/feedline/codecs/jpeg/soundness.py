"""The check that a block's coefficients are those of a real image, so that no IDCT overflows."""

from typing import Any

from numba import float32, int16, uint16

from feedline.codecs.jpeg.frame import component
from feedline.codecs.jpeg.idct import MOST_NORM
from feedline.codecs.jpeg.vector_ops import lane_sum, magnitude
from feedline.jit.kernel import inlined
from feedline.jit.memory import Record, address, load, store
from feedline.jit.vector import Vec, clamp, convert, minimum, pair_products, splat, view

LIMIT_BYTES = 4 * 256
Block, _Magnitudes, _Floats = Vec(int16, 64), Vec(uint16, 64), Vec(float32, 64)


@inlined
def set_limits(frame: Record, limits: int) -> None:
    """For each component, its quantisers and then the least coefficients that are too large."""
    for c in range(frame.components):
        quant = clamp(load(address(component(frame, c).quant), Block), 1, MOST_NORM + 1)
        store(limits + 256 * c, quant)
        most = splat(MOST_NORM, _Floats) / convert(quant, _Floats)
        store(limits + 256 * c + 128, convert(most, Block) + 1)


@inlined
def is_sound(block: Any, limits: int, c: int) -> bool:
    """Whether a block's dequantised coefficients have a norm of at most `MOST_NORM`."""
    capped = minimum(view(magnitude(block), _Magnitudes), load(limits + 256 * c + 128, _Magnitudes))
    value = view(capped, Block) * load(limits + 256 * c, Block)
    return lane_sum(pair_products(value, value)) <= MOST_NORM * MOST_NORM
