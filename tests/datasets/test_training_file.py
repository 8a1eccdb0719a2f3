"""A folder of one split, beside a training split that is a single file."""

import pytest

import feedline as fl
from tests.support.shards import jpeg, tar_bytes, write


def write_table(root):
    for name in "abc":
        write(root / "images" / f"{name}.jpg", jpeg(0))
    rows = [f"images/{name}.jpg,{name}" for name in "abc"]
    (root / "train.csv").write_text("\n".join(["file,label", *rows]))


def write_tar(root):
    write(root / "train.tar", tar_bytes({f"{name}/{name}0.jpg": jpeg(0) for name in "abc"}))


@pytest.mark.parametrize("write_training", [write_table, write_tar])
def test_the_folder_is_numbered_as_that_file_is(tmp_path, write_training):
    write_training(tmp_path)
    for name in "ac":
        write(tmp_path / "val" / name / "0.jpg", jpeg(1))
    val = fl.open(tmp_path / "val")
    assert list(val.classes) == ["a", "b", "c"] and [val[i]["label"] for i in range(2)] == [0, 2]
    assert fl.open(tmp_path / "val", classes=["a", "c"])[1]["label"] == 1
    write(tmp_path / "val" / "d" / "0.jpg", jpeg(2))
    with pytest.raises(fl.DataError, match="'d'"):
        fl.open(tmp_path / "val")
