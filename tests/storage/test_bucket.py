import gzip
import itertools
import json
import multiprocessing
import os
import pickle
import shutil
import threading
import time
from functools import partial

import numpy as np
import pytest

import feedline as fl
from feedline import transforms as T
from feedline.datasets.packing import pack
from feedline.errors import DataError
from feedline.storage import fetch, retries
from feedline.storage.store import Storage
from tests.support.bucket import BUCKET, ENVIRONMENT, Bucket
from tests.support.commands import refusal, run
from tests.support.images import encoded
from tests.support.shards import (
    assert_holds,
    jpeg,
    parquet_bytes,
    slim_records,
    tar_bytes,
    webdataset_members,
)

pytest.importorskip("moto")
pytest.importorskip("s3fs")

HALVES = (range(6), range(6, 12))
LOOSE_ORDER = [n for label in range(3) for n in range(label, 12, 3)]
SOURCES = ["records", "gzip/*.tfrecord", "tars/{0..1}.tar", "parquet", "loose"]


@pytest.fixture(scope="module")
def server():
    files = {f"loose/{n % 3}/{n:02}.jpg": jpeg(n) for n in range(12)}
    files["records/labels.txt"] = b"0:a\n1:b\n2:c\n"
    for i, numbers in enumerate(HALVES):
        files[f"records/{i}.tfrecord"] = b"".join(slim_records(numbers))
        files[f"gzip/{i}.tfrecord"] = gzip.compress(files[f"records/{i}.tfrecord"])
        files[f"tars/{i}.tar"] = tar_bytes(webdataset_members(numbers))
        files[f"parquet/{i}.parquet"] = parquet_bytes(numbers)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        patch.setattr(retries, "FIRST_PAUSE", 0.002)
        bucket = Bucket()
        bucket.put(files)
        yield bucket
        bucket.close()


@pytest.fixture
def bucket(server, tmp_path):
    def open_source(source, **arguments):
        url = f"s3://{BUCKET}/{source}"
        return fl.open(url, storage_options=server.options, cache=tmp_path / "cache", **arguments)

    server.reset()
    server.open = open_source
    return server


def check(dataset, source):
    assert_holds(dataset, LOOSE_ORDER if source == "loose" else range(12))


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("feedline")]


@pytest.mark.parametrize("source", SOURCES)
def test_errors_and_short_replies_change_nothing(bucket, source):
    troubles = itertools.cycle(["error", None, "short", None, None])
    bucket.delay, bucket.trouble = 0.01, lambda: next(troubles)
    check(bucket.open(source, copy_gb=0), source)
    assert not our_threads()


def test_pack_writes_to_a_bucket_that_then_streams(bucket, tmp_path):
    source = fl.open([jpeg(n) for n in range(12)], label=[n % 3 for n in range(12)])
    out = f"s3://{BUCKET}/packed"
    write = partial(pack, source, out, shard_mb=0.002, storage_options=bucket.options)
    with pytest.raises(DataError, match="--overwrite"):
        write(), write()
    shards = write(format="webdataset", overwrite=True).shards
    options = [f"--storage-option={name}={json.dumps(v)}" for name, v in bucket.options.items()]
    assert "--overwrite" in refusal("index", out, "--out", out, *options)
    assert run("index", out, "--out", out, "--overwrite", *options).exit_code == 0
    data = fl.open(out, storage_options=bucket.options)
    assert len(Storage(bucket.options).list(out)) == len(shards) + 2
    batches = list(fl.Loader(data, [fl.transforms.Resize((4, 4))], 5, "shards", window=2))
    assert sorted(label for batch in batches for label in batch["label"]) == sorted(source.labels)


def test_a_connection_that_drops_is_tried_again(bucket):
    dataset, troubles = bucket.open("records", copy_gb=0), iter(["cut"] * 3)
    bucket.trouble = lambda: next(troubles, None)
    check(dataset, "records")
    assert dataset.classes == ["a", "b", "c"]


@pytest.mark.parametrize("source", SOURCES)
def test_data_is_downloaded_once_and_again_if_the_copy_is_lost(bucket, source, tmp_path):
    check(bucket.open(source), source)
    dataset = pickle.loads(pickle.dumps(bucket.open(source)))
    assert dataset.fingerprint  # This indexes a set that was opened from its counts.
    bucket.reset()
    check(dataset, source)
    assert bucket.downloads == 0
    cached = [path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert not any(b"dummy-secret" in data for data in cached)
    shutil.rmtree(tmp_path / "cache" / "copies")
    check(dataset, source)
    assert bucket.downloads > 0


@pytest.mark.parametrize("source", ["records", "tars/{0..1}.tar"])
def test_neighbouring_records_share_a_request(bucket, source):
    dataset, order = bucket.open(source, copy_gb=0), [9, 0, 4, 11, 4, 1, 6]
    bucket.reset()
    assert_holds(dataset[order], order)
    assert bucket.downloads == 2


def test_lists_and_pairs(bucket):
    masks = np.zeros((3, 4, 4, 3), np.uint8)
    masks[1, ..., 0] = masks[2, ..., 1] = 255
    files = {f"pairs/masks/é {n}.png": encoded(masks[n], "PNG") for n in range(3)}
    files |= {f"pairs/images/é {n}.png": encoded(masks[n] // 2, "PNG") for n in range(3)}
    rows = [f"images/é {n}.png    masks/é {n}.png\r\n" for n in range(3)]
    bucket.put(files | {"pairs/all.txt": "".join(rows).encode()})
    for pairs in bucket.open("pairs", image="images", mask="masks"), bucket.open("pairs/all.txt"):
        painted = pairs.map_masks({(0, 0, 0): 5, (255, 0, 0): 7})
        loader = fl.Loader(painted, [], 3, layout="HWC", threads=2, on_error="skip")
        [batch] = loader
        np.testing.assert_array_equal(batch["image"], masks[:2] // 2)
        assert batch["mask"].reshape(2, -1).tolist() == [[5] * 16, [7] * 16]
        assert len(loader.errors) == 1


@pytest.mark.parametrize("source", ["records", "loose"])
def test_many_reads_are_in_flight(bucket, source, monkeypatch):
    monkeypatch.setattr(fetch, "_GAP", -1)  # as if the records lay far apart
    dataset = bucket.open(source, copy_gb=0)
    bucket.delay = 0.5
    check(dataset, source)
    assert bucket.most_in_flight > 6


def test_a_replaced_shard_is_indexed_anew(bucket):
    for numbers in HALVES:
        bucket.put({"replaced/a.tar": tar_bytes(webdataset_members(numbers))})
        assert_holds(bucket.open("replaced"), numbers)


@pytest.mark.parametrize("source", ["swapped", "swapped/*.jpg"])
def test_an_object_that_was_replaced_fails(bucket, source):
    bucket.put({f"swapped/{n}.jpg": jpeg(n) for n in range(2)})
    dataset = bucket.open(source)
    bucket.put({"swapped/1.jpg": jpeg(1)[:-3] + b"new"})
    assert dataset[0]["image"] == jpeg(0)
    with pytest.raises(fl.SampleError, match=r"1\.jpg: the file has changed"):
        dataset[1]


@pytest.mark.parametrize(
    "source", ["run[1]", "run[1]/a[2].tar", "run[1]/*.tar", "run[1]/a[[]?].tar"]
)
def test_brackets_in_keys(bucket, source):
    bucket.put({"run[1]/a[2].tar": tar_bytes(webdataset_members(range(3)))})
    bucket.put({"run1/a2.tar": tar_bytes(webdataset_members(range(3, 6)))})
    assert_holds(bucket.open(source), range(3))


def test_an_outage_is_an_error_and_not_a_bad_sample(bucket):
    dataset = bucket.open("records", copy_gb=0)
    bucket.trouble = lambda: "error"
    with pytest.raises(
        fl.DataError, match=r"s3://photos/records/0\.tfrecord.*8 attempts"
    ) as caught:
        dataset[0]
    assert not isinstance(caught.value, fl.SampleError) and not our_threads()
    with pytest.raises(fl.DataError, match=r"s3://photos/tars/2\.tar does not exist"):
        bucket.open("tars/{0..2}.tar")


def test_closing_abandons_reads(bucket):
    dataset = bucket.open("records", copy_gb=0)
    check(dataset, "records")
    bucket.reset()
    released = threading.Event()
    bucket.trouble = lambda: released.wait() and None
    samples = dataset.samples(np.arange(12))
    time.sleep(0.1)
    assert our_threads()
    samples.close()
    released.set()
    assert not our_threads()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_makes_its_own_connections(bucket):
    dataset = bucket.open("records", copy_gb=0)
    check(dataset, "records")
    child = multiprocessing.get_context("fork").Process(target=check, args=(dataset, "records"))
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("source", SOURCES)
def test_a_loader_leaves_no_thread_behind(bucket, source):
    dataset = bucket.open(source, copy_gb=0)
    bucket.delay = 0.03
    with fl.Loader(dataset, [T.Resize((8, 8))], batch_size=1, threads=2) as loader:
        labels = [int(batch["label"][0]) for batch in itertools.islice(loader, 5)]
    assert labels == dataset.labels[:5].tolist() and not our_threads()


def test_skipping_does_not_hide_an_outage(bucket):
    dataset = bucket.open("records", copy_gb=0)
    bucket.trouble = lambda: "error"
    loader = fl.Loader(dataset, [T.Resize((8, 8))], batch_size=1, threads=2, on_error="skip")
    with pytest.raises(fl.DataError, match="8 attempts"):
        list(loader)
    assert not loader.errors
