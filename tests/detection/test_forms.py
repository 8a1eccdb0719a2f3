"""The forms in which a batch holds objects, and the way back from a prediction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import feedline as fl
from feedline import transforms as T
from tests.support.images import noise
from tests.support.objects import with_objects


@pytest.fixture(scope="module")
def three():
    objects = [
        {"boxes": [[2, 4, 10, 8], [0, 0, 20, 10]], "labels": [1, 0], "iscrowd": [0, 1]},
        {"boxes": [], "image_id": 70},
        {"boxes": [[-5, 10, 20, 50], [3, 3, 3, 9]], "labels": [2, 2]},
    ]
    objects = [{"image_id": i} | own for i, own in enumerate(objects)]
    return with_objects([noise(10, 20), noise(5, 5), noise(40, 40)], objects)


def objects_after(dataset, *steps, **options):
    (batch,) = fl.Loader(dataset, [T.PadBatch(), *steps], len(dataset), **options)
    return batch["objects"]


def test_each_image_has_a_dict_as_torchvision_takes_it(three):
    first, empty, last = objects_after(three)
    assert (first["boxes"].dtype, first["labels"].dtype) == (np.float32, np.int64)
    assert (empty["boxes"].shape, empty["labels"].shape, empty["image_id"]) == ((0, 4), (0,), 70)
    assert last["boxes"].tolist() == [[0, 10, 20, 40]]
    assert objects_after(three, T.DropCrowds())[0]["labels"].tolist() == [1]
    torch = pytest.importorskip("torch")
    assert objects_after(three, device="cpu")[1]["boxes"].dtype == torch.float32


def test_fractions_are_of_the_image_before_padding(three):
    flat = objects_after(three, T.ConvertBoundingBoxFormat("CXCYWH", True), T.FlattenObjects())
    assert flat["image_index"].tolist() == [0, 0, 2]
    assert_allclose(flat["boxes"][0], [0.3, 0.6, 0.4, 0.4])
    assert objects_after(three, T.ConvertBoundingBoxFormat("xywh"))[0]["boxes"][0, 2] == 8


def test_a_fixed_count_never_drops_objects_in_silence(three):
    padded = objects_after(three, T.PadObjects(2))
    assert padded["valid"].tolist() == [[True, True], [False, False], [True, False]]
    assert padded["labels"].tolist() == [[1, 0], [0, 0], [2, 0]]
    with pytest.raises(fl.ConfigError, match="has 2 objects"):
        objects_after(three, T.PadObjects(1))
    assert objects_after(three, T.PadObjects(1, truncate=True))["labels"].tolist() == [
        [1],
        [0],
        [2],
    ]


def test_flat_masks_have_the_size_of_the_batch(shapes):
    lists, flat = objects_after(shapes), objects_after(shapes, T.FlattenObjects())
    masks = [mask for objects in lists for mask in objects["masks"]]
    for mask, padded in zip(masks, flat["masks"], strict=True):
        assert_array_equal(padded[: len(mask), : mask.shape[1]], mask)
        assert padded.sum() == mask.sum() > 0


def test_jax_gets_a_fixed_count_on_its_devices(three):
    jax = pytest.importorskip("jax")
    from feedline.jax import Loader

    batches = list(Loader(three, [T.Resize((8, 8)), T.PadObjects(4)], 2))
    assert all(isinstance(x, jax.Array) for batch in batches for x in batch["objects"].values())
    assert [batch["objects"]["boxes"].shape for batch in batches] == [(2, 4, 4)] * 2


def test_predictions_go_back_to_the_source(shapes):
    steps = [T.Letterbox(300), T.RandomHorizontalFlip(), T.ReportGeometry()]
    loader = fl.Loader(shapes, steps, 10, pad=True)
    found = [one for batch in loader for one in fl.to_source(batch["objects"], batch, shapes)]
    for one, wanted in zip(found, objects_after(shapes), strict=True):
        assert one["image_id"] == wanted["image_id"]
        assert_allclose(one["boxes"], wanted["boxes"], atol=1e-3)
        assert_array_equal(one["masks"], wanted["masks"])
        assert_allclose(one["keypoints"], wanted["keypoints"], atol=1e-3)
    scored = {"boxes": np.array([[1, 2, 4, 8]]), "labels": np.ones(1, int), "scores": np.ones(1)}
    assert fl.coco_results([scored | {"image_id": 9}]) == [
        {"image_id": 9, "category_id": 1, "bbox": [1, 2, 3, 6], "score": 1}
    ]
