"""Decodes, through Pillow, every file that our own decoders do not take."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from PIL import ExifTags, Image, ImageFile

from feedline.codecs.pillow_open import identify, load_whole, opened
from feedline.codecs.pixels import PILLOW_MODES
from feedline.codecs.png.for_pillow import may_have_orientation
from feedline.errors import BadSample
from feedline.formats.mask_ids import stored_ids

if TYPE_CHECKING:
    from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

# Values of TIFF tags.
_RGB = 2  # as PhotometricInterpretation
_NOT_ALPHA = 0  # in ExtraSamples
_OVERVIEW_OR_TRANSPARENCY = 0b101  # in NewSubfileType

_IMAGE_DEPTH = 32997  # the tag for the slices of a volume that is stored as one page
_PAGES_COMPARED = 8

# Called with the number of pixels before they are decoded. It may wait until there is memory.
MakeRoom = Callable[[int], None]


def decode_image(
    data: bytes | memoryview,
    channels: int = 3,
    draft: tuple[int, int] = (0, 0),
    as_pillow: bool = False,
    partial_tiff: bool = False,
    make_room: MakeRoom = lambda pixels: None,
) -> tuple[np.ndarray, int]:
    """Gives uint8 [H, W, channels] as stored, with any strides, and the EXIF orientation.

    The orientation is 1 to 8. `draft` is the width and height to ask of Pillow's `draft`.
    `as_pillow` gives exactly what `convert` gives, even though that clips deep grey and turns a
    TIFF upright. `partial_tiff` drops the pages and bands for which a TIFF is otherwise refused.
    Raises `BadSample`.
    """
    with opened(bytes(data)) as image:
        if all(draft):
            image.draft(None, draft)
        if _is_tiff(image) and not (partial_tiff or as_pillow):
            _refuse_partial(image, bytes(data), channels)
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
        if _is_tiff(image) and not partial_tiff:
            _refuse_partial(image, bytes(data), 3)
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
    """The orientation that Pillow itself applies.

    It turns a TIFF upright as it loads it, and reports the upright size even before that.
    """
    return _orientation(image) if _is_tiff(image) else 1


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # damaged metadata does not spoil the pixels
        return 1
    return int(value) if value in range(1, 9) else 1


def _as_stored(upright: np.ndarray, orientation: int) -> np.ndarray:
    """Undoes an orientation."""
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
    """Keeps the high byte of deep grey, as Pillow does for deep colour. `convert` would clip."""
    values = np.asarray(image)
    if _is_tiff(image):
        bits = image.tag_v2[ExifTags.Base.BitsPerSample][0]
    else:
        bits = 16 if values.itemsize == 2 or image.format == "PPM" else 32
    if image.mode == "F" or bits > 16:
        low = values.min()
        high = values.max()
        if not 0 <= low <= high <= 255 or (image.mode == "F" and 0 < high <= 1):
            raise BadSample(
                f"its 32-bit values, {low:g} to {high:g}, have no known scale; "
                "save it with 8 or 16 bits"
            )
        return image.convert("L")
    signed = _is_tiff(image) and image.mode == "I"
    grey = Image.fromarray(((values >> bits - 8) + 128 * signed).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _is_tiff(image: Image.Image) -> TypeGuard["TiffImageFile"]:
    return image.format == "TIFF"


def _refuse_partial(image: "TiffImageFile", data: bytes, channels: int) -> None:
    """Raises `BadSample` if Pillow would drop bands or pages of a TIFF that is open on `data`.

    A fourth band may be dropped, just as alpha may.
    """
    tags = image.tag_v2
    bands = tags.get(ExifTags.Base.SamplesPerPixel, 1)
    extra = tags.get(ExifTags.Base.ExtraSamples, ())
    in_colour = tags.get(ExifTags.Base.PhotometricInterpretation) == _RGB
    if _NOT_ALPHA in extra and not (in_colour and bands == 4 and channels < 4):
        raise BadSample(
            f"it is a TIFF of {bands} bands, and those beyond colour and alpha cannot be loaded "
            "(Decode(partial_tiffs=True) leaves them out)"
        )
    if _is_stack(tags) or (image.is_animated and _has_pages_alike(data)):
        raise BadSample(
            "it is a TIFF with several pages of one size (save each as a file, or pass "
            "Decode(partial_tiffs=True) to take the first)"
        )


def _is_stack(tags: "ImageFileDirectory_v2") -> bool:
    """ImageJ writes a large stack as one page, and counts its images in the description."""
    counted = re.match(r"ImageJ=.*\nimages=(\d+)", str(tags.get(ExifTags.Base.ImageDescription)))
    return int(counted[1] if counted else tags.get(_IMAGE_DEPTH, 1)) > 1


def _has_pages_alike(data: bytes) -> bool:
    """Whether a later page has the same size. Others are thumbnails or levels of a pyramid."""
    image = identify(data)
    assert _is_tiff(image)
    size = image.size
    # Seeking raises past the last page, and nearly anything at a page that Pillow cannot read.
    with suppress(Exception):
        for page in range(1, _PAGES_COMPARED):
            image.seek(page)
            auxiliary = (
                image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _OVERVIEW_OR_TRANSPARENCY
            )
            if image.size == size and not auxiliary:
                return True
    return False
