"""Decodes, through Pillow, every file that our own decoders do not take."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from PIL import ExifTags, Image, ImageFile

from feedline.codecs import tiff
from feedline.codecs.deep import Stored, as_floats, high_bytes
from feedline.codecs.pillow_open import Unsupported, identify, load_whole, opened
from feedline.codecs.pixels import MAX_PIXELS, PILLOW_MODES, Colour
from feedline.codecs.png.for_pillow import may_have_orientation
from feedline.errors import BadSample
from feedline.formats.deep_values import (
    NPY_SIGNATURE,
    TIFF_SIGNATURES,
    deep_colour,
    deep_netpbm,
    first_tile,
    has_deep_colour,
    has_deep_planes,
    npy_values,
    plain_float_tiff,
)
from feedline.formats.mask_ids import stored_ids

if TYPE_CHECKING:
    from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

# Values of TIFF tags.
_RGB = 2  # as PhotometricInterpretation
_UNSIGNED = 1  # as SampleFormat
_NOT_ALPHA = 0  # in ExtraSamples
_OVERVIEW_OR_TRANSPARENCY = 0b101  # in NewSubfileType

_IMAGE_DEPTH = 32997  # the tag for the slices of a volume that is stored as one page
_PAGES_COMPARED = 8
_DEEP_ROOM = 4  # A deep pixel takes the memory of this many others while it is decoded.

# Called with the number of pixels before they are decoded. It may wait until there is memory.
MakeRoom = Callable[[int], None]


def decode_image(
    data: bytes | memoryview,
    channels: int = 3,
    draft: tuple[int, int] = (0, 0),
    as_pillow: bool = False,
    partial_tiff: bool = False,
    make_room: MakeRoom = lambda pixels: None,
    background: Colour | None = None,
    deep: bool = False,
    white: float | None = None,
) -> tuple[np.ndarray, int]:
    """Gives [H, W, channels] as stored, with any strides, and the EXIF orientation.

    The pixels are uint8, but with `deep`, a deep file gives float32 from 0 to 255. The orientation
    is 1 to 8. `draft` is the width and height to ask of Pillow's `draft`. `as_pillow` gives exactly
    what `convert` gives, even though that clips deep grey and turns a TIFF upright. `partial_tiff`
    drops the pages and bands for which a TIFF is otherwise refused. `background` and `white` are as
    in `Decode`. Raises `BadSample`.
    """
    data = bytes(data)
    if as_pillow:
        with opened(data) as image:
            _prepare(image, draft, make_room)
            load_whole(image)
            return np.atleast_3d(np.asarray(image.convert(PILLOW_MODES[channels]))), 1

    def read(image: ImageFile.ImageFile) -> Stored | np.ndarray:
        _prepare(image, draft, make_room)
        if stored := _deep_values(image, data, make_room, deep):
            return stored
        load_whole(image)
        return _channels(image, channels, background)

    found, orientation = _read(data, read, None if partial_tiff else channels, make_room)
    if isinstance(found, Stored):
        floats = as_floats(found, channels, background, white)
        return floats if deep else high_bytes(floats), orientation
    return found, orientation


def decode_values(
    data: bytes, partial_tiff: bool = False, make_room: MakeRoom = lambda pixels: None
) -> tuple[np.ndarray, int]:
    """The stored numbers of an image or a .npy file as [H, W, C], and the EXIF orientation."""
    if data.startswith(NPY_SIGNATURE):
        return npy_values(data, MAX_PIXELS), 1

    def read(image: ImageFile.ImageFile) -> Stored | np.ndarray:
        make_room(image.width * image.height)
        stored = _deep_values(image, data, make_room, True)
        if stored is None:
            return np.atleast_3d(stored_ids(image, load_whole))
        return stored.values[..., : 3 if stored.values.shape[2] > 2 else 1]  # without alpha

    found, orientation = _read(data, read, None if partial_tiff else 4, make_room)
    return found.values if isinstance(found, Stored) else found, orientation


def _read(
    data: bytes,
    read: Callable[[ImageFile.ImageFile], Stored | np.ndarray],
    whole_at: int | None,
    make_room: MakeRoom,
) -> tuple[Stored | np.ndarray, int]:
    """What `read` makes of the open file, as stored, and the orientation.

    A TIFF is refused if it would lose pages, or bands at `whole_at` channels, unless that is None.
    One that Pillow cannot read goes to tifffile.
    """
    try:
        with opened(data) as image:
            if _is_tiff(image) and whole_at:
                _refuse_partial(image, data, whole_at)
            applied, found = _applied_by_loading(image), read(image)
            if isinstance(found, Stored):
                found = found._replace(values=_as_stored(found.values, applied))
            else:
                found = _as_stored(found, applied)
            return found, applied if applied != 1 else _orientation(image)
    except Unsupported as refusal:
        if not data.startswith(TIFF_SIGNATURES):
            raise
        values, orientation = tiff.read_deep_tiff(
            data, str(refusal), not whole_at, lambda pixels: make_room(_DEEP_ROOM * pixels)
        )
        return Stored(values), orientation


def _prepare(image: ImageFile.ImageFile, draft: tuple[int, int], make_room: MakeRoom) -> None:
    if all(draft):
        image.draft(None, draft)
    make_room(image.width * image.height)


def _deep_values(
    image: ImageFile.ImageFile, data: bytes, make_room: MakeRoom, with_16_bits: bool
) -> Stored | None:
    """The values of a deep file. One of 16 bits is left unread unless `with_16_bits` is set."""
    if has_deep_planes(image) and (with_16_bits or first_tile(image).codec_name == "raw"):
        raise Unsupported("it has deep colour in separate planes")
    is_grey = image.mode[0] in "IF"
    if not (with_16_bits or (is_grey and _bits(image) > 16)):
        return None
    if netpbm := deep_netpbm(image, data):
        return Stored(*netpbm)
    if not (is_grey or has_deep_colour(image)):
        return None
    make_room(_DEEP_ROOM * image.width * image.height)
    if (plain := plain_float_tiff(image, data)) is not None:
        return Stored(plain)
    if not is_grey:
        return Stored(deep_colour(image, load_whole), None, image.info.get("transparency"))
    load_whole(image)
    values, bits = np.atleast_3d(np.asarray(image)), _bits(image)
    if bits > 16:
        is_unsigned = image.mode == "I" and _is_tiff(image) and _sample_format(image) == _UNSIGNED
        return Stored(values.view(np.uint32) if is_unsigned else values)
    if _is_signed(image):
        return Stored(values.astype(np.int16))
    return Stored(values.astype(np.uint16, copy=False), 2**bits - 1, image.info.get("transparency"))


def _bits(grey: Image.Image) -> int:
    """How many bits the file of an image in one of Pillow's modes I and F has for a value."""
    if grey.mode == "F":
        return 32
    if _is_tiff(grey):
        return grey.tag_v2[ExifTags.Base.BitsPerSample][0]
    return 16 if grey.mode != "I" or grey.format == "PPM" else 32


def _sample_format(image: "TiffImageFile") -> int:
    return image.tag_v2.get(ExifTags.Base.SampleFormat, (_UNSIGNED,))[0]


def _is_signed(grey: Image.Image) -> bool:
    """Takes grey of up to 16 bits."""
    return _is_tiff(grey) and grey.mode == "I"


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
    try:
        with opened(data) as image:
            if image.format == "PNG" and not may_have_orientation(data):
                return image.size, 1  # Pillow would decode it all to look for one after the pixels
            turned = _applied_by_loading(image) > 4
            return (image.height, image.width) if turned else image.size, _orientation(image)
    except Unsupported:
        values, orientation = decode_values(data, partial_tiff=True)
        return (values.shape[1], values.shape[0]), orientation


def is_deep_grey(data: bytes) -> bool:
    """Whether the file has one channel of more than 8 bits. Raises `BadSample`."""
    try:
        with opened(data) as image:
            return image.mode[0] in "IF"
    except Unsupported:
        return decode_values(data, partial_tiff=True)[0].shape[2] == 1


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


def on_background(image: Image.Image, background: Colour | None) -> Image.Image:
    """Lays the image on a colour, if it is transparent and there is one."""
    if background is None or not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))


def _channels(image: Image.Image, channels: int, background: Colour | None) -> np.ndarray:
    if image.mode[0] in "IF":
        image = _eight_bits(image)
    image = on_background(image, background)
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
    high = (values >> _bits(image) - 8) + 128 * _is_signed(image)
    grey = Image.fromarray(high.astype(np.uint8))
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
