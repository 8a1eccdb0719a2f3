"""Indices in, batches out, in order and ahead of time."""

import gc
import math
import os
import time
import weakref
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from feedline.cache.location import CacheOption, cache_root
from feedline.codecs.seek_store import SeekStore
from feedline.cpu.pixel_cache import PixelCache
from feedline.cuda.failure import KernelFailure
from feedline.datasets.dataset import Dataset
from feedline.distributed.cores import fair_share
from feedline.engine.assembly import BatchRequest, Result
from feedline.engine.device_output import Delivery
from feedline.engine.mixing import Mixing
from feedline.engine.scheduled_job import Work
from feedline.engine.scheduler import Pass
from feedline.engine.stats import PassClock, Stats
from feedline.engine.thread_pool import Task
from feedline.errors import ConfigError
from feedline.jit.kernel import kernels_in
from feedline.plan.pipeline import Builder, Pipeline
from feedline.storage.keyed_store import KeyedStore
from feedline.transforms import arguments
from feedline.transforms.base import as_steps

_TURN_SECONDS = 0.05  # that a thread should work between two waits for the GIL
_JOB_BATCHES = 256
_MOST_STAGED_JOBS = 16  # Each holds pinned memory, so more threads than this share them.
_CHUNK_ROWS = 64  # the most whose bytes one thread has prepared at once
_BLOCKED_SHARE = 0.25  # of the threads' time, from which more of them hide the storage's delay
_SPARES_A_THREAD, _MOST_SPARES = 3, 24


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
        self._may_add_threads = threads is None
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
            self.stores: list[KeyedStore] = [self.seek_store]
            pixel_cache = 0
            if builder.options.cached_bytes:
                pixels = PixelCache(self.cache, self.pipeline, dataset.identity, len(dataset))
                self.stores.append(pixels)
                pixel_cache = pixels.record_address
            self._store_addresses = self.seek_store.address, pixel_cache
            self.executor = self.delivery.executor(
                self.pipeline, dataset.has_masks, self._store_addresses, self.stats
            )
        self._has_device = device is not None
        self._row_seconds = 0.0  # of one thread; 0 until measured
        self._passes: weakref.WeakSet[Pass] = weakref.WeakSet()

    def run(self, requests: Iterable[BatchRequest | None]) -> Generator[Result, None, None]:
        """One pass. Closing or dropping the generator stops its threads.

        A None says that no request is ready: a job is made of those so far, and more are asked for
        later. If no job is under way then, the pass ends.
        """
        waiting, clock = iter(requests), PassClock(self.stats)
        current = self._begin_pass()
        try:
            self._fill(current, waiting)
            while current.tasks:
                task, began = current.tasks[0], time.perf_counter()
                if (work := self._next_work(current)) is None:
                    current, waiting = self._begin_again(current, waiting)
                    del task
                    gc.collect()  # The failed jobs' tracebacks hold their memory on the GPU.
                    self.delivery.gpu.free()
                    self._fill(current, waiting)
                    continue
                self._count(work)
                self._count_wait(task, began, clock)
                if self._may_add_threads and work.share_blocked() > _BLOCKED_SHARE:
                    spares = min(_SPARES_A_THREAD * self.threads, _MOST_SPARES)
                    current.grow_to(self.threads + spares)
                self._fill(current, waiting)
                for batch in range(len(work.requests)):
                    with clock.charging("transfer" if self._has_device else None):
                        ready = [self._hand_over(work.take(batch))]
                    with clock.charging("consumer"):
                        yield ready.pop()  # so that this frame does not keep the batch alive
                    current.check_open()
                if current.process != os.getpid():  # a fork has the jobs, but not their threads
                    current, waiting = self._begin_again(current, waiting)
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
        if self.delivery.gpu:
            self.delivery.gpu.free()

    def _begin_pass(self) -> Pass:
        current = Pass(self.executor, self.stores, self.cache, self.threads, self.delivery.senders)
        self._passes.add(current)
        return current

    def _begin_again(
        self, old: Pass, waiting: Iterator[BatchRequest | None]
    ) -> tuple[Pass, Iterator[BatchRequest | None]]:
        """A new pass, which first makes the batches that the old one has not delivered."""
        unmade = [request for task in old.tasks for request in task.work.requests]
        old.end()
        return self._begin_pass(), chain(unmade, waiting)

    def _next_work(self, current: Pass) -> Work | None:
        """None if the GPU's kernels have failed, after which the CPU makes all jobs."""
        try:
            return current.next_work()
        except KernelFailure as failure:
            if self.stats.gpu:  # Another pass of this engine may have been here first.
                reason = f"the kernels failed during a pass ({failure})"
                self.executor = self.delivery.cpu_executor(
                    self.pipeline, self._store_addresses, self.stats, reason
                )
            return None

    def _count_wait(self, task: Task, began: float, clock: PassClock) -> None:
        work: Work = task.work
        self.stats.seconds_waited += time.perf_counter() - began
        if self.delivery.gpu:  # what came after the threads' work was the upload and the GPU's
            clock.charge("transfer", max(work.sent_at - max(task.done_at, began), 0))
        finishing: Any = Counter({"augmenting": task.done_at - task.worked_at})  # mostly mixing
        self.stats.seconds.update(finishing)
        clock.share_rest(sum((turn for turn, _ in work.turns), finishing))

    def _fill(self, current: Pass, waiting: Iterator[BatchRequest | None]) -> None:
        """Submits jobs until every thread has a long turn in hand and another job waits."""
        while current.process == os.getpid() and self._has_room(current.tasks):
            try:
                first = next(waiting)
            except StopIteration:
                return current.submitted_all()
            if first is None:
                return
            size, turn = len(first.indices), self._rows_in_a_turn()
            together = min(turn, self.executor.most_rows()) // size
            more = islice(waiting, max(min(together, _JOB_BATCHES) - 1, 0))
            requests: list[BatchRequest] = [
                first,
                *iter(partial(next, more, None), None),
            ]  # to a None
            sizes = [len(request.indices) for request in requests]
            fewest = math.ceil(self.threads / _MOST_STAGED_JOBS) if self.stats.gpu else 1
            hands = min(max(round(sum(sizes) / turn), fewest), self.threads)
            chunk = min(
                math.ceil(sum(sizes) / hands), turn if self._row_seconds else 8, _CHUNK_ROWS
            )
            keep = len(requests) * (max(self._prefetch, len(current.tasks) + 1) + 2)
            indices = np.concatenate([request.indices for request in requests], dtype=np.int64)
            keys = np.concatenate([request.keys for request in requests], dtype=np.int64)
            with kernels_in(self.cache):
                job = self.executor.job(self.dataset.samples(indices), keys, sizes, chunk, keep)
            work = Work(job, requests, self.dataset, self.mixing, self.delivery)
            current.submit(Task(work, hands))

    def _has_room(self, tasks: deque[Task]) -> bool:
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

    def _count(self, work: Work) -> None:
        for seconds, by_pillow in work.turns:
            self.stats.seconds.update(seconds)
            self.stats.decoded_by_pillow += by_pillow
        self.stats.decoded_on_gpu += work.gpu_counts[0]
        self.stats.ran_on_cpu.update(work.gpu_counts[1])
        measured = sum(seconds.total() for seconds, _ in work.turns) / work.job.bounds[-1]
        self._row_seconds = (measured + (self._row_seconds or measured)) / 2
