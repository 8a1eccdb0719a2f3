"""Groups the members of a tar into samples, by the part of their names before the first dot.

Most samples of a tar have members with the same endings, so the same is decided for all of them.
One `Sample` therefore stands for all that are alike, and `Rows` lists them again in order.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from itertools import chain

import numpy as np

from feedline.datasets.records.tar_members import Members
from feedline.datasets.schema import MASK, TARGET, Layer
from feedline.formats import tar
from feedline.formats.members import extension_of
from feedline.formats.names import IMAGE_SUFFIXES, VALUE_SUFFIXES, is_hidden
from feedline.storage import spans

USUAL_LABEL = "cls"
JSON_LABEL = "label.json"  # in its place, where `pack` had a label that is not one integer
IMAGES = {suffix[1:] for suffix in IMAGE_SUFFIXES}
MOST_BYTES = spans.MAX_BYTES - tar.HEADER  # in a member

# Between two dots, as in "cat.12.jpg" or in Roboflow's hashes, these belong to the name.
_NUMBERING = re.compile(r"(^|\.)\d|[0-9a-f]{16}")
_DOTTED_ENDING = re.compile(r"\.[^/]*")
_ODD, _WITHOUT_FOLDER, _IN_FOLDER = range(3)  # the forms of keys; no odd one is like another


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

    def extension(self, ending: str) -> str:
        """The name under which a sample has the member with this ending."""
        extension = ending[1:].lower()
        if extension == JSON_LABEL and self.label_optional and extension not in self.others:
            return extension_of(self.label or "")
        return extension

    def is_label(self, ending: str) -> bool:
        label = extension_of(self.label or "")
        return bool(ending) and f".{self.extension(ending)}".endswith(f".{label}")


@dataclass(slots=True)
class Sample:
    """The members that share a key, by their extensions."""

    key: str
    # The number of the first member with that key, for this sample and each that it stands for.
    places: list[int]
    members: dict[str, tar.Member] = field(default_factory=dict)
    fault: tar.Fault | None = None


class Rows:
    """A row for every sample that these stand for, in the tar's order."""

    def __init__(self, samples: list[Sample], members: Members) -> None:
        self._samples, self._members = samples, members
        counts = np.array([len(sample.places) for sample in samples], np.int64)
        places = np.fromiter(chain.from_iterable(sample.places for sample in samples), np.int64)
        order = places.argsort(kind="stable")
        self._places = places[order]
        self.owners = np.repeat(np.arange(len(samples)), counts)[order]  # each row's sample
        # How many members lie between a row's own and those that its sample holds.
        self._shifts = self._places - places[counts.cumsum() - counts][self.owners]

    def __len__(self) -> int:
        return len(self.owners)

    def names(self, names: list[str]) -> list[str]:
        """Given a name for each sample, which starts with its key, the same for each row."""
        members, found = self._members, np.array(names, object)[self.owners]
        if len(shifted := np.flatnonzero(self._shifts)):
            endings = [
                name[len(members.key(sample.places[0])) :] if len(sample.places) > 1 else ""
                for name, sample in zip(names, self._samples, strict=True)
            ]
            keys = np.array(members.keys, object)[members.table[self._places[shifted], tar.KEY]]
            found[shifted] = keys + np.array(endings, object)[self.owners[shifted]]
        return found.tolist()

    def table(self, parts: list[list[tar.Member]], width: int) -> np.ndarray:
        """Given `width` members of each sample, the offset, size and check of each row's own."""
        numbers = [[part[1:4] for part in own] for own in parts]
        first = np.array(numbers, np.int64).reshape(len(parts), width, 3)
        if len(self) == len(parts):
            return first[self.owners]
        own = self._members.numbers_at(first[:, :, 0])[self.owners] + self._shifts[:, None]
        table = self._members.table[:, : tar.KEY].take(own, axis=0, mode="clip")
        table[self._shifts == 0] = first[self.owners[self._shifts == 0]]
        return table

    def one_by_one(self) -> list[Sample]:
        """A sample for each row, which stands only for itself."""
        keys = self.names([sample.key for sample in self._samples])
        found = []
        for key, owner, shift in zip(
            keys, self.owners.tolist(), self._shifts.tolist(), strict=True
        ):
            sample = self._samples[owner]
            members = dict(sample.members)
            for name, member in members.items() if shift else ():
                members[name] = self._members[int(self._members.numbers_at(member.offset)) + shift]
            found.append(Sample(key, [sample.places[0] + shift], members, sample.fault))
        return found


def grouped(members: Members, wanted: Wanted, share: bool) -> tuple[list[Sample], int]:
    """The samples, and how many members are hidden. With `share`, one may stand for many."""
    # Another kind of ending in `exclude` could match a part of a key.
    share = share and not members.faults and all(map(_DOTTED_ENDING.fullmatch, wanted.exclude))
    numbers, places = _alike(members, wanted) if share else (range(len(members)), {})
    samples: list[Sample] = []
    by_key: dict[str, Sample] = {}
    is_shown = cache(lambda folder: not _is_hidden(folder, wanted.hidden))
    last, hidden = None, 0
    for number in chain(numbers, [len(members)]):
        for fault in members.faults.get(number, ()):
            if last and any(part.offset == fault.offset for part in last.members.values()):
                last.fault = fault
            else:
                samples.append(Sample("", [number], fault=fault))
        if number == len(members):
            break
        key, ending = members.key(number), members.ending(number)
        folder, _, stem = key.rpartition("/")
        if not (stem and ending and is_shown(folder)):
            hidden += not is_shown(folder) and not _is_hidden(folder, only_top=True)
            continue
        extension = wanted.extension(ending)
        if (last := by_key.get(key)) is None or extension in last.members:
            samples.append(last := Sample(key, places.get(number) or [number]))
            by_key[key] = last
        last.members[extension] = members[number]
    for sample in samples if members.links else ():
        sample.members = {name: members.followed(part) for name, part in sample.members.items()}
    return samples, hidden


def _alike(members: Members, wanted: Wanted) -> tuple[list[int], dict[int, list[int]]]:
    """Finds the samples that differ only in their keys and data.

    Returns the numbers of the members that must be looked at, and for the first sample of each
    kind, the `places` of all of that kind.
    """
    keys, (_, sizes, _, key_numbers, endings, _) = members.keys, members.table.T
    if not keys:
        return [], {}
    too_large = np.flatnonzero(sizes > MOST_BYTES).tolist()
    distinct, odd = set(keys), {"", *map(members.key, chain(members.links, too_large))}
    if len(distinct) < len(keys):  # some key's members are not together
        odd.update(key for key, count in Counter(keys).items() if count > 1)
    forms = np.full(len(keys), _WITHOUT_FOLDER)
    if "/" in "".join(keys):
        is_shown = cache(lambda folder: not _is_hidden(folder, wanted.hidden))
        parts = [key.rpartition("/") for key in keys]
        forms[:] = [
            _ODD if not (stem and is_shown(folder)) else _IN_FOLDER if slash else _WITHOUT_FOLDER
            for folder, slash, stem in parts
        ]
    if not odd.isdisjoint(distinct):
        forms[[key in odd for key in keys]] = _ODD

    counts = np.bincount(key_numbers)
    firsts = counts.cumsum() - counts
    is_odd = forms == _ODD
    numbers = np.flatnonzero(is_odd[key_numbers]).tolist()
    # Only a key that differs from the one before it has to be looked up among the kinds.
    earlier = endings[np.arange(len(endings)) - counts[key_numbers]]
    differs = np.logical_or.reduceat(endings != earlier, firsts)
    differs |= (np.diff(counts, prepend=0) != 0) | (np.diff(forms, prepend=_ODD) != 0)
    starts = np.flatnonzero(differs | is_odd)
    stretches = np.stack([starts, np.append(starts[1:], len(keys)), forms[starts], counts[starts]])
    kinds: dict[tuple[int, bytes], list[int]] = defaultdict(list)
    first_members = firsts.tolist()
    for start, stop, form, count in stretches[:, ~is_odd[starts]].T.tolist():
        first = first_members[start]
        kinds[form, endings[first : first + count].tobytes()] += first_members[start:stop]
    places = {}
    for (_, packed), alike in kinds.items():
        own = [members.endings[n] for n in np.frombuffer(packed, np.int64).tolist()]
        is_one_sample = all(own) and len(set(map(wanted.extension, own))) == len(own)
        if is_one_sample:
            places[alike[0]] = alike
        for first in alike[:1] if is_one_sample else alike:
            numbers += range(first, first + len(own))
    return sorted(numbers), places


def count_extensions(samples: list[Sample]) -> Counter[str]:
    """How many samples have a member with each extension."""
    seen: Counter[str] = Counter()
    for sample in samples:
        for extension in sample.members:
            seen[extension] += len(sample.places)
    return seen


def _is_hidden(folder: str, only_top: bool) -> bool:
    top, *rest = folder.split("/")
    below = (name for name in rest if name not in (".", "..") and not only_top)
    return is_hidden(top.strip(".") or "_") or any(map(is_hidden, below))


def separated(sample: Sample, wanted: Wanted, are_files: bool) -> list[Sample]:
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
        Sample(member.name.rpartition(".")[0], sample.places, members)
        for middle, members in groups.items()
        for member in [next(iter(members.values()))]
        if middle not in {"", *middles}
        and not IMAGES.isdisjoint(members)
        and (
            are_files
            or named.intersection(members) - IMAGES
            or (_NUMBERING.search(middle) and not has_plain)
        )
    ]
    taken = {id(member) for part in found for member in part.members.values()}
    rest = {name: member for name, member in sample.members.items() if id(member) not in taken}
    parts = [Sample(sample.key, sample.places, rest), *found] if rest or not found else found
    if sample.fault is not None:
        offset = sample.fault.offset
        hit = [part for part in parts if any(m.offset == offset for m in part.members.values())]
        for part in hit or parts:
            part.fault = sample.fault
    return parts


def without_excluded(samples: list[Sample], exclude: tuple[str, ...]) -> list[Sample]:
    kept = []
    for sample in samples:
        members = {e: m for e, m in sample.members.items() if not m.name.lower().endswith(exclude)}
        has_image = any(name.rpartition(".")[2] in IMAGES for name in members)
        if has_image or len(members) == len(sample.members):
            kept.append(Sample(sample.key, sample.places, members, sample.fault))
    return kept


def name_targets_alike(samples: list[Sample], target: str) -> None:
    """Files "target.png" and "target.jpg" under "target", if that is what was asked for."""
    for members in (sample.members for sample in samples):
        for name in list(members):
            stem, _, kind = name.rpartition(".")
            if stem == target and (kind in IMAGES or f".{kind}" in VALUE_SUFFIXES):
                members[target] = members.pop(name)
