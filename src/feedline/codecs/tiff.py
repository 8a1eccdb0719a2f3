"""Reads, through tifffile, the deep TIFFs that Pillow cannot: colour in floats, for example."""

import io
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

from feedline.codecs.pixels import MAX_PIXELS
from feedline.errors import BadSample

_GREY, _RGB = 1, 2  # as PhotometricInterpretation
_ORIENTATION = 274
_INSTALL = "pip install 'feedline[tiff]'"


def read_deep_tiff(
    data: bytes, refusal: str, partial: bool, make_room: Callable[[int], None]
) -> tuple[np.ndarray, int]:
    """The first page as [H, W, C], and its orientation. `partial` lets later pages be dropped.

    `refusal` says why Pillow does not read the file, and is the error if this cannot either.
    """
    if find_spec("tifffile") is None:
        raise BadSample(f"{refusal} (TIFFs of float colour, 64 bits or planes need {_INSTALL})")
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            page = file.pages.first
            is_deep = page.dtype is not None and page.dtype.kind in "iuf" and page.bitspersample > 8
            if not is_deep or page.photometric not in (_GREY, _RGB):
                raise BadSample(refusal)
            planes, slices, height, width, bands = page.shaped
            if planes * bands > 4 or not 0 < slices * height * width <= MAX_PIXELS:
                raise BadSample(
                    f"it is a TIFF of {width}x{height} with {planes * bands} bands, over the limit "
                    f"of 4 bands or {MAX_PIXELS:,} pixels"
                )
            if not partial and file.series[0].size > page.size // slices:
                raise BadSample(
                    "it is a TIFF with several pages of one size (save each as a file, or pass "
                    "Decode(partial_tiffs=True) to take the first)"
                )
            make_room(slices * height * width)
            values = page.asarray(maxworkers=1).reshape(page.shaped)[:, 0]
            orientation = page.tags.valueof(_ORIENTATION, 1)
    except (BadSample, MemoryError):
        raise
    except Exception as error:  # tifffile and its codecs raise many kinds on damaged files
        remedy = f" ({_INSTALL})" if "imagecodecs" in str(error) else ""
        raise BadSample(f"{refusal}; nor can tifffile read it: {error}{remedy}") from error
    interleaved = values[0] if planes == 1 else np.moveaxis(values[..., 0], 0, 2)
    return interleaved, int(orientation) if orientation in range(1, 9) else 1
