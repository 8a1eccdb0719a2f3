"""The steps of one view as an array, and the kernel that draws a plan from them."""

import numpy as np
from numba import int64

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, call, pointer, record
from feedline.order.random import fold
from feedline.plan.plan import PLAN, restart

STEP = np.dtype(
    [
        # An entry point (plan, settings, key) that adds operations, and returns how many of the
        # following steps to skip. 0 marks a step that Python runs on the pixels.
        ("planner", "i8"),
        ("settings", "i8"),  # the address of the step's record of settings
        ("salt", "i8"),  # tells this step's draws from those of every other step and view
    ],
    align=True,
)

PROGRAM = np.dtype(
    [
        ("steps", "i8"),
        ("count", "i8"),
        ("most_operations", "i8"),
        ("geometry", "i8"),
        ("whole_mask", "i8"),  # whether the operations leave the mask alone
    ],
    align=True,
)


@inlined
def begin(plan: Record, program: Record, operations: int) -> None:
    """Sets a plan to the first step, for a sample with no mask, boxes or turn."""
    plan.operations, plan.geometry = operations, program.geometry
    plan.step = plan.mask = plan.boxes = plan.box_count = 0
    plan.orientation = 1
    for axis in range(2):
        plan.box_scale[axis], plan.box_shift[axis] = 1.0, 0.0


@inlined
def draw(plan_at: int, program: Record, key: int) -> None:
    """Plans from `plan.step` up to the end, a Python step or a refusal, and stops on that step."""
    plan = record(plan_at, PLAN, 0)
    while plan.step < program.count:
        step = record(program.steps, STEP, plan.step)
        if step.planner == 0:
            return
        skip = call(step.planner, (plan_at, step.settings, fold(key, step.salt)))
        if plan.refused:
            return
        plan.step += 1 + skip


@entry
def draw_plan(plan_at: int, program_at: int, key: int, operations: int, shape_at: int) -> int:
    """Plans a whole program for a uint8 image, passing over Python steps.

    `shape_at` has five int64s: its height, width and channels, its boxes' address and their count.
    """
    plan, program, shape = (
        record(plan_at, PLAN, 0),
        record(program_at, PROGRAM, 0),
        pointer(shape_at, int64),
    )
    begin(plan, program, operations)
    plan.boxes, plan.box_count = shape[3], shape[4]
    restart(plan, shape[1], shape[0], shape[2], 1)
    while plan.step < program.count and not plan.refused:
        draw(plan_at, program, key)
        plan.step += 1
    return plan.count
