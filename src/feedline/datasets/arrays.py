"""Images that are in memory already: arrays, encoded bytes or Pillow images."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline.datasets.core.columns import Column
from feedline.datasets.core.listed import Labels, Listed
from feedline.datasets.samples import Samples
from feedline.datasets.schema import schema_with
from feedline.datasets.source import digest
from feedline.errors import BadSample, DataError
from feedline.storage import spans

_CHANNELS = (1, 3, 4)
_HASHED_BYTES = 1 << 30  # hashing all of a larger set would hold up its first checkpoint


def is_in_memory(value: Any) -> bool:
    encoded = isinstance(value, bytes | bytearray | memoryview)
    return encoded or hasattr(value, "getbands") or getattr(value, "ndim", 0) >= 2


def held(value: Any, mask: bool = False) -> np.ndarray:
    """Contiguous uint8: encoded bytes on one axis, or pixels on three."""
    if isinstance(value, bytes | bytearray | memoryview):
        return np.frombuffer(value if isinstance(value, bytes) else bytes(value), np.uint8)
    if hasattr(value, "getbands"):
        if value.mode not in ("L", "RGB"):  # the decoder knows what each other mode should give
            return _encoded(value)
    elif not is_in_memory(value):
        raise BadSample(f"it is {value!r:.60}, not an array, encoded bytes or a Pillow image")
    array = np.asarray(value)
    if mask and array.dtype.kind in "iu" and array.ndim == 2 and 255 < array.max(initial=0) < 65536:
        from PIL import Image

        if array.min() >= 0:
            return _encoded(Image.fromarray(array.astype(np.uint16)))
    return _pixels(array[None], mask)[0]


def point_at(span: np.ndarray, row: int, data: np.ndarray) -> None:
    span["offset"][row], span["size"][row] = data.ctypes.data, data.size
    span["shape"][row] = data.shape if data.ndim == 3 else 0


def _encoded(image: Any) -> np.ndarray:
    stream = io.BytesIO()
    plain = image.copy()
    plain.info.pop("exif", None)  # the pixels are taken as they stand, as an array's are
    plain.save(stream, "PNG" if image.mode in ("P", "LA", "RGBA") else "TIFF", compress_level=0)
    return np.frombuffer(stream.getvalue(), np.uint8)


def _pixels(stack: np.ndarray, mask: bool) -> np.ndarray:
    """Images along the first axis, as `[N, H, W, C]`."""
    shape = stack.shape[1:]
    if stack.ndim == 3:
        stack = stack[..., None]
    elif stack.ndim == 4 and shape[2] not in _CHANNELS and shape[0] in _CHANNELS:
        stack = stack.transpose(0, 2, 3, 1)
    if stack.ndim != 4 or stack.shape[3] not in _CHANNELS or 0 in shape:
        raise BadSample(f"its shape is {shape}, not [H, W], or [H, W, C] with 1, 3 or 4 channels")
    if stack.dtype != np.uint8:
        if not (mask and stack.dtype.kind in "biu"):
            raise BadSample(f"its dtype is {stack.dtype}, where pixels are uint8 from 0 to 255")
        if stack.min() < 0 or stack.max() > 255:
            raise BadSample(f"its ids run from {stack.min()} to {stack.max()}, outside 0 to 255")
    return np.ascontiguousarray(stack, np.uint8)


class _Pictures:
    """One array of them all, or an array for each."""

    def __init__(self, values: Sequence[Any] | np.ndarray, mask: bool) -> None:
        self.arrays: Any = []
        try:
            wide = mask and isinstance(values, np.ndarray) and values.dtype.kind in "iu"
            wide = wide and np.max(values) > 255
            if isinstance(values, np.ndarray) and values.dtype != object and not wide:
                self.arrays = _pixels(values, mask)
            else:
                for value in values:
                    self.arrays.append(held(value, mask))
        except BadSample as problem:
            which = f"{'Mask' if mask else 'Image'} {len(self.arrays)} in memory"
            raise DataError(f"{which} cannot be used: {problem}. Convert it.") from None
        self._locate()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.arrays = state["arrays"]
        self._locate()

    def __getstate__(self) -> dict[str, Any]:
        return {"arrays": self.arrays}

    def _locate(self) -> None:
        if isinstance(self.arrays, list):
            self._spans = np.zeros(len(self.arrays), spans.SPAN)
            for row, data in enumerate(self.arrays):
                point_at(self._spans, row, data)

    def spans(self, indices: np.ndarray) -> np.ndarray:
        if isinstance(self.arrays, list):
            return self._spans[indices]
        found, size = np.zeros(len(indices), spans.SPAN), self.arrays[0].size
        found["offset"], found["size"] = self.arrays.ctypes.data + indices * size, size
        found["shape"] = self.arrays.shape[1:]
        return found

    def summary(self) -> bytes:
        found = self.spans(np.arange(len(self.arrays)))
        step = int(found["size"].sum()) // _HASHED_BYTES + 1
        return digest(found["size"], found["shape"], *self.arrays[::step])


class Memory(Listed):
    def __init__(
        self, images: Any, labels: Labels | None, masks: Any, columns: Mapping[str, Column]
    ) -> None:
        super().__init__(Labels.none(len(images)) if labels is None else labels, columns)
        self._parts = [_Pictures(images, mask=False)]
        if masks is not None:
            self._parts.append(_Pictures(masks, mask=True))
        self.schema = schema_with(1 + (masks is not None))
        self.identity = digest("memory", self._parts[0].arrays[0])

    def key(self, index: int) -> str:
        return f"image {index} in memory"

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return list(map(str, indices.tolist()))

    def fingerprint(self) -> bytes:
        return digest(*(part.summary() for part in self._parts), self._labels.fingerprint())

    def samples(self, indices: np.ndarray) -> Samples:
        return self.with_columns(Samples(*[part.spans(indices) for part in self._parts]), indices)
