"""Tables that name an image in each row, with one box or several. Rows of one image are joined."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from feedline.datasets.arrays import is_in_memory
from feedline.datasets.core.columns import Texts
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.files import splits
from feedline.datasets.objects.annotations import Annotations, annotated, read_once
from feedline.datasets.objects.cells import BOX_KEYS, CellReader
from feedline.datasets.objects.images import named_images
from feedline.datasets.objects.options import BoxFormat, Wanted
from feedline.datasets.objects.recognition import chosen_split
from feedline.datasets.source import Source
from feedline.datasets.tables.open import as_sequence
from feedline.errors import ConfigError, DataError, abbreviate
from feedline.formats import names
from feedline.formats.lists import Hints, is_missing, read_table
from feedline.formats.text import as_text, is_undecoded, not_utf8
from feedline.storage import urls

CELL_COLUMNS = ("objects", *BOX_KEYS, "annotations")

_ARGUMENTS = ("root", "split", "image", "label")
_SIDE_COLUMNS: dict[str, BoxFormat] = {
    "xmin ymin xmax ymax": "xyxy",
    "x1 y1 x2 y2": "xyxy",
    "xtl ytl xbr ybr": "xyxy",
    "left top right bottom": "xyxy",
    "bboxx bboxy bboxwidth bboxheight": "xywh",
    "xcenter ycenter width height": "cxcywh",
    "cx cy w h": "cxcywh",
    "x y w h": "xywh",
    "x y width height": "xywh",
    "xmin ymin width height": "xywh",
}


def open_file(path: str, args: OpenArgs) -> Source:
    args.allow("a table of boxes", *_ARGUMENTS, "encoding", "separator", "header")
    file, name = args.storage.stat(path), urls.public(path)

    def read() -> Annotations:
        with as_text(io.BytesIO(args.storage.read(file)), args.options.get("encoding")) as text:
            given = (
                args.objects.boxes
                if isinstance(args.objects.boxes, list | tuple)
                else [args.objects.boxes]
            )
            named = [c for c in (*given, args.image, args.label) if type(c) in (str, int)]
            table = read_table(text, name, Hints(named, args.separator, args.header))
            return _read(table.columns, table.rows, name, "line", args)

    key = ("table", name, args.split, args.image, args.label, args.separator, args.header)
    images, found = named_images(read_once(read, key, [file], args), path, name, args)
    return annotated(images, found, args.objects, "a table of boxes", name)


def open_in_memory(args: OpenArgs) -> Source | None:
    """Opens a DataFrame or a dict of columns, unless it holds the images themselves."""
    table, name = args.source, "the table"
    if args.fields or not (hasattr(table, "iloc") or type(table) is dict):
        return None
    values = [as_sequence(table[column], f"{name}'s {column!r}") for column in table]
    if len(set(map(len, values))) != 1 or not len(values[0]):
        return None
    firsts = {column: cells[0] for column, cells in zip(table, values, strict=True)}
    if is_in_memory(firsts.get(args.image or "image", "")):
        return None
    args.allow("a table of boxes", *_ARGUMENTS)
    rows = enumerate(zip(*values, strict=True))
    found = _read(list(map(str, table)), rows, name, "row", args)
    images, found = named_images(found, None, name, args)
    return annotated(images, found, args.objects, "a table of boxes", name)


class _Roles:
    """The number of the column that plays each role, or None."""

    def __init__(self, columns: list[str], name: str, args: OpenArgs) -> None:
        self._columns, self._name = columns, name
        self._plain = {names.plain(column): i for i, column in enumerate(columns)}
        self.boxes, self.box_format = self._box_columns(args.objects)
        if (image := self._chosen(args.image, names.IMAGE_COLUMNS)) is None:
            raise self._unclear("names the images", "image=")
        self.image = image
        self.label = self._chosen(args.label, (*names.LABEL_COLUMNS, "name"), self.image)
        self.split = self._chosen(None, names.SPLIT_COLUMNS)
        if args.split is not None and self.split is None:
            raise DataError(f"{name} has no column named 'split' for split= to choose by.")
        sizes = [self._free(f"image{side}", side) for side in ("height", "width")]
        self.size = [column for column in sizes if column is not None and None not in sizes]
        self.iscrowd = self._free("iscrowd", "isgroupof", "difficult")
        taken = {*self.boxes, *self.size, self.image, self.split, self.iscrowd}
        others = [
            column
            for i, column in enumerate(columns)
            if i not in taken and not names.likeliest([column], (*names.OTHER_COLUMNS, "id|area"))
        ]
        if args.label is None and self.label is None and others and len(self.boxes) == 4:
            if len(others) > 1:
                raise self._unclear("has the classes", "label=, or pass label=False")
            self.label = columns.index(others[0])

    def _box_columns(self, wanted: Wanted) -> tuple[list[int], BoxFormat | None]:
        given = wanted.boxes
        if isinstance(given, str):
            return [self._number(given)], None
        if not isinstance(given, bool | None):
            if not isinstance(given, Sequence) or len(given) != 4:
                raise ConfigError("For a table, boxes= is True, one column, or four columns.")
            known = _SIDE_COLUMNS.get(" ".join(map(names.plain, given)))
            return list(map(self._number, given)), known
        for sides, box_format in _SIDE_COLUMNS.items():
            if all(side in self._plain for side in sides.split()):
                if wanted.box_format not in (None, box_format, "cxcywh"):
                    raise ConfigError(f"The columns {sides} are {box_format}. Omit box_format=.")
                return [self._plain[side] for side in sides.split()], box_format
        if (column := next(filter(self._plain.__contains__, CELL_COLUMNS), None)) is None:
            raise self._unclear("holds the boxes", "boxes=, which takes one column or four")
        return [self._plain[column]], "xyxy" if column == "boxes" else None

    def _chosen(self, given: object, usual: tuple[str, ...], *taken: int) -> int | None:
        if given is not None:
            return None if given is False else self._number(given)
        free = [c for i, c in enumerate(self._columns) if i not in (*self.boxes, *taken)]
        return next(map(self._columns.index, names.likeliest(free, usual)), None)

    def _free(self, *usual: str) -> int | None:
        numbers = (self._plain[name] for name in usual if name in self._plain)
        return next((number for number in numbers if number not in self.boxes), None)

    def _number(self, column: object) -> int:
        if type(column) is int and 0 <= column < len(self._columns):
            return column
        if names.plain(column) not in self._plain:
            raise DataError(
                f"{self._name} has no column {column!r:.60}. "
                f"Its columns are {abbreviate(self._columns)}."
            )
        return self._plain[names.plain(column)]

    def _unclear(self, role: str, argument: str) -> DataError:
        return DataError(
            f"{self._name}: it is not clear which column {role}. "
            f"Its columns are {abbreviate(self._columns)}. Name it with {argument}."
        )


def _read(
    columns: list[str],
    rows: Iterable[tuple[int, Sequence[Any]]],
    name: str,
    unit: str,
    args: OpenArgs,
) -> Annotations:
    roles = _Roles(columns, name, args)
    place = partial("{}, {} {}".format, name, unit)
    reader = CellReader(args.objects, place, ())
    images: dict[str, int] = {}
    chosen = None
    if roles.split is not None and args.split not in (None, splits.ALL):
        column, rows = roles.split, list(rows)
        offered = dict.fromkeys(str(cells[column]).strip().lower() for _, cells in rows)
        chosen = chosen_split(str(args.split).lower(), list(offered), name)
    for number, cells in rows:
        label = None if roles.label is None else cells[roles.label]
        if isinstance(label, str) and is_undecoded(label):
            raise not_utf8(place(number), label)
        split = "" if roles.split is None else str(cells[roles.split]).strip().lower()
        if chosen not in (None, split):
            reader.note_label(label)  # so that all splits are numbered alike
            continue
        image = images.setdefault(str(cells[roles.image]).strip(), len(images))
        try:
            if roles.size and not any(_is_gap(cells[i]) for i in roles.size):
                height, width = (round(_number(cells[i])) for i in roles.size)
                reader.builder.sizes[image] = height, width
            cell = _cell(cells, roles)
        except (ValueError, TypeError, OverflowError) as error:
            reader.builder.fail(image, number, error)
        else:
            is_blank = roles.label is not None and label is None
            reader.add(image, number, cell, "" if is_blank else label)
    if not images:
        raise DataError(f"{name} has no rows. List a box on each line.")
    found = reader.finish(len(images), name, roles.box_format)
    return replace(found, names=Texts.of(images))


def _cell(cells: Sequence[Any], roles: _Roles) -> object:
    """A row's objects. One whose box is left blank stands for an image without any."""
    values = [cells[i] for i in roles.boxes]
    if all(map(_is_gap, values)):
        return None
    if len(values) == 1:
        return values[0]
    crowd = roles.iscrowd is not None and str(cells[roles.iscrowd]).lower() in ("1", "1.0", "true")
    return [{"bbox": list(map(_number, values)), "iscrowd": crowd}]


def _is_gap(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and is_missing(cell.strip()))


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (ValueError, TypeError):
        raise ValueError(f"{cell!r:.40} is not a number") from None
