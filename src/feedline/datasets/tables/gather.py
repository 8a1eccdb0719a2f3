"""Reads a table's rows into arrays, a block at a time, and finds the files that they name."""

from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, compress
from typing import TypeVar

import numpy as np

from feedline.datasets.core.columns import Cells, TextsBuilder, typed
from feedline.datasets.core.index_cache import Stored
from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.labels.parse import LabelsBuilder
from feedline.datasets.tables.column_roles import Roles
from feedline.datasets.tables.resolve_paths import Guess, Locator
from feedline.errors import DataError, abbreviate
from feedline.formats.table import Block, Table
from feedline.formats.text import is_undecoded, not_utf8

T = TypeVar("T")

_BLOCK_ROWS = 4096
_BLOCKS_AHEAD = 8  # whose files are looked for at once, each on a thread


def label_cells(columns: Sequence[Cells], roles: Roles) -> Cells:
    parts = [columns[i] for i in roles.labels]
    return parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))


def gather(
    table: Table,
    roles: Roles,
    place: Callable[[int], str],
    args: OpenArgs,
    images: Locator,
    text: bool = False,
) -> Stored:
    """Reads the rows into arrays, a block at a time.

    It keeps the fields of a text table, and of any other the numbers of the "rows" that it read.
    """
    locators = {"images": (roles.image, images)}
    for layer, column in roles.others.items():
        locators[f"{layer.name}s"] = column, images.another()
    fields = {name: TextsBuilder() for name in roles.fields if text}
    labels = LabelsBuilder()
    kept: list[Sequence[int]] = []  # the numbers of each block's rows
    rows = cache(lambda: np.fromiter(chain.from_iterable(kept), np.int64))
    splits: set[str] = set()

    def started(whole: Block) -> tuple[Block, Block, list[Guess | None]]:
        block = whole if roles.split is None else _of_split(whole, roles.split, args.split)
        return whole, block, [each.guess(block.columns[i], pool) for i, each in locators.values()]

    with ThreadPoolExecutor(_BLOCKS_AHEAD, "feedline-open") as pool:
        for whole, (numbers, columns), guesses in _ahead(map(started, table.blocks(_BLOCK_ROWS))):
            if roles.split is not None:
                if roles.labels:
                    labels.note(label_cells(whole.columns, roles))
                splits.update(map(str, whole.columns[roles.split]))
            if not numbers:
                continue
            kept.append(numbers if isinstance(numbers, range) else array("q", numbers))
            for (column, locator), guess in zip(locators.values(), guesses, strict=True):
                locator.extend(columns[column], lambda i, numbers=numbers: place(numbers[i]), guess)  # type: ignore[misc]
            if roles.labels:
                labels.extend(label_cells(columns, roles))
            for name, builder in fields.items():
                refuse_undecoded(columns[roles.fields[name]], numbers, place)
                builder.extend(columns[roles.fields[name]])
    if not kept:
        raise DataError(
            f"No row has split={args.split!r}. Choose among {abbreviate(sorted(splits))}."
        )

    stored: Stored = {f"field {name}": typed(cells.finish()) for name, cells in fields.items()}
    stored |= {"stamps": {}, "volatile": False} | ({} if text else {"rows": rows()})
    for role, (_, locator) in locators.items():
        paths = locator.finish()
        stored |= {f"{role} {part}": value for part, value in vars(paths).items()}
        stored["stamps"] |= locator.stamps
        stored["volatile"] |= paths.sizes is not None  # a bucket may change unnoticed
    if roles.labels:
        kind = args.options.get("label_kind")
        read = labels.finish(lambda row: place(int(rows()[row])), kind, args.classes)
        stored |= {f"labels {part}": value for part, value in vars(read).items()}
    return stored


def refuse_undecoded(
    cells: Sequence[object], rows: Sequence[int], place: Callable[[int], str]
) -> None:
    for cell, row in zip(cells, rows, strict=False):
        if isinstance(cell, str) and is_undecoded(cell):
            raise not_utf8(place(row), cell)


def _of_split(block: Block, column: int, split: str | None) -> Block:
    wanted = str(split).lower()
    kept = [str(cell).lower() == wanted for cell in block.columns[column]]
    columns = [list(compress(cells, kept)) for cells in block.columns]
    return Block(list(compress(block.numbers, kept)), columns)


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """The items, each made some time before it is needed. An error still comes in its turn."""
    waiting = deque[T]()
    try:
        for item in items:
            waiting.append(item)
            if len(waiting) > _BLOCKS_AHEAD:
                yield waiting.popleft()
    except DataError:
        yield from waiting
        raise
    yield from waiting
