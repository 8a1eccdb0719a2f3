"""The values that a mask file stores, where Pillow would scale them for display."""

import re

import numpy as np
from PIL import ImageFile

from feedline.errors import BadSample
from feedline.formats.deep_values import (
    Load,
    decoder_arguments,
    deep_colour,
    has_deep_colour,
    has_deep_planes,
)

_SHALLOW_GREY = re.compile(r"L;([24])")


def stored_ids(image: ImageFile.ImageFile, load: Load = lambda file: None) -> np.ndarray:
    """[H, W] uint8 or int32, or [H, W, 3] uint8 for a mask in colour.

    `image` is open on bytes in memory and not yet loaded. `load` is called before its pixels are.
    """
    arguments = decoder_arguments(image)
    raw_mode = str(arguments[0])
    if has_deep_planes(image):
        raise BadSample("it has 16-bit colour in separate planes; save it as 16-bit grey")
    if has_deep_colour(image):
        return _deep_colour_ids(deep_colour(image, load))
    load(image)
    if image.mode in ("LA", "PA"):
        return np.asarray(image.getchannel(0))
    values = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image)
    if shallow := _SHALLOW_GREY.match(raw_mode):
        return values // (255 // (2 ** int(shallow[1]) - 1))
    if image.format == "PPM" and image.mode in ("L", "I", "RGB") and len(arguments) == 2:
        return _unscaled(values, largest=arguments[1])
    ids = values.astype(np.uint8 if values.itemsize == 1 else np.int32, copy=False)
    if image.mode == "F" and not np.array_equal(ids, values):
        raise BadSample("the mask holds fractions, not class ids")
    return ids


def _unscaled(values: np.ndarray, largest: int) -> np.ndarray:
    """Pillow stretches a Netpbm file's values so that its stated largest fills the type."""
    full = 255 if values.itemsize == 1 else 65535
    if largest > full:
        raise BadSample("it has colour of more than 8 bits; save it as 16-bit grey")
    return np.rint(values * (largest / full)).astype(values.dtype)


def _deep_colour_ids(colour: np.ndarray) -> np.ndarray:
    """Equal channels hold ids. Others are taken for a mask in colour, by their high bytes."""
    values = colour[..., : 3 if colour.shape[2] > 2 else 1].astype(np.int32)
    if (values == values[..., :1]).all():
        return values[..., 0]
    high = (values >> 8).astype(np.uint8)
    if (high == high[..., :1]).all():
        raise BadSample("its three channels differ, so they are not class ids; save it as grey")
    return high
