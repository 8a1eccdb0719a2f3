"""The files that lie among images without being images, some of which hold their labels."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from posixpath import basename, dirname, splitext

from feedline.datasets.core.columns import Texts
from feedline.datasets.files.trees import BY_FOLDER, Tree
from feedline.errors import DataError
from feedline.formats.names import EXTRA_FORMATS

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face's
TINY_IMAGENET = "val_annotations.txt"

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".lst", ".xlsx", ".mat", ".parquet")
_TEXTS = (".txt", ".json", ".list")  # which are as often about something else
_OF_LABELS = re.compile(r"label|annot|class|truth|solution|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
_EXTRA_FORMAT = re.compile(rf"(\.(?i:{'|'.join(s[1:] for s in EXTRA_FORMATS)}))\x00".encode())
_MOST_IN_FOLDER, _MOST_READ = 64, 8


def notable(names: Sequence[str]) -> list[str]:
    """Those of a folder's side files that may be about all its images, and not just one."""
    if len(names) > _MOST_IN_FOLDER:
        names = [n for n in names if _OF_LABELS.search(n) or n.endswith((*METADATA, "_stats.json"))]
    return [name for name in names if name.lower().endswith(_TABLES + _TEXTS)][:_MOST_IN_FOLDER]


def kinds(names: Iterable[str]) -> Counter[str]:
    """How many files have each extension."""
    return Counter(name.rpartition(".")[2].lower() if "." in name else "" for name in names)


def in_words(counts: Mapping[str, int]) -> list[str]:
    """A phrase for `Description.unused`, from the `kinds` of the side files."""
    commonest = [f"{n:,} .{kind}" for kind, n in Counter(counts).most_common(4) if kind]
    detail = f" ({', '.join(commonest)})" if commonest else ""
    return [f"files that are not images: {sum(counts.values()):,}{detail}"] if counts else []


def around(tree: Tree) -> list[str]:
    """The side files in the folders of the chosen images, or above them."""
    folders = {""}
    for folder in tree.chosen if tree.side_files else ():
        while folder not in folders:
            folders.add(folder)
            folder = dirname(folder)
    return [name for name in tree.side_files if dirname(name) in folders]


def refuse_label_files(tree: Tree, lists_images: Callable[[str], bool]) -> None:
    """Raises if a side file seems to hold the labels of images whose folders give none.

    `lists_images` looks into a text file, and says whether it names images.
    """
    beside_wrappers = {"/".join(tree.path[:depth]) for depth in range(len(tree.path))}
    suspects = [
        name
        for name in around(tree)
        if (is_named_for_labels(name) or (tree.wrappers and dirname(name) in beside_wrappers))
        and basename(name) not in METADATA
        # JSON among the images is mostly COCO's boxes, which could not be opened instead.
        and (tree.wrappers or not name.lower().endswith(".json"))
    ]
    suspects.sort(key=lambda name: not name.lower().endswith(_TABLES))
    for name in suspects[:_MOST_READ]:
        if name.lower().endswith(_TABLES) or lists_images(name):
            raise unread_labels(tree, name)


def is_named_for_labels(name: str) -> bool:
    return _OF_LABELS.search(splitext(basename(name))[0]) is not None


def unread_labels(tree: Tree, name: str) -> DataError:
    if tree.packed:
        remedy = "Unpack the tar and open what it holds"
    else:
        remedy = "Open that file, with root= for the images' folder"
    by_folder = f", or label={BY_FOLDER!r} if the folders are classes" if any(tree.chosen) else ""
    return DataError(
        f"{tree.place} holds {name!r}, which seems to have the labels of its images. "
        f"{remedy}. Otherwise pass label=False for no labels{by_folder}."
    )


def extra_formats(names: Texts) -> dict[str, str]:
    """A name for each extension that needs an extra."""
    found: dict[str, str] = {}
    for match in _EXTRA_FORMAT.finditer(names.data.data):
        if (suffix := match[1].decode().lower()) not in found:
            found[suffix] = names[int(names.starts.searchsorted(match.start(), "right")) - 1]
    return found


def with_extra_formats(place: str, examples: Mapping[str, str]) -> str:
    """Refuses formats whose decoder is not installed. `examples` has a file for each extension.

    Returns the argument that leaves these formats out, as version 0.1 did.
    """
    argument = f"exclude={sorted(examples)}" if examples else ""
    for suffix, name in examples.items():
        extra, module = EXTRA_FORMATS[suffix]
        if find_spec(module) is None:
            raise DataError(
                f"{place} holds {suffix} images, such as {name!r}, whose decoder is not installed. "
                f"Run pip install 'feedline[{extra}]', or leave them out with {argument}."
            )
    return argument
