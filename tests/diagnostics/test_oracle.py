import numpy as np
import pytest
from PIL import Image, ImageOps

from feedline.diagnostics import oracle
from tests.support.images import noise
from tests.support.pillow_12 import ROUNDS_OTHERWISE


def largest_difference(first, second):
    return abs(np.asarray(first, int) - np.asarray(second)).max()


@pytest.mark.parametrize("factor", [0.0, 0.37, 1.0, 1.6])
def test_blending_is_pillows(factor):
    pair = [Image.fromarray(levels) for levels in np.indices((256, 256), np.uint8)]
    ours, theirs = oracle.blend(*pair, factor), Image.blend(*pair, factor)
    assert largest_difference(ours, theirs) <= ROUNDS_OTHERWISE


def test_autocontrast_is_pillows():
    for levels in range(1, 200):
        image = Image.fromarray(noise(20, 30, seed=levels) % levels + np.uint8([0, 7, 50]))
        ours, theirs = oracle.autocontrast(image), ImageOps.autocontrast(image)
        assert largest_difference(ours, theirs) <= ROUNDS_OTHERWISE
