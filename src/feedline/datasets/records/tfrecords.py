"""TFRecords of `tf.train.Example`."""

from collections.abc import Sequence
from dataclasses import astuple
from functools import partial

import numpy as np

from feedline.datasets.core.columns import Values, decode
from feedline.datasets.core.index_cache import Stored
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.description import described
from feedline.datasets.records.counts import stored_counts
from feedline.datasets.records.shard_index import narrowed, scan_shards
from feedline.datasets.records.sharded import model_of_part
from feedline.datasets.records.source import OPTIONS, Shards
from feedline.datasets.records.tfrecord_roles import BOXES, FeatureRoles, choose_roles, lacks
from feedline.datasets.schema import Schema
from feedline.datasets.source import UNLABELLED, Source
from feedline.formats import example, tfrecord_scan, tfrecord_unwrap
from feedline.formats.recognition import TFRECORD
from feedline.formats.streams import StreamCursor
from feedline.formats.tfrecord_features import (
    DAMAGED,
    NOT_EXAMPLE,
    Names,
    Value,
    feature_names,
    read_features,
)
from feedline.jit.kernel import address_of
from feedline.storage import spans, urls
from feedline.storage.blobs import Blob
from feedline.storage.copies import Bytes
from feedline.storage.stat import Stat

_BAD_BOXES = "its lists of box sides differ in length"
_STATES = {
    tfrecord_scan.BAD_LENGTH: "the record's length is damaged, so the record is lost",
    tfrecord_scan.TOO_LARGE: f"the record is larger than the limit of {spans.MAX_BYTES:,} bytes",
    tfrecord_scan.CUT: "the file is cut short in this record, and any after it are lost too",
}
_PROBLEMS = {
    tfrecord_unwrap.DAMAGED: DAMAGED,
    tfrecord_unwrap.NOT_EXAMPLE: NOT_EXAMPLE,
    tfrecord_unwrap.BAD_BOXES: _BAD_BOXES,
}


def open_shards(files: Sequence[Stat], args: OpenArgs) -> Source:
    args.allow("TFRecords", "root", "split", "image", "label", "mask", "target", "fields", *OPTIONS)
    model = model_of_part.get()
    roles = model.roles if isinstance(model, TFRecords) else choose_roles(files, args)
    scan = partial(_scan, roles)
    indexes = scan_shards(files, args, TFRECORD, astuple(roles), scan)
    if args.options.get("check", True) and model is None:
        counts = stored_counts(files, [len(index["offsets"]) for index in indexes], args.storage)
        indexes = list(map(_with_lost_records, indexes, counts))
    found = TFRecords(files, indexes, roles, args)
    return described(found, labels=f"the feature {roles.label!r}" if found.class_count != 0 else "")


def _with_lost_records(index: Stored, written: int) -> Stored:
    """Adds one failing sample for the records that are missing from the end of a file."""
    count = len(index["offsets"])
    labels = index["labels"]
    if count >= written or index["faults"]:
        return index
    cause = f"the file is cut short: it has {count:,} of the {written:,} records that were written"
    longer: Stored = {
        name: np.pad(index[name], ((0, 1), (0, 0))) for name in ("offsets", "sizes", "checks")
    }
    if labels is not None:
        longer["labels"] = (
            np.pad(labels, (0, 1)) if isinstance(labels, np.ndarray) else [*labels, None]
        )
    return {**index, **longer, "faults": [(count, cause)], "lost": True}


def _scan(roles: FeatureRoles, file: Stat, blob: Blob, cursor: StreamCursor | None) -> Stored:
    scanner = tfrecord_scan.Scanner([roles.label or "", *roles.fields])
    if cursor is None and spans.READS_FILES:
        rows, counts = scanner.file(file.path, file.size)
    else:
        rows, counts = scanner.stream(cursor or StreamCursor(blob.blocks()))
    broken = np.flatnonzero(rows["state"] > tfrecord_scan.NO_INTEGER).tolist()
    faults = {row: _STATES[rows["state"][row]] for row in broken}
    if cursor is not None and cursor.broken and rows["state"][-1] == tfrecord_scan.CUT:
        faults[len(rows) - 1] = str(cursor.broken)
    labels = None
    if roles.label and (counts["kinds"][0] or not roles.label_optional):
        labels = _labels(roles.label, rows, faults, blob)
    return {
        "offsets": rows["offset"][:, None].copy(),
        "sizes": rows["size"][:, None].copy(),
        "checks": rows["crc"][:, None].copy(),
        "labels": labels,
        "faults": sorted(faults.items()),
        "counts": counts[1:].tolist(),
    }


def _labels(
    name: str, rows: np.ndarray, faults: dict[int, str], blob: Blob
) -> np.ndarray | list[object]:
    """Each record's label. Adds to `faults` the records whose label cannot be read.

    The scan has not checked its integers against the CRCs, and has read no other kind of label.
    """

    def checked(row: int) -> object:
        data = blob.read(int(rows["offset"][row]), int(rows["size"][row]))
        found = read_features([data], [name])[0]
        if isinstance(found, str) or name not in found:
            faults[row] = found if isinstance(found, str) else lacks(name, feature_names(data))
            return None
        values = found[name]
        cells = values.tolist() if isinstance(values, np.ndarray) else list(map(decode, values))
        return cells[0] if len(cells) == 1 else cells

    plain = rows["state"] == tfrecord_scan.LABELLED
    labels = np.where(plain, rows["label"], UNLABELLED)
    for extreme in (np.argmax, np.argmin):  # so that damage cannot invent classes
        while (
            len(left := np.flatnonzero(plain))
            and checked(row := int(left[extreme(labels[left])])) is None
        ):
            plain[row] = False
            labels[row] = UNLABELLED
    others = np.flatnonzero(rows["state"] == tfrecord_scan.NO_INTEGER).tolist()
    cells = {row: cell for row in others if (cell := checked(row)) is not None}
    return [cells.get(*item) for item in enumerate(labels.tolist())] if cells else narrowed(labels)


class TFRecords(Shards):
    """Samples that are each one record, which holds all their layers and fields."""

    def __init__(
        self, files: Sequence[Stat], indexes: Sequence[Stored], roles: FeatureRoles, args: OpenArgs
    ) -> None:
        self.roles = roles
        self.schema, self.layer_parts = Schema(tuple(roles.layers)), (0,) * len(roles.layers)
        self.field_parts = (0,) if args.fields else ()
        self._lengths: dict[str, int | None] = {}  # of each field; None where it varies
        self._types: dict[str, type | None] = {}
        model = model_of_part.get()
        for i, name in enumerate(roles.fields):
            least, most, kinds = np.array([index["counts"][i] for index in indexes]).T
            varies = isinstance(model, TFRecords) and model._lengths[name] is None
            fixed = least.min() == most.max() and not (varies or roles.is_list(name))
            self._lengths[name] = int(most.max()) if fixed else None
            seen = np.bitwise_or.reduce(kinds)
            numbers = {example.FLOATS: np.float32, example.INTEGERS: np.int64}
            self._types[name] = next((t for kind, t in numbers.items() if seen >> kind & 1), None)
        super().__init__(files, indexes, roles.label or "", args)

    def key(self, index: int) -> str:
        shard, number = self.place_of(index)
        path = urls.public(self.files[shard].path)
        return f"{path}, record {number} at offset {self.offsets[index, 0]}"

    def key_ending(self, shard: int, number: int) -> str:
        return f"#{number}"

    def set_unwrap(self, targets: np.ndarray, indices: np.ndarray, layer: int) -> object:
        names = Names(self.roles.unwrapped(layer))
        contexts = np.zeros(len(indices), tfrecord_unwrap.CONTEXT)
        contexts["crc"] = self.checks[indices, 0]
        contexts["count"] = len(names.features)
        contexts["features"] = address_of(names.features)
        targets["unwrap"] = tfrecord_unwrap.unwrap_record.address
        targets["context"] = address_of(contexts) + contexts.itemsize * np.arange(len(indices))
        return names, contexts

    def explain(self, index: int, problem: int) -> str | None:
        if problem != tfrecord_unwrap.NO_IMAGE:
            return _PROBLEMS.get(problem)
        blob, offset, size = self.ranges(np.array([index]), [0])[0]
        found = feature_names(blob.read(offset, size))
        wanted = list(self.roles.layers.values())
        absent = [name for name in wanted if name not in found]
        return lacks(absent[0], found) if absent else f"{wanted[-1]!r} is not one string of bytes"

    def read_fields(self, parts: list[list[Bytes]]) -> list[dict[str, object] | str]:
        records = [record for (record,) in parts]
        boxes = self.roles.boxes if BOXES in self.fields else ()
        found = read_features(records, [*self.roles.fields, *boxes])
        return [
            features if isinstance(features, str) else self._fields_of(features, record)
            for features, record in zip(found, records, strict=True)
        ]

    def gather(self, name: str, values: list[object]) -> Values:
        length = self._lengths.get(name)
        if length is None or self._types[name] is None:
            return values
        shape = (len(values),) if length == 1 else (len(values), length)
        return np.array(values, self._types[name]).reshape(shape)

    def _fields_of(self, features: dict[str, Value], record: Bytes) -> dict[str, object] | str:
        fields: dict[str, object] = {}
        for name, length in self._lengths.items():
            values = features.get(name, [])
            dtype = self._types[name]
            if name not in features and length is not None:
                return lacks(name, feature_names(record))
            if len(values) and isinstance(values, list) != (dtype is None):
                return f"its feature {name!r} is of another type than in other records"
            if length not in (None, len(values)):
                return f"its feature {name!r} has {len(values)} values, not {length}"
            if dtype is not None:
                fields[name] = np.asarray(values, dtype)
            else:
                items = values if name in self.roles.binary else list(map(decode, values))
                fields[name] = items[0] if length == 1 else items
        if BOXES in self.fields and BOXES not in fields:
            lists = [features.get(name, []) for name in self.roles.boxes]
            *sides, flat = [v if isinstance(v, np.ndarray) else np.empty(0) for v in lists]
            if len({len(side) for side in sides}) > 1 or len(flat) % 4:
                return _BAD_BOXES
            boxes = np.stack(sides, axis=1) if len(sides[0]) else flat.reshape(-1, 4)
            fields[BOXES] = boxes.astype(np.float32)
        return fields
