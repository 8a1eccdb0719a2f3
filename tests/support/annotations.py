"""One small detection dataset, written in each format by code that shares nothing with ours."""

import json

import numpy as np

from tests.support.images import encoded, photo
from tests.support.shards import write

HEIGHT, WIDTH = 40, 80
CLASSES = ["cat", "dog"]
# For each image, its objects' classes and their boxes as (left, top, right, bottom).
SCENES = {
    "a": [("dog", (10, 5, 30, 25)), ("cat", (40, 10, 80, 40))],
    "b": [],
    "c": [("dog", (0, 0, 20, 10))],
}
EXPECTED = {f"{stem}.jpg": objects for stem, objects in SCENES.items()}


def write_images(folder, stems=SCENES):
    for seed, stem in enumerate(stems):
        write(folder / f"{stem}.jpg", encoded(photo(HEIGHT, WIDTH, seed + len(folder.name))))


def write_text(path, text):
    write(path, text.encode())
    return path


def coco(ids=(3, 7)):
    """The content of a COCO file. Its annotations and categories are out of order."""
    annotations = [
        {
            "image_id": 10 + number,
            "category_id": ids[CLASSES.index(name)],
            "bbox": [left, top, right - left, bottom - top],
            "segmentation": [[left, top, right, top, right, bottom, left, bottom]],
        }
        for number, objects in reversed(list(enumerate(SCENES.values())))
        for name, (left, top, right, bottom) in objects
    ]
    images = [
        {"id": 10 + number, "file_name": f"{stem}.jpg", "height": HEIGHT, "width": WIDTH}
        for number, stem in enumerate(SCENES)
    ]
    categories = [{"id": id, "name": name} for id, name in zip(ids, CLASSES, strict=True)]
    return {"annotations": annotations, "images": images, "categories": categories[::-1]}


def write_coco(root, content=None, split="train2017"):
    write_images(root / split)
    return write_text(root / f"annotations/instances_{split}.json", json.dumps(content or coco()))


def write_yolo(images, labels):
    write_images(images)
    for stem, objects in SCENES.items():
        rows = [
            f"{CLASSES.index(name)} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} "
            f"{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
            for name, (x1, y1, x2, y2) in objects
        ]
        if rows:
            write_text(labels / f"{stem}.txt", "".join(rows))


def voc_xml(objects, more=""):
    items = "".join(
        f"<object><name>{name}</name>{more}<bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, (x1, y1, x2, y2) in objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation>\n<filename>stale.png</filename>{size}\n{items}</annotation>"


def write_voc(images, annotations, stems=SCENES):
    write_images(images, stems)
    for stem in stems:
        write_text(annotations / f"{stem}.xml", voc_xml(SCENES[stem]))


def objects_in(dataset):
    """Each sample's objects, in the form that `SCENES` has."""
    found = []
    for sample in dataset:
        objects = sample["objects"]
        scale = [WIDTH, HEIGHT] * 2 if objects["fractions"] else 1
        boxes = np.round(objects["boxes"].astype(float) * scale, 3).tolist()
        names = [dataset.classes[label] for label in objects["labels"]]
        found.append(list(zip(names, map(tuple, boxes), strict=True)))
    return found


def scenes_in(dataset):
    """The same by the images' names, as `EXPECTED` has them."""
    names = [dataset.key(index).rpartition("/")[2] for index in range(len(dataset))]
    return dict(zip(names, objects_in(dataset), strict=True))
