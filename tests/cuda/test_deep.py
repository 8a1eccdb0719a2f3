import numpy as np
import pytest

import feedline as fl
from feedline import transforms as T
from tests.support.deep import deep_photo, npy, png16
from tests.support.gpu import DEVICE, by_the_kernels, compare
from tests.support.images import encoded, photo

HALF = T.Normalize([0.5], [0.5])
FILES = [png16(deep_photo(14, 19, count)) for count in (1, 4)] + [encoded(photo(15, 17), "PNG")]


@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomResizedCrop(12, (0.5, 1), interpolation="bicubic"), T.Grayscale(3), HALF],
        [T.CenterCrop(9), T.RandomInvert(1), T.RandomRotation(20, "bilinear", fill=90), HALF],
        [T.CenterCrop(9), T.RandomPosterize(6, 1), HALF],
        [T.CenterCrop(9), T.RandomInvert(1)],
    ],
)
def test_deep_and_transparent_files_give_the_cpus_pixels(steps):
    compare(fl.open(FILES), [T.Decode(background=200), *steps], dtype="float32", tolerance=1e-4)


def test_a_target_of_values_stays_float32_and_keeps_its_nans():
    depth = np.where(deep_photo(15, 17, 1) & 3, deep_photo(15, 17, 1) / 7, np.nan)
    dataset = fl.open([encoded(photo(15, 17))] * 2, target=[npy(depth)] * 2)
    steps = [T.Resize(11), T.Pad(1), T.RandomRotation(30, "bilinear"), HALF, T.PadBatch(8)]
    (made,) = by_the_kernels(fl.Loader(dataset, steps, 2, device=DEVICE, dtype="bfloat16"))
    (wanted,) = fl.Loader(dataset, steps, 2)
    np.testing.assert_array_equal(made["target"].cpu().numpy(), wanted["target"], strict=True)
