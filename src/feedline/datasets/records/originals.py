"""The samples of a dataset as the bytes of their files, undecoded."""

import io
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from feedline.datasets.core.mask_tables import MaskTable
from feedline.datasets.core.read_raw import RawLayer, RawSample, read_raw
from feedline.datasets.dataset import Dataset
from feedline.datasets.schema import IMAGE, MASK, TARGET, Schema
from feedline.errors import BadSample, SampleError
from feedline.formats.deep_values import NPY_SIGNATURE, TIFF_SIGNATURES
from feedline.formats.mask_ids import stored_ids
from feedline.formats.pillow_plugins import register_plugin_for

_ROWS = 64
_COMMON = {b"\xff\xd8\xff": "jpg", b"\x89PNG": "png", NPY_SIGNATURE: "npy"}
_COMMON |= dict.fromkeys(TIFF_SIGNATURES, "tiff")  # Pillow does not open them all.


class File(NamedTuple):
    """An encoded image, with the extension that its format has."""

    data: bytes
    extension: str


class Original(NamedTuple):
    """One sample. Its name is its relative key."""

    name: str
    image: File
    mask: File | None
    target: File | None
    boxes: np.ndarray
    columns: dict[str, Any]  # the label and the fields


def originals(dataset: Dataset, indices: np.ndarray) -> Iterator[Original | SampleError]:
    """Yields each sample, or the error that it gives. Plain pixels have no file, so become PNG."""
    for start in range(0, len(indices), _ROWS):
        block = indices[start : start + _ROWS]
        names = dataset.source.relative_keys(block)
        with closing(read_raw(dataset.samples(block))) as rows:
            for index, name, raw in zip(block.tolist(), names, rows, strict=True):
                try:
                    yield _original(name, raw, dataset.schema)
                except BadSample as error:
                    yield SampleError(dataset.key(index), str(error), index)


def _original(name: str, raw: RawSample | BadSample, schema: Schema) -> Original:
    if isinstance(raw, BadSample):
        raise raw
    files = dict(zip(schema.layers, map(_as_file, raw.layers), strict=True))
    for table in raw.mask_tables:
        files[MASK] = _mapped(files[MASK], table)
    layers = files[IMAGE], files.get(MASK), files.get(TARGET)
    return Original(name, *layers, raw.boxes, raw.read_columns())


def _as_file(layer: RawLayer) -> File:
    return File(layer, _extension(layer)) if isinstance(layer, bytes) else _png(layer)


def _png(pixels: np.ndarray) -> File:
    stream = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(stream, "PNG")
    return File(stream.getvalue(), "png")


def _mapped(mask: File, table: MaskTable) -> File:
    """The mask with the table applied, since a shard has no place for the table itself."""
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
