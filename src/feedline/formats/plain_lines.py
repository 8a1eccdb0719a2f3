"""Divides many lines of a table into cells at once, if they are too plain to need any care.

`lists` reads all other lines one by one, and would give the same cells for these.
"""

import re
from collections.abc import Callable, Sequence

from feedline.formats.names import IMAGE_SUFFIXES

# Given whole lines, it returns their columns, or None unless every line is plain.
Divide = Callable[[str], list[list[str]] | None]

# The ASCII letters are listed beside \w, since they are then found twice as quickly.
_WORD = r"0-9A-Za-z_\-\w"
_NAME = rf"(?:[/{_WORD}]*+\.)++(?ai:{'|'.join(suffix[1:] for suffix in IMAGE_SUFFIXES)})"
_LIST_CELLS = _NAME, _NAME, f"[{_WORD}]++"  # an image, a mask and a label


def of_list(used: Sequence[int]) -> Divide:
    """For a list that has these of an image, a mask and a label, with one mark between them."""
    line = "[ \t,]".join(_LIST_CELLS[i] for i in used)
    lines = re.compile(f"(?:{line}\n)++")

    def divide(text: str) -> list[list[str]] | None:
        if not lines.fullmatch(text):
            return None
        cells = text.replace(",", " ").split()
        return [cells[i :: len(used)] for i in range(len(used))]

    return divide


def of_table(separator: str, width: int) -> Divide:
    """For full rows that start with neither a space nor a comment's #.

    A whole cell may be in quotes that it has no need of, as R writes all text.
    """
    mark = re.escape(separator)
    bare = f'[^{mark}"\n]*+'
    cell = f'(?:"{bare}"|{bare})'
    lines = re.compile(rf'(?:(?!"?+[{mark}#\s"]){cell}(?:{mark}{cell}){{{width - 1}}}\n)++')

    def divide(text: str) -> list[list[str]] | None:
        if not lines.fullmatch(text):
            return None
        text = text[:-1].replace('"', "").replace("\n", separator)
        cells = list(map(str.strip, text.split(separator)))
        return [cells[i::width] for i in range(width)]

    return divide
