"""The memory that this machine has, and the part of it that large images share."""

import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from feedline.errors import ConfigError

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_UNKNOWN = 64 << 30  # assumed where the system does not say
_LEAST_SHARED = 1 << 30


@cache
def machine_bytes() -> int:
    """The physical memory, or the container's limit if that is less."""
    limits = []
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no limit is "max"
            limits.append(int(Path(path).read_bytes()))
    return min(limits, default=_UNKNOWN)


def shared_bytes() -> int:
    """The bound on what all threads of this process hold for large images."""
    given = os.environ.get("FEEDLINE_DECODING_GB")
    try:
        return int(float(given) * 1e9) if given else max(machine_bytes() // 16, _LEAST_SHARED)
    except (ValueError, OverflowError):
        raise ConfigError(f"FEEDLINE_DECODING_GB is {given!r}, not a number such as 4.") from None


class SharedMemory:
    """Counts the bytes that each holder has, and makes those wait who would pass the bound.

    The earliest holder never waits. So nobody waits for ever, and an image that needs more than the
    bound is decoded all the same.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._held: dict[object, int] = {}  # in the order of arrival
        self._changed = threading.Condition()

    def hold(self, holder: object, size: int) -> None:
        """Waits until the holder may have `size` bytes in all."""
        bound = shared_bytes()

        def may_go_on() -> bool:
            others = sum(self._held.values()) - self._held[holder]
            return next(iter(self._held)) is holder or others + size <= bound

        with self._changed:
            self._held.setdefault(holder, 0)
            self._changed.wait_for(may_go_on)
            self._held[holder] = size

    def release(self, holder: object) -> None:
        with self._changed:
            self._held.pop(holder, None)
            self._changed.notify_all()


SHARED = SharedMemory()

if hasattr(os, "register_at_fork"):  # a child lacks the threads that would release their parts
    os.register_at_fork(after_in_child=SHARED.reset)
