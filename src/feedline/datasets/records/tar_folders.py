"""The folders inside tars, which mean what they would on disk: wrappers, splits and classes."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from posixpath import basename

import numpy as np

from feedline.datasets.core.index_cache import Stored
from feedline.datasets.core.listed import Labels, spread
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.description import described
from feedline.datasets.files import side_files, splits
from feedline.datasets.files.trees import BY_FOLDER, BY_PARENT, FolderLabels, Tree
from feedline.datasets.labels.siblings import (
    LargeTraining,
    Training,
    looked_up,
    numbered_like_training,
)
from feedline.datasets.records.counted import Opener
from feedline.datasets.records.shard_layouts import training_classes
from feedline.datasets.records.shard_splits import base_name, is_named_for
from feedline.datasets.records.tar_index import image_names
from feedline.datasets.source import Source
from feedline.datasets.views.base import Selected
from feedline.storage import urls
from feedline.storage.stat import Stat

_log = logging.getLogger("feedline")


class TarFolders:
    """Works out the splits and classes that the folders inside some tars give."""

    def __init__(
        self, files: Sequence[Stat], indexes: Sequence[Stored], args: OpenArgs, opener: Opener
    ) -> None:
        self._files, self._indexes, self._args = files, indexes, args
        self._training_beside = partial(training_classes, files[0], args, opener)
        self._found: FolderLabels | None = None
        self._tree: Tree | None = None
        has_labels = any(index["labels"] is not None for index in indexes)
        by_folders = args.label in (BY_FOLDER, BY_PARENT) or (
            args.label is None and not (args.mask or args.target or has_labels)
        )
        split = args.split
        required = split is not None and not is_named_for(files[0], split)
        # Shards with labels of their own may have very many folders, which then mean nothing.
        if not (by_folders or required or any(index["names_splits"] for index in indexes)):
            return
        self._tree = tree = self._build_tree()
        if split is not None:
            tree.choose_split(split, required)
        if by_folders:
            self._found = self._folder_labels(tree)
        elif args.label is not False:
            tree.refuse_splits()

    def labels(self, faulty: np.ndarray) -> Labels | None:
        """A label for every sample, if the folders give labels.

        A sample that is faulty, or will be left out, gets the label of the first valid one.
        """
        if self._found is None:
            return None
        places = self._places(self._found.folders)
        valid = (places >= 0) & ~faulty
        return spread(self._found.labels, np.where(valid, places, max(places[valid.argmax()], 0)))

    def chosen_from(self, tars: Source) -> Source:
        """The samples of the split that are in a class, with the description of that reading."""
        tree, found, label = self._tree, self._found, self._args.label
        if tree is None:
            return tars
        kept = tree.chosen if found is None else found.folders
        source = tars
        if len(kept) < len(tree.counts):
            source = Selected(tars, np.flatnonzero((self._places(kept) >= 0) | (self._owners < 0)))
        if found is None:
            return source
        for note in tree.outside(found):
            _log.warning("feedline: left out of %r %s", tree.place, note)
            described(source, note)
        earlier = {None: "label=False", BY_FOLDER: f"label={BY_PARENT!r}"}.get(label, "")
        described(source, labels=found.origin, earlier=earlier)
        if tree.training is None or self._args.classes is not None:
            return source
        return numbered_like_training(source, tree.place, self._training)

    def _folder_labels(self, tree: Tree) -> FolderLabels | None:
        if self._args.label is None:
            for name in side_files.around(tree):
                if basename(name) in side_files.METADATA:
                    raise side_files.unread_labels(tree, name)
        found = tree.labels(self._args, self._is_class)
        if found is None and self._args.mask is None and not self._indexes[0]["masks_beside"]:
            side_files.refuse_label_files(tree, side_files.is_named_for_labels)
        return found

    def _is_class(self, name: str) -> bool:
        if self._args.classes is not None:
            return name in self._args.classes
        with suppress(LargeTraining):
            return not splits.is_split(name) and name in looked_up(self._training)[1]
        return False

    def _training(self) -> Training:
        """The training classes, from inside the same tars or else from those beside them."""
        if self._tree is None or (tree := self._tree.training) is None:
            return self._training_beside()
        place = repr(tree.level)
        found = tree.labels(self._args, lambda name: False)
        return place, found.labels.classes if found else ()

    def _build_tree(self) -> Tree:
        counts: Counter[str] = Counter()
        for folders, index in zip(self._folders, self._indexes, strict=True):
            sizes = np.bincount(index["owners"][index["owners"] >= 0], minlength=len(folders))
            for folder, size in zip(folders, sizes.tolist(), strict=True):
                counts[folder] += size
        beside = [name for index in self._indexes for name in index["side_files"]]
        place = urls.public(self._files[0].path)
        return Tree(place, counts, beside, self._first_image, packed=True)

    @cached_property
    def _folders(self) -> list[list[str]]:
        """Each shard's folders, without a top folder that only repeats the shard's number."""
        folders = [list(index["folders"]) for index in self._indexes]
        stems = [base_name(file.path).partition(".")[0] for file in self._files]
        parts = [[folder.partition("/") for folder in own] for own in folders]
        repeated = all(
            top == stem for own, stem in zip(parts, stems, strict=True) for top, _, _ in own
        )
        if self._args.label is None and repeated and _are_shard_numbers(stems):
            return [[rest for _, _, rest in own] for own in parts]
        return folders

    @cached_property
    def _owners(self) -> np.ndarray:
        return np.concatenate([index["owners"] for index in self._indexes])

    def _places(self, folders: list[str]) -> np.ndarray:
        """For each sample, the place of its folder among these, or -1."""
        numbers = {folder: number for number, folder in enumerate(folders)}
        return np.concatenate(
            [
                np.array([*(numbers.get(folder, -1) for folder in own), -1], np.int32)[
                    index["owners"]
                ]
                for own, index in zip(self._folders, self._indexes, strict=True)
            ]
        )

    def _first_image(self, folder: str) -> str:
        own, index = next(
            p for p in zip(self._folders, self._indexes, strict=True) if folder in p[0]
        )
        names = image_names(index["names"].tobytes())
        return min(names.take(np.flatnonzero(index["owners"] == own.index(folder))))


def _are_shard_numbers(stems: list[str]) -> bool:
    """Whether these names differ only in numbers that lie close together, as WordNet ids do not."""
    matches = [re.fullmatch(r"(.*?)(\d+)", stem) for stem in stems]
    numbers = [int(match[2]) for match in matches if match]
    if len(numbers) < max(len(stems), 2) or len({match[1] for match in matches if match}) > 1:
        return False
    return max(numbers) - min(numbers) < 10 * len(numbers)
