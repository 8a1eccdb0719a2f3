"""Works out whether all of a dataset's samples can be fused, and notices when that changes."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate

from feedline.torch.introspection import snapshot
from feedline.torch.known.datasets import descend, leaves_of, stored_data_of
from feedline.torch.known.fused import FusedDataset, Leaf
from feedline.torch.known.translation import Translation


class Piece(NamedTuple):
    """The samples of a batch that come from one dataset."""

    leaf: Leaf
    rows: list[int]
    places: Sequence[int]  # in the batch


class DatasetAnalysis:
    """A dataset's parts and their transforms, as they stood when it was made.

    Subsets and concatenations are followed down to their sources, each of which becomes a `Leaf`.
    It raises `Unfused` unless we know how each loads, and their transforms give the same steps.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self._surroundings = dataset, _surroundings()
        self._leaves: dict[int, Leaf] = {}  # by the id of their dataset
        translations: dict[tuple[int, int], Translation] = {}
        for source in {id(leaf): leaf for leaf in leaves_of(dataset)}.values():
            stored = stored_data_of(source)
            key = id(source.transform), stored.channels
            if key not in translations:
                translations[key] = Translation(source.transform, stored.channels)
            self._leaves[id(source)] = Leaf(source, stored, translations[key])
        self.fused = FusedDataset([*self._leaves.values()])

    @property
    def has_target_transform(self) -> bool:
        return any(leaf.target_transform is not None for leaf in self._leaves.values())

    def is_current(self, pieces: Sequence[Piece] | None = None) -> bool:
        """Whether nothing has changed that bears on those pieces, or on any."""
        checks: list[tuple[Leaf, list[int] | None]]
        if pieces is not None:
            checks = [piece[:2] for piece in pieces]
        elif {*map(id, leaves_of(self.dataset))} == self._leaves.keys():
            checks = [(leaf, None) for leaf in self._leaves.values()]
        else:
            return False
        translations = {leaf.translation for leaf, _ in checks}
        return (
            _surroundings() == self._surroundings
            and all(leaf.is_current(rows) for leaf, rows in checks)
            and all(snapshot(t.transform) == t.state for t in translations)
        )

    def locate(self, indices: Sequence[SupportsIndex]) -> list[Piece] | None:
        """Divides a batch by source. None if any index is not a plain one of a known source."""
        try:
            found = descend(self.dataset, indices, range(len(indices)))
            pieces = [Piece(self._leaves[id(leaf)], rows, places) for leaf, rows, places in found]
        except (LookupError, TypeError):
            return None
        if not all(rows and _within(rows, leaf.count) for leaf, rows, _ in pieces):
            return None
        return pieces or None


def rows_of(pieces: Sequence[Piece]) -> np.ndarray:
    """Each sample's row in the fused dataset, in the batch's order."""
    found = np.zeros(sum(len(piece.rows) for piece in pieces), np.int64)
    for leaf, rows, places in pieces:
        found[... if len(pieces) == 1 else places] = np.array(rows) % leaf.count + leaf.start
    return found


def targets_of(pieces: Sequence[Piece]) -> object:
    """The collated targets. They go in as a tuple, so that strings come out as PyTorch's do."""
    if len(pieces) == 1:
        return default_collate(tuple(pieces[0].leaf.targets(pieces[0].rows)))
    ordered: list[Any] = [None] * sum(len(piece.rows) for piece in pieces)
    for leaf, rows, places in pieces:
        for place, target in zip(places, leaf.targets(rows), strict=True):
            ordered[place] = target
    return default_collate(tuple(ordered))


def _surroundings() -> tuple[str, torch.dtype]:
    return os.getcwd(), torch.get_default_dtype()


def _within(rows: list[int], count: int) -> bool:
    return -count <= min(rows) and max(rows) < count
