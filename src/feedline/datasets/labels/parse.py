"""Reads labels as people give them: integers, names, floats, or several to an image.

They come from a column's cells, or from folders named as Hive and Spark name them (`label=3/`).
"""

import math
import re
import unicodedata
from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any
from urllib.parse import unquote

import numpy as np

from feedline.datasets.core.columns import Cells, runs
from feedline.datasets.core.listed import Labels
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.source import UNLABELLED
from feedline.errors import ConfigError, DataError
from feedline.formats.lists import INTEGER, is_formula_error, is_missing, is_number
from feedline.formats.names import LABEL_COLUMNS, likeliest
from feedline.formats.text import is_undecoded

Place = Callable[[int], str]  # words for where a row was listed

KINDS = ("integer", "name", "float", "set")
MOST_SET_CLASSES = 1 << 20

_ROWS_LISTED = 20
_BOXED_SYNSET = re.compile(r"n\d{8}(?=( \d+){4}( |$))")  # ImageNet's LOC_*_solution.csv
_GROUPED_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}([\s,.']\d{3})+([.,]\d+)?")
_BRACKETED = re.compile(r"\[.*\]|\(.*\)|\{.*\}", re.DOTALL)
_PARTITION = re.compile(r"(\w+)=(.*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class LabelsBuilder:
    """Gathers the cells of a label column, and keeps each distinct one only once."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._codes = array("i")

    def extend(self, cells: Cells) -> None:
        numbers = self._numbers
        if not set(map(type, cells)) <= {str, int}:
            cells = [cell if type(cell) in (str, int) else _hashable(cell) for cell in cells]
        for cell in dict.fromkeys(cells):
            numbers.setdefault(cell, len(numbers))
        self._codes.fromlist(list(map(numbers.__getitem__, cells)))

    def note(self, cells: Iterable[object]) -> None:
        """Notes the cells of rows that were left out, so that all splits get the same classes."""
        for cell in cells:
            self._numbers.setdefault(_hashable(cell), len(self._numbers))

    def finish(self, place: Place, kind: str | None, classes: Sequence[str] | None) -> Labels:
        if kind is not None and kind not in KINDS:
            raise ConfigError(f"label_kind= is one of {', '.join(KINDS)}, not {kind!r}.")
        cells = _DistinctCells(
            list(self._numbers), np.frombuffer(self._codes, np.intc), place, classes
        )
        return cells.labels(kind)


def labels_of(
    values: Cells, place: Place, kind: str | None = None, classes: Sequence[str] | None = None
) -> Labels:
    """Reads a column of labels. `kind` is one of `KINDS`, or None to infer it from the cells."""
    if isinstance(values, np.ndarray) and values.ndim > 1 and values.dtype.kind in "biuf":
        if values.shape[1:] == (1,) and values.dtype.kind != "f":
            values = values[:, 0]  # as Keras keeps CIFAR's
        elif kind is None and np.isfinite(values).all():
            return Labels(values.astype(np.float32 if values.dtype.kind == "f" else np.int64))
    builder = LabelsBuilder()
    builder.extend(values.tolist() if isinstance(values, np.ndarray) else values)
    return builder.finish(place, kind, classes)


def as_classes(categories: Iterable[Any] | None) -> list[str] | None:
    """A categorical column's classes, unless its categories are numbers, or sets of classes."""
    listed = [] if categories is None else list(categories)
    plain = all(isinstance(c, str) and "|" not in c and not _BRACKETED.fullmatch(c) for c in listed)
    return listed if plain and any(isinstance(_scalar(c), str) for c in listed) else None


def _hashable(cell: object) -> Hashable:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, set | frozenset):
        return frozenset(map(_hashable, cell))
    if isinstance(cell, list | tuple):
        return tuple(map(_hashable, cell))
    if isinstance(cell, Integral):
        return int(cell)
    if isinstance(cell, Real):
        return None if math.isnan(cell) else float(cell)
    return cell if cell is None or isinstance(cell, str) else _Unusable(type(cell).__name__)


@dataclass(frozen=True)
class _Unusable:
    """Stands for a cell that cannot be a label, and keeps the name of its type."""

    type: str


def _scalar(cell: object) -> object:
    """A number, a name, or None for no value."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if INTEGER.fullmatch(text):
        return int(text)
    if is_number(text):
        return float(text)
    return None if is_missing(text) else _tidy(text)


def _tidy(name: str) -> str:
    """One form for names that look the same: single spaces, and composed accents."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _members(cell: object) -> tuple[object, ...]:
    """The values of a cell that holds several."""
    if not isinstance(cell, str):
        if isinstance(cell, tuple | frozenset):
            return tuple(map(_scalar, cell))
        return () if cell is None else (cell,)
    text = cell.strip()
    if _BRACKETED.fullmatch(text):
        text = text[1:-1]
        if quoted := re.findall(r"'([^']*)'|\"([^\"]*)\"", text):
            return tuple(_scalar(single or double) for single, double in quoted)
    separator = next((mark for mark in "|;," if mark in text), None)
    return tuple(_scalar(part) for part in text.split(separator) if part.strip())


def _is_written_integer(cell: object) -> bool:
    """Whether it is text such as "3" or "3.0", as pandas saves a column that had empty cells."""
    return isinstance(cell, str) and re.fullmatch(r"(\d{1,9}|-1)(\.0+)?", cell.strip()) is not None


def _is_numeric(value: object) -> bool:
    return isinstance(value, int | float)


class _DistinctCells:
    """The distinct cells of a label column; row `i` has `cells[codes[i]]`."""

    def __init__(
        self,
        cells: Sequence[object],
        codes: np.ndarray,
        place: Place,
        classes: Sequence[str] | None,
    ) -> None:
        self.cells, self.codes, self.place, self.classes = cells, codes, place, classes
        self.counts = np.bincount(codes, minlength=len(cells))
        self.known = {_tidy(name) for name in classes or ()}

    def labels(self, kind: str | None) -> Labels:
        """Infers the kind of the labels, unless it is given, and refuses cells that do not fit."""
        self.refuse(
            [isinstance(cell, _Unusable) for cell in self.cells],
            "is not an integer, a name, a float or several of these. Convert it",
        )
        self.refuse(
            [isinstance(cell, str) and is_undecoded(cell) for cell in self.cells],
            "is not UTF-8. Save the file as UTF-8, or name its encoding, as in encoding='cp1252'",
        )
        if kind != "name":
            self.refuse_formula_errors()
        if kind == "set":
            return self.sets([_members(cell) for cell in self.cells])
        if kind == "name":
            return self.names([None if c is None else _tidy(str(c)) or None for c in self.cells])
        if kind == "float":  # where a comma can only be a decimal one
            self.cells = [
                str(cell).replace(",", ".") if re.fullmatch(r"[-+]?\d+,\d+", str(cell)) else cell
                for cell in self.cells
            ]
        values = [self.value(cell) for cell in self.cells]
        self.refuse_grouped_digits(values)
        if any(isinstance(value, tuple | frozenset) for value in values):
            return self.several(kind)
        texts = [isinstance(value, str) for value in values]
        numbers = self.counts[np.array([_is_numeric(value) for value in values], bool)].sum()
        if kind is None and numbers < self.counts[np.array(texts, bool)].sum():
            self.refuse_lists_of_words(values)
            pairs = zip(self.cells, values, strict=True)
            names = [v if isinstance(v, str | None) else str(c).strip() for c, v in pairs]
            self.refuse_lookalikes(names)
            return self.names(names)
        self.refuse(texts, "is not a number like the others. Correct it, or pass label_kind='name'")
        self.refuse_missing(values)
        if kind is None and all(map(_is_written_integer, self.cells)):
            kind = "integer"
        return self.numbers(np.array([v if _is_numeric(v) else 0 for v in values], object), kind)

    def value(self, cell: object) -> object:
        """A cell as a number, a name, a tuple of those, or None."""
        value = _scalar(cell)
        if not isinstance(value, str) or value in self.known:
            return value
        if synset := _BOXED_SYNSET.match(value):
            return synset[0]
        members = _members(value)
        marked = "|" in value or _BRACKETED.fullmatch(value)
        return members if marked or (members and all(map(_is_numeric, members))) else value

    def numbers(self, values: np.ndarray, kind: str | None) -> Labels:
        floats = kind == "float" or any(isinstance(value, float) for value in values.flat)
        rows = values.reshape(len(values), values[:1].size)
        if floats and kind != "integer" and not (self.classes and values.ndim == 1 and not kind):
            self.refuse((abs(rows) > 3.4e38).any(axis=1), "is too large for float32. Scale it")
            return Labels(values.clip(-3.4e38, 3.4e38).astype(np.float32)[self.codes])
        self.refuse((abs(rows) >= 1 << 63).any(axis=1), "is too large for int64. Correct it")
        self.refuse((rows % 1 != 0).any(axis=1), "is not a whole number. Correct it")
        whole = np.where((self.counts > 0)[:, None], rows, 0).astype(np.int64).reshape(values.shape)
        if values.ndim > 1:
            return Labels(whole[self.codes])
        self.refuse_out_of_range(whole, whole, UNLABELLED)
        count = int(np.where(abs(values) < 1 << 62, values, 0).max(initial=-1)) + 1
        narrow = whole.astype(np.int32) if count < 1 << 31 else whole
        return Labels(narrow[self.codes], class_count=count)

    def names(self, names: list[str | None]) -> Labels:
        self.refuse_missing(names)
        self.refuse_unknown([() if name is None else (name,) for name in names])
        classes = list(self.classes or sorted({name for name in names if name is not None}))
        numbers = {_tidy(name): number for number, name in enumerate(classes)}
        table = np.array([numbers.get(name or "", 0) for name in names], np.int32)
        return Labels(table[self.codes], classes, len(classes))

    def several(self, kind: str | None) -> Labels:
        """Cells that all hold as many numbers are vectors. Any others are sets of classes."""
        members = [_members(cell) for cell in self.cells]
        self.refuse(
            [re.fullmatch(r"[-+]?\d+,\d+", str(cell)) is not None for cell in self.cells]
            if max(map(len, members)) == 2 and kind is None
            else [],
            "may be one number with a decimal comma, or two. Pass label_kind='float' or 'set'",
        )
        numeric = all(_is_numeric(member) for group in members for member in group)
        width = len(members[int(self.counts.argmax())])
        floats = any(isinstance(member, float) for group in members for member in group)
        alike = numeric and len({len(group) for group in members if group}) == 1
        if (kind or floats or alike) and not any(isinstance(c, frozenset) for c in self.cells):
            self.refuse(
                [len(group) != width or not all(map(_is_numeric, group)) for group in members],
                f"is not {width} number(s) like the others. Correct it, "
                "or pass label_kind='set' for a set of classes",
            )
            rows = [g if n else (0,) * width for g, n in zip(members, self.counts, strict=True)]
            return self.numbers(np.array(rows, object), kind)
        single = self.counts[np.array([len(group) == 1 for group in members])].sum()
        self.refuse(
            [isinstance(c, str) and len(g) != 1 for c, g in zip(self.cells, members, strict=True)]
            if single >= 0.9 * len(self.codes)
            else [],
            "is not one label like nearly all the others. Correct it, or pass label_kind='set'",
        )
        return self.sets(members)

    def sets(self, members: list[tuple[Any, ...]]) -> Labels:
        self.refuse(
            [not all(isinstance(m, int | str) for m in group) for group in members],
            "holds something other than class numbers or names. Correct it",
        )
        classes = list(self.classes or ())
        if any(isinstance(member, str) for group in members for member in group):
            members = [tuple(map(str, group)) for group in members]
            self.refuse_unknown(members)
            classes = classes or sorted({member for group in members for member in group})
            numbers = {_tidy(name): number for number, name in enumerate(classes)}
            members = [tuple(numbers.get(member, 0) for member in group) for group in members]
        lowest = np.array([min(group, default=0) for group in members], object)
        highest = np.array([max(group, default=0) for group in members], object)
        self.refuse(
            highest >= MOST_SET_CLASSES, f"passes the limit of {MOST_SET_CLASSES:,} classes"
        )
        self.refuse_out_of_range(lowest, highest, 0)
        members = [g if n else () for g, n in zip(members, self.counts, strict=True)]
        lengths = np.array([len(group) for group in members], np.int64)
        flat = np.array([member for group in members for member in group], np.int32)
        values = flat[runs((np.cumsum(lengths) - lengths)[self.codes], lengths[self.codes])]
        count = len(classes) or int(highest[highest < MOST_SET_CLASSES].max(initial=0)) + 1
        return Labels(values, classes, count, np.append(0, np.cumsum(lengths[self.codes])))

    def refuse_formula_errors(self) -> None:
        self.refuse(
            [
                isinstance(c, str) and c not in self.known and is_formula_error(c.strip())
                for c in self.cells
            ],
            "is a spreadsheet's error. Correct it, or pass label_kind='name' if it is a class",
        )

    def refuse_lists_of_words(self, values: Sequence[object]) -> None:
        """Refuses cells such as "cat dog", each of which would become a class of its own."""
        texts = [value for value in values if isinstance(value, str)]
        if self.classes:
            return
        groups = [_members(text) for text in texts]
        if len({word for group in groups for word in group}) < len(set(texts)):
            self.refuse(
                [isinstance(value, str) and len(_members(value)) > 1 for value in values],
                "may be one name or several. Pass label_kind='name' or 'set'",
            )
        if all(len(group) > 1 and _is_numeric(group[0]) for group in groups):
            self.refuse(
                [isinstance(value, str) for value in values],
                "may be one name, or a number and another column. "
                "Pass label_kind='name', or the column's number, as in label=1",
            )

    def refuse_lookalikes(self, names: list[str | None]) -> None:
        """Refuses names that differ only as typing errors do, such as "Cat" and "cat"."""
        usual: dict[str, str] = {}
        for cell in np.argsort(-self.counts, kind="stable").tolist():
            name = names[cell] or ""
            form = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            if len(form) > 1 and not self.known and usual.setdefault(form, name) != name:
                self.refuse(
                    np.arange(len(names)) == cell,
                    f"is nearly {usual[form]!r}. Correct it, or pass label_kind='name' for both",
                )

    def refuse_grouped_digits(self, values: Sequence[object]) -> None:
        others = [isinstance(value, str | tuple) for value in values]
        cells = [cell for cell, other in zip(self.cells, others, strict=True) if other]
        if all(isinstance(cell, str) and _GROUPED_DIGITS.fullmatch(cell) for cell in cells):
            self.refuse(
                others,
                "may be one number with a thousands mark, or several. "
                "Write numbers without such marks, or pass label_kind='set'",
            )

    def refuse_missing(self, values: Sequence[object]) -> None:
        self.refuse(
            [value is None for value in values],
            f"is missing. Give one ({UNLABELLED} for none), or pass label=False to use no labels",
        )

    def refuse_unknown(self, members: Sequence[tuple[object, ...]]) -> None:
        if self.known:
            unknown = [not self.known.issuperset(group) for group in members]
            self.refuse(unknown, "is not in classes=. Add it there, or correct it")

    def refuse_out_of_range(self, lowest: np.ndarray, highest: np.ndarray, least: int) -> None:
        self.refuse(lowest < least, "is negative. Correct it, or pass label_kind='float'")
        if self.classes:
            last = len(self.classes) - 1
            self.refuse(highest > last, f"is outside the 0 to {last} of classes=. Correct either")

    def refuse(self, faulty: Sequence[bool] | np.ndarray | np.bool_, words: str) -> None:
        """Raises if any row's cell is faulty, and lists those rows."""
        faulty = np.asarray(faulty, bool)
        if not (faulty.any() and self.counts[faulty].any()):
            return
        row, *others = np.flatnonzero(faulty[self.codes]).tolist()
        first = self.place(row)
        message = f"{first}: the label {self.shown(row)} {words}."
        if others:
            file = first.rpartition(", ")[0] + ", "
            listed = [
                f"{self.place(other).removeprefix(file)} ({self.shown(other):.40})"
                for other in others[:_ROWS_LISTED]
            ]
            more = f" and {len(others) - len(listed):,} more" if len(others) > len(listed) else ""
            message += f" The same goes for {', '.join(listed)}{more}."
        raise DataError(message)

    def shown(self, row: int) -> str:
        cell = self.cells[self.codes[row]]
        return f"of type {cell.type}" if isinstance(cell, _Unusable) else repr(cell)[:200]


def is_partition(folder: str) -> bool:
    return _PARTITION.fullmatch(folder) is not None


def partition_labels(folders: Sequence[str], args: OpenArgs) -> tuple[str, Labels] | None:
    """The key that `label=` names, or that is named like a label, and a label for each folder."""
    keys = list(_partition_values(folders[0]))
    if args.label is None:
        # Among partitions, "y" is a year.
        keys = likeliest([key for key in keys if key != "y"], LABEL_COLUMNS)
    else:
        keys = [key for key in keys if key == args.label]
    if not keys:
        return None
    cells = [_partition_values(folder).get(keys[0]) for folder in folders]
    kind = args.options.get("label_kind")
    return keys[0], labels_of(cells, folders.__getitem__, kind, args.classes)


def _partition_values(folder: str) -> dict[str, str | None]:
    """The value of each key. Only the innermost folders count, as others are not the dataset's."""
    values: dict[str, str | None] = {}
    for name in reversed(folder.split("/")):
        if (match := _PARTITION.fullmatch(name)) is None:
            break
        values[match[1]] = None if match[2] == _NO_VALUE else unquote(match[2])
    return values
