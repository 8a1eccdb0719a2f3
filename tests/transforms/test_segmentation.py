import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from tests.support.images import encoded, photo
from tests.support.masks import batch_of, regions, write_pairs
from tests.support.png import assemble, random_chunks


def repeated(image, mask, count):
    return fl.open([image] * count, mask=[mask] * count)


def largest_share(mask):
    counts = np.unique(mask[mask != 255], return_counts=True)[1]
    return counts.max() / counts.sum() if len(counts) else np.inf


@pytest.mark.parametrize("short_side", [None, 90])
@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_scaling_equals_pillow_and_covers_its_range(short_side, dtype):
    image, mask = photo(60, 200), regions(60, 200).astype(dtype)
    heights = []
    steps = [T.RandomScale((0.2, 2), short_side), T.RandomHorizontalFlip(1), T.Layout("HWC")]
    for batch in fl.Loader(repeated(image, mask, 60), steps, 1):
        height, width = batch["mask"].shape[1:]
        want = Image.fromarray(image).resize((width, 60), 2).resize((width, height), 2)
        assert_array_equal(batch["image"][0, :, ::-1], want)
        assert_array_equal(batch["mask"][0, :, ::-1], Image.fromarray(mask).resize(want.size, 0))
        assert abs(height - width * 0.3) < 1
        heights.append(height / (short_side or 60))
    assert 0.19 < min(heights) < 0.4
    assert 1.8 < max(heights) <= 2


def test_a_crop_is_a_window_of_the_scaled_pair():
    # Each pixel of the mask is its own id, which tells where a crop came from.
    image, mask = photo(30, 50), np.arange(1000, 2500, dtype=np.int32).reshape(30, 50)
    dataset, scale = repeated(image, mask, 30), T.RandomScale()
    crops = batch_of(dataset, [scale, T.RandomBalancedCrop((32, 48), fill=7)], layout="HWC")
    padded = 0
    for i, whole in enumerate(fl.Loader(dataset, [scale], 1, layout="HWC")):
        inside = crops["mask"][i] != 255
        shape = inside.any(1).sum(), inside.any(0).sum()
        assert shape == tuple(np.minimum((32, 48), whole["mask"].shape[1:]))
        assert (crops["image"][i][~inside] == 7).all()
        got = np.dstack([crops["image"][i], crops["mask"][i]])[inside].reshape(*shape, 4)
        both = np.dstack([whole["image"][0], whole["mask"][0]])
        windows = np.lib.stride_tricks.sliding_window_view(both, got.shape)
        assert (windows == got).all(axis=(3, 4, 5)).any()
        padded += not inside.all()
    assert 0 < padded < 30


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_the_first_window_within_the_limit_is_taken(dtype):
    mask = np.zeros((40, 300), dtype)
    mask[:, 100:200], mask[:, 200:], mask[30:] = regions(40, 100), 255, 255
    dataset = repeated(photo(40, 300), mask, 80)

    def crops(**options):
        steps = [T.RandomHorizontalFlip(), T.RandomScale(), T.RandomBalancedCrop(48, **options)]
        return batch_of(dataset, steps)["mask"]

    earlier = crops(max_share=1)
    assert sum(largest_share(crop) > 0.6 for crop in earlier) > 20
    for attempts in (2, 3, 100):
        later = crops(max_share=0.6, attempts=attempts)
        for before, after in zip(earlier, later, strict=True):
            assert np.array_equal(before, after) or largest_share(before) > 0.6
        earlier = later
    assert max(map(largest_share, later)) <= 0.6


def test_a_crop_needs_no_mask_and_no_second_class():
    steps = [T.RandomBalancedCrop(16)]
    assert batch_of(fl.open([photo(30, 50)]), steps)["image"].shape == (1, 3, 16, 16)
    assert not batch_of(repeated(photo(30, 50), np.zeros((30, 50), np.uint8), 2), steps)[
        "mask"
    ].any()


def test_full_size_masks_stay_as_stored(tmp_path):
    masks = [regions(40, 70, seed=i) for i in range(6)]
    pairs = write_pairs(tmp_path, masks)
    batches = list(fl.Loader(pairs, [T.Resize((16, 16)), T.FullSizeMasks()], 2))
    assert_array_equal(np.concatenate([batch["mask"] for batch in batches]), masks)
    want = batch_of(pairs, [T.Resize((16, 16))])["image"]
    assert_array_equal(np.concatenate([batch["image"] for batch in batches]), want)


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.RandomScale((2, 0.5)),
        lambda: T.RandomScale(short_side=0),
        lambda: T.RandomBalancedCrop(8, max_share=75),
        lambda: T.RandomBalancedCrop(8, attempts=0),
        lambda: T.RandomBalancedCrop(8, mask_fill=0.5),
    ],
)
def test_bad_arguments_fail_at_construction(make):
    with pytest.raises(fl.ConfigError):
        make()


def test_an_image_that_fails_after_the_crop_is_drawn_is_not_blamed_on_its_mask(tmp_path):
    pairs = write_pairs(tmp_path, [regions(40, 20)])
    header, first, _, *rest = random_chunks(np.random.default_rng(0), 20, 40, 2, 8)
    (tmp_path / "images" / "000.png").write_bytes(assemble([header, first, rest[-1]]))
    with pytest.raises(fl.SampleError, match=r"000.png: it cannot be decoded"):
        batch_of(pairs, [T.RandomBalancedCrop(8)])


@pytest.mark.parametrize("between", [lambda image: image, T.CachePixels(0.01), []])
def test_a_full_size_mask_is_not_surveyed_at_the_resized_image_s_size(between):
    data = repeated(photo(20, 20), regions(20, 20), 8)
    found, first_windows = (
        batch_of(data, [T.Resize(300), between, T.RandomBalancedCrop(8, share), T.FullSizeMasks()])
        for share in (0, 1)
    )
    assert_array_equal(found["image"], first_windows["image"])
    assert_array_equal(found["mask"][0], regions(20, 20))


def test_a_jpeg_with_a_mask_is_decoded_at_full_size():
    data = repeated(encoded(photo(200, 200)), regions(200, 200), 1)
    found, whole = batch_of(data, [T.Decode(draft=32)]), batch_of(data)
    assert_array_equal(found["image"], whole["image"])
    assert_array_equal(found["mask"], whole["mask"])


def test_a_mask_fill_that_would_wrap_around_is_refused():
    with pytest.raises(fl.ConfigError, match="mask_fill"):
        T.Pad(1, mask_fill=2**32 + 3)
