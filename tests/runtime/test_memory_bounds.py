import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import feedline as fl
from feedline import transforms as T
from feedline.runtime.memory_bounds import SharedMemory
from tests.support.images import encoded, noise
from tests.support.loading import joined, through


def test_a_size_over_the_limit_is_refused_when_the_loader_is_made():
    with pytest.raises(fl.ConfigError, match=r"CenterCrop.*20000x20000.*limit"):
        fl.Loader(fl.open([noise(8, 8)] * 8), [T.CenterCrop(20000)], 8)


def test_a_batch_larger_than_the_machine_is_refused():
    data, steps = fl.open([noise(8, 8)] * 8000), [T.CenterCrop(16000), T.Normalize([0], [1])]
    with pytest.raises(fl.ConfigError, match=r"16000x16000.*24,576\.0 GB.*batch_size"):
        next(iter(fl.Loader(data, steps, 8000)))


@pytest.mark.parametrize("first", [[], [T.ToDtype("float32")]])
def test_the_half_resized_image_counts_towards_the_limit(first):
    with pytest.raises(fl.SampleError, match="past the limit"):
        through(encoded(noise(60000, 1), "PNG"), [*first, T.Resize((1, 65536))])


@pytest.mark.parametrize(("kind", "side"), [("PNG", 9000), ("GIF", 4000)])
def test_large_images_take_turns(monkeypatch, kind, side):
    monkeypatch.setenv("FEEDLINE_DECODING_GB", "0.1")
    pixels = np.zeros((side, side), np.uint8)
    pixels[:, side // 2 :] = 255
    whole = encoded(pixels, kind)
    data = fl.open([whole, whole[:-200], whole, whole, whole, whole])

    def run(threads):
        tracemalloc.start()
        try:
            loader = fl.Loader(data, [T.Resize(4, "box")], 6, threads=threads, on_error="skip")
            return joined(loader), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    through(whole, [T.Resize(4, "box")])  # compiles, which is slow while memory is traced
    (_, alone), (images, together) = run(1), run(6)
    assert_array_equal(images, np.broadcast_to([0, 0, 255, 255], (5, 3, 4, 4)))
    assert together < alone + 6 * 10e6  # each thread starts with 8 MiB of its own


def test_holders_within_the_bound_do_not_wait_and_the_first_never_does(monkeypatch):
    monkeypatch.setenv("FEEDLINE_DECODING_GB", "1")
    shared = SharedMemory()
    shared.hold("first", 400_000_000)
    shared.hold("second", 400_000_000)
    shared.hold("first", 5_000_000_000)
    third = threading.Thread(target=shared.hold, args=("third", 400_000_000))
    third.start()
    third.join(0.1)
    assert third.is_alive()
    shared.release("first")
    third.join()


def test_a_large_image_goes_through_functions_views_and_the_pixel_cache():
    pixels = np.zeros((7000, 7000), np.uint8)
    pixels[:, 3500:] = 1
    file, small = encoded(pixels, "PNG"), encoded(pixels[::1000, 250::500], "PNG")
    data = fl.open([file, small, file], mask=[file, small, file])
    views = T.Views([T.Resize((2, 2), "nearest"), lambda image: image], [T.CenterCrop(2)])
    for steps in ([views], [T.Resize((14, 14), "nearest"), views, T.CachePixels(0.01)]):
        for batch in fl.Loader(data, steps, 3, threads=2):
            for images, masks in zip(batch["image"], batch["mask"], strict=True):
                assert_array_equal(images[:, 0], np.broadcast_to([0, 1], (3, 2, 2)))
                assert_array_equal(masks, images[:, 0])
