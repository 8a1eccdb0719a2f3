"""Class names in a file beside the shards: TF-Slim's, TFDS's or the ShuffleNet pipeline's."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.labels.siblings import own_classes
from feedline.errors import DataError
from feedline.formats.text import NumberedLines, as_text, is_undecoded, not_utf8
from feedline.storage import urls
from feedline.storage.stat import MissingFile, RefusedFile, Stat

SLIM_FILE = "labels.txt"
_MOST_FOLDERS = 100  # whose class names are compared
_LONGEST_LINE = 1 << 26  # characters; JSON may have every class on one line
_NUMBERED = re.compile(r"\s*(\d{1,7})\s*:(.*)")


class Named(NamedTuple):
    """Class names, and what the dataset's description should say of how they were found."""

    classes: list[str]  # the name of each integer label; none if no file gives them
    earlier: str = ""  # these two are for the `Description`
    unused: tuple[str, ...] = ()


def class_names(shards: Sequence[Stat], label: str, args: OpenArgs) -> Named:
    """The names that the files beside the shards give to the labels in the feature `label`."""
    folders = {urls.beside(shard.path, ""): shard for shard in reversed(shards)}
    firsts = [shard for folder, shard in reversed(folders.items()) if folder]
    firsts = firsts[:: len(firsts) // _MOST_FOLDERS + 1]
    each = {shard.path: _names_beside(shard, label, args) for shard in firsts}
    found = agreed({path: named.classes for path, named in each.items()}, args)
    first = next(iter(each.values()), found)
    return Named(found.classes, found.earlier or first.earlier, first.unused)


def agreed(classes: Mapping[str, Sequence[str]], args: OpenArgs) -> Named:
    """The longest of several files' lists of classes. Raises if they name a number differently."""
    fullest = max(classes, key=lambda path: len(classes[path]), default="")
    for path, names in classes.items():
        for number, (ours, theirs) in enumerate(zip(names, classes[fullest], strict=False)):
            if ours != theirs:
                raise DataError(
                    f"Label {number} is {ours!r} in {urls.public(path)}, but {theirs!r} in "
                    f"{urls.public(fullest)}. Open each with the same classes=, which lists the "
                    "names of both, and add the datasets."
                )
    first, longest = list(next(iter(classes.values()), ())), list(classes.get(fullest, ()))
    if first in ([], longest):
        return Named(longest)
    return Named(first) if args.classes == first else Named(longest, own_classes(first))


def _names_beside(shard: Stat, label: str, args: OpenArgs) -> Named:
    feature = re.sub(r"\W", "-", label)
    readers = {
        f"{feature}.labels.txt": _lines,
        SLIM_FILE: _numbered_lines,
        "integer_encoding.json": _encoding,
    }
    unused = []
    earlier = "check=False and no encoding=" if "encoding" in args.options else ""
    for name, read in readers.items():
        path = urls.beside(shard.path, name) or ""
        try:
            file = args.storage.stat(path)
        except (MissingFile, RefusedFile):  # a bucket may refuse to say that a file is absent
            continue
        text = _text(file, args)
        try:
            if names := read(text):
                return Named([names.get(n, str(n)) for n in range(max(names) + 1)], earlier)
        except (ValueError, RecursionError) as error:
            raise DataError(
                f"{urls.public(path)} does not give class names: {error}. Correct or remove it."
            ) from error
        unused.append(f"{name}, which gives no label a name")
    return Named([], unused=tuple(unused))


def _text(file: Stat, args: OpenArgs) -> str:
    name = urls.public(file.path)
    data = io.BytesIO(args.storage.read(file))
    with as_text(data, args.options.get("encoding")) as text:
        if not args.options.get("check", True):
            return text.read()
        lines = list(NumberedLines(text, name, _LONGEST_LINE))
    for number, line in lines:
        if is_undecoded(line):
            raise not_utf8(f"{name}, line {number}", line.strip())
    return "".join(line for _, line in lines)


def _lines(text: str) -> dict[int, str]:
    """One name on each line. Blank lines do not count, as in TFDS."""
    return dict(enumerate(filter(None, map(str.strip, text.split("\n")))))


def _numbered_lines(text: str) -> dict[int, str]:
    """Lines such as "3:cat".

    A file of bare names is ignored, because writers differ on whether it starts at 0 or at 1.
    """
    lines = [
        (n, _NUMBERED.match(line)) for n, line in enumerate(text.split("\n"), 1) if line.strip()
    ]
    if not any(match for _, match in lines):
        return {}
    names: dict[int, str] = {}
    for number, match in lines:
        if match is None or int(match[1]) in names:
            raise ValueError(f"line {number} is not a new number, a colon and a name")
        names[int(match[1])] = match[2].strip()
    return names


def _encoding(text: str) -> dict[int, str]:
    numbers = json.loads(text)
    if not isinstance(numbers, dict) or not all(
        n in range(10**7) for n in map(_whole, numbers.values())
    ):
        raise ValueError("it is not an object of names and their numbers")
    return {number: name for name, number in numbers.items()}


def _whole(value: object) -> int:
    return value if isinstance(value, int) else -1
