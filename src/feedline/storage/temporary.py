"""Temporary folders that do not pile up, even when jobs are killed."""

import os
import re
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

_PREFIX = "feedline-spool-"
_NAME = re.compile(rf"{_PREFIX}(\d{{1,9}})-\w+")


def temporary_folder(owner: object) -> Path:
    """A private folder that lasts as long as `owner` does in this process."""
    if os.name == "posix":
        _remove_abandoned()
    folder = tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-")
    weakref.finalize(owner, _remove, folder, os.getpid())
    return Path(folder)


def _remove(folder: str, process: int) -> None:
    if os.getpid() == process:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if (name := _NAME.fullmatch(folder.name)) and folder.lstat().st_uid == os.geteuid():
                try:
                    os.kill(int(name[1]), 0)  # only asks whether the process exists
                except ProcessLookupError:
                    shutil.rmtree(folder)
