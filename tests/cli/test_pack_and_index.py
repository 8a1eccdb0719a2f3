import os

import pytest

import feedline as fl
from tests.support.commands import refusal, run
from tests.support.images import write_photos
from tests.support.shards import slim_records, write


def test_pack(tmp_path):
    paths = write_photos(tmp_path / "data" / "train", count=6)
    write(paths[0], b"broken")
    command = ["pack", tmp_path / "data", tmp_path / "out", "--split", "train", "--skip-bad"]
    result = run(*command, "--format", "webdataset")
    assert "Wrote 5 samples (1 left out)" in result.output and paths[0].name in result.output
    assert sorted(os.listdir(tmp_path / "out")) == [
        "feedline-counts.json",
        "labels.txt",
        "shard-00000-of-00001.tar",
    ]
    assert "--overwrite" in refusal(*command)
    assert "among the data" in refusal("pack", tmp_path / "data" / "train", paths[0].parent / "out")
    assert run(*command, "--overwrite", "--json").json["samples"] == 5
    assert len(fl.open(tmp_path / "out" / "*.tfrecord")) == 5


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps seek indexes only in memory")
def test_index_leaves_training_nothing_to_add(tmp_path, monkeypatch):
    write_photos(tmp_path / "data", count=6, size=(200, 300))
    steps = fl.recipes.imagenet(train=True)
    list(fl.Loader(fl.open(tmp_path / "data"), steps, 6))  # loads the kernels from the usual cache
    run("pack", tmp_path / "data", tmp_path / "out")
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))

    def sizes():
        files = (path for kind in ("seek", "listings") for path in tmp_path.glob(f"cache/{kind}/*"))
        return {path: path.stat().st_size for path in files}

    result = run("index", tmp_path / "out")
    assert result.exit_code == 0 and "Indexed 6 samples" in result.output
    filled = sizes()
    assert {path.parent.name for path, size in filled.items() if size} == {"seek", "listings"}
    list(fl.Loader(fl.open(tmp_path / "out"), steps, 6, shuffle=True))
    assert sizes() == filled


def test_index_reports_what_cannot_be_loaded(tmp_path, monkeypatch):
    path = write(tmp_path / "a.tfrecord", b"".join(slim_records(range(3)))[:-9])
    result = run("index", path)
    assert result.exit_code == 1 and "record 2 at offset" in result.output
    monkeypatch.setenv("FEEDLINE_CACHE", "off")
    assert "the cache is off" in refusal("index", path)
