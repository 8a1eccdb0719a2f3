"""Datasets one after another."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from feedline.datasets.core.columns import Column, Columns, concatenated, take
from feedline.datasets.objects.arrays import Objects
from feedline.datasets.samples import Samples
from feedline.datasets.schema import Layer
from feedline.datasets.source import NO_CATEGORY, Source, digest
from feedline.errors import ConfigError, abbreviate
from feedline.storage import spans


class Joined(Source):
    """The samples of several sources in turn."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts: list[Source] = [
            inner
            for part in parts
            for inner in (part.parts if isinstance(part, Joined) else [part])
        ]
        first = self.parts[0]
        for part in self.parts[1:]:
            _refuse_unlike(first, part)
        self._starts = np.cumsum([0, *map(len, self.parts)])
        identities = sorted({part.identity for part in self.parts})
        self.identity = digest(*identities) if len(identities) > 1 else identities[0]
        self.classes, self.fields, self.schema = first.classes, first.fields, first.schema
        ids = zip(*(p.category_ids or range(len(self.classes)) for p in self.parts), strict=True)
        if any(part.category_ids for part in self.parts):
            self.category_ids = [own[0] if len(set(own)) == 1 else NO_CATEGORY for own in ids]
        self.label_form = next((p.label_form for p in self.parts if p.label_form), None)
        self.holds_labels = all(part.holds_labels for part in self.parts)
        self.masks_have_void = all(part.masks_have_void for part in self.parts)
        counts = [part.class_count for part in self.parts if part.class_count is not None]
        self.class_count = max(counts) if len(counts) == len(self.parts) else None

    def __len__(self) -> int:
        return int(self._starts[-1])

    def key(self, index: int) -> str:
        [(part, _, indices)] = self.divide(np.array([index]))
        return part.key(int(indices[0]))

    def layer_key(self, index: int, layer: Layer) -> str | None:
        [(part, _, indices)] = self.divide(np.array([index]))
        return part.layer_key(int(indices[0]), layer)

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        keys = np.empty(len(indices), object)
        for part, rows, own in self.divide(indices):
            keys[rows] = part.relative_keys(own)
        return keys.tolist()

    def samples(self, indices: np.ndarray) -> Samples:
        pieces = [(part.samples(own), rows) for part, rows, own in self.divide(indices)]
        if len(pieces) > 1:
            return JoinedSamples(pieces, len(indices))
        return pieces[0][0] if pieces else self.parts[0].samples(indices)

    def fingerprint(self) -> bytes:
        return digest(*(part.fingerprint() for part in self.parts))

    def labels(self) -> np.ndarray:
        return np.concatenate([part.labels() for part in self.parts])

    def objects(self, indices: np.ndarray) -> Objects:
        pieces = [(part.objects(own), rows) for part, rows, own in self.divide(indices)]
        if len(pieces) < 2:
            return pieces[0][0] if pieces else self.parts[0].objects(indices)
        found, rows = zip(*pieces, strict=True)
        return Objects.concatenate(found).take(np.argsort(np.concatenate(rows)))

    def find_class_count(self) -> int | None:
        counts = [count for part in self.parts if (count := part.find_class_count()) is not None]
        return max(counts) if len(counts) == len(self.parts) else None

    def faulty(self) -> np.ndarray:
        return np.concatenate([part.faulty() for part in self.parts])

    def column(self, name: str) -> Column:
        return concatenated([part.column(name) for part in self.parts])

    def divide(self, indices: np.ndarray) -> Iterator[tuple[Source, np.ndarray, np.ndarray]]:
        """Yields each part that holds some of the indices, their rows, and its indices for them."""
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        for owner in np.unique(owners).tolist():
            rows = np.flatnonzero(owners == owner)
            yield self.parts[owner], rows, indices[rows] - self._starts[owner]


def _refuse_unlike(first: Source, other: Source) -> None:
    if list(first.classes) != list(other.classes):
        pair = list(first.classes), list(other.classes)
        lone = sorted(set(pair[0]) ^ set(pair[1]))
        how = f"only one has {abbreviate(lone)}" if lone else "they are in another order"
        raise ConfigError(
            f"Datasets with different classes cannot be joined: {how}. "
            "Open both with the same classes=."
        )
    aspects: dict[str, Callable[[Source], object]] = {
        "masks": lambda source: source.has_masks,
        "layers": lambda source: source.schema.layer_names,
        "objects": lambda source: source.schema.objects,
        "fields": lambda source: sorted(source.fields),
    }
    if first.label_form and other.label_form:
        aspects["labels (kind and shape)"] = lambda source: source.label_form
    for name, aspect in aspects.items():
        if aspect(first) != aspect(other):
            raise ConfigError(
                f"Datasets that differ in their {name} cannot be joined: "
                f"{aspect(first)} and {aspect(other)}. Open them alike."
            )


class JoinedSamples(Samples):
    """Samples of several sources.

    Each piece's rows are in ascending order, so a range of these rows is a range of each piece's.
    """

    def __init__(self, pieces: list[tuple[Samples, np.ndarray]], count: int) -> None:
        super().__init__(*np.zeros((len(pieces[0][0].layers), count), spans.SPAN))
        self._pieces = pieces
        self.needs_preparing = any(piece.needs_preparing for piece, _ in pieces)
        for piece, rows in pieces:
            self._adopt(piece, rows, 0, len(rows))
            self.mask_tables += [(table, rows[own]) for table, own in piece.mask_tables]

    def prepare(self, start: int, stop: int) -> None:
        for piece, rows, first, last in self._within(start, stop):
            piece.prepare(first, last)
            self._adopt(piece, rows, first, last)

    def release(self, start: int, stop: int) -> None:
        for piece, _, first, last in self._within(start, stop):
            piece.release(first, last)

    def columns(self, rows: np.ndarray) -> Columns:
        found, places = [], []
        for piece, own in self._pieces:
            if len(asking := np.flatnonzero(np.isin(rows, own))) or len(rows) == 0:
                found.append(piece.columns(np.searchsorted(own, rows[asking])))
                places.append(asking)
        order = np.argsort(np.concatenate(places))
        return {name: take(concatenated([c[name] for c in found]), order) for name in found[0]}

    def explain(self, row: int, problem: int) -> str:
        piece, rows = next(pair for pair in self._pieces if row in pair[1])
        return piece.explain(int(np.searchsorted(rows, row)), problem)

    def close(self) -> None:
        for piece, _ in self._pieces:
            piece.close()

    def _within(self, start: int, stop: int) -> Iterator[tuple[Samples, np.ndarray, int, int]]:
        for piece, rows in self._pieces:
            first, last = np.searchsorted(rows, [start, stop]).tolist()
            if piece.needs_preparing and first < last:
                yield piece, rows, first, last

    def _adopt(self, piece: Samples, rows: np.ndarray, first: int, last: int) -> None:
        """Copies the spans and failures of a piece's rows `first` to `last`."""
        for joined, own in zip(self.layers, piece.layers, strict=True):
            joined[rows[first:last]] = own[first:last]
        for row, cause in piece.failures.copy().items():
            if first <= row < last:
                self.failures[int(rows[row])] = cause
