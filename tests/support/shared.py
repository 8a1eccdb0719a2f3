"""Real files from other programs, which are tested too where they lie beside the checkout."""

import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("FEEDLINE_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data")

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="no folder of real files")


def real_files(pattern):
    return sorted(DATA.glob(pattern))
