"""Which of a table's columns are the image, the mask, the target, the label and the split."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from feedline.datasets.arrays import is_in_memory
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.schema import MASK, TARGET, Layer
from feedline.errors import ConfigError, DataError, abbreviate
from feedline.formats import names

_MASK_WORDS = r"(?i)(?<![a-z])(masks?|annotations?|labels?|gtFine|gtCoarse|SegmentationClass)[/.]"


class Roles(NamedTuple):
    """The number of the column that plays each role."""

    image: int
    others: dict[Layer, int]  # those of the mask and the target, where there are such
    labels: list[int]  # none, one, or the parts of a vector
    split: int | None
    fields: dict[str, int]


def wanted_columns(args: OpenArgs) -> list[str | int]:
    """The names and numbers of the columns that the arguments ask for."""
    labels = args.label if isinstance(args.label, list | tuple) else [args.label]
    given = [args.image, args.mask, args.target, *labels, *(args.fields or ())]
    if not all(isinstance(column, Hashable) for column in given):
        raise ConfigError(
            "For a table, image=, label=, mask= and target= are names or numbers of columns."
        )
    return [column for column in given if column is not None and column is not False]


def find_roles(table: str, columns: list[str], example: Sequence[object], args: OpenArgs) -> Roles:
    """Takes the columns that the arguments name, and infers the others.

    `example` is the first row, and `table` names the table in errors.
    """
    found = f"Its columns are {abbreviate(columns)}."

    def number(column: object) -> int:
        if type(column) is int and 0 <= column < len(columns):
            return column
        fitting = [i for i, name in enumerate(columns) if name == column] or [
            i for i, name in enumerate(columns) if names.plain(name) == names.plain(column)
        ]
        if len(fitting) != 1 or not isinstance(column, str):
            count = "more than one" if len(fitting) > 1 else "no"
            raise DataError(f"{table} has {count} column {column!r:.80}. {found}")
        return fitting[0]

    def take(patterns: tuple[str, ...], among: list[int], argument: str) -> int | None:
        fitting = names.likeliest([columns[i] for i in among], patterns)
        if len(fitting) > 1:
            raise unclear(argument)
        return claim(number(fitting[0])) if fitting else None

    def claim(column: int) -> int:
        free.remove(column)
        return column

    def unclear(argument: str) -> DataError:
        none = f", or pass {argument}=False for none" if argument in ("label", "mask") else ""
        return DataError(
            f"{table}: it is not clear which column is the {argument}. {found} "
            f"Name it with {argument}={none}."
        )

    def pictures() -> list[int]:
        return [i for i in free if is_picture(example[i])]

    headless = columns[0] == "0"
    fields = {name: number(name) for name in args.fields or ()}
    claimed = {number(column) for column in wanted_columns(args) if column not in fields}
    free = [i for i in range(len(columns)) if i not in claimed]

    image = None if args.image is None else number(args.image)
    if image is None:
        among = [i for i in pictures() if not names.likeliest([columns[i]], names.MASK_COLUMNS)]
        if headless:
            among = among[:1]
        among = among or pictures()
        image = (
            claim(among[0])
            if len(among) == 1
            else take(names.IMAGE_COLUMNS, among or free, "image")
        )
        if image is None and headless and 0 in free:
            image = claim(0)
        if image is None:
            raise unclear("image")

    free = [i for i in free if i not in fields.values()]
    mask = None if args.mask is None or args.mask is False else number(args.mask)
    if args.mask is None and pictures():
        mask = take(names.MASK_COLUMNS, pictures(), "mask")
        if mask is None and args.target is None and (len(columns) == 2 or headless):
            if len(pictures()) > 1:
                raise unclear("mask")
            mask = claim(pictures()[0])
        if mask is not None and args.image is None and _are_swapped(example[image], example[mask]):
            raise DataError(
                f"{table} seems to list each mask before its image. Say which is which by the "
                "columns' names or numbers, as in image=1, mask=0."
            )
    free = [i for i in free if i not in pictures()]

    unclaimed = [*free, *fields.values()]
    splits = names.likeliest([columns[i] for i in unclaimed], names.SPLIT_COLUMNS)
    if args.split is not None and not splits:
        raise DataError(f"{table} has no column named 'split' for split= to choose by. {found}")
    split = None if args.split is None else number(splits[0])

    if args.label is not None:
        given = args.label if isinstance(args.label, list | tuple) else [args.label]
        labels = [number(column) for column in given if column is not False]
    elif (label := take(names.LABEL_COLUMNS, free, "label")) is not None:
        labels = [label]
    else:
        never = (*names.OTHER_COLUMNS, *names.SPLIT_COLUMNS, *names.IMAGE_COLUMNS[:2], "id")
        labels = [i for i in free if not names.likeliest([columns[i]], never)]
        if args.target is not None or (
            mask is not None and (not headless or args.mask is not None)
        ):
            labels = []
        elif len(labels) > (mask is None):
            raise unclear("label")
    others = {MASK: mask, TARGET: None if args.target is None else number(args.target)}
    return Roles(
        image, {layer: i for layer, i in others.items() if i is not None}, labels, split, fields
    )


def _are_swapped(image: object, mask: object) -> bool:
    """Whether only the path taken for the image looks like that of a mask."""

    def looks_like_mask(cell: object) -> bool:
        return isinstance(cell, str) and re.search(_MASK_WORDS, cell) is not None

    return looks_like_mask(image) and not looks_like_mask(mask)


def is_picture(cell: object) -> bool:
    """Whether the cell names or holds an image."""
    if is_in_memory(cell):
        return True
    return names.is_image(str(cell).strip().partition("?")[0]) or names.is_image(str(cell))
