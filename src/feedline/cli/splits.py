"""Opens the splits that `feedline check` compares."""

import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from feedline.cli.opening import Shared
from feedline.errors import DataError, FeedlineError

if TYPE_CHECKING:
    from feedline.datasets.dataset import Dataset


class OpenedSplits:
    def __init__(self) -> None:
        self.splits: list[tuple[Shared, str, Dataset]] = []  # each with its options and its path
        self.refused: list[str] = []  # errors of `open` that are findings, and do not end the check

    def add(self, shared: Shared, data: str) -> None:
        from feedline.datasets.labels.siblings import UnlikeTraining

        try:
            dataset = shared.open(data)
        except UnlikeTraining as error:
            self.refused.append(str(error))
            dataset = shared.open(data, classes=error.classes)
        self.splits.append((shared, data, dataset))

    def add_second(self, shared: Shared, data: str, other: str) -> None:
        """The split of that name if the data has one, even where a folder has the name too."""
        if shared.split and re.fullmatch(r"[\w+-]+", other):
            try:
                return self.add(replace(shared, split=other), data)
            except FeedlineError:
                if not os.path.exists(other):
                    raise
        self.add(replace(shared, split=None), other)

    def add_root(self, shared: Shared, data: str) -> None:
        """Every split, if the data has several and none was chosen."""
        from feedline.datasets.files.splits import SeveralSplits

        try:
            if not (names := _splits_of_table(shared, data)):
                return self.add(shared, data)
        except SeveralSplits as error:
            if shared.split is not None:
                raise
            names = error.names
        self._add_each(shared, data, names)

    def _add_each(self, shared: Shared, data: str, names: list[str]) -> None:
        from feedline.datasets.files.splits import is_training

        if {"train", "val"} <= set(names):  # as in Pascal VOC, where it is just those two together
            names = [name for name in names if name != "trainval"]
        for name in sorted(names, key=lambda name: not is_training(name)):
            try:
                self.add(replace(shared, split=name), data)
            except FeedlineError as error:
                self.refused.append(f"{name}: {error}")
        if not self.splits:
            raise DataError(self.refused[0])


def _splits_of_table(shared: Shared, data: str) -> list[str]:
    """The values of a table's column "split", if there are several."""
    if shared.split is not None or not data.lower().endswith((".csv", ".tsv", ".jsonl")):
        return []
    try:
        table = shared.open(data, label=False, classes=None, fields=["split"])
    except FeedlineError:  # it has no such column, or a fault that the next opening reports
        return []
    names = sorted({str(name).lower() for name in table.source.column("split")})
    return names if len(names) > 1 else []
