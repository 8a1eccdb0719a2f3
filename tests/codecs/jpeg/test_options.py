import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.support.images import encoded, noise, photo
from tests.support.jpeg import Decoder, cropped, random_window, with_pillow

pytestmark = pytest.mark.simd


def variants(height, width):
    pixels = photo(height, width) // 2 + noise(height, width) // 2
    for subsampling in range(3):
        yield encoded(pixels, subsampling=subsampling, quality=90)
    yield encoded(pixels[..., 0])


def test_fast_idct_equals_tensorflow():
    tf = pytest.importorskip("tensorflow")
    decoder = Decoder()
    harsh = [
        encoded(noise(64, 64) & 128 | 127 * (quality & 1), quality=quality)
        for quality in (20, 99, 100)
    ]
    for data in (*variants(123, 234), *variants(3, 5), *harsh):
        want = tf.io.decode_jpeg(data, channels=3, dct_method="INTEGER_FAST").numpy()
        assert_array_equal(decoder.decode(data, fast_idct=1), want)


@pytest.mark.parametrize("scale", [1, 2, 3, 4, 8, 20])
@pytest.mark.parametrize("size", [(21, 20), (33, 47), (1201, 85), (150, 333)])
def test_draft_equals_pillow(size, scale):
    decoder, rng = Decoder(guard=True), np.random.default_rng(scale)
    draft = size[1] // scale, size[0] // scale
    for data in variants(*size):
        want = with_pillow(data, draft=draft)
        assert_array_equal(decoder.decode(data, draft=draft), want)
        window = random_window(rng, want.shape[1], want.shape[0])
        assert_array_equal(decoder.decode(data, window, draft=draft), cropped(want, window))


@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB"), (4, "RGBA")])
def test_every_colour_space_converts_as_in_pillow(channels, mode):
    decoder, inks = Decoder(guard=True), Image.frombytes("CMYK", (70, 500), noise(500, 70, 4))
    cmyk = encoded(inks)
    adobe = cmyk.index(b"Adobe")
    ycck = cmyk[: adobe + 11] + b"\2" + cmyk[adobe + 12 :]
    unmarked = cmyk.replace(b"Adobe", b"Other")
    for data in (*variants(500, 70), encoded(photo(50, 70), keep_rgb=True), cmyk, ycck, unmarked):
        assert_array_equal(decoder.decode(data, channels=channels), with_pillow(data, mode))


def test_grey_is_not_repeated_in_memory():
    decoder = Decoder()
    decoder.decode(encoded(noise(20, 30, 0)))
    assert decoder.job["pixels"]["c_stride"] == 0
