"""A digest of all the source code that a kernel can depend on."""

import hashlib
import re
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

_PACKAGES = Path(__file__).parents[2]
# Parsing with `ast` would slow every start. A test holds these patterns to what `ast` finds.
_FROM_IMPORT = re.compile(r"from (\.[\w.]*|feedline[\w.]*) import (\((?:#.*|[^)#])*|.*)")
_PLAIN_IMPORT = re.compile(r"import (feedline[\w.]*)")


@cache
def source_digest(module: str) -> bytes | None:
    """Covers `module` and all that it imports from Feedline. It is None if there is no source."""
    if _read(module) is None:
        return None
    found: dict[str, bytes] = {}
    waiting = [module, "feedline.jit.kernel"]
    while waiting:
        name = waiting.pop()
        if name not in found and (source := _read(name)):
            found[name], imports = source
            waiting += imports
    return hashlib.sha256(b"".join(name.encode() + found[name] for name in sorted(found))).digest()


def imported_names(text: str, package: str) -> list[str]:
    """Every name that this source imports which could be one of Feedline's modules."""
    found = _PLAIN_IMPORT.findall(text)
    for origin, names in _FROM_IMPORT.findall(text):
        module = resolve_name(origin, package)
        found.append(module)
        if _is_package(module):
            found += [f"{module}.{name}" for name in re.findall(r"\w+", names)]
    return found


@cache
def _is_package(module: str) -> bool:
    return _PACKAGES.joinpath(*module.split(".")).is_dir()


@cache
def _read(module: str) -> tuple[bytes, list[str]] | None:
    """The digest of a module's own text, and its `imported_names`."""
    if module.partition(".")[0] != "feedline":
        return None
    # A package's own file counts, since it may export a kernel that is defined elsewhere.
    name = f"{module}.__init__" if _is_package(module) else module
    try:
        text = (_PACKAGES / f"{name.replace('.', '/')}.py").read_bytes()
    except OSError:
        return None
    return hashlib.sha256(text).digest(), imported_names(text.decode(), name.rpartition(".")[0])
