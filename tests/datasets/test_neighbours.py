"""A split beside a training split of another name or kind, and neighbours that are no splits."""

import gzip
import os

import numpy as np
import pytest

import feedline as fl
from feedline.storage import retries
from tests.support.listings import make_tar, make_tree
from tests.support.shards import tar_bytes, write
from tests.support.web import serving

FOLDERS = [f"train/{name}/0.jpg" for name in "abc"]


def table(path, labels):
    return path, "file,label\n" + "".join(f"0.jpg,{label}\n" for label in labels)


def members(labels):
    return [part for n, label in enumerate(labels) for part in (f"{n}.jpg", (f"{n}.cls", label))]


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ([*FOLDERS, "PublicTest/a/0.jpg", "PublicTest/c/0.jpg"], "PublicTest"),
        ([*(f"pets_{name}" for name in FOLDERS), "val/a/0.jpg", "val/c/0.jpg"], "val"),
        ([*FOLDERS, "0.jpg", table("val.csv", "ac")], "val.csv"),
        ([*FOLDERS, "val/0.jpg", table("val/list.csv", "ac")], "val/list.csv"),
        (["0.jpg", table("train.csv", "abc"), table("test_labels.csv", "ac")], "test_labels.csv"),
        (
            ["val/0.jpg", table("train/list.csv", "abc"), table("val/list.csv", "ac")],
            "val/list.csv",
        ),
    ],
)
def test_a_split_is_numbered_like_a_training_split_of_another_form(tmp_path, files, place):
    assert fl.open(make_tree(tmp_path, files) / place).labels.tolist() == [0, 2]


def test_a_tar_is_numbered_like_the_training_folder(tmp_path):
    make_tree(tmp_path, FOLDERS)
    assert fl.open(make_tar(tmp_path / "val.tar", ["a/0.jpg", "c/0.jpg"])).labels.tolist() == [0, 2]


def test_the_training_classes_are_those_that_opening_it_gives(tmp_path):
    deep = [*(f"train/d/{n}/notes.txt" for n in range(9) if n != 4), "train/d/4/0.jpg"]
    make_tree(tmp_path, [*FOLDERS, *deep, "train/aa/0.heic", "val/a/0.jpg", "val/c/0.jpg"])
    for split in ("train", "val"):
        assert fl.open(tmp_path / split, exclude=".heic").classes == [*"abcd"]


def test_the_training_split_of_another_dataset_is_not_used(tmp_path):
    make_tree(tmp_path, [*(f"x_{name}" for name in FOLDERS), "y_val/a/0.jpg", "y_val/c/0.jpg"])
    assert fl.open(tmp_path / "y_val").classes == ["a", "c"]


def test_classes_that_differ_only_in_case_are_refused(tmp_path):
    make_tree(tmp_path, [*FOLDERS, "val/A/0.jpg", "val/C/0.jpg"])
    with pytest.raises(fl.DataError, match="'A', 'C', which the training split"):
        fl.open(tmp_path / "val")


def test_shards_that_list_fewer_classes_than_training_are_renumbered(tmp_path):
    make_tree(tmp_path, [("train/labels.txt", "0:a\n1:b\n2:c"), ("val/labels.txt", "0:a\n1:c")])
    make_tar(tmp_path / "train/0.tar", members("012"))
    make_tar(tmp_path / "val/0.tar", members("01"))
    assert fl.open(tmp_path, split="val").labels.tolist() == [0, 2]


def test_parquet_that_lists_fewer_classes_than_training_is_renumbered(tmp_path):
    datasets = pytest.importorskip("datasets")
    for split, names in (("train", "abc"), ("val", "ac")):
        rows = datasets.Dataset.from_dict({"image": [b"x"] * len(names), "label": [*names]})
        rows.class_encode_column("label").to_parquet(tmp_path / f"{split}.parquet")
    assert fl.open(tmp_path, split="val").labels.tolist() == [0, 2]


@pytest.mark.skipif(os.name == "nt", reason="the file would not be sparse")
def test_beside_large_training_shards_named_labels_need_classes(tmp_path):
    os.truncate(make_tar(tmp_path / "train-0.tar", members("abc")), 3 * 10**9)
    named = make_tar(tmp_path / "val-0.tar", members("ac"))
    with pytest.raises(fl.DataError, match=r"train-0\.tar.*classes=train\.classes"):
        fl.open(named)
    assert fl.open(named, classes=[*"abc"]).labels.tolist() == [0, 2]
    assert fl.open(make_tar(tmp_path / "test-0.tar", members("02"))).labels.tolist() == [0, 2]


def test_an_outage_does_not_leave_a_split_with_its_own_numbers(tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0)
    with serving(tmp_path) as site:
        make_tree(site.folder, ["0.jpg", table("train.csv", "abc"), table("val.csv", "ac")])
        site.status = lambda address: 503 if "train.csv" in address else None
        with pytest.raises(fl.DataError, match=r"train\.csv could not be read"):
            fl.open(f"{site.url}/val.csv")


@pytest.mark.parametrize("in_tar", [False, True])
@pytest.mark.parametrize("folder", ["{}/label={}", "split={}/label={}", "label={1}/split={0}"])
def test_splits_of_partitions_are_not_merged(tmp_path, folder, in_tar):
    files = [f"{folder.format(*pair)}/0.jpg" for pair in (("train", 1), ("train", 2), ("val", 2))]
    place = make_tar(tmp_path / "a.tar", files) if in_tar else make_tree(tmp_path, files)
    with pytest.raises(fl.DataError, match="split='train'"):
        fl.open(place)
    assert fl.open(place, split="val").labels.tolist() == [2]
    assert sorted(fl.open(place, split="all").labels.tolist()) == [1, 2, 2]


def test_classes_with_the_words_of_splits_in_their_names(tmp_path):
    names = ["car", "test_tube", "train"]
    assert fl.open(make_tree(tmp_path, [f"{name}/0.jpg" for name in names])).classes == names


@pytest.mark.parametrize(
    "names",
    [["train_a-0", "train_b-0"], ["train", *(f"class-{c}" for c in "abcdefghijklmnopqrst")]],
)
def test_shards_without_test_data_open_together(tmp_path, names):
    for name in names:
        make_tar(tmp_path / f"{name}.tar", members("0"))
    assert len(fl.open(tmp_path / "*.tar")) == len(names)


def test_dots_in_names_lose_no_image_of_a_tar_of_folders(tmp_path):
    files = ["a/x.jpg", "a/x.edited.jpg", "b/St.John.jpg", "b/St.Paul.jpg", "b/y.jpg"]
    assert fl.open(make_tar(tmp_path / "a.tar", files)).labels.tolist() == [0, 0, 1, 1, 1]
    parts = [f"x/{n}.{part}" for n in range(3) for part in ("jpg", "depth.png")]
    assert len(fl.open(make_tar(tmp_path / "b.tar", parts))) == 3


def test_a_tar_that_was_written_empty_is_no_damage(tmp_path):
    make_tar(tmp_path / "0.tar", members("0"))
    write(tmp_path / "1.tar.gz", gzip.compress(tar_bytes({})))
    write(tmp_path / "2.tar", tar_bytes({}))
    write(tmp_path / "2_stats.json", b'{"successes": 0}')
    data = fl.open(tmp_path)
    assert len(data) == 1
    assert "shards without samples: '1.tar.gz', '2.tar'" in str(data)


def test_a_class_file_without_names_is_reported(tmp_path):
    make_tar(tmp_path / "0.tar", members("01"))
    write(tmp_path / "labels.txt", b"")
    assert "labels.txt, which gives no label a name" in str(fl.open(tmp_path))


def test_a_flat_folder_opens_beside_coco_boxes(tmp_path):
    make_tree(tmp_path, ["0.jpg", ("_annotations.coco.json", '{"file_name": "0.jpg"}')])
    assert len(fl.open(tmp_path)) == 1


def test_a_title_under_the_header_is_no_sample(tmp_path):
    make_tree(tmp_path, ["0.jpg", ("t.csv", "file,label\nfirst batch\n#checked\n0.jpg,a")])
    assert len(fl.open(tmp_path / "t.csv")) == 1


def test_the_refusal_of_a_refilled_part_names_the_earlier_split():
    data = fl.open(np.zeros((20, 2, 2, 3), np.uint8), label=np.arange(20) // 5)
    earlier = fl.Loader(data.split(0.8, 0.2, stratify=True)[1], [], 1).state_dict()
    with pytest.raises(fl.ConfigError, match=r"split\(0\.8, 0\.2, stratify=True\)"):
        fl.Loader(data.split(0.8, 0.1, 0.1, stratify=True)[2], [], 1).load_state_dict(earlier)
