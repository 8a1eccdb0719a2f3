"""Tells a dataset whose targets are measurements, such as depth, from one whose are pictures."""

from contextlib import closing, suppress

import numpy as np

from feedline.codecs.pillow import is_deep_grey
from feedline.datasets.core.read_raw import RawLayer, RawSample, read_raw
from feedline.datasets.dataset import Dataset
from feedline.errors import BadSample, DataError
from feedline.formats.deep_values import NPY_SIGNATURE
from feedline.runtime.spread import spread_over

_SAMPLES_TRIED = 16


def has_target_values(dataset: Dataset) -> bool:
    """Whether its targets are measurements. Every rank tries the same ones, so all ranks agree."""
    if not dataset.schema.target_layer:
        return False
    indices = np.sort(spread_over(dataset, _SAMPLES_TRIED, 0))
    examples: dict[bool, int] = {}  # a sample for each answer
    with closing(read_raw(dataset.samples(indices))) as samples:
        for index, raw in zip(indices.tolist(), samples, strict=True):
            if isinstance(raw, RawSample):
                with suppress(BadSample):
                    examples.setdefault(_holds_values(raw.layers[0], raw.layers[-1]), index)
    if len(examples) > 1:
        raise DataError(
            f"The target of {dataset.key(examples[True])} looks like measurements, such as depth, "
            f"but that of {dataset.key(examples[False])} looks like a picture. Add the step "
            "Decode(target_values=True) to keep the stored values of all targets, or "
            "Decode(target_values=False) to treat them all as pictures."
        )
    return True in examples


def _holds_values(image: RawLayer, target: RawLayer) -> bool:
    """Whether the target is a .npy array, or is deep grey where its image is not."""
    if isinstance(target, bytes) and target.startswith(NPY_SIGNATURE):
        return True
    return _is_deep_grey(target) and not _is_deep_grey(image)


def _is_deep_grey(layer: RawLayer) -> bool:
    return isinstance(layer, bytes) and is_deep_grey(layer)
