"""Users' functions and Albumentations pipelines take and return objects."""

import numpy as np
import pytest

import feedline as fl
from feedline import transforms as T
from tests.support.shapes import assert_on_their_pixels


def pairs(dataset, steps):
    (batch,) = fl.Loader(dataset, [*steps, T.ListBatch()], len(dataset), layout="HWC")
    return [*zip(batch["image"], batch["objects"], strict=True)]


def transposed(image, objects):
    points = objects["keypoints"][:, objects["flip_order"]][..., [1, 0, 2]]
    boxes, masks = objects["boxes"][:, [1, 0, 3, 2]], objects["masks"].swapaxes(1, 2)
    return image.swapaxes(0, 1), objects | {"boxes": boxes, "keypoints": points, "masks": masks}


def test_later_steps_move_what_a_function_returns(shapes):
    crops = [T.RandomCrop(75), T.RandomHorizontalFlip()]
    steps = [*crops, transposed, lambda image: image + 0, T.RandomCrop(70), transposed, T.Pad(2)]
    found = pairs(shapes, steps)
    assert sum(assert_on_their_pixels(*pair, slack=0) for pair in found) > 10
    assert [objects["image_id"] for _, objects in found] == list(range(16))


def test_a_function_can_drop_objects_in_one_view(shapes):
    def first_only(image, objects):
        return image, {name: values[:1] for name, values in objects.items()}

    (batch,) = fl.Loader(shapes, [T.CenterCrop(80), T.Views([first_only], [])], 16)
    few, every = ([objects["labels"].tolist() for objects in view] for view in batch["objects"])
    assert few == [labels[:1] for labels in every] != every


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda image: image[:, ::-1], "flips or turns the image but not its objects"),
        (lambda image: image[5:], "resizes or crops the image but not its objects"),
        (lambda image, objects: (image, objects | {"labels": [1] * 9}), "'labels' must be"),
        (lambda image, objects: (image[5:], objects), "'masks' must be"),
        (lambda image, objects: (image, objects | {"boxes": objects["boxes"] * np.nan}), "finite"),
        (lambda image, objects: (image, objects | {"depth": []}), "would lose"),
    ],
)
def test_a_function_that_would_leave_wrong_objects_is_an_error(shapes, function, words):
    with pytest.raises(fl.SampleError, match=words):
        pairs(shapes, [function])


@pytest.mark.parametrize("box_format", ["pascal_voc", "coco", "yolo", "albumentations"])
def test_albumentations_moves_objects(shapes, box_format, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    A = pytest.importorskip("albumentations")
    pipeline = A.Compose(
        [A.RandomCrop(60, 70), A.HorizontalFlip(p=1)],
        bbox_params=A.BboxParams(box_format, label_fields=["classes"]),
        keypoint_params=A.KeypointParams("xy"),
    )
    found = pairs(shapes, [pipeline, T.Pad(1)])
    assert sum(assert_on_their_pixels(*pair, slack=1e-3) for pair in found) > 10
    points = np.concatenate([objects["keypoints"] for _, objects in found])
    whole = points[points[..., 2].all(axis=1)]
    assert len(whole) and (whole[:, 0, 0] < whole[:, 1, 0]).all()  # The left one is still first.
    with pytest.raises(fl.SampleError, match="bbox_params"):
        pairs(shapes, [A.Compose([A.Affine(rotate=5)])])
    assert len(pairs(shapes, [A.Compose([A.RandomBrightnessContrast()])])) == 16
