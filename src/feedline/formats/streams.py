"""Reading a file from front to back, through gzip or zlib where it is compressed."""

import zlib
from contextlib import closing

from feedline.storage.blobs import BLOCK, Blob, Blocks, BrokenStream
from feedline.storage.copies import Bytes

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_CHUNK = 1 << 18  # bytes of input at a time; zlib gives nothing from a chunk with damage in it


def is_compressed(head: bytes) -> bool:
    """Whether this may be gzip or zlib. A plain TFRecord can start alike, so ask that first."""
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    return is_zlib or head.startswith(b"\x1f\x8b\x08")


def inflate_head(head: bytes, size: int) -> bytes | None:
    """The first `size` unpacked bytes, or None if the data is not gzip or zlib."""
    try:
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head, size)
    except zlib.error:
        return None


def inflated(packed: Blob) -> Blocks:
    """The unpacked bytes of one or more joined streams. Raises `BrokenStream` at any damage."""
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    with closing(packed.blocks()) as blocks:
        try:
            for block in blocks:
                for start in range(0, len(block), _CHUNK):
                    data: Bytes = memoryview(block)[start : start + _CHUNK]
                    while data:
                        if inflater.eof:
                            if not (data := bytes(data).lstrip(b"\0")):  # tapes pad with zeros
                                break
                            inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
                        yield inflater.decompress(data, BLOCK)
                        data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            yield inflater.flush()
        except zlib.error as error:
            raise BrokenStream(f"the compressed data is damaged ({error})", cut=False) from None
    if not inflater.eof:
        raise BrokenStream("the compressed data is cut short", cut=True)


class StreamCursor:
    """Reads ranges of a stream, at offsets that never decrease."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._offset = 0
        self._data = memoryview(b"")
        self.broken: BrokenStream | None = None  # why the stream ended early

    def at(self, offset: int, size: int) -> Bytes:
        """Fewer than `size` bytes only at the end. Memory grows with the data, not with `size`."""
        end = self._offset + len(self._data)
        if offset + size > end:
            parts: list[Bytes] = [self._data[offset - self._offset :]]
            while end < offset + size and (block := self._next()) is not None:
                parts.append(memoryview(block)[max(0, offset - end) :])
                end += len(block)
                parts = parts if end > offset else []
            self._offset = min(offset, end)
            self._data = memoryview(b"".join(parts))
        return self._data[offset - self._offset :][:size]

    def buffered(self, offset: int) -> Bytes:
        """The bytes from `offset` on that are in memory already."""
        return self._data[offset - self._offset :]

    def close(self) -> None:
        self._blocks.close()

    def _next(self) -> Bytes | None:
        try:
            return next(self._blocks, None)
        except BrokenStream as error:
            self.broken = error
            return None
