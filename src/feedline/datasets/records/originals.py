"""The samples of a dataset as the bytes of their files, undecoded."""

import ctypes
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from feedline.datasets.core.mask_tables import MaskTable
from feedline.datasets.core.read_raw import read_stored
from feedline.datasets.dataset import Dataset
from feedline.datasets.samples import Samples
from feedline.errors import BadSample, SampleError
from feedline.formats.mask_ids import stored_ids
from feedline.formats.pillow_plugins import register_plugin_for
from feedline.jit.scratch import Scratch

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
    image, span = _read(samples, samples.layers[0], row, scratch), samples.layers[0][row]
    boxes = np.frombuffer(ctypes.string_at(int(span["boxes"]), 16 * int(span["box_count"])), "f4")
    mask = _read(samples, samples.layers[1], row, scratch) if samples.layers[1:] else None
    for table, rows in samples.mask_tables:
        if mask is not None and row in rows:
            mask = _mapped(mask, table)
    columns = {key: values[0] for key, values in samples.columns(np.array([row])).items()}
    return Original(name, image, mask, boxes.reshape(-1, 4), columns)


def _read(samples: Samples, spans: np.ndarray, row: int, scratch: Scratch) -> File:
    stored = read_stored(spans[row : row + 1], scratch)
    if stored is None:
        raise BadSample(samples.explain(row, int(spans["problem"][row])))
    return File(stored, _extension(stored)) if isinstance(stored, bytes) else _png(stored)


def _png(pixels: np.ndarray) -> File:
    stream = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(stream, "PNG")
    return File(stream.getvalue(), "png")


def _mapped(mask: File, table: MaskTable) -> File:
    """Shards have no place for the table, so they get the ids that it gives."""
    try:
        with Image.open(io.BytesIO(mask.data)) as image:
            values = np.asarray(image.convert("RGB")) if table.by_colour else stored_ids(image)
    except OSError as error:
        raise BadSample(f"its mask cannot be decoded: {error}") from None
    if not table.by_colour and values.ndim == 3:
        values = values[..., :3] if values.shape[2] > 2 else values[..., :1]
        if not table.by_brightness and (values != values[..., :1]).any():
            raise BadSample("its mask has colours, but the mask table is of values")
        values = values.max(axis=2)
    ids = table.apply(values)
    return _png(ids.astype(np.uint8 if ids.max() < 256 else np.uint16))


def _extension(data: bytes) -> str:
    for magic, extension in _COMMON.items():
        if data.startswith(magic):
            return extension
    register_plugin_for(data)
    try:
        with Image.open(io.BytesIO(data)) as image:
            kind = (image.format or "").lower()
    except Exception:  # Pillow's plugins raise many kinds
        raise BadSample("it is not an image file") from None
    return "jp2" if kind == "jpeg2000" else kind
