"""What all transforms share."""

from collections.abc import Iterable
from dataclasses import MISSING, fields
from typing import Any

import numpy as np

from feedline.errors import ConfigError
from feedline.plan.pipeline import Builder


class Transform:
    """A step in a list of steps: a frozen dataclass that checks its arguments when it is made."""

    # Whether the pixel cache may keep what this step leaves: it draws nothing, and is worth it.
    cacheable = False

    def build(self, builder: Builder) -> None:
        """Adds this step's planners to the pipeline, or sets its options."""
        raise NotImplementedError

    def explain(self, plan: np.void) -> str:
        """Why the planner refused the image that `plan` describes, to follow the step's name."""
        return f"cannot take an image of {plan['width']}x{plan['height']} pixels"

    def _settle(self, **values: Any) -> None:
        """Replaces arguments with their checked forms."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _require(self, condition: Any, need: str) -> None:
        if not condition:
            raise ConfigError(f"{self!r}: {need}.")

    def __repr__(self) -> str:
        shown = []
        for field in fields(self):  # type: ignore[arg-type]
            value = repr(getattr(self, field.name))
            if field.repr and (field.default is MISSING or value != repr(field.default)):
                shown.append(f"{field.name}={value}")
        return f"{type(self).__name__}({', '.join(shown)})"


def as_steps(steps: Any) -> tuple[Transform, ...]:
    """The steps of a list, or a single step, checked."""
    if steps is None:
        return ()
    listed = steps if isinstance(steps, Iterable) and not isinstance(steps, str) else [steps]
    return tuple(_as_step(step) for step in listed)


def _as_step(step: Any) -> Transform:
    if isinstance(step, Transform):
        return step
    raise ConfigError(f"{step!r} is not a step. Take steps from feedline.transforms.")
