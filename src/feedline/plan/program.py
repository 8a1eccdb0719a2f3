"""The steps of one view as an array, and the kernel that draws a plan from them."""

import numpy as np

from feedline.jit.kernel import entry, inlined
from feedline.jit.memory import Record, call, record
from feedline.order.random import fold
from feedline.plan.placement import place_whole
from feedline.plan.plan import PLAN, restart

STEP = np.dtype(
    [
        # An entry point (plan, settings, key) that adds operations, and returns how many of the
        # following steps to skip. 0 marks a step that Python runs on the pixels.
        ("planner", "i8"),
        ("settings", "i8"),  # the address of the step's record of settings
        ("salt", "i8"),  # tells this step's draws from those of every other step and view
        ("by_source", "i8"),  # whether each source of a row draws for itself, before a mosaic
        ("converts", "i8"),  # whether the planner is called for the target's plan as well
    ],
    align=True,
)

# What becomes of a deep image that the steps leave as if it were uint8.
AS_BYTES, AS_FLOATS, UNFINISHED = range(3)  # The last is for steps that others will follow.
DEEP_GROWTH = 3  # For such an image, an operation may gain a scaling before it and a clip after it.

PROGRAM = np.dtype(
    [
        ("steps", "i8"),
        ("count", "i8"),
        ("most_operations", "i8"),
        ("change_geometry", "i8"),  # the address of that entry point
        ("whole_mask", "i8"),  # whether the operations leave the mask alone
        ("deep_ending", "i8"),  # one of the three above
    ],
    align=True,
)


# What `draw_plan` plans for: a uint8 image, its boxes, and the size that its request fixes.
TRIAL = np.dtype(
    [
        (name, "i8")
        for name in (
            "height",
            "width",
            "channels",
            "boxes",
            "box_count",
            "batch_height",
            "batch_width",
        )
    ]
)


@inlined
def begin(plan: Record, program: Record, operations: int, width: int, height: int) -> None:
    """Sets a plan to the first step, for an upright source of this size."""
    plan.operations, plan.change_geometry = operations, program.change_geometry
    plan.step, plan.orientation, plan.objects.count = 0, 1, 0
    plan.may_resize_height_first = plan.rounds_blends = plan.exact_hue = 0
    plan.has_spare_operation = plan.target = 0
    plan.white = 255.0
    place_whole(plan.placement, width, height)


@inlined
def draw(plan_at: int, program: Record, key: int) -> None:
    """Plans from `plan.step` up to the end, a Python step or a refusal, and stops on that step."""
    plan = record(plan_at, PLAN, 0)
    while plan.step < program.count:
        step = record(program.steps, STEP, plan.step)
        if step.planner == 0:
            return
        own_key = fold(key, step.salt)
        if step.by_source:
            own_key = fold(own_key, plan.source)
        skip = call(step.planner, (plan_at, step.settings, own_key))
        if step.converts and plan.target and plan.converts_target and not plan.refused:
            call(step.planner, (plan.target, step.settings, own_key))
            plan.refused = record(plan.target, PLAN, 0).refused
        if plan.refused:
            return
        plan.step += 1 + skip


@entry
def draw_plan(plan_at: int, program_at: int, key: int, operations: int, trial_at: int) -> int:
    """Plans a whole program into a zeroed plan, passing over Python steps."""
    plan, program = record(plan_at, PLAN, 0), record(program_at, PROGRAM, 0)
    trial = record(trial_at, TRIAL, 0)
    begin(plan, program, operations, trial.width, trial.height)
    plan.boxes, plan.box_count = trial.boxes, trial.box_count
    plan.batch_height, plan.batch_width = trial.batch_height, trial.batch_width
    restart(plan, trial.width, trial.height, trial.channels, 1)
    while plan.step < program.count and not plan.refused:
        draw(plan_at, program, key)
        plan.step += 1
    return plan.count
