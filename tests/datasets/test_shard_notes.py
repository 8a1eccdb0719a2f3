"""Shards that have lost their samples, and the files beside shards that say what they hold."""

import json

import pytest

import feedline as fl
from feedline.storage import retries
from tests.support.shards import (
    assert_holds,
    jpeg,
    parquet_bytes,
    record,
    slim_records,
    tar_bytes,
    webdataset_members,
    write,
)
from tests.support.web import serving

SHARDS = {
    "tar": lambda numbers: tar_bytes(webdataset_members(numbers)),
    "tfrecord": slim_records,
    "parquet": parquet_bytes,
}


@pytest.mark.parametrize("lost", [0, 1])
@pytest.mark.parametrize("content", [b"", bytes(10240), bytes(777)])
@pytest.mark.parametrize("kind", SHARDS)
def test_a_shard_without_its_samples_counts_as_cut(tmp_path, kind, content, lost):
    write(tmp_path / f"{lost}.{kind}", content)
    write(tmp_path / f"{1 - lost}.{kind}", SHARDS[kind](range(3)))
    dataset = fl.open(tmp_path)
    if (kind, content) == ("tfrecord", b""):  # Spark and Beam write these on purpose
        assert_holds(dataset, range(3))
        assert f"{lost}.tfrecord" in str(dataset)
    else:
        [error] = assert_holds(dataset, range(3), lost=1)
        assert f"{lost}.{kind}" in error.key


@pytest.mark.parametrize("left", [0, 2])
def test_tfds_says_how_many_records_a_shard_had(tmp_path, left):
    splits = [{"name": "test", "shardLengths": ["1"]}, {"name": "train", "shardLengths": ["3"] * 2}]
    write(tmp_path / "dataset_info.json", json.dumps({"splits": splits}).encode())
    write(tmp_path / "a-b-train.tfrecord-00000-of-00002", slim_records(range(left)))
    write(tmp_path / "a-b-train.tfrecord-00001-of-00002", slim_records(range(3)))
    [error] = assert_holds(fl.open(tmp_path), [*range(left), *range(3)], lost=1)
    assert f"it has {left} of the 3 records" in error.cause and "00000-of" in error.key


@pytest.mark.parametrize("successes", [0, 4])
def test_img2datasets_tfrecords(tmp_path, successes):
    rows = [{"key": b"0", "jpg": jpeg(n), "txt": b"a", "label": n} for n in range(3)]
    for name, count, data in ("00000", 3, list(map(record, rows))), ("00001", successes, b""):
        write(tmp_path / f"{name}.tfrecord", data)
        write(tmp_path / f"{name}.parquet", b"PAR1")
        write(tmp_path / f"{name}_stats.json", json.dumps({"successes": count}).encode())
    assert_holds(fl.open(tmp_path, fields=["txt"]), range(3), lost=int(successes > 0))


def test_folders_whose_classes_differ_are_refused(tmp_path):
    for folder, names in ("a", b"cat\ndog\n"), ("b", b"dog\nfox\n"):
        write(tmp_path / folder / "label.labels.txt", names)
        write(tmp_path / folder / "0.tfrecord", record({"image": jpeg(0), "label": 1}))
    with pytest.raises(fl.DataError, match=r"'dog' in .*b/0\.tfrecord, but 'cat' in .*classes="):
        fl.open(tmp_path / "*" / "0.tfrecord")
    a, b = (fl.open(tmp_path / folder, classes=["cat", "dog", "fox"]) for folder in "ab")
    assert (a + b).labels.tolist() == [1, 2]


@pytest.mark.parametrize("kind", ["tar", "tfrecord"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_class_names_in_another_encoding(tmp_path, kind, encoding):
    write(tmp_path / f"0.{kind}", SHARDS[kind](range(2)))
    write(tmp_path / "labels.txt", "0:tea\r\n1:café\r\n".encode(encoding))
    with pytest.raises(fl.DataError, match=r"labels\.txt, line \d: .*UTF-8.*encoding="):
        fl.open(tmp_path)
    assert fl.open(tmp_path, encoding=encoding).classes == ["tea", "café"]


def test_an_outage_does_not_lose_the_class_names(tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    write(tmp_path / "0.tfrecord", slim_records(range(2)))
    write(tmp_path / "labels.txt", b"0:a\n1:b\n")
    with serving(tmp_path) as site:
        statuses = iter([503] * 5)
        site.status = lambda address: next(statuses, None) if address == "/labels.txt" else None
        assert fl.open(f"{site.url}/0.tfrecord").classes == ["a", "b"]
        statuses = iter([503] * 100)
        with pytest.raises(fl.DataError, match=r"labels\.txt could not be read in 8 attempts"):
            fl.open(f"{site.url}/0.tfrecord")


def test_array_record_is_not_called_damaged(tmp_path):
    path = write(
        tmp_path / "a.array_record-00000-of-00001", bytes.fromhex("83af70d10d884a3f") + bytes(56)
    )
    with pytest.raises(fl.DataError, match="is an ArrayRecord"):
        fl.open(path)
