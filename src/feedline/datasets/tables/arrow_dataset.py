"""A `datasets.Dataset`, whose image bytes kernels read where Arrow has mapped them."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from feedline.datasets.core.listed import Listed
from feedline.datasets.core.open_args import OpenArgs, absolute, joined
from feedline.datasets.samples import Samples
from feedline.datasets.source import Source, digest
from feedline.datasets.tables.arrow_columns import (
    ARGUMENTS,
    Choice,
    choose_columns,
    described_by,
    named_files,
    read_fields,
    read_labels,
)
from feedline.errors import DataError
from feedline.formats.parquet import part_of
from feedline.storage import spans

if TYPE_CHECKING:
    import datasets

_NAME = "The datasets.Dataset"


def open_dataset(dataset: "datasets.Dataset", args: OpenArgs) -> Source:
    args.allow("a datasets.Dataset", "root", *ARGUMENTS)
    if len(dataset) == 0:
        raise DataError(f"{_NAME} has no rows. Check what selected them.")
    choice = choose_columns(dataset.features.arrow_schema, args, _NAME)
    source = _ArrowRows(dataset, choice, args.root or absolute("."))
    held = [part_of(dataset.data.table[name], "bytes") for name in choice.pixels]
    found: Source = source
    if all(data is None or data.null_count == len(data) for data in held):  # as `imagefolder` has
        paths = [source.paths(layer, np.arange(len(source))) for layer in range(len(held))]
        if all(map(all, paths)) or any(data is None for data in held):
            fields = {name: source.column(name) for name in choice.fields}
            found = named_files(_NAME, paths, source.held_labels, fields, args)
    return described_by(found, choice)


class _ArrowRows(Listed):
    """The rows of a `datasets.Dataset`."""

    def __init__(self, dataset: "datasets.Dataset", choice: Choice, root: str) -> None:
        self._dataset, self._pixels, self._root = dataset, choice.pixels, root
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
        self.schema = choice.schema
        self.identity = digest("Arrow", [file["filename"] for file in dataset.cache_files[:1]])

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name != "_located"}

    def key(self, index: int) -> str:
        return f"row {index} of the datasets.Dataset"

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return list(map(str, self._rows[indices].tolist()))

    def fingerprint(self) -> bytes:
        return digest(self.places[0][self._rows, 1], self._labels.fingerprint())

    def samples(self, indices: np.ndarray) -> Samples:
        return self.with_columns(_ArrowSamples(self, indices, self._rows[indices]), indices)

    @cached_property
    def _located(self) -> tuple[list[pa.ChunkedArray], list[np.ndarray]]:
        """The columns of bytes, which must outlive their addresses, and those addresses."""
        table = self._dataset.data.table
        columns: list[pa.ChunkedArray] = [part_of(table[name], "bytes") for name in self._pixels]
        # Views are copied into the plain form, which has one buffer for each chunk.
        plain = [c.cast(pa.large_binary()) if str(c.type) == "binary_view" else c for c in columns]
        return plain, [np.concatenate([_places(c) for c in one.chunks if len(c)]) for one in plain]

    @property
    def places(self) -> list[np.ndarray]:
        """For each layer, the address and size of the bytes in each row of the table."""
        return self._located[1]

    def paths(self, layer: int, indices: np.ndarray) -> list[str]:
        """The files that rows without bytes name; "" where they name none."""
        column = part_of(self._dataset.data.table[self._pixels[layer]], "path")
        if column is None:
            return [""] * len(indices)
        paths = column.cast(pa.large_string()).take(self._rows[indices]).to_pylist()
        return [absolute(joined(self._root, path)) if path else "" for path in paths]


def _places(chunk: pa.Array) -> np.ndarray:
    """The address and size of each cell's bytes. A null cell has the size 0."""
    _, offsets, data = chunk.buffers()
    kind = np.int64 if pa.types.is_large_binary(chunk.type) else np.int32
    ends = np.frombuffer(offsets, kind, chunk.offset + len(chunk) + 1)[chunk.offset :].astype(
        np.int64
    )
    chunk.validate(full=True)  # kernels trust these offsets
    sizes = np.diff(ends) * chunk.is_valid().to_numpy(zero_copy_only=False)
    return np.stack([ends[:-1] + (data.address if data else 0), sizes], axis=1)


class _ArrowSamples(Samples):
    """Spans of Arrow's own memory, or of the files that rows without bytes name."""

    def __init__(self, source: _ArrowRows, indices: np.ndarray, rows: np.ndarray) -> None:
        layers = np.zeros((len(source.places), len(indices)), spans.SPAN)
        super().__init__(*layers)
        self._names = []
        for layer, (targets, places) in enumerate(zip(layers, source.places, strict=True)):
            targets["offset"], targets["size"] = places[rows].T
            if len(empty := np.flatnonzero(targets["size"] == 0)):
                paths = source.paths(layer, indices[empty])
                files = np.zeros(len(empty), spans.SPAN)
                self._names.append(spans.point_at_files(files, paths))
                files["size"] = spans.WHOLE_FILE
                targets[empty] = files
                for row, path in zip(empty.tolist(), paths, strict=True):
                    if not path:
                        self.failures[row] = "it holds neither the bytes of an image nor a path"
        self.needs_preparing = bool(self.failures)
