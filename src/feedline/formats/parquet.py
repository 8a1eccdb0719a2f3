"""Parquet files through PyArrow: their small columns whole, and their images as a stream."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from feedline.storage.blobs import BLOCK, Blob, BrokenStream

_ROWS_AT_A_TIME = 64  # a row group can be larger than memory


class _BlobFile(io.RawIOBase):
    def __init__(self, blob: Blob, size: int) -> None:
        self._blob, self._size, self._offset = blob, size, 0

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
def opened(blob: Blob, size: int) -> Iterator[Any]:
    """A `ParquetFile`. Damage met while it is open is raised as `BrokenStream`."""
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


def group_sizes(file: Any) -> list[int]:
    return [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]


def binary_cells(file: Any, group: int, names: Sequence[str]) -> Iterator[bytes | None]:
    """Row by row, the bytes in these columns of one row group."""
    for batch in file.iter_batches(_ROWS_AT_A_TIME, [group], list(names), use_threads=False):
        for row in zip(*(binary(batch[name]).to_pylist() for name in names), strict=True):
            yield from row


def binary(column: Any) -> Any:
    """The bytes of an image column, which Hugging Face keeps in a struct beside a path."""
    if not pa.types.is_struct(column.type):
        return column
    return column.flatten()[column.type.get_field_index("bytes")]


def serialised(table: Any) -> Any:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def deserialised(data: Any) -> Any:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()
