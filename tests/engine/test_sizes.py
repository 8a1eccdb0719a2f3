"""Images' sizes: as the steps see them, from any dataset, and never stale."""

import os
import struct
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from feedline.codecs import pillow
from feedline.codecs.headers import read_sizes
from feedline.datasets.files import listing
from feedline.engine import sizes as module
from feedline.jit.kernel import address_of
from feedline.jit.scratch import Scratch
from feedline.storage.spans import SPAN, read_span
from tests.support import png
from tests.support.guarded import guarded_copy
from tests.support.images import encoded, noise, photo
from tests.support.shards import (
    jpeg,
    mutations,
    parquet_bytes,
    slim_records,
    tar_bytes,
    webdataset_members,
    write,
)


def exif(orientation, padding=0):
    tags = Image.Exif()
    tags[0x0112], tags[0x010E] = orientation, "x" * padding
    return tags


def png_turned_after_its_pixels(pieces):
    chunks = png.random_chunks(np.random.default_rng(0), 90, 70, 2, 8, pieces=1)
    data = chunks[1][1]
    step = -(-len(data) // pieces)
    parts = [(b"IDAT", data[start : start + step]) for start in range(0, len(data), step)]
    return png.assemble([chunks[0], *parts, (b"eXIf", exif(6).tobytes()[6:]), chunks[-1]])


PIXELS = photo(30, 50)
XMP = b'<x tiff:Orientation="6"/>'
USUAL = {
    **{f"{n}.jpg": encoded(PIXELS, exif=exif(n)) for n in range(1, 9)},
    "long header.jpg": encoded(PIXELS, exif=exif(8, 40_000), icc_profile=bytes(90_000)),
    "xmp.jpg": encoded(PIXELS, xmp=XMP),
    "progressive.jpg": encoded(PIXELS, progressive=True),
    "plain.png": encoded(PIXELS, "PNG"),
    "turned.png": encoded(PIXELS, "PNG", exif=exif(5)),
    **{f"late {n}.png": png_turned_after_its_pixels(n) for n in (1, 2, 40, 900)},
    "lossy.webp": encoded(PIXELS, "WEBP"),
    "lossless.webp": encoded(PIXELS, "WEBP", lossless=True),
    "alpha.webp": encoded(noise(30, 50, 4), "WEBP"),
}
OTHERS = {
    "turned.webp": encoded(PIXELS, "WEBP", exif=exif(6)),
    "turned.tif": encoded(PIXELS, "TIFF", exif=exif(6)),
    "plain.bmp": encoded(PIXELS, "BMP"),
    "misnamed.jpg": encoded(PIXELS, "GIF"),
}


def folder_of(root, files):
    for name, data in files.items():
        write(root / name, data)
    return fl.open(root)


def loaded_sizes(dataset, upright=True):
    loader = fl.Loader(dataset, T.Decode(upright=upright), 1, threads=1)
    return [batch["image"].shape[2:] for batch in loader]


@pytest.fixture
def reads(monkeypatch):
    """The number of files whose headers are read. A file's times are trusted at once."""
    counts, read = [], module._read

    def counting(source, indices, *rest):
        counts.append(len(indices))
        return read(source, indices, *rest)

    monkeypatch.setattr(module, "_read", counting)
    monkeypatch.setattr(module, "_BLOCK", 4)
    monkeypatch.setattr(listing, "_SETTLING_NS", 0)
    return counts


@pytest.mark.parametrize("upright", [True, False])
def test_sizes_are_those_that_the_steps_see(tmp_path, upright):
    files = USUAL | OTHERS
    for dataset in folder_of(tmp_path, files), fl.open(list(files.values())):
        sizes = fl.image_sizes(dataset, upright)
        assert sizes.nbytes == 8 * len(files)
        assert_array_equal(sizes, loaded_sizes(dataset, upright))
        assert ((50, 30) in map(tuple, sizes.tolist())) == upright


def test_usual_files_do_not_need_pillow(tmp_path, monkeypatch):
    monkeypatch.delattr(pillow, "size_and_orientation")
    assert fl.image_sizes(folder_of(tmp_path, USUAL)).all()


class OwnSource:
    def __len__(self):
        return 9

    def __getitem__(self, index):
        return {"image": jpeg(index), "label": index % 3}


@pytest.mark.parametrize("kind", ["tar", "tfrecord", "parquet", "bucket", "arrays", "own"])
def test_every_kind_of_dataset_and_view(tmp_path, kind):
    numbers = range(9)
    wanted = np.array([(24 + n % 7, 32 + n % 5) for n in numbers])
    if kind == "bucket":
        bucket = pytest.importorskip("fsspec").filesystem("memory")
        bucket.pipe({f"{tmp_path.name}/{n}.jpg": jpeg(n) for n in numbers})
    dataset = fl.open(
        {
            "tar": lambda: write(tmp_path / "a.tar", tar_bytes(webdataset_members(numbers))),
            "tfrecord": lambda: write(tmp_path / "a.tfrecord", slim_records(numbers)),
            "parquet": lambda: write(tmp_path / "a.parquet", parquet_bytes(numbers)),
            "bucket": lambda: f"memory://{tmp_path.name}",
            "arrays": lambda: [noise(*size) for size in wanted],
            "own": OwnSource,
        }[kind]()
    )
    for _ in range(2):
        assert_array_equal(fl.image_sizes(dataset), wanted)
    view = (dataset[[7, 2, 2, 5]] + dataset[::-1])[1:]
    assert_array_equal(fl.image_sizes(view), wanted[[2, 2, 5, *reversed(numbers)]])
    assert fl.image_sizes(dataset[:0]).shape == (0, 2)


def test_sizes_are_read_once_and_again_when_a_file_changes(tmp_path, reads):
    files = {f"{n:02}.png": encoded(noise(20, 30), "PNG", compress_level=0) for n in range(10)}
    dataset, cache = folder_of(tmp_path / "data", files), tmp_path / "cache"
    assert_array_equal(fl.image_sizes(dataset, cache=cache), [(20, 30)] * 10)
    assert_array_equal(fl.image_sizes(fl.open(tmp_path / "data"), cache=cache), [(20, 30)] * 10)
    assert sum(reads) == 10
    # This is written in place, and keeps its length and its modification time.
    path = tmp_path / "data/05.png"
    before, data = path.stat(), path.read_bytes()
    time.sleep(0.02)
    path.write_bytes(data.replace(struct.pack(">II", 30, 20), struct.pack(">II", 20, 30), 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fl.image_sizes(dataset, cache=cache)[5].tolist() == [30, 20]
    assert sum(reads) == 14


def test_a_shard_that_is_replaced_has_new_sizes(tmp_path, reads):
    for first in (0, 0, 3):
        if not reads or first:
            members = {f"{n}.jpg": jpeg(first + n) for n in range(3)}
            path = write(tmp_path / "a.tar", tar_bytes(members))
        assert_array_equal(fl.image_sizes(fl.open(path))[:, 0], 24 + first + np.arange(3))
    assert sum(reads) == 6


def test_each_column_of_a_shard_has_its_own_sizes(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table({"a": [jpeg(0)], "b": [jpeg(1)]}), path := tmp_path / "a.parquet")
    found = [fl.image_sizes(fl.open(path, image=name)).tolist() for name in "ab"]
    assert found == [[[24, 32]], [[25, 33]]]


def test_files_that_cannot_be_read_have_zeros(tmp_path, reads):
    files = {"a.jpg": jpeg(0), "b.jpg": b"", "c.jpg": jpeg(0)[:60], "d.jpg": jpeg(0)}
    dataset = folder_of(tmp_path, files)
    (tmp_path / "d.jpg").unlink()
    assert fl.image_sizes(dataset).tolist() == [[24, 32], [0, 0], [0, 0], [0, 0]]


def test_damaged_headers_are_read_in_bounds():
    span, scratch, found = np.zeros(1, SPAN), Scratch(), 0
    for name in ("6.jpg", "late 40.png", "turned.png", "alpha.webp"):
        whole = USUAL[name]
        for data in [*mutations(whole, 200), *(whole[:end] for end in range(1, 90))]:
            memory, size = guarded_copy(data or b"x"), np.zeros(2, np.int32)
            span["offset"], span["size"] = address_of(memory), len(memory)
            read_sizes(span, 1, read_span.address, scratch.address, 1, size)
            assert size.min() > 0 or not size.any()
            found += size.all()
    assert found > 200
