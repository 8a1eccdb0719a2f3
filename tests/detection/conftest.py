import numpy as np
import pytest

from tests.support.shapes import drawn_shapes


@pytest.fixture(scope="session")
def shapes():
    return drawn_shapes(np.random.default_rng(0), 16)
