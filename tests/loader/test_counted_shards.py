"""Shards that are opened from counts mean what they do when they are all indexed."""

import json

import numpy as np
import pytest

import feedline as fl
from feedline import transforms as T
from feedline.errors import DataError, SampleError
from tests.support.commands import run
from tests.support.shards import jpeg, record, tar_bytes, write
from tests.support.streaming import downloads, write_set
from tests.support.web import serving

pytest.importorskip("aiohttp")

STEPS = [T.Resize((8, 8))]


@pytest.fixture
def site(tmp_path):
    with serving(tmp_path / "set") as site:
        site.url += "/"
        yield site


def write_tars(folder, labels, places=("", "", "")):
    for shard, own in enumerate(labels):
        members = {}
        for n, label in enumerate(own):
            name = f"{places[shard]}{shard}-{n}"
            members |= {f"{name}.jpg": jpeg(shard * 3 + n), f"{name}.cls": label.encode()}
        write(folder / f"{shard}.tar", tar_bytes(members))
    sizes = {f"{shard}.tar": len(own) for shard, own in enumerate(labels)}
    write(folder / "sizes.json", json.dumps(sizes).encode())


def index(folder):
    assert run("index", folder, "--out", folder, "--no-seek-indexes").exit_code == 0


def samples(data, shuffle=False, column="label"):
    return sorted(
        (number, np.asarray(batch[column][row]).tolist(), batch["image"][row].tobytes())
        for batch in fl.Loader(data, STEPS, 2, shuffle)
        for row, number in enumerate(batch["index"].tolist())
    )


def assert_read_alike(site, **options):
    local, remote = fl.open(site.folder, counts=False, **options), fl.open(site.url, **options)
    assert samples(remote, "shards") == samples(local)
    assert (remote.classes, remote.num_classes) == (local.classes, local.num_classes)
    loaders = [fl.Loader(data, STEPS, 2, True) for data in (local, remote)]
    assert loaders[0].state_dict() == loaders[1].state_dict()
    assert samples(remote, True) == samples(local)


LABELS = {
    "integers with names": ([["0", "1"], ["2", "1"]], ["x", "y", "z"]),
    "numerals after names": ([["audi", "bmw", "bmw"], ["1", "2"]], ["1", "2", "audi", "bmw"]),
    "numerals before names": ([["1"], ["2"], ["bmw", "kia", "kia"]], ["1", "2", "bmw", "kia"]),
    "whole numbers among floats": ([["0.5", "1.5"], ["1", "2"]], None),
    "single labels among sets": ([["a|b", "c"], ["a", "b"], ["c"]], ["a", "b", "c"]),
    "larger integers later": ([["0", "1"], ["7", "1"]], None),
}


@pytest.mark.parametrize("told_by", ["classes=", "index"])
@pytest.mark.parametrize("case", LABELS)
def test_labels_are_those_of_the_whole_set(site, case, told_by):
    labels, classes = LABELS[case]
    write_tars(site.folder, labels)
    if told_by == "index":
        index(site.folder)
    assert_read_alike(site, classes=None if told_by == "index" else classes)


def test_only_asking_for_unknown_classes_reads_the_shards(site):
    write_set(site.folder)
    data = fl.open(site.url, copy_gb=1e-5)
    assert "96 samples" in str(data) and "classes" not in repr(data + data)
    assert list(downloads(site)) == ["/000.tar"]
    assert data.classes == ["0", "1", "2"]


def test_shards_that_are_unlike_the_first_are_not_taken_silently(site):
    write_tars(site.folder, [["0"], ["cat", "dog"]])
    with pytest.raises(SampleError, match=r"1\.tar.*other kinds of labels"):
        samples(fl.open(site.url), "shards")
    with pytest.raises(DataError, match=r"other kinds of labels.*counts=False"):
        samples(fl.open(site.url), True)
    write_tars(site.folder, [["0"], ["1"]], ["train/", "val/"])
    with pytest.raises(SampleError, match=r"1\.tar.*another split"):
        samples(fl.open(site.url), "shards")


def test_a_label_beyond_the_stated_classes_is_not_delivered(site):
    write_tars(site.folder, [["0"], ["1"]])
    index(site.folder)
    write_tars(site.folder, [["0"], ["2"]])
    for shuffle in ("shards", True):
        with pytest.raises((DataError, SampleError), match="beyond the 2 classes"):
            samples(fl.open(site.url), shuffle)


def test_a_count_of_zero_is_checked(site):
    write_tars(site.folder, [["0"], [], ["1"]])
    assert len(samples(fl.open(site.url), "shards")) == 2
    write(site.folder / "sizes.json", b'{"0.tar": 1, "1.tar": 0, "2.tar": 0}')
    with pytest.raises(DataError, match=r"2\.tar has samples, but sizes\.json says 0"):
        fl.open(site.url)


def test_a_side_file_that_is_not_json_is_named_and_not_used(site, caplog):
    write_tars(site.folder, [["0"], ["1"]])
    write(site.folder / "sizes.json", b'{"0.tar": 5, "1.tar": 5,}')
    assert len(fl.open(site.url)) == 2 and "sizes.json' is not JSON" in caplog.text


def test_a_field_of_lists_stays_lists_in_a_shard_where_each_has_one_value(site):
    for shard, tags in enumerate([[[1], [2, 3]], [[4], [5]]]):
        write(site.folder / f"{shard}.tfrecord", [record({"jpg": jpeg(0), "t": t}) for t in tags])
        write(site.folder / f"{shard}_stats.json", b'{"successes": 2}')
    found = samples(fl.open(site.url, fields=["t"]), "shards", "t")
    assert [tags for _, tags, _ in found] == [[1], [2, 3], [4], [5]]


@pytest.mark.parametrize("told_by", ["footers", "statistics", "index"])
@pytest.mark.parametrize("failed", [[1, 4], [4], [3, 4, 5]])
def test_img2datasets_parquet_leaves_out_failed_downloads(site, failed, told_by):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    schema = pa.schema(
        dict.fromkeys(["key", "status", "error_message"], pa.string()) | {"jpg": pa.binary()}
    )
    for shard in range(3):
        rows = [
            {"key": str(n), "status": "failed_to_download", "error_message": "timed out"}
            if n in failed
            else {"key": str(n), "status": "success", "jpg": jpeg(n)}
            for n in range(shard * 3, shard * 3 + 3)
        ]
        pq.write_table(pa.Table.from_pylist(rows, schema), site.folder / f"{shard:05}.parquet")
        if told_by == "statistics":
            stats = {"count": 3, "successes": sum("jpg" in row for row in rows)}
            write(site.folder / f"{shard:05}_stats.json", json.dumps(stats).encode())
    if told_by == "index":
        index(site.folder)
    assert len(fl.open(site.url, counts=None if told_by == "footers" else True)) == 9 - len(failed)
    assert_read_alike(site)


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("writer", ["pandas", "hugging face"])
def test_parquet_files_that_each_list_their_own_classes(site, writer, indexed):
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    pq = pytest.importorskip("pyarrow.parquet")
    for shard, names in enumerate([["dog"], ["dog", "cat"]]):
        labels = pd.Categorical(names) if writer == "pandas" else range(len(names))
        table = pa.table(pd.DataFrame({"image": [jpeg(shard)] * len(names), "label": labels}))
        if writer != "pandas":
            info = {"features": {"label": {"_type": "ClassLabel", "names": names}}}
            table = table.replace_schema_metadata({"huggingface": json.dumps({"info": info})})
        pq.write_table(table, site.folder / f"{shard}.parquet")
    if indexed:
        index(site.folder)
    assert_read_alike(site)


def test_tfds_counts_and_class_names(site):
    splits = [{"name": "train", "numBytes": "1", "shardLengths": ["2", "3"]}]
    write(site.folder / "dataset_info.json", json.dumps({"splits": splits}).encode())
    write(site.folder / "label.labels.txt", b"dog\ncat\neel\n")
    for shard, count in enumerate([2, 3]):
        records = [record({"image": jpeg(n), "label": n}) for n in range(count)]
        write(site.folder / f"pets-train.tfrecord-{shard:05}-of-00002", records)
    data = fl.open(site.url, split="train", counts=True)
    assert len(data) == 5 and data.classes == ["dog", "cat", "eel"]
    assert not [path for verb, path, _ in site.requests if verb == "GET" and "00001" in path]
    assert_read_alike(site, split="train")
