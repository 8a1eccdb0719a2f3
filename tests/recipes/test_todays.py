"""Each recipe against its source, where that is installed, and otherwise by what it delivers."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import feedline as fl
from feedline import recipes
from feedline import transforms as T
from tests.support.images import noise, write_photos
from tests.support.loading import joined, through


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_photos(root, 6)
    return fl.open(root)


def assert_evaluates_as(steps, transform):
    # A square, on which all versions of Pillow resize in the same order.
    image = noise(300, 300)
    assert_allclose(
        through(image, steps, layout="CHW"), transform(Image.fromarray(image)), atol=1e-5
    )


def test_v2_evaluates_as_its_weights_do():
    models = pytest.importorskip("torchvision.models")
    assert_evaluates_as(
        recipes.imagenet_v2(False), models.ResNet50_Weights.IMAGENET1K_V2.transforms()
    )


@pytest.mark.parametrize(
    ("recipe", "model"),
    [
        (recipes.timm_a1, "resnet50.a1_in1k"),
        (recipes.timm_a2, "resnet50.a2_in1k"),
        (recipes.timm_a3, "resnet50.a3_in1k"),
    ],
)
def test_resnets_evaluate_as_timm_says(recipe, model):
    timm = pytest.importorskip("timm")
    config = timm.get_pretrained_cfg(model)
    transform = timm.data.create_transform(224, interpolation="bicubic", crop_pct=config.crop_pct)
    assert_evaluates_as(recipe(False), transform)
    assert recipe(True)[1].size == config.input_size[-1]


def test_clip_and_deit_evaluate_as_timm_does():
    data = pytest.importorskip("timm.data")
    colours = {"mean": data.OPENAI_CLIP_MEAN, "std": data.OPENAI_CLIP_STD}
    make = data.create_transform
    assert_evaluates_as(recipes.clip(), make(224, interpolation="bicubic", crop_pct=1, **colours))
    assert_evaluates_as(recipes.deit(False), make(224, interpolation="bicubic", crop_pct=0.875))


def test_deit_trains_on_what_timms_factory_gives(photos):
    stats, torch = pytest.importorskip("scipy.stats"), pytest.importorskip("torch")
    given = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    make = pytest.importorskip("timm.data").create_transform
    transform = make(32, True, interpolation="bicubic", **given)
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    image = Image.open(photos.key(0))
    theirs = np.stack([transform(image) for _ in range(1000)])
    ours = joined(fl.Loader(photos[[0] * 1000], recipes.deit(True, size=32, mix=False), 1000))

    def traits(images):
        grain = abs(np.diff(images)).mean((1, 2, 3))
        return np.c_[images.mean((2, 3)), images.std((2, 3)), grain, images[:, 0, 0, 0].round(3)]

    assert stats.ks_2samp(traits(ours), traits(theirs)).pvalue.min() > 1e-3


@pytest.mark.parametrize(
    ("recipe", "size", "least"),
    [
        (recipes.imagenet_v2, 176, 0),
        (recipes.timm_a1, 224, 0.1 / 3),
        (recipes.timm_a2, 224, 0),
        (recipes.timm_a3, 160, 0),
        (recipes.deit, 224, 0.1 / 3),
    ],
)
def test_training_gives_mixed_labels_unless_told_not_to(photos, recipe, size, least):
    (batch,) = fl.Loader(photos, recipe(True), 6)
    assert batch["image"].shape == (6, 3, size, size)
    assert_allclose(batch["label"].sum(1), 1, atol=1e-6)
    assert batch["label"].min() == pytest.approx(least, abs=1e-6)
    (batch,) = fl.Loader(photos, recipe(True, mix=False), 6)
    assert_array_equal(batch["label"], photos.labels)


def test_self_supervised_recipes_give_a_list_of_views(photos):
    (batch,) = fl.Loader(photos, recipes.dino(), 6)
    assert [view.shape for view in batch["image"]] == [(6, 3, 224, 224)] * 2 + [(6, 3, 96, 96)] * 8
    assert len({view.tobytes() for view in batch["image"]}) == 10
    (batch,) = fl.Loader(photos, recipes.simclr(64), 6)
    first, second = batch["image"]
    assert first.shape == second.shape == (6, 3, 64, 64)
    assert 0 <= first.min() < first.max() <= 1
    assert not np.array_equal(first, second)


def test_cifar_gives_every_shift_and_mirror_of_the_padded_image():
    image = noise(32, 32)
    *geometry, normalize = recipes.cifar(True)
    made = joined(fl.Loader(fl.open(np.stack([image] * 2000)), geometry, 500, layout="HWC"))
    padded = np.pad(image, [(4, 4), (4, 4), (0, 0)])
    crops = [padded[y : y + 32, x : x + 32] for y in range(9) for x in range(9)]
    assert {x.tobytes() for x in made} == {x[:, ::way].tobytes() for x in crops for way in (1, -1)}
    assert recipes.cifar(False) == [normalize]
    assert isinstance(normalize, T.Normalize)
