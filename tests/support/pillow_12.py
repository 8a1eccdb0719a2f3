"""Pillow 13.1 rounds blends and autocontrast otherwise than the versions that we follow."""

import PIL
import pytest
from PIL import Image, ImageOps

from feedline.diagnostics import oracle

ROUNDS_OTHERWISE = tuple(map(int, PIL.__version__.split(".")[:2])) >= (13, 1)


@pytest.fixture
def pillow_12(monkeypatch):
    """CI also runs the pixel tests on an older Pillow, where it changes nothing."""
    if ROUNDS_OTHERWISE:
        monkeypatch.setattr(Image, "blend", oracle.blend)
        monkeypatch.setattr(ImageOps, "autocontrast", oracle.autocontrast)
