"""A target follows its image's geometry at its own scale, and keeps its own colours."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import feedline as fl
from feedline import transforms as T
from feedline.diagnostics.check import Report
from feedline.diagnostics.pixels import compare
from feedline.diagnostics.survey import Survey
from tests.support.images import encoded, noise, photo
from tests.support.loading import opened, resized

HALF = T.Normalize([0.5], [0.5])


def enlarged(pixels, scale, axes=(0, 1)):
    return pixels.repeat(scale, axes[0]).repeat(scale, axes[1])


def blocks(scale, sizes=((21, 30),) * 4, kind="PNG"):
    """Each pixel of an image is a block of its target, so any shift between the two shows."""
    images = [noise(*size, seed=seed) for seed, size in enumerate(sizes)]
    targets = [encoded(enlarged(image, scale), kind) for image in images]
    return fl.open([encoded(image, "PNG") for image in images], target=targets)


def one_batch(dataset, steps, **options):
    (batch,) = fl.Loader(dataset, steps, len(dataset), **{"layout": "HWC"} | options)
    return batch


EXACT = {
    "none": [],
    "crop and flips": [T.RandomCrop((9, 14)), T.RandomHorizontalFlip(), T.RandomVerticalFlip()],
    "padding": [T.RandomCrop(24, 5, fill=(1, 2, 3)), T.Pad((1, 2, 3, 4), padding_mode="edge")],
    "quarter turn": [T.RandomRotation((90, 90), expand=True), T.CenterCrop(8)],
    "converted": [HALF, T.RandomCrop(24, 5), T.ReverseChannels(), T.ToDtype("float16")],
    "crops": [T.FiveCrop(7)],
    "cached": [T.CachePixels(0.01), T.CenterCrop(16), T.RandomCrop(5)],
    "cut and mixed": [T.RandomCrop(12), T.CutMix(), T.RandomCrop(9), HALF],
}


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("name", EXACT)
def test_the_target_moves_with_its_image(name, scale):
    loader = fl.Loader(blocks(scale), EXACT[name], 2, shuffle=True)
    for batch in [*loader, *loader]:
        assert batch["target"].dtype == batch["image"].dtype
        assert_array_equal(batch["target"], enlarged(batch["image"], scale, (2, 3)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP"])
def test_a_resized_target_has_pillows_pixels(kind):
    target = encoded(photo(120, 160), kind)
    dataset = fl.open([noise(30, 40)], target=[target])
    steps = [T.Pad((-3, -5, -7, -2)), T.Resize((17, 11), "bicubic"), T.RandomHorizontalFlip(1)]
    wanted = resized(opened(target).crop((12, 20, 132, 112)), (44, 68), Image.Resampling.BICUBIC)
    assert_array_equal(one_batch(dataset, steps)["target"][0], ImageOps.mirror(wanted))


def test_a_rotated_target_has_pillows_pixels():
    dataset = fl.open([noise(20, 30)], target=[target := photo(40, 60)])
    steps = [T.Normalize([0], [1], target=False), T.RandomRotation((25, 25), "bilinear")]
    wanted = Image.fromarray(target).rotate(25, Image.Resampling.BILINEAR)
    assert_allclose(one_batch(dataset, steps)["target"][0], wanted, atol=1)  # as for any warp


def test_colour_steps_leave_the_target_alone_and_conversions_do_not():
    pixels = photo(20, 30)
    colour = [T.ColorJitter(0.5, 0.5), T.GaussianBlur(3), T.Grayscale(), T.RandomErasing(1)]
    batch = one_batch(fl.open([pixels], target=[pixels]), [*colour, T.CenterCrop(10), HALF])
    assert batch["image"].shape == (1, 10, 10, 1)
    assert_allclose(batch["target"][0], pixels[5:15, 10:20] / 127.5 - 1, atol=1e-6)


def test_normalize_can_leave_the_target_as_controlnet_wants_it():
    steps = [T.ToDtype("float32", scale=True), T.Normalize([0.5], [0.5], target=False)]
    batch = one_batch(blocks(1), steps)
    assert_allclose(batch["image"], 2 * batch["target"] - 1, atol=1e-6)


def test_a_sample_can_have_both_a_mask_and_a_target():
    image = noise(20, 30)
    dataset = fl.open([image], mask=[image[..., 0] % 5], target=[enlarged(image, 2)])
    batch = one_batch(dataset, [T.RandomBalancedCrop(8), T.RandomHorizontalFlip()])
    assert_array_equal(batch["mask"], batch["image"][..., 0] % 5)
    assert_array_equal(batch["target"], enlarged(batch["image"], 2, (1, 2)))


def test_batches_of_unequal_pairs_are_padded_or_listed():
    dataset = blocks(2, [(9, 14), (13, 5)])
    padded = one_batch(dataset, T.PadBatch(4, fill=7), layout="channels_last")
    assert_array_equal(padded["target"], enlarged(padded["image"], 2, (2, 3)))
    listed = one_batch(dataset, T.ListBatch())
    for image, target in zip(listed["image"], listed["target"], strict=True):
        assert_array_equal(target, enlarged(image, 2))


@pytest.mark.parametrize("steps", [[T.CenterCrop(4)], [T.PadBatch()], [T.ListBatch()]])
def test_pairs_of_two_scales_cannot_share_a_batch(steps):
    with pytest.raises(fl.FeedlineError, match="its target"):
        one_batch(blocks(2, [(6, 8)]) + blocks(3, [(4, 4)]), steps)


@pytest.mark.parametrize("orientation", [3, 6])
@pytest.mark.parametrize("target_is", ["tagged too", "upright"])
def test_both_images_are_turned_upright(orientation, target_is):
    exif = Image.Exif()
    exif[274] = orientation
    image = encoded(noise(10, 14), "PNG", exif=exif)
    target = encoded(enlarged(noise(10, 14), 2), "PNG", exif=exif)
    if target_is == "upright":
        target = encoded(ImageOps.exif_transpose(opened(target)), "PNG")
    batch = one_batch(fl.open([image], target=[target]), T.RandomCrop((5, 7)))
    assert_array_equal(batch["target"], enlarged(batch["image"], 2, (1, 2)))


def test_a_target_that_fits_only_the_stored_pixels_turns_with_them():
    exif = Image.Exif()
    exif[274] = 8
    image = encoded(noise(10, 14), "PNG", exif=exif)
    batch = one_batch(fl.open([image], target=[enlarged(noise(10, 14), 2)]), T.RandomCrop((9, 7)))
    assert_array_equal(batch["target"], enlarged(batch["image"], 2, (1, 2)))


@pytest.mark.parametrize(
    ("target", "steps", "words"),
    [
        (encoded(noise(21, 40), "PNG"), [], "40x21, and must be that size or a whole multiple"),
        (encoded(noise(5, 10), "PNG"), [], "10x5, and must be that size or a whole multiple"),
        (encoded(noise(20, 40), "PNG"), [T.TargetScale(4)], "40x20, and must be 4 times"),
        (encoded(noise(40, 80))[:900], [], "truncated"),
    ],
    ids=["uneven", "smaller", "not as stated", "damaged"],
)
def test_a_bad_pair_is_an_error_that_names_both_files_or_a_counted_skip(
    target, steps, words, tmp_path
):
    for folder in ("LR", "HR"):
        (tmp_path / folder).mkdir()
    for name, data in (("bad", target), ("good", encoded(noise(40, 80), "PNG"))):
        (tmp_path / f"LR/{name}.png").write_bytes(encoded(noise(10, 20), "PNG"))
        (tmp_path / f"HR/{name}.png").write_bytes(data)
    dataset = fl.open(tmp_path, image="LR", target="HR")
    with pytest.raises(fl.SampleError, match=rf"LR/bad\.png.*HR/bad\.png.*{words}"):
        one_batch(dataset, steps, on_error="raise")
    loader = fl.Loader(dataset, steps, 2, on_error="skip")
    assert [batch["index"].tolist() for batch in loader] == [[1]]
    assert loader.stats.skipped == 1


def test_the_recipe_gives_all_eight_turns_of_a_crop_from_0_to_1():
    pixels = noise(5, 5)
    dataset = fl.open([pixels] * 96, target=[enlarged(pixels, 2)] * 96)
    batch = one_batch(dataset, fl.recipes.super_resolution(True, scale=2, size=5))
    assert_array_equal(batch["target"], enlarged(batch["image"], 2, (1, 2)))
    turns = {np.rot90(x, k).tobytes() for x in (pixels, pixels[::-1]) for k in range(4)}
    assert {np.rint(255 * x).astype(np.uint8).tobytes() for x in batch["image"]} == turns
    whole = one_batch(blocks(4, [(7, 9)]), fl.recipes.super_resolution(False))
    assert_allclose(whole["target"][0], enlarged(noise(7, 9), 4) / 255, atol=1e-7)


def test_a_transpose_swaps_the_sides():
    batch = one_batch(blocks(2, [(4, 7)]), T.RandomTranspose(1))
    assert_array_equal(batch["target"][0], enlarged(noise(4, 7), 2).swapaxes(0, 1))


def test_a_function_may_take_the_target_and_change_the_scale():
    def degrade(image, target):
        return image[::2, ::2], target

    batch = one_batch(blocks(1), [T.RandomCrop(16), degrade, T.RandomCrop(5), HALF])
    assert batch["target"].shape == (4, 10, 10, 3)
    assert_array_equal(batch["target"][:, ::2, ::2], batch["image"])


def test_a_function_of_the_image_alone_leaves_the_target():
    batch = one_batch(blocks(2), [lambda image, target=255: target - image, T.RandomCrop(5)])
    assert_array_equal(batch["target"], enlarged(255 - batch["image"], 2, (1, 2)))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda image: image[:, ::-1], "flips or turns the image but not its target"),
        (lambda image: image[:10, :15], "resizes or crops the image but not its target"),
        (lambda image, target: (image, target[1:]), "target of 30x19, which is not a whole"),
        (lambda image, target: (image, target.astype(int)), "returned int64"),
    ],
)
def test_a_function_cannot_part_an_image_from_its_target(function, words):
    with pytest.raises(fl.SampleError, match=words):
        one_batch(blocks(1, [(20, 30)]), [function])


def test_albumentations_moves_a_target_that_it_has_been_told_of():
    A = pytest.importorskip("albumentations")
    told = A.Compose([A.RandomCrop(8, 8)], additional_targets={"target": "image"})
    batch = one_batch(blocks(1), [told, A.Compose([A.InvertImg(p=1)])])
    assert_array_equal(batch["target"], 255 - batch["image"])
    with pytest.raises(fl.SampleError, match="without its target"):
        one_batch(blocks(1), [A.Compose([A.HorizontalFlip()])])


def test_the_tiles_of_a_mosaic_have_their_targets():
    batch = one_batch(blocks(2, [(16, 16)] * 4), [T.Mosaic(16, scale=(1, 1)), HALF])
    assert_array_equal(batch["target"], enlarged(batch["image"], 2, (1, 2)))


def test_the_comparison_with_pillow_covers_targets():
    steps = [T.RandomResizedCrop(9), T.ColorJitter(0.4), T.RandomTranspose(), HALF]
    found = compare(blocks(3, kind="JPEG"), steps)
    assert found.passed and found.exact.images == 8 and not found.not_compared


def test_targets_follow_their_images_into_buckets():
    images = [photo(*size, seed=i) for i, size in enumerate([(40, 80), (80, 40), (42, 80)])]
    dataset = fl.open(images, target=images)
    batches = list(fl.Loader(dataset, T.ResizeToBucket(32, True, multiple=8), 2))
    assert len({batch["image"].shape[2:] for batch in batches}) == 2
    for batch in batches:
        assert_array_equal(batch["target"], batch["image"])


def test_the_check_finds_bad_targets_and_odd_scales():
    targets = [noise(8, 8), noise(12, 12), noise(8, 8), noise(7, 8), encoded(noise(8, 8))[:-40]]
    (found,) = Report(("all", Survey(fl.open([noise(4, 4)] * 5, target=targets)))).as_json()[
        "splits"
    ]
    assert [item["keys"] for item in found["damaged"]] == [[f"image {i} in memory"] for i in (3, 4)]
    assert found["odd_scales"] == [
        {"keys": ["image 1 in memory"], "remark": "its target is 3 times as large, and not 2"}
    ]
