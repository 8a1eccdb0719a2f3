"""Which container a shard is, by its first bytes."""

from typing import NamedTuple

from feedline.errors import DataError

TFRECORD, TAR, PARQUET = "TFRecord", "tar", "Parquet"
HEAD = 1 << 14  # bytes that `recognise` needs

_RIEGELI = bytes.fromhex("83af70d10d884a3f")
_OTHER_COMPRESSION = {b"BZh": "bzip2", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "Zstandard"}


class Container(NamedTuple):
    """A shard's format, which is None if it is not known, and whether it is compressed."""

    kind: str | None
    compressed: bool


def recognise(head: bytes, name: str) -> Container:
    """The container of the file `name`. Raises `DataError` for one that Feedline cannot read."""
    # Imported here and in `_kind`, because a folder of images needs only this module's names.
    from feedline.formats import streams, tar

    if kind := _kind(head):
        return Container(kind, False)
    if head.startswith(_RIEGELI):
        raise DataError(
            f"{name} is an ArrayRecord (Riegeli) file, which Feedline does not read. Open it with "
            "array_record's ArrayRecordDataSource, and give fl.open an object whose __getitem__ "
            "returns each image."
        )
    for magic, method in _OTHER_COMPRESSION.items():
        if head.startswith(magic):
            raise DataError(f"{name} is compressed with {method}. Unpack it, or use gzip.")
    inside = streams.inflate_head(head, tar.HEADER) if streams.is_compressed(head) else None
    return Container(_kind(inside or b""), inside is not None or head.startswith(b"\x1f\x8b\x08"))


def _kind(head: bytes) -> str | None:
    from feedline.formats import tar, tfrecord

    if tar.is_header(head[: tar.HEADER]):
        return TAR
    if tfrecord.starts_record(head):
        return TFRECORD
    return PARQUET if head.startswith(b"PAR1") else None
