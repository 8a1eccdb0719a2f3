"""The lines of a text file, and the errors for one that is in another encoding."""

import io
import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO

from feedline.errors import ConfigError, DataError

MAX_LINE = 1 << 17  # characters, which is also the csv module's limit for a cell

Line = tuple[int, str]  # with its number

_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


def as_text(file: BinaryIO, encoding: str | None) -> io.TextIOWrapper:
    """Bytes that are not in the encoding are kept, escaped, since a file name may have them."""
    try:
        return io.TextIOWrapper(
            file, "utf-8-sig" if encoding is None else encoding, "surrogateescape"
        )
    except (LookupError, TypeError, ValueError):
        raise _unknown(encoding) from None


def whole_text(data: bytes, name: str, encoding: str | None) -> str:
    """All of a small file's text. Errors give the line that is not in the encoding."""
    try:
        text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
        if "\0" not in text:
            return text
        line = 1
    except UnicodeDecodeError as error:
        line = 1 + data.count(b"\n", 0, error.start)
    except (LookupError, TypeError, ValueError):
        raise _unknown(encoding) from None
    raise _not_text(f"{name}, line {line}", encoding or "utf-8")


def _unknown(encoding: object) -> ConfigError:
    return ConfigError(f"encoding={encoding!r} is not the name of a text encoding.")


def _not_text(place: str, encoding: str) -> DataError:
    return DataError(
        f"{place}: this is not {encoding.removesuffix('-sig')} text. "
        "Save it as UTF-8, or name its encoding, as in encoding='utf-16'."
    )


class NumberedLines:
    """Iterates over a text's lines, with their numbers. `name` is for errors."""

    def __init__(self, text: io.TextIOWrapper, name: str, longest: int = MAX_LINE) -> None:
        self.number = 0  # of the last line that was given out
        self._name, self._encoding, self._longest = name, text.encoding, longest
        self._unread = iter(partial(text.readline, longest), "")
        self._peeked = deque[str]()
        self._is_broken = False  # whether decoding failed after the lines that were peeked at

    def __iter__(self) -> Iterator[Line]:
        try:
            while line := self._peeked.popleft() if self._peeked else next(self._unread, ""):
                self.number += 1
                if "\0" in line:
                    raise UnicodeError
                if len(line) == self._longest:
                    raise DataError(
                        f"{self._name}, line {self.number}: it is longer than the limit of "
                        f"{self._longest:,} characters. Check that the file is a list, with an "
                        "image on each line."
                    )
                yield self.number, line.lstrip("\ufeff")  # as when two files were joined
            if self._is_broken:
                raise UnicodeError
        except UnicodeError:
            raise _not_text(f"{self._name}, line {max(self.number, 1)}", self._encoding) from None

    def peek(self, count: int) -> str:
        """Up to `count` of the next lines, joined; "" if iterating would change or refuse one."""
        try:
            self._peeked.extend(islice(self._unread, count - len(self._peeked)))
        except UnicodeError:
            self._unread, self._is_broken = iter(()), True
        if self._is_broken or max(map(len, self._peeked), default=0) == self._longest:
            return ""
        text = "".join(self._peeked)
        return "" if "\0" in text or "\ufeff" in text else text

    def skip_peeked(self) -> range:
        """Goes past the lines that `peek` gave, and returns their numbers."""
        first = self.number + 1
        self.number += len(self._peeked)
        self._peeked.clear()
        return range(first, self.number + 1)


def is_undecoded(text: str) -> bool:
    """Whether the text holds bytes of another encoding, which only a file name may."""
    return _ESCAPED_BYTE.search(text) is not None


def not_utf8(place: str, text: str) -> DataError:
    return DataError(
        f"{place}: {text!r:.80} is not UTF-8. "
        "Save the file as UTF-8, or name its encoding, as in encoding='cp1252'."
    )
