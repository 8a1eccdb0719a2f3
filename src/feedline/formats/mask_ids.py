"""The values that a mask file stores, where Pillow would scale them for display."""

import io
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import ExifTags, ImageFile

from feedline.errors import BadSample

_SHALLOW_GREY = re.compile(r"L;([24])")
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16([BLN])")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def stored_ids(
    image: ImageFile.ImageFile, load: Callable[[ImageFile.ImageFile], object] = lambda file: None
) -> np.ndarray:
    """[H, W] uint8 or int32, or [H, W, 3] uint8 for a mask in colour.

    `image` is open on bytes in memory and not yet loaded. `load` is called before its pixels are.
    """
    arguments = _decoder_arguments(image.tile[0]) if image.tile else ("",)
    raw_mode = str(arguments[0])
    if len(image.getbands()) > 1 and _has_deep_planes(image):
        raise BadSample("it has 16-bit colour in separate planes; save it as 16-bit grey")
    if _DEEP_COLOUR.fullmatch(raw_mode):
        return _deep_colour_ids(image, raw_mode, load)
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


def _decoder_arguments(tile: ImageFile._Tile) -> tuple[Any, ...]:
    """A tile's arguments, of which the first is Pillow's name for the file's pixel layout."""
    return tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)


def _has_deep_planes(image: ImageFile.ImageFile) -> bool:
    tags = getattr(image, "tag_v2", {}) if image.format == "TIFF" else {}
    in_planes = tags.get(ExifTags.Base.PlanarConfiguration) == 2
    return in_planes and max(tags.get(ExifTags.Base.BitsPerSample, (1,))) > 8


def _unscaled(values: np.ndarray, largest: int) -> np.ndarray:
    """Pillow stretches a Netpbm file's values so that its stated largest fills the type."""
    full = 255 if values.itemsize == 1 else 65535
    if largest > full:
        raise BadSample("it has colour of more than 8 bits; save it as 16-bit grey")
    return np.rint(values * (largest / full)).astype(values.dtype)


def _deep_colour_ids(
    image: Any, raw_mode: str, load: Callable[[ImageFile.ImageFile], object]
) -> np.ndarray:
    """Reads 16-bit colour, of which Pillow keeps only each value's high byte.

    A second decoding, in the other byte order, gets the low bytes.
    """
    image.fp.seek(0)
    again = type(image)(io.BytesIO(image.fp.read()))
    is_grey = raw_mode.startswith("LA")  # whose four bytes can be read as they are
    other_mode = "RGBA" if is_grey else raw_mode[:-1] + _OTHER_BYTE_ORDER[raw_mode[-1]]
    again.tile = [_with_raw_mode(tile, other_mode) for tile in again.tile]
    load(image)
    load(again)
    high = np.asarray(image)[..., :3]
    low = np.asarray(again)
    values = high.astype(np.int32) << 8 | (low[..., 1:2] if is_grey else low[..., :3])
    if (values == values[..., :1]).all():
        return values[..., 0]
    if (high == high[..., :1]).all():
        raise BadSample("its three channels differ, so they are not class ids; save it as grey")
    return high


def _with_raw_mode(tile: ImageFile._Tile, raw_mode: str) -> ImageFile._Tile:
    return tile._replace(args=(raw_mode, *_decoder_arguments(tile)[1:]))
