"""Groups the members of a tar into samples, by the part of their names before the first dot."""

import json
import re
import zlib
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from feedline.datasets.core.columns import Texts, decode
from feedline.datasets.core.index_cache import Stored
from feedline.datasets.files import side_files, splits
from feedline.datasets.files.pairs import masks_beside
from feedline.datasets.files.source import Paths
from feedline.datasets.records.shard_index import narrowed
from feedline.datasets.records.shard_threads import until_abandoned
from feedline.datasets.schema import MASK, TARGET, Layer
from feedline.datasets.source import UNLABELLED
from feedline.errors import DataError
from feedline.formats import tar
from feedline.formats.lists import INTEGER
from feedline.formats.members import extension_of, json_value
from feedline.formats.names import IMAGE_SUFFIXES, VALUE_SUFFIXES, is_hidden
from feedline.formats.streams import StreamCursor
from feedline.storage import spans, urls
from feedline.storage.blobs import Blob
from feedline.storage.stat import Stat

USUAL_LABEL = "cls"
JSON_LABEL = "label.json"  # in its place, where `pack` had a label that is not one integer
MASK_BESIDE = "mask"  # stands for the extension of `x_mask.png`, once it is part of `x.jpg`

_IMAGES = {suffix[1:] for suffix in IMAGE_SUFFIXES}
_MOST_LABEL_BYTES = 1 << 24
# Between two dots, as in "cat.12.jpg" or in Roboflow's hashes, these belong to the name.
_NUMBERING = re.compile(r"(^|\.)\d|[0-9a-f]{16}")
_NOTHING = tar.Member("", 0, 0, 0)


@dataclass(frozen=True)
class Wanted:
    """The members to read, by their extensions in lower case.

    `json:name` stands for one value of a JSON member.
    """

    images: tuple[str, ...]  # alternatives; none for any image
    label: str | None
    label_optional: bool
    mask: str | None
    target: str | None  # Without an image's extension, it stands for a member in any format.
    fields: tuple[str, ...]
    finds_masks: bool  # whether `x_mask.png` may be taken for the mask of `x.jpg`
    as_files: bool  # whether images in folders may be samples whatever dots their names have
    exclude: tuple[str, ...]
    hidden: bool  # whether hidden folders below the top are data

    @property
    def layers(self) -> dict[Layer, str]:
        """The member of each layer after the image."""
        return {layer: name for layer, name in ((MASK, self.mask), (TARGET, self.target)) if name}

    @property
    def others(self) -> list[str]:
        """The members that are a sample's parts after its image."""
        return [extension_of(name) for name in (*self.layers.values(), *self.fields)]


def image_names(packed: bytes) -> Texts:
    """Unpacks the "names" of an index."""
    return Texts.of(json.loads(zlib.decompress(packed)))


@dataclass(slots=True)
class _Sample:
    """The members that share a key, by their extensions."""

    key: str
    members: dict[str, tar.Member] = field(default_factory=dict)
    fault: tar.Fault | None = None


def scan(wanted: Wanted, file: Stat, blob: Blob, cursor: StreamCursor | None) -> Stored:
    """Indexes one tar, as `scan_shards` asks."""
    if cursor is None:
        with open(file.path, "rb") as stream:

            def read(offset: int, size: int) -> bytes:
                stream.seek(min(offset, file.size))
                return stream.read(size)

            samples, contents, hidden = _grouped(read, wanted)
    else:
        samples, contents, hidden = _grouped(cursor.at, wanted)
        if (broken := cursor.broken) is not None:
            if not (samples and samples[-1].fault):
                samples.append(_Sample("", fault=tar.Fault(0, "")))
            # A tar has no checksum of its data, so no sample of a damaged stream can be trusted.
            for sample in samples[-1:] if broken.cut else samples:
                sample.fault = tar.Fault(sample.fault.offset if sample.fault else -1, str(broken))
    return {**_index(samples, contents, wanted, urls.public(file.path)), "hidden": hidden}


def _grouped(read: tar.ReadAt, wanted: Wanted) -> tuple[list[_Sample], dict[int, bytes], int]:
    """The samples, each label member's content by its offset, and how many members are hidden."""
    samples: list[_Sample] = []
    by_key: dict[str, _Sample] = {}
    by_name: dict[str, tar.Member] = {}
    contents = {}
    label = extension_of(wanted.label or "")
    dotted_label = f".{label}"
    shown: dict[str, bool] = {}
    last, hidden = None, 0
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
        if folder not in shown:
            shown[folder] = not _is_hidden(folder, wanted.hidden)
        if not (stem and dot and shown[folder]):
            hidden += not shown[folder] and not _is_hidden(folder, only_top=True)
            continue
        key = folder + slash + stem
        extension = extension.lower()
        if extension == JSON_LABEL and wanted.label_optional and extension not in wanted.others:
            extension = label
        if (last := by_key.get(key)) is None or extension in last.members:
            samples.append(last := _Sample(key))
            by_key[key] = last
        last.members[extension] = member
        if (
            extension == label or extension.endswith(dotted_label)
        ) and member.size <= _MOST_LABEL_BYTES:
            contents[member.offset] = bytes(read(member.offset + tar.HEADER, member.size))
    for sample in samples:
        for extension, member in sample.members.items():
            if member.link is not None:
                sample.members[extension] = by_name.get(member.link, member)
    return samples, contents, hidden


def _is_hidden(folder: str, only_top: bool) -> bool:
    top, *rest = folder.split("/")
    below = (name for name in rest if name not in (".", "..") and not only_top)
    return is_hidden(top.strip(".") or "_") or any(map(is_hidden, below))


def _separated(sample: _Sample, wanted: Wanted, are_files: bool) -> list[_Sample]:
    """Names with a dot of their own, such as `c.1.jpg` with `c.1.cls`, are samples by themselves.

    Others with two dots, such as `c.left.jpg`, are parts of the sample `c`, unless `are_files`.
    """
    groups: dict[str, dict[str, tar.Member]] = {}
    for extension, member in sample.members.items():
        middle, _, last = extension.rpartition(".")
        groups.setdefault(middle, {})[last] = member
    named = {*wanted.images, *wanted.others, extension_of(wanted.label or "")}
    middles = {name.rpartition(".")[0] for name in named}
    has_plain = "" in groups
    found = [
        _Sample(member.name.rpartition(".")[0], members)
        for middle, members in groups.items()
        for member in [next(iter(members.values()))]
        if middle not in {"", *middles}
        and not _IMAGES.isdisjoint(members)
        and (
            are_files
            or named.intersection(members) - _IMAGES
            or (_NUMBERING.search(middle) and not has_plain)
        )
    ]
    taken = {id(member) for part in found for member in part.members.values()}
    rest = {name: member for name, member in sample.members.items() if id(member) not in taken}
    parts = [_Sample(sample.key, rest), *found] if rest or not found else found
    if sample.fault is not None:
        offset = sample.fault.offset
        hit = [part for part in parts if any(m.offset == offset for m in part.members.values())]
        for part in hit or parts:
            part.fault = sample.fault
    return parts


def _with_masks_beside(samples: list[_Sample], images: list[str], path: str) -> list[int] | None:
    """Makes each `x_mask.png` a part of `x.jpg`. Returns the rows of those masks, if any."""
    if not any(sample.key[-1:].isalpha() for sample in samples[:: len(samples) // 256 | 1]):
        return None
    pairs = enumerate(zip(samples, images, strict=True))
    named = sorted((f"{sample.key}.{image}", row) for row, (sample, image) in pairs if image)
    found = masks_beside(Paths(path, Texts.of(name for name, _ in named))) if named else None
    if found is None:
        return None
    image_rows, mask_rows = ([named[i][1] for i in part.tolist()] for part in found)
    for image, mask in zip(image_rows, mask_rows, strict=True):
        samples[image].members[MASK_BESIDE] = samples[mask].members[images[mask]]
        samples[image].fault = samples[image].fault or samples[mask].fault
    return mask_rows


def _without_excluded(samples: list[_Sample], exclude: tuple[str, ...]) -> list[_Sample]:
    kept = []
    for sample in samples:
        members = {e: m for e, m in sample.members.items() if not m.name.lower().endswith(exclude)}
        has_image = any(name.rpartition(".")[2] in _IMAGES for name in members)
        if has_image or len(members) == len(sample.members):
            kept.append(_Sample(sample.key, members, sample.fault))
    return kept


def _name_targets_alike(samples: list[_Sample], target: str) -> None:
    """Files "target.png" and "target.jpg" under "target", if that is what was asked for."""
    for members in (sample.members for sample in samples):
        for name in list(members):
            stem, _, kind = name.rpartition(".")
            if stem == target and (kind in _IMAGES or f".{kind}" in VALUE_SUFFIXES):
                members[target] = members.pop(name)


def _index(samples: list[_Sample], contents: dict[int, bytes], wanted: Wanted, path: str) -> Stored:
    """Decides which members are each sample's parts, and builds the index that is cached."""
    label = extension_of(wanted.label or "")
    if wanted.target:
        _name_targets_alike(samples, wanted.target)
    seen = Counter(extension for sample in samples for extension in sample.members)
    had_labels = label in seen
    are_files = False
    if any("." in extension for extension in seen):
        # A part such as "depth.png" recurs, where the rest of a file's name does not.
        most = max(count for extension, count in seen.items() if "." in extension)
        are_files = wanted.as_files and not had_labels and most * 2 <= len(samples)
        samples = [
            part
            for sample in samples
            for part in _separated(sample, wanted, are_files and "/" in sample.key)
        ]
    if wanted.exclude:
        samples = _without_excluded(samples, wanted.exclude)
    images = [_image(sample, wanted, wanted.others, path) for sample in samples]
    if masks := wanted.finds_masks and _with_masks_beside(samples, images, path):
        kept = sorted(set(range(len(samples))).difference(masks))
        samples, images = [samples[row] for row in kept], [images[row] for row in kept]
        wanted = replace(wanted, mask=MASK_BESIDE)
    seen = Counter(extension for sample in samples for extension in sample.members)
    labelled = label in seen
    others = wanted.others
    needed = (
        [*others, label] if wanted.label and (labelled or not wanted.label_optional) else others
    )
    beside: list[str] = []
    rows: list[list[tuple[int, int, int]]] = []
    names, labels, faults = [], [], []
    for sample, image in zip(samples, images, strict=True):
        members, fault = sample.members, sample.fault
        if not (image or fault) and not (
            (wanted.images or any(name in members for name in needed))
            and any(seen[name] > 1 or len(samples) == 1 for name in members)
        ):
            beside += [member.name for member in members.values()]  # a README, say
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
        "checks": table[:, : 1 + len(wanted.layers), 2].astype(np.uint32),
        "labels": (narrowed(np.array(labels, np.int64)) if whole else labels) if labelled else None,
        "faults": faults,
        # Only messages and splits need these, and they would outweigh all the rest.
        "names": np.frombuffer(zlib.compress(json.dumps(names).encode(), 1), np.uint8),
        **_folders(names),
        "side_files": side_files.notable(beside),
        "other_kinds": dict(side_files.kinds(beside)),
        "unused": sorted(
            name
            for name in seen.keys() - {*images, *needed}
            if seen[name] * 2 > len(rows) and "/" not in name
        )[:8],
        "extra_formats": side_files.extra_formats(Texts.of(names)),
        "masks_beside": bool(masks),
        "dotted": (labelled and not had_labels) or (are_files and wanted.label_optional),
    }


def _folders(names: list[str]) -> Stored:
    """The distinct folders, and each sample's number among them; -1 if its name was lost."""
    numbers: dict[str, int] = {}
    owners = [numbers.setdefault(n.rpartition("/")[0], len(numbers)) if n else -1 for n in names]
    paths = [[name for name in path.split("/") if name.strip(".")] for path in numbers]
    return {
        "folders": Texts.of(map("/".join, paths)),
        "owners": np.array(owners, np.int8 if len(numbers) < 128 else np.int32),
        "names_splits": any(map(splits.is_split, {name for path in paths for name in path[:4]})),
    }


def _image(sample: _Sample, wanted: Wanted, others: list[str], path: str) -> str:
    """The extension of the sample's image, or "" if it has none."""
    if wanted.images:
        return next((name for name in wanted.images if name in sample.members), "")
    images = [name for name in sample.members if name.rpartition(".")[2] in _IMAGES]
    images = [name for name in images if name not in others] or [
        n for n in images if n not in wanted.layers.values()
    ]
    images = [name for name in images if name in _IMAGES] or images
    if len(images) > 1:
        raise DataError(
            f"{path}: the sample {sample.key!r} has several images, {images[:8]}. Choose with "
            "image= (and mask= or target=). If they are separate samples, leave just one dot in "
            "their names."
        )
    return "".join(images)


def _flaw(members: dict[str, tar.Member], image: str, needed: list[str], wanted: Wanted) -> str:
    """Why a sample with these members cannot be loaded, or "" if it can."""
    for name in (image, *needed):
        if name not in members:
            what = f"member .{name or wanted.images[0]}" if name or wanted.images else "image"
            return f"it has no {what}; its members are {', '.join(map(repr, members))}"
        if members[name].link is not None:
            return f"its .{name} member links to a file that is not in the tar"
        if members[name].size > spans.MAX_BYTES - tar.HEADER:
            return f"its .{name} member is larger than the limit of {spans.MAX_BYTES:,} bytes"
    return ""


def _label(sample: _Sample, contents: dict[int, bytes], name: str) -> object:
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
