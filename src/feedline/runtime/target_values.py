"""Tells a dataset whose targets are measurements, such as depth, from one whose are pictures."""

from contextlib import closing, suppress

import numpy as np

from feedline.codecs.pillow import is_deep_grey
from feedline.datasets.core.read_raw import RawLayer, RawSample, read_raw
from feedline.datasets.dataset import Dataset
from feedline.errors import BadSample
from feedline.formats.deep_values import NPY_SIGNATURE

_SAMPLES_TRIED = 8  # The first of these that can be opened decides.


def has_target_values(dataset: Dataset) -> bool:
    """Whether its targets are .npy arrays, or are deep grey where its images are not."""
    if not dataset.schema.target_layer:
        return False
    first = np.arange(min(len(dataset), _SAMPLES_TRIED))
    with closing(read_raw(dataset.samples(first))) as samples:
        for image, *_, target in (raw.layers for raw in samples if isinstance(raw, RawSample)):
            if isinstance(target, bytes) and target.startswith(NPY_SIGNATURE):
                return True
            with suppress(BadSample):
                return _is_deep_grey(target) and not _is_deep_grey(image)
    return False


def _is_deep_grey(layer: RawLayer) -> bool:
    return isinstance(layer, bytes) and is_deep_grey(layer)
