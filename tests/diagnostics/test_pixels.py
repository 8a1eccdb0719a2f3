import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.diagnostics.pixels import compare
from tests.support.commands import run
from tests.support.images import encoded, noise, photo, write_photos


@pytest.fixture(scope="module")
def files():
    exif = Image.Exif()
    exif[274] = 7
    return [encoded(photo(80 + i, 120 - i, i), exif=exif if i % 2 else b"") for i in range(24)]


GEOMETRY = [
    T.RandomCrop(100, 15, padding_mode="reflect"),
    T.RandomVerticalFlip(),
    T.RandomResizedCrop(40, interpolation="bicubic"),
    T.Pad(3, fill=9),
    T.RandomRotation(30, fill=70),
]
COLOUR = [T.ColorJitter(0.5, 0.5, 0.5), T.RandomGrayscale(0.3), T.PillowBlur(), T.RandAugment()]


@pytest.mark.parametrize("steps", [fl.recipes.imagenet(False), GEOMETRY, [T.Repeat(2, COLOUR)]])
def test_there_is_no_difference(files, steps):
    found = compare(fl.open(files), steps)
    assert found.passed and found.exact.images >= 24 and found.exact.largest == 0
    assert not found.left_out and not found.not_compared


def test_alpha_is_interpolated_as_pillow_does():
    data = fl.open([encoded(noise(40, 50, 4, seed=i), "PNG") for i in range(4)])
    steps = [T.Decode(channels=4), T.RandomResizedCrop(30)]
    assert compare(data, steps).passed
    assert compare(data, [*steps, T.RandomRotation(30, "bilinear")]).passed


@pytest.mark.parametrize("grey", [T.Grayscale(1), T.Grayscale(3), T.RandomGrayscale(1)], ids=str)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_grey_of_any_channels(grey, channels):
    data = fl.open([encoded(noise(40, 50, 4), "PNG")])
    assert compare(data, [T.Decode(channels=channels), grey]).passed


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
def test_masks_are_padded_as_their_images_are(files, mode):
    masks = [noise(80 + i, 120 - i, 0, seed=i) // 100 for i in range(24)]
    found = compare(fl.open(files, mask=masks), [T.Pad(9, padding_mode=mode, mask_fill=-1)])
    assert found.passed and found.masks == 24


def test_a_step_that_needs_one_that_is_left_out(files):
    steps = [T.LegacyResize(60), T.RandomBrightness(9), T.CenterCrop(50)]
    found = compare(fl.open(files), steps)
    assert found.passed and found.left_out == [*map(repr, steps[:2])]
    with pytest.raises(fl.ConfigError, match="needs floats"):
        compare(fl.open(files), steps[1:])


def test_masks_and_the_draws_that_depend_on_them(files):
    masks = [noise(80 + i, 120 - i, 0, seed=i) // 100 for i in range(24)]
    found = compare(fl.open(files, mask=masks), fl.recipes.segmentation(True, size=64))
    assert (found.masks, found.differing_mask_pixels) == (24, 0)
    assert found.approximate.images == 24 and found.approximate.largest <= 3  # the hue is turned
    assert found.passed


def test_what_pillow_cannot_do_is_named_and_the_rest_compared(files):
    others = [T.GaussianBlur(3), T.Lambda(np.flipud), T.MixUp()]
    deep = encoded(noise(50, 50, 0).astype(np.uint16) * 200, "PNG")
    data = fl.open([*files[:4], deep, b"junk"], label=[0, 1] * 3)
    found = compare(data, [T.Decode(idct="fast"), T.Resize((30, 30)), *others])
    assert found.left_out == ["Decode(idct='fast')", *map(repr, others)]
    assert found.passed and found.exact.images == 5 and list(found.not_compared.values()) == [1]


def test_a_pillow_that_differs_is_reported_in_levels(tmp_path, monkeypatch):
    write_photos(tmp_path, count=3)
    outcome = run("check", tmp_path, "--pixels")
    assert outcome.exit_code == 0 and "in 3 images: 0/255" in outcome.stdout
    resize = Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", lambda *given: resize(*given).point(lambda value: value + 1)
    )
    outcome = run("check", tmp_path, "--pixels", "--json")
    assert outcome.exit_code == 1 and outcome.json["exact"]["largest"] == 2
    assert outcome.json["exact"]["key"].startswith(str(tmp_path))
    assert not compare(fl.open(tmp_path), [T.Resize(20), T.ColorJitter(hue=0.1)]).passed
