"""Blocks of parcels in pinned memory, and sending one to the GPU in as many waves as it needs."""

import numpy as np

from feedline.cuda.device import LANE_BYTES, Device
from feedline.cuda.launcher import send_wave
from feedline.cuda.records import BLOCK, KERNELS, LAUNCH, WAVE
from feedline.cuda.staging.answers import room_for
from feedline.jit.kernel import address_of


class Block:
    """Pinned memory that threads append parcels to."""

    def __init__(self, memory: np.ndarray) -> None:
        self.memory = memory
        self.record = np.array([(address_of(memory), len(memory), 0, 0, 0)], BLOCK)


def send_block(
    device: Device,
    block: Block,
    levels: int,
    targets: np.ndarray,
    seek_store: int,
    doubted: np.ndarray,
) -> None:
    """In a lane: queues the block's work, keeps the indexes found, and marks `doubted` rows."""
    device.hold(block)
    start, _, claimed, filled, needed = block.record.item()
    launches = np.empty(levels * len(KERNELS), LAUNCH)
    room = np.empty(room_for(claimed - filled), np.uint8)
    places = address_of(launches), address_of(targets), address_of(room), address_of(doubted)
    end, usual = start + filled, min(needed, LANE_BYTES)
    size = usual
    while start < end:
        memory = device.memory(size)
        given = start, end, memory.data_ptr(), size, levels, seek_store, *places
        wave = np.array([(*given, 0, 0, 0, 0)], WAVE)
        device.call(send_wave, wave)
        stop, needed, _, _ = wave.item()[len(given) :]
        start, size = stop, needed if stop == start else usual
