"""Compiling on a second core. Numba works on one function at a time in a process."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress

from feedline.jit.kernel import EntryPoint
from feedline.jit.notice import say_compiling

_started = threading.Lock()  # never released, so that only one of many threads starts a process


def compile_aside(slow: EntryPoint, meanwhile: Iterable[EntryPoint]) -> None:
    """Compiles `slow` into the cache in another process, while this one compiles `meanwhile`.

    `slow` must be importable by its name. This only saves time: if the other process fails, the
    kernel is compiled here on first use.
    """
    stored, function = slow.stored(), slow.function
    if stored.path is None or stored.path.exists() or not _started.acquire(blocking=False):
        return
    say_compiling(stored)  # Nobody would hear the other process.
    code = f"from {function.__module__} import {function.__name__} as entry; entry.address"
    # -P keeps the working directory, which may be a download, off the path.
    command = [sys.executable, "-P", "-c", code]
    settings = os.environ | {"FEEDLINE_CACHE": str(stored.path.parents[1])}
    with (
        suppress(OSError),
        subprocess.Popen(command, env=settings, stderr=subprocess.DEVNULL) as process,
    ):
        for entry in meanwhile:
            _ = entry.address
        process.wait()
