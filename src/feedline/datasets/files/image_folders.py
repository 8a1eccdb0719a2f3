"""A folder of images: with class folders, with a table of labels, with masks, or with none."""

import logging
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from posixpath import basename, dirname, normpath

import numpy as np

from feedline.datasets.core.listed import repeated, spread
from feedline.datasets.core.open_args import OpenArgs, joined
from feedline.datasets.description import described, description_of
from feedline.datasets.files import side_files, splits
from feedline.datasets.files.folders import (
    class_folders,
    other_splits,
    parent_and_name,
    training_folder,
)
from feedline.datasets.files.listing import is_folder, list_images, subfolders
from feedline.datasets.files.pairs import mask_rows
from feedline.datasets.files.side_fields import with_side_fields
from feedline.datasets.files.side_files import METADATA
from feedline.datasets.files.source import Files, Paths
from feedline.datasets.files.trees import BY_FOLDER, BY_PARENT, FolderLabels, Tree
from feedline.datasets.labels.parse import is_partition
from feedline.datasets.labels.siblings import (
    MOST_TRAINING_BYTES,
    NO_TRAINING,
    LargeTraining,
    Training,
    looked_up,
    numbered_like_training,
)
from feedline.datasets.open import recognise as open_one
from feedline.datasets.schema import MASK, TARGET
from feedline.datasets.source import Source
from feedline.datasets.views.base import Selected
from feedline.datasets.views.relabel import Labelled
from feedline.errors import ConfigError, DataError, abbreviate
from feedline.formats import names
from feedline.formats.members import kind_of
from feedline.storage.blobs import BrokenStream
from feedline.storage.stat import RefusedFile
from feedline.storage.store import Storage
from feedline.storage.urls import public

_TABLE_ARGUMENTS = ("fields", "label_kind", "encoding", "separator", "header", "comments", "check")
_SPLIT_FILES = (".csv", ".tsv", ".jsonl", ".tar")

_log = logging.getLogger("feedline")
_WITHOUT = "pass label=False for no labels, or label='folder' if the folders are classes."
_HEAD_BYTES = 1 << 14
_IMAGE_NAME = re.compile("|".join(map(re.escape, names.IMAGE_SUFFIXES)).encode(), re.IGNORECASE)


def recognise(args: OpenArgs) -> Source | None:
    mask = args.mask  # an ending such as "_mask.png" is ours, and a folder is for `pairs`
    ending = isinstance(mask, str) and names.is_image(mask)
    in_two_folders = mask is not False and (
        args.image is not None or (mask is not None and not ending)
    )
    if (in_two_folders and args.target is None) or not is_folder(args.source, args.storage):
        return None
    roles = ("label", "mask") if args.target is None else ("image", "label", "mask", "target")
    root, split = args.source, args.split
    # Where it can be done, only the split's own folder is listed.
    if split is not None and (name := splits.folder_of(split, subfolders(root, args.storage))):
        root = joined(root, name)
        split = None
    if args.target is not None and not _is_column(args.target, root, args):
        return None
    args.allow("a folder of images", "split", *roles, "exclude", *_TABLE_ARGUMENTS)
    folder = _Folder(root, replace(args, split=split))
    found = folder.open()
    if args.classes is None:
        return numbered_like_training(found, public(folder.here), folder.training)
    return found


def _is_column(target: object, folder: str, args: OpenArgs) -> bool:
    """Whether `target=` names a column of the folder's metadata table."""
    name = TARGET.name if target is True else target
    return any(name in columns_of(table, args) for table in tables_in(folder, args.storage)[:1])


class _Folder:
    """Opens one folder of images, and works out where its labels and masks are."""

    def __init__(self, root: str, args: OpenArgs) -> None:
        self._root, self._args, self._storage = root, args, args.storage
        self._listing = listing = list_images(root, args.storage, args.exclude)
        self._earlier = side_files.with_extra_formats(public(root), listing.extra_formats)
        self._sizes = np.fromiter(listing.counts.values(), np.int64)
        self._numbers = _numbered(list(listing.counts))
        self._tree = Tree(public(root), listing.counts, listing.side_files, self._first_image)
        self._left_out: list[str] = []
        self._other_kinds = Counter(listing.other_kinds)
        self._unused = [f"files that end in {' '.join(args.exclude)}"] if args.exclude else []

    @property
    def here(self) -> str:
        """The folder that the tree has come down to."""
        return joined(self._root, self._tree.level)

    def open(self) -> Source:
        tree, args = self._tree, self._args
        split_column = args.split is not None and not tree.names and bool(self._tables())
        if args.split is not None and not split_column:
            tree.choose_split(args.split)
            self._args = args = replace(args, split=None)
        label = args.label
        from_folders = label is False or (
            isinstance(label, str) and label in (BY_FOLDER, BY_PARENT)
        )
        needs_table = _needs_table(args) or split_column
        tables = self._tables() if needs_table or not from_folders else []
        columns = columns_of(tables[0], args) if tables else []
        beside = [name for name in args.fields or () if self._lies_beside(name, columns)]
        in_table = tuple(name for name in args.fields or () if name not in beside)
        self._args = replace(args, fields=in_table or None)
        if tables:
            found = self._with_tables(tables, columns, from_folders)
        else:
            of_fields = ("fields", "encoding") if beside else ()
            args.allow("a folder of images", "label", "mask", "exclude", "label_kind", *of_fields)
            found = self._without_tables()
        found = with_side_fields(found, beside, self._root, args)
        for name in beside:
            del self._other_kinds[kind_of(name)]
        unused = [*self._unused, *side_files.in_words(self._other_kinds)]
        return described(found, *self._left_out, unused=unused, earlier=self._earlier)

    def _lies_beside(self, field: str, columns: list[str]) -> bool:
        """Whether a field names side files. If it names nothing, any table gives the error."""
        is_column = names.plain(field) in map(names.plain, columns)
        return not columns or (not is_column and kind_of(field) in self._other_kinds)

    def training(self) -> Training:
        """The classes of the training split beside this one, from a look at its top folders."""
        if (folder := training_folder(self.here, self._storage)) is None:
            return self._training_file()
        if tables_in(folder, self._storage) and self._args.label != BY_FOLDER:
            args = replace(self._args, source=folder, split=None, fields=None)
            return public(folder), open_one(args).classes
        found = class_folders(folder, self._storage, self._tree.names, self._args.exclude)
        if self._args.label != BY_FOLDER and found and all(map(is_partition, found)):
            return public(folder), open_one(replace(self._args, source=folder)).classes
        return public(folder), found

    def _training_file(self) -> Training:
        """The classes of a file such as "train.csv" or "train.tar" beside a folder "val"."""
        parent, name = parent_and_name(self.here)
        if not splits.is_split(name) or parent.endswith("://"):
            return NO_TRAINING
        beside = [joined(parent, n + s) for n in splits.training_names(name) for s in _SPLIT_FILES]
        if (path := next(filter(self._storage.exists, beside), None)) is None:
            return NO_TRAINING
        if path.endswith(".tar") and self._storage.stat(path).size > MOST_TRAINING_BYTES:
            raise LargeTraining(public(path))
        # Only the labels are wanted, and this split's arguments are a folder's.
        args = replace(self._args, split=None, label=None, mask=None, fields=None, exclude=())
        args = replace(args, source=path, options={"check": False})
        return public(path), open_one(args).classes

    def _first_image(self, folder: str) -> str:
        return self._listing.paths.names[int(self._sizes[: self._numbers[folder]].sum())]

    def _tables(self) -> list[str]:
        """Hugging Face's tables: among the images, or else beside the split's folder."""
        found = [n for n in side_files.around(self._tree) if basename(n) in METADATA]
        one_each = {dirname(name): name for name in reversed(found)}
        parent, name = parent_and_name(self._root)
        if found or not splits.is_split(name) or parent.endswith("://"):
            return [joined(self._root, name) for name in sorted(one_each.values())]
        return tables_in(parent, self._storage)[:1]

    def _with_tables(self, tables: list[str], columns: list[str], from_folders: bool) -> Source:
        tree, args = self._tree, self._args
        if args.label is not False and args.split is None:
            tree.refuse_splits()
        # Hugging Face's table has a column "file_name". Any other gives way to class folders.
        trusted = len(tree.names) < 2 or any(name.endswith("file_name") for name in columns)
        named = trusted and bool(names.likeliest(columns, names.LABEL_COLUMNS))
        has_labels = not from_folders and (args.label is not None or named)
        has_masks = (
            trusted and args.mask is None and names.likeliest(columns, names.MASK_COLUMNS[:1])
        )
        if not (has_labels or has_masks or args.target or args.fields or args.split):
            self._unused.append(
                f"the columns {abbreviate(columns)} of {basename(public(tables[0]))}, "
                "which label= or fields= can name"
            )
            return self._without_tables()
        earlier = f"label={BY_FOLDER!r}" if any(tree.chosen) else "label=False"
        asked = replace(args, label=args.label if has_labels else False, exclude=())
        found = self._open_tables(tables, self.here, asked)
        if has_labels or len(found.schema.layers) > 1:
            return described(found, earlier=earlier)
        if (labels := self._labels()) is None:
            return found
        start = len(public(joined(self._root, "")))
        numbers = _numbered(labels.folders)
        owners = np.array(
            [numbers.get(dirname(found.key(i)[start:]), -1) for i in range(len(found))]
        )
        if owners.min() < 0:
            raise ConfigError(
                f"{found.key(int(owners.argmin()))} is in no class folder. Pass label=False."
            )
        return described(Labelled(found, spread(labels.labels, owners)), labels=labels.origin)

    def _open_tables(self, tables: list[str], folder: str, args: OpenArgs) -> Source:
        self._other_kinds -= side_files.kinds(public(t) for t in tables if t.startswith(self._root))
        found = _rows_about(folder, tables, args)
        if args.split is None:
            self._refuse_unlisted(found, public(tables[0]), folder, args)
        return found

    def _refuse_unlisted(self, found: Source, table: str, folder: str, args: OpenArgs) -> None:
        """Raises if the table's rows are too few to name all the folder's images."""
        layers, rows = found.schema.layers, range(len(found))
        images = sum(self._tree.counts[name] for name in self._tree.chosen)
        # An image may have several rows, such as one for each of its captions.
        named = set(map(found.key, rows))
        if (listed := len(named)) * len(layers) >= images:
            return
        files = [*named, *(found.layer_key(i, x) for x in layers[1:] for i in rows)]
        named = {normpath(file) for file in files if file}
        paths = self._images(self._tree.chosen)[0]
        others = [file for file in map(paths.shown, range(images)) if normpath(file) not in named]
        without = "" if _needs_table(args) else f" To take them all, {_WITHOUT}"
        raise DataError(
            f"{table} has rows for {listed:,} of the {images:,} images of {public(folder)}, and "
            f"none for {abbreviate(others)}. Add them, or to take only those that it names, open "
            f"that file.{without}"
        )

    def _without_tables(self) -> Source:
        tree, args = self._tree, self._args
        by_folders = self._labels()
        paths, sizes = self._images(by_folders.folders if by_folders else tree.chosen)
        labels = repeated(by_folders.labels, sizes) if by_folders else None
        masks = None
        earlier = []
        if (rows := mask_rows(paths, args)) is not None:
            paths, masks = paths.select(rows[0]), paths.select(rows[1])
            labels = None if labels is None else spread(labels, rows[0])
            earlier.append("mask=False")
        by_top_folders = by_folders and not (tree.wrappers or by_folders.partition)
        if args.label is None and any(tree.chosen) and not by_top_folders:
            earlier.append(f"label={BY_FOLDER!r}")
        found: Source = Files(
            paths, self._storage, labels, None if masks is None else {MASK: masks}
        )
        layout = "class folders" if by_folders else "a folder of images"
        if by_folders:
            self._note_what_is_in_no_class(by_folders)
            found = described(found, labels=by_folders.origin)
        elif args.label is None and args.mask is None and masks is None:
            found = self._from_label_file() or found
        layout = description_of(found).layout or layout
        if tree.wrappers and found.class_count == 0:
            layout += f", in {tree.level!r}"
        if masks is not None:
            layout += ", with masks beside them"
        return described(found, layout=layout, earlier=", ".join(earlier))

    def _labels(self) -> FolderLabels | None:
        args, label = self._args, self._args.label
        if label is False:
            return None
        found = self._tree.labels(args, self._is_class) if isinstance(label, str | None) else None
        if label is not None and not (
            found and (found.partition or label in (BY_FOLDER, BY_PARENT))
        ):
            raise ConfigError(
                f"For a folder, label= is {BY_FOLDER!r}, {BY_PARENT!r} or False (no labels), not "
                f"{label!r:.60}. For labels from a table, open the table and give this folder as "
                "root=."
            )
        return found

    def _is_class(self, name: str) -> bool:
        """Whether a folder that stands alone is a class, as `classes=` or another split shows."""
        if self._args.classes is not None:
            return name in self._args.classes
        if name in looked_up(self.training)[1]:
            return True
        with suppress(RefusedFile):
            others = other_splits(self.here, self._storage)
            return any(name in class_folders(other, self._storage, []) for other in others)
        return False

    def _images(self, folders: list[str]) -> tuple[Paths, np.ndarray]:
        """The images in these folders, which are in the listing's order, and how many each has."""
        if len(folders) == len(self._sizes):
            return self._listing.paths, self._sizes
        kept = np.zeros(len(self._sizes), bool)
        kept[[self._numbers[folder] for folder in folders]] = True
        rows = np.flatnonzero(np.repeat(kept, self._sizes))
        return self._listing.paths.select(rows), self._sizes[kept]

    def _from_label_file(self) -> Source | None:
        """Opens Tiny ImageNet's list of labels, if it is there. Other label files are refused."""
        tree, storage = self._tree, self._storage
        parent, name = parent_and_name(self.here)
        tiny = (side_files.TINY_IMAGENET,) if name == "images" else ()
        for table in tables_in(parent, storage, tiny):
            args = replace(self._args, root=self.here, label=1, mask=False, exclude=())
            found = self._open_tables([table], parent, args)
            earlier = "" if any(tree.chosen) else "label=False"
            return described(found, labels=side_files.TINY_IMAGENET, earlier=earlier)
        side_files.refuse_label_files(
            tree, lambda name: lists_images(joined(self._root, name), storage)
        )
        if self._args.classes is not None and tree.wrappers:
            raise DataError(
                f"classes= lacks {tree.wrappers[-1]!r}, the only folder of images in {tree.place}. "
                "If that is a class, add it. If the images have no labels, pass label=False."
            )
        return None

    def _note_what_is_in_no_class(self, labels: FolderLabels) -> None:
        tree, level = self._tree, self._tree.level
        notes = tree.outside(labels)
        inside = [f[len(level) :] for f in self._listing.empty_folders if f.startswith(level)]
        if empty := [name for name in inside if "/" not in name and name not in tree.names]:
            notes.append(f"folders without images, which are no classes: {abbreviate(empty)}")
        for note in notes:
            _log.warning("feedline: left out of %r %s", tree.place, note)
        self._left_out += notes


def _numbered(folders: list[str]) -> dict[str, int]:
    return {folder: number for number, folder in enumerate(folders)}


def tables_in(folder: str, storage: Storage, among: tuple[str, ...] = METADATA) -> list[str]:
    """The paths of those of these tables that the folder has."""
    try:
        return [path for name in among if storage.exists(path := joined(folder, name))]
    except RefusedFile:  # credentials may reach only the split's own folder
        return []


def lists_images(path: str, storage: Storage) -> bool:
    """Whether the start of a text file names an image."""
    file = storage.stat(path)
    head = storage.blob(file, copied=False).read(0, min(file.size, _HEAD_BYTES))
    return _IMAGE_NAME.search(bytes(head)) is not None


def columns_of(path: str, args: OpenArgs) -> list[str]:
    """The columns of a metadata table."""
    if not public(path).partition("::")[0].endswith(".parquet"):
        from feedline.datasets.tables.open import column_names  # A plain folder does not need it.

        try:
            return column_names(path, args)
        except DataError as error:
            raise _of_table(error, args) from error
    try:
        from feedline.formats import parquet

        file = args.storage.stat(path)
        with parquet.opened(args.storage.blob(file, copied=False), file.size) as table:
            return list(table.schema_arrow.names)
    except (ModuleNotFoundError, BrokenStream) as error:
        raise DataError(
            f"{public(path)} may have the labels of the images beside it, but cannot be read: "
            f"{error}. Install pyarrow or correct the file, or {_WITHOUT}"
        ) from None


def _rows_about(folder: str, paths: list[str], args: OpenArgs) -> Source:
    """Opens the tables' rows that are about this folder."""
    try:
        source = paths if len(paths) > 1 else paths[0]
        found = open_one(replace(args, source=source, numbered_later=True))
    except DataError as error:
        raise _of_table(error, args) from error
    shown, inside = public(paths[0]), public(joined(folder, ""))
    if not shown.startswith(inside):
        rows = [row for row in range(len(found)) if found.key(row).startswith(inside)]
        found = Selected(found, np.array(rows, np.int64))
    return described(found, layout=f"a folder of images with {basename(shown)}")


def _needs_table(args: OpenArgs) -> bool:
    """Whether the table is read for more than labels, so that `label=` cannot turn it off."""
    return bool(args.fields or args.target)


def _of_table(error: DataError, args: OpenArgs) -> DataError:
    without = "" if _needs_table(args) else f" To do without this table, {_WITHOUT}"
    return DataError(f"{error}{without}")
