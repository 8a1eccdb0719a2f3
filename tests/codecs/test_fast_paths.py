"""A new `deflate` or Pillow could hide the C functions that we call. Pillow would then decode the
files, with the same pixels, so no other test would fail.
"""

import sys

import pytest
from numpy.testing import assert_array_equal

import feedline as fl
from tests.support.images import encoded, photo
from tests.support.loading import opened


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' wheels may hide the functions")
@pytest.mark.parametrize("format", ["PNG", "WEBP"])
def test_the_fast_path_is_on(format):
    data = encoded(photo(24, 31), format)
    loader = fl.Loader(fl.open([data]), [], 1, layout="HWC")
    assert_array_equal(next(iter(loader))["image"][0], opened(data))
    assert loader.stats.decoded_by_pillow == 0
