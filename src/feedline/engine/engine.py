"""Turns requests into batches. Every interface that makes batches does it through an `Engine`."""

import gc
import logging
import os
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from feedline.cache.location import CacheOption, cache_root
from feedline.codecs.seek_files import PortableSeekStore
from feedline.cpu.backend import CpuBackend, CpuJob
from feedline.cpu.pixel_cache import PixelCache
from feedline.cuda.failure import KernelFailure
from feedline.datasets.dataset import Dataset
from feedline.datasets.schema import Schema
from feedline.engine.assembly import Assembler, Ready, Result
from feedline.engine.device_output import DeviceOutput
from feedline.engine.first_start import compiling_usual_kernels
from feedline.engine.mixing import Mixing
from feedline.engine.patches import prepare_for_patches
from feedline.engine.scheduler import Pass, Scheduler
from feedline.engine.stats import PassClock, Stats
from feedline.engine.stores import Stores
from feedline.engine.thread_pool import ScheduledJob
from feedline.errors import ConfigError
from feedline.jit.kernel import kernels_in
from feedline.plan.pipeline import Builder, Pipeline
from feedline.runtime import permits
from feedline.runtime.backend import Backend, BatchJob, run_now
from feedline.runtime.batches import Pool, output_names
from feedline.runtime.buffers import BufferPool
from feedline.runtime.request import BatchRequest
from feedline.runtime.target_values import has_target_values
from feedline.runtime.workspace import Runtime, Workspace
from feedline.storage.keyed_store import KeyedStore
from feedline.transforms import arguments
from feedline.transforms.base import StepsLike, as_steps
from feedline.type_hints import DeviceLike, DtypeLike, Layout

_log = logging.getLogger("feedline")


class Engine:
    """Runs a list of steps, ahead of time on threads (`run`) or at once (`run_now`).

    Given a `Schema` in place of a dataset, it takes its sources from each request. It checks its
    arguments when it is made, and holds no thread or file between calls.
    """

    def __init__(
        self,
        data: Dataset | Schema,
        steps: StepsLike,
        *,
        threads: int | None = None,
        prefetch: int = 2,
        device: DeviceLike | None = None,
        dtype: DtypeLike | None = None,
        layout: Layout | None = None,
        cache: CacheOption = None,
        index_cache: CacheOption = None,
        new_pool: Callable[[], Pool] = BufferPool,
        seek_index: tuple[bytes, int] = (b"given", 0),
    ) -> None:
        """`index_cache` moves the seek index alone. `new_pool` gives the CPU's batches memory.

        Without a dataset, `seek_index` names the index and says about how many files it will have.
        """
        if not isinstance(data, Dataset | Schema):
            raise ConfigError(f"Expected a dataset from feedline.open, not {type(data)}.")
        self.stats, self.cache = Stats(), cache_root(cache)
        self.schema = data if isinstance(data, Schema) else data.schema
        builder = _built(steps, self.schema, dtype, layout)
        self._dataset = None if isinstance(data, Schema) else data
        for view in builder.dataset_views:
            self._dataset = view(self.dataset)
        if builder.options.target_values is None and self._dataset is not None:
            builder.options.target_values = has_target_values(self._dataset)
        identity, count = seek_index if isinstance(data, Schema) else (data.identity, len(data))
        index_root = self.cache if index_cache is None else cache_root(index_cache)
        self.seek_store = PortableSeekStore(index_root, identity, count)
        names = output_names(self.schema, builder.options)
        self._refuse_fields_named((*names, "key") if builder.options.reports_keys else names)
        self.output = DeviceOutput(device, builder.options, names)
        with kernels_in(self.cache), compiling_usual_kernels(self._dataset, bool(self.output.gpu)):
            self.pipeline = Pipeline(builder)
            stores: list[KeyedStore] = [self.seek_store]
            pixel_cache = 0
            if builder.options.cached_bytes:
                stores.append(pixels := PixelCache(self.cache, self.pipeline, identity, count))
                pixel_cache = pixels.record_address
            self._runtime = Runtime(
                self.pipeline, self.schema, self.seek_store.address, pixel_cache
            )
            self._mixing = Mixing(self._runtime, self._dataset) if builder.batch_steps else None
            backend = self._first_backend(new_pool)
        self._stores, self._stores_held_by = Stores(self.cache, stores), 0
        self._assembler, gpu = Assembler(self._runtime, self._mixing, self.output), self.output.gpu
        self.scheduler: Scheduler[BatchJob, Ready] = Scheduler(
            backend,
            self._stores,
            threads,
            prefetch,
            finish=self._assembler.finish,
            upload=self._assembler.upload if gpu else None,
            uploaders=gpu.stream_count if gpu else 0,
            stays_in_kernel=partial(_stays_in_kernel, self._assembler),
        )

    @property
    def dataset(self) -> Dataset:
        """The dataset as the steps see it. Some of them change its labels."""
        if self._dataset is None:
            raise ConfigError("This needs a dataset, but each request brings its own sources.")
        return self._dataset

    @property
    def threads(self) -> int:
        return self.scheduler.threads

    @threads.setter
    def threads(self, count: int) -> None:
        self.scheduler.threads = count

    def run(self, requests: Iterable[BatchRequest | None]) -> Generator[Result, None, None]:
        """One pass, in the order of the requests. Closing or dropping it stops its threads.

        A None says that no request is ready: a job is made of those so far, and more are asked for
        later. If no job is under way then, the pass ends.
        """
        clock = PassClock(self.stats)
        if self.pipeline.tiling:
            requests = (request and self._with_partners(request) for request in requests)
        with closing(self.scheduler.begin(requests, self._dataset)) as current:
            while scheduled := self._next_job(current):
                self._count(scheduled, current.waited, clock)
                for number in range(len(scheduled.job.rows.requests)):
                    # It is popped from a list, so that this frame does not keep it alive.
                    ready = [self._take(scheduled, number, clock)]
                    with clock.charging("consumer"):
                        yield ready.pop()
                    current.check_open()

    def run_now(self, requests: Sequence[BatchRequest]) -> list[Result]:
        """Makes the batches on the calling thread, and leaves `stats` alone.

        The requests must have the same sources.
        """
        requests = [*map(self._with_partners, requests)]
        is_held = self._stores_held_by == os.getpid()
        if is_held:
            self._stores.refresh()
        else:
            self._stores.open()
        try:
            return self._run_now(requests)
        except KernelFailure as failure:
            self._fall_back(failure)
            return self._run_now(requests)
        finally:
            if not is_held:
                self._stores.close()

    def hold_stores(self) -> None:
        """Keeps the cache's files open in this process, since opening outlasts a small batch."""
        if self._stores_held_by != os.getpid():
            self._stores.open()
            self._stores_held_by = os.getpid()
            weakref.finalize(self, _close_in, os.getpid(), self._stores)

    def close(self) -> None:
        """Stops every pass, and gives back the memory that is kept for the next."""
        self.scheduler.close()
        self.scheduler.backend.free()
        self._assembler.free()
        if self._mixing:
            self._mixing.free()
        if self.output.gpu:
            self.output.gpu.free()

    def _with_partners(self, request: BatchRequest) -> BatchRequest:
        """Draws the further sources of any mosaics from the rows' keys."""
        if self.pipeline.tiling is None or request.partners is not None:
            return request
        if not isinstance(request.sources, Dataset | None) or request.indices.ndim > 1:
            raise ConfigError(f"{self.pipeline.tiling!r} draws its own sources from a dataset.")
        with kernels_in(self.cache):
            drawn = self.pipeline.tiling.partners(
                request.keys, request.row_epochs, len(self.dataset)
            )
        return replace(request, partners=drawn)

    def _run_now(self, requests: Sequence[BatchRequest]) -> list[Result]:
        ready: Ready = {}

        def finish(job: BatchJob, workspace: Workspace) -> None:
            ready.update(self._assembler.finish(job, workspace))
            if self.output.gpu:
                ready.update(self._assembler.upload(job, workspace, ready))

        with kernels_in(self.cache):
            job = run_now(self.scheduler.backend, requests, self._dataset, finish)
            return [self._assembler.take(job, ready, number) for number in range(len(requests))]

    def _refuse_fields_named(self, names: Sequence[str]) -> None:
        fields = self._dataset.fields if self._dataset is not None else []
        if taken := [name for name in names if name in fields]:
            raise ConfigError(
                f"The steps add {taken[0]!r} to each batch, but the dataset has a field of that "
                "name. Open it without that field."
            )

    def _first_backend(self, new_pool: Callable[[], Pool]) -> Backend[BatchJob]:
        if (gpu := self.output.gpu) is None:
            if self.output.is_mps:
                self.stats.gpu_fallback = "there are no kernels for Apple's GPUs"
            return CpuBackend(self._runtime, new_pool)
        from feedline.cuda.backend import GpuBackend
        from feedline.cuda.self_test import obstacle

        if reason := obstacle(gpu, self.pipeline, self.schema):
            return self._backend_in_place_of_gpu(reason)
        self.stats.gpu = self.output.name
        return GpuBackend(self._runtime, gpu)

    def _backend_in_place_of_gpu(self, reason: str) -> CpuBackend:
        """It makes batches in pinned memory, from which they are uploaded."""
        assert self.output.gpu is not None
        self.stats.gpu, self.stats.gpu_fallback = None, reason
        _log.warning(
            "feedline: batches are made on the CPU and copied to the GPU, because %s", reason
        )
        return CpuBackend(self._runtime, partial(BufferPool, self.output.gpu.pinned))

    def _fall_back(self, failure: KernelFailure) -> None:
        if self.scheduler.backend.on_gpu:  # Another pass of this engine may have been here first.
            reason = f"the kernels failed during a pass ({failure})"
            self.scheduler.backend = self._backend_in_place_of_gpu(reason)

    def _next_job(self, current: Pass[BatchJob, Ready]) -> ScheduledJob[BatchJob, Ready] | None:
        """If the GPU's kernels fail, the CPU makes this job and all later ones."""
        try:
            return current.next_job()
        except KernelFailure as failure:
            self._fall_back(failure)
        current.start_over()
        gc.collect()  # The failed jobs' tracebacks hold their memory on the GPU.
        assert self.output.gpu is not None
        self.output.gpu.free()
        return current.next_job()

    def _take(
        self, scheduled: ScheduledJob[BatchJob, Ready], number: int, clock: PassClock
    ) -> Result:
        with clock.charging("transfer" if self.output.gives_tensors else None):
            result = self._assembler.take(scheduled.job, scheduled.outcome, number)
        self.stats.batches += 1
        self.stats.samples += result.request.samples - len(result.errors)
        self.stats.skipped += len(result.errors)
        return result

    def _count(
        self, scheduled: ScheduledJob[BatchJob, Ready], wait: tuple[float, float], clock: PassClock
    ) -> None:
        """Adds a finished job, and the consumer's wait for it, to the statistics."""
        stats, (began, ended) = self.stats, wait
        # Finishing a job is mostly mixing, and writing the views that were parked.
        worked = {"augmenting": scheduled.finished_at - scheduled.worked_at}
        for turn in scheduled.turns:
            for stage, seconds in turn.seconds.items():
                worked[stage] = worked.get(stage, 0) + seconds
            stats.decoded_by_pillow += turn.decoded_by_pillow
            stats.decoded_on_gpu += turn.decoded_on_gpu
            stats.ran_on_cpu.update(turn.ran_on_cpu)
        stats.seconds.update(worked)
        stats.seconds_waited += ended - began
        if self.output.gpu:  # What came after the threads' work was the upload and the GPU's.
            uploading = scheduled.uploaded_at - max(scheduled.finished_at, began)
            clock.charge("transfer", max(uploading, 0))
        clock.share_rest(worked)


def _built(
    steps: StepsLike, schema: Schema, dtype: DtypeLike | None, layout: Layout | None
) -> Builder:
    builder = Builder()
    builder.extend(as_steps(steps))
    if schema.objects is None:
        _refuse_steps_for_objects(builder)
    options = builder.options
    if dtype is not None:
        options.dtype = arguments.dtype_name(dtype)
    if layout is not None:
        options.layout = arguments.one_of("layout", layout, arguments.LAYOUTS)
    if len(schema.layers) > 1 or schema.objects or options.reports_geometry:
        options.draft = 0, 0  # Those would not fit a JPEG that is decoded smaller.
    if options.patching:
        prepare_for_patches(builder, schema)
    return builder


def _refuse_steps_for_objects(builder: Builder) -> None:
    for step in (step.transform for view in builder.views for step in view.steps):
        if reason := step.without_objects():
            raise ConfigError(
                f"{step!r} {reason}, but the dataset has no objects. Open it with boxes=True."
            )
    if builder.later:
        _refuse_steps_for_objects(builder.later)


def _stays_in_kernel(assembler: Assembler, job: BatchJob) -> bool:
    is_possible = permits.AVAILABLE and not assembler.copies_pixels
    return is_possible and isinstance(job, CpuJob) and job.stays_in_kernel


def _close_in(process: int, stores: Stores) -> None:
    if process == os.getpid():
        stores.close()
