"""Label Studio's own JSON."""

import json

import pytest

import feedline as fl
from feedline.errors import DataError, SampleError
from tests.support.annotations import (
    EXPECTED,
    HEIGHT,
    SCENES,
    WIDTH,
    objects_in,
    scenes_in,
    write_images,
    write_text,
)


def rectangle(name, box, **changes):
    x, y, right, bottom = (100 * v / side for v, side in zip(box, [WIDTH, HEIGHT] * 2, strict=True))
    value = {"x": x, "y": y, "width": right - x, "height": bottom - y, "rectanglelabels": [name]}
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return {"type": "rectanglelabels", "value": value | changes, **size}


def task(stem, *annotations, start="/data/upload/1/"):
    results = [each if isinstance(each, dict) else {"result": each} for each in annotations]
    return {"data": {"image": f"{start}{stem}.jpg"}, "annotations": results}


def written(root, *tasks):
    write_images(root / "images")
    return write_text(root / "project-1.json", json.dumps(tasks))


@pytest.mark.parametrize("start", ["/data/upload/1/", "/data/local-files/?d=x%5Cimages%5C"])
def test_rectangles(tmp_path, start):
    tasks = [task(s, [rectangle(*one) for one in own], start=start) for s, own in SCENES.items()]
    assert scenes_in(fl.open(written(tmp_path, *tasks))) == EXPECTED
    assert scenes_in(fl.open(tmp_path, boxes=True)) == EXPECTED


def test_turned_rectangles_polygons_and_classes_in_a_result_of_their_own(tmp_path):
    points = [[25, 25], [50, 25], [25, 100]]
    results = [
        rectangle("cat", (40, 5, 60, 15), rotation=90),
        {"id": "p", "type": "polygon", "value": {"points": points}},
        {"id": "p", "type": "labels", "value": {"points": points, "labels": ["dog"]}},
    ]
    dataset = fl.open(written(tmp_path, task("a", results)), instances=True)
    assert objects_in(dataset) == [[("cat", (30, 5, 40, 25)), ("dog", (20, 10, 40, 40))]]
    assert dataset[0]["objects"]["segmentation"][1] == [[0.25, 0.25, 0.5, 0.25, 0.25, 1]]


def test_what_is_left_out_is_counted(tmp_path):
    cat, dog = ([rectangle(name, (0, 0, 20, 10))] for name in ("cat", "dog"))
    tasks = [
        task("a", {"result": cat, "ground_truth": True}, dog),
        task("b", {"result": [], "was_cancelled": True}),
        task("c", cat, [*dog, {"type": "brushlabels"}]),
    ]
    dataset = fl.open(written(tmp_path, *tasks))
    assert objects_in(dataset) == [[("cat", (0, 0, 20, 10))], [("dog", (0, 0, 20, 10))]]
    for words in ("no annotation: 1", "its last: 2", "nor polygons: 1"):
        assert words in str(dataset)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"x": 300}, "not pixels"), ({"rectanglelabels": []}, "no class"), ({"y": "top"}, "float")],
)
def test_a_malformed_shape_fails_its_own_image(tmp_path, changes, cause):
    good, bad = (rectangle("cat", (0, 0, 20, 10), **given) for given in ({}, changes))
    dataset = fl.open(written(tmp_path, task("a", [good]), task("b", [good, bad])))
    with pytest.raises(SampleError, match=rf"b.jpg, result\[1\]: .*{cause}"):
        dataset[1]


def test_the_minimal_export_is_refused_by_name(tmp_path):
    with pytest.raises(DataError, match="not JSON-MIN"):
        fl.open(written(tmp_path, {"image": "a.jpg", "label": []}))
