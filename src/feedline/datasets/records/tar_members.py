"""All the members of one tar, as columns: an object for each would cost more than reading it."""

from array import array
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from feedline.datasets.records.shard_threads import until_abandoned
from feedline.formats import tar

MOST_LABEL_BYTES = 1 << 24

# Python reads this many members sooner than the kernel for them would compile.
_FEW_MEMBERS = 20_000
_WIDTH = len(tar.COLUMNS)


def once_worthwhile(run_at: tar.RunAt) -> tar.RunAt:
    """Gives no runs until this process has met many members, so a small set compiles nothing."""
    return lambda offset: run_at(offset) if Members.read_singly > _FEW_MEMBERS else None


class Members:
    """`table` has the `tar.COLUMNS`, in which a name is the numbers of a key and an ending.

    An ending starts at the name's own first dot, and stands once in `endings`. A key stands once
    in `keys` for each stretch of members that have it.
    `is_label` says, of an ending, whether such a member's content is to be kept.
    """

    read_singly = 0  # by this process, in all tars

    def __init__(
        self, read: tar.ReadAt, run_at: tar.RunAt | None, is_label: Callable[[str], bool]
    ) -> None:
        self.keys: list[str] = []
        self.links: dict[int, str] = {}
        self.faults: dict[int, list[tar.Fault]] = {}  # by the number of the member that follows
        self._contents: dict[int, bytes] = {}  # of the labels that have no value
        self._endings: dict[str, int] = {}
        self._numbers = array("q")
        self._read, self._is_label = read, cache(is_label)
        for found in until_abandoned(tar.members(read, run_at)):
            if isinstance(found, tar.Member):
                self._add(found)
            elif isinstance(found, tar.Run):
                self._add_run(found)
            else:
                self.faults.setdefault(len(self), []).append(found)
        self.endings = list(self._endings)
        self.table = np.frombuffer(self._numbers, np.int64).reshape(-1, _WIDTH)

    def __len__(self) -> int:
        return len(self._numbers) // _WIDTH

    def __getitem__(self, number: int) -> tar.Member:
        offset, size, check, key, ending, _ = self._numbers[_WIDTH * number : _WIDTH * (number + 1)]
        name = self.keys[key] + self.endings[ending]
        return tar.Member(name, offset, size, check, self.links.get(number))

    def key(self, number: int) -> str:
        return self.keys[self._numbers[_WIDTH * number + tar.KEY]]

    def ending(self, number: int) -> str:
        return self.endings[self._numbers[_WIDTH * number + tar.ENDING]]

    def content(self, number: int) -> bytes | None:
        """A label's data, though perhaps without a last newline; None if it is too large."""
        value = self._numbers[_WIDTH * number + tar.VALUE]
        return self._contents.get(number) if value < 0 else b"%d" % value

    def numbers_at(self, offsets: np.ndarray) -> np.ndarray:
        """The numbers of the members at these offsets."""
        return self.table[:, tar.OFFSET].searchsorted(offsets)

    def followed(self, member: tar.Member) -> tar.Member:
        """The member that a link stands for; the link itself, if that is not in the tar."""
        number = None if member.link is None else self._by_name.get(member.link)
        return member if number is None else self[number]

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {self.key(number) + self.ending(number): number for number in range(len(self))}

    def _add(self, member: tar.Member) -> None:
        Members.read_singly += 1
        folder, slash, base = member.name.rpartition("/")
        stem, dot, extension = base.partition(".")
        if member.link is not None:
            self.links[len(self)] = member.link
        if self._is_label(dot + extension):
            self._keep_content(len(self), member.offset, member.size)
        key, ending = self._key_number(folder + slash + stem), self._ending_number(dot + extension)
        self._numbers.extend((*member[1:4], key, ending, -1))

    def _add_run(self, run: tar.Run) -> None:
        table, first = run.table, len(self)
        is_label = np.array(list(map(self._is_label, run.endings)))[table[:, tar.ENDING]]
        rows = np.flatnonzero(is_label & (table[:, tar.VALUE] < 0))
        offsets, sizes = table[rows, tar.OFFSET].tolist(), table[rows, tar.SIZE].tolist()
        labels = zip((first + rows).tolist(), offsets, sizes, run.data[rows].tolist(), strict=True)
        for number, offset, size, data in labels:
            if size <= tar.SHORT_DATA:
                self._contents[number] = data[:size]
            else:
                self._keep_content(number, offset, size)
        table[:, tar.KEY] += self._key_number(run.keys[0])
        self.keys += run.keys[1:]
        endings = np.array(list(map(self._ending_number, run.endings)))
        table[:, tar.ENDING] = endings[table[:, tar.ENDING]]
        self._numbers.frombytes(table.tobytes())

    def _key_number(self, key: str) -> int:
        if self.keys[-1:] != [key]:
            self.keys.append(key)
        return len(self.keys) - 1

    def _ending_number(self, ending: str) -> int:
        return self._endings.setdefault(ending, len(self._endings))

    def _keep_content(self, number: int, offset: int, size: int) -> None:
        if size <= MOST_LABEL_BYTES:
            self._contents[number] = bytes(self._read(offset + tar.HEADER, size))
