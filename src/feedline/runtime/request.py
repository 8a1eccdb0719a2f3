"""What a caller asks for: a batch, and where its images come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from feedline.datasets.objects.arrays import Objects
from feedline.datasets.samples import Samples
from feedline.datasets.schema import Layer
from feedline.jit.kernel import address_of
from feedline.plan.given import GivenPlans
from feedline.storage.spans import SPAN


class Sources(Protocol):
    """Whatever a request's indices point into. A `Dataset` is one."""

    def samples(self, indices: np.ndarray) -> Samples:
        """Where the bytes of these samples are."""

    def key(self, index: int) -> str:
        """The name that an error gives a sample."""

    def layer_key(self, index: int, layer: Layer) -> str | None:
        """The file of a layer after the image, if it has one of its own."""


@dataclass
class BatchRequest:
    """One batch to make. It is not empty."""

    # The int64 index of each row's source, or [rows, k] if each row has k sources. Those share
    # the row's key, give adjacent images, and fail together.
    indices: np.ndarray
    keys: np.ndarray  # An int64 for each row, from which all its random numbers come.
    # Without this, a row that fails is left out. With it, the batch keeps its shape, and has this
    # as its "valid" field, with False for the failures.
    valid: np.ndarray | None = None
    tag: Any = None  # The caller may keep anything here.
    # Whether a failed row is filled with a copy of one that loaded. Otherwise it holds zeros.
    copies: bool = False
    # The batch's (height, width), where a schedule fixes it. Planners can read it.
    size: tuple[int, int] | None = None
    sources: Sources | None = None  # These take the place of the engine's dataset.
    plans: GivenPlans | None = None
    epochs: np.ndarray | None = None  # An int64 for each row, for steps that stop at an epoch.
    # The [rows, 3] further sources of each row's mosaic, or -1s. The engine draws these.
    partners: np.ndarray | None = None

    @property
    def source_count(self) -> int:
        return self.indices.size + (0 if self.partners is None else self.partners.size)

    @property
    def sources_per_row(self) -> int:
        return self.source_count // len(self.indices)

    @property
    def row_epochs(self) -> np.ndarray:
        return np.zeros(len(self.keys), np.int64) if self.epochs is None else self.epochs

    @property
    def samples(self) -> int:
        """The number of rows that are not padding."""
        return len(self.indices if self.valid is None else self.indices[self.valid])


class GivenSources:
    """Samples that the caller holds in memory.

    Each layer is a list of encoded files, or one [N, H, W, C] array that is taken as it is: uint8
    or float32 for images, and uint8 or int32 for ids.
    """

    def __init__(
        self,
        *layers: Sequence[bytes] | np.ndarray,
        columns: Mapping[str, Sequence[object]] | None = None,
        objects: Objects | None = None,
    ) -> None:
        # Kernels read these by address, so the files must outlive any change to the caller's list.
        self._layers = [
            np.ascontiguousarray(x) if isinstance(x, np.ndarray) else tuple(x) for x in layers
        ]
        self._spans = [_spans_of(layer) for layer in self._layers]
        self._columns, self._objects = columns or {}, objects

    def samples(self, indices: np.ndarray) -> Samples:
        columns = {name: [values[i] for i in indices] for name, values in self._columns.items()}
        samples = _GivenSamples([spans[indices] for spans in self._spans], columns)
        samples.objects = None if self._objects is None else self._objects.take(indices)
        return samples

    def key(self, index: int) -> str:
        return f"image {index}"

    def layer_key(self, index: int, layer: Layer) -> None:
        return None


class _GivenSamples(Samples):
    def __init__(self, layers: list[np.ndarray], columns: dict[str, list[object]]) -> None:
        super().__init__(*layers)
        self._columns = columns

    def columns(self, rows: np.ndarray) -> dict[str, list[object]]:
        return {name: [values[row] for row in rows] for name, values in self._columns.items()}


def _spans_of(layer: Sequence[bytes] | np.ndarray) -> np.ndarray:
    spans = np.zeros(len(layer), SPAN)
    if isinstance(layer, np.ndarray):
        size = layer[0].nbytes
        spans["offset"], spans["size"] = address_of(layer) + size * np.arange(len(layer)), size
        spans["shape"], spans["item"] = layer.shape[1:], layer.itemsize
    else:
        spans["offset"] = [address_of(np.frombuffer(data, np.uint8)) for data in layer]
        spans["size"] = [len(data) for data in layer]
    return spans
