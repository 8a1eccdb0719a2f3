"""Turns the values of a deep file, which has more than 8 bits, into an image."""

from typing import NamedTuple

import numpy as np

from feedline.codecs.pixels import Colour
from feedline.errors import BadSample

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_OVERSHOOT = 0.25  # Resizing leaves floats from 0 to 1 at most this far outside that range.


class Stored(NamedTuple):
    """A deep file's values, as [H, W, C]. With 2 or 4 channels, the last is alpha."""

    values: np.ndarray
    largest: int | None = None  # where the file states it; otherwise the type's own
    clear: int | tuple[int, ...] | None = None  # the one colour that is transparent, if any is


def as_floats(
    stored: Stored, channels: int, background: Colour | None, white: float | None
) -> np.ndarray:
    """float32 [H, W, channels], from 0 for black to 255 for white. Repeated grey is not copied."""
    values, bands = stored.values, stored.values.shape[2]
    colour = values[..., : 3 if bands > 2 else 1]
    black, white = (0, white) if white else _black_and_white(colour, stored.largest)
    above_black = colour - np.float32(black) if black else colour
    with np.errstate(over="ignore"):  # An infinity is refused below.
        pixels = np.divide(above_black, (white - black) / 255, dtype=np.float32, order="C")
    if values.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise BadSample("some of its values are NaN or infinite, which no step can work on")
    opacity = _opacity(stored, white) if background or channels == 4 else None
    if background and opacity is not None:
        pixels, opacity = pixels * opacity + (1 - opacity) * np.array(background, np.float32), None
    if channels == 1:
        return pixels if pixels.shape[2] == 1 else (pixels * _LUMA).sum(2, keepdims=True)
    pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    if channels == 3:
        return pixels
    return np.dstack([pixels, 255 * (np.ones_like(pixels[..., 0]) if opacity is None else opacity)])


def high_bytes(pixels: np.ndarray) -> np.ndarray:
    """The uint8 for a result of `as_floats`. Each level takes an equal share of the range."""
    return (pixels * np.float32(257 / 256 * (1 + 1e-6))).clip(0, 255).astype(np.uint8)


def _black_and_white(values: np.ndarray, largest: int | None) -> tuple[float, float]:
    if values.dtype.kind != "f" and values.itemsize == 2:
        return np.iinfo(values.dtype).min, largest or np.iinfo(values.dtype).max
    low, high = values.min(), values.max()
    if values.dtype.kind == "f" and not (low < -_OVERSHOOT or high > 1 + _OVERSHOOT):
        return 0, 1  # So is a file with a NaN, which the caller refuses.
    if low >= 0 and high <= 255 and (values == np.rint(values)).all():
        return 0, 255  # It is an 8-bit image in a wider type.
    raise BadSample(
        f"its {values.dtype.name} values, {low:g} to {high:g}, have no known scale "
        "(pass Decode(white=...) the value that stands for white)"
    )


def _opacity(stored: Stored, white: float) -> np.ndarray | None:
    """[H, W, 1] from 0 to 1, if the image is transparent."""
    values = stored.values
    if values.shape[2] in (2, 4):
        opaque = np.iinfo(values.dtype).max if values.dtype.kind == "u" else white
        return (values[..., -1:] / np.float32(opaque)).astype(np.float32, copy=False)
    if stored.clear is not None:
        return (values != stored.clear).any(2, keepdims=True).astype(np.float32)
    return None
