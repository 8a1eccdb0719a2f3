"""Carries out a plan with Pillow, one call at a time. None of our kernels has a part in it.

As in torchvision, NumPy does the padding and the arithmetic on floats. Where Pillow's versions
differ (the order of resizing, blends and autocontrast), the result is Pillow 12's. NumPy also does
OpenCV's resize, so that the steps after it can be compared. OpenCV's HSV has no equivalent here.
"""

import ctypes
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageEnhance, ImageFilter, ImageOps

from feedline.codecs.pillow import decode_image
from feedline.codecs.pixels import PILLOW_MODES
from feedline.datasets.records.originals import Original
from feedline.diagnostics import float_oracle
from feedline.errors import BadSample
from feedline.formats.deep_values import has_deep_colour
from feedline.formats.mask_ids import stored_ids
from feedline.formats.pillow_plugins import register_plugin_for
from feedline.plan import operations
from feedline.plan.operations import MASK_FILL, NO_KIND, ON_FLOATS, PADDING, SCALING, WINDOWED
from feedline.plan.pipeline import Options

_WARP_FILTERS = {
    operations.WARP_NEAREST: Image.Resampling.NEAREST,
    operations.WARP_BILINEAR: Image.Resampling.BILINEAR,
    operations.WARP_BICUBIC: Image.Resampling.BICUBIC,
    operations.WARP_BILINEAR + ON_FLOATS: Image.Resampling.BILINEAR,
    operations.WARP_BICUBIC + ON_FLOATS: Image.Resampling.BICUBIC,
}
_Enhancer = (
    ImageEnhance.Brightness | ImageEnhance.Contrast | ImageEnhance.Color | ImageEnhance.Sharpness
)
_Flip = Image.Transpose
_UPRIGHT = {
    2: _Flip.FLIP_LEFT_RIGHT,
    3: _Flip.ROTATE_180,
    4: _Flip.FLIP_TOP_BOTTOM,
    5: _Flip.TRANSPOSE,
    6: _Flip.ROTATE_270,
    7: _Flip.TRANSVERSE,
    8: _Flip.ROTATE_90,
}

# These may differ from Pillow's by a level, which a later step can enlarge.
INEXACT = {operations.HUE, *_WARP_FILTERS, *float_oracle.WITH_THRESHOLDS} - {
    operations.WARP_NEAREST
}


def _hue(image: Image.Image, turns: float) -> Image.Image:
    hue, *others = image.convert("HSV").split()
    turned = hue.point(lambda value: (value + int(255 * turns)) % 256)
    return Image.merge("HSV", [turned, *others]).convert("RGB")


def blend(first: Image.Image, second: Image.Image, factor: float) -> Image.Image:
    """`Image.blend` as it is before Pillow 13.1, which truncates."""
    start = np.asarray(first, np.float32)
    mixed = start + np.float32(factor) * (np.asarray(second) - start)
    return Image.fromarray(mixed.clip(0, 255).astype(np.uint8))


def autocontrast(image: Image.Image) -> Image.Image:
    """`ImageOps.autocontrast` as it is before Pillow 13.1, in floating point."""
    pixels = _array(image)
    low, high = pixels.min((0, 1)), pixels.max((0, 1))
    scale = 255 / np.maximum(high - low, 1)
    stretched = np.where(high > low, pixels * scale - low * scale, pixels)
    return Image.merge(image.mode, _bands(stretched.clip(0, 255).astype(np.uint8)))


def _enhancing(enhancer: type[_Enhancer]) -> Callable[[Image.Image, float], Image.Image]:
    return lambda image, factor: blend(enhancer(image).degenerate, image, factor)


_ADJUSTMENTS: dict[int, Callable[[Image.Image, float], Image.Image]] = {
    operations.BRIGHTNESS: _enhancing(ImageEnhance.Brightness),
    operations.CONTRAST: _enhancing(ImageEnhance.Contrast),
    operations.SATURATION: _enhancing(ImageEnhance.Color),
    operations.SHARPNESS: _enhancing(ImageEnhance.Sharpness),
    operations.HUE: _hue,
    operations.GREY: lambda image, x: image.convert("L").convert("L" if x == 1 else "RGB"),
    operations.SOLARIZE: lambda image, x: ImageOps.solarize(image, x),  # type: ignore[arg-type]
    operations.LIFT_DARKS: lambda image, x: image.point(
        lambda value: min(value + int(x), 255) if value < 128 else value
    ),
    operations.POSTERIZE: lambda image, x: ImageOps.posterize(image, int(x)),
    operations.AUTOCONTRAST: lambda image, x: autocontrast(image),
    operations.EQUALIZE: lambda image, x: ImageOps.equalize(image),
}
_OTHERS = {
    *(operations.PAD, operations.AFFINE, operations.TO_BYTES, operations.REVERSE_CHANNELS),
    *(operations.BOX_BLUR, operations.PERMUTE_CHANNELS, operations.RESAMPLE_OPENCV),
    *(operations.FLOAT_CLIP, *float_oracle.ADJUSTMENTS),
}


def has_equivalent(operation: np.void) -> bool:
    """Whether `replay` can carry out this operation."""
    kind = int(operation["kind"])
    if kind in (operations.RESAMPLE, operations.RESAMPLE_FLOAT, operations.RESAMPLE_TO_FLOAT):
        return int(operation.view(WINDOWED)["filter"]) in list(Image.Resampling)
    return kind == operations.SLICE or kind in (*_OTHERS, *_ADJUSTMENTS, *_WARP_FILTERS)


def decoded(original: Original, options: Options) -> tuple[np.ndarray, np.ndarray | None]:
    """The image and its mask as [H, W, C]. Raises `BadSample` where Pillow is no guide."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _decoded(original, options)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise BadSample(f"Pillow refuses it: {error}") from error


def _decoded(original: Original, options: Options) -> tuple[np.ndarray, np.ndarray | None]:
    register_plugin_for(original.image.data)
    with Image.open(io.BytesIO(original.image.data)) as image:
        is_deep = image.mode[0] in "IF" or (options.deep and has_deep_colour(image))
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        if image.format == "TIFF" and turn is not None and not options.upright:
            raise BadSample("Pillow turns a TIFF upright, which the steps ask not to do")
        stored_size = image.size
        if all(options.draft):
            image.draft(None, options.draft)
        upright = ImageOps.exif_transpose(image) if options.upright else image
        if options.background and upright.has_transparency_data:
            colours, upright = (
                upright.convert("RGBA"),
                Image.new("RGB", upright.size, options.background),
            )
            upright.paste(colours, mask=colours)
        pixels = _array(upright.convert(PILLOW_MODES[options.channels]))
    if is_deep:
        pixels = _deep(original.image.data, options, turn if options.upright else None)
    if original.mask is None:
        return pixels, None
    with Image.open(io.BytesIO(original.mask.data)) as mask:
        ids = Image.fromarray(np.atleast_3d(stored_ids(mask))[..., 0])
    on_stored = ids.size != pixels.shape[1::-1] or (options.turn_masks and ids.size == stored_size)
    if turn is not None and options.upright and on_stored:
        ids = ids.transpose(turn)
    return pixels, _array(ids).astype(np.int32)


def _deep(data: bytes, options: Options, turn: Image.Transpose | None) -> np.ndarray:
    """Pillow's `convert` would clip or cut a deep file, so NumPy scales its stored values."""
    tones = options.background, options.deep, options.white
    stored, _ = decode_image(data, options.channels, (0, 0), False, True, lambda _: None, *tones)
    return _joined([band if turn is None else band.transpose(turn) for band in _bands(stored)])


def replay(pixels: np.ndarray, plan: np.ndarray, is_mask: bool = False) -> np.ndarray:
    """[H, W, C] pixels after operations that all have an equivalent."""
    for operation in plan:
        kind = int(operation["mask_kind" if is_mask else "kind"])
        if kind != NO_KIND:
            pixels = _apply(pixels, kind, operation, is_mask)
    return pixels


def _apply(pixels: np.ndarray, kind: int, operation: np.void, is_mask: bool) -> np.ndarray:
    channels = pixels.shape[2]
    if kind < operations.WINDOWED_KINDS:
        window = operation.view(WINDOWED)
        if kind == operations.RESAMPLE_OPENCV:
            return _joined([_windowed(band, window, None) for band in _bands(pixels)])
        if kind == operations.RESAMPLE_TO_FLOAT:
            pixels = pixels.astype(np.float32)
        smoothing = Image.Resampling(0 if is_mask else int(window["filter"]))
        weighs = kind != operations.SLICE and smoothing != Image.Resampling.NEAREST
        with_alpha = weighs and _has_alpha(pixels)
        return _by_band(pixels, with_alpha, lambda band, _: _windowed(band, window, smoothing))
    if kind == operations.PAD:
        return _padded(pixels, operation.view(PADDING), is_mask)
    if kind in _WARP_FILTERS:
        return _warped(pixels, operation.view(operations.WARP), _WARP_FILTERS[kind], is_mask)
    if kind == operations.REVERSE_CHANNELS:
        return pixels[..., ::-1]
    if kind == operations.PERMUTE_CHANNELS:
        return pixels[..., operation.view(operations.PERMUTATION)["order"][:channels]]
    if kind in (operations.AFFINE, operations.TO_BYTES, operations.FLOAT_CLIP):
        scale, shift = (operation.view(SCALING)[name][:channels] for name in ("scale", "shift"))
        values = (pixels * scale + shift).astype(np.float32)
        if kind == operations.FLOAT_CLIP:
            return values.clip(*operation.view(operations.ADJUSTING)["amounts"][:2].tolist())
        return values if kind == operations.AFFINE else values.clip(0, 255).astype(np.uint8)
    if kind == operations.BOX_BLUR:
        blur = ImageFilter.GaussianBlur(float(operation.view(operations.BOXES)["sigma"]))
        return _joined([band.filter(blur) for band in _bands(pixels)])
    amount = float(operation.view(operations.ADJUSTMENT)["amount"])
    if kind in float_oracle.ADJUSTMENTS:
        adjusted = float_oracle.ADJUSTMENTS[kind](pixels[..., :3], amount).astype(np.float32)
    else:
        colour = Image.merge(PILLOW_MODES[min(channels, 3)], _bands(pixels[..., :3]))
        adjusted = _array(_ADJUSTMENTS[kind](colour, amount))
    kept = (
        0 if kind in (operations.GREY, operations.GREY + ON_FLOATS) else channels
    )  # It drops alpha.
    return np.dstack([adjusted, pixels[..., 3:kept]])


def _windowed(
    band: Image.Image, window: np.void, smoothing: Image.Resampling | None
) -> Image.Image:
    """Without a filter of Pillow's, it resizes as OpenCV does."""
    width, height = int(window["x"]["scaled"]), int(window["y"]["scaled"])
    band = _cut(band, window, "start", "length", "mirrored")
    if smoothing is None:
        across = sum(_opencv_products(np.asarray(band).T, width)) >> 4
        upper, lower = _opencv_products(np.transpose(across), height)
        band = Image.fromarray(((upper >> 16) + (lower >> 16) + 2 >> 2).astype(np.uint8))
    else:
        band = band.resize((width, band.height), smoothing).resize((width, height), smoothing)
    return _cut(band, window, "first", "count", "reversed")


def _opencv_products(rows: np.ndarray, count: int) -> list[np.ndarray]:
    """For each of `count` new rows, the old rows before and after it times their weights."""
    places = ((np.arange(count) + 0.5) * (1 / (count / len(rows))) - 0.5).astype(np.float32)
    before, share = np.floor(places).astype(int), places[:, None] % 1
    return [
        rows.take(before + i, axis=0, mode="clip") * np.rint(weight * 2048).astype(np.int32)
        for i, weight in enumerate((1 - share, share))
    ]


def _cut(band: Image.Image, window: np.void, start: str, length: str, mirror: str) -> Image.Image:
    x, y = window["x"], window["y"]
    left, top = int(x[start]), int(y[start])
    band = band.crop((left, top, left + int(x[length]), top + int(y[length])))
    band = ImageOps.mirror(band) if x[mirror] else band
    return ImageOps.flip(band) if y[mirror] else band


def repeated(array: np.ndarray, margins: Sequence[tuple[int, int]], mode: Any) -> np.ndarray:
    """Pads the leading axes. NumPy 1 reflects wide margins wrongly unless they are equal."""
    for axis, (before, after) in enumerate(margins):
        length, most = array.shape[axis], max(before, after)
        places = np.pad(np.arange(length), most, mode)
        array = array.take(places[most - before : most + length + after], axis)
    return array


def _padded(pixels: np.ndarray, padding: np.void, is_mask: bool) -> np.ndarray:
    (height, width, channels), top, left = pixels.shape, padding["top"], padding["left"]
    margins = (top, padding["height"] - top - height), (left, padding["width"] - left - width)
    if padding["mode"] != operations.CONSTANT:
        return repeated(pixels, margins, operations.PADDING_MODES[padding["mode"]])
    padded = np.empty((padding["height"], padding["width"], channels), pixels.dtype)
    padded[:] = _fill(padding, pixels, is_mask)
    padded[top : top + height, left : left + width] = pixels
    return padded


def _warped(
    pixels: np.ndarray, warp: np.void, smoothing: Image.Resampling, is_mask: bool
) -> np.ndarray:
    how = (int(warp["width"]), int(warp["height"])), Image.Transform.AFFINE, warp["matrix"].tolist()
    fills = _fill(warp, pixels, is_mask).tolist()
    with_alpha = smoothing != Image.Resampling.NEAREST and _has_alpha(pixels)
    return _by_band(
        pixels, with_alpha, lambda band, c: band.transform(*how, smoothing, fillcolor=fills[c])
    )


def _has_alpha(pixels: np.ndarray) -> bool:
    return pixels.shape[2] == 4 and pixels.dtype == np.uint8


def _by_band(
    pixels: np.ndarray, with_alpha: bool, change: Callable[[Image.Image, int], Image.Image]
) -> np.ndarray:
    """Changes each channel by itself. As in Pillow, colours are multiplied by alpha meanwhile."""
    bands = Image.fromarray(pixels).convert("RGBa").split() if with_alpha else _bands(pixels)
    changed = [change(band, c) for c, band in enumerate(bands)]
    return _array(Image.merge("RGBa", changed).convert("RGBA")) if with_alpha else _joined(changed)


def _fill(operation: np.void, pixels: np.ndarray, is_mask: bool) -> np.ndarray:
    values = np.frombuffer(ctypes.string_at(int(operation["fill"]), 8 * (MASK_FILL + 1)))
    return (values[MASK_FILL:] if is_mask else values[: pixels.shape[2]]).astype(pixels.dtype)


def _bands(pixels: np.ndarray) -> list[Image.Image]:
    return [Image.fromarray(band) for band in np.ascontiguousarray(pixels.transpose(2, 0, 1))]


def _joined(bands: list[Image.Image]) -> np.ndarray:
    return np.dstack([*map(_array, bands)])


def _array(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))
