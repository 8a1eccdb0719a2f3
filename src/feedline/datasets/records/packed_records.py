"""One sample as `pack` writes it: a TFRecord with TF-Slim's names, or WebDataset members."""

import io
import json
import tarfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from feedline.datasets.core.texts import encode
from feedline.datasets.records.originals import Original
from feedline.datasets.records.tar_index import JSON_LABEL, USUAL_LABEL
from feedline.datasets.records.tfrecord_schema import (
    DEEPLAB_MASK,
    SIDES,
    SLIM_BOX,
    SLIM_IMAGE,
    SLIM_LABEL,
)
from feedline.formats import protobuf, tar, tfrecord


def _example(sample: Original, number: int, labelled: bool) -> bytes:
    fields = dict(sample.columns)
    label, kind = fields.pop("label"), sample.image.extension.replace("jpg", "jpeg")
    features = {"image/filename": [encode(sample.name)]}
    features |= {name: _feature(value) for name, value in fields.items()}
    features |= {SLIM_IMAGE: [sample.image.data], "image/format": [kind.encode()]}
    if labelled:
        features[SLIM_LABEL] = _feature(label)
    if sample.mask is not None:
        features[DEEPLAB_MASK] = [sample.mask.data]
    if len(sample.boxes):
        features |= {SLIM_BOX + side: _feature(sample.boxes[:, i]) for i, side in enumerate(SIDES)}
    return tfrecord.framed(protobuf.example(features))


def _feature(value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    if all(isinstance(item, str | bytes) for item in items):
        return [encode(item) if isinstance(item, str) else item for item in items]
    if isinstance(value, np.ndarray | np.number | np.bool_) or all(
        isinstance(i, int | float) for i in items
    ):
        return np.ravel(value)
    return [_json(value)]


def _members(sample: Original, number: int, labelled: bool) -> bytes:
    fields = dict(sample.columns)
    label = fields.pop("label")
    members = {sample.image.extension: sample.image.data, "filename.txt": encode(sample.name)}
    if labelled:
        members[USUAL_LABEL if isinstance(label, np.integer) else JSON_LABEL] = _json(label)
    if sample.mask is not None:
        members[f"mask.{sample.mask.extension}"] = sample.mask.data
    if len(sample.boxes):
        fields.setdefault("boxes", sample.boxes)
    for name, value in fields.items():
        kind, data = _member(value)
        name = name.lower().replace("/", "_").replace(":", "_")
        members[name if name.rpartition(".")[2] == kind else f"{name}.{kind}"] = data
    parts = []
    for extension, data in members.items():
        header = tarfile.TarInfo(f"{number:09}.{extension}")
        header.size = len(data)
        parts += [header.tobuf(), data, bytes(-len(data) % tar.HEADER)]
    return b"".join(parts)


def _member(value: Any) -> tuple[str, bytes]:
    if isinstance(value, str):
        return "txt", encode(value)
    if isinstance(value, bytes):
        return "bin", value
    if isinstance(value, np.ndarray):
        np.save(stream := io.BytesIO(), value, allow_pickle=False)
        return "npy", stream.getvalue()
    return "json", _json(value)


def _json(value: Any) -> bytes:
    def plain(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item)

    return json.dumps(value, default=plain).encode()


class Format(NamedTuple):
    suffix: str
    record: Callable[[Original, int, bool], bytes]
    ending: bytes


FORMATS = {
    "tfrecord": Format(".tfrecord", _example, b""),
    "webdataset": Format(".tar", _members, bytes(2 * tar.HEADER)),
}
