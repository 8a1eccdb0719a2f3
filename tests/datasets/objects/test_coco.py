"""COCO JSON, and the exports that use it."""

import json
import pickle

import numpy as np
import pytest

import feedline as fl
from feedline.errors import ConfigError, DataError, SampleError
from feedline.formats.run_lengths import bounds_of_runs, read_runs
from tests.support.annotations import (
    CLASSES,
    EXPECTED,
    HEIGHT,
    WIDTH,
    coco,
    scenes_in,
    write_coco,
    write_images,
    write_text,
)


def edited(**changes):
    """The usual content, with changes to the one object of "c.jpg"."""
    content = coco()
    content["annotations"][0] |= changes
    return content


def test_classes_follow_the_ids_and_an_image_without_objects_is_a_sample(tmp_path):
    path = write_coco(tmp_path)
    for dataset in (fl.open(path), fl.open(path), fl.open(tmp_path, split="train", boxes=True)):
        assert scenes_in(pickle.loads(pickle.dumps(dataset))) == EXPECTED
        assert (dataset.classes, dataset.category_ids.tolist()) == (CLASSES, [3, 7])
        assert [sample["objects"]["image_id"] for sample in dataset] == [10, 11, 12]
        assert dataset[1]["objects"]["boxes"].shape == (0, 4)
        assert "segmentation" not in dataset[0]["objects"]


def test_an_edit_or_a_lost_image_is_noticed_after_the_first_opening(tmp_path):
    path = write_coco(tmp_path)
    before = fl.open(path).fingerprint
    write_text(path, json.dumps(edited(bbox=[0, 0, 21, 10])))
    assert scenes_in(fl.open(path))["c.jpg"] == [("dog", (0, 0, 21, 10))]
    assert fl.open(path).fingerprint != before
    (tmp_path / "train2017/b.jpg").unlink()
    with pytest.raises(SampleError, match=r"b\.jpg: .*instances_train2017\.json names this image"):
        fl.open(path)[1]


@pytest.mark.parametrize(
    "start", ["", "./", "train2017\\", "C:\\Users\\me\\set\\", "/home/me/set/", "../../upload/1/"]
)
def test_images_are_found_whatever_path_was_written(tmp_path, start):
    content = coco()
    for image in content["images"]:
        image["file_name"] = start + image["file_name"]
    assert scenes_in(fl.open(write_coco(tmp_path, content))) == EXPECTED


def test_another_folders_image_of_the_same_name_does_not_stand_in(tmp_path):
    content = coco()
    content["images"][2]["file_name"] = "lost/a.jpg"
    write_images(tmp_path / "val2017")
    dataset = fl.open(write_coco(tmp_path, content))
    assert dataset.source.faulty().tolist() == [False, False, True]
    assert "train2017" in dataset.key(0)


def test_root_says_where_the_images_are(tmp_path):
    path = write_coco(tmp_path / "set")
    (tmp_path / "set/train2017").rename(tmp_path / "elsewhere")
    with pytest.raises(DataError, match="root="):
        fl.open(path)
    assert scenes_in(fl.open(path, root=tmp_path / "elsewhere")) == EXPECTED


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bbox": [1, 2, 3]}, "3 numbers"),
        ({"bbox": [1, 2, "wide", 4]}, "Expected `float`"),
        ({"bbox": [5, 5, -3, 4]}, "negative width"),
        ({"bbox": [5, 5, 1e300, 4]}, "not a number within"),
        ({"bbox": [0.1, 0.2, 0.5, 0.5]}, "looks like fractions"),
        ({"category_id": 5}, "category_id 5"),
        ({"bbox": [], "segmentation": []}, "neither a box nor a mask"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "x, y pairs"),
        ({"segmentation": [[1, 2, 3, 4, 5, None]]}, "real number"),
        ({"segmentation": [[1, 2, 3, 4, 5, 1e12]]}, "not a number within"),
        ({"segmentation": [[1] * 600_000]}, "limit"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": [5, 2**40]}}, "do not add up"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": "~~"}}, "COCO's encoding"),
        ({"segmentation": {"size": [10**6, 10**6], "counts": [10**12]}}, "is not 1 to"),
        ({"segmentation": {"size": [2, 2], "counts": [4]}}, "does not fit"),
    ],
)
def test_a_malformed_annotation_fails_its_own_image_and_names_its_place(tmp_path, changes, cause):
    dataset = fl.open(write_coco(tmp_path, edited(**changes)), instances=True)
    with pytest.raises(SampleError, match=rf"c\.jpg: .*\.json, annotations\[0\]: .*{cause}"):
        dataset[2]
    assert scenes_in(dataset[:2]) == {name: EXPECTED[name] for name in ("a.jpg", "b.jpg")}
    assert "samples that will fail: 1" in str(dataset)


def test_a_file_that_cannot_be_used_says_why(tmp_path):
    path, text = write_coco(tmp_path), json.dumps(coco(), indent=1)
    twice = coco()
    twice["images"][1]["id"] = 10
    for content, cause in (
        (text.replace('"bbox"', "bbox", 1), r"line 6: JSON is malformed"),
        (text[:-20], "truncated"),
        ("[1, 2]", "is not COCO JSON"),
        (json.dumps(twice), "two images have the id 10"),
    ):
        with pytest.raises(DataError, match=cause):
            fl.open(write_text(path, content))
    path.write_text(text, "utf-16")
    with pytest.raises(DataError, match="encoding='utf-16'"):
        fl.open(path)
    assert scenes_in(fl.open(path, encoding="utf-16")) == EXPECTED
    path.write_text(text, "utf-8-sig")
    assert scenes_in(fl.open(path)) == EXPECTED
    with pytest.raises(DataError, match="no keypoints"):
        fl.open(path, keypoints=True)
    with pytest.raises(ConfigError, match="defines its own boxes"):
        fl.open(path, box_format="xyxy")


def test_annotations_of_an_unlisted_image_are_counted(tmp_path, caplog):
    dataset = fl.open(write_coco(tmp_path, edited(image_id=99)))
    assert "not among the images: 1, such as 99" in str(dataset)
    assert "not among the images" in caplog.text


def test_ids_may_be_text_and_a_test_set_has_no_annotations(tmp_path):
    content = coco()
    for item in content["annotations"]:
        item["image_id"] = str(item["image_id"])
    assert scenes_in(fl.open(write_coco(tmp_path, content))) == EXPECTED
    del content["annotations"]
    content["images"][0]["id"] = "first"
    dataset = fl.open(write_coco(tmp_path, content), fields=["image_id"])
    assert [sample["image_id"] for sample in dataset] == ["first", "11", "12"]
    assert not any(scenes_in(dataset).values())


def test_keypoints_pair_left_with_right_and_unlabelled_ones_are_zeros(tmp_path):
    content = edited(keypoints=[1, 2, 2, 3, 4, 1, 5, 6, 0])
    for category in content["categories"]:
        category["keypoints"] = ["left_ear", "nose", "right_ear"]
    path = write_coco(tmp_path, content)
    dataset = fl.open(path, keypoints=True)
    assert dataset.schema.objects.flip_order == (2, 1, 0)
    assert dataset[2]["objects"]["keypoints"].tolist() == [[[1, 2, 2], [3, 4, 1], [0, 0, 0]]]
    assert not dataset[0]["objects"]["keypoints"].any()
    with pytest.raises(ConfigError, match="0 to 2 once"):
        fl.open(path, keypoints=True, flip_order=[0, 0, 1])


def test_roboflows_dummy_is_no_class_unless_training_uses_it(tmp_path):
    content = coco(ids=(1, 2))
    for category in content["categories"]:
        category["supercategory"] = "pets"
    content["categories"].append({"id": 0, "name": "pets", "supercategory": "none"})
    for split in ("train", "valid"):
        write_images(tmp_path / split)
        write_text(tmp_path / split / "_annotations.coco.json", json.dumps(content))
    dataset = fl.open(tmp_path, split="val", boxes=True)
    assert (dataset.classes, dataset.category_ids.tolist()) == (CLASSES, [1, 2])
    assert scenes_in(dataset) == EXPECTED
    content["annotations"][0]["category_id"] = 0
    write_text(tmp_path / "train/_annotations.coco.json", json.dumps(content))
    dataset = fl.open(tmp_path, split="val", boxes=True)
    assert (dataset.classes, scenes_in(dataset)) == (["pets", *CLASSES], EXPECTED)


def test_a_folder_asks_for_boxes(tmp_path):
    write_images(tmp_path / "images")
    write_text(tmp_path / "result.json", json.dumps(coco()))
    with pytest.raises(DataError, match="boxes=True"):
        fl.open(tmp_path)
    assert scenes_in(fl.open(tmp_path, boxes=True)) == EXPECTED
    assert fl.open(tmp_path / "result.json", boxes=False).schema.objects is None
    assert len(fl.open(tmp_path, label=False)) == 3


def test_run_lengths_and_their_bounds_are_pycocotools(tmp_path):
    masks = pytest.importorskip("pycocotools.mask")
    generator = np.random.default_rng(0)
    for height, width in generator.integers(1, 90, (60, 2)).tolist():
        pixels = generator.random((height, width)) < generator.choice([0, 0.002, 0.1, 0.9, 1])
        encoded = masks.encode(np.asfortranarray(pixels, np.uint8))
        runs = read_runs(encoded["counts"].decode(), height, width)
        assert np.array_equal(np.repeat(np.arange(len(runs)) % 2, runs), pixels.T.ravel())
        left, top, right, bottom = bounds_of_runs(runs, height)
        assert [left, top, right - left, bottom - top] == masks.toBbox(encoded).tolist()


def test_polygons_keep_their_pixels_though_they_are_held_as_float32(tmp_path):
    masks = pytest.importorskip("pycocotools.mask")
    polygons = np.random.default_rng(0).uniform(0, HEIGHT, (200, 12)).round(1).tolist()
    dataset = fl.open(write_coco(tmp_path, edited(segmentation=polygons)), instances=True)
    [held] = dataset[2]["objects"]["segmentation"]
    assert masks.frPyObjects(held, HEIGHT, WIDTH) == masks.frPyObjects(polygons, HEIGHT, WIDTH)
