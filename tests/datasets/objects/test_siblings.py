"""A validation split is numbered like its training split, whatever classes it shows."""

import json

import numpy as np
import pytest

import feedline as fl
from feedline.errors import DataError
from feedline.formats import protobuf, tfrecord
from tests.support.annotations import write_images, write_text
from tests.support.shards import jpeg, write

TRAINING = ["ant", "cat", "dog"]
BOX = [1, 1, 5, 5]


def coco(names, unused=(), filler=""):
    return json.dumps(
        {
            "images": [{"id": 0, "file_name": "a.jpg", "note": filler}],
            "annotations": [
                {"image_id": 0, "category_id": i, "bbox": BOX} for i in range(len(names))
            ],
            "categories": [{"id": i, "name": name} for i, name in enumerate([*names, *unused])],
        }
    )


def cell(names):
    return {"boxes": [BOX] * len(names), "labels": names}


# Each of these writes a split with an object of each class, and returns how to open it.


def coco_files(root, split, names):
    write_images(root / f"{split}2017", "a")
    text = coco(names, filler="x" * 3_000_000)
    return write_text(root / f"annotations/instances_{split}2017.json", text), {}


def coco_root(root, split, names):
    coco_files(root, split, names)
    return root, {"split": split}


def coco_folders(root, split, names):
    write_images(root / split, "a")
    write_text(root / split / "result.json", coco(names))
    return root / split, {}


def yolo_folders(root, split, names):
    write_images(root / split / "images", "a")
    rows = "".join(f"{i} .5 .5 .2 .2\n" for i in range(len(names)))
    write_text(root / split / "labels/a.txt", rows)
    write_text(root / split / "classes.txt", "\n".join(names))
    return root, {"split": split}


def yolo_images(root, split, names):
    yolo_folders(root, split, names)
    return root / split / "images", {}


def cvat_folders(root, split, names):
    write_images(root / split / "images", "a")
    labels = "".join(f"<label><name>{name}</name></label>" for name in names)
    boxes = "".join(f'<box label="{name}" xtl="1" ytl="1" xbr="5" ybr="5"/>' for name in names)
    meta = f"<meta><task><labels>{labels}</labels></task></meta>"
    text = f'<annotations>{meta}<image name="a.jpg">{boxes}</image></annotations>'
    return write_text(root / split / "annotations.xml", text), {}


def metadata_root(root, split, names):
    write_images(root / split, "a")
    line = {"file_name": "a.jpg", "objects": cell(names)}
    write_text(root / split / "metadata.jsonl", json.dumps(line))
    return root, {"split": split}


def metadata_folders(root, split, names):
    metadata_root(root, split, names)
    return root / split, {}


def json_lines(root, split, names):
    write_images(root, "a")
    line = {"image": "a.jpg", "objects": cell(names)}
    return write_text(root / f"{split}.jsonl", json.dumps(line)), {}


def parquet_shards(root, split, names):
    parquet, arrow = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow")
    (root / "data").mkdir(exist_ok=True)
    parts = np.array_split(names, 2 if split == "train" else 1)
    for i, part in enumerate(parts):
        table = arrow.table({"image": [jpeg(0)], "objects": [cell(part.tolist())]})
        parquet.write_table(table, root / f"data/{split}-0000{i}-of-0000{len(parts)}.parquet")
    return root, {"split": split}


def api_records(root, split, names):
    sides = {"xmin": 0.1, "ymin": 0.1, "xmax": 0.5, "ymax": 0.5}
    features = {f"image/object/bbox/{s}": np.full(len(names), v, "f4") for s, v in sides.items()}
    features["image/object/class/label"] = np.array([TRAINING.index(n) + 1 for n in names])
    features["image/object/class/text"] = [name.encode() for name in names]
    example = protobuf.example({"image/encoded": [jpeg(0)]} | features)
    write(root / f"{split}.record", tfrecord.framed(example))
    return root / f"{split}.record", {}


@pytest.mark.parametrize(
    "layout",
    [
        *(coco_files, coco_root, coco_folders, yolo_folders, yolo_images, cvat_folders),
        *(metadata_root, metadata_folders, json_lines, parquet_shards, api_records),
    ],
)
@pytest.mark.parametrize("names", [["dog", "cat"], ["cat"]])
def test_a_split_takes_the_training_splits_numbers(tmp_path, layout, names):
    layout(tmp_path, "train", TRAINING)
    source, arguments = layout(tmp_path, "val", names)
    dataset = fl.open(source, boxes=True, **arguments)
    assert dataset.classes == TRAINING
    assert dataset[0]["objects"]["labels"].tolist() == list(map(TRAINING.index, names))


def test_the_splits_of_a_dataset_dict_are_numbered_alike():
    datasets = pytest.importorskip("datasets")
    splits = {
        split: datasets.Dataset.from_dict({"image": [jpeg(0)], "objects": [cell(names)]})
        for split, names in (("train", TRAINING), ("test", ["dog"]))
    }
    dataset = fl.open(datasets.DatasetDict(splits), split="test", boxes=True)
    assert (dataset.classes, dataset[0]["objects"]["labels"].tolist()) == (TRAINING, [2])


def test_raw_ids_stay_the_splits_own_and_only_a_used_class_must_be_trainings(tmp_path):
    write_images(tmp_path, "a")
    write_text(tmp_path / "train.json", coco(TRAINING))
    dataset = fl.open(write_text(tmp_path / "val.json", coco(["dog", "cat"], unused=["elk"])))
    assert (dataset.classes, dataset.category_ids.tolist()) == (TRAINING, [-1, 1, 0])
    with pytest.raises(DataError, match=r"'elk', which the training split .* lacks"):
        fl.open(write_text(tmp_path / "test.json", coco(["dog", "elk"])))
