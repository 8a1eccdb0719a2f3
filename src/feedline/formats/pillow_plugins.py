"""The formats that Pillow opens only with a plugin, which one of our extras installs."""

import re
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from PIL import Image, ImageFile

from feedline.errors import BadSample

# AVIF, which Pillow opens itself, can have the general brands too, and then lists its own after.
_HEIF = re.compile(rb"....ftyp(he[iv][cxms]|m[is]f1(?!(....){1,6}avi[fs]))", re.DOTALL)
_JPEG_XL = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"


def register_plugin_for(data: bytes) -> None:
    """Lets Pillow open this file, if it is HEIF or JPEG XL. Raises `BadSample` without a plugin."""
    if _HEIF.match(data):
        _register_heif(_import("pillow_heif", "HEIF", "heif"))
    elif data.startswith(_JPEG_XL):
        _register_jpeg_xl(_import("pillow_jxl", "JPEG XL", "jxl"))


@cache
def _register_heif(plugin: ModuleType) -> None:
    plugin.register_heif_opener()


@cache
def _register_jpeg_xl(plugin: Any) -> None:
    class JpegXlFile(plugin.JpegXLImagePlugin.JXLImageFile):
        def load_prepare(self) -> None:
            # The plugin gives its tiles as plain tuples, which Pillow 13 no longer takes.
            self.tile: list[ImageFile._Tile] = [ImageFile._Tile(*tile) for tile in self.tile]
            super().load_prepare()

    Image.register_open("JXL", JpegXlFile, lambda start: start.startswith(_JPEG_XL))


def _import(module: str, kind: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise BadSample(
            f"it is a {kind} file, which needs a plugin: pip install 'feedline[{extra}]' ({error})"
        ) from error
