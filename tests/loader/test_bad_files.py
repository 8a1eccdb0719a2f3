import gc
import os
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import feedline as fl
from feedline import transforms as T
from tests.support.images import encoded, noise, photo, write_photos
from tests.support.loading import joined, opened, through
from tests.support.shared import needs_data, real_files

STEPS = [T.RandomResizedCrop(32)]
DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "text": lambda path: path.write_text("<html>404</html>"),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-300]),
    "removed": lambda path: path.unlink(),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_is_named_or_left_out(tmp_path, damage):
    paths = write_photos(tmp_path)
    data = fl.open(tmp_path)
    good = joined(fl.Loader(data, STEPS, 5, epochs=3))
    DAMAGE[damage](paths[6])
    batches = iter(fl.Loader(data, STEPS, 5))
    assert len(next(batches)["index"]) == 5
    with pytest.raises(fl.SampleError, match=paths[6].name):
        next(batches)
    loader = fl.Loader(data, STEPS, 5, epochs=3, on_error="skip")
    batches, kept = list(loader), np.flatnonzero(np.arange(36) % 12 != 6)
    assert_array_equal(joined(batches), good[kept])
    assert_array_equal(joined(batches, "index"), kept % 12)
    assert_array_equal(joined(batches, "label"), kept % 12 // 4)
    assert [(error.index, error.key) for error in loader.errors] == [(6, data.key(6))]


def test_too_many_failures_raise_even_when_skipping():
    images = [encoded(noise(8, 8)), b"not an image"] * 20
    with pytest.raises(fl.DataError, match="max_error_share"):
        list(fl.Loader(fl.open(images), [], 4, on_error="skip"))
    loader = fl.Loader(fl.open(images), [], 1, on_error="skip", max_error_share=0.5)
    assert_array_equal(joined(loader, "index"), range(0, 40, 2))


def test_a_huge_image_is_refused_from_its_header():
    data = encoded(noise(8, 8))
    size_at = data.index(b"\xff\xc0") + 5
    with pytest.raises(fl.SampleError, match="limit"):
        through(data[:size_at] + b"\xfd\xe8\xfd\xe8" + data[size_at + 4 :], STEPS)


def test_a_replaced_file_gives_its_new_pixels(tmp_path):
    path = tmp_path / "only.jpg"
    path.write_bytes(encoded(photo(200, 300)))
    loader = fl.Loader(fl.open(tmp_path), [T.CenterCrop(100)], 1, layout="HWC")
    for seed in (0, 0, 5, 5, 0):
        path.write_bytes(encoded(photo(200, 300, seed)))
        assert_array_equal(joined(loader)[0], opened(path.read_bytes()).crop((100, 50, 200, 150)))


@pytest.mark.parametrize("harm", ["flip", "cut", "blocked"])
def test_a_harmed_cache_changes_nothing(tmp_path, harm):
    write_photos(tmp_path / "data", size=(200, 300))
    cache = tmp_path / "cache"

    def run(cache):
        return joined(fl.Loader(fl.open(tmp_path / "data", cache=cache), STEPS, 5, cache=cache))

    want = run(False)
    run(cache)
    files = [path for path in cache.rglob("*") if path.is_file()]
    assert files
    for path in files:
        content = np.fromfile(path, np.uint8)
        content[7::61] ^= 0x10
        content[: len(content) // (2 if harm == "cut" else 1)].tofile(path)
    assert_array_equal(run(files[0] / "below a file" if harm == "blocked" else cache), want)


def pillows_verdict(path):
    try:
        with Image.open(path) as image:
            if image.mode.startswith("I;16"):
                return np.dstack([np.asarray(image) >> 8] * 3)
            return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except (OSError, SyntaxError, ValueError):
        return None


@needs_data
@pytest.mark.filterwarnings("ignore:Palette images")
def test_real_files_get_pillows_verdict():
    for path in real_files("jpeg/*") + real_files("exif/*.jpg") + real_files("pngsuite/[!x]*.png"):
        want, data = pillows_verdict(path), path.read_bytes()
        if want is None:
            with pytest.raises(fl.SampleError):
                through(data, [])
        else:
            assert_array_equal(through(data, []), want, err_msg=path.name)


def test_skipped_errors_do_not_keep_their_files_or_pixels():
    cut = encoded(photo(600, 800), quality=95)[:-3000]
    loader = fl.Loader(fl.open([cut] * 20), STEPS, 8, on_error="skip", max_error_share=1)
    list(fl.Loader(fl.open([cut]), STEPS, 1, on_error="skip", max_error_share=1))  # compiles
    tracemalloc.start()
    try:
        list(loader)
        loader.close()
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(loader.errors) == 20
    assert "truncated" in str(loader.errors[0].__cause__)
    assert held < 4e6  # each image takes 2 MB


def test_a_thread_of_pixels_is_refused_before_it_is_widened():
    thread = encoded(Image.new("1", (1, 262_145)), "PNG")
    with pytest.raises(fl.SampleError, match=r"1x262145.*262,144 pixels a side"):
        through(thread, [T.Resize((224, 224))])
