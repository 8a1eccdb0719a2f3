import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from feedline.codecs import reasons
from tests.support.images import encoded, noise, photo
from tests.support.jpeg import Decoder, NeedsPillow, cropped, random_window, resampled, with_pillow
from tests.support.shared import needs_data, real_files

pytestmark = pytest.mark.simd
both_kinds = pytest.mark.parametrize("progressive", [False, True])


def assert_windows_equal_pillow(data, count=4):
    """On the first pass, and then through the index."""
    want, rng = with_pillow(data), np.random.default_rng(len(data))
    height, width, _ = want.shape
    windows = [(0, 0, width, height), *(random_window(rng, width, height) for _ in range(count))]
    first, later = Decoder(guard=True), Decoder(indexed=True, guard=True)
    later.decode(data, (0, 0, 1, 1))
    for window in windows:
        for decoder in (first, later):
            assert_array_equal(decoder.decode(data, window), cropped(want, window), str(window))


@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_every_small_size(subsampling):
    decoder = Decoder()
    for width in range(1, 41):
        for height in range(1, 41):
            options = {"subsampling": subsampling, "progressive": (width + 2 * height) % 5 == 0}
            data = encoded(noise(height, width, seed=width), **options)
            assert_array_equal(decoder.decode(data), with_pillow(data), f"{width}x{height}")
            if subsampling == 1:
                data = resampled(data, 0x12, height, width)
                assert_array_equal(decoder.decode(data), with_pillow(data), f"{height}x{width}")


@both_kinds
@pytest.mark.parametrize("restart", [0, 1, 7, 200])
@pytest.mark.parametrize("quality", [1, 30, 75, 96])
@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_windows(subsampling, quality, restart, progressive):
    options = {"subsampling": subsampling, "quality": quality, "restart_marker_blocks": restart}
    pixels = photo(139, 611)
    assert_windows_equal_pillow(
        encoded(pixels, optimize=quality > 50, progressive=progressive, **options)
    )


@both_kinds
@pytest.mark.parametrize(
    ("subsampling", "factors", "width", "height"),
    [(1, 0x12, 96, 640), (2, 0x41, 1280, 48), (2, 0x14, 48, 1280), (2, 0x22, 96, 640)],
)
def test_other_samplings(subsampling, factors, width, height, progressive):
    data = encoded(photo(96, 640), subsampling=subsampling, progressive=progressive, quality=90)
    assert_windows_equal_pillow(resampled(data, factors, width, height))


@both_kinds
@pytest.mark.parametrize("subsampling", [0, 2])
def test_windows_of_several_bands(subsampling, progressive):
    data = encoded(photo(1900, 90), subsampling=subsampling, progressive=progressive)
    assert_windows_equal_pillow(data, count=12)


@both_kinds
def test_flat_and_busy_parts(progressive):
    pixels = np.full((1400, 700), 200, np.uint8)
    pixels[500:520], pixels[1300:, :100] = noise(20, 700, 0), noise(100, 100, 0)
    assert_windows_equal_pillow(encoded(pixels, quality=100, progressive=progressive))


@pytest.mark.parametrize("quality", [5, 100])
def test_black_and_white_noise_is_in_range(quality):
    assert_windows_equal_pillow(
        encoded((noise(150, 150) >> 7) * 255, quality=quality, subsampling=0)
    )


def test_components_that_share_their_tables():
    """Readers that start at a guess cannot tell such components apart."""
    assert_windows_equal_pillow(encoded(photo(200, 300), keep_rgb=True))


def test_sixteen_bit_quantisers():
    data = encoded(photo(100, 100), qtables=[[2] * 32 + [300] * 32] * 2)
    assert b"\xff\xc1" in data
    assert_windows_equal_pillow(data)


def test_missing_huffman_tables_are_the_standard_ones():
    data = encoded(noise(64, 64), quality=98)
    assert_windows_equal_pillow(data[: data.index(b"\xff\xc4")] + data[data.index(b"\xff\xda") :])


@both_kinds
def test_padding_before_markers_and_after_the_end(progressive):
    data = encoded(photo(100, 150), quality=95, restart_marker_blocks=9, progressive=progressive)
    assert_windows_equal_pillow(
        re.sub(rb"(?=\xff[\xd0-\xd7\xd9-\xdb])", b"\xff\xff", data) + b"more"
    )


def test_spare_bytes_before_restart_markers():
    data = encoded(photo(100, 150), quality=95, restart_marker_blocks=9)
    assert_windows_equal_pillow(re.sub(rb"(?=\xff[\xd0-\xd7\xd9])", b"\xff\0spare", data))


_LEFT_TO_PILLOW = {
    "go-video-001.q50.410.jpeg": reasons.JPEG_SAMPLING,
    "ijg-testimgari.jpg": reasons.JPEG_CODING,
    "suite-baseline-32x32x8_cmyk.jpg": reasons.JPEG_SCANS,
    "suite-baseline-32x32x8_dnl.jpg": reasons.JPEG_BAD_HEADER,
    "suite-baseline-32x32x8_rgb.jpg": reasons.JPEG_SCANS,
    "suite-baseline-32x32x8_ycbcr.jpg": reasons.JPEG_SCANS,
    "suite-baseline-32x32x8_ycbcr_2x2_1x1_1x1.jpg": reasons.JPEG_SCANS,
    "suite-extended-32x32x12_ycbcr_interleaved.jpg": reasons.JPEG_PRECISION,
    "suite-lossless-32x32x8_grayscale.jpg": reasons.JPEG_CODING,
}


@needs_data
@pytest.mark.parametrize(
    "path", real_files("jpeg/*") + real_files("[!j]*/**/*.jpg"), ids=lambda p: p.name
)
def test_real_files(path):
    if path.name in _LEFT_TO_PILLOW:
        with pytest.raises(NeedsPillow) as refusal:
            Decoder(guard=True).decode(path.read_bytes())
        assert refusal.value.reason == _LEFT_TO_PILLOW[path.name]
    else:
        assert_windows_equal_pillow(path.read_bytes(), count=1)
