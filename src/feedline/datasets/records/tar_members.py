"""All the members of one tar, as columns: an object for each would cost more than reading it."""

from array import array
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import compress

import numpy as np

from feedline.datasets.records.shard_threads import until_abandoned
from feedline.formats import tar

MOST_LABEL_BYTES = 1 << 24

# Python reads this many members sooner than the kernel for them would compile.
_FEW_MEMBERS = 20_000


def once_worthwhile(run_at: tar.RunAt) -> tar.RunAt:
    """Gives no runs until this process has met many members, so a small set compiles nothing."""
    return lambda offset: run_at(offset) if Members.read_singly > _FEW_MEMBERS else None


class Members:
    """Member `i` is named `keys[i] + endings[i]`, and its ending starts at its own first dot.

    `is_label` says, of an ending, whether such a member's content is to be kept.
    """

    read_singly = 0  # by this process, in all tars

    def __init__(
        self, read: tar.ReadAt, run_at: tar.RunAt | None, is_label: Callable[[str], bool]
    ) -> None:
        self.keys: list[str] = []
        self.endings: list[str] = []
        self.links: dict[int, str] = {}
        self.faults: dict[int, list[tar.Fault]] = {}  # by the number of the member that follows
        self.contents: dict[int, bytes] = {}  # of the labels, by their offsets
        self._numbers = array("q")
        self._read, self._is_label = read, cache(is_label)
        for found in until_abandoned(tar.members(read, run_at)):
            if isinstance(found, tar.Member):
                self._add(found)
            elif isinstance(found, tar.Run):
                self._add_run(found)
            else:
                self.faults.setdefault(len(self), []).append(found)
        # Each member's offset, size and check.
        self.table = np.frombuffer(self._numbers, np.int64).reshape(-1, 3)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, number: int) -> tar.Member:
        name = self.keys[number] + self.endings[number]
        offset, size, check = self._numbers[3 * number : 3 * number + 3]
        return tar.Member(name, offset, size, check, self.links.get(number))

    def numbers_at(self, offsets: np.ndarray) -> np.ndarray:
        """The numbers of the members at these offsets."""
        return self.table[:, 0].searchsorted(offsets)

    def followed(self, member: tar.Member) -> tar.Member:
        """The member that a link stands for; the link itself, if that is not in the tar."""
        number = None if member.link is None else self._by_name.get(member.link)
        return member if number is None else self[number]

    @cached_property
    def _by_name(self) -> dict[str, int]:
        names: Iterator[str] = map(str.__add__, self.keys, self.endings)
        return {name: number for number, name in enumerate(names)}

    def _add(self, member: tar.Member) -> None:
        Members.read_singly += 1
        folder, slash, base = member.name.rpartition("/")
        stem, dot, extension = base.partition(".")
        if member.link is not None:
            self.links[len(self)] = member.link
        self.keys.append(folder + slash + stem)
        self.endings.append(dot + extension)
        self._numbers.extend(member[1:4])
        if self._is_label(dot + extension):
            self._keep_content(member.offset, member.size)

    def _add_run(self, run: tar.Run) -> None:
        self.keys += run.keys
        self.endings += run.endings
        self._numbers.frombytes(run.table.tobytes())
        wanted = set(filter(self._is_label, set(run.endings)))
        labels = list(compress(range(len(run.keys)), map(wanted.__contains__, run.endings)))
        offsets, sizes, _ = run.table[labels].T.tolist()
        for offset, size, data in zip(offsets, sizes, run.data[labels].tolist(), strict=True):
            if size <= tar.SHORT_DATA:
                self.contents[offset] = data[:size]
            else:
                self._keep_content(offset, size)

    def _keep_content(self, offset: int, size: int) -> None:
        if size <= MOST_LABEL_BYTES:
            self.contents[offset] = bytes(self._read(offset + tar.HEADER, size))
