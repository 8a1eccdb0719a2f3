"""Parquet files through PyArrow: their small columns whole, and their images as a stream."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline.storage.blobs import BLOCK, Blob, BrokenStream

_ROWS_AT_A_TIME = 64  # a row group can be larger than memory


class _BlobFile(io.RawIOBase):
    """A blob as the file object that PyArrow reads."""

    def __init__(self, blob: Blob, size: int) -> None:
        self._blob = blob
        self._size = size
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def read(self, size: int = -1) -> bytes:
        data = bytes(self._blob.read(self._offset, self._size if size < 0 else size))
        self._offset += len(data)
        return data


@contextmanager
def opened(blob: Blob, size: int) -> Iterator[pq.ParquetFile]:
    """Opens the file. Any damage that is met while it is open is raised as `BrokenStream`."""
    try:
        with pq.ParquetFile(
            _BlobFile(blob, size),
            buffer_size=BLOCK,
            pre_buffer=False,
            page_checksum_verification=True,
        ) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if not isinstance(error, FileNotFoundError | MemoryError):
            cause = " ".join(str(error).split()).rstrip(".")
            raise BrokenStream(f"the Parquet file is damaged or cut short ({cause})") from None
        raise


def group_sizes(file: pq.ParquetFile) -> list[int]:
    return [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]


def has_bytes(file: pq.ParquetFile, name: str) -> bool:
    """Whether any row of an image column may hold bytes, and not just a path."""
    kind = file.schema_arrow.field(name).type
    if not pa.types.is_struct(kind) or kind.get_field_index("path") < 0:
        return not is_text(kind)
    leaf = [column.path for column in file.schema].index(f"{name}.bytes")
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    counts = ((group.column(leaf).statistics, group.num_rows) for group in groups)
    return any(known is None or known.null_count != rows for known, rows in counts)


def image_cells(
    file: pq.ParquetFile, group: int, names: Sequence[str]
) -> Iterator[bytes | str | None]:
    """Row by row, what these columns of one row group hold: bytes, or else a path."""
    for batch in file.iter_batches(_ROWS_AT_A_TIME, [group], list(names), use_threads=False):
        for row in zip(*(batch[name].to_pylist() for name in names), strict=True):
            for cell in row:
                yield cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell


def is_text(kind: pa.DataType) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def is_binary(kind: pa.DataType) -> bool:
    return str(kind) in ("binary", "large_binary", "binary_view")


def part_of(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray | None:
    """An image column's "bytes" or "path", which Hugging Face keeps in a struct; None if absent."""
    if not pa.types.is_struct(column.type):
        return column if is_text(column.type) == (name == "path") else None
    place = column.type.get_field_index(name)
    return column.flatten()[place] if place >= 0 else None


def serialised(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def deserialised(data: np.ndarray) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()
