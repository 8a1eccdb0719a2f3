"""Reads one sample outside a loader, for a look at it."""

import ctypes
from contextlib import closing
from typing import Any

import numpy as np

from feedline.datasets.samples import Samples
from feedline.errors import SampleError
from feedline.jit import status
from feedline.jit.scratch import Scratch
from feedline.storage import spans


def read_sample(samples: Samples, key: str, index: int) -> dict[str, Any]:
    """The one row of `samples`. Its image and mask are as stored: encoded bytes, or an array."""
    with closing(samples):
        if samples.needs_preparing:
            samples.prepare(0, 1)
        if samples.failures:
            raise SampleError(key, samples.failures[0], index)
        found: dict[str, Any] = {"key": key}
        scratch = Scratch()
        for name, span in zip(("image", "mask"), samples.layers, strict=False):
            if (stored := read_stored(span, scratch)) is None:
                raise SampleError(key, samples.explain(0, int(span["problem"][0])), index)
            found[name] = stored
        return found | {name: values[0] for name, values in samples.columns(np.arange(1)).items()}


def read_stored(span: np.ndarray, scratch: Scratch) -> bytes | np.ndarray | None:
    """The encoded bytes or the pixels of an array of one span; None if it has a `problem`."""
    scratch.release()
    while (result := spans.read_span(span, scratch.address)) == status.NO_ROOM:
        scratch.grow()
    if result != status.OK:
        return None
    data = ctypes.string_at(int(span["data"][0]), int(span["length"][0]))
    shape = span["shape"][0]
    return np.frombuffer(data, np.uint8).reshape(shape) if shape.any() else data
