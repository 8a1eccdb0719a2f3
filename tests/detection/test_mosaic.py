from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import feedline as fl
from feedline import transforms as T
from tests.support.images import noise
from tests.support.objects import with_objects
from tests.support.shapes import assert_on_their_pixels, drawn_shapes

MOSAIC = T.Mosaic((96, 128), interpolation="nearest")
FLIPS = [T.RandomHorizontalFlip(), T.RandomVerticalFlip()]


def samples_of(batches):
    """Each image's bytes and labels, by its place in the batches."""
    return [
        (image.tobytes(), objects["labels"].tolist())
        for batch in batches
        for image, objects in zip(batch["image"], batch["objects"], strict=True)
    ]


@pytest.mark.parametrize(
    "after", [[], FLIPS, [T.RandomCrop(80), *FLIPS], [lambda image: image, T.Pad(3)]]
)
def test_objects_land_on_their_pixels(shapes, after):
    seen = most_sources = 0
    for batch in fl.Loader(
        shapes, [T.RandomVerticalFlip(), MOSAIC, *after], 8, epochs=3, layout="HWC"
    ):
        assert batch["index"].shape == (8,)
        for image, objects in zip(batch["image"], batch["objects"], strict=True):
            seen += assert_on_their_pixels(image, objects)
            most_sources = max(most_sources, len(set(objects["labels"] // 4)))
    assert seen > 40
    assert most_sources == 4 or after


@pytest.mark.parametrize(("layout", "dtype"), [("CHW", "uint8"), ("HWC", "float16")])
def test_steps_give_the_same_on_the_tiles_as_on_the_whole(layout, dtype):
    dataset = fl.open([noise(40 + i, 70 - 3 * i, seed=i) for i in range(9)])
    steps = [T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1), T.RandomHSV(0, 0, 0)]
    made, wanted = (
        fl.Loader(
            dataset, [T.Mosaic(48), *between, *steps], 9, epochs=6, layout=layout, dtype=dtype
        )
        for between in ([], [T.Pad(0)])
    )
    assert wanted._engine.pipeline.later and not made._engine.pipeline.later
    for one, other in zip(made, wanted, strict=True):
        assert_array_equal(one["image"], other["image"])


def test_four_images_meet_at_a_corner():
    """Flat images as large as the output leave no gap, so every pixel shows which tile wrote it."""
    dataset = fl.open([np.full((32, 32, 3), i, np.uint8) for i in range(100)])
    (batch,) = fl.Loader(dataset, [T.Mosaic(32, (1, 1), 0)], 100)
    for own, plane in enumerate(batch["image"][:, 0]):
        assert plane.max() < 100
        assert len(np.unique(plane, axis=0)) <= 2 >= np.unique(plane, axis=1).shape[1]
        assert plane[0, 0] == own or len(np.unique(plane)) < 3
    assert len(np.unique(batch["image"][:, 0, -1, -1])) > 50


def test_mosaics_do_not_depend_on_threads_batches_shards_or_a_resume(shapes):
    def loader(batch_size, **options):
        steps = fl.recipes.yolo(True, 64, mosaic=0.7, until_epoch=1)
        return fl.Loader(shapes, steps, batch_size, shuffle=True, epochs=2, **options)

    wanted = samples_of(loader(16, threads=1))
    assert samples_of(loader(5, threads=3)) == wanted
    shards = [samples_of(loader(2, shard=(rank, 2))) for rank in range(2)]
    assert sorted(shards[0] + shards[1]) == sorted(wanted)
    first, second = loader(3), loader(7)
    head = samples_of(islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert head + samples_of(second) == wanted


def test_mosaic_and_mixing_stop_at_an_epoch(shapes):
    loader = fl.Loader(shapes, fl.recipes.yolo(True, 96, mixup=0.5, until_epoch=2), 16)
    for epoch in range(4):
        (batch,) = loader
        strangers = [(o["labels"] // 4 != i).any() for i, o in enumerate(batch["objects"])]
        assert any(strangers) == (epoch < 2)


def test_mixup_blends_two_images_and_joins_their_objects():
    images = [np.full((8, 8, 3), 200 * (i % 2), np.uint8) for i in range(40)]
    dataset = with_objects(images, [{"boxes": [[1, 1, 5, 5]], "labels": [i]} for i in range(40)])
    (batch,) = fl.Loader(dataset, [T.DetectionMixUp(0.5)], 40)
    blended = [0 < image[0, 0, 0] < 200 for image in batch["image"]]
    assert 8 < sum(blended) < 32
    for i, objects in enumerate(batch["objects"]):
        assert objects["labels"].tolist() == [i, (i - 1) % 40][: 1 + blended[i]]


def test_a_damaged_partner_costs_one_sample_and_is_named():
    dataset = drawn_shapes(np.random.default_rng(2), 12, lambda files: [b"no", *files[1:]])
    loader = fl.Loader(dataset, [MOSAIC], 6, on_error="skip", epochs=4, layout="HWC")
    batches = list(loader)
    assert [error.index for error in loader.errors] == [0]
    assert loader.stats.samples == len(samples_of(batches)) == 48 - loader.stats.skipped
    for batch in batches:
        list(map(assert_on_their_pixels, batch["image"], batch["objects"]))


@pytest.mark.parametrize("after", [[], [T.Pad(1)]])
def test_a_padded_pass_keeps_its_shape_when_most_mosaics_fail(after):
    dataset = drawn_shapes(np.random.default_rng(2), 8, lambda files: [b"no"] * 3 + files[3:])
    options = {"on_error": "skip", "max_error_share": 1, "pad": True, "layout": "HWC"}
    batches = list(fl.Loader(dataset, [MOSAIC, *after], 2, epochs=3, **options))
    assert [len(batch["objects"]) for batch in batches] == [2] * 12
    assert 0 < sum(batch["valid"].sum() for batch in batches) < 15
    for batch in batches:
        list(map(assert_on_their_pixels, batch["image"], batch["objects"]))


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([MOSAIC, T.PadBatch()], "one image of several"),
        ([T.ReportGeometry(), MOSAIC], "one image of several"),
        ([T.RandomApply([MOSAIC])], "chooses for each sample"),
        ([MOSAIC, MOSAIC], "cannot follow"),
        ([T.Views([MOSAIC], [])], "before the views"),
        ([T.CutMix()], "DetectionMixUp"),
    ],
)
def test_what_cannot_be_done_is_refused(shapes, steps, words):
    with pytest.raises(fl.ConfigError, match=words):
        fl.Loader(shapes, steps, 2)
