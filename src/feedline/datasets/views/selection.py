"""Which rows a split, a subsample or a filter keeps.

Choices come from a hash of each sample's root-relative key. People rely on a sample staying in its
split, so that hash must never change.
"""

import hashlib
import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from feedline.datasets.core.columns import Column, blocks, encode, take
from feedline.datasets.source import Source
from feedline.errors import ConfigError

Group = str | Callable[[str], object] | None  # a field, or a function of the relative key
Predicate = Callable[[Mapping[str, Any]], object]  # of a sample's key, label and fields

_ROUNDING = 1e-9


def split_rows(
    source: Source, fractions: Sequence[float], group: Group, stratify: bool, seed: int
) -> tuple[list[np.ndarray], str]:
    """Each part's rows. If version 0.1 gave other parts, also the call that still gives those."""
    usable = all(isinstance(share, Real) and 0 < float(share) <= 1 for share in fractions)
    if not fractions or not usable or sum(fractions) > 1 + _ROUNDING:
        raise ConfigError(
            f"split() takes shares above 0 that add up to at most 1, such as 0.8, 0.2; "
            f"not {list(fractions)}."
        )
    if stratify and group is not None:
        raise ConfigError("A split cannot both keep groups whole and be stratified. Choose one.")
    cuts = np.cumsum(fractions)
    cuts = cuts[:-1] if cuts[-1] > 1 - _ROUNDING else cuts
    draws = _draws(_groups(source, group), len(source), f"split {seed}")
    if stratify:
        parts, earlier = _stratified(class_labels(source, "A stratified split"), draws, cuts)
    else:
        parts = np.searchsorted(cuts, draws, side="right")
        earlier = ""
    return [np.flatnonzero(parts == part) for part in range(len(cuts) + 1)], earlier


def _stratified(labels: np.ndarray, draws: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, str]:
    """Each sample's part, such that every class is divided in the same shares.

    If that left a part empty and it was filled, the second result is the call that omits it.
    """
    ranks, sizes = _ranks(labels, draws)
    parts = np.searchsorted(cuts, (ranks + 0.5) / sizes, side="right")
    rest = np.flatnonzero(parts)
    if len(rest) == 0 or np.bincount(parts, minlength=len(cuts) + 1)[1:].all():
        return parts, ""
    kept = cuts[np.union1d(0, parts)[:-1]]
    shares = ", ".join(f"{share:.12g}" for share in np.diff(kept, prepend=0, append=1))
    # Small classes all round the same way, which has left a part empty. So what the first part
    # left is divided again, and each class rounds at a point of its own.
    ranks, sizes = _ranks(labels[rest], draws[rest])
    _, classes = np.unique(labels[rest], return_inverse=True)
    leaders = np.empty(classes.max() + 1)
    leaders[classes[ranks == 0]] = draws[rest][ranks == 0]
    points = (leaders.argsort().argsort() + 0.5) / len(leaders)
    later_cuts = (cuts[1:] - cuts[0]) / (1 - cuts[0])
    parts[rest] = 1 + np.searchsorted(later_cuts, (ranks + points[classes]) / sizes, side="right")
    return parts, f"split({shares}, stratify=True)"


def subsample_rows(
    source: Source, fraction: float | None, per_class: int | None, seed: int
) -> np.ndarray:
    by_share = isinstance(fraction, Real) and 0 < float(fraction) <= 1 and per_class is None
    by_count = isinstance(per_class, int | np.integer) and per_class > 0 and fraction is None
    if not (by_share or by_count):
        raise ConfigError(
            "subsample() takes a share above 0 and at most 1, or a count such as per_class=10."
        )
    labels = source.labels()
    if source.schema.objects is not None or labels.dtype.kind != "i" or labels.ndim > 1:
        if by_count:
            class_labels(source, "per_class=")
        labels = np.zeros(len(source), np.int64)
    ranks, sizes = _ranks(labels, _draws(_groups(source, None), len(source), f"subsample {seed}"))
    if per_class is not None:
        return np.flatnonzero(ranks < per_class)
    assert fraction is not None
    return np.flatnonzero(ranks < np.floor(fraction * sizes + _ROUNDING))


def filter_rows(source: Source, keep: Predicate | None, wanted: Mapping[str, object]) -> np.ndarray:
    columns = _Columns(source)
    kept = np.ones(len(source), bool)
    for name, given in wanted.items():
        if isinstance(given, Iterable) and not isinstance(given, str | bytes):
            values = list(given)
        else:
            values = [given]
        if name == "label":
            numbers = [_class_number(source, value) for value in values]
            if source.schema.objects is not None:
                kept &= _has_objects_of(source, numbers)
                continue
            labels = np.asarray(columns[name])
            kept &= labels[:, numbers].any(axis=1) if labels.ndim > 1 else np.isin(labels, numbers)
        else:
            allowed = set(values)
            kept &= np.fromiter((value in allowed for value in columns[name]), bool, len(source))
    rows = np.flatnonzero(kept)
    if keep is not None:
        rows = rows[np.fromiter((bool(keep(_Row(columns, int(i)))) for i in rows), bool, len(rows))]
    return rows


def _has_objects_of(source: Source, labels: list[int]) -> np.ndarray:
    found = np.zeros(len(source), bool)
    for indices in blocks(len(source)):
        objects = source.objects(indices)
        found[indices[objects.owners[np.isin(objects.labels, labels)]]] = True
    return found


def class_labels(source: Source, purpose: str) -> np.ndarray:
    labels = source.labels()
    if source.schema.objects is not None or labels.dtype.kind != "i" or labels.ndim > 1:
        raise ConfigError(f"{purpose} needs one class for each sample, which these labels are not.")
    return labels


def _class_number(source: Source, value: int | str) -> int:
    if not isinstance(value, str):
        return value
    if value not in source.classes:
        raise ConfigError(f"There is no class {value!r}. See the dataset's classes.")
    return list(source.classes).index(value)


def _groups(source: Source, group: Group) -> Iterator[object]:
    """For each sample, the value whose hash decides its part."""
    column = None
    if isinstance(group, str):
        column = source.labels() if group == "label" else source.column(group)
    for indices in blocks(len(source)):
        if column is not None:
            yield from take(column, indices)
        else:
            keys = source.relative_keys(indices)
            yield from map(group, keys) if callable(group) else keys


def _draws(values: Iterable[object], count: int, salt: str) -> np.ndarray:
    """A number in [0, 1) for each value, the same on any machine."""

    def draw(value: object) -> int:
        if isinstance(value, float | np.floating) and math.isfinite(value) and value % 1 == 0:
            value = int(value)  # one empty cell turns a column of integers into floats
        text = unicodedata.normalize("NFC", f"{salt}\0{value!s}")  # macOS decomposes accents
        return int.from_bytes(hashlib.blake2b(encode(text), digest_size=8).digest()) >> 11

    return np.fromiter(map(draw, values), np.float64, count) / (1 << 53)


def _ranks(labels: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's rank by its draw within its class, and the size of that class."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    ranks = np.empty(len(labels), np.int64)
    ranks[np.lexsort((draws, classes))] = np.arange(len(labels))
    return ranks - (np.cumsum(sizes) - sizes)[classes], sizes[classes]


class _Columns(dict[str, Column]):
    """Whole columns, each read only when it is first asked for, since that may take a scan."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def __missing__(self, name: str) -> Column:
        self[name] = self.source.labels() if name == "label" else self.source.column(name)
        return self[name]


class _Row(Mapping[str, object]):
    """One sample's key, label and fields, as a filter's function sees them."""

    def __init__(self, columns: _Columns, index: int) -> None:
        self._columns, self._index = columns, index

    def __getitem__(self, name: str) -> object:
        if name == "key" and name not in self._columns.source.fields:
            return self._columns.source.key(self._index)
        if name == "objects" and self._columns.source.schema.objects is not None:
            return self._columns.source.objects_of(self._index)
        return self._columns[name][self._index]

    def __iter__(self) -> Iterator[str]:
        source = self._columns.source
        objects = ["objects"] if source.schema.objects else []
        return iter(dict.fromkeys(("key", "label", *objects, *source.fields)))

    def __len__(self) -> int:
        return len(list(iter(self)))
