"""Groups requests into jobs, and runs those on threads ahead of the consumer.

A *turn* is the time that a thread spends in a kernel between two waits for the GIL. Jobs are sized
to make turns long: small batches share a job, and a large batch is shared by several threads.
"""

import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Generic

from feedline.distributed.cores import fair_share
from feedline.engine.stores import Stores
from feedline.engine.thread_pool import Outcome, ScheduledJob, SomeJob, ThreadPool, Uploader
from feedline.errors import ConfigError
from feedline.jit.kernel import kernels_in
from feedline.runtime.backend import Backend
from feedline.runtime.request import BatchRequest, Sources
from feedline.runtime.rows import Rows
from feedline.runtime.workspace import Runtime, Workspace
from feedline.transforms import arguments

_TURN_SECONDS = 0.05
_QUIET_TURN_SECONDS = 0.02  # While the GIL comes at once, this has fewer large batches under way.
_MOST_REQUESTS_IN_A_JOB = 256
_MOST_STAGED_JOBS = 16  # Each holds pinned memory, so more threads than this share them.
_FIRST_CHUNK, _LARGEST_CHUNK = 8, 64  # in rows whose bytes one thread has fetched at once
_BLOCKED_SHARE = 0.25  # From this share of the threads' time, more of them hide storage's delay.
_SPARES_A_THREAD, _MOST_SPARES = 3, 24
_WAKE_SECONDS = 0.2  # A wait without a limit does not hear Ctrl-C on every system.
_BUSY_GIL_SECONDS = 0.001  # From this usual wait for the GIL, another thread is busy in Python.
_GIL_WAITS = 5  # Their median counts, since the system too may hold a thread up now and then.
_POLL_SECONDS = 0.0005


class Scheduler(Generic[SomeJob, Outcome]):
    """The settings of passes over one backend, and what they have measured.

    `finish` runs on the last thread in each job. `upload` then runs on one of `uploaders` further
    threads, if there are any. `stays_in_kernel` tells the jobs whose work is all in a kernel that
    waits for a permit. The pool's spare thread takes only those.
    """

    def __init__(
        self,
        backend: Backend[SomeJob],
        stores: Stores,
        threads: int | None,
        prefetch: int,
        finish: Callable[[SomeJob, Workspace], Outcome],
        upload: Callable[[SomeJob, Workspace, Outcome], Outcome] | None = None,
        uploaders: int = 0,
        stays_in_kernel: Callable[[SomeJob], bool] = lambda job: False,
    ) -> None:
        self.backend, self.stores, self.finish, self.upload = backend, stores, finish, upload
        self.stays_in_kernel = stays_in_kernel
        self.threads = fair_share() if threads is None else arguments.count("threads", threads)
        self.may_add_threads = threads is None
        self.prefetch, self.uploaders = arguments.count("prefetch", prefetch), uploaders
        self.row_seconds = 0.0  # what one thread takes for a row, or 0 until it is measured
        self.gil_waits = deque([0.0] * _GIL_WAITS, _GIL_WAITS)  # of the latest jobs, in seconds
        self._passes: weakref.WeakSet[Pass[SomeJob, Outcome]] = weakref.WeakSet()

    @property
    def gil_is_busy(self) -> bool:
        return sorted(self.gil_waits)[_GIL_WAITS // 2] > _BUSY_GIL_SECONDS

    def begin(
        self, requests: Iterable[BatchRequest | None], dataset: Sources | None
    ) -> "Pass[SomeJob, Outcome]":
        """A None says that no request is ready yet. If no job is under way then, the pass ends."""
        self._passes.add(begun := Pass(self, iter(requests), dataset))
        return begun

    def close(self) -> None:
        for running in list(self._passes):
            running.close()


class Pass(Generic[SomeJob, Outcome]):
    """One run through some requests. It leaves no thread or open file, however it ends."""

    def __init__(
        self,
        scheduler: Scheduler[SomeJob, Outcome],
        requests: Iterator[BatchRequest | None],
        dataset: Sources | None,
    ) -> None:
        self._scheduler, self._requests, self._dataset = scheduler, requests, dataset
        self._put_back: deque[BatchRequest] = deque()  # These come before the other requests.
        self._running: _Running[SomeJob, Outcome] | None = None
        self._is_closed = False
        self.waited = 0.0, 0.0  # when the wait for the latest job began and ended

    def next_job(self) -> ScheduledJob[SomeJob, Outcome] | None:
        """Waits for the oldest job and returns it, or raises its error. None is the end."""
        if self._running and self._running.process != os.getpid():
            self.start_over()  # A fork has the jobs, but not their threads.
        self.check_open()
        if (running := self._running) is None:
            running = self._running = _Running(self._scheduler)
            self._submit_more(running)
        jobs = list(running.jobs)
        self.check_open()  # Waiting starts the uploader, which a closed pass would never stop.
        if not jobs:
            return None
        began, oldest = time.perf_counter(), jobs[0]
        # Polling keeps the consumer in the queue for the GIL, so it gets that straight after the
        # last thread of the pass. Woken by that thread, it would wait behind the busy one.
        is_last = running.pool.is_ending and len(jobs) == 1
        seconds = _POLL_SECONDS if is_last and self._scheduler.gil_is_busy else _WAKE_SECONDS
        while not running.wait_for_oldest(seconds):
            self.check_open()
        self.check_open()
        if oldest.error:
            raise oldest.error
        running.pop_oldest()
        self.waited = began, time.perf_counter()
        self._learn_from(oldest, running)
        self._submit_more(running)
        return oldest

    def start_over(self) -> None:
        """Drops the jobs under way. `next_job` makes them again, with the backend as it is then."""
        if self._running:
            unmade = [r for scheduled in self._running.jobs for r in scheduled.job.rows.requests]
            self._put_back.extendleft(reversed(unmade))
            self._running.end()
            self._running = None

    def check_open(self) -> None:
        # At exit, the finalizer ends a pass that nobody has closed.
        if self._is_closed or (self._running and not self._running.end.alive):
            raise ConfigError("The loader was closed during this pass.")

    def close(self) -> None:
        self._is_closed = True
        if self._running:
            self._running.end()

    def _learn_from(
        self, scheduled: ScheduledJob[SomeJob, Outcome], running: "_Running[SomeJob, Outcome]"
    ) -> None:
        scheduler = self._scheduler
        seconds = sum(sum(turn.seconds.values()) for turn in scheduled.turns)
        measured = seconds / len(scheduled.job.rows)
        scheduler.row_seconds = (measured + (scheduler.row_seconds or measured)) / 2
        scheduler.gil_waits.append(scheduled.gil_seconds)
        if scheduler.may_add_threads and sum(scheduled.blocked_seconds) > _BLOCKED_SHARE * seconds:
            spares = min(_SPARES_A_THREAD * scheduler.threads, _MOST_SPARES)
            running.pool.grow_to(scheduler.threads + spares)

    def _submit_more(self, running: "_Running[SomeJob, Outcome]") -> None:
        """Submits jobs until every thread has a long turn in hand and another job waits."""
        while self._has_room(running.jobs):
            try:
                first = self._put_back.popleft() if self._put_back else next(self._requests)
            except StopIteration:
                running.pool.wind_down()
                break
            if first is None:
                break
            running.submit(self._job_of(self._with_followers(first), len(running.jobs)))
        running.pool.start_helpers(with_spare=self._scheduler.gil_is_busy)

    def _has_room(self, jobs: deque[ScheduledJob[SomeJob, Outcome]]) -> bool:
        scheduler = self._scheduler
        if jobs and scheduler.backend.most_rows() is None:
            return False
        busy_threads = sum(scheduled.wanted_threads for scheduled in list(jobs)[:-1])
        batches_ahead = sum(len(scheduled.job.rows.requests) for scheduled in jobs)
        is_short_of_work = busy_threads < scheduler.threads + scheduler.uploaders
        return is_short_of_work or batches_ahead < scheduler.prefetch

    def _rows_in_a_turn(self, turn_seconds: float = _TURN_SECONDS) -> int:
        seconds = self._scheduler.row_seconds
        return max(int(turn_seconds / seconds), 1) if seconds else 1

    def _with_followers(self, first: BatchRequest) -> list[BatchRequest]:
        """The requests of one job: as many as fill a turn, are ready, and share their sources."""
        most_rows = min(self._rows_in_a_turn(), self._scheduler.backend.most_rows() or 0)
        count = min(most_rows // first.source_count, _MOST_REQUESTS_IN_A_JOB)
        requests = [first]
        while len(requests) < count:
            request = self._put_back.popleft() if self._put_back else next(self._requests, None)
            if request is None:
                break
            if request.sources is not first.sources:
                self._put_back.appendleft(request)
                break
            requests.append(request)
        return requests

    def _job_of(self, requests: list[BatchRequest], ahead: int) -> ScheduledJob[SomeJob, Outcome]:
        scheduler, backend = self._scheduler, self._scheduler.backend
        count, turn = sum(request.source_count for request in requests), self._rows_in_a_turn()
        fewest_threads = math.ceil(scheduler.threads / _MOST_STAGED_JOBS) if backend.on_gpu else 1
        threads = min(max(round(count / turn), fewest_threads), scheduler.threads)
        chunk = min(turn if scheduler.row_seconds else _FIRST_CHUNK, _LARGEST_CHUNK)
        chunk = min(chunk, math.ceil(count / threads))
        # Besides the jobs under way, the consumer holds one and may be about to drop another.
        batches_alive = len(requests) * (max(scheduler.prefetch, ahead + 1) + 2)
        with kernels_in(scheduler.stores.cache):
            rows = Rows(backend.runtime, requests, self._dataset, chunk)
            job = backend.start(rows, batches_alive)
        uses_permits = scheduler.stays_in_kernel(job)
        if uses_permits and len(requests) == 1 and not scheduler.gil_is_busy:
            shared = round(count / self._rows_in_a_turn(_QUIET_TURN_SECONDS))
            threads = min(max(shared, 1), scheduler.threads)
        return ScheduledJob(job, threads, uses_permits)


class _Running(Generic[SomeJob, Outcome]):
    """What a pass holds in one process: its threads, its jobs and the stores' files."""

    def __init__(self, scheduler: Scheduler[SomeJob, Outcome]) -> None:
        self.jobs: deque[ScheduledJob[SomeJob, Outcome]] = deque()
        self.process, self._stores = os.getpid(), scheduler.stores
        lend = partial(_lent_workspace, scheduler.backend.runtime, scheduler.stores.cache)
        self.pool = ThreadPool(scheduler.threads, lend, scheduler.finish)
        upload = scheduler.upload
        self._uploader = Uploader(scheduler.uploaders, lend, upload) if upload else None
        self._uploading = 0  # how many of the oldest jobs the uploader has been given
        self._stores.open(will_refresh=True)
        # A finalizer also runs at exit, before the memory that kernels write to can be freed.
        end = partial(_end, self.process, self.pool, self._uploader, self.jobs, self._stores)
        self.end = weakref.finalize(self, end)

    def submit(self, scheduled: ScheduledJob[SomeJob, Outcome]) -> None:
        self.jobs.append(scheduled)
        self.pool.submit(scheduled)

    def wait_for_oldest(self, seconds: float) -> bool:
        jobs = list(self.jobs)
        if not jobs:  # Another thread has closed the pass.
            return True
        if self._uploader:
            # Only the next few jobs are uploaded, so batches do not pile up in the GPU's memory.
            for scheduled in jobs[self._uploading : self._uploader.size]:
                self._uploader.submit(scheduled)
                self._uploading += 1
        self.pool.hurry(jobs[0])
        return (jobs[0].uploaded if self._uploader else jobs[0].finished).wait(seconds)

    def pop_oldest(self) -> None:
        self.jobs.popleft().job.rows.samples.close()
        self._uploading = max(self._uploading - 1, 0)
        self._stores.refresh()  # One pass can span many epochs.


@contextmanager
def _lent_workspace(runtime: Runtime, cache: Path | None) -> Iterator[Workspace]:
    with runtime.workspace() as workspace, kernels_in(cache):
        yield workspace


def _end(
    process: int,
    pool: ThreadPool[SomeJob, Outcome],
    uploader: Uploader[SomeJob, Outcome] | None,
    jobs: deque[ScheduledJob[SomeJob, Outcome]],
    stores: Stores,
) -> None:
    if process != os.getpid():
        return
    # The garbage collector can run on any thread, and a thread cannot wait for itself.
    if pool.includes_this_thread() or (uploader and uploader.includes_this_thread()):
        return threading.Thread(target=_end, args=(process, pool, uploader, jobs, stores)).start()
    for scheduled in list(jobs):
        scheduled.fail(InterruptedError())
    pool.stop()
    if uploader:
        for scheduled in list(jobs):
            scheduled.finished.set()
        uploader.stop()
    jobs.clear()
    stores.close()
