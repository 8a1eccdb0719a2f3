"""Reads samples outside a loader, as they are stored and without decoding them."""

import ctypes
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from feedline.datasets.core.mask_tables import MaskTable
from feedline.datasets.samples import Samples
from feedline.errors import BadSample
from feedline.jit import status
from feedline.jit.scratch import Scratch
from feedline.storage import spans

RawLayer = bytes | np.ndarray  # an encoded file, or plain uint8 pixels [H, W, C]


class RawSample(NamedTuple):
    """One sample's stored data."""

    layers: tuple[RawLayer, ...]  # in the order of the dataset's schema
    boxes: np.ndarray  # float32 [n, 4], as (ymin, xmin, ymax, xmax)
    mask_tables: list[MaskTable]  # that a loader would apply to the mask
    # Gives the label and the fields. It can fail, so only a caller who needs them calls it.
    read_columns: Callable[[], dict[str, object]]


def read_raw(samples: Samples) -> Generator[RawSample | BadSample, None, None]:
    """Yields each row, or the reason why it cannot be read. Closes `samples` when it ends."""
    count = len(samples.layers[0])
    scratch = Scratch()
    with closing(samples):
        if samples.needs_preparing:
            samples.prepare(0, count)
        for row in range(count):
            try:
                yield _read_row(samples, row, scratch)
            except BadSample as problem:
                yield problem


def _read_row(samples: Samples, row: int, scratch: Scratch) -> RawSample:
    if row in samples.failures:
        raise BadSample(samples.failures[row])
    image_spans, *other_spans = samples.layers
    image = read_layer(samples, image_spans, row, scratch)
    # The boxes lie in the scratch memory, which the next layer reuses.
    boxes = ctypes.string_at(
        int(image_spans["boxes"][row]), 16 * int(image_spans["box_count"][row])
    )
    others = [read_layer(samples, layer, row, scratch) for layer in other_spans]
    return RawSample(
        layers=(image, *others),
        boxes=np.frombuffer(boxes, np.float32).reshape(-1, 4),
        mask_tables=[table for table, rows in samples.mask_tables if row in rows],
        read_columns=partial(_columns_of, samples, row),
    )


def read_layer(samples: Samples, layer: np.ndarray, row: int, scratch: Scratch) -> RawLayer:
    span = layer[row : row + 1]
    scratch.release()
    while (result := spans.read_span(span, scratch.address)) == status.NO_ROOM:
        scratch.grow()
    if result != status.OK:
        raise BadSample(samples.explain(row, int(span["problem"][0])))
    data = ctypes.string_at(int(span["data"][0]), int(span["length"][0]))
    shape = span["shape"][0]
    return np.frombuffer(data, np.uint8).reshape(shape) if shape.any() else data


def _columns_of(samples: Samples, row: int) -> dict[str, object]:
    return {name: values[0] for name, values in samples.columns(np.array([row])).items()}
