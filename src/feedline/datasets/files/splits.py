"""Which names of folders and files mean a split. Folders, tars and shards all go by these rules."""

import re
from collections.abc import Collection, Iterable, Sequence
from posixpath import splitext

from feedline.errors import DataError, abbreviate

ALL = "all"  # as `split=`
MANY = 20  # so many folders are classes, whatever some of them are called

# A word starts after a separator, or with a capital letter as in "PublicTest".
_WORD = (
    r"(?:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"
    r"(?P<word>(?:mini)?(?:train(?:ing|val)?|val(?:id(?:ation)?)?)|test(?:ing)?|dev"
    r"|eval(?:uation)?|hold[_-]?out|unlabell?ed)"
)
_TAIL = r"[ _-]?(?:set|data|images|imgs|extra|split)|(?-i:[AB])"
_FOLDER = re.compile(rf"(?P<head>.*?){_WORD}(?P<tail>{_TAIL}|[ _-]?\d+)?", re.IGNORECASE)
# As "val_blurred", but also as the class "test_tube", so such a name proves nothing by itself.
_QUALIFIED = re.compile(rf"(?P<head>){_WORD}(?P<tail>[ _-].+)", re.IGNORECASE)
_FILE = re.compile(rf"{_WORD}(?:{_TAIL})?(?![a-z])", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d(?!\d)")
# As in "test_hard-003.tar": further words, and then the shard's number.
_QUALIFIER = re.compile(r"([_-][a-z]+)+(?=[-_.]\d+(\.|[-_]of[-_]|$))", re.IGNORECASE)
_TRAINING = ("train", "training", "trainval")


class SeveralSplits(DataError):
    """The data has several splits and none was chosen. `names` are the choices for `split=`."""

    names: list[str]


def is_split(folder: str) -> bool:
    return folder.startswith("split=") or _FOLDER.fullmatch(folder) is not None


def may_be_split(folder: str) -> bool:
    """As `is_split`, but also true of names such as "val_blurred", which may be classes."""
    return _parts(folder) is not None


def is_training(folder: str) -> bool:
    match = _parts(folder)
    return match is not None and match["word"].lower() in _TRAINING[:2]


def splits_among(folders: Collection[str]) -> list[str]:
    """Those of some neighbouring folders that are splits."""
    if len(folders) >= MANY and not all(map(is_split, folders)):
        return []
    matches = list(filter(None, map(_parts, folders)))
    # A name such as "val_blurred" counts only among other splits: "test_tube" may be beside "car".
    if len(matches) == len(folders) and len({match["word"].lower() for match in matches}) > 1:
        return list(folders)
    splits = list(filter(is_split, folders))
    # One such name among others is a class, as "train" is among vehicles.
    return splits if len(splits) > 1 or len(folders) == 1 else []


def folder_of(split: str, folders: Collection[str]) -> str | None:
    """The split's folder, which Hive and Spark call "split=train"."""
    return next((name for name in (split, f"split={split}") if name in folders), None)


def splits_of_files(names: Sequence[str]) -> list[str]:
    """The split that each file's name gives, or "". It is the last such word in the name."""
    found = [[None, *_FILE.finditer(name)][-1] for name in names]
    rests = [name[match.end() :] if match else "" for name, match in zip(names, found, strict=True)]
    # In "test2015" the number is a year, unless other files show that it counts the shards.
    counted = any(re.match(r"\d{4}", rest) and not _YEAR.match(rest) for rest in rests)

    def split(match: re.Match[str], rest: str) -> str:
        more = (not counted and _YEAR.match(rest)) or _QUALIFIER.match(rest)
        return match[0] + (more[0] if more else "")

    return [split(match, rest) if match else "" for match, rest in zip(found, rests, strict=True)]


def training_among(split: str, names: Iterable[str]) -> str | None:
    """The training split that goes with this one, as "seg_train" does with "seg_test"."""
    if (own := _parts(split)) is None or is_training(split):
        return None
    ranked = [
        (
            other["head"] != own["head"],
            _TRAINING.index(word),
            other["tail"] != own["tail"],
            bool(other["tail"]),
            other[0],
        )
        for other in map(_parts, names)
        if other
        and (is_split(other[0]) or other["tail"] == own["tail"])
        and _of_one_dataset(own, other)
        and (word := other["word"].lower()) in _TRAINING
    ]
    return min(ranked)[-1] if ranked else None


def training_names(file: str) -> list[str]:
    """What the training split's file could be called, beside this file of another split."""
    match = [None, *_FILE.finditer(file)][-1]
    if match is None or match["word"].lower() in _TRAINING[:2]:
        return []
    words = [word.capitalize() if match[0][0].isupper() else word for word in _TRAINING]
    endings = dict.fromkeys([file[match.end("word") :], splitext(file)[1]])
    return [file[: match.start()] + word + ending for ending in endings for word in words]


def several_splits(place: str, splits: Sequence[str], otherwise: str = "") -> DataError:
    """The error that asks the user to choose a split. `otherwise` gives another remedy."""
    names = [name.removeprefix("split=") for name in splits]
    otherwise = otherwise or f"To take them together, pass split={ALL!r}."
    example = next(filter(is_training, names), names[0])
    error = SeveralSplits(
        f"{place} holds the splits {abbreviate(names)}. "
        f"Choose one, as in split={example!r}. {otherwise}"
    )
    error.names = names
    return error


def _of_one_dataset(a: re.Match[str], b: re.Match[str]) -> bool:
    """True of "pets_train" and "val", and false of "cifar_train" and "svhn_test"."""
    one_is_bare = not (a["head"] and b["head"]) and is_split(a[0]) and is_split(b[0])
    return a["head"] == b["head"] or one_is_bare


def _parts(folder: str) -> re.Match[str] | None:
    return _FOLDER.fullmatch(folder) or _QUALIFIED.fullmatch(folder)
