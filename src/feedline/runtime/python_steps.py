"""Runs the steps that are Python functions. The row kernel pauses a view at each of them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from feedline.codecs.pixels import PIXELS
from feedline.errors import BadSample
from feedline.jit import status
from feedline.jit.kernel import address_of
from feedline.plan.operations import MOST_CHANNELS
from feedline.plan.pipeline import ObjectArrays, Step
from feedline.plan.plan import stored_boxes
from feedline.runtime.workspace import Runtime, Workspace

if TYPE_CHECKING:
    from feedline.runtime.objects.tracking import Tracker

_Result = tuple[list[np.ndarray], ObjectArrays | None]  # the layers, and any new objects


@dataclass
class _PausedView:
    """A copy of a view that waits for a step, since scratch memory is used again."""

    plan: np.ndarray  # one PLAN
    layers: list[np.ndarray]  # each [H, W, C]
    boxes: np.ndarray  # The plan points to these.


def run_python_steps(
    runtime: Runtime,
    workspace: Workspace,
    key: int,
    tracker: "Tracker | None",
    resume: Callable[[], int],
) -> None:
    """Takes the paused views of the row in hand to their ends. `resume` runs the row kernel."""
    row, pipeline = workspace.row, runtime.pipeline
    waiting = [_paused(workspace, view) for view in range(len(pipeline.views))]
    results: dict[Step, _Result] = {}  # Views that share a step share its result.
    for view, paused in enumerate(waiting):
        while paused is not None:
            workspace.record["row"] = row
            step = pipeline.views[view].steps[int(paused.plan["step"][0])]
            if step not in results:
                began = time.perf_counter()
                objects = partial(tracker.for_function, row, view, paused.plan) if tracker else None
                results[step] = _call(step, paused, objects, key, runtime)
                workspace.counts.seconds["functions"] += time.perf_counter() - began
            layers, returned = results[step]
            if tracker:
                if returned is None:
                    lines = tracker.paused_lines(paused.plan[0])
                else:
                    lines = tracker.start_again(
                        row, view, paused.plan, returned, layers[0].shape[:2]
                    )
                paused.plan["objects"]["earlier"] = address_of(lines)
            paused.plan["step"] += 1
            workspace.record["view_number"], workspace.record["is_resumed"] = view, 1
            workspace.record["earlier_plan"] = address_of(paused.plan)
            for layer, pixels in enumerate(layers):
                workspace.give(layer, pixels)
            paused = None if resume() == status.OK else _paused(workspace, view)


def _paused(workspace: Workspace, view: int) -> _PausedView | None:
    state = workspace.state(view)
    if not state["paused"][0]:
        return None
    described = workspace.records_at(state["paused"][0], len(workspace.sources), PIXELS)
    layers = [workspace.array_of(pixels, layer).copy() for layer, pixels in enumerate(described)]
    plan = state["plan"].copy()
    boxes = stored_boxes(plan[0])
    plan["boxes"] = address_of(boxes)
    return _PausedView(plan, layers, boxes)


def _call(
    step: Step,
    paused: _PausedView,
    objects: Callable[[], ObjectArrays] | None,
    key: int,
    runtime: Runtime,
) -> _Result:
    assert step.function is not None
    source = int(paused.plan["source"][0]) * step.by_source
    seed = np.array([key % (1 << 64), step.salt + (source << 32)], np.uint64)
    given = {
        layer.name: pixels[:, :, 0] if layer.holds_ids else pixels
        for layer, pixels in zip(runtime.schema.layers, paused.layers, strict=True)
    }
    try:
        generator = np.random.Generator(np.random.Philox(key=seed))
        made, returned = step.function(given, objects, generator)
    except Exception as error:
        raise BadSample(f"{step.transform!r} raised {error!r}") from error
    # Kernels trust these, so they are checked here whatever the step has done about them.
    layers = []
    for layer, before in zip(runtime.schema.layers, paused.layers, strict=True):
        if not layer.holds_ids:
            layers.append(_checked_image(step, made[layer.name]))
        elif runtime.pipeline.options.whole_masks:
            layers.append(before)
        else:
            layers.append(_checked_ids(step, made[layer.name], layers[0]))
    if runtime.schema.target_layer:
        _check_scale(step, layers[0], layers[-1], runtime.pipeline.options.target_scale)
    return layers, returned


def _checked_image(step: Step, image: np.ndarray) -> np.ndarray:
    fits = image.ndim == 3 and image.dtype in (np.uint8, np.float32)
    if not (fits and image.size and image.shape[2] <= MOST_CHANNELS):
        raise BadSample(f"{step.transform!r} returned {image.dtype} of shape {image.shape}")
    return image


def _checked_ids(step: Step, ids: np.ndarray, image: np.ndarray) -> np.ndarray:
    if ids.shape != image.shape[:2] or ids.dtype not in (np.uint8, np.int32):
        raise BadSample(f"{step.transform!r} did not return an integer mask of the image's size")
    return ids[:, :, None]


def _check_scale(step: Step, image: np.ndarray, target: np.ndarray, stated: int) -> None:
    (height, width, _), scale = image.shape, stated or len(target) // len(image)
    if target.shape[:2] != (scale * height, scale * width):
        raise BadSample(
            f"{step.transform!r} returned an image of {width}x{height} and a target of "
            f"{target.shape[1]}x{target.shape[0]}, which is not {stated or 'a whole number of'} "
            "times as large"
        )
