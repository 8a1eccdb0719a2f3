"""Works out which of a dataset's samples can take the fast path, and notices when that changes."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex, TypeVar

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate

from feedline.torch.fused_dataset import FusedDataset, Images, Leaf, Pixels
from feedline.torch.introspection import Unfused, snapshot
from feedline.torch.known_datasets import descend, leaves_of, stored_data_of
from feedline.torch.rules import PILLOW
from feedline.torch.seeding import keys_from
from feedline.torch.translation import Translation

# Where nothing fuses, a batch smaller than this is not worth checking whether that has changed.
_FEWEST_CHECKED = 16

_Value = TypeVar("_Value")


class Piece(NamedTuple):
    """The samples of a batch that come from one dataset."""

    source: int  # the dataset's number in the analysis
    rows: list[int]
    places: Sequence[int]  # in the batch


class StackedSamples(list):
    """A batch's samples. `stack` holds their images already stacked, if they are."""

    stack: Images | None = None
    _images: Sequence[object] = ()

    def note_stack(self, stack: Images) -> None:
        self.stack = stack
        self._images = self._each_image()

    def is_stacked(self) -> bool:
        """Whether `stack` still holds the images. Code around the dataset may replace them."""
        if self.stack is None or any(type(s) is not tuple or len(s) != 2 for s in self):
            return False
        return [*map(id, self._each_image())] == [*map(id, self._images)]

    def _each_image(self) -> list[object]:
        return [x for image, _ in self for x in (image if type(image) is list else [image])]


class DatasetAnalysis:
    """A dataset's parts and their transforms, as they stood when it was made.

    Subsets and concatenations are followed down to their sources. A source whose loading we know,
    and whose transform is worth fusing, becomes a `Leaf`. Leaves with the same steps share one
    `FusedDataset` in `groups`. `slow_reason` tells the user why anything else is slow.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._surroundings = _surroundings()
        self._sources = [*{id(leaf): leaf for leaf in leaves_of(dataset)}.values()]
        self.groups: list[FusedDataset] = []
        self.leaves: dict[int, Leaf] = {}  # by source, for those that take the fast path
        self._verdicts: list[Translation | str] = []  # a string says why we cannot see into it
        self.slow_reason = ""
        translations: dict[tuple[int, int], Translation] = {}
        for number, source in enumerate(self._sources):
            self._verdicts.append(self._add(number, source, translations))
        self._numbers = {id(source): number for number, source in enumerate(self._sources)}
        every = len(self.leaves) == len(self._sources) and len(self.groups) == 1
        rest = any(leaf.translation.rest for leaf in self.leaves.values())
        # Whether one engine makes every image into its final tensor.
        self.is_whole = every and not rest and self.groups[0].fused.form.kind != PILLOW

    def _add(
        self, number: int, source: Dataset, translations: dict[tuple[int, int], Translation]
    ) -> Translation | str:
        """Analyses one source. Returns its translation, or why we do not know its loading."""
        try:
            stored = stored_data_of(source)
        except Unfused as why:
            self.slow_reason = self.slow_reason or (
                f"{type(source).__name__} {why}, so it loads at PyTorch's speed. To make it fast, "
                "use ImageFolder with its default loader, or feedline.open and feedline.Loader."
            )
            return str(why)
        key = id(source.transform), stored.channels
        if key not in translations:
            translations[key] = Translation(source.transform, stored.channels)
        translation = translations[key]
        if translation.obstacle and not self.slow_reason:
            before = (
                "what comes before it is fused" if translation.worthwhile else "so does loading"
            )
            self.slow_reason = (
                f"{translation.obstacle} cannot be fused, so it and later transforms run at "
                f"PyTorch's speed; {before}. To make it fast, remove it, move it towards the end, "
                "or put its equal from feedline.transforms in a feedline.Loader. "
                "For several views of an image there is feedline.torch.Views."
            )
        if translation.worthwhile:
            leaf = self.leaves[number] = Leaf(source, stored, translation)
            takers = (n for n, group in enumerate(self.groups) if group.takes(leaf))
            leaf.group = next(takers, len(self.groups))
            if leaf.group == len(self.groups):
                self.groups.append(FusedDataset(leaf))
            self.groups[leaf.group].add(leaf)
        return translation

    def __setstate__(self, state: dict[str, object]) -> None:
        """Works out again whatever depended on the addresses of objects."""
        vars(self).update(state)
        for verdict in self._verdicts:
            if isinstance(verdict, Translation):
                verdict.state = snapshot(verdict.transform)
        self._numbers = {id(source): number for number, source in enumerate(self._sources)}

    @cached_property
    def fewest_rows(self) -> int:
        """The smallest batch for which the engine, on demand, is quicker than the dataset."""
        return min((group.fewest_rows for group in self.groups), default=_FEWEST_CHECKED)

    @property
    def sees_any(self) -> bool:
        return any(isinstance(verdict, Translation) for verdict in self._verdicts)

    def is_current(self, pieces: Sequence[Piece] | None = None) -> bool:
        """Whether nothing has changed that bears on those pieces, or on any."""
        if pieces is None:
            if {*map(id, leaves_of(self.dataset))} != self._numbers.keys():
                return False
            checks: list[tuple[int, list[int] | None]] = [
                (number, None) for number in range(len(self._sources))
            ]
        else:
            checks = [piece[:2] for piece in pieces]
        translations = {id(v): v for n, _ in checks if not isinstance(v := self._verdicts[n], str)}
        return (
            _surroundings() == self._surroundings
            and all(self._source_is_current(*check) for check in checks)
            and all(snapshot(t.transform) == t.state for t in translations.values())
        )

    def _source_is_current(self, number: int, rows: Sequence[int] | None) -> bool:
        if number in self.leaves:
            return self.leaves[number].is_current(rows)
        source, verdict = self._sources[number], self._verdicts[number]
        try:
            stored_data_of(source)
        except Unfused:
            return True
        return not isinstance(verdict, str) and source.transform is verdict.transform

    def locate(self, indices: Sequence[SupportsIndex]) -> list[Piece] | None:
        """Divides a batch by source. None if any index is not a plain one of a known source."""
        try:
            found = descend(self.dataset, indices, range(len(indices)))
            pieces = [Piece(self._numbers[id(leaf)], rows, places) for leaf, rows, places in found]
        except (LookupError, TypeError):
            return None
        for source, rows, _ in pieces:
            if not rows or (source in self.leaves and not _within(rows, self.leaves[source].count)):
                return None
        return pieces or None

    def rows(self, pieces: Sequence[Piece]) -> np.ndarray:
        """Each fused sample's row in its group, in the batch's order."""
        found = np.zeros(sum(len(piece.rows) for piece in pieces), np.int64)
        for source, rows, places in pieces:
            if leaf := self.leaves.get(source):
                everywhere = len(pieces) == 1
                found[... if everywhere else places] = np.array(rows) % leaf.count + leaf.start
        return found

    def targets(self, pieces: Sequence[Piece]) -> object:
        """The collated targets. They go in as a tuple, so that strings come out as PyTorch's do."""
        found = [self.leaves[piece.source].targets(piece.rows) for piece in pieces]
        return default_collate(tuple(_in_order(pieces, found)))

    def samples(self, pieces: Sequence[Piece], rank: int) -> StackedSamples:
        """The batch's samples, made now. A dataset itself loads those that the engine does not."""
        rows = self.rows(pieces)
        samples = StackedSamples()
        numbers = np.full(len(rows), -1)
        for source, _, places in pieces:
            if source in self.leaves:
                numbers[places] = self.leaves[source].group
        keys = np.zeros(len(rows), np.int64)
        used = [number for number in np.unique(numbers).tolist() if number >= 0]
        if any(self.groups[number].fused.draws for number in used):
            seed = torch.empty((), dtype=torch.int64, device="cpu").random_().item()
            keys = keys_from(np.random.default_rng([seed, rank]), len(rows))
        images: list[Pixels | None] = [None] * len(rows)
        stack = None
        for number in used:
            own = np.flatnonzero(numbers == number)
            made, stack = self.groups[number].images(rows[own], keys[own])
            for place, image in zip(own.tolist(), made, strict=True):
                images[place] = image
        origins = _in_order(pieces, [[(p.source, row) for row in p.rows] for p in pieces])
        for image, (source, row) in zip(images, origins, strict=True):
            samples.append(
                self._sources[source][row]
                if image is None
                else self.leaves[source].finished(image, row)
            )
        if self.is_whole and stack is not None:
            samples.note_stack(stack)
        return samples


def _surroundings() -> tuple[str, torch.dtype]:
    return os.getcwd(), torch.get_default_dtype()


def _within(rows: list[int], count: int) -> bool:
    return -count <= min(rows) and max(rows) < count


def _in_order(pieces: Sequence[Piece], values: Sequence[list[_Value]]) -> list[_Value]:
    """Puts each piece's values at that piece's places in the batch."""
    if len(pieces) == 1:
        return values[0]
    ordered: list[Any] = [None] * sum(map(len, values))
    for piece, own in zip(pieces, values, strict=True):
        for place, value in zip(piece.places, own, strict=True):
            ordered[place] = value
    return ordered
