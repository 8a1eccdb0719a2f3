"""Groups the members of a tar into samples, by the part of their names before the first dot."""

import json
import zlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.datasets.folders import BY_FOLDER
from feedline.datasets.shard_index import narrowed
from feedline.datasets.shard_threads import until_abandoned
from feedline.datasets.source import UNLABELLED
from feedline.datasets.stored import Stored
from feedline.datasets.texts import Texts, decode
from feedline.errors import DataError
from feedline.formats import tar
from feedline.formats.lists import INTEGER
from feedline.formats.names import IMAGE_SUFFIXES, is_hidden
from feedline.formats.streams import Cursor
from feedline.storage import spans, urls
from feedline.storage.blobs import Blob
from feedline.storage.stat import Stat

USUAL_LABEL = "cls"
JSON_LABEL = "label.json"  # in its place, where `pack` had a label that is not one integer

_IMAGES = {suffix[1:] for suffix in IMAGE_SUFFIXES}
_MOST_LABEL_BYTES = 1 << 24
_NOTHING = tar.Member("", 0, 0, 0)


@dataclass(frozen=True)
class Wanted:
    """Extensions, in lower case. `json:name` is one value of a JSON member."""

    images: tuple[str, ...]  # alternatives; none for any image
    label: str | None
    label_optional: bool
    mask: str | None
    fields: tuple[str, ...]

    @property
    def others(self) -> list[str]:
        """The members that are a sample's parts after its image."""
        return [extension_of(name) for name in (self.mask, *self.fields) if name]


def extension_of(name: str) -> str:
    return name.partition(":")[0].lower().removeprefix(".")


def json_value(data: bytes, name: str) -> Any:
    """Raises ValueError, in words for a user."""
    try:
        value = json.loads(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if key := name.partition(":")[2]:
        if not isinstance(value, dict) or key not in value:
            keys = list(value) if isinstance(value, dict) else []
            raise ValueError(f"it has no {key!r}; its keys are {keys}")
        return value[key]
    return value


def image_names(packed: bytes) -> Texts:
    """From an index's "names"."""
    return Texts.of(json.loads(zlib.decompress(packed)))


@dataclass(slots=True)
class _Sample:
    key: str
    members: dict[str, tar.Member] = field(default_factory=dict)
    fault: tar.Fault | None = None


def scan(wanted: Wanted, file: Stat, blob: Blob, cursor: Cursor | None) -> Stored:
    if cursor is None:
        with open(file.path, "rb") as stream:

            def read(offset: int, size: int) -> bytes:
                stream.seek(min(offset, file.size))
                return stream.read(size)

            samples, contents = _grouped(read, wanted)
    else:
        samples, contents = _grouped(cursor.at, wanted)
        if (broken := cursor.broken) is not None:
            if not (samples and samples[-1].fault):
                samples.append(_Sample("", fault=tar.Fault(0, "")))
            # A tar has no checksum of its data, so no sample of a damaged stream can be trusted.
            for sample in samples[-1:] if broken.cut else samples:
                sample.fault = tar.Fault(sample.fault.offset if sample.fault else -1, str(broken))
    return _index(samples, contents, wanted, urls.public(file.path))


def _grouped(read: tar.ReadAt, wanted: Wanted) -> tuple[list[_Sample], dict[int, bytes]]:
    """The samples, and the content of each label member by its offset."""
    samples: list[_Sample] = []
    by_key: dict[str, _Sample] = {}
    by_name: dict[str, tar.Member] = {}
    contents, label = {}, extension_of(wanted.label or "")
    last = None
    for member in until_abandoned(tar.members(read)):
        if isinstance(member, tar.Fault):
            if last and any(part.offset == member.offset for part in last.members.values()):
                last.fault = member
            else:
                samples.append(_Sample("", fault=member))
            continue
        by_name[member.name] = member
        folder, slash, base = member.name.rpartition("/")
        stem, dot, extension = base.partition(".")
        if not (stem and dot) or is_hidden(folder.partition("/")[0].strip(".") or "_"):
            continue
        key, extension = folder + slash + stem, extension.lower()
        if extension == JSON_LABEL and wanted.label_optional and extension not in wanted.others:
            extension = label
        if (last := by_key.get(key)) is None or extension in last.members:
            samples.append(last := _Sample(key))
            by_key[key] = last
        last.members[extension] = member
        if extension == label and member.size <= _MOST_LABEL_BYTES:
            contents[member.offset] = bytes(read(member.offset + tar.HEADER, member.size))
    for sample in samples:
        for extension, member in sample.members.items():
            if member.link is not None:
                sample.members[extension] = by_name.get(member.link, member)
    return samples, contents


def _index(samples: list[_Sample], contents: dict[int, bytes], wanted: Wanted, path: str) -> Stored:
    label, others = extension_of(wanted.label or ""), wanted.others
    labelled = wanted.label == BY_FOLDER or any(label in sample.members for sample in samples)
    if wanted.label and (labelled or not wanted.label_optional) and wanted.label != BY_FOLDER:
        needed = [*others, label]
    else:
        needed = others
    rows: list[list[Any]] = []
    names, labels, faults = [], [], []
    seen = Counter(extension for sample in samples for extension in sample.members)
    for sample in samples:
        members, fault = sample.members, sample.fault
        image = _image(sample, wanted, others, path)
        if not (image or fault or any(name in members for name in needed) or wanted.images):
            continue  # a README, say
        if not (image or fault or any(seen[name] > 1 or len(samples) == 1 for name in members)):
            continue
        parts = [members.get(name, _NOTHING) for name in (image, *others)]
        cause = fault.cause if fault else _flaw(members, image, needed, wanted)
        value = None
        if labelled and not cause:
            try:
                value = _label(sample, contents, wanted.label or "")
            except ValueError as error:
                cause = f"its .{label} member gives no label: {error}"
        if cause:
            faults.append((len(rows), cause))
            anywhere = next(iter(members.values()), _NOTHING)
            offset = fault.offset if fault and fault.offset >= 0 else anywhere.offset
            parts = [tar.Member("", offset, 0, 0)] * len(parts)
        names.append(f"{sample.key}.{image}" if image else sample.key)
        rows.append([part[1:4] for part in parts])
        labels.append(UNLABELLED if cause else value)
    table = np.array(rows, np.int64).reshape(len(rows), 1 + len(others), 3)
    whole = all(type(value) is int and abs(value) < 1 << 63 for value in labels)
    return {
        "offsets": table[:, :, 0],
        "sizes": (table[:, :, 1] + tar.HEADER).astype(np.int32),
        "checks": table[:, : 2 if wanted.mask else 1, 2].astype(np.uint32),
        "labels": (narrowed(np.array(labels, np.int64)) if whole else labels) if labelled else None,
        "faults": faults,
        # Only messages and splits need these, and they would outweigh all the rest.
        "names": np.frombuffer(zlib.compress(json.dumps(names).encode(), 1), np.uint8),
    }


def _image(sample: _Sample, wanted: Wanted, others: list[str], path: str) -> str:
    """The extension of the sample's image, or "" if it has none."""
    if wanted.images:
        return next((name for name in wanted.images if name in sample.members), "")
    images = [name for name in sample.members if name.rpartition(".")[2] in _IMAGES]
    images = [name for name in images if name not in others] or [
        n for n in images if n != wanted.mask
    ]
    images = [name for name in images if name in _IMAGES] or images
    if len(images) > 1:
        raise DataError(
            f"{path}: the sample {sample.key!r} has several images, {images[:8]}. Choose with "
            "image= (and mask=). If they are separate samples, leave just one dot in their names."
        )
    return "".join(images)


def _flaw(members: dict[str, tar.Member], image: str, needed: list[str], wanted: Wanted) -> str:
    for name in (image, *needed):
        if name not in members:
            what = f"member .{name or wanted.images[0]}" if name or wanted.images else "image"
            return f"it has no {what}; its members are {', '.join(map(repr, members))}"
        if members[name].link is not None:
            return f"its .{name} member links to a file that is not in the tar"
        if members[name].size > spans.MAX_BYTES - tar.HEADER:
            return f"its .{name} member is larger than the limit of {spans.MAX_BYTES:,} bytes"
    return ""


def _label(sample: _Sample, contents: dict[int, bytes], name: str) -> Any:
    if name == BY_FOLDER:
        if "/" not in sample.key:
            raise ValueError("it is in no folder")
        return sample.key.split("/")[-2]
    data = contents.get(sample.members[extension_of(name)].offset)
    if data is None:
        raise ValueError(f"it is larger than the limit of {_MOST_LABEL_BYTES:,} bytes")
    value = (
        json_value(data, name)
        if extension_of(name).endswith("json")
        else decode(data).lstrip("\ufeff").strip()
    )
    if value in ("", None):
        raise ValueError("it is empty")
    return int(value) if isinstance(value, str) and INTEGER.fullmatch(value) else value
