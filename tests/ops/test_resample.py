import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import feedline as fl
from feedline import transforms as T
from feedline.transforms.arguments import FILTERS
from tests.support.images import encoded, noise, photo
from tests.support.loading import opened, resized, through

pytestmark = pytest.mark.simd

SIZES = [1, 2, 3, 7, 15, 16, 17, 31, 32, 33, 64, 97, 224, 333]


@pytest.mark.parametrize("filter", FILTERS)
def test_resize_equals_pillow(filter):
    for seed, (h, w, new_h, new_w) in enumerate(np.random.default_rng(0).choice(SIZES, (60, 4))):
        source = noise(h, w, seed=seed)
        want = resized(Image.fromarray(source), (new_w, new_h), FILTERS[filter])
        assert_array_equal(through(source, [T.Resize((new_h, new_w), filter)]), want)


@pytest.mark.parametrize("filter", ["bilinear", "lanczos", "nearest"])
def test_shrinking_a_thousandfold(filter):
    source = noise(9, 5000)
    want = resized(Image.fromarray(source), (4, 3), FILTERS[filter])
    assert_array_equal(through(source, [T.Resize((3, 4), filter)]), want)


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_resizes_like_pillow(channels):
    data = encoded(photo(70, 90)[:, :, 0])
    want = np.asarray(resized(opened(data), (41, 50)))[:, :, :channels]
    assert_array_equal(through(data, [T.Decode(channels=channels), T.Resize((50, 41))]), want)


@pytest.mark.parametrize("filter", ["nearest", "bicubic"])
def test_alpha_is_premultiplied_as_in_pillow(filter):
    source = noise(40, 50, 4)
    source[:10, :, 3], source[30:, :, 3] = 0, 255
    image = Image.fromarray(source)
    image = image if filter == "nearest" else image.convert("RGBa")
    want = resized(image, (33, 61), FILTERS[filter]).convert("RGBA")
    assert_array_equal(through(source, [T.Decode(channels=4), T.Resize((61, 33), filter)]), want)


@pytest.mark.parametrize("filter", ["nearest", "bilinear", "bicubic"])
def test_floats_resize_like_pillows_float_mode(filter):
    source = noise(45, 70)
    got = through(source, [T.ToDtype("float32"), T.Resize((60, 37), filter)])
    for c in range(3):
        plane = Image.fromarray(source[:, :, c].astype(np.float32))
        # Our weights have 22 bits and Pillow's float ones 53.
        assert_allclose(got[:, :, c], resized(plane, (37, 60), FILTERS[filter]), atol=1e-3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_upright_before_any_step(orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(photo(53, 78), kind, exif=exif)
    with Image.open(io.BytesIO(data)) as stored:
        upright = ImageOps.exif_transpose(stored)
    assert_array_equal(through(data, []), upright)
    steps = [T.Pad((-3, -9, -12, -1)), T.Resize((30, 40))]
    window = upright.crop((3, 9, upright.width - 12, upright.height - 1))
    assert_array_equal(through(data, steps), resized(window, (40, 30)))
    if kind != "TIFF":
        assert_array_equal(through(data, [T.Decode(upright=False)]), opened(data))


def test_enlarging_past_the_pixel_limit_is_refused():
    with pytest.raises(fl.SampleError, match="past the limit"):
        through(noise(1, 3000), [T.Resize(1000)])
