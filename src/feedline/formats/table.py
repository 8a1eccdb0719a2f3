"""A table whose rows are read as they are needed, one by one or in blocks."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from feedline.formats.plain_lines import Divide
from feedline.formats.text import NumberedLines

Row = tuple[int, list[str]]  # with the number of its first line


class Block(NamedTuple):
    """Some rows, as columns."""

    numbers: Sequence[int]  # of their first lines
    columns: Sequence[Sequence[str]]


class Table(NamedTuple):
    """The names of the columns, and the rows that have not been read yet."""

    columns: list[str]
    rows: Iterator[Row]  # each as wide as `columns`
    # Some rows that were kept might be a header or comments. These arguments would leave them out.
    # The collection is complete once the rows have been read.
    doubts: Collection[str] = ()
    # The lines that `rows` draws on, and a quicker way to divide those that are plain.
    plain: tuple[NumberedLines, Divide] | None = None

    def blocks(self, size: int) -> Iterator[Block]:
        """The rows, `size` at a time."""
        while rows := list(islice(self.rows, size)):
            numbers = [number for number, _ in rows]
            yield Block(numbers, list(zip(*[cells for _, cells in rows], strict=True)))
            if self.plain is not None:
                lines, divide = self.plain
                # `rows` may have read ahead, and must then give those lines itself.
                if lines.number == numbers[-1]:
                    while columns := divide(lines.peek(size)):
                        yield Block(lines.skip_peeked(), columns)
