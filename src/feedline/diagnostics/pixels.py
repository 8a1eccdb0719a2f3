"""Runs steps through Feedline and through Pillow, on the same draws, and compares the results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Unpack

import numpy as np

from feedline.audit.masks import audit_masks
from feedline.datasets.dataset import Dataset
from feedline.datasets.records.originals import Original, originals
from feedline.diagnostics import oracle
from feedline.diagnostics.sampled_plans import Drawn, draw
from feedline.diagnostics.viewing import (
    EngineOptions,
    built,
    random_keys,
    viewing_engine,
)
from feedline.errors import BadSample, SampleError
from feedline.jit.kernel import entry
from feedline.plan.operations import AFFINE, FLOAT_CLIP, SCALING, TO_BYTES
from feedline.plan.pipeline import Builder, Pipeline, Step, View
from feedline.plan.plan import NEVER
from feedline.runtime.request import BatchRequest
from feedline.runtime.spread import spread_over
from feedline.transforms.base import StepsLike, Transform, as_steps
from feedline.type_hints import Batch

if TYPE_CHECKING:
    from torch import Tensor

_TRIAL_KEYS = 64
_TRIAL_SIZE = 1201, 1603
_MOST_ON_AVERAGE = 0.5  # levels; different rounding moves few values, mostly by one
_ROUNDING = 0.01  # of a level: what float32 arithmetic in another order can leave


@dataclass
class Difference:
    """How far images are from Pillow's, in levels of 255 whatever the values' scale."""

    images: int = 0
    largest: float = 0.0
    key: str | None = None  # of the sample that has it
    mean: float = 0.0

    def add(self, levels: np.ndarray, key: str) -> None:
        levels = np.nan_to_num(np.where(levels <= _ROUNDING, 0, levels), nan=255)
        self.images += 1
        self.mean += (float(levels.mean()) - self.mean) / self.images
        if (largest := round(float(levels.max()), 2)) > self.largest:
            self.largest, self.key = largest, key


@dataclass
class Comparison:
    """What `compare` found."""

    exact: Difference = field(default_factory=Difference)  # where equal pixels are promised
    approximate: Difference = field(default_factory=Difference)  # after a hue or a smooth warp
    masks: int = 0
    differing_mask_pixels: int = 0
    left_out: list[str] = field(default_factory=list)  # the steps that Pillow has no equivalent of
    not_compared: dict[str, int] = field(default_factory=dict)  # samples, by the reason

    @property
    def passed(self) -> bool:
        compared = self.exact.images + self.approximate.images
        wrong = self.exact.largest or self.differing_mask_pixels
        return bool(compared) and not wrong and self.approximate.mean < _MOST_ON_AVERAGE


@entry
def _plan_nothing(plan_at: int, settings: int, key: int) -> int:
    return 0


class _Comparable(Transform):
    """The steps, without those that Pillow cannot repeat.

    Those are replaced by steps that do nothing, so that the others keep their random numbers.
    """

    def __init__(self, steps: StepsLike) -> None:
        self._steps = steps
        self.left_out: dict[str, None] = {}

    def build(self, builder: Builder) -> None:
        Pipeline(built(self._steps)).fixed_shape(0)  # refuses what a loader would refuse
        whole = built(self._steps)
        if whole.tiling is not None:  # Its tiles are drawn as one image.
            self.left_out[repr(whole.tiling)] = None
            whole = built([step for step in as_steps(self._steps) if step is not whole.tiling])
        if whole.options.fast_idct:
            self.left_out["Decode(idct='fast')"] = None
        builder.options = replace(
            whole.options, fast_idct=False, cached_bytes=0, padding=None, patching=None
        )
        builder.views = whole.views
        for view in builder.views:
            for number, step in enumerate(view.steps, 1):
                if step.function or not _has_equivalents(builder, view.steps[:number]):
                    step.planner, step.function = _plan_nothing, None
                    self.left_out[repr(step.transform)] = None
        self.left_out |= dict.fromkeys(map(repr, whole.batch_steps))
        if whole.later:
            self.left_out["the steps after the mixing"] = None


def _has_equivalents(whole: Builder, steps: Sequence[Step]) -> bool:
    """Whether Pillow can repeat these steps, judged on some trial plans.

    A step that only rarely needs another operation passes, and that sample is not compared.
    """
    builder = Builder()
    builder.options, builder.views = whole.options, [View(list(steps))]
    pipeline = Pipeline(builder)
    drawn = [pipeline.draw(0, *_TRIAL_SIZE, key) for key in range(_TRIAL_KEYS)]
    # A step can need what one that was left out would have given it, such as floats.
    return all(
        plan["refused"] != NEVER and all(map(oracle.has_equivalent, own)) for plan, own in drawn
    )


def compare(
    dataset: Dataset,
    steps: StepsLike,
    samples: int = 200,
    seed: int = 0,
    advance: Callable[[int], None] = lambda count: None,
    **options: Unpack[EngineOptions],
) -> Comparison:
    """Compares a random choice of samples. `advance` is called after each."""
    chosen = dataset[spread_over(dataset, samples, seed)]
    comparable = _Comparable(audit_masks(dataset, as_steps(steps), options.get("cache")).steps)
    engine = viewing_engine(chosen, comparable, "float32", **options)
    pipeline, comparison = engine.pipeline, Comparison(left_out=list(comparable.left_out))
    indices, keys = np.arange(len(chosen)), random_keys(len(chosen), seed)
    requests = [BatchRequest(one, keys[one]) for one in indices[:, None]]
    # A first decoding makes the seek index and later ones use it, so half the samples get each.
    for _ in engine.run(requests[::2]):
        pass
    for result, original in zip(engine.run(requests), originals(chosen, indices), strict=True):
        one, errors = result.request.indices, result.errors
        try:
            if isinstance(found := errors[0] if errors else original, SampleError):
                raise BadSample(found.cause)
            (views,) = draw(pipeline, chosen, one, keys[one])
            _add(comparison, pipeline, chosen.key(one[0]), found, views, result.batch)
        except BadSample as reason:
            comparison.not_compared[str(reason)] = comparison.not_compared.get(str(reason), 0) + 1
        advance(1)
    return comparison


def _add(
    comparison: Comparison,
    pipeline: Pipeline,
    key: str,
    original: Original,
    views: list[Drawn],
    batch: Batch,
) -> None:
    if not all(oracle.has_equivalent(operation) for view in views for operation in view.operations):
        raise BadSample("it drew an operation that Pillow has no equivalent of")
    image, mask = oracle.decoded(original, pipeline.options)
    target = _decoded_target(original, image, pipeline)

    def add(ours: np.ndarray, source: np.ndarray, plan: np.ndarray) -> None:
        levels = abs(ours - oracle.replay(source, plan)) / _level(plan, ours)
        inexact = not oracle.INEXACT.isdisjoint(plan["kind"].tolist())
        (comparison.approximate if inexact else comparison.exact).add(levels, key)

    for number, drawn in enumerate(views):
        place, plan = (
            (pipeline.views[number].output, pipeline.row_in_sample[number]),
            drawn.operations,
        )
        add(_row(batch["image"], *place), image, plan)
        if target is not None and drawn.target_operations is not None:
            add(_row(batch["target"], *place), target, drawn.target_operations)
        if mask is not None:
            differs = _row(batch["mask"], *place) != oracle.replay(mask, plan, True)[..., 0]
            comparison.masks += 1
            comparison.differing_mask_pixels += int(differs.sum())


def _decoded_target(original: Original, image: np.ndarray, pipeline: Pipeline) -> np.ndarray | None:
    """The target as Pillow decodes it, if there is one and it is a picture."""
    if original.target is None or pipeline.options.target_values:
        return None
    target, _ = oracle.decoded(
        original._replace(image=original.target, mask=None), pipeline.options
    )
    if pipeline.options.turn_masks or target.shape[0] * image.shape[1] != target.shape[1] * len(
        image
    ):
        raise BadSample("its target takes its orientation from the image, which Pillow cannot do")
    return target


def _row(
    outputs: "np.ndarray | Tensor | list[np.ndarray | Tensor]", output: int, row: int
) -> np.ndarray:
    values = (outputs[output] if isinstance(outputs, list) else outputs)[row]
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()


def _level(plan: np.ndarray, result: np.ndarray) -> np.ndarray:
    """How far apart two neighbouring uint8 values end up, in each channel."""
    scale = np.ones(result.shape[2])
    for operation in plan.view(SCALING):
        if operation["kind"] in (AFFINE, FLOAT_CLIP):
            scale *= abs(operation["scale"][: len(scale)])
        elif operation["kind"] == TO_BYTES:
            scale[:] = 1
    return np.where(scale > 0, scale, 1)
