"""Patches, against the processors of SigLIP2 and Qwen2-VL themselves."""

# ruff: noqa: E402
import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize
from transformers.models.siglip2.image_processing_siglip2 import get_image_size_for_max_num_patches

import feedline as fl
from feedline import transforms as T
from tests.support.images import encoded, noise, photo
from tests.support.loading import pipeline_of

# Pillow 12 and 13 resize these alike.
SIZES = (140, 131), (75, 60), (20, 310), (280, 420), (9, 11)
IMAGES = [Image.fromarray(photo(*size, seed=size[0])) for size in SIZES]
FILES = [encoded(image, "PNG") for image in IMAGES]
SIGLIP = [T.ResizeToPatches(16, 20), T.PadPatches(16, 20)]
QWEN = [T.SmartResize(max_pixels=9000), T.FlattenPatches()]


@pytest.mark.parametrize("backend", ["Pil", ""])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Siglip2", {}),
        ("Siglip2", {"max_num_patches": 30, "image_mean": [0.1, 0.5, 0.7], "do_rescale": False}),
        ("Qwen2VL", {"max_pixels": 50_000}),
        ("Qwen2VL", {"patch_size": 16, "temporal_patch_size": 1, "merge_size": 3}),
    ],
)
def test_a_batch_is_what_the_processor_gives(name, options, backend):
    processor = getattr(transformers, f"{name}ImageProcessor{backend}")(**options)
    steps = fl.recipes.for_model(processor)
    assert fl.recipes.for_model(processor, train=True) == steps
    (batch,) = fl.Loader(fl.open(FILES), steps, len(FILES), device="cpu")
    wanted = dict(processor(images=IMAGES, return_tensors="pt"))
    values = wanted.pop("pixel_values")
    level = float(values.max() - values.min()) / 255
    # torchvision resizes bytes with coarser weights than Pillow does.
    torch.testing.assert_close(
        batch["image"], values, rtol=0, atol=level * (0.01 if backend else 3)
    )
    assert wanted
    for key, described in wanted.items():
        torch.testing.assert_close(batch[key], described)


def test_sizes_are_the_processors_own():
    rng = np.random.default_rng(0)
    sizes = [*np.exp(rng.uniform(3, 8.2, (300, 2))).astype(int).tolist(), (42, 70), (14, 14)]
    siglip, qwen = pipeline_of(T.ResizeToPatches(16, 576)), pipeline_of(T.SmartResize())
    for size in sizes:
        plans = [pipeline.draw(0, *size)[0] for pipeline in (siglip, qwen)]
        wanted = [get_image_size_for_max_num_patches(*size, 16, 576), smart_resize(*size)]
        assert [(plan["height"], plan["width"]) for plan in plans] == wanted


def test_the_model_takes_the_batch():
    config = transformers.Siglip2VisionConfig(
        hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
    )
    (batch,) = fl.Loader(fl.open(FILES), SIGLIP, len(FILES), device="cpu")
    names = "image", "pixel_attention_mask", "spatial_shapes"
    result = transformers.Siglip2VisionModel(config)(*(batch[name] for name in names))
    assert result.pooler_output.shape == (len(FILES), 8)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_other_types_are_the_floats_rounded(dtype):
    (exact,), (batch,) = (
        fl.Loader(fl.open(FILES), QWEN, 5, device="cpu", dtype=name, layout="channels_last")
        for name in (None, dtype)
    )
    assert torch.equal(batch["image"], exact["image"].to(getattr(torch, dtype)))


def test_floats_are_not_scaled_again():
    (wanted,) = fl.Loader(fl.open(FILES), SIGLIP, 5)
    (batch,) = fl.Loader(fl.open(FILES), [SIGLIP[0], T.Normalize([0], [1]), SIGLIP[1]], 5)
    assert_allclose(batch["image"], wanted["image"], atol=1e-6)


@pytest.mark.parametrize("steps", [SIGLIP, QWEN])
def test_skipped_samples_leave_no_patches(steps):
    (wanted,) = fl.Loader(fl.open(FILES[:2]), steps, 2)
    files = [FILES[0], b"junk", FILES[1], b"junk", b"junk"]
    loader = fl.Loader(fl.open(files), steps, 3, on_error="skip", max_error_share=1)
    (batch,) = loader
    assert len(loader.errors) == 3
    for name in wanted.keys() - {"index"}:
        assert_array_equal(batch[name], wanted[name])


def test_a_very_long_image_is_an_error_of_its_sample():
    with pytest.raises(fl.SampleError, match="1005x5 pixels, whose aspect ratio is over 200"):
        list(fl.Loader(fl.open([noise(5, 1005)]), QWEN, 1))


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([*QWEN, T.ToDtype("bfloat16")], "must be the last step"),
        ([*QWEN, T.PadBatch()], "must be the last step"),
        ([T.ListBatch(), *QWEN], "gives the batch its form already"),
        (QWEN[1:], "multiples of 28, but the steps give 131x140"),
        ([T.Resize((64, 96)), SIGLIP[1]], "at most 20 patches"),
        ([SIGLIP[0], T.PadPatches(16, 20, [0, 0])], "one for each of the image's 3 channels"),
    ],
)
def test_steps_that_cannot_give_patches_are_refused(steps, words):
    with pytest.raises(fl.ConfigError, match=words):
        list(fl.Loader(fl.open(FILES), steps, 2))
