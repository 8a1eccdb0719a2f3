"""Launches one kernel on a run of tasks."""

import threading
from contextlib import nullcontext
from typing import Any

from feedline.cuda.failure import KernelFailure
from feedline.cuda.records import TASK

_MOST_TASKS = 65535  # This is CUDA's limit on a grid's second axis.
_MOST_PROGRAMS = 4096  # for one task
_launching = threading.Lock()  # Neither Triton's loader nor its interpreter is for two threads.
_loaded: set[tuple[int, Any]] = set()  # each kernel and GPU that needs the lock no longer


def launch(
    kernel: Any, memory: Any, tasks: int, first: int, count: int, largest: int, total: int
) -> None:
    """`tasks` is the offset of the tasks in `memory`, and the rest are a LAUNCH's fields."""
    programs, place = _programs(kernel, count, largest, total), (id(kernel), memory.device)
    for start in range(first, first + count, _MOST_TASKS):
        grid = programs, min(first + count - start, _MOST_TASKS)
        try:
            with nullcontext() if place in _loaded else _launching:
                kernel.function[grid](memory, tasks + start * TASK.itemsize, **kernel.options)
        except Exception as error:  # whatever Triton or the driver raise
            raise KernelFailure(repr(error)) from error
    if memory.is_cuda:
        _loaded.add(place)


def _programs(kernel: Any, count: int, largest: int, total: int) -> int:
    """Programs loop over a task, so one giant need not fill the grid with idle ones.

    The time of a serial kernel is that of its longest loop, so that one gets all that it can use.
    """
    size = largest if kernel.serial else min(largest, 4 * total // count + 1)
    return min(-(-size // kernel.units), _MOST_PROGRAMS) if kernel.units else 1
