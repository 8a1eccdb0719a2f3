"""What the folders of a tree of images mean, whether it is on disk or in a tar.

From the top down, a folder that stands alone is a wrapper, and folders named like splits are
splits. The first level with several other folders holds the classes.
"""

import copy
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import zip_longest
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from feedline.datasets.core.listed import Labels
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.files import splits
from feedline.datasets.labels.parse import labels_of, partition_labels
from feedline.errors import DataError, abbreviate

# As `label=`: the top folders are classes, or the folder that directly holds each image is one.
BY_FOLDER, BY_PARENT = "folder", "parent"

_IMAGES = re.compile(r"image|img|photo|frame|rgb|input", re.IGNORECASE)
_MASKS = re.compile(r"mask|label|ann|seg|trimap|target|truth|(?<![a-z])gt", re.IGNORECASE)
_VOC = re.compile(r"VOC(devkit|20\d\d)")
_IF_CLASSES = f"If these folders are classes, pass label={BY_FOLDER!r}."


class FolderLabels(NamedTuple):
    """The labels that the folders of a tree give."""

    folders: list[str]  # those whose images have a label
    labels: Labels  # one for each of them
    origin: str  # in words
    partition: bool = False  # whether the folders are named like "label=3"


class Tree:
    """A place in a tree, which moves down as wrappers and splits are passed."""

    def __init__(
        self,
        place: str,
        counts: Mapping[str, int],
        side_files: Sequence[str],
        first_image: Callable[[str], str],
        packed: bool = False,
    ) -> None:
        """`counts` has the number of images directly in each folder, with "" for the top."""
        self.place, self.counts, self.side_files, self.packed = place, counts, side_files, packed
        self._first_image = first_image
        self.path: list[str] = []  # the folders that were entered
        self.wrappers: list[str] = []  # those of them that stood alone
        self.chosen = [folder for folder, count in counts.items() if count]  # in the split
        self.training: Tree | None = None  # the training split, if another was chosen
        self._merged = False
        self._settle({folder: folder for folder in self.chosen})

    @property
    def level(self) -> str:
        """The path so far, to put before a name."""
        return "".join(f"{name}/" for name in self.path)

    @property
    def lone(self) -> str | None:
        """The only folder here, unless most images lie beside it."""
        return self.names[0] if len(self.names) == 1 and not self._mostly_loose else None

    def choose_split(self, split: str, required: bool = True) -> None:
        """Goes through any wrappers into the split. If it is absent, nothing changes."""
        ahead = copy.copy(self)
        while (name := splits.folder_of(split, ahead.names)) is None and ahead.lone:
            ahead._look_through()
        if name is not None:
            if training := splits.training_among(name, ahead.names):
                ahead.training = copy.copy(ahead)
                ahead.training._enter(training)
            ahead._enter(name)
        elif split == splits.ALL and ahead._splits():
            ahead._enter(*ahead.names)
            ahead._merged = True
        elif inner := ahead._in_partition(split):
            ahead._settle(inner)
            ahead._merged = True
        elif required and split != splits.ALL:
            raise no_such_split(self.place, split, ahead.names)
        else:
            return
        vars(self).update(vars(ahead), chosen=list(ahead._rests))

    def refuse_splits(self, otherwise: str = "") -> None:
        """Raises if the folders here, or those inside any wrappers, are splits."""
        ahead = copy.copy(self)
        while ahead.lone:
            ahead._look_through()
        if found := ahead._splits():
            raise splits.several_splits(ahead._here, found, otherwise)

    def labels(self, args: OpenArgs, is_class: Callable[[str], bool]) -> FolderLabels | None:
        """The labels that the folders give, or None.

        `is_class` says whether a folder that stands alone is a class, and not a wrapper.
        """
        if args.label == BY_PARENT:
            return self._by_parent(args)
        if args.label == BY_FOLDER:
            return self._by_folder()
        if self.chosen and (found := partition_labels(self.chosen, args)):
            if not self._merged:
                self._refuse_splits_of_partitions()
            return FolderLabels(self.chosen, found[1], f"the folders named {found[0]}=", True)
        while self.lone and not self._holds_shards() and not is_class(self.lone):
            self._refuse_lone_split(self.lone)
            self._refuse_voc()
            self._look_through()
        if not self.names or self._holds_shards():
            return None
        if not set(self.names) <= set(args.classes or ()):
            self._refuse_other_layouts()
        return self._classes()

    def outside(self, labels: FolderLabels) -> list[str]:
        """A note of the chosen images that these labels leave out, if there are any."""
        count = sum(self.counts[folder] for folder in set(self.chosen).difference(labels.folders))
        return [f"images that are in no class folder: {count:,}"] if count else []

    def _by_folder(self) -> FolderLabels:
        if self.packed:
            # The user cannot point into a tar, so its wrappers must be passed for them.
            ahead = copy.copy(self)
            while ahead.lone:
                ahead._look_through()
                if len(ahead.names) > 1 or (ahead.lone and not _IMAGES.search(ahead.lone)):
                    vars(self).update(vars(ahead))
            if any("/" in rest for rest in self._rests.values()):
                self.refuse_splits()
        if not self.names:
            raise DataError(f"{self._here} has no class folders. Leave out label=.")
        return self._classes()

    def _by_parent(self, args: OpenArgs) -> FolderLabels:
        if any("/" in rest for rest in self._rests.values()):
            self.refuse_splits()
        if not (folders := [folder for folder in self.chosen if folder]):
            raise DataError(f"{self._here} has no class folders. Leave out label=.")
        parents = [folder.rpartition("/")[2] for folder in folders]
        labels = labels_of(parents, folders.__getitem__, args.options.get("label_kind"))
        return FolderLabels(folders, labels, "the folder that holds each image")

    def _classes(self) -> FolderLabels:
        numbers = {name: number for number, name in enumerate(self.names)}
        folders = [folder for folder, rest in self._rests.items() if rest]
        values = np.array([numbers[self._rests[f].partition("/")[0]] for f in folders], np.int32)
        origin = "the folders"
        if self.path and not self._merged:
            origin += f" in {self.level!r}"
        return FolderLabels(folders, Labels(values, self.names, len(self.names)), origin)

    @property
    def _here(self) -> str:
        return f"{self.place}, in {self.level!r}," if self.path else self.place

    @property
    def _mostly_loose(self) -> bool:
        return self._under[""] * 2 > self._under.total()

    def _settle(self, rests: dict[str, str]) -> None:
        """Moves to a level. `rests` has the path from there of each folder at or below it."""
        self._rests = rests
        self._under = Counter[str]()
        for folder, rest in rests.items():
            self._under[rest.partition("/")[0]] += self.counts[folder]
        self.names = sorted(filter(None, self._under))

    def _enter(self, *names: str) -> None:
        parts = {folder: rest.partition("/") for folder, rest in self._rests.items()}
        self.path = [*self.path, names[0]]
        self._settle({folder: rest for folder, (top, _, rest) in parts.items() if top in names})

    def _look_through(self) -> None:
        self.wrappers = [*self.wrappers, self.names[0]]
        self._enter(self.names[0])

    def _holds_shards(self) -> bool:
        """img2dataset numbers its folders, and writes a file of statistics beside each."""
        return all(map(str.isdecimal, self.names)) and not set(self.side_files).isdisjoint(
            f"{self.level}{name}_stats.json" for name in self.names
        )

    def _in_partition(self, split: str) -> dict[str, str]:
        """Hive may divide by split further down, as in "label=3/split=train"."""
        start = "/split=" if split == splits.ALL else f"/split={split}/"
        return {folder: rest for folder, rest in self._rests.items() if start in f"{rest}/"}

    def _refuse_splits_of_partitions(self) -> None:
        levels = zip_longest(*(rest.split("/") for rest in self._rests.values()), fillvalue="")
        for names in (sorted(set(level) - {""}) for level in levels):
            named = [name for name in names if "=" not in name or name.startswith("split=")]
            if len(found := splits.splits_among(named)) > 1:
                raise splits.several_splits(self._here, found)

    def _refuse_lone_split(self, name: str) -> None:
        """Raises for a split's folder that stands alone, since others may be missing by mistake.

        A tar of one split is usual, so it is not refused.
        """
        above = [self.place.rstrip("/").rpartition("/")[2], *self.path]
        if not self.packed and splits.is_split(name) and not any(map(splits.is_split, above)):
            raise splits.several_splits(self._here, [name], _IF_CLASSES)

    def _refuse_voc(self) -> None:
        if (
            not self.packed
            and len(self.names) < splits.MANY
            and any(map(_VOC.fullmatch, self.names))
        ):
            raise DataError(
                f"{self._here} holds Pascal VOC. Open its folder that has JPEGImages in it."
            )

    def _refuse_other_layouts(self) -> None:
        if pair := self._images_and_masks():
            image, mask = (self.level + name for name in pair)
            verb = "Unpack it and pass" if self.packed else "Pass"
            raise DataError(
                f"{self.place} seems to hold images and their masks. "
                f"{verb} image={image!r}, mask={mask!r}. {_IF_CLASSES}"
            )
        if len(self.names) > 1 and (found := self._splits()):
            together = f"To take them together, pass split={splits.ALL!r}."
            raise splits.several_splits(self._here, found, f"{together} {_IF_CLASSES}")
        self._refuse_voc()
        if self._mostly_loose:
            raise DataError(
                f"Most images of {self._here} are in no class folder, but some are in "
                f"{abbreviate(self.names)}. Pass label=False to take them all without labels. "
                f"{_IF_CLASSES}"
            )

    def _splits(self) -> list[str]:
        """Folders that have the same subfolders as "train" are splits, whatever their names."""
        if named := splits.splits_among(self.names):
            return named
        training = next(filter(splits.is_training, self.names), None)
        if training is None or not splits.is_split(training) or len(self.names) >= splits.MANY:
            return []
        inner: dict[str, set[str]] = {name: set() for name in ("", *self.names)}
        for top, *below in (rest.split("/") for rest in self._rests.values()):
            inner[top].update(below[:1])
        alike = [name for name in self.names if len(inner[name] & inner[training]) > 1]
        return alike if len(alike) > 1 else []

    def _images_and_masks(self) -> tuple[str, str] | None:
        """Finds a folder of images and one of masks, by their names and their files' stems."""
        if len(self.names) >= splits.MANY:
            return None

        def first_stem(name: str) -> str:
            folder = next(f for f, rest in self._rests.items() if rest.partition("/")[0] == name)
            return PurePosixPath(self._first_image(folder)).stem

        masks = [name for name in self.names if _MASKS.search(name)]
        for mask in masks:
            for image in (name for name in self.names if name not in masks):
                alike = self._under[image] == self._under[mask] and len(self.names) == 2
                if _IMAGES.search(image) or (
                    alike and first_stem(mask).startswith(first_stem(image))
                ):
                    return image, mask
        return None


def no_such_split(place: str, split: str, folders: Collection[str]) -> DataError:
    return DataError(
        f"{place} has no folder for split={split!r}; its folders are {abbreviate(list(folders))}. "
        "To divide one folder, use dataset.split()."
    )
