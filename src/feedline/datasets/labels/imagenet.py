"""ImageNet's three label spaces.

Caffe's is the rank among the sorted WordNet ids, and TF-Slim's is that plus one. ShuffleNet's is
the devkit's id less one, which follows no rule and so comes from the user's file.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from feedline.datasets.core.open_args import FilePath, absolute
from feedline.errors import ConfigError, DataError, abbreviate
from feedline.storage.store import Storage
from feedline.storage.urls import public

Space = Literal["caffe", "slim", "shufflenet"]
# All 1,000 WordNet ids, perhaps with their ShuffleNet numbers, or a file that lists them.
Table = FilePath | Mapping[str, int] | list[str] | tuple[str, ...]

SPACES = ("caffe", "slim", "shufflenet")
COUNT = 1000

_SYNSET = re.compile(r"n\d{8}(?!\d)")
_NUMBERED_LINE = re.compile(r"""\s*"?(n\d{8})"?[\s,;:]+"?(\d+)\b""")


def label_map(
    classes: Sequence[str], to: str, origin: str | None, table: Table | None
) -> tuple[dict[int, int], list[str] | None]:
    """Each label's number in the space `to`, and the names there if they are known."""
    if to not in SPACES or origin not in (None, *SPACES):
        raise ConfigError(f"ImageNet's label spaces are {abbreviate(list(SPACES))}.")
    own = [match[0] for name in classes if (match := _SYNSET.match(name))]
    if origin is None and (not own or len(own) < len(classes) - (classes[0] == "background")):
        raise ConfigError(
            "These classes are not WordNet ids, so say which space the labels are in, "
            "as in origin='caffe'."
        )
    synsets, numbers = _read(table) if table is not None else (sorted(set(own)), None)
    if len(synsets) != COUNT and origin is None:
        raise ConfigError(
            f"The data has {len(synsets)} of ImageNet's {COUNT} classes, so their numbers cannot "
            "be derived. Give table=, a file that lists them all, such as synset_words.txt."
        )
    if numbers is None and "shufflenet" in (to, origin):
        raise ConfigError(
            "ShuffleNet's numbers follow no rule. Give table=, the model's integer_encoding.json "
            "or the devkit's map_clsloc.txt."
        )
    spaces = {"caffe": range(COUNT), "slim": range(1, COUNT + 1), "shufflenet": numbers or ()}
    if origin is not None:
        mapping = dict(zip(spaces[origin], spaces[to], strict=True))
    else:
        new = dict(zip(synsets, spaces[to], strict=True))
        if unknown := [synset for synset in own if synset not in new]:
            raise DataError(f"table= lacks the classes {abbreviate(unknown)}. Filter them out.")
        mapping = {old: new[synset] for old, synset in enumerate(own, len(classes) - len(own))}
    if len(synsets) != COUNT:
        return mapping, None
    names = [synset for _, synset in sorted(zip(spaces[to], synsets, strict=True))]
    return mapping, ["background", *names] if to == "slim" else names


def _read(table: Table) -> tuple[list[str], list[int] | None]:
    """The sorted WordNet ids, and their ShuffleNet labels if the table has those."""
    name = "table="
    entries: Any = table
    if not isinstance(table, Mapping | list | tuple):
        name = public(path := absolute(table))
        text = Storage().read(path).decode("utf-8-sig", "replace")
        try:
            entries = json.loads(text) if text.lstrip().startswith("{") else None
        except (ValueError, RecursionError) as error:
            raise DataError(f"{name} is not valid JSON: {error}. Repair it.") from None
        if not entries or not all(map(_SYNSET.fullmatch, entries)):
            pairs = [match for line in text.splitlines() if (match := _NUMBERED_LINE.match(line))]
            entries = {match[1]: int(match[2][:9]) for match in pairs}
            entries = entries if len(entries) == COUNT else _SYNSET.findall(text)
    synsets = sorted(set(entries))
    if len(synsets) != COUNT:
        raise DataError(
            f"{name} has {len(synsets):,} WordNet ids, where ImageNet has {COUNT:,}. "
            "Give the whole table, in UTF-8."
        )
    if not isinstance(entries, Mapping):
        return synsets, None
    numbers = [entries[synset] for synset in synsets]
    first = int(0 not in numbers)  # the devkit counts from 1
    if not all(n in numbers for n in range(first, first + COUNT)):
        raise DataError(f"{name} does not give each class its own number up to {COUNT}. Repair it.")
    numbers = [int(number) - first for number in numbers]
    return synsets, None if numbers == list(range(COUNT)) else numbers  # which is Caffe's own
