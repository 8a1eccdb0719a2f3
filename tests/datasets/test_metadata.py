"""Folders whose labels are in a table among the images."""

import json

import pytest

import feedline as fl
from tests.support.listings import labels_by_name, make_tar, make_tree, read_names


def table(suffix, *rows):
    if suffix == "jsonl":
        return "\n".join(map(json.dumps, rows))
    return "\n".join(",".join(map(str, cells)) for cells in [rows[0], *(r.values() for r in rows)])


def metadata(folder, suffix, labels):
    rows = [{"file_name": n, "label": label, "text": f"of {n}"} for n, label in labels.items()]
    return [f"{folder}{name}" for name in labels] + [
        (f"{folder}metadata.{suffix}", table(suffix, *rows))
    ]


suffixes = pytest.mark.parametrize("suffix", ["csv", "jsonl"])


@suffixes
@pytest.mark.parametrize("labels", [{"1.jpg": 4, "0.jpg": 2}, {"a/0.jpg": 1, "b/0.jpg": 0}])
def test_labels_and_fields(tmp_path, suffix, labels):
    dataset = fl.open(make_tree(tmp_path, metadata("", suffix, labels)), fields=["text"])
    assert labels_by_name(dataset) == labels
    assert [sample["text"] for sample in dataset] == [f"of {name}" for name in labels]
    assert f"metadata.{suffix}" in str(dataset)
    assert fl.open(tmp_path, label=False).labels.tolist() == [-1, -1]


@suffixes
def test_each_split_has_its_table(tmp_path, suffix):
    train = metadata("train/", suffix, {"0.jpg": "a", "1.jpg": "b", "2.jpg": "c"})
    make_tree(tmp_path, train + metadata("test/", suffix, {"0.jpg": "c"}))
    assert fl.open(tmp_path, split="test").labels.tolist() == [2]
    assert fl.open(tmp_path, split="all").labels.tolist() == [2, 0, 1, 2]
    with pytest.raises(fl.DataError, match="holds the splits"):
        fl.open(tmp_path)
    with pytest.raises(fl.DataError, match="holds the splits"):
        fl.open(
            make_tree(
                tmp_path / "x/wrapper", train + metadata("val/", suffix, {"0.jpg": "c"})
            ).parent
        )


def test_a_table_in_parquet(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    make_tree(tmp_path, ["0.jpg", "1.jpg"])
    rows = pa.table({"file_name": ["0.jpg", "1.jpg"], "label": [5, 3]})
    pq.write_table(rows, tmp_path / "metadata.parquet")
    assert labels_by_name(fl.open(tmp_path)) == {"0.jpg": 5, "1.jpg": 3}


@suffixes
def test_one_table_above_the_splits(tmp_path, suffix):
    make_tree(tmp_path, metadata("", suffix, {"train/0.jpg": "a", "test/0.jpg": "b"}))
    for dataset in fl.open(tmp_path, split="test"), fl.open(tmp_path / "test"):
        assert labels_by_name(dataset) == {"test/0.jpg": 1}


def test_a_table_with_a_column_for_the_split(tmp_path):
    text = "file_name,split,label\n0.jpg,train,a\n1.jpg,test,b"
    make_tree(tmp_path, ["0.jpg", "1.jpg", ("metadata.csv", text)])
    assert labels_by_name(fl.open(tmp_path, split="test")) == {"1.jpg": 1}


def test_a_table_without_labels_leaves_them_to_the_folders(tmp_path):
    text = "file_name,owner\nb/0.jpg,x\na/0.jpg,y"
    make_tree(tmp_path, ["a/0.jpg", "b/0.jpg", ("metadata.csv", text)])
    assert "'owner'" in str(fl.open(tmp_path))
    for dataset in fl.open(tmp_path), fl.open(tmp_path, fields=["owner"]):
        assert labels_by_name(dataset) == {"a/0.jpg": 0, "b/0.jpg": 1}
    assert labels_by_name(fl.open(tmp_path, label="owner")) == {"a/0.jpg": 1, "b/0.jpg": 0}


def test_another_table_of_that_name_gives_way_to_class_folders(tmp_path):
    make_tree(tmp_path, ["train/a/0.jpg", "train/b/0.jpg", ("metadata.csv", "id,class\n7,a")])
    assert fl.open(tmp_path / "train").labels.tolist() == [0, 1]


def test_images_that_the_table_lacks_are_not_dropped_unasked(tmp_path):
    make_tree(tmp_path, [*metadata("", "csv", {"0.jpg": 1}), "1.jpg"])
    with pytest.raises(fl.DataError, match=r"1 of the 2 images.*1\.jpg.*open that file.*label="):
        fl.open(tmp_path)
    assert read_names(fl.open(tmp_path / "metadata.csv")) == ["0.jpg"]


def test_a_table_in_a_tar_is_named(tmp_path):
    path = make_tar(tmp_path / "a.tar", metadata("", "csv", {"a/0.jpg": 1, "b/0.jpg": 0}))
    with pytest.raises(fl.DataError, match=r"metadata\.csv.*Unpack"):
        fl.open(path)


def test_tiny_imagenet(tmp_path):
    rows = "val_0.JPEG\tn03\t0\t32\t44\t62\nval_1.JPEG\tn01\t5\t5\t57\t59\n"
    files = [f"train/n0{n}/{name}" for n in (1, 2, 3) for name in ("images/0.JPEG", "boxes.txt")]
    files += ["val/images/val_0.JPEG", "val/images/val_1.JPEG", ("val/val_annotations.txt", rows)]
    make_tree(tmp_path, [*files, "test/images/test_0.JPEG", "wnids.txt", "words.txt"])
    classes = fl.open(tmp_path / "train").classes
    for arguments in ({}, {"classes": classes}):
        val = fl.open(tmp_path, split="val", **arguments)
        assert (val.classes, val.labels.tolist()) == (["n01", "n02", "n03"], [2, 0])
    assert fl.open(tmp_path / "val/images").labels.tolist() == [2, 0]
    assert fl.open(tmp_path / "test").labels.tolist() == [-1]
