"""Boxes, keypoints and masks follow the pixels."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import feedline as fl
from feedline import transforms as T
from tests.support.images import encoded, noise
from tests.support.objects import with_objects
from tests.support.shapes import assert_on_their_pixels, drawn_image, drawn_shapes

NEAREST = {"interpolation": "nearest"}
UPRIGHT_STEPS = [
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
    T.RandomCrop(60, pad_if_needed=True),
    T.CenterCrop((70, 150)),
    T.Pad((5, 9, -12, 20)),
    T.RandomZoomOut(side_range=(1, 2)),
    T.FixedSizeCrop((64, 100)),
    T.RandomSizeCrop(50, 90),
    T.RandomAffine(0, (0.3, 0.3)),
]
RESIZES = [
    T.RandomResizedCrop(90, (0.5, 1), **NEAREST),
    T.RandomShortestSize((80, 100), 140, **NEAREST),
    T.ScaleJitter(120, (0.8, 1.2), **NEAREST),
    T.Letterbox(120, **NEAREST),
]
TURNS = [T.RandomRotation(180, expand=True), T.RandomAffine(40, (0.2, 0.2), (0.8, 1.2), 15)]


def images_and_objects(dataset, steps, **options):
    for batch in fl.Loader(dataset, [*steps, T.ListBatch()], 8, layout="HWC", **options):
        yield from zip(batch["image"], batch["objects"], strict=True)


@pytest.mark.parametrize("seed", range(24))
def test_objects_land_on_their_pixels_after_a_random_chain(shapes, seed):
    rng, is_turned = random.Random(seed), seed % 3 == 0
    steps = [*rng.sample(UPRIGHT_STEPS, 3), rng.choice(RESIZES), *[rng.choice(TURNS)] * is_turned]
    rng.shuffle(steps)
    found = images_and_objects(shapes, steps, seed=seed)
    assert sum(assert_on_their_pixels(*pair, 2, not is_turned) for pair in found) > 3


@pytest.mark.parametrize("policy", [T.RandAugment, T.TrivialAugmentWide, T.AutoAugment])
def test_objects_follow_the_warps_of_a_policy(policy):
    """A layer of ids shows where the pixels went, whatever became of their colours."""
    ids = np.zeros((60, 80), np.uint8)
    ids[20:40, 30:60] = 1
    pairs = {"image": [encoded(noise(60, 80))] * 32, "mask": [encoded(ids, "PNG")] * 32}
    dataset, moved = with_objects(pairs, [{"boxes": [[30, 20, 60, 40]]}] * 32), 0
    (batch,) = fl.Loader(dataset, [policy(), T.Decode(check_masks=False)], 32)
    for mask, objects in zip(batch["mask"], batch["objects"], strict=True):
        (ys, xs), (box,) = np.nonzero(mask == 1), objects["boxes"]
        assert (box[:2] <= np.array([xs.min(), ys.min()]) + 1.5).all()
        assert (box[2:] >= np.array([xs.max(), ys.max()]) - 0.5).all()
        moved += box.tolist() != [30, 20, 60, 40]
    assert moved > 1


def torchvision_pairs():
    v2 = pytest.importorskip("torchvision.transforms.v2")
    steps = [
        ("RandomHorizontalFlip", (1,)),
        ("RandomVerticalFlip", (1,)),
        ("Resize", (77,)),
        ("Resize", ((90, 61),)),
        ("CenterCrop", ((71, 50),)),
        ("Pad", ((3, 8, 20, 1),)),
        ("RandomShortestSize", (97, 120)),
        ("ScaleJitter", ((100, 100), (1.3, 1.3))),
        ("RandomRotation", ((25, 25),)),
        ("RandomAffine", ((-15, -15), None, (1.2, 1.2), (10, 10))),
    ]
    return v2, [(getattr(T, name)(*given), getattr(v2, name)(*given)) for name, given in steps]


@pytest.mark.parametrize("seed", range(12))
def test_boxes_equal_those_of_torchvision(seed):
    v2, pairs = torchvision_pairs()
    from torchvision import tv_tensors

    rng = np.random.default_rng(seed)
    ours, theirs = zip(*[pairs[i] for i in rng.permutation(len(pairs))[:4]], strict=True)
    corners = np.sort(rng.uniform(0, [120, 90], (30, 2, 2)), axis=1)
    boxes, image = corners.reshape(-1, 4).astype(np.float32), noise(90, 120)
    dataset = with_objects([image], [{"boxes": boxes, "labels": range(30)}])
    sanitized = [step for one in ours for step in (one, T.SanitizeBoundingBoxes())]
    (batch,) = fl.Loader(dataset, [*sanitized, T.SanitizeBoundingBoxes(3, 20)], 1)
    sample = {
        "image": Image.fromarray(image),
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(90, 120)),
        "labels": pytest.importorskip("torch").arange(30),
    }
    # A box without area can regain one when torchvision turns it, so those are dropped at once.
    each = [step for one in theirs for step in (one, v2.SanitizeBoundingBoxes())]
    wanted = v2.Compose([*each, v2.SanitizeBoundingBoxes(3, 20)])(sample)
    assert batch["image"].shape[2:] == wanted["image"].size[::-1]
    assert batch["objects"][0]["labels"].tolist() == wanted["labels"].tolist()
    assert_allclose(batch["objects"][0]["boxes"], wanted["boxes"].numpy(), atol=1e-3)


def test_a_mirror_swaps_left_and_right_and_a_crop_unlabels_what_it_cuts():
    points = [[10, 10, 2], [30, 10, 1], [0, 0, 0]]
    objects = [{"boxes": [[5, 5, 35, 25]], "keypoints": [points]}]
    dataset = with_objects([noise(30, 40)], objects, flip_order=[1, 0, 2])

    def after(*steps):
        return next(iter(fl.Loader(dataset, steps, 1)))["objects"][0]["keypoints"][0].tolist()

    across, down = T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1)
    assert after(across) == [[9, 10, 1], [29, 10, 2], [0, 0, 0]]
    assert after(across, down) == [[29, 19, 2], [9, 19, 1], [0, 0, 0]]
    assert after(T.Pad((0, 0, -20, 0)), T.Pad((1, 0, 30, 0))) == [[11, 10, 2], *[[0, 0, 0]] * 2]
    with pytest.raises(fl.ConfigError, match="flip_order"):
        fl.Loader(with_objects([noise(30, 40)], objects), [across], 1)


@pytest.mark.parametrize("seed", range(12))
def test_keypoints_equal_those_of_torchvision(seed):
    v2, pairs = torchvision_pairs()
    from torchvision import tv_tensors

    rng = np.random.default_rng(seed)
    chosen = rng.permutation([seed % 2, *rng.permutation(len(pairs))[:3]])  # always with a flip
    ours, theirs = zip(*[pairs[i] for i in chosen], strict=True)
    points, image = rng.uniform([45, 30], [75, 60], (30, 1, 2)).astype(np.float32), noise(90, 120)
    objects = {"boxes": [[0, 0, 120, 90]] * 30, "keypoints": np.insert(points, 2, 2, axis=2)}
    (batch,) = fl.Loader(with_objects([image], [objects]), ours, 1)
    given = Image.fromarray(image), tv_tensors.KeyPoints(points, canvas_size=(90, 120))
    found, wanted = batch["objects"][0]["keypoints"], v2.Compose(theirs)(*given)[1].numpy()
    seen = found[..., 2] > 0
    assert seen.sum() > 20
    assert_allclose(found[seen][:, :2], wanted[seen], atol=1e-3)


def test_a_flip_keeps_a_keypoint_in_the_last_pixel():
    objects = [{"boxes": [[5, 5, 40, 25]], "keypoints": [[[39.5, 10, 2]]]}]
    steps = [T.RandomHorizontalFlip(1), T.Resize((60, 80))]
    (batch,) = fl.Loader(with_objects([noise(30, 40)], objects), steps, 1)
    assert batch["objects"][0]["keypoints"].tolist() == [[[0, 20, 2]]]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("drawn_on_stored", [True, False])
def test_objects_follow_an_exif_turn(orientation, upright, drawn_on_stored):
    image, objects = drawn_image(np.random.default_rng(3), 0)
    exif, stored = Image.Exif(), Image.fromarray(image)
    if not drawn_on_stored:
        stored.getexif()[0x112] = {6: 8, 8: 6}.get(orientation, orientation)
        stored = ImageOps.exif_transpose(stored)
    exif[0x112] = orientation
    file = encoded(np.asarray(stored), "PNG", exif=exif)
    dataset = with_objects([file], [objects], flip_order=[1, 0])
    # From orientation 5 on, the stated size shows which pixels the objects were drawn on.
    decode = T.Decode(upright, turn_masks=drawn_on_stored and orientation < 5)
    steps = [decode, T.Pad((3, -4, 0, 0)), T.CachePixels(0.01)]
    for pair in images_and_objects(dataset, steps, epochs=2):
        assert assert_on_their_pixels(*pair, slack=0) > 0


def test_fractions_are_scaled_to_the_image():
    objects = [{"boxes": [[0.25, 0.5, 0.75, 1.0]]}]
    (batch,) = fl.Loader(with_objects([noise(20, 40)], objects, fractions=True), [], 1)
    assert batch["objects"][0]["boxes"].tolist() == [[10, 10, 30, 20]]
    assert batch["objects"][0]["area"].tolist() == [200]


def test_a_stated_size_that_is_not_the_files_is_an_error():
    dataset = with_objects([noise(20, 40)], [{"boxes": [[1, 1, 5, 5]], "size": (40, 80)}])
    with pytest.raises(fl.SampleError, match=r"is 40x20 pixels, but .* an image of 80x40"):
        list(fl.Loader(dataset, [], 1))


@pytest.mark.parametrize("options", [{}, {"pad": True}, {"shard": (1, 2)}])
def test_objects_stay_with_their_images_when_samples_are_skipped(options):
    def damaged(files):
        return [file[:60] if i in (1, 4, 5) else file for i, file in enumerate(files)]

    dataset = drawn_shapes(np.random.default_rng(1), 11, damaged)
    found = [*images_and_objects(dataset, [T.RandomHorizontalFlip()], on_error="skip", **options)]
    assert len(found) == (16 if "pad" in options else 6 if options else 8)
    assert sum(assert_on_their_pixels(*pair, slack=0) for pair in found) > 3


def test_each_view_has_its_own_objects(shapes):
    views = T.Views([T.RandomCrop(60)], [T.Repeat(3, [T.RandomCrop(70), T.RandomVerticalFlip()])])
    (batch,) = fl.Loader(shapes, [views], 16, layout="HWC")
    assert [len(objects) for objects in batch["objects"]] == [16, 48]
    for images, objects in zip(batch["image"], batch["objects"], strict=True):
        assert sum(map(assert_on_their_pixels, images, objects)) > 10


def test_an_iou_crop_keeps_the_objects_whose_centres_it_holds(shapes):
    steps = [T.RandomIoUCrop(sampler_options=[0.1]), T.ListBatch(), T.ReportGeometry()]
    ((whole,), (batch,)) = (fl.Loader(shapes, s, 16) for s in ([T.ListBatch()], steps))
    for row, (before, after) in enumerate(zip(whole["objects"], batch["objects"], strict=True)):
        boxes, size = before["boxes"].reshape(-1, 2, 2), batch["size"][row][::-1]
        centres = boxes.mean(axis=1) + batch["matrix"][row][:, 2]
        is_inside = ((centres > 0) & (centres < size)).all(axis=1)
        assert_array_equal(after["labels"], before["labels"][is_inside])
        assert (batch["size"][row] < whole["size"][row]).all() == is_inside.any()
        if is_inside.any():
            common = (after["boxes"][:, 2:] - after["boxes"][:, :2]).prod(axis=1)
            assert max(common / (before["area"][is_inside] + size.prod() - common)) >= 0.1 - 1e-6
