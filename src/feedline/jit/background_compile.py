"""Compiling on several cores. Numba works on one function at a time in a process."""

import gc
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name

from feedline.cache.entries import CacheEntry
from feedline.jit.kernel import EntryPoint
from feedline.jit.notice import say_compiling

# More would not be quicker, because the slowest kernel takes a quarter of all the time.
_MOST_CORES = 4


@contextmanager
def compiling_side_by_side(entries: Sequence[EntryPoint], cores: int) -> Iterator[None]:
    """Other processes compile the entries into the cache. After the block, this one joins in.

    Each takes the next entry that nobody has, so the slowest should come first. The entries must
    be importable by their names. This only saves time: whatever another process fails to compile
    is compiled here on first use.
    """
    missing = [entry for entry in entries if entry.is_missing()]
    with ExitStack() as stack:
        helpers = []
        if missing and (path := missing[0].stored().path):
            say_compiling(missing[0].stored())  # Nobody would hear the other processes.
            root = path.parents[1]
            # Ranks and workers start together and already share the work, so only one gets help.
            is_first = stack.enter_context(
                CacheEntry(root, "kernels", b"help").building(patience=0)
            )
            # The executable of a frozen program is that program, and not Python.
            if is_first and sys.executable and not hasattr(sys, "frozen"):
                with suppress(OSError):
                    for _ in range(min(cores, _MOST_CORES, len(missing)) - 1):
                        helpers.append(stack.enter_context(_start_helper(missing, root)))
                        stack.callback(helpers[-1].kill)  # for an error, or Ctrl-C
        yield
        for entry in missing:
            entry.compile_unless_claimed()
        for helper in helpers:
            helper.wait()


def _start_helper(entries: Sequence[EntryPoint], root: Path) -> subprocess.Popen[bytes]:
    names = [f"{entry.function.__module__}:{entry.function.__name__}" for entry in entries]
    # -P keeps the working directory, which may be a download, off the path.
    command = [sys.executable, "-P", "-m", __name__, *names]
    settings = os.environ | {"FEEDLINE_CACHE": str(root)}
    nothing = subprocess.DEVNULL
    return subprocess.Popen(command, env=settings, stdin=nothing, stdout=nothing, stderr=nothing)


if __name__ == "__main__":
    # The process is brief, so it neither collects its garbage nor tidies up at the end.
    gc.disable()
    for name in sys.argv[1:]:
        resolve_name(name).compile_unless_claimed()
    os._exit(0)
