"""The backend that decodes and transforms on the processor."""

import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from feedline.cpu.kernels import BLOCK, BLOCK_FULL, run_rows, write_parked
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.ops import registry
from feedline.runtime.batches import Allocator, Batches, Pool
from feedline.runtime.buffers import BufferPool
from feedline.runtime.rows import Rows
from feedline.runtime.workspace import Runtime, Workspace

_JOB_BYTES = 64 << 20  # Small batches are made together up to this much.
_LARGEST_BLOCK = 32 << 20  # for parked views, unless one row needs more
_KEPT_BLOCKS = 64
_BYTE = np.dtype(np.uint8)


class CpuBackend:
    """A `Backend` whose batches are NumPy arrays, in memory from `new_pool`."""

    on_gpu = False

    def __init__(self, runtime: Runtime, new_pool: Callable[[], Pool] = BufferPool) -> None:
        self.runtime, self.allocator = runtime, Allocator(runtime, new_pool)
        self._blocks: defaultdict[int, BufferPool] = defaultdict(BufferPool)  # by their size
        # Other pools may pin memory for the GPU that the consumer's thread has chosen.
        self._is_pageable = new_pool is BufferPool

    def start(self, rows: Rows, keep: int) -> "CpuJob":
        job = CpuJob(rows, Batches(rows, self.allocator, keep), self._blocks)
        # A large batch gets its memory when its work begins. The consumer has often let go of an
        # earlier one by then, so fewer are needed. Many small ones would hold a thread up.
        if len(rows.requests) > 1 or not self._is_pageable:
            job.allocate()
        return job

    def most_rows(self) -> int | None:
        return _JOB_BYTES // self.allocator.row_bytes if self.allocator.row_bytes else None

    def free(self) -> None:
        self.runtime.free()
        self.allocator.clear()
        self._blocks.clear()


class CpuJob:
    """A `BatchJob`. Its threads write straight into each batch whose shape was expected."""

    on_gpu = False

    def __init__(
        self, rows: Rows, batches: Batches, block_pools: defaultdict[int, BufferPool]
    ) -> None:
        self.rows, self.batches, self._block_pools = rows, batches, block_pools
        self._is_allocated: bool | None = None  # whether every output is, once that has been tried
        self._allocating = threading.Lock()
        self._blocks: list[np.ndarray] = []

    @property
    def stays_in_kernel(self) -> bool:
        """Whether one call of the row kernel is likely to do all of a thread's work."""
        has_functions = self.rows.runtime.pipeline.first_python_step is not None
        calls_python = has_functions or self.rows.samples.needs_preparing
        return not calls_python and self.batches.are_expected()

    def allocate(self) -> None:
        """Allocates the batches whose shapes are expected. Later calls do nothing."""
        with self._allocating:
            if self._is_allocated is None:
                self._is_allocated = self.batches.allocate_expected()

    def work(self, workspace: Workspace) -> None:
        self.allocate()
        self.rows.run(workspace, partial(self._run_rows, np.zeros(1, BLOCK)))

    def finish(self, workspace: Workspace) -> None:
        if self.rows.is_cancelled:  # Some rows may never have been planned.
            raise InterruptedError
        if self._blocks or not self._is_allocated:
            self.batches.allocate_planned()
            arguments = self.rows.record, workspace.array, len(self.rows)
            while self._blocks and write_parked(*arguments) == status.UNCOMPILED:
                registry.TABLE.fill()
            self._blocks.clear()

    def _run_rows(self, block: np.ndarray, workspace: Workspace, cursor: np.ndarray) -> int:
        arguments = self.rows.record, workspace.array, cursor, block, workspace.permit
        while (result := run_rows(*arguments)) == BLOCK_FULL:
            wanted = int(block["wanted"][0])
            if wanted > _LARGEST_BLOCK:
                memory = np.empty(wanted, _BYTE)
            else:  # There is room for all rows like this one. Untouched pages cost nothing.
                size = min(1 << (wanted * len(self.rows)).bit_length(), _LARGEST_BLOCK)
                memory = self._block_pools[size].take((size,), _BYTE, _KEPT_BLOCKS)
            self._blocks.append(memory)
            block[0] = address_of(memory), address_of(memory) + memory.nbytes, 0
        return result
