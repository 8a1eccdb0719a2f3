import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.storage import stamps
from feedline.storage.stat import mounted_file_systems
from tests.support import shards
from tests.support.images import encoded, photo
from tests.support.masks import batch_of, regions, write_pairs

TRAINING = [T.RandomScale(), T.RandomBalancedCrop(32), T.RandomHorizontalFlip()]
PIPELINES = {
    "all random": TRAINING,
    "resized first": [T.Resize(50), T.Pad(3, mask_fill=-1), *TRAINING, T.Normalize(0.5, 0.2)],
    "nothing random": [T.Resize(50), T.Grayscale(), T.CenterCrop(40)],
    "full-size masks": [T.Resize((20, 30)), T.FullSizeMasks()],
    "floats": fl.recipes.cityscapes(True, size=36),
    "views": [T.Resize(50), T.FiveCrop(30)],
    "a function": [T.Resize(50), T.Lambda(lambda image: image), *TRAINING],
    "inside a container": [T.RandomApply([T.Resize(20)]), T.RandomRotation(30), *TRAINING],
}


@pytest.fixture(params=["new files", "settled files"], autouse=True)
def age(request, monkeypatch):
    """New files are known by their checksums, and settled ones by their stamps."""
    if request.param == "settled files":
        monkeypatch.setattr(stamps, "SETTLING_SECONDS", -2)
    return request.param


def let_the_clock_move():
    """The times of files advance in steps of a few milliseconds."""
    time.sleep(0.03)


def pairs_in(root, count=6, **options):
    return write_pairs(root, [regions(70, 110, seed=i) for i in range(count)], **options)


def assert_same_epochs(dataset, steps, caching, epochs=2, **options):
    """Returns the cached loader."""
    plain, cached = (
        fl.Loader(dataset, [*steps, *extra], 4, shuffle=True, threads=2, **options)
        for extra in ([], [caching])
    )
    for _ in range(epochs):
        for want, got in zip(plain, cached, strict=True):
            for name in want:
                assert_array_equal(got[name], want[name], strict=True)
    return cached


@pytest.mark.parametrize("name", PIPELINES)
def test_the_cache_changes_no_pixel(tmp_path, name):
    pairs = pairs_in(tmp_path).map_masks({0: 1, 1: 0, 2: 9}, default=255)
    assert_same_epochs(pairs, PIPELINES[name], T.CachePixels(0.1))


def test_turned_images_in_many_pieces_without_masks(tmp_path):
    for orientation in (1, 3, 6):
        exif = Image.Exif()
        exif[0x112] = orientation
        (tmp_path / f"{orientation}.png").write_bytes(encoded(photo(400, 500), "PNG", exif=exif))
    assert_same_epochs(fl.open(tmp_path), [T.RandomCrop(380)], T.CachePixels(0.1))


# Pillow decodes BMP files, and the loader counts those, which shows whether the cache was hit.


def test_each_image_is_decoded_once_while_there_is_room(tmp_path):
    pairs = pairs_in(tmp_path, image_kind="BMP", kind="BMP")
    assert assert_same_epochs(pairs, TRAINING, T.CachePixels(0.1), 3).stats.decoded_by_pillow == 6
    two_pairs = T.CachePixels(2.5 * 70 * 110 * 4 / 1e9)
    loader = fl.Loader(pairs, [*TRAINING, two_pairs], 6, threads=1, epochs=3)
    assert len(list(loader)) == 3
    assert loader.stats.decoded_by_pillow == 6 + 4 + 4
    assert_same_epochs(pairs, TRAINING, two_pairs)


def test_a_later_run_uses_the_disk_unless_it_is_damaged_or_the_steps_differ(tmp_path):
    pairs, cache = pairs_in(tmp_path / "data", image_kind="BMP"), tmp_path / "cache"

    def decoded(size):
        steps, caching = [T.Resize(size), *TRAINING], T.CachePixels(0.1, "disk")
        return assert_same_epochs(pairs, steps, caching, cache=cache).stats.decoded_by_pillow

    assert [decoded(50), decoded(50)] == [6, 0]
    largest = max((cache / "pixels").iterdir(), key=os.path.getsize)
    content = np.fromfile(largest, np.uint8)
    content[1000] ^= 1
    content.tofile(largest)
    assert [decoded(50), decoded(50), decoded(51)] == [1, 0, 6]


@pytest.mark.parametrize("folder", ["images", "masks"])
def test_a_changed_file_is_seen_even_with_its_old_size_and_time(tmp_path, folder):
    pairs = pairs_in(tmp_path, 2, image_kind="BMP", kind="BMP")
    loader = fl.Loader(pairs, [T.CachePixels(0.1)], 2)
    (before,) = loader
    path = tmp_path / folder / "000.bmp"
    status = path.stat()
    let_the_clock_move()
    path.write_bytes((tmp_path / folder / "001.bmp").read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    (after,) = loader
    assert_array_equal(after[folder[:-1]], before[folder[:-1]][[1, 1]])


def test_a_write_through_a_memory_map_is_seen(tmp_path):
    path = tmp_path / "grey.bmp"
    Image.new("RGB", (8, 8), (9, 9, 9)).save(path)
    loader = fl.Loader(fl.open([path]), [T.CachePixels(0.1)], 1)
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        for level in (10, 20, 30):
            mapped[-192:] = bytes([level]) * 192
            let_the_clock_move()
            assert {int(value) for batch in loader for value in batch["image"].flat} == {level}


def test_a_link_that_is_turned_to_another_file_is_seen(tmp_path):
    link = tmp_path / "link.bmp"
    for level in (1, 2):
        Image.new("RGB", (8, 8), (level,) * 3).save(tmp_path / f"{level}.bmp")
    link.symlink_to("1.bmp")
    loader = fl.Loader(fl.open([link]), [T.CachePixels(0.1)], 1)
    for level in (1, 2, 1):
        link.unlink()
        link.symlink_to(f"{level}.bmp")
        assert [batch["image"].max() for batch in loader] == [level]


def test_a_link_that_is_turned_away_and_back_during_a_read_leaves_no_wrong_pixels(tmp_path):
    link, draft = tmp_path / "link.jpg", tmp_path / "draft"
    for level in (0, 255):  # The padding makes a read last longer.
        file = encoded(np.full((8, 8, 3), level, np.uint8)) + bytes(1 << 20)
        (tmp_path / str(level)).write_bytes(file)

    def turn(level):
        draft.symlink_to(str(level))
        draft.replace(link)

    turn(0)
    loader = fl.Loader(fl.open([link] * 32), [T.CachePixels(0.1)], 32, threads=1)
    with ThreadPoolExecutor(1) as pool:
        for _ in range(20):
            reading = pool.submit(list, loader)
            while not reading.done():
                turn(255)
                turn(0)
            reading.result()
            assert [batch["image"].max() for batch in loader] == [0]
            turn(255)  # This outdates every note.
            assert [batch["image"].min() for batch in loader] == [255]


def test_only_settled_files_go_unread(tmp_path, age):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    device = tmp_path.stat().st_dev
    kinds = mounted_file_systems()
    if not kinds or kinds.get((os.major(device), os.minor(device))) not in (b"ext4", b"xfs"):
        pytest.skip("the temporary folder is not on a file system whose times are trusted")
    (tmp_path / "large.bmp").write_bytes(encoded(photo(1000, 1000), "BMP"))
    loader = fl.Loader(fl.open(tmp_path), [T.CachePixels(0.1)], 1)
    list(loader)
    before = bytes_read()
    list(loader)
    assert (bytes_read() - before < 3_000_000) == (age == "settled files")


def test_two_features_of_one_record(tmp_path):
    features = {"left": shards.jpeg(1), "right": shards.jpeg(2)}
    path = shards.write(tmp_path / "views.tfrecord", shards.record(features))
    both = fl.open(path, image="left", label=False) + fl.open(path, image="right", label=False)
    assert_same_epochs(both, [T.Resize((8, 8))], T.CachePixels(0.1), 3)


def test_one_file_under_two_tables(tmp_path):
    pairs = pairs_in(tmp_path, 1)
    both = pairs.map_masks({0: 1}, default=0) + pairs.map_masks({0: 2}, default=0) + pairs
    assert_same_epochs(both, [], T.CachePixels(0.1))


def test_bad_samples_are_named_as_without_it(tmp_path):
    pairs = pairs_in(tmp_path, 5)
    (tmp_path / "images" / "000.png").write_bytes(b"nothing")
    (tmp_path / "masks" / "001.png").unlink()
    (tmp_path / "masks" / "002.png").write_bytes(encoded(photo(70, 110), "PNG"))
    (tmp_path / "masks" / "003.png").write_bytes(encoded(regions(7, 9), "PNG"))
    causes = []
    for steps in ([], [T.CachePixels(0.1)]):
        loader = fl.Loader(pairs, steps, 5, on_error="skip", epochs=2)
        assert [batch["index"].tolist() for batch in loader] == [[4], [4]]
        causes.append([str(error) for error in loader.errors])
    assert causes[0] == causes[1]


def test_sizes_that_cannot_be_had_are_refused(tmp_path, monkeypatch):
    pairs = pairs_in(tmp_path, 1)
    with pytest.raises(fl.ConfigError, match="turned off"):
        batch_of(pairs, [T.CachePixels(1, "disk")], cache=False)
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "10GB")
    with pytest.raises(fl.ConfigError, match="FEEDLINE_CACHE_LIMIT"):
        batch_of(pairs, [T.CachePixels(9, "disk")])
    with pytest.raises(fl.ConfigError, match="gb"):
        T.CachePixels(0)
