import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline.recipes.supervised import IMAGENET_MEAN, IMAGENET_STD
from tests.support.masks import batch_of, regions, write_pairs
from tests.support.shared import DATA, needs_data

COLOURS = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200)], np.uint8)


def test_training_keeps_images_and_masks_together():
    mask = np.kron(regions(36, 225, 3)[::9, ::45], np.ones((20, 20), np.uint8))
    dataset = fl.open([COLOURS[mask]] * 40, mask=[mask] * 40)
    batch = batch_of(dataset, fl.recipes.segmentation(True, size=(64, 96), ignore=-100))
    images, masks = batch["image"], batch["mask"]
    assert (images.shape, images.dtype) == ((40, 3, 64, 96), np.float32)
    assert np.unique(masks).tolist() == [-100, 0, 1, 2]
    colours = images.transpose(0, 2, 3, 1) * IMAGENET_STD + IMAGENET_MEAN
    labelled = masks != -100
    # Where classes meet, the image is blended and the mask is not.
    assert (colours.argmax(axis=3) == masks)[labelled].mean() > 0.99
    assert np.unique(colours.max(axis=(1, 2, 3))).size > 20  # the jitter


@pytest.mark.parametrize("short_side", [None, 24])
def test_evaluation_keeps_masks_of_any_size(tmp_path, short_side):
    masks = [regions(48, 96), regions(72, 48), regions(48, 48), regions(48, 96, seed=1)]
    steps = fl.recipes.segmentation(False, short_side=short_side)
    loader = fl.Loader(write_pairs(tmp_path, masks), steps, 1, layout="HWC")
    for batch, mask, path in zip(loader, masks, sorted(tmp_path.glob("images/*")), strict=True):
        assert_array_equal(batch["mask"][0], mask)
        image = Image.open(path)
        if short_side:
            width, height = image.width // 2, image.height // 2
            image = image.resize((width, image.height), 2).resize((width, height), 2)
        want = (np.asarray(image) / 255 - IMAGENET_MEAN) / IMAGENET_STD
        assert_allclose(batch["image"][0], want, atol=1e-5)


@needs_data
def test_real_voc_masks():
    voc = fl.open(DATA / "voc")
    stored = [np.asarray(Image.open(p)) for p in sorted(DATA.glob("voc/SegmentationClass/*"))]
    for batch, mask in zip(fl.Loader(voc, fl.recipes.segmentation(False), 1), stored, strict=True):
        assert_array_equal(batch["mask"][0], mask)
    for crop, mask in zip(
        batch_of(voc, fl.recipes.segmentation(True))["mask"], stored, strict=True
    ):
        assert set(np.unique(crop)) <= {255, *np.unique(mask)}
