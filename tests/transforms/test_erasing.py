import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import feedline as fl
from feedline import transforms as T
from tests.support.images import noise
from tests.support.loading import joined, through

FLOATS = T.ToDtype("float32")
WHITE = np.full((30, 47, 3), 255, np.uint8)


def outputs(steps, count):
    return joined(fl.Loader(fl.open(np.stack([WHITE] * count)), steps, count, threads=1))


def extents(images):
    """The area, the rows and the columns that were erased, and the first of those, in each."""
    erased = np.asarray(images)[:, 0] != 255
    rows, columns = erased.any(2), erased.any(1)
    return np.stack(
        [erased.sum((1, 2)), rows.sum(1), columns.sum(1), rows.argmax(1), columns.argmax(1)], 1
    )


@pytest.mark.parametrize("before", [[], [FLOATS], [T.RandomHorizontalFlip(1), T.Grayscale(3)]])
def test_one_rectangle_takes_the_value(before):
    image = noise(40, 53) | 64
    want, got = (
        through(image, before),
        through(image, [*before, T.RandomErasing(1, value=(1, 2, 3))]),
    )
    box = got[:, :, 0] == 1
    assert box.any()
    assert_array_equal(box, box.any(1)[:, None] & box.any(0))
    assert_array_equal(got, np.where(box[:, :, None], [1, 2, 3], want))


def test_erasing_one_view_leaves_the_others_whole():
    views = T.Views([T.RandomErasing(1), T.RandomErasing(1)], [])
    (batch,) = fl.Loader(fl.open([WHITE[:, :, :1].copy()]), [T.Decode(channels=1), views], 1)
    assert batch["image"][0].min() == 0
    assert batch["image"][1].min() == 255


def test_rectangles_are_distributed_as_torchvisions_and_timms():
    stats, torch = pytest.importorskip("scipy.stats"), pytest.importorskip("torch")
    v2 = pytest.importorskip("torchvision.transforms.v2")
    timm = pytest.importorskip("timm.data.random_erasing")
    random.seed(0)
    torch.manual_seed(0)
    for ours, theirs in [
        (T.RandomErasing(0.7), v2.RandomErasing(0.7)),
        (T.TimmRandomErasing(0.7, max_count=3), timm.RandomErasing(0.7, max_count=3)),
    ]:
        wanted = torch.stack([theirs(torch.full((1, 30, 47), 255.0)) for _ in range(1500)])
        assert stats.ks_2samp(extents(outputs([ours], 1500)), extents(wanted)).pvalue.min() > 1e-3


@pytest.mark.parametrize(
    "step", [T.TimmRandomErasing(1, mode="pixel"), T.RandomErasing(1, value="random")]
)
def test_noise_is_standard_normal_and_independent(step):
    images = outputs([FLOATS, step], 300)
    erased = images != 255
    values = images[erased]
    assert_allclose([values.mean(), values.var(), (values**4).mean() / 3], [0, 1, 1], atol=0.03)
    for axis in range(4):
        both = erased & np.roll(erased, 1, axis)
        assert abs((images * np.roll(images, 1, axis))[both].mean()) < 0.03


def test_rand_mode_gives_each_channel_one_normal_value():
    images = outputs([FLOATS, T.TimmRandomErasing(1, mode="rand")], 300).reshape(900, -1)
    assert {len(np.unique(plane)) for plane in images} == {2}
    assert_allclose([images.min(1).mean(), images.min(1).std()], [0, 1], atol=0.1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.RandomErasing(scale=(0.5, 2)),
        lambda: T.RandomErasing(value="noise"),
        lambda: T.TimmRandomErasing(mode="zeros"),
        lambda: T.TimmRandomErasing(min_count=3, max_count=2),
        lambda: through(WHITE, [T.Grayscale(), T.RandomErasing(value=(1, 2, 3))]),
    ],
)
def test_bad_arguments_fail_at_once(make):
    with pytest.raises(fl.ConfigError):
        make()
