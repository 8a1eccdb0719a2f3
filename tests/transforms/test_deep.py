"""Steps keep the precision of deep files, and treat them as they treat 8-bit ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.diagnostics.pixels import compare
from tests.support.commands import run
from tests.support.deep import deep_photo, png16, tiff
from tests.support.images import encoded, photo
from tests.support.loading import resized, through

UNIT, LEVEL = T.ToDtype("float32", scale=True), 1 / 65535
VALUES = deep_photo(47, 61)
GREY = VALUES[..., :1] // 2 + 16384  # No filter overshoots the range from here.


@pytest.mark.parametrize("filter", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(20, 33), (90, 70), (3, 2)])
def test_resizing_matches_pillows_deep_modes(filter, size):
    made = through(png16(GREY), [T.Resize(size, filter), UNIT])
    smoothing = Image.Resampling[filter.upper()]
    as_floats = resized(Image.fromarray(np.float32(GREY[..., 0] / 65535)), size[::-1], smoothing)
    assert_allclose(made, np.dstack([as_floats] * 3), atol=LEVEL / 4)  # Weights have 22 bits.
    as_integers = resized(Image.fromarray(GREY[..., 0]), size[::-1], smoothing)
    assert_allclose(made[..., 0] * 65535, as_integers, atol=1.5)  # It rounds after each pass.


def test_overshoot_is_clipped_unless_white_is_given():
    edges = png16((GREY & 1) * np.uint16(65535))
    steps = [T.Resize(99, "lanczos"), UNIT]
    free = through(edges, [T.Decode(white=65535), *steps])
    assert free.min() < -0.1 and free.max() > 1.1
    assert_allclose(through(edges, steps), free.clip(0, 1), atol=1e-6)


def test_colour_steps_match_torchvisions_on_floats():
    torch, F = (
        pytest.importorskip("torch"),
        pytest.importorskip("torchvision.transforms.functional"),
    )
    image = torch.from_numpy(np.float32(VALUES / 65535)).permute(2, 0, 1)
    for step, wanted in [
        (T.ColorJitter(brightness=(1.3, 1.3)), F.adjust_brightness(image, 1.3)),
        (T.ColorJitter(contrast=(0.6, 0.6)), F.adjust_contrast(image, 0.6)),
        (T.ColorJitter(saturation=(1.5, 1.5)), F.adjust_saturation(image, 1.5)),
        (T.ColorJitter(hue=(0.2, 0.2)), F.adjust_hue(image, 0.2)),
        (T.Grayscale(3), F.rgb_to_grayscale(image, 3)),
        (T.RandomSolarize(100, p=1), F.solarize(image, 100 / 255)),
        (T.RandomAutocontrast(p=1), F.autocontrast(image)),
        (T.RandomAdjustSharpness(2, p=1), F.adjust_sharpness(image, 2)),
        (T.GaussianBlur(5, 1.2), F.gaussian_blur(image, 5, 1.2)),
    ]:
        made = through(png16(VALUES), [step, UNIT], layout="CHW")
        assert_allclose(made, wanted, atol=LEVEL / 4, err_msg=repr(step))


# The levels by which each may differ on average, since uint8 is rounded after every operation.
CHAINS = {
    "crop": ([T.RandomResizedCrop(24, interpolation="bicubic"), T.RandomHorizontalFlip()], 0.4),
    "fills": ([T.Pad(5, fill=(200, 9, 90)), T.RandomRotation(40, "bilinear", fill=77)], 0.6),
    "fill after colour": ([T.RandomInvert(1), T.RandomAffine(30, fill=200), T.Pad(2, 50)], 0.01),
    "erasing": ([T.RandomErasing(1, value=130), T.RandomChannelPermutation()], 0.01),
    "blur": ([T.PillowBlur(), T.RandomSolarize(256)], 0.6),
    "policy": ([T.Resize(30), T.TrivialAugmentWide(interpolation="bicubic")], 3),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_deep_copy_of_an_8_bit_file_gives_the_same_picture(name):
    (steps, levels), pixels = CHAINS[name], photo(47, 61)
    steps = [*steps, T.Normalize([0.5], [1 / 255])]
    shallow, deep = (
        next(iter(fl.Loader(fl.open([data] * 12), steps, 12, seed=3)))["image"]
        for data in (encoded(pixels, "PNG"), png16(pixels * np.uint16(257)))
    )
    assert abs(deep - shallow).mean((1, 2, 3)).max() < levels


@pytest.mark.parametrize("step", [T.RandomEqualize(1), T.RandomPosterize(5, 1), lambda x: 255 - x])
def test_steps_that_need_8_bits_get_the_high_byte(step):
    wanted = through(np.uint8(VALUES >> 8), [step, UNIT])
    assert_array_equal(through(png16(VALUES), [step, UNIT]), wanted)


def test_a_function_after_floats_gets_every_bit():
    made = through(png16(VALUES), [UNIT, lambda x: 1 - x, T.CenterCrop((47, 59))])
    assert_allclose(made, 1 - VALUES[:, 1:60] / 65535, atol=LEVEL / 4)


def test_a_view_that_stays_uint8_is_uint8():
    (batch,) = fl.Loader(fl.open([png16(VALUES)]), T.Views([UNIT], []), 1, layout="HWC")
    assert_allclose(batch["image"][0][0], VALUES / 65535, atol=LEVEL / 4)
    assert_array_equal(batch["image"][1][0], np.uint8(VALUES >> 8), strict=True)


MIXED = [png16(VALUES), encoded(photo(50, 60)), tiff(GREY), encoded(photo(40, 70), "PNG")]


def test_8_bit_files_are_unchanged_beside_deep_ones():
    steps = [T.RandomResizedCrop(24), T.ColorJitter(0.3, 0.3), UNIT]
    deep, shallow = (
        next(iter(fl.Loader(fl.open(MIXED), [T.Decode(deep=keeps), *steps], 4)))["image"]
        for keeps in (True, False)
    )
    assert_array_equal(deep[1::2], shallow[1::2])
    assert len(np.unique(deep[2, 0])) > 500 > len(np.unique(shallow[2, 0]))


@pytest.mark.parametrize("leading", [[], [T.Resize(33, "bicubic"), T.Grayscale(3)]])
def test_the_pixel_cache_changes_no_value(leading):
    steps = [*leading, T.RandomCrop(24), T.RandomRotation(20, fill=99), UNIT]
    plain, cached = (
        [batch["image"].copy() for batch in fl.Loader(fl.open(MIXED), own, 4, epochs=2)]
        for own in (steps, [T.CachePixels(0.01), *steps])
    )
    assert_array_equal(cached, plain)


def test_the_oracle_compares_deep_files():
    steps = [
        T.RandomResizedCrop(24, interpolation="bicubic"),
        T.ColorJitter(0.4, 0.4, 0.4),
        T.RandomAdjustSharpness(2, 1),
        T.RandomAutocontrast(1),
        T.Pad(2, 40),
        T.Normalize([0.4], [0.2]),
    ]
    found = compare(fl.open(MIXED), steps)
    assert found.passed and found.exact.images == 4
    steps = [T.ColorJitter(hue=0.4), T.RandomSolarize(99, 1), T.Grayscale(), UNIT]
    found = compare(fl.open(MIXED[::2]), steps)
    assert found.approximate.images == 2 and found.approximate.mean < 0.01


def test_stats_count_every_bit(tmp_path):
    dark, shallow = VALUES >> 8, photo(47, 61)  # The high bytes of the first are all 0.
    (tmp_path / "dark.png").write_bytes(png16(dark))
    (tmp_path / "dark2.tif").write_bytes(tiff(dark))
    (tmp_path / "shallow.png").write_bytes(encoded(shallow, "PNG"))
    found = run("stats", tmp_path, "--json").json
    pixels = np.concatenate([dark / 65535, dark / 65535, shallow / 255])
    assert_allclose(found["mean"], pixels.mean((0, 1)), atol=1e-6)
    assert_allclose(found["std"], pixels.std((0, 1)), atol=1e-6)
