import gzip
import itertools
import threading

import numpy as np
import pytest

import feedline as fl
from feedline import transforms as T
from feedline.datasets.records.shard_threads import in_threads, until_abandoned
from feedline.storage import spans
from tests.support.images import encoded, noise
from tests.support.shards import (
    assert_holds,
    jpeg,
    record,
    slim_records,
    tar_bytes,
    webdataset_members,
    write,
)

STEPS = [T.RandomResizedCrop(16), T.RandomHorizontalFlip()]
KINDS = ["tfrecord", "tfrecord.gz", "tar", "tar.gz", "parquet"]


def write_shard(path, numbers, classes=3):
    if path.suffix == ".parquet":
        pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
        table = {"image": [jpeg(n) for n in numbers], "label": [n % classes for n in numbers]}
        return pq.write_table(pa.table(table), path, row_group_size=8)
    if ".tar" in path.name:
        data = tar_bytes(webdataset_members(numbers, classes))
    else:
        data = b"".join(slim_records(numbers, classes))
    write(path, gzip.compress(data) if path.suffix == ".gz" else data)


def epoch(dataset, steps=STEPS, **arguments):
    with fl.Loader(dataset, steps, 32, threads=2, **arguments) as loader:
        batches = list(loader)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}, loader


@pytest.mark.parametrize("kind", KINDS)
def test_shards_written_class_by_class_give_the_mixed_batches_of_a_list(tmp_path, kind):
    numbers = [range(label, 96, 4) for label in range(4)]
    for label, some in enumerate(numbers):
        write_shard(tmp_path / f"{label}.{kind}", some, classes=4)
    order = [n for some in numbers for n in some]
    listed = fl.open([jpeg(n) for n in order], label=[n % 4 for n in order])
    found, expected = (epoch(data, shuffle=True)[0] for data in (fl.open(tmp_path), listed))
    for name in ("image", "label", "index"):
        np.testing.assert_array_equal(found[name], expected[name])
    assert all(len(set(labels)) == 4 for labels in found["label"].reshape(3, 32))


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_shard_is_raised_or_counted(tmp_path, kind):
    write_shard(tmp_path / f"a.{kind}", range(40))
    write_shard(cut := tmp_path / f"b.{kind}", [40])
    write(cut, cut.read_bytes()[:600])
    dataset = fl.open(tmp_path)
    with pytest.raises(fl.SampleError, match=rf"b\.{kind}.*cut short"):
        epoch(dataset)
    found, loader = epoch(dataset, on_error="skip")
    assert found["index"].tolist() == list(range(40)) and len(loader.errors) == 1


@pytest.mark.parametrize("kind", ["tfrecord", "tar"])
def test_a_cut_record_is_neither_a_class_nor_a_missing_label(tmp_path, kind):
    write_shard(tmp_path / f"a.{kind}", range(30))
    write_shard(cut := tmp_path / f"b.{kind}", [30])
    write(cut, cut.read_bytes()[:600])
    dataset = fl.open(tmp_path)[::-1]
    np.testing.assert_allclose((dataset + dataset).balanced().weights, 1 / 20)
    found, loader = epoch(dataset.one_hot(), on_error="skip")
    np.testing.assert_array_equal(found["label"], np.eye(3)[np.arange(30)[::-1] % 3])
    assert len(loader.errors) == 1


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n\n"])
@pytest.mark.parametrize(
    ("name", "lines"),
    [("labels.txt", ["0:a", "1:b é", "2:c"]), ("label.labels.txt", ["a", "b é", "c"])],
)
def test_class_names_with_any_line_ends(tmp_path, name, lines, end):
    write(tmp_path / "a.tfrecord", record({"image": jpeg(0), "label": 2}))
    (tmp_path / name).write_bytes(end.join(lines).encode("utf-8-sig"))
    assert fl.open(tmp_path).classes == ["a", "b é", "c"]


def test_kernels_check_crcs_at_every_epoch(tmp_path):
    write_shard(path := tmp_path / "a.tfrecord", range(20))
    dataset, data = fl.open(path), bytearray(path.read_bytes())
    epoch(dataset)
    data[-100] ^= 1
    write(path, bytes(data))
    with pytest.raises(fl.SampleError, match=r"record 19 at offset \d+: the record is damaged"):
        epoch(dataset)


def test_plain_pixels_masks_and_fields(tmp_path):
    pixels, masks = noise(3 * 6, 8).reshape(3, 6, 8, 3), noise(3 * 6, 8, 0).reshape(3, 6, 8)
    examples = [
        {"image": pixels[n].tobytes(), "height": 6, "width": 8, "id": n}
        | {"seg": encoded(masks[n], "PNG")}
        for n in range(3)
    ]
    path = write(tmp_path / "a.tfrecord", map(record, examples))
    found = epoch(fl.open(path, mask="seg", fields={"id": lambda n: 2 * n}), [], layout="HWC")[0]
    np.testing.assert_array_equal(found["image"], pixels)
    np.testing.assert_array_equal(found["mask"], masks)
    assert found["id"].tolist() == [0, 2, 4]


@pytest.mark.parametrize("kind", KINDS)
def test_python_reads_where_kernels_cannot(tmp_path, monkeypatch, kind):
    assert spans.read_span.address  # compiled as it is, since the cache keeps it
    monkeypatch.setattr(spans, "READS_FILES", False)
    write_shard(tmp_path / f"a.{kind}", range(5))
    dataset = fl.open(tmp_path)
    assert dataset.samples(np.arange(0)).needs_preparing
    assert_holds(dataset, range(5))


def test_an_error_in_one_shard_ends_the_work_on_the_others():
    started = threading.Event()

    def work(endless):
        if not endless:
            started.wait()
            raise fl.DataError("bad shard")
        for _ in until_abandoned(itertools.count()):
            started.set()

    with pytest.raises(fl.DataError, match="bad shard"):
        in_threads("Indexing", work, [False, True], 2)
