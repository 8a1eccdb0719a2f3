"""Lets a planner look at the mask that a crop would leave, before it commits to that crop."""

import numpy as np
from numba import int64

from feedline.jit import status
from feedline.jit.kernel import inlined
from feedline.jit.memory import Record, address, copy, load, record, stack_bytes
from feedline.jit.scratch import SCRATCH, take
from feedline.jit.table import dispatch
from feedline.plan.geometry import crop
from feedline.plan.limits import too_large
from feedline.plan.operations import KINDS, OPERATION
from feedline.plan.plan import PLAN

# The first slot after the operations in the CPU's table of kernels. Its entry point takes a plan,
# an id to ignore, and the address of the `CLASS_COUNTS` to fill.
COUNT_CLASSES = KINDS
CLASS_COUNTS = np.dtype([("largest", "i8"), ("total", "i8")], align=True)  # labelled pixels

_PLAN_BYTES, _OPERATION_BYTES = PLAN.itemsize, OPERATION.itemsize


@inlined
def count_in_window(
    plan: Record, left: int, top: int, width: int, height: int, ignored: int, counts: Record
) -> int:
    """Fills `counts` for a crop, which is tried on a copy of the plan. Returns a status."""
    scratch_at = load(plan.context, int64)  # a context starts with its scratch
    scratch = record(scratch_at, SCRATCH, 0)
    used = scratch.used
    trial = record(stack_bytes(_PLAN_BYTES), PLAN, 0)
    copy(address(trial), address(plan), _PLAN_BYTES)
    trial.target = 0
    trial.operations = take(scratch_at, (plan.count + 1) * _OPERATION_BYTES)
    if trial.operations == 0:
        return status.NO_ROOM
    copy(trial.operations, plan.operations, plan.count * _OPERATION_BYTES)
    crop(trial, left, top, width, height)
    for i in range(trial.count):
        if too_large(trial.operations + i * _OPERATION_BYTES):
            return status.TOO_LARGE
    result = dispatch(plan.kernels, COUNT_CLASSES, (address(trial), ignored, address(counts)))
    scratch.used = used
    return result
