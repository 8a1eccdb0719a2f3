"""Steps that make several views from one decode.

The views share the steps before these, and draw for themselves in the steps after them.
A sample's rows are adjacent: with k of them, row `r` has label `batch["label"][r // k]`.
"""

from dataclasses import dataclass

import numpy as np

from feedline.jit.kernel import entry
from feedline.jit.memory import record
from feedline.plan.geometry import crop
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN, THIS_IMAGE
from feedline.plan.settings import (
    pack,
    settings_record,
)
from feedline.transforms import arguments
from feedline.transforms.arguments import Size
from feedline.transforms.base import StepsLike, Transform, as_steps
from feedline.transforms.geometry import RandomHorizontalFlip, RandomVerticalFlip

_PLACES = (0, 0), (1, 0), (0, 1), (1, 1), (0.5, 0.5)  # shares of the room across and down


@dataclass(frozen=True, repr=False, init=False)
class Views(Transform):
    """Makes several differently augmented views of each image, and decodes it only once.

    `batch["image"]` becomes a list with an array for each view, and so does `batch["mask"]`. The
    views share the steps before this one. Later steps draw anew for each view.

    Args:
        *branches: Two or more lists of steps, one for each view. Their outputs may differ in size.

    Example:
        ```python
        steps = [T.Views([T.RandomResizedCrop(224)], [T.RandomResizedCrop(96)])]
        large, small = next(iter(fl.Loader(fl.open("photos"), steps, 8)))["image"]
        ```
    """

    branches: tuple[tuple[Transform, ...], ...]

    def __init__(self, *branches: StepsLike) -> None:
        self._settle(branches=tuple(map(as_steps, branches)))
        self._require(len(branches) > 1, "give two or more lists of steps, as Views(a, b)")

    def build(self, builder: Builder) -> None:
        builder.part(self.branches, own_outputs=True)

    def __repr__(self) -> str:
        return f"Views({', '.join(repr(list(branch)) for branch in self.branches)})"


@dataclass(frozen=True, repr=False)
class Repeat(Transform):
    """Gives `k` differently augmented rows for each sample, and decodes it only once.

    The rows are adjacent, and labels are not repeated: row `r` has `batch["label"][r // k]`. For
    repeated augmentation as in DeiT, use the loader's `repeats=` instead.

    Args:
        k: The number of rows, up to 1,024.
        steps: Steps that draw anew for each row, as all later steps do too.

    Example:
        ```python
        steps = [T.Resize(256), T.Repeat(4, [T.RandomCrop(224)])]
        ```
    """

    k: int
    steps: StepsLike = ()

    def __post_init__(self) -> None:
        self._settle(k=arguments.count("k", self.k), steps=as_steps(self.steps))
        self._require(self.k <= Builder.MOST_VIEWS, f"k is limited to {Builder.MOST_VIEWS}")

    def build(self, builder: Builder) -> None:
        builder.part([as_steps(self.steps)] * self.k, own_outputs=False)


@dataclass(frozen=True, repr=False)
class FiveCrop(Transform):
    """Gives five rows for each sample: the four corners and the centre.

    The order is top left, top right, bottom left, bottom right, centre. Labels are not repeated:
    row `r` has `batch["label"][r // 5]`.

    Args:
        size: The output's (height, width) in pixels, or one number for a square. A smaller image is
            an error.

    Example:
        ```python
        for batch in fl.Loader(fl.open("photos"), [T.Resize(256), T.FiveCrop(224)], 8):
            crops = batch["image"].reshape(-1, 5, 3, 224, 224)
        ```
    """

    size: Size

    def __post_init__(self) -> None:
        self._settle(size=arguments.height_and_width("size", self.size))

    def build(self, builder: Builder) -> None:
        builder.part([[_PlacedCrop(self, place)] for place in _PLACES], own_outputs=False)

    def explain(self, plan: np.void) -> str:
        return f"{super().explain(plan)}; resize it first"


@dataclass(frozen=True, repr=False)
class TenCrop(FiveCrop):
    """Gives ten rows for each sample: `FiveCrop` of the image, and then of its mirror image.

    Labels are not repeated: row `r` has `batch["label"][r // 10]`.

    Args:
        size: The output's (height, width) in pixels, or one number for a square. A smaller image is
            an error.
        vertical_flip: Whether to mirror top and bottom, and not left and right.

    Example:
        ```python
        for batch in fl.Loader(fl.open("photos"), [T.Resize(256), T.TenCrop(224)], 8):
            crops = batch["image"].reshape(-1, 10, 3, 224, 224)
        ```
    """

    vertical_flip: bool = False

    def build(self, builder: Builder) -> None:
        flip = RandomVerticalFlip(1) if self.vertical_flip else RandomHorizontalFlip(1)
        builder.part([[], [flip]], own_outputs=False)
        super().build(builder)


@dataclass(frozen=True)
class _PlacedCrop:
    """One of the five crops. It reports errors under the name of its owner."""

    owner: FiveCrop
    place: tuple[float, float]

    def build(self, builder: Builder) -> None:
        height, width = arguments.height_and_width("size", self.owner.size)
        across, down = self.place
        settings = pack(_PLACED_CROP, height=height, width=width, across=across, down=down)
        builder.add(self.owner, _plan_placed_crop, settings)


_PLACED_CROP = settings_record(height="i8", width="i8", across="f8", down="f8")


@entry
def _plan_placed_crop(plan_at: int, settings_at: int, key: int) -> int:
    plan, settings = record(plan_at, PLAN, 0), record(settings_at, _PLACED_CROP, 0)
    spare_width, spare_height = plan.width - settings.width, plan.height - settings.height
    if spare_width < 0 or spare_height < 0:
        plan.refused = THIS_IMAGE
    else:
        left, top = round(spare_width * settings.across), round(spare_height * settings.down)
        crop(plan, left, top, settings.width, settings.height)
    return 0
