"""A digest of all the source that a kernel can depend on."""

import hashlib
import re
from functools import cache
from pathlib import Path

_PACKAGES = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (feedline[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@cache
def source_digest(module: str) -> bytes | None:
    """Covers `module` and what it imports from Feedline, in turn; None without its source."""
    if _read(module) is None:
        return None
    found: dict[str, bytes] = {}
    waiting = [module, "feedline.jit.kernel"]
    while waiting:
        name = waiting.pop()
        if name not in found and (source := _read(name)):
            found[name], imports = source
            waiting += imports
    return hashlib.sha256(b"".join(found[name] for name in sorted(found))).digest()


@cache
def _read(module: str) -> tuple[bytes, list[str]] | None:
    """A module's digest, and every name it imports that could be a module."""
    if not module.startswith("feedline."):
        return None
    try:
        text = (_PACKAGES / f"{module.replace('.', '/')}.py").read_bytes()
    except OSError:
        return None
    imports = []
    for package, names in _IMPORT.findall(text):
        imports.append(package.decode())
        if (_PACKAGES / imports[-1].replace(".", "/")).is_dir():
            imports += [(package + b"." + name).decode() for name in re.findall(rb"\w+", names)]
    return hashlib.sha256(text).digest(), imports
