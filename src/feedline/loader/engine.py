"""Indices in, batches out, in order and ahead of time."""

import math
import os
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from feedline.cache.location import CacheOption, cache_root
from feedline.codecs.blob_store import BlobStore
from feedline.codecs.seek_store import SeekStore
from feedline.cpu.executor import Executor
from feedline.cpu.job import Job
from feedline.cpu.pixel_cache import PixelCache
from feedline.cpu.worker import Worker
from feedline.datasets.dataset import Dataset
from feedline.errors import ConfigError
from feedline.jit.kernel import kernels_in
from feedline.loader.assembly import Assembly, Request, Result
from feedline.loader.cores import fair_share
from feedline.loader.crew import Crew, Task
from feedline.loader.delivery import Delivery
from feedline.loader.mixing import Mixing
from feedline.loader.sending import Senders
from feedline.loader.stats import PassClock, Stats
from feedline.plan.pipeline import Builder, Pipeline
from feedline.transforms import arguments
from feedline.transforms.base import as_steps

_TURN_SECONDS = 0.05  # that a thread should work between two waits for the GIL
_JOB_BYTES = 64 << 20  # small batches are made together up to this much
_JOB_BATCHES = 256
_CHUNK_ROWS = 64  # the most whose bytes one thread has prepared at once
_REFRESH_SECONDS = 20  # between looks at what other ranks have cached
_WAKE_SECONDS = 0.2  # a wait without a limit does not hear Ctrl-C everywhere


class Engine:
    """Checks its arguments when it is made, and holds no thread or file between passes."""

    def __init__(
        self,
        dataset: Dataset,
        steps: Any,
        *,
        threads: int | None = None,
        prefetch: int = 2,
        device: Any = None,
        dtype: Any = None,
        layout: str | None = None,
        cache: CacheOption = None,
        index_cache: CacheOption = None,  # another place for the seek index alone
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise ConfigError(f"Expected a dataset from feedline.open, not {type(dataset)}.")
        self.dataset, self.stats, self.cache = dataset, Stats(), cache_root(cache)
        self.threads = fair_share() if threads is None else arguments.count("threads", threads)
        self._prefetch = arguments.count("prefetch", prefetch)
        builder = Builder()
        builder.extend(as_steps(steps))
        for view in builder.dataset_views:
            self.dataset = view(self.dataset)
        if dtype is not None:
            builder.options.dtype = arguments.dtype_name(dtype)
        if layout is not None:
            builder.options.layout = arguments.one_of("layout", layout, arguments.LAYOUTS)
        if dataset.has_masks:  # which a JPEG that is decoded smaller would no longer fit
            builder.options.draft = 0, 0
        self.delivery = Delivery(device, builder.options)
        index_root = self.cache if index_cache is None else cache_root(index_cache)
        self.seek_store = SeekStore(index_root, dataset.identity, len(dataset))
        with kernels_in(self.cache):
            self.pipeline = Pipeline(builder)
            self.mixing = Mixing(self.pipeline, self.dataset) if builder.batch_steps else None
            self.stores: list[BlobStore] = [self.seek_store]
            pixel_cache = 0
            if builder.options.cached_bytes:
                pixels = PixelCache(self.cache, self.pipeline, dataset.identity, len(dataset))
                self.stores.append(pixels)
                pixel_cache = pixels.record_address
            self.executor = self.delivery.executor(
                self.pipeline, dataset.has_masks, (self.seek_store.address, pixel_cache), self.stats
            )
        self._has_device = device is not None
        self._row_seconds = 0.0  # of one thread; 0 until measured
        self._passes: weakref.WeakSet[_Pass] = weakref.WeakSet()

    def run(self, requests: Iterable[Request]) -> Generator[Result, None, None]:
        """One pass. Closing or dropping the generator stops its threads."""
        waiting, clock = iter(requests), PassClock(self.stats)
        current = _Pass(self)
        try:
            self._fill(current, waiting)
            while current.tasks:
                task, began = current.tasks[0], time.perf_counter()
                work = current.next_work()
                self._count_wait(task, began, clock)
                self._fill(current, waiting)
                for batch in range(len(work.requests)):
                    with clock.charging("transfer" if self._has_device else None):
                        ready = [self._hand_over(work.take(batch))]
                    with clock.charging("consumer"):
                        yield ready.pop()  # so that this frame does not keep the batch alive
                    if current.ended:
                        raise ConfigError("The loader was closed during this pass.")
                if current.process != os.getpid():  # a fork has the jobs, but not their threads
                    unmade = [request for task in current.tasks for request in task.work.requests]
                    current, waiting = _Pass(self), chain(unmade, waiting)
                    self._fill(current, waiting)
        finally:
            current.end()

    def close(self) -> None:
        """Stops every pass, and gives back the memory that is kept for the next."""
        for running in list(self._passes):
            running.end()
        self.executor.free()
        if self.mixing:
            self.mixing.free()
        if self.delivery.card:
            self.delivery.card.free()

    def _count_wait(self, task: Task, began: float, clock: PassClock) -> None:
        work: _Work = task.work
        if self.delivery.card:  # what came after the threads' work was the upload and the card's
            clock.charge("transfer", max(work.sent_at - max(task.done_at, began), 0))
        finishing: Any = Counter({"augmenting": task.done_at - task.worked_at})  # mostly mixing
        self.stats.seconds.update(finishing)
        clock.share_rest(sum((turn for turn, _ in work.turns), finishing))

    def _fill(self, current: "_Pass", waiting: Iterator[Request]) -> None:
        """Submits jobs until every thread has a long turn in hand and another job waits."""
        self._passes.add(current)
        while current.process == os.getpid() and self._has_room(current.tasks):
            if (first := next(waiting, None)) is None:
                return
            size, turn = len(first.indices), self._rows_in_a_turn()
            room = _JOB_BYTES // (size * (self.executor.bytes_per_sample() or _JOB_BYTES))
            requests = [first, *islice(waiting, max(min(turn // size, room, _JOB_BATCHES) - 1, 0))]
            sizes = [len(request.indices) for request in requests]
            hands = min(max(sum(sizes) // turn, 1), self.threads)
            chunk = min(
                math.ceil(sum(sizes) / hands), turn if self._row_seconds else 8, _CHUNK_ROWS
            )
            keep = len(requests) * (max(self._prefetch, len(current.tasks) + 1) + 2)
            indices = np.concatenate([request.indices for request in requests], dtype=np.int64)
            keys = np.concatenate([request.keys for request in requests], dtype=np.int64)
            with kernels_in(self.cache):
                job = self.executor.job(self.dataset.samples(indices), keys, sizes, chunk, keep)
            current.submit(Task(_Work(job, requests, self), hands))

    def _has_room(self, tasks: "deque[Task]") -> bool:
        if tasks and not self.executor.bytes_per_sample():
            return False  # until the first job has shown what shape to allocate
        spare_hands = sum(task.hands for task in tasks) - (tasks[-1].hands if tasks else 0)
        ahead = sum(len(task.work.requests) for task in tasks)
        return spare_hands < self.threads + self.delivery.senders or ahead < self._prefetch

    def _rows_in_a_turn(self) -> int:
        return max(int(_TURN_SECONDS / self._row_seconds), 1) if self._row_seconds else 1

    def _hand_over(self, result: Result) -> Result:
        self.stats.batches += 1
        self.stats.samples += result.request.samples - len(result.errors)
        self.stats.skipped += len(result.errors)
        result.batch = self.delivery.hand_over(result.batch)
        return result

    def _count(self, work: "_Work") -> None:
        for seconds, by_pillow in work.turns:
            self.stats.seconds.update(seconds)
            self.stats.decoded_by_pillow += by_pillow
        self.stats.decoded_on_gpu += work.card_counts[0]
        self.stats.ran_on_cpu.update(work.card_counts[1])
        measured = sum(seconds.total() for seconds, _ in work.turns) / work.job.bounds[-1]
        self._row_seconds = (measured + (self._row_seconds or measured)) / 2


class _Work(Assembly):
    """A job as the crew sees it."""

    def __init__(self, job: Job, requests: list[Request], engine: Engine) -> None:
        super().__init__(job, requests, engine.dataset, engine.mixing)
        self.turns: list[tuple[Counter[str], int]] = []
        self.card_counts: tuple[int, Counter[str]] = 0, Counter()
        self._delivery, self.sent_at = engine.delivery, 0.0

    def work(self, worker: Worker) -> None:
        self.job.work(worker)
        self.turns.append(worker.take_counts())

    def finish(self, worker: Worker) -> None:
        if not self.job.on_card:
            super().finish(worker)

    def send(self, worker: Worker) -> None:
        """Leaves every batch complete on the card."""
        with self._delivery.card.lane():
            if self.job.on_card:
                self.card_counts = self.job.launch(worker)  # type: ignore[attr-defined]
                self.turns.append(worker.take_counts())
            results = self.assemble_all(worker)
            sent = [self._delivery.send(result.batch) for result in results]
        for result, batch in zip(results, sent, strict=True):
            result.batch = batch
        self.sent_at = time.perf_counter()

    def cancel(self) -> None:
        self.job.cancel()


class _Pass:
    """What one pass holds: its threads, its unfinished jobs and the cache's files."""

    def __init__(self, engine: Engine) -> None:
        self.tasks: deque[Task] = deque()
        self.process, self._engine = os.getpid(), engine
        hired = partial(_hired, engine.executor, engine.cache)
        self._crew = Crew(engine.threads, hired)
        self._senders = Senders(engine.delivery.senders, hired)
        with kernels_in(engine.cache):
            for store in engine.stores:
                store.open()
        # A finalizer also runs at exit, before the memory that kernels write to can be freed.
        self.end = weakref.finalize(
            self, _end, self.process, self._crew, self._senders, self.tasks, engine.stores
        )

    @property
    def ended(self) -> bool:
        return not self.end.alive

    def submit(self, task: Task) -> None:
        self.tasks.append(task)
        self._crew.submit(task)

    def next_work(self) -> _Work:
        task, began = self.tasks[0], time.perf_counter()
        last = self._senders.next_of(self.tasks)
        while not last.done.wait(_WAKE_SECONDS):
            if self.ended:
                break
        if self.ended:
            raise ConfigError("The loader was closed during this pass.")
        self.tasks.popleft()
        task.work.job.samples.close()
        if error := task.error or last.error:
            raise error
        self._engine.stats.seconds_waited += time.perf_counter() - began
        self._engine._count(task.work)
        with kernels_in(self._engine.cache):
            for store in self._engine.stores:  # one pass can span many epochs
                store.refresh(after_seconds=_REFRESH_SECONDS)
        return task.work


@contextmanager
def _hired(executor: Executor, cache: Path | None) -> Iterator[Worker]:
    worker = executor.hire()
    with kernels_in(cache):
        yield worker
    executor.dismiss(worker)


def _end(
    process: int, crew: Crew, senders: Senders, tasks: "deque[Task]", stores: list[BlobStore]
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
