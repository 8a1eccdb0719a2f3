"""A second stage for jobs whose batches go to a GPU, with threads of its own.

They wait for the GPU, so that neither the training thread nor the threads that read files do.
"""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any

from feedline.engine.thread_pool import Crew, Task


class Senders:
    """Only the next `size` jobs are sent, so batches do not pile up in the GPU's memory."""

    def __init__(self, size: int, workspace: Callable[[], AbstractContextManager[Any]]) -> None:
        self.crew, self._size = Crew(size, workspace), size
        self._sending: deque[Task] = deque()

    def next_of(self, tasks: deque[Task]) -> Task:
        """The task that sends the first of these, or that one itself if there is no GPU."""
        for task in islice(tasks, len(self._sending), self._size):
            self._sending.append(Task(_Sending(task), 1))
            self.crew.submit(self._sending[-1])
        return self._sending.popleft() if self._size else tasks[0]

    def stop(self, tasks: deque[Task]) -> None:
        """Needs the tasks cancelled, and their own crew stopped."""
        for task in list(tasks):
            task.error = task.error or InterruptedError()
            task.done.set()
        self.crew.stop()
        self._sending.clear()


class _Sending:
    def __init__(self, first: Task) -> None:
        self._first = first

    def work(self, workspace: Any) -> None:
        """Several threads may call this as a pass ends, but only one calls `finish`."""

    def finish(self, workspace: Any) -> None:
        self._first.done.wait()
        if self._first.error is None:
            self._first.work.send(workspace)

    def cancel(self) -> None:
        self._first.work.cancel()
