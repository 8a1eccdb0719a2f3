"""Every file that our own decoders leave alone, through Pillow."""

from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image, ImageFile

from feedline.codecs import tiff
from feedline.codecs.pillow_open import load_whole, opened
from feedline.codecs.pixels import PILLOW_MODES
from feedline.codecs.png.for_pillow import may_have_orientation
from feedline.errors import BadSample
from feedline.formats.mask_ids import stored_ids

# It is given the number of pixels before they are decoded, and may wait until there is memory.
MakeRoom = Callable[[int], None]


def decode_image(
    data: bytes | memoryview,
    channels: int = 3,
    draft: tuple[int, int] = (0, 0),
    as_pillow: bool = False,
    partial_tiff: bool = False,
    make_room: MakeRoom = lambda pixels: None,
) -> tuple[np.ndarray, int]:
    """uint8 [H, W, channels] as stored, with any strides, and the EXIF orientation, 1 to 8.

    `draft` is the width and height to ask of Pillow's `draft`. `as_pillow` gives just what
    `convert` does, though it clips deep grey and turns a TIFF. `partial_tiff` drops the pages
    and bands for which a TIFF is otherwise refused. Raises `BadSample`.
    """
    with opened(bytes(data)) as image:
        if all(draft):
            image.draft(None, draft)
        if image.format == "TIFF" and not (partial_tiff or as_pillow):
            tiff.refuse_partial(image, bytes(data), channels)
        make_room(image.width * image.height)
        applied = _applied_by_loading(image)
        load_whole(image)
        if as_pillow:
            return np.atleast_3d(np.asarray(image.convert(PILLOW_MODES[channels]))), 1
        pixels = _as_stored(_channels(image, channels), applied)
        return pixels, applied if applied != 1 else _orientation(image)


def decode_mask(
    data: bytes | memoryview, partial_tiff: bool = False, make_room: MakeRoom = lambda pixels: None
) -> np.ndarray:
    """Ids as stored: [H, W] uint8 or int32, or [H, W, 3] uint8 for a mask in colour."""
    with opened(bytes(data)) as image:
        if image.format == "TIFF" and not partial_tiff:
            tiff.refuse_partial(image, bytes(data), 3)
        make_room(image.width * image.height)
        applied = _applied_by_loading(image)
        return _as_stored(stored_ids(image, load_whole), applied)


def size_and_orientation(data: bytes) -> tuple[tuple[int, int], int]:
    """The stored width and height, and the EXIF orientation."""
    with opened(data) as image:
        if image.format == "PNG" and not may_have_orientation(data):
            return image.size, 1  # Pillow would decode it all to look for one after the pixels
        turned = _applied_by_loading(image) > 4
        return (image.height, image.width) if turned else image.size, _orientation(image)


def _applied_by_loading(image: ImageFile.ImageFile) -> int:
    """Pillow turns a TIFF upright as it loads it, and gives its size as it will then be."""
    return _orientation(image) if image.format == "TIFF" else 1


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # damaged notes do not spoil the pixels
        return 1
    return int(value) if value in range(1, 9) else 1


def _as_stored(upright: np.ndarray, orientation: int) -> np.ndarray:
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    mirrored = upright[::down, ::across]
    return mirrored.swapaxes(0, 1) if orientation > 4 else mirrored


def _channels(image: Image.Image, channels: int) -> np.ndarray:
    if image.mode[0] in "IF":
        image = _eight_bits(image)
    if image.mode == "L" and channels < 4:
        return np.broadcast_to(np.asarray(image)[..., None], (image.height, image.width, channels))
    if image.mode == "LAB":  # which Pillow converts to nothing else
        image = image.convert("RGB")
    if image.mode != PILLOW_MODES[channels]:
        image = image.convert(PILLOW_MODES[channels])
    return np.atleast_3d(np.asarray(image))


def _eight_bits(image: Image.Image) -> Image.Image:
    """Deep grey by its high byte, as Pillow reads deep colour. Its `convert` would clip."""
    values = np.asarray(image)
    if image.format == "TIFF":
        bits = image.tag_v2[ExifTags.Base.BitsPerSample][0]  # type: ignore[attr-defined]
    else:
        bits = 16 if values.itemsize == 2 or image.format == "PPM" else 32
    if image.mode == "F" or bits > 16:
        low, high = values.min(), values.max()
        if not 0 <= low <= high <= 255 or (image.mode == "F" and 0 < high <= 1):
            raise BadSample(
                f"its 32-bit values, {low:g} to {high:g}, have no known scale; "
                "save it with 8 or 16 bits"
            )
        return image.convert("L")
    signed = image.format == "TIFF" and image.mode == "I"
    grey = Image.fromarray(((values >> bits - 8) + 128 * signed).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey
