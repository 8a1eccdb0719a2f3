"""List files, CSV, TSV and JSON Lines tables, DataFrames, and dicts of columns."""

import hashlib
import io
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np

from feedline.datasets import arrays
from feedline.datasets.core.columns import (
    Cells,
    Column,
    collated,
    filled,
    take,
)
from feedline.datasets.core.index_cache import Stored, cached
from feedline.datasets.core.listed import Labels
from feedline.datasets.core.open_args import OpenArgs, absolute
from feedline.datasets.description import Changes, described
from feedline.datasets.files.listing import stamp, unchanged
from feedline.datasets.files.source import Files, Paths, SignedFiles, is_signed
from feedline.datasets.labels.parse import as_classes, labels_of
from feedline.datasets.schema import MASK, TARGET
from feedline.datasets.source import Source
from feedline.datasets.tables.column_roles import Roles, find_roles, is_picture, wanted_columns
from feedline.datasets.tables.gather import gather, label_cells, refuse_undecoded
from feedline.datasets.tables.resolve_paths import Locator
from feedline.errors import ConfigError, DataError, abbreviate
from feedline.formats import json_lines, names
from feedline.formats.json_lines import is_absent
from feedline.formats.lists import Hints, read_table
from feedline.formats.table import Table
from feedline.formats.text import as_text
from feedline.storage import urls

_ARGUMENTS = (
    "root",
    "split",
    "image",
    "label",
    "mask",
    "target",
    "fields",
    "label_kind",
    "check",
    "signed_keys",
)
_EXAMPLE_ROWS = 200
_LONG_LIST = 200 * 10**6  # bytes, which take some ten seconds
_NOT_TABLES = (
    ".xlsx",
    ".xls",
    ".ods",
    ".zip",
    ".gz",
    ".npy",
    ".npz",
    ".mat",
    ".h5",
    ".pkl",
)

_log = logging.getLogger("feedline")


def recognise(args: OpenArgs) -> Source | None:
    source = args.source
    args = replace(args, target=TARGET.name) if args.target is True else args
    if isinstance(source, str):
        return None if names.is_image(urls.public(source)) else _open_file(source, args)
    if hasattr(source, "columns") and hasattr(source, "iloc"):  # pandas
        args.allow("a DataFrame", *_ARGUMENTS)
        if source.index.name is not None and source.index.name not in source.columns:
            source = source.reset_index()
        columns = [source.iloc[:, i] for i in range(source.shape[1])]
        return open_columns("the DataFrame", list(map(str, source.columns)), columns, args)
    if isinstance(source, Mapping):
        args.allow("a dict of columns", *_ARGUMENTS)
        return open_columns("the dict", list(map(str, source)), list(source.values()), args)
    return None


def open_columns(
    name: str,
    columns: list[str],
    given: Sequence[object],
    args: OpenArgs,
    lines: Sequence[int] = (),
) -> Source:
    """A table that is in memory. Its images are file names, or are in memory too.

    `lines` has the number of each row's line, if the table came from a file.
    """
    categories = [getattr(getattr(column, "dtype", None), "categories", None) for column in given]
    values = [
        as_sequence(column, f"{name}'s {c!r}") for c, column in zip(columns, given, strict=True)
    ]
    if len(lengths := {len(column) for column in values}) != 1 or lengths == {0}:
        counts = ", ".join(f"{len(v):,} of {c!r}" for c, v in zip(columns, values, strict=True))
        raise DataError(f"{name} has {counts or 'no columns'}. Give one of each for every sample.")
    roles = find_roles(name, columns, [column[0] for column in values], args)

    understood: Changes = {"labels": _label_words(columns, roles)}
    by_category = len(roles.labels) == 1 and not args.options.get("label_kind")
    if by_category and not args.classes and (classes := as_classes(categories[roles.labels[0]])):
        args = replace(args, classes=classes, options=args.options | {"label_kind": "name"})
        understood["earlier"] = "label_kind='name'"

    def place(row: int) -> str:
        return f"{name}, line {lines[row]}" if lines else f"{name}, row {row}"

    if arrays.is_in_memory(values[roles.image][0]):
        args.allow("images in memory", "image", "label", "mask", "target", "fields", "label_kind")
        labels = None
        if roles.labels:
            cells = label_cells(values, roles)
            labels = labels_of(cells, place, args.options.get("label_kind"), args.classes)
        others = {layer: values[i] for layer, i in roles.others.items()}
        fields = {field: collated(filled(values[i])) for field, i in roles.fields.items()}
        return described(arrays.Memory(values[roles.image], labels, others, fields), **understood)
    lists = [v.tolist() if isinstance(v, np.ndarray) and v.ndim == 1 else v for v in values]
    table = Table(columns, enumerate(zip(*lists, strict=True)))  # type: ignore[arg-type]
    stored = gather(table, roles, place, args, _locator(args.root, args))
    fields = {f: collated(take(filled(values[i]), stored["rows"])) for f, i in roles.fields.items()}
    return described(_files(stored, fields, args), **understood)


def as_sequence(values: Any, what: str) -> Cells:
    """A column as an array or a list, with None for pandas's missing values."""
    if hasattr(values, "isna") and values.ndim == 1:  # pandas has several kinds of missing value
        cells = np.array(values.astype(object))
        cells[np.asarray(values.isna())] = None
        return cells.tolist()
    if hasattr(values, "__array__") and np.ndim(values) > 0:
        return np.asanyarray(values)
    if not isinstance(values, Sequence) or isinstance(values, str | bytes):
        raise ConfigError(f"{what} is {values!r:.60}. Give a list or an array, one for each image.")
    return values


def column_names(path: str, args: OpenArgs) -> list[str]:
    """The names of the columns of a list file or of JSON Lines."""
    name = urls.public(path)
    data = io.BytesIO(args.storage.read(path))
    with as_text(data, args.options.get("encoding")) as text:
        if name.lower().endswith(json_lines.SUFFIXES):
            return list(json_lines.read_json_lines(text, name).columns)
        return read_table(text, name, _hints(args)).columns


def _open_file(path: str, args: OpenArgs) -> Source:
    """Opens a list file. What is read from a local one is cached until it or its folders change."""
    name = urls.public(path)
    remote = urls.is_url(path)
    args.storage.stat(path)
    args.allow("a list or table", *_ARGUMENTS, "encoding", "separator", "header", "comments")
    if name.lower().endswith(_NOT_TABLES):
        raise DataError(
            f"{name} is not a layout that Feedline reads. Unpack it, save it as CSV, "
            "or load it yourself and open the DataFrame or the arrays."
        )
    head, later_links = urls.first_link(path)
    if remote:
        head = head.partition("?")[0]
    root = args.root or head.rpartition("/")[0] + "/" + later_links

    if name.lower().endswith(json_lines.SUFFIXES):
        return _open_json_lines(path, replace(args, root=root))

    def read(file: BinaryIO) -> Stored:
        with as_text(file, args.options.get("encoding")) as text:
            images = _locator(root, args)
            table = read_table(text, name, _hints(args)._replace(is_id=images.is_id))
            head = list(islice(table.rows, _EXAMPLE_ROWS))
            if not head:
                raise DataError(f"{name} has no rows. List an image on each line.")
            # Without a header, only a name with an extension shows which column has the images.
            tried = head if table.columns[0] == "0" else []
            example = next((row for row in tried if any(map(is_picture, row[1]))), head[0])
            try:
                roles = find_roles(name, table.columns, example[1], args)
                table = table._replace(rows=chain(head, table.rows))
                stored = gather(table, roles, lambda n: f"{name}, line {n}", args, images, True)
            except DataError as error:
                if args.header is None and str(error).startswith(f"{name}, line 1:"):
                    raise DataError(
                        f"{error} If that line is a header, pass header=True."
                    ) from None
                raise
        understood = {"labels": _label_words(table.columns, roles)}
        if table.doubts:
            understood["earlier"] = ", ".join(sorted(table.doubts))
        return stored | {"understood": understood}

    def build() -> Stored:
        if os.path.getsize(path) > _LONG_LIST:
            _log.warning("feedline: reading the long list %r, once, to index it", name)
        before = _checksum(path)
        with open(path, "rb") as file:
            stored = read(file)
        volatile = stored["volatile"] or _checksum(path) != before
        return {**stored, "checksum": before, "volatile": volatile}

    def refreshed(stored: Stored) -> Stored | None:
        folders = all(unchanged(then, stamp(folder)) for folder, then in stored["stamps"].items())
        return stored if folders and stored["checksum"] == _checksum(path) else None

    try:
        if remote:
            stored = read(io.BytesIO(args.storage.read(path)))
        elif not os.path.isfile(path):
            raise DataError(f"{name} is not a plain file. Save the list to one first.")
        else:
            arguments = [args.classes, args.split, args.image, args.label, args.mask]
            arguments += [args.target, args.separator, args.header]
            key = (
                "text table",
                path,
                urls.public(root),
                *arguments,
                args.fields,
                args.options,
            )
            stored = build() if urls.is_url(root) else cached(args.cache, key, build, refreshed)
    except OSError as error:
        if isinstance(error, DataError):
            raise
        raise DataError(f"{name} cannot be read: {error.strerror}. Check the path.") from error
    found = _files(stored, {f: stored[f"field {f}"] for f in args.fields or ()}, args)
    return described(found, layout="a list file", **stored["understood"])


def _open_json_lines(path: str, args: OpenArgs) -> Source:
    args.allow("JSON Lines", *_ARGUMENTS, "encoding")
    name = urls.public(path)
    data = io.BytesIO(args.storage.read(path))
    with as_text(data, args.options.get("encoding")) as text:
        columns, lines = json_lines.read_json_lines(text, name)
    for field in args.fields or ():
        # A field finds its column whatever their case and separators are.
        alike = [column for column in columns if names.plain(column) == names.plain(field)]
        for column in [field] if field in columns else alike:
            refuse_undecoded(columns[column], lines, lambda line: f"{name}, line {line}")
            if names.is_caption(column):
                _refuse_missing_captions(column, columns, lines, name)
    found = open_columns(name, list(columns), list(columns.values()), args, lines)
    return described(found, layout="JSON Lines")


def _refuse_missing_captions(
    field: str, columns: Mapping[str, list[object]], lines: list[int], name: str
) -> None:
    """An empty caption is meant, but one that is absent would become empty unnoticed."""
    if missing := [row for row, cell in enumerate(columns[field]) if is_absent(cell)]:
        row = missing[0]
        files = [column[row] for column in columns.values() if is_picture(column[row])]
        raise DataError(
            f"{name}, line {lines[row]}: {files[0] if files else 'the image'} has no {field!r} "
            f'({len(missing):,} of {len(lines):,} rows have none). Add it, or write "" for an '
            "empty one."
        )


def _checksum(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hints(args: OpenArgs) -> Hints:
    comments = bool(args.options.get("comments"))
    return Hints(wanted_columns(args), args.separator, args.header, comments)


def _locator(root: str | None, args: OpenArgs) -> Locator:
    check = args.options.get("check", True)
    return Locator(root or absolute("."), root is not None, args.storage, check)


def _label_words(columns: list[str], roles: Roles) -> str:
    chosen = [columns[i] for i in roles.labels]
    noun = "columns" if len(chosen) > 1 else "column"
    return f"the {noun} {abbreviate(chosen)}" if chosen else ""


def _files(stored: Stored, fields: Mapping[str, Column], args: OpenArgs) -> Files:
    """The source for what `gather` stored."""

    def fields_of(role: str) -> Stored:
        return {k.partition(" ")[2]: v for k, v in stored.items() if k.startswith(f"{role} ")}

    images = Paths(**fields_of("images"))
    others = {
        layer: Paths(**found) for layer in (MASK, TARGET) if (found := fields_of(f"{layer.name}s"))
    }
    labels = Labels(**found) if (found := fields_of("labels")) else None
    signed = any(map(is_signed, (images, *others.values())))
    kind = SignedFiles if signed and not args.options.get("signed_keys") else Files
    return kind(images, args.storage, labels, others, fields)
