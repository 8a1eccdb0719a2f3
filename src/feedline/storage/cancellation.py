"""Waits that end soon after nobody wants their result, as at Ctrl-C or the end of a pass.

The event that cancels them belongs to the calling thread, so that it also reaches reads that other
libraries make.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.1
_NEVER = threading.Event()
_cancelled: ContextVar[threading.Event] = ContextVar("cancelled", default=_NEVER)


def run(cancelled: threading.Event, work: Callable[..., T], *arguments: object) -> T:
    """Does the work, whose waits raise `CancelledError` once the event is set."""
    token = _cancelled.set(cancelled)
    try:
        return work(*arguments)
    finally:
        _cancelled.reset(token)


def check() -> None:
    """Raises `CancelledError` if this thread's work has been cancelled."""
    if _cancelled.get().is_set():
        raise futures.CancelledError


def sleep(seconds: float) -> None:
    _cancelled.get().wait(seconds)
    check()


def result(future: futures.Future[T], each_poll: Callable[[], None] = lambda: None) -> T:
    """Waits for the future. `each_poll` may raise, to end the wait for a reason of its own."""
    while not futures.wait([future], _POLL_SECONDS).done:
        check()
        each_poll()
    return future.result()


@contextmanager
def holding(lock: "threading.Lock | threading.Semaphore") -> Iterator[None]:
    """Holds the lock, and can be cancelled while it waits for it."""
    while not lock.acquire(timeout=_POLL_SECONDS):
        check()
    try:
        yield
    finally:
        lock.release()


def abandonable(work: Callable[[], T]) -> T:
    """Does work that cannot be interrupted on a daemon thread, so that nobody must wait for it."""
    future: futures.Future[T] = futures.Future()

    def finish() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, args=(_cancelled.get(), finish), daemon=True).start()
    return result(future)
