"""The adjustments of float images in NumPy, since Pillow has them for uint8 alone.

`plan/operations.py` defines them. Each takes [H, W, 1 or 3] from 0 to 1, and an amount.
"""

from collections.abc import Callable

import numpy as np

from feedline.plan import operations


def _grey(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.shape[2] == 1 else (pixels @ [0.2989, 0.587, 0.114])[..., None]


def _blend(pixels: np.ndarray, other: np.ndarray | float, amount: float) -> np.ndarray:
    return (other + amount * (pixels - other)).clip(0, 1)


def _smoothed(pixels: np.ndarray) -> np.ndarray:
    smooth = pixels.copy()
    if min(pixels.shape[:2]) > 2:
        around = np.lib.stride_tricks.sliding_window_view(pixels, (3, 3), (0, 1))
        smooth[1:-1, 1:-1] = (around.sum((3, 4)) + 4 * pixels[1:-1, 1:-1]) / 13
    return smooth


def _autocontrast(pixels: np.ndarray, unused: float) -> np.ndarray:
    low, spread = pixels.min((0, 1)), np.ptp(pixels, (0, 1))
    return np.divide(pixels - low, spread, out=pixels.copy(), where=spread > 0).clip(0, 1)


def _hue(pixels: np.ndarray, turns: float) -> np.ndarray:
    value, chroma = pixels.max(2, keepdims=True), np.ptp(pixels, 2, keepdims=True)
    # The hue in sixths of a turn, as it would be if each channel were the largest.
    leads = (np.roll(pixels, -1, 2) - np.roll(pixels, 1, 2)) / np.maximum(chroma, 1e-30)
    sixths = np.take_along_axis(leads + np.array([0, 2, 4]), pixels.argmax(2, keepdims=True), 2)
    places = (sixths + 6 * turns + [5, 3, 1]) % 6
    return (value - chroma * np.minimum(places, 4 - places).clip(0, 1)).clip(0, 1)


_BY_KIND_ON_BYTES: dict[int, Callable[[np.ndarray, float], np.ndarray]] = {
    operations.BRIGHTNESS: lambda pixels, x: _blend(pixels, 0, x),
    operations.CONTRAST: lambda pixels, x: _blend(pixels, _grey(pixels).mean(dtype=float), x),
    operations.SATURATION: lambda pixels, x: _blend(pixels, _grey(pixels), x),
    operations.SHARPNESS: lambda pixels, x: _blend(pixels, _smoothed(pixels), x),
    operations.HUE: _hue,
    operations.GREY: lambda pixels, x: _grey(pixels).repeat(int(x), 2),
    operations.SOLARIZE: lambda pixels, x: np.where(pixels < x, pixels, 1 - pixels),
    operations.LIFT_DARKS: lambda pixels, x: np.where(
        pixels < 0.5, (pixels + x).clip(None, 1), pixels
    ),
    operations.AUTOCONTRAST: _autocontrast,
}
ADJUSTMENTS = {kind + operations.ON_FLOATS: adjust for kind, adjust in _BY_KIND_ON_BYTES.items()}
# A value that rounding puts on the other side of their threshold comes out far away.
WITH_THRESHOLDS = {
    kind + operations.ON_FLOATS for kind in (operations.SOLARIZE, operations.LIFT_DARKS)
}
