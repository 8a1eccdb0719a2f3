"""The buckets, their pixels, and the numbers that SDXL conditions on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import feedline as fl
from feedline import transforms as T
from tests.support.images import encoded, noise, photo
from tests.support.loading import pipeline_of, resized, through

LANCZOS = Image.Resampling.LANCZOS
SIZES = (97, 131), (150, 60), (40, 170), (64, 64), (20, 23), (200, 301), (99, 130)


def bucket_of(step, width, height):
    plan, _ = pipeline_of(step).draw(0, height, width)
    return None if plan["refused"] else (int(plan["width"]), int(plan["height"]))


# These are (width, height), as sd-scripts' BucketManager gives them.
@pytest.mark.parametrize(
    ("step", "buckets"),
    [
        (T.ResizeToBucket(1024), {(4032, 3024): (1152, 896), (1920, 1080): (1344, 768)}),
        (T.ResizeToBucket(1024), {(2000, 3000): (832, 1216), (4000, 1000): (2048, 512)}),
        (
            T.ResizeToBucket(512),
            {(500, 375): (576, 448), (256, 960): (256, 960), (9, 9): (512, 512)},
        ),
        (T.ResizeToBucket(1024, enlarge=False), {(700, 500): (640, 448), (63, 900): None}),
        (T.ResizeToBucket(1024, enlarge=False), {(4032, 3024): (1088, 832)}),
        (T.ResizeToBucket(buckets=[(64, 128), (96, 96)]), {(30, 20): (128, 64), (10, 21): None}),
    ],
)
def test_the_choice_of_bucket(step, buckets):
    assert {size: bucket_of(step, *size) for size in buckets} == buckets


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("buckets", [True, False])
def test_the_recipe_gives_pillows_pixels_at_the_corner_that_it_reports(train, buckets):
    images = [Image.fromarray(photo(*size, seed=size[0])) for size in SIZES]
    turn = Image.Exif()
    turn[0x0112] = 6
    files = [encoded(image.rotate(90, expand=True), "PNG", exif=turn) for image in images]
    steps = fl.recipes.diffusion(train, 192, buckets, flip=True)
    loader, flips, corners = fl.Loader(fl.open(files), steps, 2, layout="HWC", epochs=3), [], set()
    for batch in loader:
        names = "index", "image", "original_size", "crop_top_left", "size", "matrix"
        for index, pixels, original, corner, size, matrix in zip(
            *map(batch.get, names), strict=True
        ):
            assert tuple(original) == SIZES[index] and tuple(size) == pixels.shape[:2]
            exact = original * max(size / original)
            height, width = (exact + (0.5 if buckets else 1e-9)).astype(int)
            whole = resized(images[index], (width, height), LANCZOS)
            flips.append(matrix[0, 0] < 0)
            (top, left), spare = corner, (height, width) - size
            window = np.asarray(ImageOps.mirror(whole) if flips[-1] else whole)[top:, left:]
            assert_allclose(pixels, window[: size[0], : size[1]] / 127.5 - 1, atol=1e-6)
            assert train or (abs(corner - spare / 2) <= 0.5).all()
            corners.add((index, top, left))
    assert any(flips) == train == (len(corners) > len(SIZES))
    assert len(loader.buckets) == (4 if buckets else 0)


def test_transparent_images_are_laid_on_white():
    pixels = noise(64, 64, 4)
    wanted = Image.new("RGBA", (64, 64), "white")
    wanted.alpha_composite(Image.fromarray(pixels))
    found = through(encoded(pixels, "PNG"), fl.recipes.diffusion(False, 64))
    assert_allclose((found + 1) * 127.5, np.asarray(wanted)[..., :3], atol=1.01)


def test_small_images_keep_their_pixels_if_they_are_not_enlarged():
    pixels = noise(45, 70)
    found = through(pixels, T.ResizeToBucket(128, multiple=16, enlarge=False))
    assert_array_equal(found, pixels[6:38, 3:67])


def test_masks_and_targets_follow():
    images = [noise(*size) for size in SIZES]
    data = fl.open(images, mask=[image[..., 0] for image in images], target=images)
    step = T.ResizeToBucket(32, True, "nearest", multiple=8)
    for batch in fl.Loader(data, [step, T.Decode(check_masks=False)], 2):
        assert_array_equal(batch["mask"], batch["image"][:, 0])
        assert_array_equal(batch["target"], batch["image"])


def test_a_file_that_changes_shape_during_a_run_still_fills_its_batch(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.png").write_bytes(encoded(noise(20, 40), "PNG"))
    steps = [T.ResizeToBucket(32, multiple=8), T.ReportGeometry()]
    loader = fl.Loader(fl.open(tmp_path), steps, 2)
    (tmp_path / "b.png").write_bytes(encoded(noise(30, 30), "PNG"))
    (batch,) = loader
    assert batch["original_size"].tolist() == [[20, 40], [30, 30]]
    assert len(fl.Loader(fl.open(tmp_path), steps, 2)) == 2


@pytest.mark.parametrize(
    "options",
    [
        {"size": 32},
        {"min_side": 2048},
        {"buckets": []},
        {"buckets": [64]},
        {"buckets": 64},
        {"buckets": [(64, 64)], "enlarge": False},
        {"enlarge": False, "max_side": 512},
        {"max_crop": 2},
        {"size": 60_000, "multiple": 1},
    ],
    ids=repr,
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(fl.ConfigError):
        T.ResizeToBucket(**options)
