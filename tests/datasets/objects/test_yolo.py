"""YOLO's text labels and data.yaml."""

import fsspec
import numpy as np
import pytest
from PIL import ExifTags, Image

import feedline as fl
from feedline.errors import DataError, SampleError
from tests.support.annotations import CLASSES, EXPECTED, scenes_in, write_text, write_yolo

NAMES = "names: [cat, dog]\n"


@pytest.fixture
def root(tmp_path):
    write_yolo(tmp_path / "images/train", tmp_path / "labels/train")
    write_text(tmp_path / "data.yaml", "train: images/train\n" + NAMES)
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "train: images/train\nnames: {1: dog, 0: cat}",
        "train: ../images/train\nnc: 2\n" + NAMES,
        "path: /home/someone/set\ntrain: [images\\train]\nval:\n" + NAMES,
        "train: /content/set/images/train\n" + NAMES,
        "path: images\ntrain: train\n" + NAMES,
        "\ufefftrain: list.txt\r\n" + NAMES,
    ],
)
def test_the_ways_in_which_data_yaml_is_written(root, text):
    write_text(root / "list.txt", "".join(f"./images/train/{name}\r\n" for name in EXPECTED))
    write_text(root / "data.yaml", text)
    for dataset in (fl.open(root / "data.yaml", split="train"), fl.open(root, boxes=True)):
        assert (dataset.classes, scenes_in(dataset)) == (CLASSES, EXPECTED)


@pytest.mark.parametrize(
    ("images", "labels", "names", "split"),
    [
        ("images", "labels", "classes.txt", None),  # Label Studio
        ("", "", "classes.txt", None),  # labelImg
        ("obj_train_data", "obj_train_data", "obj.names", None),  # CVAT
        ("valid", "valid", "valid/_darknet.labels", "val"),  # Roboflow
        ("train/images", "train/labels", "classes.txt", "train"),
        ("images/val", "labels/val", "classes.txt", "val"),
    ],
)
def test_folders_without_data_yaml(tmp_path, images, labels, names, split):
    write_yolo(tmp_path / images, tmp_path / labels)
    write_text(tmp_path / names, "cat\r\ndog\r\n\r\n")
    dataset = fl.open(tmp_path, split=split, boxes=True)
    assert scenes_in(dataset) == EXPECTED
    assert "Left out" not in str(dataset)


def test_cvats_subsets_are_splits(tmp_path):
    for subset in ("train", "validation"):
        write_yolo(tmp_path / f"obj_{subset}_data", tmp_path / f"obj_{subset}_data")
    assert "obj_validation_data" in fl.open(tmp_path, split="val", boxes=True).key(0)


@pytest.mark.parametrize(("upright", "box"), [(True, [0, 0, 20, 10]), (False, [60, 30, 80, 40])])
def test_upright_says_on_which_pixels_the_boxes_were_drawn(root, upright, box):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.new("RGB", (80, 40)).save(root / "images/train/c.jpg", exif=exif)
    [batch] = fl.Loader(fl.open(root / "data.yaml", upright=upright), [], 3)
    assert batch["objects"][2]["boxes"].tolist() == [box]


def test_a_bucket_opens_as_a_folder_does(root):
    bucket = fsspec.filesystem("memory")
    bucket.put(str(root), "yolo-bucket/set", recursive=True)
    try:
        assert scenes_in(fl.open("memory://yolo-bucket/set/data.yaml")) == EXPECTED
        assert scenes_in(fl.open("memory://yolo-bucket/set", boxes=True)) == EXPECTED
    finally:
        bucket.rm("yolo-bucket", recursive=True)


def test_data_yaml_is_only_data(root):
    marker = root / "ran"
    text = f"train: images/train\nnames: [no, 010]\ndownload: touch {marker}\n"
    text += f"extra: !!python/object/apply:os.mkdir ['{marker}']\n"
    assert fl.open(write_text(root / "data.yaml", text)).classes == ["no", "010"]
    with pytest.raises(DataError, match="Download the data if you have not"):
        fl.open(write_text(root / "data.yaml", text.replace("images/train", "absent")))
    assert not marker.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: images/train\nnames: [cat\nnc: 1", "line 3: this is not valid YAML"),
        ("train: images/train\nnc: 3\n" + NAMES, "nc: 3, but 2 names"),
        ("train: images/train\n", "does not name its classes"),
        ("train: images/train\nval: images/train\n" + NAMES, "Choose one"),
        ("just words", "has no train"),
    ],
)
def test_a_wrong_data_yaml_says_why(root, text, cause):
    with pytest.raises(DataError, match=cause):
        fl.open(write_text(root / "data.yaml", text))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 0.5 0.5 0.2", "4 numbers"),
        ("0 0.5 0.5 0.2 0.2 0.9", "6 numbers"),
        ("0 0,5 0,5 0,2 0,2", "not numbers"),
        ("2 0.5 0.5 0.2 0.2", "class 2 is not among"),
        ("0.5 0.5 0.5 0.2 0.2", "class 0.5"),
        ("0 40 20 10 10", "not pixels"),
        ("0 0.5 0.5 -0.2 0.2", "negative width"),
        ("0 nan 0.5 0.2 0.2", "not a number"),
        ("0 0.1 0.1 0.5 0.1 0.5 0.5", "mixes boxes"),
    ],
)
def test_a_malformed_row_names_its_file_and_line(root, row, cause):
    write_text(root / "labels/train/c.txt", f"1.0 0.5 0.5 0.1 0.1\n\n{row}\n")
    dataset = fl.open(root / "data.yaml")
    with pytest.raises(SampleError, match=rf"c\.txt, line 3: .*{cause}"):
        dataset[2]
    assert dataset.source.faulty().tolist() == [False, False, True]


def test_no_label_file_or_row_is_dropped_in_silence(root, caplog):
    assert scenes_in(fl.open(root / "data.yaml"))["b.jpg"] == []
    write_text(root / "labels/train/b.txt", "0 0.5 0.5 1 1\n" * 2)
    write_text(root / "labels/train/lost.txt", "0 0.5 0.5 1 1\n")
    write_text(root / "labels/train/night/lost.txt", "0 0.5 0.5 1 1\n")
    dataset = fl.open(root / "data.yaml")
    assert scenes_in(dataset)["b.jpg"] == [("cat", (0, 0, 80, 40))]
    for words in ("without an image: 2, such as 'lost.txt'", "repeat another: 1"):
        assert words in str(dataset) and words in caplog.text
    (root / "labels").rename(root / "annotations")
    with pytest.raises(DataError, match="have no label files"):
        fl.open(root / "data.yaml")


def test_polygons_and_keypoints(root):
    (root / "labels/train/a.txt").unlink()
    write_text(root / "labels/train/c.txt", "1 0.25 0.5 0.75 0.25 0.5 1\n")
    objects = fl.open(root / "data.yaml", instances=True)[2]["objects"]
    assert objects["boxes"].tolist() == [[0.25, 0.25, 0.75, 1]]
    assert objects["segmentation"] == [[[0.25, 0.5, 0.75, 0.25, 0.5, 1]]]

    write_text(root / "labels/train/c.txt", "1 0.5 0.5 0.5 0.5 0.25 0.75 0 0\n")
    text = f"train: images/train\nkpt_shape: [2, 2]\nflip_idx: [1, 0]\n{NAMES}"
    dataset = fl.open(write_text(root / "data.yaml", text), keypoints=True)
    assert np.array_equal(dataset[2]["objects"]["keypoints"], [[[0.25, 0.75, 2], [0, 0, 0]]])
    assert dataset.schema.objects.flip_order == (1, 0)
    with pytest.raises(DataError, match="no masks"):
        fl.open(root / "data.yaml", instances=True)
