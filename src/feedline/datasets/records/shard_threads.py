"""Work on many shards at once, with a progress bar, and an end soon after Ctrl-C or an error."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TypeVar

from feedline.storage import cancellation

# Given a title and a total, it shows a bar and gives the function that advances it.
Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]

T = TypeVar("T")
Item = TypeVar("Item")

_progress: ContextVar[Progress] = ContextVar("progress")


@contextmanager
def shown_by(progress: Progress) -> Iterator[None]:
    """Shows the progress of any shards that are opened inside the block."""
    token = _progress.set(progress)
    try:
        yield
    finally:
        _progress.reset(token)


def in_threads(title: str, work: Callable[[Item], T], items: Sequence[Item], count: int) -> list[T]:
    """Does the work for each item on `count` threads, and returns the results in order."""
    progress = _progress.get(lambda title, total: nullcontext(lambda done: None))
    pool = ThreadPoolExecutor(count, "feedline-open")
    abandoned = threading.Event()
    results = []

    try:
        with progress(title, len(items)) as advance:
            run = partial(cancellation.run, abandoned, work)
            for result in [pool.submit(copy_context().run, run, item) for item in items]:
                results.append(cancellation.result(result))
                advance(1)
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
    return results


def until_abandoned(items: Iterator[T]) -> Generator[T, None, None]:
    """Yields the items, but stops long work under `in_threads` once nobody waits for it."""
    for item in items:
        cancellation.check()
        yield item
