"""The recipes and their steps, beside the libraries that they reproduce."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline import transforms as T
from tests.support.images import noise, photo
from tests.support.objects import with_objects

BOXES = np.array([[5, 5, 30, 40], [20, 10, 75, 55], [60, 40, 70, 50], [2, 50, 12, 58]], np.float32)


@pytest.mark.parametrize("filter", ["nearest", "bilinear", "lanczos", "box"])
@pytest.mark.parametrize("size", [(30, 41), (200, 170)])
def test_a_zoomed_out_image_is_resized_as_its_whole_canvas_would_be(filter, size):
    pairs = {"image": [noise(37, 50)] * 12, "mask": [noise(37, 50, 0) % 3] * 12}
    zoom = [T.Decode(check_masks=False), T.RandomZoomOut((9, 200, 77), p=1)]
    for steps in zoom, [*zoom, T.RandomSizeCrop(60, 150)]:
        (canvases,) = fl.Loader(fl.open(pairs), [*steps, T.ListBatch()], 12, layout="HWC")
        resized = [*steps, T.Resize(size, filter), T.RandomHorizontalFlip(1)]
        (made,) = fl.Loader(fl.open(pairs), resized, 12, layout="HWC")
        for name, way in ("image", Image.Resampling[filter.upper()]), ("mask", Image.NEAREST):
            for canvas, result in zip(canvases[name], made[name], strict=True):
                wanted = Image.fromarray(canvas.astype(np.uint8))
                wanted = wanted.resize((size[1], wanted.height), way).resize(size[::-1], way)
                assert_array_equal(result[:, ::-1], wanted)


def test_zoom_out_and_iou_crop_have_torchvisions_distribution():
    torch = pytest.importorskip("torch")
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    def described(size, boxes):
        return *size, len(boxes), (boxes[:, 2:] - boxes[:, :2]).prod(1).sum(), boxes[:, 0].mean()

    torch.manual_seed(0)
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(60, 80))
    sample = {"image": Image.new("L", (80, 60)), "boxes": boxes, "labels": torch.arange(4)}
    steps = v2.Compose([v2.RandomZoomOut(), v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()])
    results = [steps(sample) for _ in range(300)]
    theirs = np.array([described(r["image"].size[::-1], r["boxes"].numpy()) for r in results])
    dataset = with_objects([noise(60, 80)] * 100, [{"boxes": BOXES}] * 100)
    own = [T.RandomZoomOut(), T.RandomIoUCrop(), T.SanitizeBoundingBoxes(), T.ListBatch()]
    ours = [
        described(size, objects["boxes"])
        for batch in fl.Loader(dataset, own, 100, epochs=20)
        for size, objects in zip(batch["size"], batch["objects"], strict=True)
    ]
    standard_error = theirs.std(axis=0) / np.sqrt(len(theirs))
    assert (np.abs(np.mean(ours, axis=0) - theirs.mean(axis=0)) < 4 * standard_error).all()


@pytest.mark.parametrize("name", ["DetrImageProcessorPil", "RTDetrImageProcessorPil"])
def test_a_detectors_processor_is_matched(name):
    transformers = pytest.importorskip("transformers")
    size = (
        {"height": 64, "width": 96} if "RT" in name else {"shortest_edge": 80, "longest_edge": 133}
    )
    processor = getattr(transformers, name)(size=size)
    images = [photo(48, 64), photo(60, 25), photo(50, 50)]
    wanted = processor(images=[*map(Image.fromarray, images)], return_tensors="np")
    (batch,) = fl.Loader(fl.open(images), fl.recipes.for_model(processor), 3)
    assert_allclose(batch["image"], wanted["pixel_values"], atol=1e-5)
    assert batch["original_size"].tolist() == [[48, 64], [60, 25], [50, 50]]
    if "pixel_mask" in wanted:
        assert_array_equal(~batch["padding_mask"], wanted["pixel_mask"])


def test_detr_rounds_sizes_as_its_own_code_does():
    """At the limit, the short side is round(1333 * 200 / 640) = 417, which gives 1334."""
    (batch,) = fl.Loader(fl.open([noise(200, 640), noise(64, 48)]), fl.recipes.detr(False), 2)
    assert batch["size"].tolist() == [[417, 1334], [1066, 800]]
    assert (~batch["padding_mask"]).sum(axis=(1, 2)).tolist() == [417 * 1334, 1066 * 800]


def test_a_letterbox_is_opencvs_resize_on_grey():
    cv2 = pytest.importorskip("cv2")
    image, wanted = noise(50, 107), np.full((64, 64, 3), 114, np.uint8)
    wanted[17:47] = cv2.resize(image, (64, 30))
    (batch,) = fl.Loader(fl.open([image]), fl.recipes.yolo(False, 64), 1, layout="HWC")
    assert_array_equal(batch["image"][0], wanted)
    (batch,) = fl.Loader(fl.open([image]), fl.recipes.yolo(False, 64, rect=True), 1, layout="HWC")
    assert_array_equal(batch["image"][0], wanted[16:48])


def test_rt_detr_resizes_whole_batches_until_its_epoch():
    dataset = with_objects([noise(60, 80)] * 40, [{"boxes": BOXES}] * 40)
    loader = fl.Loader(dataset, fl.recipes.rt_detr(True, 128, multiscale=True, until_epoch=1), 2)
    assert {batch["image"].shape[2] for batch in loader} == {96, 128, 160}
    later = list(loader)
    assert {batch["image"].shape[2] for batch in later} == {128}
    assert {len(objects["boxes"]) for batch in later for objects in batch["objects"]} == {4}


@pytest.mark.parametrize("preset", ["hflip", "multiscale", "lsj", "ssd", "ssdlite"])
def test_torchvisions_presets_give_lists_with_boxes_inside_their_images(preset):
    objects = [{"boxes": BOXES, "labels": [0, 1, 2, 3], "iscrowd": [0, 0, 0, 1]}] * 3
    dataset = with_objects([noise(60, 80 + i) for i in range(3)], objects)
    (batch,) = fl.Loader(dataset, fl.recipes.detection(True, preset), 3)
    for image, found in zip(batch["image"], batch["objects"], strict=True):
        assert image.flags.c_contiguous and len(image) == 3 and 0 <= image.min() < image.max() <= 1
        assert (found["boxes"] <= image.shape[:0:-1] * 2).all() and 3 not in found["labels"]
        assert preset != "lsj" or image.shape == (3, 1024, 1024)
