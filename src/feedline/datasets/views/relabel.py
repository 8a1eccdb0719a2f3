"""Views that change labels, the ids in masks, or fields."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from feedline.datasets.core.columns import Columns, blocks
from feedline.datasets.core.listed import Labels
from feedline.datasets.core.mask_tables import MaskTable
from feedline.datasets.objects.arrays import Objects
from feedline.datasets.samples import EditedSamples, ExaminedSamples, Samples
from feedline.datasets.source import NO_CATEGORY, UNLABELLED, Source, digest
from feedline.datasets.views.base import View
from feedline.errors import BadSample, ConfigError, DataError, abbreviate


class Labelled(View):
    """Gives a source other labels, such as those that its files' folders imply."""

    def __init__(self, inner: Source, labels: Labels) -> None:
        super().__init__(inner)
        self._labels = labels
        self.classes, self.class_count = labels.classes, labels.class_count
        self.label_form = labels.form
        self.holds_labels = True

    def samples(self, indices: np.ndarray) -> Samples:
        return EditedSamples(self.inner.samples(indices), indices, self._edit)

    def labels(self) -> np.ndarray:
        return self._labels.take(np.arange(len(self)))

    def fingerprint(self) -> bytes:
        return digest(self.inner.fingerprint(), self._labels.fingerprint())

    def _edit(self, columns: Columns, indices: np.ndarray) -> Columns:
        return {**columns, "label": self._labels.take(indices)}


FieldFunction = Callable[[Any], object]  # it is given one sample's value, of the field's own type
Label = int | str  # a class's number or name
LabelMap = (
    Mapping[int, Label]
    | Mapping[str, Label]
    | Mapping[Label, Label]
    | Iterable[Label]
    | Callable[[int], Label]
)

ABSENT = -2  # in a table of labels, marks those that no sample may have


class Renumbered(View):
    """Label `i` becomes `table[i]`. In rows that are sets, column `i` moves there."""

    def __init__(self, inner: Source, table: np.ndarray, classes: Sequence[str]) -> None:
        super().__init__(inner)
        self._table, self.classes = table, classes
        self.class_count = len(classes) or int(table.max(initial=-1)) + 1
        if holds_sets(inner):
            self.label_form = "f", (self.class_count,)
        if self.schema.objects is not None:
            self.category_ids = _moved_ids(inner, table, self.class_count)

    def samples(self, indices: np.ndarray) -> Samples:
        samples = self.inner.samples(indices)
        if not self.holds_labels and not holds_sets(self.inner):
            samples = ExaminedSamples(samples, self._examine)
        return EditedSamples(samples, indices, self._edit)

    def labels(self) -> np.ndarray:
        return self._mapped(self.inner.labels(), range(len(self)))

    def objects(self, indices: np.ndarray) -> Objects:
        """Objects whose label becomes -1 are dropped."""
        objects = self.inner.objects(indices)
        labels = self._mapped(objects.labels, indices[objects.owners])
        mapped = replace(objects, labels=labels)
        return mapped.keep(labels >= 0) if (labels < 0).any() else mapped

    def check(self) -> None:
        """Raises, with the sample's key, if the table lacks a label that is in use."""
        self.labels()
        for indices in blocks(len(self)) if self.schema.objects else ():
            self.objects(indices)

    def fingerprint(self) -> bytes:
        return digest(self.inner.fingerprint(), self._table)

    def _examine(self, sample: dict[str, Any]) -> dict[str, object]:
        label = sample["label"]
        if label != UNLABELLED and (label >= len(self._table) or self._table[label] == ABSENT):
            raise BadSample(_unmapped(label))
        return {}

    def _edit(self, columns: Columns, indices: np.ndarray) -> Columns:
        return {**columns, "label": self._mapped(np.asarray(columns["label"]), indices)}

    def _mapped(self, labels: np.ndarray, indices: np.ndarray | range) -> np.ndarray:
        moved = None
        if holds_sets(self.inner):
            moved = np.zeros((len(labels), self.class_count or 0), np.float32)
            rows, labels = np.nonzero(labels)
        elif labels.dtype.kind != "i":
            raise DataError("These labels are not classes, so they cannot be named or mapped.")
        inside = (labels >= 0) & (labels < len(self._table))
        new = np.where(labels == UNLABELLED, UNLABELLED, ABSENT)
        new[inside] = self._table[labels[inside]]
        if len(faults := np.argwhere(new == ABSENT)):
            row = faults[0][0] if moved is None else rows[faults[0][0]]
            raise DataError(
                f"{self.key(int(indices[row]))}: {_unmapped(labels[tuple(faults[0])])}. "
                "Correct the label, or add its class."
            )
        if moved is None:
            return new
        moved[rows[new >= 0], new[new >= 0]] = 1
        return moved


def _moved_ids(inner: Source, table: np.ndarray, count: int) -> list[int]:
    """The id of each new class: that of the one old class which became it."""
    ids = np.full(count, NO_CATEGORY)
    old = np.asarray(inner.category_ids or np.arange(len(table)))
    new, firsts, counts = np.unique(table[: len(old)], return_index=True, return_counts=True)
    alone = (new >= 0) & (counts == 1)
    ids[new[alone]] = old[firsts[alone]]
    return ids.tolist()


def _unmapped(label: int) -> str:
    return f"its label {label} is outside classes= or the label map"


class MasksMapped(View):
    """Masks go through a table when they are loaded, after any table that they have already."""

    def __init__(self, inner: Source, table: MaskTable, classes: Sequence[str] | None) -> None:
        super().__init__(inner)
        self._table = table
        # Where there are no labels, the names were those of the old ids.
        self.classes = classes or (() if inner.class_count == 0 else inner.classes)

    def samples(self, indices: np.ndarray) -> Samples:
        samples = self.inner.samples(indices)
        plain = np.ones(len(indices), bool)
        for _, rows in samples.mask_tables:
            plain[rows] = False
        tables = [(table.then(self._table), rows) for table, rows in samples.mask_tables]
        if plain.any():
            tables.append((self._table, np.flatnonzero(plain)))
        samples.mask_tables = tables
        return samples

    def fingerprint(self) -> bytes:
        table = self._table
        return digest(self.inner.fingerprint(), table.keys, table.ids, table.default)


class FieldsMapped(View):
    """Some fields' values go through a user's functions. Selection sees the stored values."""

    def __init__(self, inner: Source, functions: Mapping[str, FieldFunction]) -> None:
        super().__init__(inner)
        self._functions = dict(functions)

    def samples(self, indices: np.ndarray) -> Samples:
        return ExaminedSamples(self.inner.samples(indices), self._examine, self._functions)

    def _examine(self, sample: dict[str, Any]) -> dict[str, object]:
        results = {}
        for name, function in self._functions.items():
            try:
                results[name] = function(sample[name])
            except Exception as error:
                raise BadSample(f"the function for its field {name!r} raised {error!r}") from error
        return results


def holds_sets(source: Source) -> bool:
    """Whether a label is a row of zeros and ones, with a column for each class."""
    return source.label_form == ("f", (len(source.classes) or source.class_count,))


def holds_classes(source: Source) -> bool:
    """Whether a label is a class or a set of classes, and not a float or a vector."""
    return holds_sets(source) or source.label_form in (None, ("i", ()))


def with_classes(source: Source, classes: list[str]) -> Source:
    """Renumbers named labels to the order of `classes`. Integer labels only get the names."""
    if list(source.classes) == classes:
        return source
    if not holds_classes(source):
        if source.label_form and source.label_form[1] == (len(classes),):
            named = View(source)
            named.classes = classes
            return named
        raise ConfigError("classes= does not fit these labels, which are not classes. Omit it.")
    if source.classes:
        numbers = {name: number for number, name in enumerate(classes)}
        if lacking := [name for name in source.classes if name not in numbers]:
            raise DataError(
                f"classes= lacks {abbreviate(lacking)}, which the data (such as {source.key(0)}) "
                "has. Add them to classes=, or remove them from the data."
            )
        counts = Counter(classes)
        if repeated := [name for name in source.classes if counts[name] > 1]:
            raise ConfigError(f"classes= has {repeated[0]!r} twice. Give each its own name.")
        return Renumbered(source, np.array([numbers[name] for name in source.classes]), classes)
    numerals = [str(number) for number in range(len(classes))]
    if source.class_count != 0 and all(map(str.isdecimal, classes)) and classes != numerals:
        raise ConfigError(
            f"The labels are integers, but classes= has {abbreviate(classes)}, so a label could "
            "be a class's name or its position. Call numbered() on the dataset that gave classes=."
        )
    named = Renumbered(source, np.arange(len(classes)), classes)
    if (source.class_count or 0) > len(classes):
        named.check()
    return named


def mapped_labels(
    source: Source, mapping: LabelMap, count: int, classes: list[str] | None
) -> Source:
    """See `Dataset.map_labels`. Labels are below `count`."""
    if not holds_classes(source):
        raise ConfigError("These labels are not classes, so they cannot be mapped.")
    names = list(source.classes)
    if callable(mapping):
        used = np.unique(source.labels()).tolist() if not holds_sets(source) else []
        every = names or holds_sets(source) or source.schema.objects
        old = range(count) if every else [n for n in used if n >= 0]
        mapping = {number: mapping(number) for number in old}
    if not isinstance(mapping, Iterable):
        raise ConfigError(f"A label map is a dict, a sequence or a function, not {mapping!r:.60}.")
    pairs = mapping.items() if isinstance(mapping, Mapping) else enumerate(mapping)
    numbers = {name: number for number, name in enumerate(names)}
    targets = {numbers.get(k, k) if isinstance(k, str) else k: v for k, v in pairs}
    if any(isinstance(value, str) for value in targets.values()):
        classes = classes or sorted({v for v in targets.values() if isinstance(v, str)})
    places = {name: number for number, name in enumerate(classes or ())}
    table = np.full(count, ABSENT, np.int64)
    for key, value in targets.items():
        new = places.get(value) if isinstance(value, str) else value
        if not isinstance(new, Integral) or not UNLABELLED <= int(new) < (len(places) or 1 << 62):
            raise ConfigError(f"The label map gives {value!r} for {key!r}, which is not a class.")
        if isinstance(key, Integral) and 0 <= int(key) < count:
            table[int(key)] = new
    if classes is None and names and sorted(table.tolist()) == list(range(count)):
        classes = [names[old] for old in np.argsort(table)]
    result = Renumbered(source, table, classes or ())
    if (table == ABSENT).any():
        result.check()
    return result


def one_hot(source: Source, indices: np.ndarray, width: int) -> Samples:
    """These samples, with each label as a float32 row of this width."""

    def examine(sample: dict[str, Any]) -> dict[str, object]:
        if not 0 <= sample["label"] < width:
            raise BadSample(_without_row(sample["label"], width))
        return {}

    def edit(columns: Columns, _: np.ndarray) -> Columns:
        labels = columns["label"]
        rows = np.zeros((len(labels), width), np.float32)
        rows[np.arange(len(labels)), labels] = 1
        return {**columns, "label": rows}

    samples = source.samples(indices)
    if not source.holds_labels:
        samples = ExaminedSamples(samples, examine)
    return EditedSamples(samples, indices, edit)


def refuse_outside(labels: np.ndarray, width: int, key: Callable[[int], str]) -> None:
    """Raises for the first label that has no one-hot row of this width."""
    if len(faults := np.flatnonzero((labels < 0) | (labels >= width))):
        raise DataError(
            f"{key(int(faults[0]))}: {_without_row(labels[faults[0]], width)}. "
            "Correct the label, or filter the sample out."
        )


def _without_row(label: int, width: int) -> str:
    cause = "it has no label" if label == UNLABELLED else f"its label is {label}"
    return f"{cause}, so it has no one-hot row of {width} classes"
