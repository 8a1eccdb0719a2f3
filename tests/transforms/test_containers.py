from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from tests.support.images import noise, write_photos
from tests.support.loading import joined, pipeline_of, through


def widen(amount):
    return T.Pad((amount, 0, 0, 0))


def widths(steps, count=4000):
    pipeline = pipeline_of(steps)
    seen = Counter(int(pipeline.draw(0, 1, 1000, key)[0]["width"]) - 1000 for key in range(count))
    return {width: times / count for width, times in seen.items()}


def test_compose_and_inner_lists_are_spliced_in():
    assert widths([T.Compose([widen(1), [widen(2)]]), [widen(4)]], 5) == {7: 1}


def test_random_apply_takes_all_of_its_steps_or_none():
    steps = [T.RandomApply([widen(1), widen(2)], 0.3), widen(4)]
    assert widths(steps) == pytest.approx({7: 0.3, 4: 0.7}, abs=0.025)


def test_random_choice_follows_its_weights_through_nesting():
    inner = T.RandomApply([T.RandomChoice([widen(8), widen(16)])])
    steps = [
        T.RandomChoice([[widen(1), widen(2)], widen(64), inner, widen(4)], [1, 0, 2, 1]),
        widen(32),
    ]
    wanted = {35: 0.25, 32: 0.25, 40: 0.125, 48: 0.125, 36: 0.25}
    assert widths(steps) == pytest.approx(wanted, abs=0.025)


@pytest.mark.parametrize("vertical", [False, True])
def test_five_and_ten_crops_are_torchvisions(vertical):
    F = pytest.importorskip("torchvision.transforms.v2.functional")
    image = noise(31, 44)
    wanted = np.stack(F.ten_crop(Image.fromarray(image), (10, 13), vertical))
    for step, rows in [(T.TenCrop((10, 13), vertical), 10), (T.FiveCrop((10, 13)), 5)]:
        assert_array_equal(
            joined(fl.Loader(fl.open([image]), [step], 1, layout="HWC")), wanted[:rows]
        )


def test_a_crop_larger_than_the_image_names_the_remedy():
    with pytest.raises(fl.SampleError, match=r"FiveCrop.*resize it first"):
        through(noise(8, 8), [T.FiveCrop(9)])


def test_labels_stay_one_for_each_sample_and_its_rows_are_adjacent():
    flat = np.arange(7, dtype=np.uint8)[:, None, None, None] + np.zeros((7, 9, 9, 3), np.uint8)
    views = T.Views([T.Repeat(2, [T.RandomCrop(4)])], [T.TenCrop(3)])
    for batch in fl.Loader(fl.open((flat, np.arange(7))), [views], 3, shuffle=True):
        assert_array_equal(batch["label"], batch["index"])
        for images, rows, side in zip(batch["image"], (2, 10), (4, 3), strict=True):
            assert images.shape[1:] == (3, side, side)
            assert_array_equal(images[:, 0, 0, 0], batch["label"].repeat(rows))


def test_steps_before_the_parting_are_shared_and_later_ones_are_not(tmp_path):
    write_photos(tmp_path, 4)
    crop = T.RandomResizedCrop(16)

    def distinct_rows(steps):
        rows = joined(fl.Loader(fl.open(tmp_path), steps, 4)).reshape(4, 3, -1)
        return {len(np.unique(sample, axis=0)) for sample in rows}

    assert distinct_rows([crop, T.ColorJitter(0.5), T.Repeat(3)]) == {1}
    assert distinct_rows([T.Repeat(3), crop]) == distinct_rows([T.Repeat(3, [crop])]) == {3}


def test_views_of_one_decode_equal_separate_loaders(tmp_path):
    write_photos(tmp_path, 4)
    branches = [T.CenterCrop(20), T.RandomInvert(1)], [T.Resize((30, 9)), T.Normalize([0], [1])]
    (batch,) = fl.Loader(fl.open(tmp_path), [T.Views(*branches)], 4)
    for images, steps in zip(batch["image"], branches, strict=True):
        assert_array_equal(images, joined(fl.Loader(fl.open(tmp_path), steps, 4)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.RandomChoice([]),
        lambda: T.RandomChoice([widen(1)], [0]),
        lambda: T.RandomChoice([widen(1)], [1, 1]),
        lambda: T.RandomApply([widen(1)], 2),
        lambda: T.Compose(["flip"]),
        lambda: T.Compose([T.RandomHorizontalFlip]),
        lambda: T.Views([widen(1)]),
        lambda: T.Repeat(0),
        lambda: pipeline_of([T.Repeat(100), T.Repeat(100)]),
        lambda: pipeline_of([T.RandomApply([T.FiveCrop(3)])]),
        lambda: pipeline_of([T.RandomApply([T.Layout("HWC")])]),
    ],
)
def test_bad_arguments_fail_at_once(make):
    with pytest.raises(fl.ConfigError):
        make()
