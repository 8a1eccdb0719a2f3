import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import feedline as fl
from feedline.recipes.supervised import IMAGENET_MEAN, IMAGENET_STD
from tests.support.images import write_photos
from tests.support.loading import pipeline_of, resized


def test_evaluation_equals_torchvisions_preset(tmp_path):
    presets = pytest.importorskip("torchvision.transforms._presets")
    paths = write_photos(tmp_path, size=(300, 350))
    loader = fl.Loader(fl.open(tmp_path), fl.recipes.imagenet(train=False), 12)
    for _ in range(2):  # without the seek index, and then with it
        for path, got in zip(paths, next(iter(loader))["image"], strict=True):
            image = Image.open(path)
            image = resized(image, [256 * side // min(image.size) for side in image.size])
            assert_allclose(got, presets.ImageClassification(crop_size=224)(image), atol=1e-6)


def test_training_crops_equal_pillows(tmp_path):
    """Each image's window is read off a run on a picture of coordinates, with the same draws."""
    paths = write_photos(tmp_path, size=(200, 250))
    steps = fl.recipes.imagenet(train=True)
    (batch,) = fl.Loader(fl.open(tmp_path), steps, 12, layout="HWC")
    images = [Image.open(path) for path in paths]
    grids = [np.dstack([*np.indices(i.size[::-1]), np.zeros(i.size[::-1])]) for i in images]
    nearest = fl.recipes.imagenet(train=True, size=512, interpolation="nearest")[:-1]
    (places,) = fl.Loader(fl.open([grid.astype(np.uint8) for grid in grids]), nearest, 12)
    for image, (ys, xs, _), got in zip(images, places["image"], batch["image"], strict=True):
        window = image.crop((int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1))
        want = np.asarray(resized(window, (224, 224)))[:, :: -1 if xs[0, 0] > xs[0, -1] else 1]
        assert_allclose(got, (want / 255 - IMAGENET_MEAN) / IMAGENET_STD, atol=1e-6)


def test_a_recipe_prints_as_its_steps():
    assert str(fl.recipes.imagenet(train=False)[:3]) == (
        "[Decode(upright=False), Resize(size=256), CenterCrop(size=(224, 224))]"
    )


@pytest.mark.parametrize(
    "recipe",
    [
        fl.recipes.clip(),
        fl.recipes.imagenet(False),
        fl.recipes.deit(True),
        fl.recipes.simclr(),
        fl.recipes.dino(),
        fl.recipes.inception(False),
    ],
)
def test_the_users_decode_beats_a_recipes_wherever_it_stands(recipe):
    own = fl.transforms.Decode(upright=True, idct="accurate")
    assert not pipeline_of(recipe).options.upright
    for steps in ([own, *recipe], [*recipe, own], [own, fl.transforms.MixUp(), *recipe]):
        options = pipeline_of(steps).options
        assert options.upright and not options.fast_idct
