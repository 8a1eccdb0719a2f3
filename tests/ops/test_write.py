import numpy as np
import pytest
from numba import float32
from numpy.testing import assert_allclose, assert_array_equal

import feedline as fl
from feedline import transforms as T
from feedline.jit import float16
from feedline.jit.kernel import entry
from feedline.jit.memory import load, store
from feedline.jit.vector import Vec
from tests.support.images import noise
from tests.support.loading import through

pytestmark = pytest.mark.simd

MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.25, 0.3])


def stack(height, width):
    return np.stack([noise(height, width, seed=seed) for seed in range(3)])


def batch_of(images, steps, **options):
    (batch,) = fl.Loader(fl.open(images), steps, len(images), **options)
    return batch["image"]


@pytest.mark.parametrize("layout", ["CHW", "HWC", "channels_last"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("size", [(1, 1), (5, 31), (9, 33), (160, 160)])
def test_normalised_batches(size, dtype, layout):
    images = stack(*size)
    got = batch_of(images, [T.Normalize(MEAN, STD)], dtype=dtype, layout=layout)
    assert got.dtype == dtype
    assert got.flags.c_contiguous == (layout != "channels_last" or size == (1, 1))
    got = got if layout == "HWC" else got.transpose(0, 2, 3, 1)
    assert_allclose(got, (images / 255 - MEAN) / STD, rtol=np.finfo(dtype).eps, atol=1e-6)


def test_images_stay_bytes_until_a_step_makes_them_floats():
    images = stack(7, 40)
    assert_array_equal(batch_of(images, []), images.transpose(0, 3, 1, 2), strict=True)
    cast = batch_of(images, [T.Layout("HWC")], dtype=np.float32)
    assert_array_equal(cast, images.astype(np.float32), strict=True)


def test_scaling_to_floats_and_back_loses_nothing():
    image = np.arange(768).reshape(8, 32, 3).astype(np.uint8)
    floats = T.ToDtype("float32", scale=True)
    assert_allclose(through(image, [floats]), image / 255, atol=1e-7)
    assert_array_equal(through(image, [floats, T.ToDtype("uint8", scale=True)]), image, strict=True)


def test_normalize_takes_floats_as_they_are():
    image = noise(6, 20)
    got = through(image, [T.ToDtype("float32"), T.Normalize([100], [2])])
    assert_allclose(got, (image - 100.0) / 2)


def test_a_cast_to_bytes_saturates():
    image = noise(6, 20)
    got = through(image, [T.ToDtype("float32"), T.Normalize([100], [0.5])], dtype="uint8")
    assert_array_equal(got, (2 * image.astype(int) - 200).clip(0, 255))


def test_torch_tensors_in_bfloat16():
    torch = pytest.importorskip("torch")
    images, steps = stack(9, 33), [T.Normalize(MEAN, STD)]
    want = torch.from_numpy(batch_of(images, steps)).bfloat16()
    got = batch_of(images, steps, device="cpu", dtype=torch.bfloat16, layout="channels_last")
    assert torch.equal(got, want)
    assert got.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("has_instruction", [False, float16.HAS_FLOAT16])
def test_float16_rounds_like_numpy(has_instruction):
    rounded, floats = float16.to_float16(8, has_instruction), Vec(float32, 8)

    @entry
    def cast(source, out, count):
        for i in range(0, count, 8):
            store(out + 2 * i, rounded(load(source + 4 * i, floats)))
        return 0

    values = np.arange(0, 1 << 32, 1 << 12, np.uint32).view(np.float32)
    values[np.isnan(values)] = np.inf
    got = np.empty(len(values), np.float16)
    cast(values, got, len(values))
    with np.errstate(over="ignore"):
        assert_array_equal(got.view(np.uint16), values.astype(np.float16).view(np.uint16))
