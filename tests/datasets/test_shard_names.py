"""Which shards a folder, a pattern or a split means, and what their places say of their labels."""

import glob
import os

import fsspec
import pytest

import feedline as fl
from tests.support.listings import labels_by_name, make_files, make_tar, read_names


def make_shards(root, names):
    """Each has one image, whose bytes are the shard's name."""
    for name in names:
        make_tar(root / name, [("0.jpg", name), ("0.cls", "1")])
    return root


def write_parquet(path, **columns):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize(
    ("split", "chosen", "others"),
    [
        ("test", ["test-0.tar", "test-1.tar"], ["test2015-0.tar", "test-dev-0.tar"]),
        ("test2015", ["test2015-0.tar"], ["test-0.tar"]),
        ("test", ["coco_test_0.tar"], ["coco_test_hard_0.tar"]),
        ("train", ["train-0.tar"], ["evaluation-0.tar"]),
        ("train", ["train-0.tar"], ["extra-0.tar"]),
        ("extra", ["extra-0.tar"], ["train-0.tar"]),
        ("trainset", ["trainset.tar"], ["testset.tar"]),
        ("train", ["train_cats_0.tar", "train_dogs_0.tar"], ["val_cats_0.tar"]),
        ("train", ["train1899.tar", "train1900.tar"], ["val0000.tar"]),
        ("train", ["train00-2071.tar", "train01-2071.tar"], ["test00-687.tar"]),
        ("train", ["train-1234.tar", "train-a3f0.tar"], ["val-1234.tar"]),
        ("val", ["val/0.tar"], ["train/0.tar"]),
        ("testset", ["testset/0.tar"], ["trainset/0.tar"]),
        ("val", ["split=val/0.tar"], ["split=train/0.tar"]),
    ],
)
def test_splits(tmp_path, split, chosen, others):
    make_shards(tmp_path, chosen + others)
    for source in tmp_path, tmp_path / ("*/*.tar" if "/" in chosen[0] else "*.tar"):
        assert read_names(fl.open(source, split=split)) == chosen
        assert read_names(fl.open(source, split="all")) == sorted(chosen + others)
        with pytest.raises(fl.DataError, match=r"holds the splits.*split='all'"):
            fl.open(source)
        with pytest.raises(fl.DataError, match="no shards for split='holdout'"):
            fl.open(source, split="holdout")
    assert len(fl.open([tmp_path / name for name in chosen + others])) == len(chosen + others)


def test_a_split_that_could_be_either_of_two(tmp_path):
    with pytest.raises(fl.DataError, match="'test2014', 'test2015'"):
        fl.open(make_shards(tmp_path, ["test2014-0.tar", "test2015-0.tar"]), split="test")


def test_a_pattern_that_matches_only_the_splits_folder(tmp_path):
    make_shards(tmp_path, ["train/0.tar"])
    assert read_names(fl.open(tmp_path / "*/*.tar", split="train")) == ["train/0.tar"]


def test_splits_inside_a_tar_with_labels(tmp_path):
    files = ["train/0.jpg", ("train/0.cls", "b"), "val/0.jpg", ("val/0.cls", "c")]
    path = make_tar(tmp_path / "data.tar", files)
    with pytest.raises(fl.DataError, match="holds the splits 'train', 'val'"):
        fl.open(path)
    assert labels_by_name(fl.open(tmp_path, split="val")) == {"val/0.jpg": 1}
    assert len(fl.open(make_tar(tmp_path / "train.tar", files[:2]), split="train")) == 1


@pytest.mark.parametrize("form", ["{}-0.tar", "pets_{}.tar", "{}/0.tar"])
@pytest.mark.parametrize("classes", ["ac", "c"])
def test_shards_take_the_training_shards_classes(tmp_path, form, classes):
    make_tar(tmp_path / form.format("train"), [f"{name}/0.jpg" for name in "abc"])
    path = make_tar(tmp_path / form.format("val"), [f"{name}/0.jpg" for name in classes])
    for val in fl.open(path), fl.open(tmp_path, split="val"):
        assert (val.classes, val.labels.tolist()[-1]) == (["a", "b", "c"], 2)


def test_names_in_parquet_take_the_training_classes(tmp_path):
    write_parquet(tmp_path / "train-0.parquet", image=[b"0", b"1"], label=["a", "b"])
    write_parquet(tmp_path / "test-0.parquet", image=[b"2"], label=["b"])
    assert fl.open(tmp_path, split="test").labels.tolist() == [1]


def test_hive_partitions(tmp_path):
    for split, label, count in (("train", 3, 2), ("train", 10, 3), ("test", 3, 1)):
        path = tmp_path / f"split={split}/label={label}/part-0.parquet"
        write_parquet(path, image=[str(label).encode()] * count)
    train = tmp_path / "split=train"
    for dataset in (
        fl.open(train),
        fl.open(train / "*/*.parquet", label="label"),
        fl.open(tmp_path, split="train"),
    ):
        assert [(int(s["image"]), s["label"]) for s in dataset] == [(10, 10)] * 3 + [(3, 3)] * 2
    assert fl.open(train / "label=3/part-0.parquet").labels.tolist() == [3, 3]
    assert fl.open(train, label=False).labels.tolist() == [-1] * 5


def test_hive_partitions_of_paths(tmp_path):
    make_files(tmp_path, ["a.jpg", "b.jpg", "c.jpg"])
    for label, names in ((3, "ab"), (4, "c")):
        paths = [str(tmp_path / f"{name}.jpg") for name in names]
        write_parquet(tmp_path / f"table/label={label}/0.parquet", image=paths)
    assert labels_by_name(fl.open(tmp_path / "table")) == {"a.jpg": 3, "b.jpg": 3, "c.jpg": 4}


def test_a_clone_from_the_hub(tmp_path):
    make_files(tmp_path, ["README.md", "assets/banner.png"])
    for split in ("train", "test"):
        path = tmp_path / f"plain_text/{split}-00000-of-00001.parquet"
        write_parquet(path, image=[split.encode()], label=[0])
    assert read_names(fl.open(tmp_path, split="test")) == ["test"]
    with pytest.raises(fl.DataError, match="holds the splits"):
        fl.open(tmp_path)
    write_parquet(tmp_path / "large/test-00000-of-00001.parquet", image=[b"large"], label=[0])
    with pytest.raises(fl.DataError, match=r"folders 'large', 'plain_text'\. Open one"):
        fl.open(tmp_path, split="test")


def test_an_archive_in_a_folder_of_images_is_not_the_dataset(tmp_path):
    make_shards(make_files(tmp_path, ["README.md", "cat/0.jpg", "dog/0.jpg"]), ["backup/old.tar"])
    assert fl.open(tmp_path).classes == ["cat", "dog"]


def test_patterns_under_a_folder_with_brackets(tmp_path):
    names = ["0.tar", "1.tar"]
    root = make_shards(tmp_path / "run[1]", names)
    bucket = f"memory://{tmp_path.name}/run[1]"
    fsspec.filesystem("memory").pipe({f"{bucket}/{n}": (root / n).read_bytes() for n in names})
    for folder in str(root), bucket:
        for source in folder, f"{folder}/*.tar", f"{folder}/{{0..1}}.tar":
            assert read_names(fl.open(source)) == names


def test_a_pattern_that_gives_backslashes_as_on_windows(tmp_path, monkeypatch):
    make_shards(tmp_path, ["train/0.tar", "val/0.tar"])
    (tmp_path / "val/labels.txt").write_text("0:a\n1:b")
    usual, found = fl.open(tmp_path / "*/*.tar", split="val"), glob.glob

    def backslashed(pattern, **options):
        paths = (path.removeprefix(str(tmp_path)) for path in found(pattern, **options))
        return [str(tmp_path) + path.replace("/", "\\") for path in paths]

    pattern = str(tmp_path / "*/*.tar")
    with monkeypatch.context() as patch:
        patch.setattr(glob, "glob", backslashed)
        patch.setattr(os, "sep", "\\")
        dataset = fl.open(pattern, split="val")
    assert (dataset.classes, dataset.fingerprint) == (["a", "b"], usual.fingerprint)


def test_webdatasets_double_colon(tmp_path, monkeypatch):
    monkeypatch.chdir(make_shards(tmp_path, ["a.tar", "b0.tar", "b1.tar"]))
    for source in "a.tar::b{0..1}.tar", f"{tmp_path}/a.tar::{tmp_path}/b*.tar":
        assert read_names(fl.open(source)) == ["a.tar", "b0.tar", "b1.tar"]


def test_names_with_dots_in_a_tar(tmp_path):
    files = ["c.1.jpg", ("c.1.cls", "1"), "c.jpg", ("c.cls", "0"), "c.v2.jpg", ("c.v2.cls", "2")]
    dataset = fl.open(make_tar(tmp_path / "a.tar", files))
    assert labels_by_name(dataset) == {"c.jpg": 0, "c.1.jpg": 1, "c.v2.jpg": 2}
    assert fl.open(make_tar(tmp_path / "b.tar", files[:2]), image="jpg").labels.tolist() == [1]
    views = make_tar(tmp_path / "c.tar", ["c.0.jpg", "c.1.jpg", ("c.cls", "3")])
    with pytest.raises(fl.DataError, match="several images"):
        fl.open(views)
    assert labels_by_name(fl.open(views, image="1.jpg")) == {"c.1.jpg": 3}


def test_a_folder_named_for_its_shard(tmp_path):
    for name in ("part_00", "part_01", "n01440764", "n01443537"):
        make_tar(tmp_path / f"{name}.tar", [f"{name}/0.jpg"])
    assert fl.open(tmp_path / "part*.tar").labels.tolist() == [-1, -1]
    assert fl.open(tmp_path / "n*.tar").classes == ["n01440764", "n01443537"]


def test_a_tar_of_a_hidden_folder(tmp_path):
    path = make_tar(tmp_path / "a.tar", ["home/.cache/a/0.jpg", "home/.cache/b/0.jpg"])
    with pytest.raises(fl.DataError, match="hidden=True"):
        fl.open(path)
    assert fl.open(path, hidden=True).classes == ["a", "b"]
