"""The numbers that a file of more than 8 bits stores, as [H, W, C] arrays of its own type."""

import io
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import ExifTags, ImageFile

from feedline.errors import BadSample

Load = Callable[[ImageFile.ImageFile], object]  # is called before an image's pixels are read

NPY_SIGNATURE = np.lib.format.MAGIC_PREFIX
TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"

_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16([BLN])")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def first_tile(image: ImageFile.ImageFile) -> ImageFile._Tile:
    """Before Pillow 11, most plugins give their tiles as plain tuples."""
    return ImageFile._Tile(*image.tile[0])


def decoder_arguments(image: ImageFile.ImageFile) -> tuple[Any, ...]:
    """Of an image that is not loaded. The first is Pillow's name for the file's pixel layout."""
    return _arguments_of(image.tile[0]) if image.tile else ("",)


def has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether `deep_colour` can read this image, which is not yet loaded."""
    return bool(_DEEP_COLOUR.fullmatch(str(decoder_arguments(image)[0])))


def has_deep_planes(image: ImageFile.ImageFile) -> bool:
    """Whether it is a TIFF with several deep bands, each stored by itself."""
    tags = getattr(image, "tag_v2", {}) if image.format == "TIFF" else {}
    in_planes = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
    return in_planes and max(tags.get(ExifTags.Base.BitsPerSample, (1,))) > 8


def deep_colour(image: Any, load: Load) -> np.ndarray:
    """Reads 16-bit colour, or grey with alpha, of which Pillow keeps only each value's high byte.

    A second decoding, in the other byte order, gets the low bytes. `image` is open on bytes in
    memory.
    """
    raw_mode = decoder_arguments(image)[0]
    if raw_mode.startswith("LA"):  # whose four bytes can be read as they are
        _set_raw_mode(image, "RGBA")
        load(image)
        return np.asarray(image).view(">u2").astype(np.uint16)
    image.fp.seek(0)
    again = type(image)(io.BytesIO(image.fp.read()))
    _set_raw_mode(again, raw_mode[:-1] + _OTHER_BYTE_ORDER[raw_mode[-1]])
    load(image)
    load(again)
    return np.asarray(image).astype(np.uint16) << 8 | np.asarray(again)


def plain_float_tiff(image: ImageFile.ImageFile, data: bytes) -> np.ndarray | None:
    """A view of `data`, if this is an unturned float TIFF whose raw rows lie one after another."""
    is_float_tiff = image.format == "TIFF" and decoder_arguments(image)[0] == "F;32F"
    if not is_float_tiff or image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        return None
    width, height = image.size
    start, row_bytes, top = first_tile(image).offset, 4 * width, 0
    for codec, extents, offset, arguments in image.tile:
        is_next = extents and extents[:3] == (0, top, width) and offset == start + top * row_bytes
        if not (extents and is_next and codec == "raw" and arguments and arguments[1] == 0):
            return None  # The second argument is a stride, which only a tile past the edge has.
        top = extents[3]
    if top != height or start + height * row_bytes > len(data):
        return None
    return np.ndarray((height, width, 1), "<f4", data, start)


def deep_netpbm(image: ImageFile.ImageFile, data: bytes) -> tuple[np.ndarray, int] | None:
    """The values and the stated largest, if this is a binary Netpbm file of more than 8 bits."""
    if image.format != "PPM" or first_tile(image).codec_name != "ppm":
        return None
    largest, shape = decoder_arguments(image)[-1], (*image.size[::-1], len(image.getbands()))
    if largest <= 255:
        return None
    values = np.frombuffer(data, ">u2", np.prod(shape), first_tile(image).offset)
    return values.reshape(shape).astype(np.uint16), largest


def npy_values(data: bytes, most_pixels: int) -> np.ndarray:
    """Takes [H, W], [H, W, C] or [C, H, W]. The result is a view of `data`, never unpickled."""
    stream, npy = io.BytesIO(data), np.lib.format
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, in_columns, dtype = read_header(stream)
        if dtype.kind not in "biuf":
            raise BadSample(f"it is an array of {dtype}, not of numbers")
        if len(shape) not in (2, 3) or min(shape) < 1:
            raise BadSample(f"its shape is {shape}, not [H, W], [H, W, C] or [C, H, W]")
        values = np.ndarray(shape, dtype, data, stream.tell(), order="F" if in_columns else "C")
    except BadSample:
        raise
    except Exception as error:  # The header is parsed as Python, which raises many kinds.
        raise BadSample(f"it is a damaged or cut .npy file: {error}") from error
    values = np.atleast_3d(values)
    if values.shape[2] > 4 >= values.shape[0]:
        values = values.transpose(1, 2, 0)
    if values.shape[2] > 4 or values.shape[0] * values.shape[1] > most_pixels:
        raise BadSample(f"its shape, {shape}, has over 4 channels or {most_pixels:,} pixels")
    return values


def _arguments_of(tile: ImageFile._Tile) -> tuple[Any, ...]:
    *_, arguments = tile
    return arguments if isinstance(arguments, tuple) and arguments else (arguments,)


def _set_raw_mode(image: ImageFile.ImageFile, raw_mode: str) -> None:
    image.tile = [
        ImageFile._Tile(*tile[:3], (raw_mode, *_arguments_of(tile)[1:])) for tile in image.tile
    ]
