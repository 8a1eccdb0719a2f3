"""Boxes in tables, Python lists, Hugging Face datasets, Parquet and TFRecords."""

import json

import numpy as np
import pytest

import feedline as fl
from feedline.errors import ConfigError, DataError, SampleError
from feedline.formats import protobuf, tfrecord
from tests.support.annotations import (
    CLASSES,
    EXPECTED,
    HEIGHT,
    SCENES,
    WIDTH,
    objects_in,
    scenes_in,
    write_images,
    write_text,
)
from tests.support.shards import jpeg, record, write

OBJECTS = list(SCENES.values())
PIXELS = np.zeros((3, HEIGHT, WIDTH, 3), np.uint8)


def as_sizes(box):
    return [*box[:2], box[2] - box[0], box[3] - box[1]]


def hugging_faces(objects, convert=as_sizes):
    return {
        "bbox": [list(convert(box)) for _, box in objects],
        "category": [CLASSES.index(name) for name, _ in objects],
        "area": [int(np.prod(as_sizes(box)[2:])) for _, box in objects],
    }


@pytest.mark.parametrize(
    ("header", "form", "arguments"),
    [
        ("filename,class,xmin,ymin,xmax,ymax", "{n},{c},{x},{y},{r},{b}", {}),
        ("image;cell_type;xmin;xmax;ymin;ymax", "{n};{c};{x};{r};{y};{b}", {}),
        ("file,label,x,y,w,h,width,height", "{n},{c},{x},{y},{w},{h},80,40", {}),
        ("image_id,label,bbox", '{s},{c},"[{x}, {y}, {w}, {h}]"', {"box_format": "xywh"}),
        (
            "path,kind,a,b,c,d",
            "{n},{c},{x},{y},{r},{b}",
            {"boxes": [*"abcd"], "box_format": "xyxy"},
        ),
    ],
)
def test_a_table_with_a_row_for_each_box(tmp_path, header, form, arguments):
    write_images(tmp_path / "images")
    first, second, third = (
        form.format(n=f"{s}.jpg", s=s, c=c, x=x, y=y, r=r, b=b, w=r - x, h=b - y)
        for s, objects in SCENES.items()
        for c, (x, y, r, b) in objects
    )
    separator = ";" if ";" in header else ","
    blank = "b.jpg" + separator * header.count(separator)
    path = write_text(tmp_path / "boxes.csv", "\n".join([header, first, blank, third, second]))
    assert scenes_in(fl.open(path, **{"boxes": True} | arguments)) == EXPECTED


def test_a_tables_faults_name_their_line_and_its_splits_share_their_classes(tmp_path):
    write_images(tmp_path)
    header = "image,class,x1,y1,x2,y2\n"
    write_text(tmp_path / "train.csv", header + "a.jpg,cat,1,1,5,5\na.jpg,dog,1,1,5,5\n")
    rows = "a.jpg,dog,1,1,5,5\nb.jpg,dog,1,1,#REF!,5\nc.jpg,,1,1,5,5\n"
    dataset = fl.open(write_text(tmp_path / "val.csv", header + rows), boxes=True)
    assert (dataset.classes, dataset[0]["objects"]["labels"].tolist()) == (CLASSES, [1])
    for index, cause in ((1, "line 3: '#REF!' is not a number"), (2, "line 4: its label")):
        with pytest.raises(SampleError, match=cause):
            dataset[index]


def test_one_class_is_not_split_by_how_its_name_is_encoded(tmp_path):
    write_images(tmp_path)
    rows = "image,class,x1,y1,x2,y2\na.jpg,caf\u00e9 ,1,1,5,5\nb.jpg,cafe\u0301,1,1,5,5\n"
    assert fl.open(write_text(tmp_path / "t.csv", rows), boxes=True).classes == ["caf\u00e9"]


def test_rows_of_one_image_that_would_not_be_joined_are_refused(tmp_path):
    write_images(tmp_path)
    lines = [json.dumps({"image": "a.jpg", "boxes": box}) for _, box in SCENES["a"]]
    with pytest.raises(DataError, match="in several rows"):
        fl.open(write_text(tmp_path / "t.jsonl", "\n".join(lines)), boxes=True, box_format="xyxy")


@pytest.mark.parametrize(("box", "label"), [([2, 2, 6, 6], "cat"), ([1, 1, 5, 5], "dog")])
def test_so_are_rows_that_each_hold_the_same_image(box, label):
    table = {"boxes": [[1, 1, 5, 5], box], "label": ["cat", label]}
    assert len(fl.open(table | {"image": [jpeg(0), jpeg(1)]}, boxes=True, box_format="xyxy")) == 2
    with pytest.raises(DataError, match="in several rows"):
        fl.open(table | {"image": [jpeg(0)] * 2}, boxes=True, box_format="xyxy")


def test_a_column_of_splits_is_chosen_as_folders_are(tmp_path):
    write_images(tmp_path)
    rows = "image,class,x1,y1,x2,y2,split\na.jpg,cat,1,1,5,5,train\nb.jpg,dog,1,1,5,5,Valid\n"
    path = write_text(tmp_path / "boxes.csv", rows)
    dataset = fl.open(path, boxes=True, split="val")
    assert (dataset.classes, scenes_in(dataset)) == (CLASSES, {"b.jpg": [("dog", (1, 1, 5, 5))]})
    assert len(fl.open(path, boxes=True, split="all")) == 2
    with pytest.raises(DataError, match="its splits are 'train', 'valid'"):
        fl.open(path, boxes=True, split="test")


def test_roboflows_table_for_tensorflow(tmp_path):
    header = "filename,width,height,class,xmin,ymin,xmax,ymax\n\n"
    for split, name in (("train", "cat"), ("valid", "dog")):
        write_images(tmp_path / split)
        rows = f"a.jpg,80,40,{name},1,1,5,5\nc.jpg,80,40,dog,1,1,5,5\n"
        write_text(tmp_path / split / "_annotations.csv", header + rows)
    dataset = fl.open(tmp_path, split="val", boxes=True)
    assert (dataset.classes, objects_in(dataset)) == (CLASSES, [[("dog", (1, 1, 5, 5))]] * 2)


def test_a_data_frame(tmp_path):
    pandas = pytest.importorskip("pandas")
    write_images(tmp_path)
    rows = [
        (name, c, *box) for name, own in EXPECTED.items() for c, box in own or [(None, [None] * 4)]
    ]
    frame = pandas.DataFrame(rows, columns=["file", "class", "xmin", "ymin", "xmax", "ymax"])
    assert scenes_in(fl.open(frame, root=tmp_path, boxes=True)) == EXPECTED


def test_python_lists():
    given = [
        {"boxes": np.array([box for _, box in own]), "labels": [name for name, _ in own]}
        for own in OBJECTS
    ]
    assert objects_in(fl.open(PIXELS, boxes=given)) == OBJECTS
    assert objects_in(fl.open({"image": PIXELS, "objects": given}, boxes=True)) == OBJECTS
    assert fl.open(PIXELS, boxes=[own["boxes"] for own in given]).classes == ["object"]
    with pytest.raises(ConfigError, match="2 values for 3 images"):
        fl.open(PIXELS, boxes=given[:2])
    given[2]["labels"] = []
    with pytest.raises(SampleError, match=r"boxes\[2\]: .*differ in length"):
        fl.open(PIXELS, boxes=given)[2]


def test_corners_are_told_from_sizes_only_on_evidence():
    for convert in (as_sizes, list):
        cells = [hugging_faces(own, convert) for own in OBJECTS]
        assert objects_in(fl.open(PIXELS, boxes=cells, classes=CLASSES)) == OBJECTS
    for cell in cells:
        del cell["area"]
    with pytest.raises(DataError, match="box_format="):
        fl.open(PIXELS, boxes=cells)
    assert objects_in(fl.open(PIXELS, boxes=cells, classes=CLASSES, box_format="xyxy")) == OBJECTS


def test_an_image_folder_with_metadata(tmp_path):
    write_images(tmp_path)
    lines = [{"file_name": name, "objects": hugging_faces(own)} for name, own in EXPECTED.items()]
    write_text(tmp_path / "metadata.jsonl", "\n".join(map(json.dumps, lines)))
    assert scenes_in(fl.open(tmp_path, boxes=True, classes=CLASSES)) == EXPECTED


@pytest.mark.parametrize("as_dicts", [False, True])
def test_hugging_face_and_parquet(tmp_path, as_dicts):
    datasets = pytest.importorskip("datasets")
    parts = {
        "bbox": datasets.List(datasets.Value("float32"), 4),
        "category": datasets.ClassLabel(names=[*CLASSES, "unused"]),
        "area": datasets.Value("int64"),
    }
    cells = list(map(hugging_faces, OBJECTS))
    form = {name: datasets.List(part) for name, part in parts.items()}
    if as_dicts:
        form = datasets.List(parts)
        cells = [
            [dict(zip(c, v, strict=True)) for v in zip(*c.values(), strict=True)] for c in cells
        ]
    features = datasets.Features({"image": datasets.Image(), "objects": form})
    images = [{"bytes": jpeg(i), "path": None} for i in range(3)]
    table = datasets.Dataset.from_dict({"image": images, "objects": cells}, features)
    table.to_parquet(tmp_path / "train.parquet")
    for source in (table, tmp_path, tmp_path / "train.parquet"):
        dataset = fl.open(source, boxes=True)
        assert (dataset.classes, objects_in(dataset)) == ([*CLASSES, "unused"], OBJECTS)
        assert dataset.fields == []
    assert objects_in(fl.open(table.select([2, 0]), boxes="objects")) == OBJECTS[::-2]
    with pytest.raises(DataError, match="no column 'faces'"):
        fl.open(table, boxes="faces")


def fractions(objects):
    """As TensorFlow orders them, with y first."""
    boxes = np.reshape([box for _, box in objects], (-1, 4)) / ([WIDTH, HEIGHT] * 2)
    return boxes[:, [1, 0, 3, 2]].astype(np.float32)


def test_tfrecords_of_the_object_detection_api(tmp_path):
    def example(objects):
        sides = zip(("ymin", "xmin", "ymax", "xmax"), fractions(objects).T, strict=True)
        features = {f"image/object/bbox/{side}": values for side, values in sides}
        features["image/object/class/label"] = np.add(hugging_faces(objects)["category"], 1)
        features["image/object/class/text"] = [name.encode() for name, _ in objects]
        features = {"image/encoded": [jpeg(0)]} | (features if objects else {})
        return tfrecord.framed(protobuf.example(features))

    write(tmp_path / "all.record", b"".join(map(example, OBJECTS)))
    dataset = fl.open(tmp_path / "all.record", boxes=True)
    assert (objects_in(dataset), dataset.category_ids.tolist()) == (OBJECTS, [1, 2])
    write(tmp_path / "dogs.record", example(SCENES["c"]))
    assert fl.open(tmp_path / "dogs.record", boxes=True)[0]["objects"]["labels"].tolist() == [1]


def test_tfrecords_of_tfds(tmp_path):
    def example(objects):
        boxes, labels = fractions(objects).ravel().tolist(), hugging_faces(objects)["category"]
        features = {"objects/bbox": boxes, "objects/label": labels} if objects else {}
        return record({"image": jpeg(0)} | features)

    write(tmp_path / "pets-train.tfrecord-00000-of-00001", b"".join(map(example, OBJECTS)))
    write_text(tmp_path / "objects-label.labels.txt", "cat\ndog\n")
    assert objects_in(fl.open(tmp_path, boxes=True)) == OBJECTS
    with pytest.raises(DataError, match="only boxes are read"):
        fl.open(tmp_path, instances=True)


@pytest.mark.parametrize("name", ["boxes.jsonl", "boxes.parquet", "metadata.jsonl"])
def test_other_tables_with_a_row_for_each_box_say_how_they_are_read(tmp_path, name):
    pandas = pytest.importorskip("pandas")
    write_images(tmp_path, "a")
    rows = [("a.jpg", c, *box) for c, box in SCENES["a"]]
    frame = pandas.DataFrame(rows, columns=["file_name", "class", "xmin", "ymin", "xmax", "ymax"])
    if name.endswith("parquet"):
        frame.to_parquet(tmp_path / name)
    else:
        frame.to_json(tmp_path / name, orient="records", lines=True)
    with pytest.raises(DataError, match=r"a row for each box .* DataFrame"):
        fl.open(tmp_path if name.startswith("metadata") else tmp_path / name, boxes=True)


def test_a_folder_of_images_alone_has_no_boxes(tmp_path):
    write_images(tmp_path)
    with pytest.raises(DataError, match="holds no COCO JSON"):
        fl.open(tmp_path, boxes=True)
