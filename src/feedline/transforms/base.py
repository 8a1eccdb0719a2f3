"""What all transforms share."""

from collections.abc import Callable, Iterable
from dataclasses import MISSING, dataclass, fields
from typing import NoReturn, TypeAlias, TypeGuard

import numpy as np

from feedline import torch_habits
from feedline.errors import ConfigError
from feedline.plan.pipeline import Builder, Options
from feedline.transforms.functions import pixel_function


class Transform:
    """The base class of every step that a loader applies.

    A step is a frozen dataclass that checks its arguments when it is made. It is not called on an
    image: put it in the list that you give to a loader. For a step of your own, write a function
    (see `Lambda`) or derive from `Fused`.

    Example:
        ```python
        steps: list[T.Transform] = [T.Resize(256), T.CenterCrop(224)]
        ```
    """

    # Whether the pixel cache may keep this step's result: it draws nothing, and is worth caching.
    cacheable = False
    # Whether it pads only an image that is too small, so that other masks gain no `mask_fill`.
    pads_only_small_images = False
    # Whether it can run on each tile of a mosaic, because no pixel's value depends on any other's.
    per_pixel = False
    # Whether it only changes the type, range or order of the channels, which a target then follows.
    converts = False
    gives_floats = (
        False  # whether it turns uint8 into float32, for which deep files keep their bits
    )
    mirrors = False  # whether it may swap left and right

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ConfigError(f"{self!r} cannot be called on an image. {torch_habits.STEPS}")

    def build(self, builder: Builder) -> None:
        """Adds this step's planners to the pipeline, or sets its options."""
        raise NotImplementedError

    def explain(self, plan: np.void) -> str:
        """Says why the planner refused this image. The message follows the step's name."""
        return f"cannot take an image of {plan['width']}x{plan['height']} pixels"

    def without_objects(self) -> str | None:
        """Why this step cannot be used on a dataset that has no objects, if it cannot."""
        return None

    def unlabelled_id(self) -> int | None:
        """The id that this step can add to a mask, if there is one."""
        return getattr(self, "mask_fill", None)

    def _settle(self, **values: object) -> None:
        """Replaces arguments with their checked forms."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _require(self, condition: object, need: str) -> None:
        """Raises `ConfigError` with `need` as its message, unless the condition holds."""
        if not condition:
            raise ConfigError(f"{self!r}: {need}.")

    def __repr__(self) -> str:
        shown = []
        for field in fields(self):  # type: ignore[arg-type]
            value = repr(getattr(self, field.name))
            if field.repr and (field.default is MISSING or value != repr(field.default)):
                shown.append(f"{field.name}={value}")
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, repr=False)
class Lambda(Transform):
    """Applies your own function to each image. A plain function in a list of steps does the same.

    The function gets a NumPy array `[H, W, C]` of uint8 or float32, and returns the new image. It
    runs on several threads at once and is slower than the built-in steps, so put it after the crop,
    and take random numbers only from `rng`.

    Args:
        lambd: The function. With an argument `rng`, it gets a NumPy generator that is seeded for
            the sample. With `mask`, `target` or `objects`, it gets those too and returns them after
            the image, in that order. Arguments with similar names or single letters go by position:
            two are (image, rng), and three are (image, mask, rng).

    Example:
        ```python
        def add_grain(image, rng):
            return (image + rng.normal(0, 5, image.shape)).clip(0, 255).astype("uint8")


        steps = [T.RandomResizedCrop(224), T.Lambda(add_grain)]
        ```
    """

    lambd: Callable[..., object]

    def __post_init__(self) -> None:
        is_function = callable(self.lambd) and not isinstance(self.lambd, Transform)
        self._require(is_function, "it needs a function")
        pixel_function(self.lambd, Options())

    def build(self, builder: Builder) -> None:
        builder.add(self, None, function=pixel_function(self.lambd, builder.options))

    def without_objects(self) -> str | None:
        if getattr(self.lambd, "processors", None):  # as an Albumentations pipeline has them
            return "is set up with bbox_params or keypoint_params"
        return None

    def __repr__(self) -> str:
        return f"Lambda({getattr(self.lambd, '__qualname__', type(self.lambd).__name__)})"


StepsLike: TypeAlias = Transform | Callable[..., object] | Iterable["StepsLike"] | None
"""What a loader takes as steps: a transform, a function of an image, a list of these, or None."""


def as_steps(
    steps: StepsLike, nested: Callable[[StepsLike], Transform] | None = None
) -> tuple[Transform, ...]:
    """Checks a step or a list of steps, and returns them as a flat tuple.

    An inner list is spliced in, unless `nested` is given to make one step of it.
    """
    if steps is None:
        return ()
    if not _is_list(steps):
        return (_as_step(steps),)
    found: list[Transform] = []
    for step in steps:
        if _is_list(step):
            found += [nested(step)] if nested else as_steps(step)
        else:
            found.append(_as_step(step))
    return tuple(found)


def _is_list(steps: StepsLike) -> TypeGuard[Iterable[StepsLike]]:
    return isinstance(steps, Iterable) and not (isinstance(steps, str) or callable(steps))


def _as_step(step: object) -> Transform:
    if isinstance(step, Transform):
        return step
    if isinstance(step, type):
        raise ConfigError(f"{step.__name__} is a class. Make a step of it: {step.__name__}(...).")
    if callable(step):
        return Lambda(step)
    raise ConfigError(f"{step!r} is not a step. Use feedline.transforms, or a function.")
