"""The kernel for headers, and samples that stand for others, only save time."""

import io
import subprocess
import sys
import tarfile
from dataclasses import replace
from functools import partial
from random import Random

import numpy as np
import pytest

from feedline.datasets.core.columns import Texts
from feedline.datasets.records import tar_index
from feedline.datasets.records.tar_members import Members
from feedline.datasets.records.tar_samples import Wanted, grouped
from feedline.errors import DataError
from feedline.formats.streams import StreamCursor
from feedline.formats.tar import VALUE
from feedline.formats.tar_runs import runs_in_file, runs_in_stream
from tests.support.guarded import guarded_copy
from tests.support.random_tars import FORMATS, damaged, random_tar
from tests.support.shards import tar_bytes, webdataset_members

USUAL = Wanted((), "cls", True, None, None, (), True, True, (), False)
WANTED = [
    USUAL,
    replace(USUAL, exclude=(".png",), hidden=True),
    replace(USUAL, exclude=("1.jpg",)),
    replace(USUAL, images=("jpg", "png"), label="json", label_optional=False, finds_masks=False),
    replace(USUAL, target="target", fields=("filename.txt",), finds_masks=False, as_files=False),
]


def cursor_over(data, block):
    return StreamCursor(data[at : at + block] for at in range(0, len(data), block))


def read_in_every_way(data, path):
    """The members by Python alone, and by the kernel from a file and from streams."""

    def read(offset, size):
        return data[offset : offset + size]

    path.write_bytes(data)
    with open(path, "rb") as file:
        sources = [(read, None), (read, runs_in_file(file.fileno(), len(data)))]
        sources += [
            (c.at, runs_in_stream(c)) for c in map(cursor_over, [data] * 2, [9001, 1 << 20])
        ]
        return [Members(*source, USUAL.is_label) for source in sources]


def test_members_and_labels_are_those_that_tarfile_finds(tmp_path):
    for seed in range(120):
        data = random_tar(Random(seed))
        with tarfile.open(fileobj=io.BytesIO(data), encoding="utf-8") as archive:
            files = [m for m in archive if (m.isfile() and m.name[-1:] != "/") or m.islnk()]
            labels = {
                number: archive.extractfile(m).read().strip()
                for number, m in enumerate(files)
                if m.isfile() and m.name.endswith(".cls")
            }
        expected = [(m.name.removeprefix("./"), m.offset_data - 512, m.size) for m in files]
        for members in read_in_every_way(data, tmp_path / "a.tar"):
            assert [members[i][:3] for i in range(len(members))] == expected, seed
            assert {number: members.content(number).strip() for number in labels} == labels
            assert not members.faults


def test_the_kernel_leaves_damage_to_be_reported(tmp_path):
    with_faults = 0
    for seed in range(120):
        random = Random(seed)
        found = read_in_every_way(damaged(random, random_tar(random)), tmp_path / "a.tar")
        plain, *others = [(m.keys, m.endings, m.table[:, :VALUE].tolist(), m.faults) for m in found]
        assert others == [plain] * 3, seed
        with_faults += bool(found[0].faults)
    assert with_faults > 30


@pytest.mark.parametrize("format", FORMATS)
def test_the_kernel_reads_whole_members_up_to_a_guard_page(format):
    data = tar_bytes({f"{n}.cls": b"7" * 3 * n for n in range(1, 30)}, format)
    for size in range(512, 29 * 1024, 256):
        cursor = StreamCursor(iter([]))
        cursor.buffered = lambda offset, size=size: guarded_copy(data[:size])
        run = runs_in_stream(cursor)(0)
        assert (run.keys if run else []) == [str(n + 1) for n in range(size // 1024)]


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_the_kernel_reads_long_names_up_to_its_limit(format):
    keys = ["é" * 50 + "n" * count for count in range(140, 160)]
    data = tar_bytes({f"{key}.jpg": b"data" for key in keys}, format)
    cursor = cursor_over(data, len(data))
    cursor.at(0, 1)
    # The limit is 256 bytes, among which GNU counts a NUL.
    assert runs_in_stream(cursor)(0).keys == keys[: 12 if format == tarfile.GNU_FORMAT else 13]


def index_or_error(make):
    try:
        index = make()
    except DataError as error:
        return str(error)
    return {
        name: list(value) if isinstance(value, Texts) else np.array(value, object).tolist()
        for name, value in index.items()
    }


def test_samples_that_stand_for_others_give_the_same_index():
    saved = 0
    for seed in range(300):
        wanted = WANTED[seed % len(WANTED)]
        members = Members(cursor_over(random_tar(Random(seed)), 1 << 20).at, None, wanted.is_label)
        shared, single = (grouped(members, wanted, share) for share in (True, False))
        saved += len(single[0]) - len(shared[0])
        first, second = (
            (hidden, index_or_error(partial(tar_index._index, samples, members, wanted, "a.tar")))
            for samples, hidden in (shared, single)
        )
        assert first == second, seed
    assert saved > 2000


def test_only_a_large_set_compiles_the_kernel(tmp_path):
    shard = tar_bytes(webdataset_members(range(500)))
    for folder, count in (("small", 2), ("large", 30)):
        (tmp_path / folder).mkdir()
        for number in range(count):
            (tmp_path / folder / f"{number}.tar").write_bytes(shard)
    program = """if True:
        import pathlib, feedline as fl
        for name in ("small", "large"):
            labels = fl.open(name, cache="cache").labels.tolist()
            assert labels == [n % 500 % 3 for n in range(len(labels))]
            print(len(labels), any(pathlib.Path("cache").glob("kernels/*")))
    """
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["1000 False", "15000 True"]
