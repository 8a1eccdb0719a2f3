"""Refuses the TIFFs of which Pillow would give only a part."""

import re
from contextlib import suppress
from typing import Any

from PIL.ExifTags import Base as Tag

from feedline.codecs.pillow_open import identify
from feedline.errors import BadSample

_RGB = 2  # as PhotometricInterpretation
_NOT_ALPHA = 0  # in ExtraSamples
_OVERVIEW_OR_TRANSPARENCY = 0b101  # in NewSubfileType
_IMAGE_DEPTH = 32997  # the tag for the slices of a volume that is stored as one page
_PAGES_COMPARED = 8


def refuse_partial(image: Any, data: bytes, channels: int) -> None:
    """`image` is a TIFF that is open on `data`. A fourth band may be dropped, as alpha may."""
    tags = image.tag_v2
    bands, extra = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.ExtraSamples, ())
    in_colour = tags.get(Tag.PhotometricInterpretation) == _RGB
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


def _is_stack(tags: Any) -> bool:
    """ImageJ writes a large stack as one page, and counts its images in the description."""
    counted = re.match(r"ImageJ=.*\nimages=(\d+)", str(tags.get(Tag.ImageDescription)))
    return int(counted[1] if counted else tags.get(_IMAGE_DEPTH, 1)) > 1


def _has_pages_alike(data: bytes) -> bool:
    """Pages of other sizes are thumbnails or the levels of a pyramid."""
    image: Any = identify(data)
    size = image.size
    # Seeking raises past the last page, and nearly anything at a page that Pillow cannot read.
    with suppress(Exception):
        for page in range(1, _PAGES_COMPARED):
            image.seek(page)
            auxiliary = image.tag_v2.get(Tag.NewSubfileType, 0) & _OVERVIEW_OR_TRANSPARENCY
            if image.size == size and not auxiliary:
                return True
    return False
