"""The samples of a dataset as the bytes of their files, undecoded."""

import ctypes
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from feedline.datasets.dataset import Dataset
from feedline.datasets.samples import Samples
from feedline.errors import BadSample, SampleError
from feedline.jit import status
from feedline.jit.scratch import Scratch
from feedline.storage.spans import read_span

_ROWS = 64
_COMMON = {b"\xff\xd8\xff": "jpg", b"\x89PNG": "png"}


class File(NamedTuple):
    data: bytes
    extension: str


class Original(NamedTuple):
    name: str
    image: File
    mask: File | None
    boxes: np.ndarray
    columns: dict[str, Any]  # the label and the fields


def originals(dataset: Dataset, indices: np.ndarray) -> Iterator[Original | SampleError]:
    """Plain pixels, which have no file, become PNG."""
    scratch = Scratch()
    for start in range(0, len(indices), _ROWS):
        some = indices[start : start + _ROWS]
        samples, names = dataset.samples(some), dataset.source.relative_keys(some)
        try:
            if samples.needs_preparing:
                samples.prepare(0, len(some))
            for row, index in enumerate(some.tolist()):
                try:
                    yield _original(samples, row, names[row], scratch)
                except BadSample as error:
                    yield SampleError(dataset.key(index), str(error), index)
        finally:
            samples.close()


def _original(samples: Samples, row: int, name: str, scratch: Scratch) -> Original:
    if row in samples.failures:
        raise BadSample(samples.failures[row])
    image, span = _read(samples, samples.images, row, scratch), samples.images[row]
    boxes = np.frombuffer(ctypes.string_at(int(span["boxes"]), 16 * int(span["box_count"])), "f4")
    mask = None if samples.masks is None else _read(samples, samples.masks, row, scratch)
    columns = {key: values[0] for key, values in samples.columns(np.array([row])).items()}
    return Original(name, image, mask, boxes.reshape(-1, 4), columns)


def _read(samples: Samples, spans: np.ndarray, row: int, scratch: Scratch) -> File:
    scratch.release()
    while (result := read_span(spans[row : row + 1], scratch.address)) == status.NO_ROOM:
        scratch.grow()
    span = spans[row]
    if result != status.OK:
        raise BadSample(samples.explain(row, int(span["problem"])))
    data = ctypes.string_at(int(span["data"]), int(span["length"]))
    if span["shape"].any():
        pixels, stream = np.frombuffer(data, np.uint8).reshape(span["shape"]), io.BytesIO()
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(stream, "PNG")
        data = stream.getvalue()
    return File(data, _extension(data))


def _extension(data: bytes) -> str:
    for magic, extension in _COMMON.items():
        if data.startswith(magic):
            return extension
    try:
        with Image.open(io.BytesIO(data)) as image:
            kind = (image.format or "").lower()
    except Exception:  # Pillow's plugins raise many kinds
        raise BadSample("it is not an image file") from None
    return "jp2" if kind == "jpeg2000" else kind
