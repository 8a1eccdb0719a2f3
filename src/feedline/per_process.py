"""Values that a process must not inherit, such as locks and connections."""

import os
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """Holds one value for each process, and makes it on first use.

    A fork copies a lock even while it is held, but not the thread that would release it. So a
    forked child gets a new value, and so does a copy that was pickled.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def __getstate__(self) -> dict[str, object]:
        return {"_make": self._make, "_values": {}}

    def get(self) -> T:
        """Threads that ask at once may each call `make`, but all get the same value."""
        process = os.getpid()
        if process not in self._values:
            self._values.setdefault(process, self._make())
        return self._values[process]


def process_lock() -> "PerProcess[threading.Lock]":
    """A lock for the threads of whichever process uses it."""
    return PerProcess(_new_lock)


def _new_lock() -> threading.Lock:
    return threading.Lock()
