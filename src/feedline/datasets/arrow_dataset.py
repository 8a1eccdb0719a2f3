"""A `datasets.Dataset`, whose image bytes kernels read where Arrow has mapped them."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.datasets.arrow_columns import (
    ARGUMENTS,
    Choice,
    choose_columns,
    read_fields,
    read_labels,
)
from feedline.datasets.files import Files
from feedline.datasets.listed import Listed
from feedline.datasets.request import Request, absolute
from feedline.datasets.samples import Samples
from feedline.datasets.source import Source, digest
from feedline.datasets.tables import open_columns
from feedline.errors import DataError
from feedline.formats.parquet import binary
from feedline.storage import spans

_NAME = "The datasets.Dataset"


def open_dataset(dataset: Any, request: Request) -> Source:
    request.allow("a datasets.Dataset", *ARGUMENTS)
    if len(dataset) == 0:
        raise DataError(f"{_NAME} has no rows. Check what selected them.")
    choice = choose_columns(dataset.features.arrow_schema, request, _NAME)
    source = _ArrowRows(dataset, choice)
    columns = [dataset.data.table[name] for name in choice.pixels]
    if all(binary(column).null_count == len(column) for column in columns):  # as `imagefolder` has
        paths = [source.paths(part, np.arange(len(source))) for part in range(len(columns))]
        if all(map(all, paths)):
            named = Request(None, label=False, cache=request.cache, storage=request.storage)
            found = open_columns(_NAME, ["image", "mask"][: len(paths)], paths, named)
            assert isinstance(found, Files)
            fields = {name: source.column(name) for name in choice.fields}
            return Files(found.images, request.storage, source.held_labels, found.masks, fields)
    return source


class _ArrowRows(Listed):
    def __init__(self, dataset: Any, choice: Choice) -> None:
        self._dataset, self._pixels = dataset, choice.pixels
        # `select`, `shuffle` and `filter` leave the table alone, and keep this list of its rows.
        chosen = dataset._indices
        self._rows = (
            np.arange(len(dataset))
            if chosen is None
            else chosen.column(0).to_numpy().astype(np.int64)
        )
        table = dataset.data.table.select(choice.small)
        table = table if chosen is None or not choice.small else table.take(self._rows)
        self.held_labels = read_labels(table, len(dataset), choice, self.key)
        super().__init__(self.held_labels, read_fields(table, choice))
        self.has_masks = len(choice.pixels) > 1
        self.identity = digest("Arrow", [file["filename"] for file in dataset.cache_files[:1]])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "places"}

    def key(self, index: int) -> str:
        return f"row {index} of the datasets.Dataset"

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return list(map(str, self._rows[indices].tolist()))

    def fingerprint(self) -> bytes:
        return digest(self.places[0][self._rows, 1], self._labels.fingerprint())

    def samples(self, indices: np.ndarray) -> Samples:
        return self.with_columns(_ArrowSamples(self, indices, self._rows[indices]), indices)

    @cached_property
    def places(self) -> list[np.ndarray]:
        """For images and masks: the address and size of the bytes in each row of the table."""
        columns = (binary(self._dataset.data.table[name]) for name in self._pixels)
        return [np.concatenate([_places(c) for c in column.chunks if len(c)]) for column in columns]

    def paths(self, part: int, indices: np.ndarray) -> list[str]:
        """The files that rows without bytes name; "" where they name none."""
        column = self._dataset.data.table[self._pixels[part]]
        if not pa.types.is_struct(column.type) or column.type.get_field_index("path") < 0:
            return [""] * len(indices)
        paths = column.flatten()[column.type.get_field_index("path")].take(self._rows[indices])
        return [absolute(path) if path else "" for path in paths.to_pylist()]


def _places(chunk: Any) -> np.ndarray:
    _, offsets, data = chunk.buffers()
    kind = np.int64 if pa.types.is_large_binary(chunk.type) else np.int32
    ends = np.frombuffer(offsets, kind, chunk.offset + len(chunk) + 1)[chunk.offset :].astype(
        np.int64
    )
    chunk.validate(full=True)  # kernels trust these offsets
    sizes = np.diff(ends) * chunk.is_valid().to_numpy(zero_copy_only=False)
    return np.stack([ends[:-1] + (data.address if data else 0), sizes], axis=1)


class _ArrowSamples(Samples):
    def __init__(self, source: _ArrowRows, indices: np.ndarray, rows: np.ndarray) -> None:
        parts = np.zeros((len(source.places), len(indices)), spans.SPAN)
        super().__init__(*parts)
        self._names = []
        for part, (targets, places) in enumerate(zip(parts, source.places, strict=True)):
            targets["offset"], targets["size"] = places[rows].T
            if len(empty := np.flatnonzero(targets["size"] == 0)):
                paths, files = source.paths(part, indices[empty]), np.zeros(len(empty), spans.SPAN)
                self._names.append(spans.point_at_files(files, paths))
                files["size"] = spans.WHOLE_FILE
                targets[empty] = files
                for row, path in zip(empty.tolist(), paths, strict=True):
                    if not path:
                        self.failures[row] = "it holds neither the bytes of an image nor a path"
        self.needs_preparing = bool(self.failures)
