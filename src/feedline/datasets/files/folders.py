"""Finds the folder of a split, and the classes in the training split beside it."""

from feedline.datasets.core.open_args import joined
from feedline.datasets.files import splits
from feedline.datasets.files.listing import Listing, glance, is_folder, subfolders
from feedline.datasets.files.trees import no_such_split
from feedline.datasets.labels.siblings import NO_TRAINING, Training
from feedline.storage.store import Storage
from feedline.storage.urls import first_link, is_url, public

_LEVELS_UP = 3  # from the classes to the split, as in "val/images/256"
_MOST_WRAPPERS = 8  # which also ends a loop of links
_MOST_SEARCHED = 100  # folders, for an image


def split_folder(root: str, split: str | None, storage: Storage) -> str:
    """The split's folder inside `root`, or `root` itself if no split is asked for."""
    if split is None:
        return root
    folders = subfolders(root, storage)
    if (name := splits.folder_of(split, folders)) is None:
        raise no_such_split(public(root), split, folders)
    return joined(root, name)


def refuse_splits(root: str, listing: Listing, otherwise: str) -> None:
    """Raises if the listing's top folders are splits. `otherwise` ends the message."""
    tops = {folder.partition("/")[0] for folder in listing.counts} - {""}
    if found := splits.splits_among(sorted(tops)):
        raise splits.several_splits(public(root), found, otherwise)


def parent_and_name(path: str) -> tuple[str, str]:
    """A path's folder and its last name. In a chain of URLs, those of the first link."""
    head, chain = first_link(path)
    parent, slash, name = head.rstrip("/").rpartition("/")
    return parent + slash + chain, name


def training_folder(folder: str, storage: Storage) -> str | None:
    """The folder that matches this one in the training split, if this one is in another split."""
    below: list[str] = []
    for _ in range(_LEVELS_UP):
        folder, name = parent_and_name(folder)
        if not name or folder.endswith("://"):  # a bucket has no neighbours
            break
        named = splits.is_split(name) if below else splits.may_be_split(name)
        if named and not splits.is_training(name):
            beside = glance(folder, storage).folders
            if training := splits.training_among(name, beside):
                same = joined(folder, "/".join([training, *below]))
                return same if storage.exists(same) else joined(folder, training)
        below.insert(0, name)
    return None


def training_folder_beside(file: str, storage: Storage) -> str | None:
    """The training split's folder, beside a file such as "val.csv" or "val.tar"."""
    folder, name = parent_and_name(file)
    [split] = splits.splits_of_files([name])
    places = (joined(folder, other) for other in splits.training_names(split))
    return next((place for place in places if is_folder(place, storage)), None)


def training_in(folder: str | None, storage: Storage) -> Training:
    """The classes in a training split's folder, if there is such a folder."""
    return (public(folder), class_folders(folder, storage, [])) if folder else NO_TRAINING


def other_splits(folder: str, storage: Storage) -> list[str]:
    """The folders of the splits beside this one, if it is the training split."""
    parent, name = parent_and_name(folder)
    if not splits.is_training(name) or parent.endswith("://"):
        return []
    beside = glance(parent, storage).folders
    return [joined(parent, other) for other in beside if splits.training_among(other, [name])]


def class_folders(
    folder: str, storage: Storage, known: list[str], exclude: tuple[str, ...] = ()
) -> list[str]:
    """The classes in a folder, without listing their images. `known` are likely ones."""
    for _ in range(_MOST_WRAPPERS):
        found = glance(folder, storage)
        trusted = set(known) if is_url(folder) else set()  # to spare a request for each
        names = [
            name
            for name in found.folders
            if name in trusted or holds_images(joined(folder, name), storage, exclude)
        ]
        if len(names) != 1 or (len(known) > 1 and names[0] in known):
            return names
        folder = joined(folder, names[0])
    return []


def holds_images(folder: str, storage: Storage, exclude: tuple[str, ...] = ()) -> bool:
    """Whether there is an image in or below the folder. Only a few folders are searched."""
    waiting = [folder]
    for _ in range(_MOST_SEARCHED):
        found = glance(folder := waiting.pop(), storage, most_images=0, exclude=exclude)
        waiting += [joined(folder, name) for name in found.folders[:_MOST_SEARCHED]]
        if found.images or not waiting:
            return found.images > 0
    return False
