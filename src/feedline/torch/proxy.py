"""The `dataset` of our DataLoader: fast in any loader that is built from it."""

import copy
from collections.abc import Sequence
from multiprocessing.context import get_spawning_popen
from typing import SupportsIndex

import torch
from torch.utils.data import Dataset, default_collate, get_worker_info

from feedline.errors import MixedSizes
from feedline.torch.dataset_analysis import DatasetAnalysis, StackedSamples
from feedline.torch.known_datasets import Wrapper
from feedline.torch.seeding import own_rank
from feedline.torch.shared_batches import SharedBatch


class FastDataset(Wrapper, Dataset):
    """Passes for the original, and reads and sets its attributes. Only `__getitems__` is ours."""

    _analysis: DatasetAnalysis | None
    _rank: int | None  # given to a process that cannot find its rank out

    def __init__(
        self, original: Dataset, analysis: DatasetAnalysis | None = None, rank: int | None = None
    ) -> None:
        self.__dict__.update(original=original, _analysis=analysis, _rank=rank)

    def current_analysis(self) -> DatasetAnalysis:
        if self._analysis is None or not self._analysis.is_current():
            self.__dict__["_analysis"] = DatasetAnalysis(self.original)
        return self.__dict__["_analysis"]

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> Sequence[object]:
        analysis = self._analysis or self.current_analysis()
        if len(indices) >= analysis.fewest_rows:
            pieces = analysis.locate(indices)
            if pieces is None or not analysis.is_current(pieces):
                analysis = self.current_analysis()
                pieces = analysis.locate(indices)
            if pieces is not None and analysis.groups:
                return analysis.samples(pieces, self._rank or own_rank())
        if several := getattr(self.original, "__getitems__", None):
            return several(indices)
        return [self.original[index] for index in indices]

    def __getitem__(self, index: object) -> object:
        return self.original[index]

    def __len__(self) -> int:
        return len(self.original)

    def __getattr__(self, name: str) -> object:
        return getattr(self.__dict__.get("original"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.original, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.original, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.original)

    def __eq__(self, other: object) -> bool:
        return other is self or self.original == other

    def __hash__(self) -> int:
        return hash(self.original)

    def __repr__(self) -> str:
        return repr(self.original)

    def __copy__(self) -> "FastDataset":
        return FastDataset(copy.copy(self.original))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """A spawned worker is in no process group, so it is told its rank."""
        spawning = get_spawning_popen() is not None
        rank = (self._rank or own_rank()) if spawning else None
        return FastDataset, (self.original, None, rank)


def collate(samples: Sequence[object]) -> object:
    """`default_collate`, without its copy where the images are stacked already."""
    if isinstance(samples, StackedSamples) and samples.is_stacked():
        batch = [samples.stack, default_collate(tuple(sample[1] for sample in samples))]
        return batch if get_worker_info() is None else SharedBatch(*batch)
    try:
        return default_collate(samples)
    except RuntimeError as error:
        shapes = {tuple(s[0].shape) for s in samples if type(s) is tuple and torch.is_tensor(s[0])}
        if len(shapes) < 2:
            raise
        raise MixedSizes(
            f"The images of a batch differ after the transform: {shapes.pop()} and "
            f"{shapes.pop()}. Add a transform that gives one size, such as "
            "Resize((height, width)) or CenterCrop, or use batch_size=1."
        ) from error
