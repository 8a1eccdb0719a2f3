"""Uncompressed 16-bit TIFFs, which our own kernel decodes."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.codecs.pillow import decode_image
from tests.support.deep import deep_photo, png16, tiff
from tests.support.images import encoded

pytestmark = pytest.mark.simd

FLOATS = T.ToDtype("float32")
GREY = deep_photo(30, 41, 1)


def loaded(data, *steps):
    """The image, and whether Pillow decoded it."""
    loader = fl.Loader(fl.open([data]), [*steps, FLOATS], 1, layout="HWC", seed=1)
    (batch,) = loader
    return batch["image"][0], bool(loader.stats.decoded_by_pillow)


@pytest.mark.parametrize("stored", [1, 3])
@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("rowsperstrip", [1, 7, 100])
def test_a_window_has_the_stored_values(stored, byteorder, rowsperstrip):
    values = deep_photo(30, 41, stored)
    data = tiff(values, byteorder=byteorder, rowsperstrip=rowsperstrip)
    image, by_pillow = loaded(data, T.Decode(channels=stored), T.CenterCrop((10, 19)))
    assert not by_pillow
    assert_allclose(image, values[10:20, 11:30] / 257, rtol=1e-6)
    for decode in T.Decode(channels=1), T.Decode(channels=4), T.Decode(white=4095):
        steps = decode, T.RandomResizedCrop(20)
        assert_array_equal(loaded(data, *steps)[0], loaded(png16(values), *steps)[0])


def test_pillows_own_files_are_taken():
    image, by_pillow = loaded(encoded(Image.fromarray(GREY[..., 0]), "TIFF"))
    assert not by_pillow
    assert_allclose(image, GREY.repeat(3, 2) / 257, rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [{"compression": "zlib"}, {"tile": (16, 16)}, {"extratags": [(274, "H", 1, 3)]}],
    ids=repr,
)
def test_other_layouts_go_to_pillow(options):
    image, by_pillow = loaded(tiff(GREY, **options), T.Decode(channels=1, upright=True))
    assert by_pillow
    upright = GREY[::-1, ::-1] if "extratags" in options else GREY
    assert_allclose(image, upright / 257, rtol=1e-6)


def test_an_imagej_stack_on_one_page_is_refused():
    data = tiff(GREY, description="ImageJ=1.54\nimages=9\n", metadata=None)
    with pytest.raises(fl.SampleError, match="several pages"):
        loaded(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stored", [1, 3])
def test_a_damaged_header_gives_the_undamaged_picture_or_pillows(stored):
    rng, whole, files = random.Random(0), tiff(deep_photo(6, 9, stored), rowsperstrip=2), []
    for _ in range(400):
        data = bytearray(whole[: rng.choice([None] * 9 + [rng.randrange(4, len(whole))])])
        data[rng.randrange(min(len(data), 220))] = rng.choice([0, 1, 2, 3, 8, 16, 255])
        files.append(bytes(data))
    steps = [T.Decode(upright=False), FLOATS, T.ListBatch()]
    options = {"on_error": "skip", "max_error_share": 1, "layout": "HWC"}
    (batch,) = fl.Loader(fl.open(files), steps, len(files), **options)
    assert 100 < len(batch["index"]) < len(files)
    undamaged, _ = decode_image(whole, deep=True)
    for index, image in zip(batch["index"], batch["image"], strict=True):
        if not np.array_equal(image, undamaged):
            assert_array_equal(image, decode_image(files[index], deep=True)[0])
