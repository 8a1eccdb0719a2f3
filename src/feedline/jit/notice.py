"""Tells the user, once, why the first start is slow."""

import logging
import os
import threading
from pathlib import Path

from feedline.cache.entries import CacheEntry
from feedline.cache.location import entry_name
from feedline.jit import target

_log = logging.getLogger("feedline")
_said = threading.Lock()  # never released, so that only one of many threads speaks


def say_compiling(kernel: CacheEntry) -> None:
    """Speaks once for each cache, install and processor, however many ranks and workers compile.

    Without a cache it speaks once in each process, since each of them compiles.
    """
    if not _said.acquire(blocking=False):
        return
    if kernel.path is None or not os.access(kernel.path.parent, os.W_OK):
        _log.warning(
            "feedline: compiling kernels. Every start will do so, because the cache is off or is "
            "not a private, writable folder. To keep them, set FEEDLINE_CACHE to one that is."
        )
    elif _is_first_in(kernel.path.parent):
        _log.warning(
            "feedline: compiling kernels into %s. Later starts load them, and compile only what a "
            "new transform or file format needs.",
            kernel.path.parent,
        )


def _is_first_in(folder: Path) -> bool:
    """Leaves a marker in the folder, which only one process can make."""
    installed = os.stat(__file__).st_mtime_ns
    marker = folder / entry_name(f"notice {installed} {target.describe()}".encode())
    try:
        marker.touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True
