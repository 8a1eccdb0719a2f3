import io
import struct
import subprocess
import warnings
import zlib

import numpy as np
import PIL
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageFile

from feedline.codecs.pillow import decode_image, decode_mask
from feedline.errors import BadSample
from tests.support.images import encoded, noise, photo

KINDS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "JPEG2000", "PPM", "TGA"]
HAS_AVIF = ".avif" in Image.registered_extensions()
KINDS += ["AVIF"] * HAS_AVIF
PHOTO = photo(61, 83)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB"), (4, "RGBA")])
def test_formats_equal_pillow(kind, channels, mode):
    for pixels in (PHOTO, PHOTO[..., 0]):
        data = encoded(pixels, kind)
        got, orientation = decode_image(memoryview(data), channels)
        assert_array_equal(got, np.atleast_3d(Image.open(io.BytesIO(data)).convert(mode)))
        assert (got.dtype, orientation) == (np.uint8, 1)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_reported_and_not_applied(kind, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    data = encoded(PHOTO, kind, exif=exif)
    got, reported = decode_image(data)
    assert reported == orientation
    assert_array_equal(got, decode_image(encoded(PHOTO, kind))[0])
    assert_array_equal(decode_mask(data), got)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_in_images_and_kept_in_masks(kind):
    deep = noise(9, 14, 2).view(np.uint16)[..., 0]
    data = encoded(deep.astype(np.int32) if kind == "PPM" else deep, kind)
    assert_array_equal(decode_image(data)[0], np.dstack([deep >> 8] * 3))
    assert_array_equal(decode_mask(data), deep.astype(np.int32), strict=True)


def test_floats_of_unknown_scale_are_refused():
    with pytest.raises(BadSample, match="no known scale"):
        decode_image(encoded(PHOTO[..., 0] / np.float32(25), "TIFF"))


def test_masks_are_indices():
    ids = noise(9, 14, 0) % 21
    image = Image.fromarray(ids)
    image.putpalette(noise(1, 21).tobytes())
    assert_array_equal(decode_mask(encoded(image, "PNG")), ids, strict=True)
    assert_array_equal(decode_mask(encoded(ids > 9, "PNG")), np.uint8(ids > 9), strict=True)


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_file_is_an_error(kind, lenient, monkeypatch):
    data = encoded(PHOTO, kind)
    whole = decode_image(data)[0]
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    assert_array_equal(decode_image(data)[0], whole)
    for end in (0, 5, 30, len(data) * 3 // 4):
        with pytest.raises(BadSample):
            decode_image(data[:end])


@pytest.mark.skipif(HAS_AVIF, reason="this Pillow opens AVIF")
def test_avif_names_the_pillow_that_it_needs():
    with pytest.raises(BadSample, match=r"AVIF file, which needs Pillow 11\.3"):
        decode_image(b"\0\0\0\x20ftypavif" + bytes(40))


@pytest.mark.skipif(PIL.__version__.startswith("10."), reason="it has no such check in TIFFs")
def test_pillows_own_pixel_limit_is_named(monkeypatch):
    data = encoded(PHOTO, "TIFF")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(BadSample, match="MAX_IMAGE_PIXELS"):
        decode_image(data)


def test_a_huge_image_is_refused_from_its_header():
    data = bytearray(encoded(PHOTO, "PNG"))
    data[16:24] = struct.pack(">II", 20000, 20000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(BadSample, match="20000x20000"):
        decode_image(data)


def test_postscript_starts_no_program(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: pytest.fail("a program was started"))
    with pytest.raises(BadSample, match="not a raster image"):
        decode_image(encoded(PHOTO, "EPS"))


def test_pillow_is_quiet_only_while_we_decode(monkeypatch):
    data = encoded(PHOTO, "TIFF")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 61 * 83 - 1)  # so that it warns
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        decode_image(data)
        assert not caught
        Image.open(io.BytesIO(data)).convert("RGB")
        assert caught


def test_draft_decodes_at_a_smaller_scale():
    data = encoded(PHOTO)
    want = Image.open(io.BytesIO(data))
    want.draft(None, (20, 15))
    assert_array_equal(decode_image(data, draft=(20, 15))[0], want)
