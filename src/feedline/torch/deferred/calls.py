"""The calls of Pillow and torchvision that can be deferred, and the probe that each must pass.

A rule takes a recipe and the call's own arguments, and gives the recipe of the result. It gives
None for any argument that it is not sure of, so the library itself then judges the call. Before its
first use in a process, a rule is tried against the installed library. One that disagrees is never
used, so a future version of a library can cost speed but not pixels.
"""

import io
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps, JpegImagePlugin, PngImagePlugin

from feedline.plan import operations
from feedline.plan.adjustments import LARGEST_AMOUNT
from feedline.plan.given import CHANNEL_ORDERS, Change, packed
from feedline.plan.weights import BICUBIC, BILINEAR, HAMMING, NEAREST
from feedline.torch.deferred.recipe import Recipe, Source
from feedline.torch.deferred.render import pixels_of
from feedline.transforms.given import LARGEST_BLUR

Translate = Callable[..., Recipe | None]

RULES: dict[str, "Rule"] = {}

_WIDTH, _HEIGHT = 61, 83  # of the image that probes use
_NOTE = {"probe": True}
_TO_GREY = packed(Change.GREY, 3)
_MIRROR, _UPEND = packed(Change.FLIP, 0), packed(Change.FLIP, 1)
_NUMBERS = int, float, np.integer, np.floating


class Rule:
    """One call that can be deferred. `trials` are the arguments that its probe gives it."""

    def __init__(
        self,
        name: str,
        translate: Translate,
        original: Callable[..., Any],
        trials: Sequence[tuple[object, ...]],
        format: str = "JPEG",
    ) -> None:
        self.name, self._translate, self._original = name, translate, original
        self._trials, self._format = trials, format
        self.keeps_info = True  # whether the result has the image's `info`; the probe finds out
        RULES[name] = self

    def apply(self, recipe: Recipe, *args: object, **kwargs: object) -> Recipe | None:
        result = self._translated(recipe, *args, **kwargs)
        return result if result is not None and self.agrees else None

    def _translated(self, recipe: Recipe, *args: object, **kwargs: object) -> Recipe | None:
        try:
            return self._translate(recipe, *args, **kwargs)
        except (TypeError, ValueError, OverflowError):  # The library will say what is wrong.
            return None

    @cached_property
    def agrees(self) -> bool:
        """Whether the rule gives the installed library's pixels."""
        try:
            return self._probe()
        except Exception:  # whatever a changed library raises
            return False

    def _probe(self) -> bool:
        kept = set()
        for mode in "RGB", "L":
            data = _probe_file(mode, self._format)
            image = _decoded_by_pillow(data, self._format)
            recipe = Recipe(Source(data, image.size), b"", image.size, mode)
            for trial in self._trials:
                if (ours := self._translated(recipe, *trial)) is None:
                    continue
                theirs = self._original(image, *trial)
                if not _are_alike(ours, theirs):
                    return False
                kept.add(getattr(theirs, "info", _NOTE) == _NOTE)
        self.keeps_info = True in kept
        return len(kept) == 1


@cache
def _probe_file(mode: str, format: str) -> bytes:
    noise = np.random.default_rng(0).integers(20, 230, (_HEIGHT, _WIDTH, 3), np.uint8)
    file = io.BytesIO()
    file.name = f"probe.{format}"  # Given the format instead, Pillow would import other plugins.
    Image.fromarray(noise).convert(mode).save(file)
    return file.getvalue()


def _decoded_by_pillow(data: bytes, format: str) -> Image.Image:
    """It does not go through `Image.open`, which may be deferring."""
    opener = JpegImagePlugin.JpegImageFile if format == "JPEG" else PngImagePlugin.PngImageFile
    image = opener(io.BytesIO(data)).copy()
    image.info = {}
    image.info.update(_NOTE.items())
    return image


def _are_alike(ours: Recipe, theirs: Any) -> bool:
    if isinstance(theirs, Image.Image):
        same_form = (theirs.mode, theirs.size) == (ours.mode, ours.size)
        return same_form and theirs.tobytes() == pixels_of(ours).tobytes()
    levels, values = pixels_of(ours, is_interleaved=False), theirs.numpy()
    return np.array_equal(values, levels if values.dtype == np.uint8 else levels / np.float32(255))


def _rule(
    name: str, original: Callable[..., Any], *trials: tuple[object, ...]
) -> Callable[[Translate], Rule]:
    return lambda translate: Rule(name, translate, original, trials or [()])


def _method(name: str, *trials: tuple[object, ...]) -> Callable[[Translate], Rule]:
    return _rule(f"Image.{name}", lambda image, *args: getattr(image, name)(*args), *trials)


def _torchvision(name: str, module: str = "_functional_pil") -> Callable[..., Any]:
    return lambda *args: getattr(import_module(f"torchvision.transforms.{module}"), name)(*args)


def _whole(value: object) -> int:
    """The value, if it is a whole number. Versions of Pillow round the others differently."""
    if type(value) is int:
        return value
    if isinstance(value, _NUMBERS) and value == int(value):
        kind: type = type(value)
        _require_as_corner(kind)
        return int(value)
    raise ValueError(value)


@cache
def _require_as_corner(kind: type) -> None:
    """Raises TypeError if Pillow does. Some versions refuse NumPy's numbers in a box."""
    Image.new("L", (2, 2)).crop((kind(1), 0, 2, 2))


def _fill(recipe: Recipe, colour: object) -> tuple[int, ...]:
    """Three levels. Pillow reads a lone number as red, for an image in colour."""
    if colour is None or (type(colour) is int and (colour == 0 or recipe.mode == "L")):
        colour = (colour or 0,) * recipe.channels
    if type(colour) is not tuple or len(colour) != recipe.channels:
        raise ValueError(colour)
    if not all(type(level) is int and 0 <= level <= 255 for level in colour):
        raise ValueError(colour)
    return colour * (3 // recipe.channels)


def _unchanged(recipe: Recipe) -> Recipe:
    return recipe


# Decoding, by the format's name.
DECODE = {name: Rule(name, _unchanged, Image.Image.copy, [()], name) for name in ("JPEG", "PNG")}

copy = _method("copy")(_unchanged)
to_tensor = _rule("to_tensor", _torchvision("to_tensor", "functional"))(_unchanged)
pil_to_tensor = _rule("pil_to_tensor", _torchvision("pil_to_tensor", "functional"))(_unchanged)


@_method("convert", ("RGB",), ("L",))
def convert(recipe: Recipe, mode: str | None = None) -> Recipe | None:
    if mode is None or mode == recipe.mode:
        return recipe
    grey = recipe if mode == "RGB" else recipe.then(_TO_GREY) if mode == "L" else None
    return grey and grey._replace(mode=mode)


@_method("crop", ((3, 5, 40, 50),), ((-4, 7, 70, 90),))
def crop(recipe: Recipe, box: Sequence[float] | None = None) -> Recipe | None:
    if box is None:
        return recipe
    if type(box) not in (tuple, list):
        return None
    left, top, right, bottom = map(_whole, box)
    size, (width, height) = (right - left, bottom - top), recipe.size
    if size[0] * size[1] > (Image.MAX_IMAGE_PIXELS or math.inf):  # Pillow warns or raises.
        return None
    x0, y0, x1, y1 = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    if x0 >= x1 or y0 >= y1:
        return None
    calls = packed(Change.CROP, x0, y0, x1 - x0, y1 - y0)
    if (x1 - x0, y1 - y0) != size:
        calls += packed(Change.PAD, x0 - left, y0 - top, right - x1, bottom - y1)
    return recipe.then(calls, size)


# The first two sizes are on either side of the rule by which Pillow 13 goes height first.
_SIZES = (40, 41), (40, 40), (70, 82), (90, 100), (20, 70)


@_method("resize", *((size, filter) for size in _SIZES for filter in range(HAMMING + 1)))
def resize(
    recipe: Recipe,
    size: Sequence[int],
    resample: int | None = None,
    box: Sequence[float] | None = None,
    reducing_gap: float | None = None,
) -> Recipe | None:
    filter = BICUBIC if resample is None else operator.index(resample)
    if type(size) not in (tuple, list) or not NEAREST <= filter <= HAMMING:
        return None
    if reducing_gap is not None or not (box is None or box == (0, 0, *recipe.size)):
        return None
    if recipe.size[1] > 100 * recipe.size[0]:  # Pillow 12.2 has a rule of its own for these.
        return None
    width, height = map(operator.index, size)
    return recipe.then(packed(Change.RESIZE, width, height, filter), (width, height))


@_method("transpose", *((method,) for method in Image.Transpose))
def transpose(recipe: Recipe, method: int) -> Recipe | None:
    method = operator.index(method)
    if method in _FLIPS:
        return recipe.then(_FLIPS[method])
    if method not in _TURNS:
        return None
    size = recipe.size[::-1]
    return recipe.then(packed(Change.WARP, 0, 1, 0, 1, 0, 0, *size) + _TURNS[method], size)


_FLIPS: dict[int, bytes] = {
    Image.Transpose.FLIP_LEFT_RIGHT: _MIRROR,
    Image.Transpose.FLIP_TOP_BOTTOM: _UPEND,
    Image.Transpose.ROTATE_180: _MIRROR + _UPEND,
}
_TURNS: dict[int, bytes] = {  # what follows a swap of the axes
    Image.Transpose.TRANSPOSE: b"",
    Image.Transpose.ROTATE_90: _UPEND,
    Image.Transpose.ROTATE_270: _MIRROR,
    Image.Transpose.TRANSVERSE: _MIRROR + _UPEND,
}


_MATRICES = (0.9, 0.3, -4.2, -0.31, 1.1, 7.7), (0.7, 0, -3.4, 0, 1.3, 2.5)
_WARP_FILTERS = NEAREST, BILINEAR, BICUBIC


@_method(
    "transform",
    *(
        ((70, 60), Image.Transform.AFFINE, matrix, filter, 1, fill)
        for matrix, fill in zip(_MATRICES, (None, (9, 8, 7)), strict=True)
        for filter in _WARP_FILTERS
    ),
)
def transform(
    recipe: Recipe,
    size: Sequence[int],
    method: object,
    data: Sequence[float] | None = None,
    resample: int = NEAREST,
    fill: int = 1,
    fillcolor: object = None,
) -> Recipe | None:
    """`rotate` calls this."""
    if method != Image.Transform.AFFINE or not isinstance(data, tuple | list):
        return None
    if operator.index(resample) not in _WARP_FILTERS:
        return None
    width, height = map(operator.index, size)
    xx, xy, x0, yx, yy, y0 = data
    reach = (abs(xx) + abs(yx)) * width + (abs(xy) + abs(yy)) * height + abs(x0) + abs(y0)
    if not reach < 32_000:  # Further out, Pillow no longer works in fixed point.
        return None
    call = packed(Change.WARP, *data, width, height, resample, *_fill(recipe, fillcolor))
    return recipe.then(call, (width, height))


@_method("filter", *((ImageFilter.GaussianBlur(radius),) for radius in (0.1, 0.77, 2, 9.3)))
def filter(recipe: Recipe, filter: object) -> Recipe | None:
    if type(filter) is not ImageFilter.GaussianBlur or not isinstance(filter.radius, int | float):
        return None
    is_usual = 0 < filter.radius <= LARGEST_BLUR
    return recipe.then(packed(Change.BLUR, filter.radius)) if is_usual else None


def _adjusted(recipe: Recipe, kind: int, amount: object = 0) -> Recipe | None:
    if not isinstance(amount, _NUMBERS) or not abs(float(amount)) <= LARGEST_AMOUNT:
        return None
    return recipe.then(packed(Change.ADJUST, kind, float(amount)))


@cache
def _known_tables() -> dict[bytes, tuple[int, int]]:
    """The tables of `solarize`, `invert` and `posterize`, with the adjustment that equals each."""
    levels = np.arange(256, dtype=np.uint8)
    solarized = {
        np.where(levels < start, levels, ~levels).tobytes(): (operations.SOLARIZE, start)
        for start in range(256)
    }
    posterized = {
        (levels & (0xFF00 >> bits & 255)).tobytes(): (operations.POSTERIZE, bits)
        for bits in range(9)
    }
    return solarized | posterized


_TABLES = [*range(99), *range(156, -1, -1)], [level & 0xE0 for level in range(256)]


@_method("point", *((table * channels,) for table in _TABLES for channels in (1, 3)))
def point(recipe: Recipe, lut: object, mode: None = None) -> Recipe | None:
    if type(lut) is not list or mode is not None:
        return None
    tables = bytes(lut)
    known = _known_tables().get(tables[:256])
    return _adjusted(recipe, *known) if known and tables == tables[:256] * recipe.channels else None


@_rule("ImageOps.expand", lambda *args: ImageOps.expand(*args), (3,), ((1, 2, 3, 4), (9, 8, 7)))
def expand(recipe: Recipe, border: int | tuple[int, ...] = 0, fill: object = 0) -> Recipe | None:
    sides = border * (4 // len(border)) if type(border) is tuple and border else (border,) * 4
    if len(sides) != 4 or not all(type(side) is int and side >= 0 for side in sides):
        return None
    if fill is None or (type(border) is tuple and len(border) == 1):
        return None
    left, top, right, bottom = map(_whole, sides)
    size = left + recipe.size[0] + right, top + recipe.size[1] + bottom
    return recipe.then(packed(Change.PAD, left, top, right, bottom, *_fill(recipe, fill)), size)


@_rule("ImageOps.equalize", lambda image: ImageOps.equalize(image))
def equalize(recipe: Recipe) -> Recipe | None:
    return _adjusted(recipe, operations.EQUALIZE)


@_rule("ImageOps.autocontrast", lambda image: ImageOps.autocontrast(image))
def autocontrast(recipe: Recipe) -> Recipe | None:
    return _adjusted(recipe, operations.AUTOCONTRAST)


@_rule("adjust_hue", _torchvision("adjust_hue"), (0.07,), (-0.31,), (0.0,))
def adjust_hue(recipe: Recipe, hue_factor: float) -> Recipe | None:
    is_usual = recipe.mode == "RGB" and isinstance(hue_factor, float) and abs(hue_factor) <= 0.5
    return _adjusted(recipe, operations.HUE, hue_factor) if is_usual else None


@_rule("to_grayscale", _torchvision("to_grayscale"), (3,))
def to_grayscale(recipe: Recipe, num_output_channels: int) -> Recipe | None:
    """For one channel, torchvision only calls `convert`."""
    grey = recipe.then(_TO_GREY) if num_output_channels == 3 else None
    return grey and grey._replace(mode="RGB")


@_rule(
    "permute_channels",
    _torchvision("_permute_channels_image_pil", "v2.functional._color"),
    *((order,) for order in CHANNEL_ORDERS),
)
def permute_channels(recipe: Recipe, permutation: object) -> Recipe | None:
    """`RandomPhotometricDistort` gives the order as a tensor."""
    order = permutation.tolist() if isinstance(permutation, torch.Tensor) else permutation
    if recipe.mode != "RGB" or not isinstance(order, list | tuple) or {*map(type, order)} != {int}:
        return None
    return recipe.then(packed(Change.PERMUTE, CHANNEL_ORDERS.index((*order,))))


def _enhancing(enhancer: Any, kind: int) -> Rule:
    return Rule(
        f"ImageEnhance.{enhancer.__name__}",
        lambda recipe, factor: _adjusted(recipe, kind, factor),
        lambda image, factor: enhancer(image).enhance(factor),
        [(0.0,), (0.37,), (0.5,), (1.61,)],
    )


ENHANCE = {
    enhancer: _enhancing(enhancer, kind)
    for enhancer, kind in (
        (ImageEnhance.Brightness, operations.BRIGHTNESS),
        (ImageEnhance.Contrast, operations.CONTRAST),
        (ImageEnhance.Color, operations.SATURATION),
        (ImageEnhance.Sharpness, operations.SHARPNESS),
    )
}
