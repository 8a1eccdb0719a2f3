"""What is wrong with a dataset, or with several splits together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np

from feedline.audit.masks import audit_masks
from feedline.codecs.pillow import decode_image
from feedline.datasets.description import description_of
from feedline.datasets.records.originals import Original, originals
from feedline.diagnostics.objects import ObjectShare, ObjectSurvey
from feedline.diagnostics.statistics import (
    ClassShare,
    MaskShare,
    class_shares,
    mask_shares,
    mask_value_name,
)
from feedline.diagnostics.survey import Survey, class_name
from feedline.transforms.geometry import IGNORE, Pad

_QUANTILES = {"least": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "most": 1}
_FEW_SAMPLES = 20
_TURNS = {
    2: "mirrored",
    3: "upside down",
    4: "mirrored top to bottom",
    5: "mirrored and turned a quarter",
    6: "turned a quarter anticlockwise",
    7: "mirrored and turned a quarter",
    8: "turned a quarter clockwise",
}


class Place(NamedTuple):
    """One sample of one split."""

    survey: Survey
    at: int

    @property
    def key(self) -> str:
        return self.survey.dataset.key(self.at)


class Item(NamedTuple):
    """One case of a finding: the samples that it concerns, and what is the matter."""

    places: Iterator[Place]
    count_of_places: int
    remark: str


@dataclass(frozen=True)
class Finding:
    """One kind of problem, with all its cases.

    `describe` makes an `Item` of a subject only when it is asked for, since there may be one for
    every sample.
    """

    kind: str
    title: str
    advice: str
    is_fault: bool  # whether it spoils training or evaluation, and is not just worth knowing
    subjects: Sequence[Any] | np.ndarray
    describe: Callable[[Any], Item]

    def __len__(self) -> int:
        return len(self.subjects)

    def items(self, most: int | None = None) -> Iterator[Item]:
        return map(self.describe, self.subjects[:most])


class Facts(TypedDict):
    """The figures about one split, under the names that `--json` gives them."""

    layout: str | None
    labels_from: str | None
    unused: list[str]
    samples: int
    loaded: int
    formats: dict[str, int]
    slow_path_reasons: dict[str, int]
    sizes: dict[str, dict[str, int]]  # quantiles of the width, the height and the bytes
    classes: list[ClassShare]
    unlabelled: int
    mask_values: list[MaskShare]
    objects: list[ObjectShare]


@dataclass(frozen=True)
class Split:
    """What the check found in one split."""

    name: str
    survey: Survey
    findings: list[Finding]
    facts: Facts


class Report:
    """The findings in some splits, each given as its name and its survey.

    The classes of the others are compared with the first's. `refused` has the errors with which
    `open` refused a split.
    """

    def __init__(self, *splits: tuple[str, Survey], refused: Sequence[str] = ()) -> None:
        self.splits = [_split(name, survey) for name, survey in splits]
        self.between: list[Finding] = []
        if len(splits) > 1:
            self.between = [_leaks(*(s for _, s in splits)), _differing_classes(*self.splits)]
        if refused:
            title, advice = "Splits that do not open as they are", "Each message has its remedy."
            self.between.append(_remarks("refused", title, advice, True, refused))

    def has(self, only_faults: bool) -> bool:
        findings = [f for split in self.splits for f in split.findings] + self.between
        return any(len(f) and (f.is_fault or not only_faults) for f in findings)

    def as_json(self) -> dict[str, object]:
        splits = [{"name": s.name, **s.facts, **_listed(s.findings)} for s in self.splits]
        return {"splits": splits, **_listed(self.between)}


def _split(name: str, survey: Survey) -> Split:
    objects = ObjectSurvey(survey)
    return Split(name, survey, _findings(survey, objects), _facts(survey, objects))


def _listed(findings: list[Finding]) -> dict[str, object]:
    return {
        finding.kind: [
            {"keys": [place.key for place in item.places], "remark": item.remark}
            for item in finding.items()
        ]
        for finding in findings
    }


def _remarks(kind: str, title: str, advice: str, is_fault: bool, remarks: Sequence[str]) -> Finding:
    """A finding about a whole set, and not about some of its samples."""
    return Finding(kind, title, advice, is_fault, remarks, lambda text: Item(iter(()), 0, text))


def _facts(survey: Survey, objects: ObjectSurvey) -> Facts:
    loaded = survey.loaded
    sizes = {}
    for name in ("width", "height", "bytes") if loaded.any() else ():
        found = np.quantile(survey.notes[name][loaded], [*_QUANTILES.values()], method="nearest")
        sizes[name] = dict(zip(_QUANTILES, found.tolist(), strict=True))
    description = description_of(survey.dataset.source)
    return {
        "layout": description.layout,
        "labels_from": description.labels,
        "unused": list(description.unused),
        "samples": len(loaded),
        "loaded": int(loaded.sum()),
        "formats": survey.formats.counts(),
        "slow_path_reasons": survey.slow.counts(),
        "sizes": sizes,
        "classes": class_shares(survey),
        "unlabelled": survey.unlabelled,
        "mask_values": mask_shares(survey),
        "objects": objects.shares(),
    }


def _findings(survey: Survey, objects: ObjectSurvey) -> list[Finding]:
    def each(remark: Callable[[int], str]) -> Callable[[int], Item]:
        return lambda index: Item(iter([Place(survey, int(index))]), 1, remark(int(index)))

    orientation = survey.notes["orientation"]
    return [
        Finding(
            "damaged",
            "Samples that cannot be loaded",
            "Repair or remove them, or give the loader on_error='skip'.",
            True,
            list(survey.failures),
            each(survey.failures.__getitem__),
        ),
        *(
            Finding(*doubt, list(cases), each(cases.__getitem__))
            for doubt, cases in objects.doubts.items()
        ),
        *([_odd_scales(survey, each)] if survey.dataset.schema.target_layer else []),
        _remarks(
            "doubtful_masks",
            "Masks that would mislead",
            "A loader refuses these masks until that is settled.",
            True,
            # Padding stands for any step that takes 255 for unlabelled.
            audit_masks(survey.dataset, (Pad(1),)).faults,
        ),
        _remarks(
            "doubtful_labels",
            "Labels that look wrong",
            "Check where the labels come from, and name that with label= (--label).",
            False,
            _doubtful_labels(survey),
        ),
        _remarks(
            "left_out",
            "Data that was left out",
            "It is not part of the dataset. Move or replace it if it should be.",
            False,
            description_of(survey.dataset.source).left_out,
        ),
        Finding(
            "picture_in_alpha",
            "Images whose picture is in their alpha",
            "They load as one flat colour. Add Decode(background=(255, 255, 255)) to the steps, "
            "or another colour that the picture shows on.",
            False,
            _pictures_in_alpha(survey),
            each(lambda index: "only its transparency varies"),
        ),
        Finding(
            "misnamed",
            "Files whose name gives another format",
            "Feedline goes by the content, but other programs may not.",
            False,
            np.flatnonzero(survey.misnamed),
            each(lambda index: f"it is {survey.formats[index]}"),
        ),
        Finding(
            "rotated",
            "Files with an EXIF orientation",
            "They come upright, unless the recipe has Decode(upright=False), as imagenet does.",
            False,
            np.flatnonzero(orientation > 1),
            each(lambda index: f"it is stored {_TURNS[int(orientation[index])]}"),
        ),
        _duplicates(survey),
        Finding(
            "untuned",
            "Files that miss the fast path",
            "Pillow decodes them, to the right pixels but more slowly.",
            False,
            np.flatnonzero(survey.slow.codes),
            each(survey.slow.__getitem__),
        ),
    ]


def _odd_scales(
    survey: Survey, each: Callable[[Callable[[int], str]], Callable[[int], Item]]
) -> Finding:
    scales = survey.notes["target_scale"]
    usual = np.bincount(scales[survey.loaded], minlength=1).argmax()
    return Finding(
        "odd_scales",
        "Pairs of another scale than most",
        "They cannot share a batch with the others. Replace or remove them.",
        True,
        np.flatnonzero(survey.loaded & (scales != usual)),
        each(lambda index: f"its target is {scales[index]} times as large, and not {usual}"),
    )


def _pictures_in_alpha(survey: Survey) -> list[int]:
    """Reads the images of one colour again, with their alpha."""
    flat, found = np.flatnonzero(survey.notes["is_flat"]), []
    for index, sample in zip(flat.tolist(), originals(survey.dataset, flat), strict=True):
        if isinstance(sample, Original):
            pixels, _ = decode_image(sample.image.data, channels=4, partial_tiff=True)
            if np.ptp(pixels[..., 3]):
                found.append(index)
    return found


def _doubtful_labels(survey: Survey) -> list[str]:
    labels = survey.labels[survey.labels >= 0]
    remarks = []
    if len(labels) > 1 and (labels == labels[0]).all():
        name = class_name(survey.dataset, int(labels[0]))
        remarks.append(f"every label is the class {name!r}")
    if len(labels) > _FEW_SAMPLES and len(np.unique(labels)) == len(labels):
        remarks.append("no two samples share a class, as if the labels were ids")
    if len(labels) and survey.unlabelled:
        remarks.append(f"{survey.unlabelled:,} samples have the label -1, and the others a class")
    return remarks


class _ByContent:
    """The samples that load, sorted so that those with equal content are neighbours."""

    def __init__(self, survey: Survey) -> None:
        indices = np.flatnonzero(survey.loaded)
        # The width tells apart arrays in memory that have the same bytes in another shape.
        contents = survey.notes["checksum"][indices] ^ survey.notes["width"][indices]
        order = np.argsort(contents, kind="stable")
        self.survey, self._indices, self.contents = survey, indices[order], contents[order]

    def of(self, content: int) -> np.ndarray:
        start, stop = (self.contents.searchsorted(content, side) for side in ("left", "right"))
        return self._indices[start:stop]


def _group(content: int, *splits: _ByContent) -> Item:
    """The samples of these splits that have this content."""
    found = [(copies.survey, copies.of(content)) for copies in splits]
    names = {
        class_name(survey.dataset, label)
        for survey, indices in found
        for label in np.unique(survey.labels[indices]).tolist()
        if label >= 0
    }
    places = (Place(survey, int(index)) for survey, indices in found for index in indices)
    remark = (
        f"the same bytes, in {len(names)} different classes" if len(names) > 1 else "the same bytes"
    )
    return Item(places, sum(len(indices) for _, indices in found), remark)


def _duplicates(survey: Survey) -> Finding:
    copies = _ByContent(survey)
    return Finding(
        "duplicates",
        "Images that are there more than once",
        "Each copy counts as a sample, and a random split can put them on both sides.",
        False,
        np.unique(copies.contents[1:][copies.contents[1:] == copies.contents[:-1]]),
        lambda content: _group(content, copies),
    )


def _leaks(*surveys: Survey) -> Finding:
    splits = list(map(_ByContent, surveys))
    contents = np.concatenate([np.unique(copies.contents) for copies in splits])
    contents, counts = np.unique(contents, return_counts=True)
    return Finding(
        "leaks",
        "Images that are in " + ("both splits" if len(splits) == 2 else "more than one split"),
        "They make evaluation look better than it is. Keep each in just one split.",
        True,
        contents[counts > 1],
        lambda content: _group(content, *splits),
    )


def _differing_classes(first: Split, *others: Split) -> Finding:
    return _remarks(
        "differing_classes",
        "Differences between the splits' classes",
        "Where labels change, give the splits the same classes= (--classes). "
        "A class that a split lacks cannot be learned or measured.",
        True,
        [
            remark
            if len(others) == 1 or other.name in remark
            else f"{remark} (against {other.name})"
            for other in others
            for remark in _differences(first, other)
        ],
    )


def _differences(first: Split, second: Split) -> list[str]:
    remarks = []
    for one, other in ((first, second), (second, first)):
        present = {row["name"] for row in other.facts["classes"] if row["samples"]}
        remarks += [
            f"class {row['name']!r} is only in {one.name}"
            for row in one.facts["classes"]
            if present and row["samples"] and row["name"] not in present
        ]
        with_objects = {row["name"] for row in other.facts["objects"] if row["objects"]}
        # A small evaluation split often lacks rare objects. Lacking them in training is the fault.
        remarks += [
            f"objects of class {row['name']!r} are only in {one.name}"
            for row in (one.facts["objects"] if one is second else ())
            if with_objects and row["objects"] and row["name"] not in with_objects
        ]
        values = {row["value"] for row in other.facts["mask_values"]}
        remarks += [
            f"mask value {mask_value_name(row)} is only in {one.name}"
            for row in one.facts["mask_values"]
            if values and row["value"] not in values and row["value"] != IGNORE
        ]
    numbers = {name: label for label, name in enumerate(second.survey.dataset.source.classes)}
    moved = [
        f"{name!r} is {label} in {first.name} and {numbers[name]} in {second.name}"
        for label, name in enumerate(first.survey.dataset.source.classes)
        if numbers.get(name, label) != label
    ]
    if moved:
        remarks.insert(0, f"{len(moved):,} of the shared classes change their label: {moved[0]}")
    return remarks
