import numpy as np
import pytest
from numpy.testing import assert_array_equal

import feedline as fl
from feedline import transforms as T
from feedline.codecs import webp
from tests.support.guarded import guarded_copy
from tests.support.images import encoded, noise, photo
from tests.support.loading import opened, resized, through


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (1, 40), (37, 1), (61, 94)])
def test_plain_files_equal_pillow_without_it(size, lossless):
    data = encoded(noise(*size, 4 if lossless else 3), "WEBP", lossless=lossless)
    loader = fl.Loader(fl.open([data]), [], 1, layout="HWC")
    assert_array_equal(next(iter(loader))["image"][0], opened(data))
    assert loader.stats.decoded_by_pillow == (not webp.AVAILABLE)


def test_a_window_equals_pillows():
    data = encoded(photo(60, 90), "WEBP")
    want = resized(opened(data).crop((7, 3, 80, 55)), (20, 30))
    assert_array_equal(through(data, [T.Pad((-7, -3, -10, -5)), T.Resize((30, 20))]), want)


@pytest.mark.parametrize("options", [{"quality": 5}, {"quality": 90}, {"lossless": True}])
def test_windows_of_a_file_that_was_seen_before_equal_pillows(options):
    data = encoded(photo(75, 101) + noise(75, 101) // 8, "WEBP", **options)
    steps = [T.RandomResizedCrop(24, scale=(0.001, 1.0))]
    got, want = (
        next(iter(fl.Loader(fl.open([source] * 500), steps, 500)))["image"]
        for source in (data, encoded(opened(data), "PNG"))
    )
    assert_array_equal(got, want)


def test_damage_below_the_window_fails_in_every_epoch():
    data = bytearray(encoded(noise(200, 40), "WEBP")[:-1000])
    data[4:8], data[16:20] = ((len(data) - less).to_bytes(4, "little") for less in (8, 20))
    loader = fl.Loader(fl.open([bytes(data)]), [T.Pad((0, 0, 0, -190))], 1)
    for _ in range(2):
        with pytest.raises(fl.SampleError):
            next(iter(loader))


@pytest.mark.parametrize("lossless", [False, True])
def test_damaged_files_get_pillows_verdict(lossless):
    valid, generator = encoded(photo(24, 31), "WEBP", lossless=lossless), np.random.default_rng(0)
    files = [valid[:end] for end in range(1, len(valid), 17)]
    for place in [*range(20), *generator.integers(30, len(valid), 100)]:
        files.append(valid[:place] + bytes([valid[place] ^ 4]) + valid[place + 1 :])
    for data in files:
        try:
            want = opened(data)
        except OSError:
            with pytest.raises(fl.SampleError):
                through(memoryview(guarded_copy(data)), [])
        else:
            assert_array_equal(through(memoryview(guarded_copy(data)), []), want)
