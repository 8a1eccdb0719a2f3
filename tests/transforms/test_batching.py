from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.jit.kernel import entry
from feedline.jit.memory import record
from feedline.plan.adjustments import rescale
from feedline.plan.plan import PLAN
from tests.support.images import encoded, noise, photo
from tests.support.masks import regions, write_pairs

SIZES = (5, 70), (160, 192), (33, 1), (64, 64)


@pytest.mark.simd
@pytest.mark.parametrize("layout", ["CHW", "HWC", "channels_last"])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("multiple", [1, 7])
def test_a_padded_batch_holds_each_image_at_its_top_left(layout, dtype, multiple):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    dataset = fl.open([noise(*size, seed=i) for i, size in enumerate(SIZES)])
    steps = [] if dtype == "uint8" else [T.Normalize([0.4], [0.3])]
    options = {"layout": layout, "dtype": dtype}
    (batch,) = fl.Loader(dataset, [T.PadBatch(multiple, fill=3), *steps], 4, **options)
    assert batch["size"].tolist() == [list(size) for size in SIZES]
    as_hwc = (lambda x: x) if layout == "HWC" else (lambda x: x.transpose(0, 2, 3, 1))
    wanted = np.full((4, 160 + -160 % multiple, 192 + -192 % multiple, 3), 3, np.float32)
    for row, alone in enumerate(fl.Loader(dataset, steps, 1, **options)):
        wanted[row, : SIZES[row][0], : SIZES[row][1]] = as_hwc(alone["image"])[0]
    assert_array_equal(as_hwc(batch["image"]).astype(np.float32), wanted)


def test_a_skipped_sample_has_no_say_in_the_padding():
    files = [encoded(photo(20, 30)), encoded(photo(90, 90))[:-400], encoded(photo(25, 10))]
    (batch,) = fl.Loader(fl.open(files), [T.PadBatch()], 3, on_error="skip")
    assert batch["image"].shape == (2, 3, 25, 30)
    assert batch["size"].tolist() == [[20, 30], [25, 10]]


def test_masks_are_padded_as_unlabelled(tmp_path):
    for i, size in enumerate(SIZES):
        for folder, pixels in (("images", noise(*size)), ("masks", noise(*size, 0) % 3)):
            (tmp_path / folder).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / folder / f"{i}.png")
    dataset = fl.open(tmp_path, image="images", mask="masks")
    (batch,) = fl.Loader(dataset, [T.PadBatch(mask_fill=-100), T.Decode(check_masks=False)], 4)
    for mask, (height, width) in zip(batch["mask"], SIZES, strict=True):
        wanted = np.full((160, 192), -100)
        wanted[:height, :width] = noise(height, width, 0) % 3
        assert_array_equal(mask, wanted)


def test_the_matrix_takes_source_pixels_to_their_places_in_each_view():
    ys, xs = np.mgrid[:90, :120]
    upright = np.stack([xs, ys, np.full_like(xs, 255)], axis=2).astype(np.uint8)
    exif = Image.Exif()
    exif[0x112] = 6
    dataset = fl.open([encoded(np.rot90(upright), "PNG", exif=exif)] * 6)
    moves = [T.RandomResizedCrop(50, interpolation="nearest"), T.RandomHorizontalFlip()]
    views = T.Views([*moves, T.RandomRotation(60)], [T.Pad(4), T.FiveCrop(30)])
    (batch,) = fl.Loader(dataset, [T.CachePixels(0.01), views, T.ReportGeometry()], 6, layout="HWC")
    for output, (rows, side) in enumerate([(6, 50), (30, 30)]):
        assert batch["original_size"][output].tolist() == [[90, 120]] * rows
        assert batch["size"][output].tolist() == [[side, side]] * rows
        for image, matrix in zip(batch["image"][output], batch["matrix"][output], strict=True):
            y, x = np.nonzero(image[..., 2])
            came_from = np.linalg.solve(matrix[:, :2], np.stack([x, y]) + 0.5 - matrix[:, 2:])
            # Two roundings to the nearest pixel, of which one is a source pixel of up to 2.4.
            assert_allclose(came_from.T, image[y, x, :2] + 0.5, atol=2.3 if output == 0 else 1e-4)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([T.ReportGeometry(), lambda image: image], "Python function"),
        ([T.PadBatch(), T.MixUp(num_classes=2)], "two images in one"),
        ([T.RandomApply([T.PadBatch()])], "chooses for each sample"),
    ],
)
def test_steps_that_would_make_the_sizes_wrong_are_refused(steps, words):
    with pytest.raises(fl.ConfigError, match=words):
        fl.Loader(fl.open([noise(4, 4)]), steps, 1)


def test_a_field_is_not_overwritten():
    dataset = fl.open({"image": [noise(4, 4)], "size": [7]}, fields=["size"])
    with pytest.raises(fl.ConfigError, match="a field of that name"):
        fl.Loader(dataset, [T.PadBatch()], 1)


def test_small_images_may_leave_steps_in_another_shape_than_large_ones(tmp_path):
    """The batch is allocated for large ones, and the masks that fit it are written at once."""

    @entry
    def plan_floats_if_small(plan_at, settings, key):
        plan = record(plan_at, PLAN, 0)
        if plan.placement.source_width < 1000:
            rescale(plan, 0, 1.0, 0.0)
        return 0

    @dataclass(frozen=True, repr=False)
    class FloatsIfSmall(T.Transform):
        def build(self, builder):
            builder.add(self, plan_floats_if_small)

    dataset = write_pairs(tmp_path, [regions(40, 50, seed=i) for i in range(3)])
    crop = T.CenterCrop(16)
    made, wanted = (next(iter(fl.Loader(dataset, s, 3))) for s in ([crop, FloatsIfSmall()], [crop]))
    assert made["image"].dtype == np.float32
    assert_array_equal(made["image"], wanted["image"])
    assert_array_equal(made["mask"], wanted["mask"])
