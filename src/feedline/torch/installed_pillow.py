"""Finds out how the installed Pillow resizes and blends. Both routes follow it."""

from functools import cache

import numpy as np
from PIL import Image

from feedline.transforms.given import PillowRules

_WIDTH, _HEIGHT = 21, 40
# Sizes on either side of Pillow 13's rule, and whether it resizes to them height first.
_SIZES = {(11, 20): False, (11, 19): True, (30, 39): True, (30, 41): False, (5, 30): False}


@cache
def pillow_rules() -> PillowRules | None:
    """The rules that it follows, or None if they are not those of any version that we know."""
    noise = np.random.default_rng(0).integers(0, 256, (_HEIGHT, _WIDTH, 3), np.uint8)
    image = Image.fromarray(noise)
    orders = {size: _goes_height_first(image, size) for size in _SIZES}
    blended = np.asarray(Image.blend(Image.new("RGB", image.size), image, 0.25))
    rounds = np.array_equal(blended, np.floor(noise / 4 + 0.5))
    if orders not in (_SIZES, dict.fromkeys(_SIZES, False)):
        return None
    if not rounds and not np.array_equal(blended, noise // 4):
        return None
    return PillowRules(
        may_resize_height_first=orders == _SIZES, rounds_blends=rounds, exact_hue=True
    )


def _goes_height_first(image: Image.Image, size: tuple[int, int]) -> bool | None:
    """None if neither order of the two passes gives Pillow's result."""
    whole = image.resize(size)
    if whole == image.resize((size[0], image.height)).resize(size):
        return False
    return True if whole == image.resize((image.width, size[1])).resize(size) else None
