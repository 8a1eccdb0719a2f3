"""Blocks of uploads in pinned memory, and sending one to the GPU in as many waves as it needs."""

import numpy as np
import torch

from feedline.cuda.device import STREAM_BYTES, Device
from feedline.cuda.launcher import launch
from feedline.cuda.records import BLOCK, KERNELS, LAUNCH, WAVE
from feedline.cuda.staging.waves import keep_seek_results, lay_out_wave, room_for
from feedline.jit.kernel import address_of


class Block:
    """Pinned memory that threads append uploads to."""

    def __init__(self, memory: np.ndarray) -> None:
        self.memory = memory
        self.record = np.array([(address_of(memory), len(memory), 0, 0, 0)], BLOCK)

    def part(self, address: int, size: int) -> torch.Tensor:
        start = address - address_of(self.memory)
        return torch.from_numpy(self.memory[start : start + size])


def send_block(
    device: Device,
    block: Block,
    levels: int,
    job: np.ndarray,
    seek_store: int,
    doubted: np.ndarray,
) -> None:
    """Inside `stream`: queues the block's work, keeps its indexes, and marks `doubted` rows."""
    device.hold(block)
    start, _, _, filled, needed = block.record.item()
    launches = np.empty(levels * len(KERNELS), LAUNCH)
    places = address_of(launches), address_of(job)
    end, usual = start + filled, min(needed, STREAM_BYTES)
    size = usual
    while start < end:
        wave = np.array([(start, end, size, levels, *places, 0, 0, 0, 0)], WAVE)
        count = lay_out_wave(wave)
        *_, stop, needed, _, seek_bytes = wave.item()
        if stop > start:
            _queue(device, block, wave, launches[:count])
            # The next wave would write its tasks over these.
            if seek_bytes or stop < end:
                device.wait()
            if seek_bytes:
                keep_seek_results(
                    wave, seek_store, np.empty(room_for(seek_bytes), np.uint8), doubted
                )
        start, size = stop, needed if stop == start else usual


def _queue(device: Device, block: Block, wave: np.ndarray, launches: np.ndarray) -> None:
    """The tasks lie after the block's last upload, so the last wave goes in one copy."""
    start, end, size, *_, stop, _, task_bytes, seek_bytes = wave.item()
    memory, tasks = device.memory(size), stop - start
    if stop == end:
        memory[: tasks + task_bytes].copy_(block.part(start, tasks + task_bytes), non_blocking=True)
    else:
        memory[:tasks].copy_(block.part(start, tasks), non_blocking=True)
        memory[tasks : tasks + task_bytes].copy_(block.part(end, task_bytes), non_blocking=True)
    for number, *extent in launches.tolist():
        launch(device.kernels[number], memory, tasks, *extent)
    if seek_bytes:
        seek_results = memory[tasks + task_bytes : tasks + task_bytes + seek_bytes]
        block.part(end + task_bytes, seek_bytes).copy_(seek_results, non_blocking=True)
