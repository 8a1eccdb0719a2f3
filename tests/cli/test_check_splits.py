"""`feedline check` on a root with several splits, and on what `open` understood."""

import shutil

import numpy as np
import pytest

from tests.support.commands import run
from tests.support.images import encoded
from tests.support.shards import jpeg, slim_records, write


def write_images(root, names):
    for number, name in enumerate(names):
        write(root / name, jpeg(number))
    return root


def remarks(items):
    return [item["remark"] for item in items]


def test_a_root_is_compared_split_by_split(tmp_path):
    write_images(tmp_path, [f"{s}/{c}/0.jpg" for s in ("test", "train", "val") for c in "ab"])
    assert run("check", tmp_path, "--strict").exit_code == 0
    shutil.copy(tmp_path / "val/a/0.jpg", tmp_path / "test/a/1.jpg")
    write(tmp_path / "val/c/0.jpg", jpeg(9))
    outcome = run("check", tmp_path, "--json")
    found = outcome.json
    assert outcome.exit_code == 1
    assert [s["name"] for s in found["splits"]] == [
        f"{tmp_path} ({split})" for split in ("train", "test", "val")
    ]
    assert found["leaks"][0]["keys"] == [f"{tmp_path}/test/a/1.jpg", f"{tmp_path}/val/a/0.jpg"]
    assert "'c' is only in" in remarks(found["differing_classes"])[0]
    assert "which the training split" in remarks(found["refused"])[0]


def test_a_split_that_does_not_open_is_a_finding(tmp_path):
    write_images(tmp_path, ["train/a/0.jpg", "train/b/0.jpg", "test/0.jpg"])
    (tmp_path / "test/labels.csv").write_text("id,label\n0,a")
    outcome = run("check", tmp_path, "-o", tmp_path.parent / f"{tmp_path.name}.html")
    assert outcome.exit_code == 1 and "labels.csv" in outcome.output


def test_shards_and_tables_with_splits(tmp_path):
    write(tmp_path / "shards/train-0.tfrecord", slim_records(range(3)))
    write(tmp_path / "shards/evaluation-0.tfrecord", slim_records(range(2, 5)))
    write_images(tmp_path, ["0.jpg"])
    (tmp_path / "all.csv").write_text("file,label,split\n0.jpg,a,train\n0.jpg,a,val")
    for data in ("shards", "all.csv"):
        found = run("check", tmp_path / data, "--json").json
        assert (len(found["splits"]), len(found["leaks"])) == (2, 1)


def test_classes_that_change_their_label(tmp_path):
    write_images(tmp_path, ["x/a/0.jpg", "x/b/0.jpg", "y/b/0.jpg", "y/c/0.jpg"])
    found = run("check", tmp_path / "x", tmp_path / "y", "--json").json
    assert "'b' is 1 in" in remarks(found["differing_classes"])[0]


def test_what_was_understood_and_left_out(tmp_path):
    write_images(tmp_path, ["a/0.jpg", "b/0.jpg", "cover.jpg"])
    (tmp_path / "notes.md").touch()
    outcome = run("check", tmp_path, "--strict", "--json")
    [split] = outcome.json["splits"]
    assert (split["layout"], split["labels_from"]) == ("class folders", "the folders")
    assert remarks(split["left_out"]) == ["images that are in no class folder: 1"]
    assert outcome.exit_code == 1 and "1 .md" in split["unused"][0]
    assert "none, so every label is -1" in run("check", tmp_path / "a").output


@pytest.mark.parametrize(
    ("labels", "words"),
    [([3, 3], "every label is the class '3'"), (range(21), "ids"), ([0, 1, -1], "the label -1")],
)
def test_labels_that_look_wrong(tmp_path, labels, words):
    write_images(tmp_path, ["0.jpg"])
    (tmp_path / "list.txt").write_text("".join(f"0.jpg {label}\n" for label in labels))
    [split] = run("check", tmp_path / "list.txt", "--json").json["splits"]
    assert words in remarks(split["doubtful_labels"])[0]


def test_masks_of_0_and_255(tmp_path):
    mask = np.zeros((24, 32), np.uint8)
    mask[5:12, 8:20] = 255
    write(write_images(tmp_path, ["0.jpg"]) / "0_mask.png", encoded(mask, "PNG"))
    outcome = run("check", tmp_path, "--json")
    assert outcome.exit_code == 1
    assert "map_masks(threshold=128)" in remarks(outcome.json["splits"][0]["doubtful_masks"])[0]
