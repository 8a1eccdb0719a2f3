# ruff: noqa: E402
import io

import numpy as np
import pytest

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

from numpy.testing import assert_allclose
from PIL import Image
from torchvision import models

import feedline as fl
from feedline import transforms as T
from tests.support.images import encoded, photo
from tests.support.loading import through
from tests.support.pytorch import ROUNDING


def assert_prepares_as(photos, model, transform, atol=ROUNDING, mode="RGB"):
    data = fl.open(photos)[[0, 5, 10]]
    for batch in fl.Loader(data, fl.recipes.for_model(model), 1):
        image = Image.open(data.key(batch["index"][0])).convert(mode)
        np.testing.assert_allclose(batch["image"][0], transform(image), rtol=0, atol=atol)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"crop_mode": "squash", "crop_pct": 0.9, "interpolation": "bilinear"},
        {"crop_mode": "border", "crop_pct": 1.0},
        {"input_size": (3, 48, 32)},
        {"input_size": (1, 32, 32), "mean": (0.4,), "std": (0.3,)},
    ],
    ids=repr,
)
def test_timm_models(photos, config):
    model = timm.create_model("test_resnet", pretrained_cfg_overlay=config)
    wanted = timm.data.resolve_model_data_config(model)
    mode = "L" if wanted["input_size"][0] == 1 else "RGB"
    assert_prepares_as(photos, model, timm.data.create_transform(**wanted), mode=mode)


@pytest.mark.parametrize(
    "weights",
    [
        models.ResNet50_Weights.DEFAULT,
        models.EfficientNet_B0_Weights.DEFAULT,
        models.segmentation.FCN_ResNet50_Weights.DEFAULT,
        models.detection.RetinaNet_ResNet50_FPN_Weights.DEFAULT,
    ],
    ids=str,
)
def test_torchvision_weights(photos, weights):
    assert_prepares_as(photos, weights, weights.transforms())


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViT", {}),
        ("CLIP", {}),
        ("Bit", {"size": {"shortest_edge": 256}}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ConvNext", {"do_normalize": False}),
    ],
)
@pytest.mark.parametrize(("backend", "atol"), [("Pil", ROUNDING), ("", 2.1 / 255 / 0.224)])
def test_hugging_face_processors(photos, name, settings, backend, atol):
    """The default backend resizes in torch, which is a level or two from Pillow."""
    transformers = pytest.importorskip("transformers")
    processor = getattr(transformers, f"{name}ImageProcessor{backend}")(**settings)
    assert_prepares_as(photos, processor, lambda image: processor(image).pixel_values[0], atol)


def test_a_processor_gets_upright_photos_as_from_load_image(tmp_path):
    processor = pytest.importorskip("transformers").ViTImageProcessorPil()
    from transformers.image_utils import load_image

    exif = Image.Exif()
    exif[0x112] = 6
    (path := tmp_path / "turned.jpg").write_bytes(encoded(photo(90, 120), exif=exif))
    got = through(path.read_bytes(), fl.recipes.for_model(processor), layout="CHW")
    assert_allclose(got, processor(load_image(str(path))).pixel_values[0], atol=ROUNDING)


@pytest.mark.parametrize("name", ["CLIP", "Qwen2VL"])
def test_transparent_images_are_treated_as_the_processor_treats_them(name):
    processor = getattr(pytest.importorskip("transformers"), f"{name}ImageProcessorPil")()
    image = Image.fromarray(photo(224, 224))
    image.putalpha(Image.radial_gradient("L").resize(image.size))
    file = encoded(image, "PNG")
    (batch,) = fl.Loader(fl.open([file]), fl.recipes.for_model(processor), 1)
    wanted = processor(Image.open(io.BytesIO(file))).pixel_values
    assert_allclose(batch["image"], np.asarray(wanted), atol=ROUNDING)


def test_a_processor_that_does_more_than_its_settings_say_is_refused():
    transformers = pytest.importorskip("transformers")
    for side in 224, 288:  # it pads a small image, and always gives BGR
        with pytest.raises(fl.ConfigError, match=r"MobileViT.* does something other"):
            fl.recipes.for_model(transformers.MobileViTImageProcessor(size={"shortest_edge": side}))


def test_so_is_one_that_has_other_inputs_or_outputs():
    processor = pytest.importorskip("transformers").VitMatteImageProcessorPil()
    with pytest.raises(fl.ConfigError, match="Write its steps out"):
        fl.recipes.for_model(processor)


def test_training_keeps_the_size_the_filter_and_the_values():
    weights = models.EfficientNet_B1_Weights.IMAGENET1K_V1
    assert fl.recipes.for_model(weights, train=True) == [
        T.Decode(upright=False),
        T.RandomResizedCrop(240, interpolation="bicubic"),
        T.RandomHorizontalFlip(),
        fl.recipes.for_model(weights)[-1],
    ]


def test_a_bare_model_is_refused():
    with pytest.raises(fl.ConfigError, match="ResNet50_Weights"):
        fl.recipes.for_model(torch.nn.Linear(1, 1))
