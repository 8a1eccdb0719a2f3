import numpy as np
import pytest
from numpy.testing import assert_array_equal

import feedline as fl
from feedline import transforms as T
from tests.support.images import noise, write_photos
from tests.support.loading import joined

STEPS = [T.RandomResizedCrop(96), T.RandomHorizontalFlip()]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_photos(root, count=45)
    return fl.open(root)


def test_every_sample_comes_once_with_its_label(photos):
    loader = fl.Loader(photos, STEPS, 8, shuffle=True)
    batches = list(loader)
    assert [len(batch["image"]) for batch in batches] == [8, 8, 8, 8, 8, 5]
    assert len(loader) == 6
    index = joined(batches, "index")
    assert sorted(index) == list(range(45)) != list(index)
    assert_array_equal(joined(batches, "label"), index // 15, strict=True)


@pytest.mark.parametrize(("threads", "batch_size"), [(1, 1), (2, 7), (5, 45), (16, 2)])
def test_output_ignores_threads_and_batch_size(photos, threads, batch_size):
    want = joined(fl.Loader(photos, STEPS, 9, shuffle=True, epochs=3, threads=1))
    got = joined(fl.Loader(photos, STEPS, batch_size, shuffle=True, epochs=3, threads=threads))
    assert_array_equal(got, want)


def test_each_pass_is_a_new_epoch_and_each_seed_a_new_run(photos):
    loader = fl.Loader(photos, STEPS, 16)
    first, second = joined(loader), joined(loader)
    other = joined(fl.Loader(photos, STEPS, 16, seed=1))
    assert not (first == second).all(axis=(1, 2, 3)).any()
    assert not (first == other).all(axis=(1, 2, 3)).any()
    assert_array_equal(joined(fl.Loader(photos, STEPS, 16, epochs=2)), [*first, *second])


def test_kept_batches_and_their_views_never_change(photos):
    loader, kept = fl.Loader(photos, STEPS, 5, shuffle=True), []
    for _ in range(6):
        for i, batch in enumerate(loader):
            if i % 3 == 0:
                kept.append((batch["image"][1:, 0], batch["image"][1:, 0].copy()))
    loader.close()
    for view, copy in kept:
        assert_array_equal(view, copy)


def test_dropped_batches_are_used_again(photos):
    loader = fl.Loader(photos, STEPS, 45)
    assert len({next(iter(loader))["image"].ctypes.data for _ in range(20)}) <= 4


def test_images_keep_their_own_sizes_in_batches_of_one():
    images = [noise(5 + i % 3, 9 + i % 4, seed=i) for i in range(30)] + [noise(4, 4)] * 30
    batches = fl.Loader(fl.open(images), [], 1, layout="HWC")
    for batch, image in zip(batches, images, strict=True):
        assert_array_equal(batch["image"][0], image)


def test_mixed_sizes_name_the_files_and_the_step_to_add(photos):
    with pytest.raises(fl.ConfigError, match=r"0000.jpg is 42x32.*0003.jpg is 32x40.*Resize\(\("):
        next(iter(fl.Loader(photos, [T.Resize(32)], 4)))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"threads": 0},
        {"layout": "NHWC"},
        {"dtype": "int64"},
        {"dtype": "float64"},
        {"on_error": "ignore"},
        {"epochs": 0},
        {"cache": 3},
        {"steps": ["flip"]},
        {"dataset": "a/folder"},
    ],
)
def test_wrong_options_fail_at_once(photos, options):
    with pytest.raises(fl.ConfigError):
        fl.Loader(**{"dataset": photos, "steps": STEPS, "batch_size": 4} | options)


def test_stats_count_what_was_delivered(photos):
    loader = fl.Loader(photos, STEPS, 8)
    assert np.size(list(loader)) == loader.stats.batches == 6
    assert (loader.stats.samples, loader.stats.decoded_by_pillow) == (45, 0)
