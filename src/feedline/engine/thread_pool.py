"""The threads of one pass, and how they share out its jobs."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from typing import Any


class Task:
    """`work.work(worker)` returns once all of it has been taken up, by that thread or by others.

    The last thread to leave calls `work.finish(worker)`. After an error, `work.cancel()` is called.
    """

    def __init__(self, work: Any, hands: int) -> None:
        self.work, self.hands = work, hands  # as many threads as it can keep busy for a whole turn
        self.working, self.is_awaited = 0, False
        self.error: BaseException | None = None
        self.done = threading.Event()
        self.worked_at = self.done_at = 0.0  # when `finish` began and ended, by `perf_counter`


class Crew:
    """Threads that take the oldest task short of hands, or else help with one that is awaited.

    A thread waits up to 5 ms for the GIL each time that it leaves a task, so spreading the threads
    over several tasks keeps their turns long. For the same reason, only those wanted are woken.
    """

    def __init__(self, size: int, worker: Callable[[], AbstractContextManager[Any]]) -> None:
        self._open: deque[Task] = deque()  # with work that no thread has taken up
        self._changed = threading.Condition()
        self._ending = self._stopping = False
        self.size, self._worker = size, worker  # the next `submit` starts any that are missing
        self._started: list[threading.Thread] = []

    def submit(self, task: Task) -> None:
        with self._changed:
            self._open.append(task)
            self._changed.notify(task.hands)
        while len(self._started) < self.size:
            self._started.append(threading.Thread(target=self._serve, name="feedline", daemon=True))
            self._started[-1].start()

    def hurry(self, task: Task) -> None:
        """The consumer waits for this task, so every idle thread helps with it."""
        with self._changed:
            if task in self._open:
                task.is_awaited = True
                self._changed.notify_all()

    def wind_down(self) -> None:
        """No more tasks will come, so idle threads leave now and `stop` need not wait for them."""
        with self._changed:
            self._ending = True
            self._changed.notify_all()

    def includes_this_thread(self) -> bool:
        return threading.current_thread() in self._started

    def stop(self) -> None:
        """Waits for the threads, which first finish the tasks that they are in."""
        with self._changed:
            self._stopping = True
            self.wind_down()
        for thread in self._started:
            if thread.is_alive():
                thread.join()

    def _serve(self) -> None:
        with ExitStack() as stack:
            # Made inside a task, so that a failure reaches the consumer, who would wait for ever.
            mine = cache(lambda: stack.enter_context(self._worker()))
            while task := self._take():
                self._attempt(task, task.work.work, mine)
                if self._leave(task):
                    task.worked_at = time.perf_counter()
                    self._attempt(task, task.work.finish, mine)
                    task.done_at = time.perf_counter()
                    task.done.set()
                del task  # or an idle thread would keep its batches alive

    def _take(self) -> Task | None:
        with self._changed:
            while not (task := self._wanting_help()) and not self._ending:
                self._changed.wait()
            if self._stopping or not task:
                return None
            task.working += 1
            return task

    def _wanting_help(self) -> Task | None:
        for task in self._open:
            if task.working < task.hands:
                return task
        oldest = self._open[0] if self._open else None
        return oldest if oldest and (oldest.is_awaited or self._ending) else None

    def _leave(self, task: Task) -> bool:
        with self._changed:
            if task in self._open:
                self._open.remove(task)
            task.working -= 1
            return task.working == 0

    @staticmethod
    def _attempt(task: Task, action: Callable[[Any], None], worker: Callable[[], Any]) -> None:
        try:
            if task.error is None:
                action(worker())
        except BaseException as error:
            task.error = error
            task.work.cancel()
