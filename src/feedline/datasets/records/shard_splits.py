"""Which of some shards belong to a split, by the names of their folders or by their own."""

import re
from collections.abc import Sequence
from itertools import takewhile

from feedline.datasets.files import splits
from feedline.errors import DataError, abbreviate
from feedline.storage import urls
from feedline.storage.stat import Stat

PART = r"[-_.](\d+)[-_]of[-_](\d+)"


def shown(path: str) -> str:
    """The path without credentials, and without any further links of a chain of URLs."""
    path = urls.public(path)
    return path.partition("::")[0] if urls.is_url(path) else path


def base_name(path: str) -> str:
    return shown(path).rpartition("/")[2]


def splits_of(files: Sequence[Stat], by_stem: bool = False) -> list[str]:
    """Each file's split, by its own name.

    Where one name has a split in it, the others' stems stand for splits too. With `by_stem`,
    so do different stems before "-00000-of-00008".
    """
    names = [base_name(file.path) for file in files]
    found = splits.splits_of_files(names)
    stems = [re.split(PART, name) for name in names]
    if by_stem and len({stem[0] for stem in stems if len(stem) > 1}) > max(len(set(found)), 1):
        return [stem[0] for stem in stems]
    if not any(found):
        return found
    return [
        split or re.split(r"[-_]?\d|\.", name)[0] or name
        for split, name in zip(found, names, strict=True)
    ]


def refuse_several(files: Sequence[Stat], place: str, by_stem: bool = False) -> None:
    """Raises if the shards belong to several splits, by their folders or their names."""
    folders = _folders(files)
    for depth in range(max(map(len, folders), default=0)):
        names = sorted({parts[depth] for parts in folders if len(parts) > depth})
        if len(names) > 1 and (found := splits.splits_among(names)):
            raise splits.several_splits(urls.public(place), found)
    found = sorted(set(splits_of(files, by_stem)))
    # Parts of the training split hold no test data, and very many names are those of classes.
    is_training = not by_stem and all(map(splits.is_training, found))
    are_classes = len(found) >= splits.MANY and _few_named(files)
    if len(found) > 1 and not (is_training or are_classes):
        raise splits.several_splits(urls.public(place), found)


def of_split(files: Sequence[Stat], split: str, place: str) -> list[Stat]:
    """The files of the split. There are none if no name says what it is."""
    if split == splits.ALL and split not in splits_of(files, by_stem=True):
        return list(files)
    folders = zip(files, _folders(files), strict=True)
    if chosen := [file for file, parts in folders if splits.folder_of(split, parts)]:
        return chosen
    rows = list(zip(files, splits_of(files), strict=True))
    exact = [file for file in files if re.split(PART, base_name(file.path))[0] == split] or [
        file for file, name in rows if name.lower() == split.lower()
    ]
    if exact:
        return exact
    rows = [(file, name) for file, name in rows if _has_word(name, split)] or [
        (file, name) for file, name in rows if _has_word(base_name(file.path), split)
    ]
    # "train_cats" and "train_dogs" are parts of one split, but "test2014" and "test2015" are not.
    names = sorted({name for _, name in rows})
    if len(names) > 1 and not all(re.match(rf"(?i){re.escape(split)}[_-]", n) for n in names):
        raise splits.several_splits(urls.public(place), names)
    return [file for file, _ in rows] or [file for file in files if is_named_for(file, split)]


def is_named_for(file: Stat, split: str) -> bool:
    """Whether the split is in the shard's name, or is one of the folders nearest to it."""
    *folders, name = shown(file.path).split("/")
    return _has_word(name, split) or splits.folder_of(split, folders[-2:]) is not None


def named_splits(files: Sequence[Stat]) -> list[str]:
    folders = {name for parts in _folders(files) for name in parts if splits.is_split(name)}
    return sorted(folders or set(splits_of(files, by_stem=True)) - {""})


def no_shards(files: Sequence[Stat], split: str, place: str) -> DataError:
    names = [name.removeprefix("split=") for name in named_splits(files)]
    return DataError(
        f"{urls.public(place)} has no shards for split={split!r}; its splits are "
        f"{abbreviate(names)}. To divide one set of shards, use dataset.split()."
    )


def earlier_choice(files: Sequence[Stat], chosen: Sequence[Stat], split: str) -> str:
    """The arguments that choose as version 0.1 did, which took "test2015" for part of "test"."""
    others = set(files).difference(chosen)
    if any(_has_word(base_name(file.path), split) for file in others):
        return f"the pattern '*{split}*' and split={splits.ALL!r}"
    return ""


def _few_named(files: Sequence[Stat]) -> bool:
    found = splits.splits_of_files([base_name(file.path) for file in files])
    return sum(map(bool, found)) * 4 < len(files)


def _folders(files: Sequence[Stat]) -> list[list[str]]:
    """Each file's folders, below those that all the files share."""
    folders = [shown(file.path).split("/")[:-1] for file in files]
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))))
    return [parts[shared:] for parts in folders]


def _has_word(name: str, word: str) -> bool:
    return re.search(rf"(?i)(?<![a-z]){re.escape(word)}(?![a-z])", name) is not None
