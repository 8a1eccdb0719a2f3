"""The index of one tar: which members are each sample's parts, its label, and its faults."""

import zlib
from dataclasses import replace
from functools import cache

import numpy as np

from feedline.datasets.core.columns import Texts, decode
from feedline.datasets.core.index_cache import Stored
from feedline.datasets.files import side_files, splits
from feedline.datasets.files.pairs import masks_beside
from feedline.datasets.files.source import Paths
from feedline.datasets.records import tar_samples
from feedline.datasets.records.shard_index import narrowed
from feedline.datasets.records.tar_members import MOST_LABEL_BYTES, Members, once_worthwhile
from feedline.datasets.records.tar_samples import IMAGES, MOST_BYTES, Rows, Sample, Wanted
from feedline.datasets.source import UNLABELLED
from feedline.errors import DataError
from feedline.formats import tar
from feedline.formats.lists import INTEGER
from feedline.formats.members import extension_of, json_value
from feedline.formats.streams import StreamCursor
from feedline.formats.tar_runs import runs_in_file, runs_in_stream
from feedline.per_process import process_lock
from feedline.storage import spans, urls
from feedline.storage.blobs import Blob, BrokenStream
from feedline.storage.stat import Stat

MASK_BESIDE = "mask"  # stands for the extension of `x_mask.png`, once it is part of `x.jpg`

_NOTHING = tar.Member("", 0, 0, 0)
# Threads that group at once trade the GIL at each call of NumPy, and take half as long again.
_grouping = process_lock()


def image_names(packed: bytes) -> Texts:
    """Unpacks the "names" of an index."""
    return Texts.of(decode(zlib.decompress(packed)).split("\0")[:-1])


def scan(wanted: Wanted, file: Stat, blob: Blob, cursor: StreamCursor | None) -> Stored:
    """Indexes one tar, as `scan_shards` asks."""
    if cursor is None:
        with open(file.path, "rb") as stream:

            def read(offset: int, size: int) -> bytes:
                stream.seek(min(offset, file.size))
                return stream.read(size)

            runs = once_worthwhile(runs_in_file(stream.fileno(), file.size))
            members = Members(read, runs, wanted.is_label)
    else:
        members = Members(cursor.at, once_worthwhile(runs_in_stream(cursor)), wanted.is_label)
    with _grouping.get():
        return _grouped_index(members, wanted, file, None if cursor is None else cursor.broken)


def _grouped_index(
    members: Members, wanted: Wanted, file: Stat, broken: BrokenStream | None
) -> Stored:
    samples, hidden = tar_samples.grouped(members, wanted, share=broken is None)
    if broken is not None:
        if not (samples and samples[-1].fault):
            samples.append(Sample("", [len(members)], fault=tar.Fault(0, "")))
        # A tar has no checksum of its data, so no sample of a damaged stream can be trusted.
        for sample in samples[-1:] if broken.cut else samples:
            sample.fault = tar.Fault(sample.fault.offset if sample.fault else -1, str(broken))
    return {**_index(samples, members, wanted, urls.public(file.path)), "hidden": hidden}


def _with_masks_beside(
    samples: list[Sample], images: list[str], members: Members, path: str
) -> tuple[list[Sample], list[str]] | None:
    """If each `x.jpg` has an `x_mask.png`, the samples with those as parts, and their images."""
    rows = Rows(samples, members)
    keys = rows.names([sample.key for sample in samples])
    if not any(key[-1:].isalpha() for key in keys[:: len(keys) // 256 | 1]):
        return None
    images = [images[owner] for owner in rows.owners.tolist()]
    pairs = enumerate(zip(keys, images, strict=True))
    named = sorted((f"{key}.{image}", row) for row, (key, image) in pairs if image)
    found = masks_beside(Paths(path, Texts.of(name for name, _ in named))) if named else None
    if found is None:
        return None
    samples = rows.one_by_one()
    image_rows, mask_rows = ([named[i][1] for i in part.tolist()] for part in found)
    for image, mask in zip(image_rows, mask_rows, strict=True):
        samples[image].members[MASK_BESIDE] = samples[mask].members[images[mask]]
        samples[image].fault = samples[image].fault or samples[mask].fault
    kept = sorted(set(range(len(samples))).difference(mask_rows))
    return [samples[row] for row in kept], [images[row] for row in kept]


def _index(samples: list[Sample], members: Members, wanted: Wanted, path: str) -> Stored:
    """Decides which members are each sample's parts, and builds the index that is cached."""
    label = extension_of(wanted.label or "")
    if wanted.target:
        tar_samples.name_targets_alike(samples, wanted.target)
    seen = tar_samples.count_extensions(samples)
    had_labels = label in seen
    are_files = False
    if any("." in extension for extension in seen):
        # A part such as "depth.png" recurs, where the rest of a file's name does not.
        most = max(count for extension, count in seen.items() if "." in extension)
        are_files = wanted.as_files and not had_labels and most * 2 <= _count(samples)
        samples = [
            part
            for sample in samples
            for part in tar_samples.separated(sample, wanted, are_files and "/" in sample.key)
        ]
    if wanted.exclude:
        samples = tar_samples.without_excluded(samples, wanted.exclude)
    images = [_image(sample, wanted, wanted.others, path) for sample in samples]
    if masked := wanted.finds_masks and _with_masks_beside(samples, images, members, path):
        samples, images = masked
        wanted = replace(wanted, mask=MASK_BESIDE)
    seen = tar_samples.count_extensions(samples)
    labelled = label in seen
    others = wanted.others
    needed = (
        [*others, label] if wanted.label and (labelled or not wanted.label_optional) else others
    )
    kept: list[Sample] = []
    left_out: list[Sample] = []
    names, causes, parts = [], [], []
    is_alone = _count(samples) == 1
    for sample, image in zip(samples, images, strict=True):
        own, fault = sample.members, sample.fault
        if not (image or fault) and not (
            (wanted.images or any(name in own for name in needed))
            and any(seen[name] > 1 or is_alone for name in own)
        ):
            left_out.append(sample)  # a README, say
            continue
        kept.append(sample)
        names.append(f"{sample.key}.{image}" if image else sample.key)
        causes.append(fault.cause if fault else _flaw(own, image, needed, wanted))
        # The label follows the parts, and then comes the place that a fault's message gives.
        anywhere = next(iter(own.values()), _NOTHING)
        if fault and fault.offset >= 0:
            anywhere = tar.Member("", fault.offset, 0, 0)
        parts.append([*(own.get(name, anywhere) for name in (image, *others, label)), anywhere])

    rows = Rows(kept, members)
    names, table = rows.names(names), rows.table(parts, len(others) + 3)
    faulty = np.flatnonzero(np.array(list(map(bool, causes)), bool)[rows.owners])
    faults = {row: causes[rows.owners[row]] for row in faulty.tolist()}
    labels = _labels(table[:, -2, 0], members, wanted.label or "", faults) if labelled else None
    table[list(faults)] = table[list(faults), -1:] * (1, 0, 0)
    beside, texts = _names_in(left_out, members), Texts.of(names)
    return {
        "offsets": table[:, :-2, 0].copy(),
        "sizes": (table[:, :-2, 1] + tar.HEADER).astype(np.int32),
        "checks": table[:, : 1 + len(wanted.layers), 2].astype(np.uint32),
        "labels": labels,
        "faults": sorted(faults.items()),
        # Only messages and splits need these, and they would outweigh all the rest.
        "names": np.frombuffer(zlib.compress(texts.data.data, 1), np.uint8),
        **_folders(names),
        "side_files": side_files.notable(beside),
        "other_kinds": dict(side_files.kinds(beside)),
        "unused": sorted(
            name
            for name in seen.keys() - {*images, *needed}
            if seen[name] * 2 > len(rows) and "/" not in name
        )[:8],
        "extra_formats": side_files.extra_formats(texts),
        "masks_beside": bool(masked),
        "dotted": (labelled and not had_labels) or (are_files and wanted.label_optional),
    }


def _count(samples: list[Sample]) -> int:
    return sum(len(sample.places) for sample in samples)


def _names_in(samples: list[Sample], members: Members) -> list[str]:
    """The names of all these samples' members."""
    rows = Rows(samples, members).one_by_one()
    return [member.name for sample in rows for member in sample.members.values()]


def _folders(names: list[str]) -> Stored:
    """The distinct folders, and each sample's number among them; -1 if its name was lost."""
    numbers: dict[str, int] = {}
    if names and all(names) and "/" not in "".join(names):  # This only saves time.
        numbers[""], owners = 0, np.zeros(len(names), int)
    else:
        found = (numbers.setdefault(n.rpartition("/")[0], len(numbers)) if n else -1 for n in names)
        owners = np.fromiter(found, int, len(names))
    paths = [[name for name in path.split("/") if name.strip(".")] for path in numbers]
    return {
        "folders": Texts.of(map("/".join, paths)),
        "owners": owners.astype(np.int8 if len(numbers) < 128 else np.int32),
        "names_splits": any(map(splits.is_split, {name for path in paths for name in path[:4]})),
    }


def _image(sample: Sample, wanted: Wanted, others: list[str], path: str) -> str:
    """The extension of the sample's image, or "" if it has none."""
    if wanted.images:
        return next((name for name in wanted.images if name in sample.members), "")
    images = [name for name in sample.members if name.rpartition(".")[2] in IMAGES]
    images = [name for name in images if name not in others] or [
        n for n in images if n not in wanted.layers.values()
    ]
    images = [name for name in images if name in IMAGES] or images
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
        if members[name].size > MOST_BYTES:
            return f"its .{name} member is larger than the limit of {spans.MAX_BYTES:,} bytes"
    return ""


def _labels(
    offsets: np.ndarray, members: Members, name: str, faults: dict[int, str]
) -> np.ndarray | list[object]:
    """The labels in the members at these offsets. Rows that give none are added to `faults`."""
    extension = extension_of(name)
    numbers = members.numbers_at(offsets)
    is_json = extension.endswith("json")
    if (
        not (faults or is_json)
        and (values := members.table[numbers, tar.VALUE]).min(initial=0) == 0
    ):
        return narrowed(values)
    read = cache(lambda data: _label(data, name, is_json))  # Most labels recur.
    labels: list[object] = [UNLABELLED] * len(numbers)
    for row, number in enumerate(numbers.tolist()):
        if row in faults:
            continue
        try:
            labels[row] = read(members.content(number))
        except ValueError as error:
            faults[row] = f"its .{extension} member gives no label: {error}"
    whole = all(type(value) is int and abs(value) < 1 << 63 for value in labels)
    return narrowed(np.array(labels, np.int64)) if whole else labels


def _label(data: bytes | None, name: str, is_json: bool) -> object:
    if data is None:
        raise ValueError(f"it is larger than the limit of {MOST_LABEL_BYTES:,} bytes")
    value = json_value(data, name) if is_json else decode(data).lstrip("\ufeff").strip()
    if value in ("", None):
        raise ValueError("it is empty")
    return int(value) if isinstance(value, str) and INTEGER.fullmatch(value) else value
