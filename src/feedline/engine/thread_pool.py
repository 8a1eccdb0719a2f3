"""The threads of one pass, and how they share out its jobs."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from queue import SimpleQueue
from typing import Generic, TypeVar

from feedline.runtime.backend import Job
from feedline.runtime.permits import Permits
from feedline.runtime.workspace import Counts, Workspace

SomeJob = TypeVar("SomeJob", bound=Job)
Outcome = TypeVar("Outcome")
LendWorkspace = Callable[[], AbstractContextManager[Workspace]]


class ScheduledJob(Generic[SomeJob, Outcome]):
    """A job on its way through the threads, with what they have measured of it.

    Times are by `time.perf_counter`.
    """

    outcome: Outcome  # what finishing and then uploading have returned

    def __init__(self, job: SomeJob, wanted_threads: int, uses_permits: bool) -> None:
        self.job, self.uses_permits = job, uses_permits
        self.wanted_threads = wanted_threads  # as many as it can keep busy for a whole turn
        self.working_threads, self.is_awaited = 0, False
        self.error: BaseException | None = None
        self.finished, self.uploaded = threading.Event(), threading.Event()
        self.turns: list[Counts] = []  # one for each time that a thread has left it
        self.blocked_seconds: list[float] = []  # in which those waited for storage, using no core
        self.gil_seconds = 0.0  # the longest wait for the GIL on leaving it, if it uses permits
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

    def _start_up_to(self, count: int) -> None:
        while len(self._started) < count:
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

    `size` threads work at once. One more may take a job that uses permits, and wait in its kernel
    for the first core that gets free.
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
        self.is_ending = self._stopping = False
        self._permits = Permits(size)
        self._occupied = 0  # threads that have taken a job, and have not yet come for another

    def grow_to(self, size: int) -> None:
        self._permits.add(size - self.size)
        self.size = size

    def submit(self, scheduled: ScheduledJob[SomeJob, Outcome]) -> None:
        with self._changed:
            self._open.append(scheduled)
            self._changed.notify(scheduled.wanted_threads)
        # Each start may wait for the GIL, so the other threads start once their jobs are here.
        self._start_up_to(min(len(self._started) + scheduled.wanted_threads, self.size))

    def start_helpers(self, with_spare: bool) -> None:
        """Starts the threads that no job has asked for, if there is work to help with."""
        if jobs := list(self._open):
            self._start_up_to(self.size + (with_spare and jobs[-1].uses_permits))

    def hurry(self, scheduled: ScheduledJob[SomeJob, Outcome]) -> None:
        """The consumer waits for this job, so every idle thread helps with it."""
        with self._changed:
            if scheduled in self._open and not scheduled.is_awaited:
                scheduled.is_awaited = True
                self._changed.notify_all()

    def wind_down(self) -> None:
        """No more jobs will come, so idle threads leave now and `stop` need not wait for them."""
        with self._changed:
            self.is_ending = True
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
                permit = self._permits.required(workspace().permit)
                with permit if scheduled.uses_permits else nullcontext():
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
        with self._changed:
            self._occupied -= 1
        return True

    def _take(self) -> ScheduledJob[SomeJob, Outcome] | None:
        with self._changed:
            while not (scheduled := self._wanting_help()) and not self.is_ending:
                self._changed.wait()
            if self._stopping or not scheduled:
                return None
            scheduled.working_threads += 1
            self._occupied += 1
            return scheduled

    def _wanting_help(self) -> ScheduledJob[SomeJob, Outcome] | None:
        is_spare = self._occupied >= self.size
        for scheduled in self._open:
            if scheduled.working_threads < scheduled.wanted_threads:
                return None if is_spare and not scheduled.uses_permits else scheduled
        oldest = self._open[0] if self._open and not is_spare else None
        return oldest if oldest and (oldest.is_awaited or self.is_ending) else None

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
    if scheduled.uses_permits:
        scheduled.gil_seconds = max(scheduled.gil_seconds, workspace.seconds_since_kernel())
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
        self._start_up_to(self.size)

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
