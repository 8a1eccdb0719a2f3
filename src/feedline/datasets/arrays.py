"""Images that are in memory already: arrays, encoded bytes or Pillow images."""

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.datasets.core.columns import Cells, Column
from feedline.datasets.core.listed import Labels, Listed
from feedline.datasets.samples import Samples
from feedline.datasets.schema import IMAGE, Layer, Schema
from feedline.datasets.source import digest
from feedline.errors import BadSample, DataError
from feedline.storage import spans

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

_CHANNELS = (1, 3, 4)
_HASHED_BYTES = 1 << 30  # hashing all of a larger set would hold up its first checkpoint


def is_in_memory(value: object) -> bool:
    """Whether the value holds an image, as encoded bytes, a Pillow image or an array."""
    encoded = isinstance(value, bytes | bytearray | memoryview)
    return encoded or hasattr(value, "getbands") or getattr(value, "ndim", 0) >= 2


def held(value: Any, mask: bool = False) -> np.ndarray:
    """An image or a mask as contiguous uint8: encoded bytes on one axis, or pixels on three."""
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
    """Points one row's span at an array from `held`, which the caller keeps alive."""
    span["offset"][row], span["size"][row] = data.ctypes.data, data.size
    span["shape"][row] = data.shape if data.ndim == 3 else 0


def _encoded(image: "PillowImage") -> np.ndarray:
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


def _fits_one_array(values: np.ndarray, mask: bool) -> bool:
    """Masks with ids above 255 do not, because each is encoded as a 16-bit image."""
    wide = mask and values.dtype.kind in "iu" and np.max(values) > 255
    return values.dtype != object and not wide


class _Pictures:
    """One layer of all the samples: a single array of them all, or an array for each."""

    def __init__(self, values: Cells, layer: Layer) -> None:
        mask = layer.holds_ids
        self.arrays: Any = []
        try:
            if isinstance(values, np.ndarray) and _fits_one_array(values, mask):
                self.arrays = _pixels(values, mask)
            else:
                for value in values:
                    self.arrays.append(held(value, mask))
        except BadSample as problem:
            which = f"{layer.name.capitalize()} {len(self.arrays)} in memory"
            raise DataError(f"{which} cannot be used: {problem}. Convert it.") from None
        self._locate()

    def __setstate__(self, state: dict[str, np.ndarray | list[np.ndarray]]) -> None:
        self.arrays = state["arrays"]
        self._locate()

    def __getstate__(self) -> dict[str, np.ndarray | list[np.ndarray]]:
        return {"arrays": self.arrays}

    def _locate(self) -> None:
        if isinstance(self.arrays, list):
            self._spans = np.zeros(len(self.arrays), spans.SPAN)
            for row, data in enumerate(self.arrays):
                point_at(self._spans, row, data)

    def spans(self, indices: np.ndarray) -> np.ndarray:
        if isinstance(self.arrays, list):
            return self._spans[indices]
        found = np.zeros(len(indices), spans.SPAN)
        size = self.arrays[0].size
        found["offset"] = self.arrays.ctypes.data + indices * size
        found["size"] = size
        found["shape"] = self.arrays.shape[1:]
        return found

    def summary(self) -> bytes:
        """A digest of every size and shape, and of evenly spaced images."""
        found = self.spans(np.arange(len(self.arrays)))
        stride = int(found["size"].sum()) // _HASHED_BYTES + 1
        return digest(found["size"], found["shape"], *self.arrays[::stride])


class Memory(Listed):
    """Samples whose images, and any masks or targets, are in memory."""

    def __init__(
        self,
        images: Cells,
        labels: Labels | None,
        others: Mapping[Layer, Cells],
        columns: Mapping[str, Column],
    ) -> None:
        super().__init__(Labels.none(len(images)) if labels is None else labels, columns)
        self._layers = [
            _Pictures(cells, layer) for layer, cells in {IMAGE: images, **others}.items()
        ]
        self.schema = Schema((IMAGE, *others))
        self.identity = digest("memory", self._layers[0].arrays[0])

    def key(self, index: int) -> str:
        return f"image {index} in memory"

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return list(map(str, indices.tolist()))

    def fingerprint(self) -> bytes:
        return digest(*(layer.summary() for layer in self._layers), self._labels.fingerprint())

    def samples(self, indices: np.ndarray) -> Samples:
        return self.with_columns(
            Samples(*[layer.spans(indices) for layer in self._layers]), indices
        )
