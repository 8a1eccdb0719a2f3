"""Every file that our own decoders leave alone, through Pillow."""

import numpy as np
from PIL import ExifTags, Image, ImageFile

from feedline.codecs.pillow_open import load_whole, opened
from feedline.codecs.pixels import PILLOW_MODES
from feedline.errors import BadSample


def decode_image(
    data: bytes | memoryview,
    channels: int = 3,
    draft: tuple[int, int] = (0, 0),
    as_pillow: bool = False,
) -> tuple[np.ndarray, int]:
    """uint8 [H, W, channels] as stored, with any strides, and the EXIF orientation, 1 to 8.

    `draft` is the width and height to ask of Pillow's `draft`. `as_pillow` gives just what
    `convert` does, though it clips deep grey and turns a TIFF. Raises `BadSample`.
    """
    with opened(bytes(data)) as image:
        if all(draft):
            image.draft(None, draft)
        applied = _load(image)
        if as_pillow:
            return np.atleast_3d(np.asarray(image.convert(PILLOW_MODES[channels]))), 1
        pixels = _as_stored(_channels(image, channels), applied)
        return pixels, applied if applied != 1 else _orientation(image)


def decode_mask(data: bytes | memoryview) -> np.ndarray:
    """Ids as stored: [H, W] uint8 or int32, or [H, W, 3] uint8 for a mask in colour."""
    with opened(bytes(data)) as image:
        applied = _load(image)
        if image.mode in ("LA", "PA"):
            ids = np.asarray(image.getchannel(0))
        elif len(image.getbands()) > 1:
            ids = np.asarray(image.convert("RGB"))
        else:
            values = np.asarray(image)
            ids = values.astype(np.uint8 if values.itemsize == 1 else np.int32, copy=False)
            if image.mode == "F" and not np.array_equal(ids, values):
                raise BadSample("the mask holds fractions, not class ids")
        return _as_stored(ids, applied)


def _load(image: ImageFile.ImageFile) -> int:
    """Returns the orientation that loading has applied, as it does to a TIFF."""
    applied = _orientation(image) if image.format == "TIFF" else 1
    load_whole(image)
    return applied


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
