import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.images import encoded, noise, photo
from tests.support.jpeg import Decoder, cropped, random_window, with_pillow

pytestmark = pytest.mark.simd


@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_every_small_size_equals_pillow(subsampling):
    decoder = Decoder()
    for width in range(1, 41):
        for height in range(1, 41):
            data = encoded(noise(height, width, seed=width), subsampling=subsampling)
            assert_array_equal(decoder.decode(data), with_pillow(data), f"{width}x{height}")


@pytest.mark.parametrize("restart", [0, 1, 7])
@pytest.mark.parametrize("quality", [1, 30, 75, 96, 100])
@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_windows_equal_pillow(subsampling, quality, restart):
    options = {"subsampling": subsampling, "quality": quality, "restart_marker_blocks": restart}
    data = encoded(photo(203, 611), optimize=50 < quality < 100, **options)
    decoder, want, rng = Decoder(guard=True), with_pillow(data), np.random.default_rng(quality)
    for window in [(0, 0, 611, 203), *(random_window(rng, 611, 203) for _ in range(8))]:
        assert_array_equal(decoder.decode(data, window), cropped(want, window))
