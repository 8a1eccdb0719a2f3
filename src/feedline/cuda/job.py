"""Some whole batches being made on the GPU. Any threads stage their rows; then one launches."""

import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.cuda import records
from feedline.cuda.blocks import Block, send_block
from feedline.cuda.device import LANE_BYTES, Device
from feedline.cuda.staging.registry import HAS_STAGER, STAGERS, name_of
from feedline.cuda.staging.rows import FIRST_LEVEL, stage_rows
from feedline.cuda.staging.targets import aim, first_and_odd
from feedline.cuda.staging.upload import UPLOAD_BUILDER
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.plan.operations import NO_KIND
from feedline.plan.pipeline import DTYPES, Pipeline
from feedline.runtime.batches import Arrays, Output, Shape
from feedline.runtime.buffers import POOLED_BYTES, BufferPool
from feedline.runtime.job import Job, MixedShapes
from feedline.runtime.records import CURSOR
from feedline.runtime.workspace import Workspace

_TASKS_PER_OPERATION = 8  # at most
_FIRST_ROOM = 2 << 20
_ROW_BYTES = 250 << 10  # twice a whole photo, since a second block costs another wave
_MOST_BLOCK_BYTES = 63 << 20  # torch rounds pinned memory up to a power of two.
_KEPT_BLOCKS = 64
_BYTE = np.dtype(np.uint8)


class Shared:
    """What the jobs of one executor have in common."""

    def __init__(self, device: Device, seek_store: int) -> None:
        self.device, self.seek_store = device, seek_store
        self.room = np.array([_FIRST_ROOM], np.int64)  # as `records.STAGE` describes it
        self.lane_bytes_per_row = 0  # in the latest job
        # In deterministic mode, torch's own pool would fill a block each time that it gave it out.
        self.pinned = BufferPool(device.pinned)

    def block(self, rows: int, least: int = 0) -> Block:
        """A block for a job of that many rows, with room for an upload that claims `least`."""
        if least > _MOST_BLOCK_BYTES:  # Pooling it would make all later blocks as large.
            return Block(self.device.pinned(least))
        size = max(min(rows * max(least, _ROW_BYTES), _MOST_BLOCK_BYTES), POOLED_BYTES)
        return Block(self.pinned.take((size,), _BYTE, _KEPT_BLOCKS))


class GpuJob(Job):
    """A batch is allocated when it is launched, so that a staged job holds none of the GPU."""

    on_gpu = True

    def __init__(
        self, shared: Shared, pipeline: Pipeline, outputs: Sequence[Output], *rest: Any
    ) -> None:
        super().__init__(pipeline, (), *rest)
        self._shared, self._outputs = shared, outputs
        rows, views, options = len(self._keys), len(pipeline.views), pipeline.options
        # Staging fills these for each row that loads.
        self._found = np.empty((rows, views, len(Shape._fields)), np.int64)
        self._on_cpu, self._lacking = np.empty((2, rows), np.int64)
        self._placed: dict[tuple[int, int], tuple[Shape | MixedShapes, Arrays | None]] = {}
        self._levels = FIRST_LEVEL + _TASKS_PER_OPERATION * pipeline.most_operations + 1
        self._blocks: list[Block] = []
        self._growing = threading.Lock()
        stage = (
            0,
            address_of(shared.room),
            LANE_BYTES * 7 // 8,
            (self._levels + 1) * views,
            records.NOTHING,
            DTYPES.index(options.dtype) if options.dtype else -1,
            options.layout != "CHW",
            *map(address_of, [self._found, self._on_cpu, self._lacking]),
            address_of(HAS_STAGER),
            STAGERS.address,
        )
        self._stage = np.array([stage], records.STAGE)

    def launch(self, workspace: Workspace) -> tuple[int, Counter[str]]:
        """In a lane, once every row is staged. What the GPU doubts, the CPU decodes again.

        Returns how many images the GPU decoded, and how many each operation kept on the CPU.
        """
        if self.record[0]["cancelled"]:  # Some rows may never have been staged.
            raise InterruptedError
        rows = len(self._keys)
        doubted = np.zeros(rows, bool)
        needed = sum(block.record.item()[-1] for block in self._blocks)
        self._shared.lane_bytes_per_row = needed // rows + 1
        self._place()
        self._send_blocks(doubted)
        if np.count_nonzero(doubted):
            self._stage["least_on_cpu"] = records.DECODING
            self._stage_again(workspace, doubted)
            moved = np.zeros(rows, bool)  # A batch may get its place only once a row has failed.
            for placed in self._place():
                moved[placed] = True
            self._stage_again(workspace, moved & ~doubted)
            self._send_blocks(doubted)
        if self.samples.needs_preparing:
            self.samples.release(0, rows)
        loaded = self._failed == 0 if self.failures else slice(None)
        on_cpu, lacking = self._on_cpu[loaded], self._lacking[loaded]
        lacked = Counter(map(name_of, lacking[lacking != NO_KIND].tolist()))
        return len(on_cpu) - int(np.count_nonzero(on_cpu)), lacked

    def arrays(self, batch: int, workspace: Workspace | None) -> list[Arrays]:
        outputs = []
        for output, kind in enumerate(self._outputs):
            shape, arrays = self._placed.pop((batch, output))
            if isinstance(shape, MixedShapes):
                raise shape
            if shape.item:
                kind.learn(shape)
            outputs.append(arrays)
        return outputs  # type: ignore[return-value]

    def _release(self, start: int, stop: int) -> None:
        """The bytes stay until the GPU has vouched for them."""

    def _advance(self, workspace: Workspace, cursor: np.ndarray) -> int:
        return workspace.run(self, cursor, self._stage_rows)

    def _stage_rows(self, job: np.ndarray, workspace: np.ndarray, cursor: np.ndarray) -> int:
        builder = np.zeros(1, UPLOAD_BUILDER)
        if not self._blocks:
            self._add_block(0)
        while (
            result := stage_rows(job, workspace, cursor, self._stage, builder)
        ) == records.BLOCK_FULL:
            self._add_block(int(builder["finished"][0]))
        if result == status.UNCOMPILED:
            STAGERS.fill()
        return result

    def _add_block(self, least: int) -> None:
        with self._growing:
            last = self._blocks[-1].record[0] if self._blocks else None
            if last is None or last["claimed"] > last["size"]:  # or another thread has seen to it
                block = self._shared.block(len(self._keys), least)
                # In this order, because other threads start staging once they see a block.
                self._stage["block"] = address_of(block.record)
                self._blocks.append(block)

    def _stage_again(self, workspace: Workspace, rows: np.ndarray) -> None:
        for row in np.flatnonzero(rows).tolist():
            self._run(workspace, np.array([(row, row + 1)], CURSOR))

    def _send_blocks(self, doubted: np.ndarray) -> None:
        device, store = self._shared.device, self._shared.seek_store
        while self._blocks and not self.record[0]["cancelled"]:
            send_block(device, self._blocks.pop(), self._levels, self._targets, store, doubted)

    def _place(self) -> list[slice]:
        """Allocates each output whose shape has just become clear; returns the rows of those."""
        changed = []
        for output in range(len(self._outputs)):
            views = np.array([view.output == output for view in self._pipeline.views])
            for batch in range(len(self.bounds) - 1):
                rows = slice(*self.bounds[batch : batch + 2])
                shape = self._shape_of(rows, views, output)
                if shape != self._placed.get((batch, output), (None,))[0]:
                    arrays = self._allocate_on_gpu(rows, views, output, shape)
                    self._placed[batch, output] = shape, arrays
                    changed += [rows] * (arrays is not None)
        return changed

    def _shape_of(self, rows: slice, views: np.ndarray, output: int) -> Shape | MixedShapes:
        pair = np.empty(2, np.int64)
        count = first_and_odd(
            self._found, self._failed, rows.start, rows.stop, views, len(views), pair
        )
        slots = [divmod(slot, len(views)) for slot in pair[:count].tolist()]
        found = [(row, Shape(*self._found[row, view].tolist())) for row, view in slots]
        if count == 2:
            return MixedShapes(*found)
        return found[0][1] if found else self._outputs[output].expected

    def _allocate_on_gpu(
        self, rows: slice, views: np.ndarray, output: int, shape: Shape | MixedShapes
    ) -> Arrays | None:
        """Also points the views at their places, or at none if their shapes differ."""
        arrays, has_masks = None, self.samples.layers[1:] != ()
        if isinstance(shape, Shape):
            arrays = self._outputs[output].allocate(shape, rows.stop - rows.start, has_masks, 0)
        for column, tensor in enumerate(list[Any](arrays or (None, None))[: 1 + has_masks]):
            place = (0, 0) if tensor is None else (tensor.data_ptr(), tensor.nbytes // len(tensor))
            aim(self._targets, column, rows.start, rows.stop, views, len(views), *place)
        return arrays
