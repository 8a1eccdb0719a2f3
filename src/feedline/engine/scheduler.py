"""The life of one pass, which leaves no thread or open file however it ends."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from feedline.cpu.backend import Executor
from feedline.engine.scheduled_job import Work
from feedline.engine.thread_pool import Crew, Task
from feedline.engine.uploader import Senders
from feedline.errors import ConfigError
from feedline.jit.kernel import kernels_in
from feedline.runtime.workspace import Workspace
from feedline.storage.keyed_store import KeyedStore

_REFRESH_SECONDS = 20  # between looks at what other ranks have cached
_WAKE_SECONDS = 0.2  # a wait without a limit does not hear Ctrl-C everywhere


class Pass:
    """What one pass holds: its threads, its unfinished jobs and the cache's files."""

    def __init__(
        self,
        executor: Executor,
        stores: list[KeyedStore],
        cache: Path | None,
        threads: int,
        senders: int,
    ) -> None:
        self.tasks: deque[Task] = deque()
        self.process, self._stores, self._cache = os.getpid(), stores, cache
        hired = partial(_hired, executor, cache)
        self._crew = Crew(threads, hired)
        self._senders = Senders(senders, hired)
        with kernels_in(cache):
            for store in stores:
                store.open()
        # A finalizer also runs at exit, before the memory that kernels write to can be freed.
        self.end = weakref.finalize(
            self, _end, self.process, self._crew, self._senders, self.tasks, stores
        )

    def check_open(self) -> None:
        if not self.end.alive:
            raise ConfigError("The loader was closed during this pass.")

    def submit(self, task: Task) -> None:
        self.tasks.append(task)
        self._crew.submit(task)

    def grow_to(self, threads: int) -> None:
        self._crew.size = threads

    def submitted_all(self) -> None:
        self._crew.wind_down()

    def next_work(self) -> Work:
        task = self.tasks[0]
        last = self._senders.next_of(self.tasks)
        self._crew.hurry(task)
        while not last.done.wait(_WAKE_SECONDS):
            self.check_open()
        self.check_open()
        if error := task.error or last.error:
            raise error
        self.tasks.popleft()
        task.work.job.samples.close()
        with kernels_in(self._cache):
            for store in self._stores:  # one pass can span many epochs
                store.refresh(after_seconds=_REFRESH_SECONDS)
        return task.work


@contextmanager
def _hired(executor: Executor, cache: Path | None) -> Iterator[Workspace]:
    workspace = executor.hire()
    with kernels_in(cache):
        yield workspace
    executor.dismiss(workspace)


def _end(
    process: int, crew: Crew, senders: Senders, tasks: deque[Task], stores: list[KeyedStore]
) -> None:
    if process != os.getpid():
        return
    # The garbage collector can run on any thread.
    if crew.includes_this_thread() or senders.crew.includes_this_thread():
        return threading.Thread(target=_end, args=(process, crew, senders, tasks, stores)).start()
    for task in list(tasks):
        task.work.cancel()
    crew.stop()
    senders.stop(tasks)
    tasks.clear()
    for store in stores:
        store.close()
