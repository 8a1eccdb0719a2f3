"""Where the cache is."""

import hashlib
import os
import re
from pathlib import Path

from feedline.errors import ConfigError

# What `cache=` takes: a folder, False for no cache, or True or None for the default.
CacheOption = str | os.PathLike[str] | bool | None

_OFF = {"0", "off", "false", "no", "none"}

# Every file of ours starts with an entry's name. Eviction touches nothing else.
ENTRY_NAME = re.compile(r"feedline-[0-9a-f]{40}")


def entry_name(key: bytes) -> str:
    """The prefix that all the files of an entry share. They are evicted together."""
    return f"feedline-{hashlib.sha256(key).hexdigest()[:40]}"


def cache_root(option: CacheOption = None) -> Path | None:
    """The cache's folder, which may not exist yet; None when the cache is off."""
    if not isinstance(option, str | os.PathLike | bool | None):
        raise ConfigError(f"cache= is the path of a folder, or False for none, not {option!r:.60}.")
    if option is None or option is True:
        option = os.environ.get("FEEDLINE_CACHE") or _default_root()
    if option is False or (isinstance(option, str) and option.lower() in _OFF):
        return None
    return Path(option).expanduser().absolute()


def _default_root() -> Path:
    import platformdirs  # A run that names its cache does not need it.

    return platformdirs.user_cache_path("feedline")


def private_folder(root: Path | None, name: str) -> Path | None:
    """The cache's folder for one kind of entry, or None where there is none to trust.

    The cache holds machine code, so a folder that another user could write to is not used.
    """
    if root is None:
        return None
    folder = root / name
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        return None
    return folder
