"""What folders mean. Each tree is read from disk, from a bucket and from a tar, alike."""

import importlib.util
import os
import sys

import fsspec
import pytest

import feedline as fl
from tests.support.listings import labels_by_name, make_files, make_tar, make_tree, read_names

TRAIN = [f"train/{name}/0.jpg" for name in "abc"]


def _bucket(path, files):
    pairs = [(name, name) if isinstance(name, str) else name for name in files]
    root = f"memory://{path.parent.name}/data"
    fsspec.filesystem("memory").pipe({f"{root}/{name}": text.encode() for name, text in pairs})
    return root


@pytest.fixture(params=["disk", "bucket", "tar"])
def opened(request, tmp_path_factory):
    def open_tree(files, **arguments):
        path = tmp_path_factory.mktemp("tree") / "data"
        if request.param == "tar":
            return fl.open(make_tar(path.with_suffix(".tar"), files), **arguments)
        return fl.open(
            (make_tree if request.param == "disk" else _bucket)(path, files), **arguments
        )

    return open_tree


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ({"cat/0.jpg": 0, "dog/x/1.jpg": 1}, ["cat", "dog"]),
        ({"10/0.jpg": 0, "2/0.jpg": 1}, ["10", "2"]),
        ({"pets/v1/cat/0.jpg": 0, "pets/v1/dog/0.jpg": 1}, ["cat", "dog"]),
        ({"n01/images/0.jpg": 0, "n02/images/0.jpg": 1}, ["n01", "n02"]),
        ({"images/0.jpg": -1, "images/1.jpg": -1}, []),
        ({"cover.jpg": -1, "a/b/0.jpg": -1, "a/b/1.jpg": -1}, []),
        ({"cat/cat.1.jpg": 0, "cat/cat.2.jpg": 0, "dog/dog.1.jpg": 1}, ["cat", "dog"]),
        ({"train_station/0.jpg": 0, "train_track/0.jpg": 1}, ["train_station", "train_track"]),
        ({"bus/0.jpg": 0, "train/0.jpg": 1}, ["bus", "train"]),
        ({"label=3/0.jpg": 3, "label=10/0.jpg": 10}, list(map(str, range(11)))),
        ({"day=1/class=a%20b/0.jpg": 0, "day=2/class=c/0.jpg": 1}, ["a b", "c"]),
        ({"00000/0.jpg": 0, "00001/0.jpg": 1}, ["00000", "00001"]),
    ],
)
def test_classes_and_wrappers(opened, labels, classes):
    dataset = opened([*labels, "README.txt", "cat/.ipynb_checkpoints/0-checkpoint.jpg"])
    assert (labels_by_name(dataset), dataset.classes) == (labels, classes)


def test_img2datasets_folders_are_shards(opened):
    files = ["00000/0.jpg", "00000/0.txt", "00001/1.jpg", "00000_stats.json", "00000.parquet"]
    assert opened(files).labels.tolist() == [-1, -1]
    assert opened(files, label="folder").labels.tolist() == [0, 1]
    assert opened(files[:2] + files[3:]).labels.tolist() == [-1]


def test_a_lone_folder_is_a_class_when_something_says_so(opened):
    assert opened(["b/0.jpg"], classes=["a", "b"]).labels.tolist() == [1]
    assert opened(["n01/images/0.jpg"], label="folder").classes == ["n01"]
    assert opened([*TRAIN, "val/c/0.jpg"], split="val").labels.tolist() == [2]
    assert opened([*TRAIN, "test/unknown/0.jpg"], split="test").labels.tolist() == [-1]


def test_a_training_split_with_one_class(tmp_path):
    make_files(tmp_path, ["train/b/0.jpg", "val/a/0.jpg", "val/b/0.jpg"])
    assert fl.open(tmp_path / "train").classes == ["b"]
    with pytest.raises(fl.DataError, match="classes 'a', which the training split"):
        fl.open(tmp_path / "val")


def test_a_split_that_only_its_subfolders_show(opened):
    files = [f"{split}/{name}/0.jpg" for split in ("query", "train") for name in "ab"]
    with pytest.raises(fl.DataError, match=r"splits 'query', 'train'.*label='folder'"):
        opened(files)
    assert read_names(opened(files, split="query")) == files[:2]
    assert opened(files, split="all").labels.tolist() == [0, 1, 0, 1]


def test_the_folder_that_holds_each_image_may_be_its_class(opened):
    dataset = opened(["animals/cat/0.jpg", "plants/ash/0.jpg"], label="parent")
    assert (dataset.classes, dataset.labels.tolist()) == (["ash", "cat"], [1, 0])


@pytest.mark.parametrize("wrapper", ["", "archive/"])
def test_a_split_takes_the_training_splits_classes(opened, wrapper):
    def val(own, **arguments):
        names = [*TRAIN, *(f"val/{name}/0.jpg" for name in own)]
        return opened([wrapper + name for name in names], split="val", **arguments)

    assert (val("ac").classes, val("ac").labels.tolist()) == (["a", "b", "c"], [0, 2])
    assert (val("xy").classes, val("xy").labels.tolist()) == (["x", "y"], [0, 1])
    with pytest.raises(fl.DataError, match=r"classes 'd', which the training split.*classes=\['b'"):
        val("bcd")
    assert val("bcd", classes=list("abcd")).labels.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("train", "other"),
    [
        ("train", "val"),
        ("Training", "Test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train2017", "val2017"),
        ("train", "val_blurred"),
        ("trainset", "testset"),
        ("train/images", "evaluation/images"),
        ("ILSVRC2012_img_train", "ILSVRC2012_img_val"),
    ],
)
def test_a_split_that_is_opened_by_its_path(tmp_path, train, other):
    names = [f"{train}/{c}/0.jpg" for c in "abc"] + [f"{other}/{c}/0.jpg" for c in "ac"]
    make_files(tmp_path, [*names, f"{train}/aa/notes.txt"])
    for place in (other, other.partition("/")[0]):
        assert fl.open(tmp_path / place).labels.tolist() == [0, 2]
    assert fl.open(tmp_path / other / "*/*.jpg", label="folder").labels.tolist() == [0, 2]


def test_the_training_splits_images_are_not_listed(tmp_path, monkeypatch):
    make_files(tmp_path, [f"train/{c}/{n}.jpg" for c in "abc" for n in range(50)])
    make_files(tmp_path, ["val/a/0.jpg", "val/c/0.jpg"])
    seen, scandir = [], os.scandir

    class Counting:
        def __init__(self, path):
            self._entries = scandir(path)

        def __enter__(self):
            return (seen.append(entry) or entry for entry in self._entries)

        def __exit__(self, *_):
            self._entries.close()

    monkeypatch.setattr(os, "scandir", Counting)
    assert fl.open(tmp_path / "val", cache=False).labels.tolist() == [0, 2]
    assert len(seen) < 30


def test_a_list_takes_the_training_lists_classes(tmp_path):
    lists = [("train.txt", "0.jpg a\n1.jpg b\n2.jpg c"), ("val.txt", "0.jpg a\n2.jpg c")]
    make_tree(tmp_path, ["0.jpg", "1.jpg", "2.jpg", *lists])
    assert fl.open(tmp_path / "val.txt").labels.tolist() == [0, 2]
    with pytest.raises(fl.DataError, match=r"matches the splits 'train', 'val'.*list"):
        fl.open(tmp_path / "*.txt")


def test_parts_that_are_opened_together_get_one_numbering(tmp_path):
    make_files(tmp_path, [*TRAIN, "val/c/0.jpg", "val/d/0.jpg", "2023/a/0.jpg", "2024/b/0.jpg"])
    assert fl.open([tmp_path / "train", tmp_path / "val"]).labels.tolist() == [0, 1, 2, 2, 3]
    assert fl.open([tmp_path / "train", tmp_path / "2024"]).labels.tolist() == [0, 1, 2, 1]
    assert fl.open(tmp_path / "202*").classes == ["a", "b"]


@pytest.mark.parametrize(
    "names",
    [
        ("train", "val"),
        ("trainset", "testset"),
        ("Training", "PublicTest"),
        ("split=train", "split=holdout"),
        ("train", "test_hard"),
    ],
)
def test_splits_are_not_merged_unasked(opened, names):
    files = [f"all_of_it/{split}/{name}/0.jpg" for split in names for name in "ab"]
    with pytest.raises(fl.DataError, match=r"holds the splits.*split='all'"):
        opened(files)
    assert read_names(opened(files, split=names[1].removeprefix("split="))) == files[2:]
    assert labels_by_name(opened(files, split="all")) == dict(zip(files, [0, 1, 0, 1], strict=True))
    with pytest.raises(fl.DataError, match="no folder for split='dev'"):
        opened(files, split="dev")


@pytest.mark.parametrize("files", [["0.jpg"], ["images/0.jpg"]])
def test_classes_without_labels(opened, files):
    with pytest.raises(fl.DataError, match="label=False"):
        opened(files, classes=["a", "b"])
    dataset = opened(files, classes=["a", "b"], label=False)
    assert (dataset.classes, dataset.labels.tolist()) == (["a", "b"], [-1])


@pytest.mark.parametrize(
    "files",
    [
        [("labels.csv", "id,breed\n0,pug"), "0.jpg"],
        [("data.csv", "id,breed\n0,pug"), "images/0.jpg"],
        [("set/ground_truth.txt", "0.jpg 3"), "set/images/0.jpg"],
        [("_annotations.coco.json", '{"images": [{"file_name": "0.jpg"}]}'), "images/0.jpg"],
    ],
)
def test_a_label_file_is_not_passed_over(opened, files):
    with pytest.raises(fl.DataError, match=rf"{files[0][0]}.*label=False"):
        opened(files)
    assert opened(files, label=False).labels.tolist() == [-1]


def test_other_side_files_are_only_mentioned(opened):
    dataset = opened(["0.jpg", "1.jpg", "predictions.csv", "LICENSE.txt"])
    assert len(dataset) == 2 and "files that are not images: 2" in str(dataset)


def test_masks_beside_their_images(opened):
    files = ["a.jpg", "b_mask.png", "a_mask.png", "b.jpg", ("_classes.csv", "Pixel Value, Class")]
    dataset = opened(files)
    assert read_names(dataset) == ["a.jpg", "b.jpg"]
    assert read_names(dataset, "mask") == ["a_mask.png", "b_mask.png"]
    assert len(opened(files, mask=False)) == 4
    assert read_names(opened(files[:4], exclude="_MASK.png")) == ["a.jpg", "b.jpg"]
    with pytest.raises(fl.DataError, match=r"c\.jpg has no mask.*mask=False"):
        opened([*files, "c.jpg"])
    in_classes = opened([f"{c}/0{ending}" for c in "ab" for ending in (".png", "_mask.png")])
    assert in_classes.has_masks and labels_by_name(in_classes) == {"a/0.png": 0, "b/0.png": 1}


def test_masks_that_only_their_endings_show(tmp_path):
    root = make_files(tmp_path / "same", ["a.jpg", "a.png", "b.jpg", "b.png"])
    for source in root, root / "*":
        with pytest.raises(fl.DataError, match=r"a\.jpg.*a\.png.*mask='\.png'.*mask=False"):
            fl.open(source)
        assert read_names(fl.open(source, mask=".png"), "mask") == ["a.png", "b.png"]
        assert len(fl.open(source, mask=False)) == 4
    root = make_files(tmp_path / "odd", ["a.jpg", "a_L.png", "a1.jpg", "a1_L.png"])
    assert read_names(fl.open(root, mask="_L.png"), "mask") == ["a_L.png", "a1_L.png"]
    with pytest.raises(fl.DataError, match=r"a1\.jpg has no mask"):
        fl.open(root, mask="1_L.png")


def test_globs_go_by_the_same_rules(tmp_path, monkeypatch):
    make_files(tmp_path, ["0.jpg", "0_mask.png", "1.heic"])
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    for pattern in ("*", "**/*"):
        assert read_names(fl.open(tmp_path / pattern, exclude=".heic"), "mask") == ["0_mask.png"]
        assert read_names(fl.open(tmp_path / f"{pattern}.jpg")) == ["0.jpg"]
        with pytest.raises(fl.DataError, match=r"feedline\[heif\]"):
            fl.open(tmp_path / pattern)


@pytest.mark.parametrize(("suffix", "extra"), [("HEIC", "heif"), ("heif", "heif"), ("jxl", "jxl")])
def test_formats_that_need_an_extra(opened, tmp_path, monkeypatch, suffix, extra):
    files = ["0.jpg", "1.jpg", *(f"{n}.{suffix}" for n in (2, 3, 4))]
    assert read_names(opened(files, exclude=[f".{suffix}"])) == files[:2]
    if importlib.util.find_spec(f"pillow_{extra}"):
        assert read_names(opened(files)) == files
    monkeypatch.setitem(sys.modules, f"pillow_{extra}", None)
    with pytest.raises(fl.DataError, match=rf"(?i)2\.{suffix}.*feedline\[{extra}\].*exclude=\["):
        opened(files)


def test_print_says_what_was_understood(tmp_path):
    make_files(tmp_path, [*TRAIN, "val/a/0.jpg", "val/c/0.jpg", "val/x.jpg", "val/b/notes.md"])
    assert str(fl.open(tmp_path / "val")[:1]).splitlines() == [
        "<Dataset of 1 samples, 3 classes>",
        "  Layout:   class folders",
        "  Classes:  'a', 'b', 'c'",
        f"  Labels:   from the folders, numbered as in {tmp_path / 'train'}",
        "  Left out: images that are in no class folder: 1",
        "  Left out: folders without images, which are no classes: 'b'",
        "  Left out: files that are not images: 1 (1 .md)",
    ]
    unlabelled = fl.open(tmp_path / "val", label=False, classes=["a"])
    assert "Labels:   none, so every label is -1" in str(unlabelled)
