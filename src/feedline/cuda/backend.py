"""The backend that makes batches on a GPU. Any threads stage a job's rows, and one launches it."""

import threading
from functools import partial

import numpy as np

from feedline.cuda import records
from feedline.cuda.blocks import Block, send_block
from feedline.cuda.device import STREAM_BYTES, Device, Pool
from feedline.cuda.staging.registry import HAS_STAGER, STAGERS, name_of
from feedline.cuda.staging.rows import FIRST_LEVEL, stage_rows
from feedline.cuda.staging.upload import UPLOAD_BUILDER
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.plan.operations import NO_KIND
from feedline.plan.program import DEEP_GROWTH
from feedline.runtime.batches import Allocator, Batches
from feedline.runtime.buffers import POOLED_BYTES, BufferPool
from feedline.runtime.rows import Rows
from feedline.runtime.workspace import Counts, Runtime, Workspace

_JOB_BYTES = 104 << 20  # Three such jobs and three streams stay under 1.3 GB.
_STREAM_SHARE = 0.8  # The rest is for jobs whose images are larger than the last one's.
_TASKS_PER_OPERATION = 8  # at most
_FIRST_ROOM = 2 << 20
_ROW_BYTES = 250 << 10  # This is twice a whole photo, since a second block costs another wave.
_MOST_BLOCK_BYTES = 63 << 20  # torch rounds pinned memory up to a power of two.
_KEPT_BLOCKS = 64
_BYTE = np.dtype(np.uint8)


class GpuBackend:
    """A `Backend` whose batches are tensors on a device."""

    on_gpu = True

    def __init__(self, runtime: Runtime, device: Device) -> None:
        self.runtime, self.device = runtime, device
        self.allocator = Allocator(runtime, partial(Pool, device))
        self.room = np.array([_FIRST_ROOM], np.int64)  # as `records.STAGE` describes it
        self.stream_bytes_per_row = 0  # in the latest job
        # In deterministic mode, torch's own pool would fill a block each time that it gave it out.
        self._pinned = BufferPool(device.pinned)
        device.load_kernels()

    def start(self, rows: Rows, keep: int) -> "GpuJob":
        return GpuJob(rows, Batches(rows, self.allocator, keep), self)

    def most_rows(self) -> int | None:
        """As many as go in one wave, since a wave costs about the same however few it has."""
        if not self.allocator.row_bytes:
            return None
        if not self.stream_bytes_per_row:
            return 0
        in_a_wave = int(_STREAM_SHARE * STREAM_BYTES / self.stream_bytes_per_row)
        return min(_JOB_BYTES // self.allocator.row_bytes, in_a_wave)

    def free(self) -> None:
        self.runtime.free()
        self._pinned.clear()

    def block(self, rows: int, least: int = 0) -> Block:
        """A block for a job of that many rows, with room for an upload that claims `least`."""
        if least > _MOST_BLOCK_BYTES:  # Pooling it would make all later blocks as large.
            return Block(self.device.pinned(least))
        size = max(min(rows * max(least, _ROW_BYTES), _MOST_BLOCK_BYTES), POOLED_BYTES)
        return Block(self._pinned.take((size,), _BYTE, _KEPT_BLOCKS))


class GpuJob:
    """A `BatchJob`. Its batches are allocated by `finish`, so it holds no GPU memory till then."""

    on_gpu = True

    def __init__(self, rows: Rows, batches: Batches, backend: GpuBackend) -> None:
        self.rows, self.batches, self._backend = rows, batches, backend
        pipeline = rows.runtime.pipeline
        # Staging fills these for each row that loads.
        self._on_cpu, self._lacking = np.empty((2, len(rows)), np.int64)
        # The operations that a deep image adds take one task each.
        most_tasks = (_TASKS_PER_OPERATION + DEEP_GROWTH - 1) * pipeline.most_operations
        self._levels = FIRST_LEVEL + most_tasks + 1
        self._blocks: list[Block] = []
        self._growing = threading.Lock()
        self.decoded_on_gpu = 0  # `finish` sets this.
        self._stage = np.zeros(1, records.STAGE)
        stage = self._stage[0]
        stage["room"], stage["most_work"] = address_of(backend.room), STREAM_BYTES * 7 // 8
        schema = rows.runtime.schema
        tasks = sum(1 if layer.holds_ids else self._levels + 1 for layer in schema.layers)
        stage["most_tasks"] = tasks * len(pipeline.views)
        stage["least_on_cpu"] = records.NOTHING
        stage["on_cpu"], stage["lacking"] = address_of(self._on_cpu), address_of(self._lacking)
        stage["has_stager"], stage["stagers"] = address_of(HAS_STAGER), STAGERS.address

    def work(self, workspace: Workspace) -> None:
        self.rows.run(workspace, self._stage_rows, keep_bytes=True)

    def finish(self, workspace: Workspace) -> None:
        """Launches the kernels. The CPU decodes again each file that the GPU has doubts about."""
        if self.rows.is_cancelled:  # Some rows may never have been staged.
            raise InterruptedError
        count = len(self.rows)
        doubted = np.zeros(count, bool)
        needed = sum(block.record.item()[-1] for block in self._blocks)
        self._backend.stream_bytes_per_row = needed // count + 1
        self._allocate()
        self._send_blocks(doubted)
        if np.count_nonzero(doubted):
            self._stage["least_on_cpu"] = records.DECODING
            self._stage_again(workspace, doubted)
            moved = np.zeros(count, bool)  # A batch may get its shape only once a row has failed.
            for rows in self._allocate():
                moved[rows] = True
            self._stage_again(workspace, moved & ~doubted)
            self._send_blocks(doubted)
        if self.rows.samples.needs_preparing:
            self.rows.samples.release(0, count)
        self._count(workspace.counts)

    def _allocate(self) -> list[slice]:
        """Allocates each output whose shape has just become clear. Returns the rows of those."""
        allocated = self.batches.allocate_planned()
        # The kernels do not write the padding, so each batch is filled before they run.
        padding = self.rows.runtime.pipeline.options.padding
        if padding and not padding.as_list:
            for _, output in allocated:
                for number, layer in enumerate(self.rows.runtime.schema.layers):
                    tensor = output[layer.name]
                    fill = self._backend.allocator.fill(tensor.itemsize, number)
                    tensor[...] = padding.id_fill if layer.holds_ids else fill.item()
        return [rows for rows, _ in allocated]

    def _count(self, counts: Counts) -> None:
        on_cpu, lacking = self._on_cpu, self._lacking
        if self.rows.failures or self.rows.runtime.pipeline.tiling:
            loaded = self.rows.loaded
            on_cpu, lacking = on_cpu[loaded], lacking[loaded]
        self.decoded_on_gpu = len(on_cpu) - int(np.count_nonzero(on_cpu))
        counts.decoded_on_gpu += self.decoded_on_gpu
        counts.ran_on_cpu.update(map(name_of, lacking[lacking != NO_KIND].tolist()))

    def _stage_rows(self, workspace: Workspace, cursor: np.ndarray) -> int:
        builder = np.zeros(1, UPLOAD_BUILDER)
        arguments = self.rows.record, workspace.array, cursor, self._stage, builder
        if not self._blocks:
            self._add_block(0)
        while (result := stage_rows(*arguments)) == records.BLOCK_FULL:
            self._add_block(int(builder["finished"][0]))
        if result == status.UNCOMPILED:
            STAGERS.fill()
        return result

    def _add_block(self, least: int) -> None:
        with self._growing:
            last = self._blocks[-1].record[0] if self._blocks else None
            # If the last block has room, another thread has just added it.
            if last is None or last["claimed"] > last["size"]:
                block = self._backend.block(len(self.rows), least)
                # Other threads start staging once they see a block, so its address is set first.
                self._stage["block"] = address_of(block.record)
                self._blocks.append(block)

    def _stage_again(self, workspace: Workspace, rows: np.ndarray) -> None:
        for row in np.flatnonzero(rows).tolist():
            self.rows.run_again(workspace, self._stage_rows, row)

    def _send_blocks(self, doubted: np.ndarray) -> None:
        device, store = self._backend.device, self.rows.runtime.seek_store
        while self._blocks and not self.rows.is_cancelled:
            send_block(device, self._blocks.pop(), self._levels, self.rows.record, store, doubted)
