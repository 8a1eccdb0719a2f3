"""What preview, check, stats and bench make of a dataset with objects."""

import numpy as np
import pytest

import feedline as fl
from feedline import transforms as T
from feedline.diagnostics.check import Report
from feedline.diagnostics.preview import preview
from feedline.diagnostics.survey import Survey
from feedline.diagnostics.viewing import mask_colour
from feedline.errors import SampleError
from tests.support.annotations import coco, write_coco, write_text, write_yolo
from tests.support.commands import refusal, run
from tests.support.images import noise

SOURCE, FIRST_RESULT = np.s_[10:186, 10:186], np.s_[12:184, 198:370]


def extent(pixels, colour):
    """The left, top, right and bottom of a colour, in hundredths of the picture."""
    y, x = np.nonzero((pixels == colour).all(axis=2))
    return np.array([x.min(), y.min(), x.max() + 1, y.max() + 1]) / len(pixels) * 100


def test_a_preview_draws_objects_where_they_are_whatever_form_the_model_wants():
    given = {
        "boxes": [[10, 20, 50, 80]],
        "labels": [2],
        "keypoints": [[[15, 70, 2], [0, 0, 0]]],
        "segmentation": [[[20, 30, 40, 30, 40, 50, 20, 50]]],
    }
    black = np.zeros((1, 100, 100, 3), np.uint8)
    dataset = fl.open(black, boxes=[given], keypoints=True, instances=True, flip_order=[1, 0])
    form = T.ConvertBoundingBoxFormat("CXCYWH", normalize=True), T.PadObjects(4)
    sheet = np.asarray(preview(dataset, [T.RandomHorizontalFlip(1), *form], draws=1)[0])
    source, result = sheet[SOURCE], sheet[FIRST_RESULT]
    assert extent(source, mask_colour(2)) == pytest.approx([10, 20, 50, 80], abs=1)
    assert extent(result, mask_colour(2)) == pytest.approx([50, 20, 90, 80], abs=1)
    assert extent(source, source[70, 52]) == pytest.approx([20, 30, 40, 50], abs=1.5)
    assert extent(result, source[70, 52]) == pytest.approx([60, 30, 80, 50], abs=1.5)
    assert extent(source, (0, 229, 255)) == pytest.approx([15, 70] * 2, abs=2)
    assert extent(result, (255, 43, 214)) == pytest.approx([84, 70] * 2, abs=2)


def test_check_finds_each_fault_and_no_other():
    sound = [4, 4, 20, 12]
    cases = {
        "boxes_outside": {"boxes": [[4, 30, 20, 38]]},
        "boxes_past_edge": {"boxes": [[4, 4, 45, 12]]},
        "empty_boxes": {"boxes": [[4, 4, 4, 12]]},
        "repeated_boxes": {"boxes": [sound, [1, 1, 5, 5], sound]},
        "keypoints_outside": {"boxes": [sound], "keypoints": [[[5, 30, 2]]]},
        "masks_outside": {"boxes": [sound], "segmentation": [[[4, 4, 39, 4, 20, 12]]]},
        "backgrounds": {"boxes": []},
        "damaged": {"boxes": [sound], "size": (25, 40)},
    }
    fine = {"boxes": [sound], "keypoints": [[[39, 5, 2]]], "segmentation": [[[4, 4, 20, 4, 9, 12]]]}
    images = [noise(20, 40, seed=seed) for seed in range(len(cases) + 1)]
    dataset = fl.open(images, boxes=[*cases.values(), fine], keypoints=True, instances=True)
    [split] = Report(("all", Survey(dataset))).splits
    found = {finding.kind: list(finding.subjects) for finding in split.findings if len(finding)}
    assert "have no outline" in found.pop("left_out")[0]
    assert found == {kind: [index] for index, kind in enumerate(cases)}


def test_stats_counts_objects_by_class_and_by_size_in_pixels(tmp_path):
    write_yolo(tmp_path / "images", tmp_path / "labels")
    write_text(tmp_path / "classes.txt", "cat\ndog\nbird\n")
    assert "pass --boxes." in refusal("stats", tmp_path)
    rows = run("stats", tmp_path, "--boxes", "--json").json["objects"]
    counts = [(r["name"], r["objects"], r["images"], r["small"], r["medium"]) for r in rows]
    assert counts == [("cat", 1, 1, 0, 1), ("dog", 2, 2, 2, 0), ("bird", 0, 0, 0, 0)]


def test_a_malformed_annotation_is_an_error_or_a_counted_skip(tmp_path):
    content = coco()
    content["annotations"][0]["category_id"] = 99
    path = write_coco(tmp_path, content)
    with pytest.raises(SampleError, match=r"annotations\[0\]"):
        list(fl.Loader(fl.open(path), [], 3))
    loader = fl.Loader(fl.open(path), [], 3, on_error="skip")
    assert [[o["image_id"] for o in batch["objects"]] for batch in loader] == [[10, 11]]
    assert [error.index for error in loader.errors] == [2]
    outcome = run("check", path, "--instances", "-o", tmp_path.with_suffix(".html"))
    assert outcome.exit_code == 1 and "annotations[0]: its category_id 99" in outcome.stdout


def test_the_commands_choose_a_detection_recipe(tmp_path):
    path = write_coco(tmp_path / "coco")
    steps = run("preview", path, "-o", tmp_path / "sheet.png", "--json").json["steps"]
    assert steps == [*map(repr, fl.recipes.detection(train=True))]
    for recipe in ("detection", "yolo"):
        found = run("check", path, "--pixels", "--recipe", recipe, "--json").json
        assert (found["exact"]["images"], found["exact"]["largest"]) == (3, 0)
