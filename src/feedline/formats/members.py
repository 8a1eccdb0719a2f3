"""The values of a sample's small files, such as "x.txt", by WebDataset's rules for extensions."""

import io
import json

import numpy as np

_TEXTS = ("txt", "text", "transcript", "caption")
_INTEGERS = ("cls", "cls2", "class", "count", "index", "inx", "id")


def extension_of(name: str) -> str:
    return name.partition(":")[0].lower().removeprefix(".")


def json_value(data: bytes, name: str) -> object:
    """A JSON member's value, or the one key of it that `name` selects. Raises ValueError."""
    try:
        value = json.loads(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if key := name.partition(":")[2]:
        if not isinstance(value, dict) or key not in value:
            keys = list(value) if isinstance(value, dict) else []
            raise ValueError(f"it has no {key!r}; its keys are {keys}")
        return value[key]
    return value


def kind_of(name: str) -> str:
    """The last extension, which decides how a member is decoded."""
    return extension_of(name).rpartition(".")[2]


def holds_text(name: str) -> bool:
    return kind_of(name) in _TEXTS


def member_value(name: str, data: bytes) -> object:
    """Pickles and anything unknown stay bytes."""
    kind = kind_of(name)
    if kind in ("json", "jsn"):
        return json_value(data, name)
    if kind == "npy":
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    if kind in _INTEGERS:
        return int(data)
    return data.decode("utf-8-sig") if holds_text(name) else data
