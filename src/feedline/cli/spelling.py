"""Rewrites the library's messages, which name Python's arguments, to name a command's options."""

import json
import re
import shlex
from ast import literal_eval
from collections.abc import Collection

# The arguments of `feedline.open` that are options of every command, and the rest of them.
_SHARED = {
    name: name
    for name in (
        "root", "split", "classes", "image", "label", "mask", "target", "box_format", "keypoints",
        "instances", "separator", "header", "cache",
    )
} | {"boxes": "box_column", "fields": "field", "storage_options": "storage_option"}  # fmt: skip
_THROUGH_OPTION = {
    "check", "comments", "copy_gb", "counts", "encoding", "exclude", "flip_order", "fractions",
    "hidden", "label_kind", "signed_keys", "thread_safe", "upright",
}  # fmt: skip
_SWITCHES = {"boxes", "header", "instances", "keypoints"}

# Advice that is not just an argument.
_PHRASES = {
    "Open that split as train and pass classes=train.classes": "Give its names with --classes",
    " to feedline.open": "",
    " To divide one folder, use dataset.split().": "",
    " To divide one set of shards, use dataset.split().": "",
    "raise copy_gb": "raise copy_gb=",
    ", or pass on_error='skip' to leave it out": "",
    "leave device out": "leave --device out",
}

_QUOTED = r"'[^']*'" + r'|"[^"]*"'
# Quoted data and calls come first, so that nothing inside them is taken for an argument. A folder
# such as "a/split=train" is not one either, because of what stands on each side of it.
_MENTION = re.compile(
    rf"""
    (?<!\w)(?:{_QUOTED})(?!\w) | \w\((?:[^()]|\([^()]*\))*\)
    | (?<![^\s(]) (?P<name>[a-z_]+)
      (?: =(?P<value>{_QUOTED}|True|False|\d+|\[[^]]*\])? (?=[.,;:)]*(?:\s|$))
        | (?=\ must\ be\ ) | (?<=batch_size)(?=[.,]?(?:\s|$)) )
    """,
    re.VERBOSE,
)


def in_options(message: object, own: Collection[str] = ()) -> str:
    """The message as a command says it. `own` names the command's other parameters."""
    text = str(message)
    for phrase, replacement in _PHRASES.items():
        text = text.replace(phrase, replacement)
    if "white" in own:
        text = text.replace("Decode(white=...)", "--white")
    return _MENTION.sub(lambda found: _rewritten(found, own), text)


def _rewritten(found: re.Match[str], own: Collection[str]) -> str:
    name, value = found["name"], found["value"]
    if name in _SWITCHES and value in ("True", "False"):
        return f"--{name}" if value == "True" else f"--no-{name}"
    if name in _THROUGH_OPTION and "=" in found[0]:
        return f"--option {name}={_typed(name, value) if value else ''}"
    if name in own or (name in _SHARED and "=" in found[0]):
        option = "--" + _SHARED.get(name, name).replace("_", "-")
        return f"{option} {_typed(name, value)}" if value else option
    return found[0]


def _typed(name: str, source: str) -> str:
    """A Python value as it is typed in a shell."""
    try:
        value = literal_eval(source)
        if name == "classes" and isinstance(value, list):
            value = ",".join(map(str, value))
        return shlex.quote(value if isinstance(value, str) else json.dumps(value))
    except (SyntaxError, TypeError, ValueError):  # It only stands for a value, as [...] does.
        return source
