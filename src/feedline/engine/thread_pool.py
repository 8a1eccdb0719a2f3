"""The threads of one pass, and how they share out its jobs."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from queue import SimpleQueue
from typing import Generic, TypeVar

from feedline.runtime.backend import Job
from feedline.runtime.workspace import Counts, Workspace

SomeJob = TypeVar("SomeJob", bound=Job)
Outcome = TypeVar("Outcome")
LendWorkspace = Callable[[], AbstractContextManager[Workspace]]


class ScheduledJob(Generic[SomeJob, Outcome]):
    """A job on its way through the threads, with what they have measured of it.

    Times are by `time.perf_counter`.
    """

    outcome: Outcome  # what finishing and then uploading have returned

    def __init__(self, job: SomeJob, wanted_threads: int) -> None:
        self.job = job
        self.wanted_threads = wanted_threads  # as many as it can keep busy for a whole turn
        self.working_threads, self.is_awaited = 0, False
        self.error: BaseException | None = None
        self.finished, self.uploaded = threading.Event(), threading.Event()
        self.turns: list[Counts] = []  # one for each time that a thread has left it
        self.blocked_seconds: list[float] = []  # in which those waited for storage, using no core
        self.worked_at = self.finished_at = self.uploaded_at = 0.0

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.job.rows.cancel()


class _Threads:
    """Threads that start when they are first needed, each of which borrows one workspace."""

    def __init__(self, size: int, lend_workspace: LendWorkspace) -> None:
        self.size, self._lend_workspace = size, lend_workspace
        self._started: list[threading.Thread] = []

    def includes_this_thread(self) -> bool:
        return threading.current_thread() in self._started

    def _start_missing(self) -> None:
        while len(self._started) < self.size:
            self._started.append(threading.Thread(target=self._main, name="feedline", daemon=True))
            self._started[-1].start()

    def _join(self) -> None:
        for thread in self._started:
            if thread.is_alive():
                thread.join()

    def _main(self) -> None:
        with ExitStack() as stack:
            # It is made inside a job, so that a failure reaches the consumer, who waits for that.
            workspace = cache(lambda: stack.enter_context(self._lend_workspace()))
            while self._serve_one(workspace):
                pass

    def _serve_one(self, workspace: Callable[[], Workspace]) -> bool:
        """Waits for a job and works on it. Returns False if no more will come."""
        raise NotImplementedError


class ThreadPool(_Threads, Generic[SomeJob, Outcome]):
    """Threads that take the oldest job that is short of threads, or help with an awaited one.

    A thread waits up to 5 ms for the GIL each time that it leaves a job, so spreading the threads
    over several jobs keeps their turns long. For the same reason, only those wanted are woken. The
    last thread to leave a job calls `finish`.
    """

    def __init__(
        self,
        size: int,
        lend_workspace: LendWorkspace,
        finish: Callable[[SomeJob, Workspace], Outcome],
    ) -> None:
        super().__init__(size, lend_workspace)
        self._finish = finish
        self._open: deque[ScheduledJob[SomeJob, Outcome]] = deque()  # These have rows left to take.
        self._changed = threading.Condition()
        self._ending = self._stopping = False

    def submit(self, scheduled: ScheduledJob[SomeJob, Outcome]) -> None:
        with self._changed:
            self._open.append(scheduled)
            self._changed.notify(scheduled.wanted_threads)
        self._start_missing()

    def hurry(self, scheduled: ScheduledJob[SomeJob, Outcome]) -> None:
        """The consumer waits for this job, so every idle thread helps with it."""
        with self._changed:
            if scheduled in self._open:
                scheduled.is_awaited = True
                self._changed.notify_all()

    def wind_down(self) -> None:
        """No more jobs will come, so idle threads leave now and `stop` need not wait for them."""
        with self._changed:
            self._ending = True
            self._changed.notify_all()

    def stop(self) -> None:
        """Waits for the threads, which first leave the jobs that they are in."""
        with self._changed:
            self._stopping = True
            self.wind_down()
        self._join()

    def _serve_one(self, workspace: Callable[[], Workspace]) -> bool:
        if (scheduled := self._take()) is None:
            return False
        try:
            if scheduled.error is None:
                _take_turn(scheduled, workspace())
        except BaseException as error:
            scheduled.fail(error)
        if self._leave(scheduled):
            scheduled.worked_at = time.perf_counter()
            try:
                if scheduled.error is None:
                    scheduled.outcome = self._finish(scheduled.job, workspace())
            except BaseException as error:
                scheduled.fail(error)
            scheduled.finished_at = time.perf_counter()
            scheduled.finished.set()
        return True

    def _take(self) -> ScheduledJob[SomeJob, Outcome] | None:
        with self._changed:
            while not (scheduled := self._wanting_help()) and not self._ending:
                self._changed.wait()
            if self._stopping or not scheduled:
                return None
            scheduled.working_threads += 1
            return scheduled

    def _wanting_help(self) -> ScheduledJob[SomeJob, Outcome] | None:
        for scheduled in self._open:
            if scheduled.working_threads < scheduled.wanted_threads:
                return scheduled
        oldest = self._open[0] if self._open else None
        return oldest if oldest and (oldest.is_awaited or self._ending) else None

    def _leave(self, scheduled: ScheduledJob[SomeJob, Outcome]) -> bool:
        """Returns whether this thread was the last in the job."""
        with self._changed:
            if scheduled in self._open:
                self._open.remove(scheduled)
            scheduled.working_threads -= 1
            return scheduled.working_threads == 0


def _take_turn(scheduled: ScheduledJob[SomeJob, Outcome], workspace: Workspace) -> None:
    began = time.thread_time()
    scheduled.job.work(workspace)
    counts = workspace.take_counts()
    off_the_core = sum(counts.seconds.values()) - (time.thread_time() - began)
    scheduled.turns.append(counts)
    scheduled.blocked_seconds.append(min(counts.seconds["storage"], off_the_core))


class Uploader(_Threads, Generic[SomeJob, Outcome]):
    """Threads that take finished jobs to a GPU and wait for it, so that no other thread does."""

    def __init__(
        self,
        size: int,
        lend_workspace: LendWorkspace,
        upload: Callable[[SomeJob, Workspace, Outcome], Outcome],
    ) -> None:
        super().__init__(size, lend_workspace)
        self._upload = upload
        self._waiting: SimpleQueue[ScheduledJob[SomeJob, Outcome] | None] = SimpleQueue()

    def submit(self, scheduled: ScheduledJob[SomeJob, Outcome]) -> None:
        self._waiting.put(scheduled)
        self._start_missing()

    def stop(self) -> None:
        """Needs `finished` set on every job that was submitted."""
        for _ in self._started:
            self._waiting.put(None)
        self._join()

    def _serve_one(self, workspace: Callable[[], Workspace]) -> bool:
        if (scheduled := self._waiting.get()) is None:
            return False
        scheduled.finished.wait()
        try:
            if scheduled.error is None:
                scheduled.outcome = self._upload(scheduled.job, workspace(), scheduled.outcome)
                scheduled.turns.append(workspace().take_counts())
        except BaseException as error:
            scheduled.fail(error)
        scheduled.uploaded_at = time.perf_counter()
        scheduled.uploaded.set()
        return True
