"""Sends a block of parcels to the card, in as many waves as its memory needs."""

import threading
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from feedline.cuda.device import LANE_BYTES, Device
from feedline.cuda.records import BLOCK, KERNELS, LAUNCH, TASK, WAVE
from feedline.cuda.staging.answers import keep_answers, room_for
from feedline.cuda.staging.link import link

_MOST_TASKS = 65535  # CUDA's limit on a grid's second axis
_MOST_PROGRAMS = 4096  # for one task
_launching = threading.Lock()  # neither Triton's compiler nor its interpreter is for two threads
_loaded: set[tuple[str, Any]] = set()  # each kernel and card that needs the lock no longer


class Block:
    """Pinned memory that threads append parcels to."""

    def __init__(self, device: Device, size: int) -> None:
        self.memory = device.pinned(size)
        self.record = np.array([(self.memory.data_ptr(), size, 0, 0, 0)], BLOCK)


@cache
def kernel_named(name: str) -> Any:
    module, _, function = name.partition(".")
    return getattr(import_module(f"feedline.cuda.kernels.{module}"), function)


def run_block(
    device: Device,
    block: Block,
    levels: int,
    targets: np.ndarray,
    seek_store: int,
    doubted: np.ndarray,
) -> None:
    """In a lane: writes the block's views, keeps the indexes found, and marks `doubted` rows."""
    base, _, _, filled, task_count = block.record[0].item()
    tasks, waves = device.pinned((task_count + 1) * TASK.itemsize), np.zeros(1, WAVE)
    stop = base
    while stop < base + filled:
        launches, waves["start"] = np.zeros(levels * len(KERNELS), LAUNCH), stop
        link(waves, base + filled, LANE_BYTES, targets, tasks.data_ptr(), launches, levels)
        start, stop, size, task_bytes, answer_bytes = waves[0].item()
        memory, answers_at = device.memory(size), task_bytes + stop - start
        answers = device.pinned(answer_bytes) if answer_bytes else None
        memory[:task_bytes].copy_(tasks[:task_bytes], non_blocking=True)
        parcels = block.memory[start - base : stop - base]
        memory[task_bytes:answers_at].copy_(parcels, non_blocking=True)
        for i in np.flatnonzero(launches["total"]).tolist():
            launch(KERNELS[i % len(KERNELS)], memory, *launches[i].item())
        if answers is not None:
            answers.copy_(memory[answers_at : answers_at + answer_bytes], non_blocking=True)
        device.wait()
        if answers is not None:
            room = np.empty(room_for(answer_bytes), np.uint8)
            keep_answers(waves, answers.data_ptr(), seek_store, room, doubted)


def launch(name: str, memory: Any, first: int, count: int, largest: int, total: int) -> None:
    """Programs loop over a task, so one giant does not fill the grid with idle ones."""
    kernel, size = kernel_named(name), min(largest, 4 * total // count + 1)
    programs = min(-(-size // (kernel.units or size)), _MOST_PROGRAMS)
    for start in range(first, first + count, _MOST_TASKS):
        grid = programs, min(first + count - start, _MOST_TASKS)
        with nullcontext() if (name, memory.device) in _loaded else _launching:
            kernel.function[grid](memory, start * TASK.itemsize, **kernel.options)
    if memory.is_cuda:
        _loaded.add((name, memory.device))
