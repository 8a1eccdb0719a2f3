"""Some whole batches being made on the card. Any threads stage their rows; then one launches."""

import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.cpu.job import Job, MixedShapes
from feedline.cpu.outputs import Arrays, Output, Shape
from feedline.cpu.records import CURSOR
from feedline.cpu.worker import Worker
from feedline.cuda import records
from feedline.cuda.device import LANE_BYTES, Device
from feedline.cuda.launch import Block, run_block
from feedline.cuda.staging.parcel import DRAFT
from feedline.cuda.staging.rows import FIRST_LEVEL, stage_rows
from feedline.cuda.staging.twins import HAS_TWIN, STAGERS, name_of
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.plan.operations import NO_KIND
from feedline.plan.pipeline import DTYPES, Pipeline

_TASKS_PER_OPERATION = 8  # at most
_ROW_BYTES = 256 << 10  # twice a whole photo, since a second block costs another wave
_MOST_BLOCK_BYTES = 64 << 20


class CardJob(Job):
    """A batch is allocated when it is launched, so that a staged job holds none of the card."""

    on_card = True

    def __init__(
        self,
        device: Device,
        seek_store: int,
        room: np.ndarray,
        pipeline: Pipeline,
        outputs: Sequence[Output],
        *rest: Any,
    ) -> None:
        super().__init__(pipeline, (), *rest)
        self._device, self._seek_store, self._outputs = device, seek_store, outputs
        rows, views, options = len(self._keys), len(pipeline.views), pipeline.options
        self._found = np.zeros((rows, views, len(Shape._fields)), np.int64)
        self._notes = np.full((rows, 2), (records.DECODING, NO_KIND), np.int64)
        self._placed: dict[tuple[int, int], tuple[Shape | MixedShapes, Arrays | None]] = {}
        self._levels = FIRST_LEVEL + _TASKS_PER_OPERATION * pipeline.most_operations + 1
        self._blocks: list[Block] = []
        self._no_block, self._growing = np.zeros(1, records.BLOCK), threading.Lock()
        self._room, self._stage = room, np.zeros(1, records.STAGE)
        self._stage[0] = (
            address_of(self._no_block),
            address_of(room),
            LANE_BYTES * 7 // 8,
            (self._levels + 1) * views,
            records.NOTHING,
            DTYPES.index(options.dtype) if options.dtype else -1,
            options.layout != "CHW",
            address_of(self._found),
            address_of(self._notes),
            address_of(HAS_TWIN),
            STAGERS.address,
        )

    def launch(self, worker: Worker) -> tuple[int, Counter[str]]:
        """In a lane, once every row is staged. What the card doubts, the CPU decodes again.

        Returns how many images the card decoded, and how many each operation kept on the CPU.
        """
        doubted = np.zeros(len(self._keys), np.uint8)
        self._place()
        self._run_blocks(doubted)
        if doubted.any():
            self._stage["least_on_cpu"] = records.DECODING
            self._stage_again(worker, doubted != 0)
            self._stage_again(worker, self._place() & (doubted == 0))
            self._run_blocks(doubted)
        if self.samples.needs_preparing:
            self.samples.release(0, len(self._keys))
        on_cpu, lacking = self._notes[self._failed == 0].T
        return int((on_cpu == 0).sum()), Counter(map(name_of, lacking[lacking != NO_KIND].tolist()))

    def arrays(self, batch: int, worker: Worker | None) -> list[Arrays]:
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
        """The bytes stay until the card has vouched for them."""

    def _advance(self, worker: Worker, cursor: np.ndarray) -> int:
        return worker.run(self, cursor, self._stage_rows)

    def _stage_rows(self, job: np.ndarray, worker: np.ndarray, cursor: np.ndarray) -> int:
        draft = np.zeros(1, DRAFT)
        while (result := stage_rows(job, worker, cursor, self._stage, draft)) == records.BLOCK_FULL:
            with self._growing:
                block = (self._blocks[-1].record if self._blocks else self._no_block)[0]
                if block["claimed"] > block["size"]:  # or another thread has already seen to it
                    wanted = int(draft["finished"][0])
                    all_rows = len(self._keys) * max(wanted, _ROW_BYTES)
                    size = max(wanted, min(all_rows, _MOST_BLOCK_BYTES))
                    self._blocks.append(Block(self._device, size))
                    self._stage["block"] = address_of(self._blocks[-1].record)
        if result == status.UNCOMPILED:
            STAGERS.fill()
        return result

    def _stage_again(self, worker: Worker, rows: np.ndarray) -> None:
        for row in np.flatnonzero(rows).tolist():
            self._run(worker, np.array([(row, row + 1)], CURSOR))

    def _run_blocks(self, doubted: np.ndarray) -> None:
        self._stage["block"] = address_of(self._no_block)
        while self._blocks and not self.record[0]["cancelled"]:
            block = self._blocks.pop()
            run_block(self._device, block, self._levels, self._targets, self._seek_store, doubted)

    def _place(self) -> np.ndarray:
        """Allocates each output whose shape has just become clear; returns the rows of those."""
        changed = np.zeros(len(self._keys), bool)
        for output in range(len(self._outputs)):
            views = [i for i, view in enumerate(self._pipeline.views) if view.output == output]
            for batch in range(len(self.bounds) - 1):
                rows = slice(*self.bounds[batch : batch + 2])
                shape = self._shape_of(rows, views, output)
                if shape != self._placed.get((batch, output), (None,))[0]:
                    self._targets[rows, views] = 0
                    arrays = (
                        self._aim(rows, views, output, shape) if isinstance(shape, Shape) else None
                    )
                    self._placed[batch, output] = shape, arrays
                    changed[rows] |= arrays is not None
        return changed

    def _shape_of(self, rows: slice, views: list[int], output: int) -> Shape | MixedShapes:
        loaded = rows.start + np.flatnonzero(self._failed[rows] == 0)
        shapes = self._found[loaded][:, views].reshape(-1, len(Shape._fields))
        if len(shapes) == 0:
            return self._outputs[output].expected
        odd = np.flatnonzero((shapes != shapes[0]).any(axis=1))
        pair = [(int(loaded[i // len(views)]), Shape(*shapes[i].tolist())) for i in (0, *odd[:1])]
        return MixedShapes(*pair) if len(odd) else pair[0][1]

    def _aim(self, rows: slice, views: list[int], output: int, shape: Shape) -> Arrays:
        samples = rows.stop - rows.start
        arrays = self._outputs[output].allocate(shape, samples, self.samples.masks is not None, 0)
        numbers = np.arange(samples * len(views)).reshape(samples, len(views))
        for column, tensor in enumerate(list[Any](arrays)):
            if tensor is not None:
                size = tensor.nbytes // len(tensor)
                self._targets[rows, views, column] = tensor.data_ptr() + size * numbers
        return arrays
