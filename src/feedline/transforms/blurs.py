"""The two Gaussian blurs that published recipes use."""

from collections.abc import Sequence
from dataclasses import dataclass

from numba import float64

from feedline.jit.kernel import entry
from feedline.jit.memory import pointer, record
from feedline.order.random import between
from feedline.plan.adjustments import box_blur, gaussian_blur
from feedline.plan.pipeline import Builder
from feedline.plan.plan import PLAN
from feedline.transforms import arguments
from feedline.transforms.base import Transform

_WIDEST = 1e4


@dataclass(frozen=True, repr=False)
class GaussianBlur(Transform):
    """torchvision's: an odd `kernel_size`, or (width, height), and a `sigma` or a range of them."""

    kernel_size: int | Sequence[int]
    sigma: float | Sequence[float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> tuple[float, ...]:
        width, height = arguments.height_and_width("kernel_size", self.kernel_size)
        self._require(width % 2 and height % 2, "kernel_size must be odd")
        return *_range("sigma", self.sigma, 1e-9), width // 2, height // 2

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_gaussian, self._settings())


@dataclass(frozen=True, repr=False)
class PillowBlur(Transform):
    """Pillow's `ImageFilter.GaussianBlur`, as in DINO and MoCo: a `radius` or a range of them."""

    radius: float | Sequence[float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        _range("radius", self.radius, 0)

    def build(self, builder: Builder) -> None:
        builder.add(self, _plan_boxes, _range("radius", self.radius, 0))


def _range(name: str, value: float | Sequence[float], least: float) -> tuple[float, float]:
    ends = arguments.numbers(name, value, (1, 2))
    return arguments.interval(name, (ends[0], ends[-1]), least, _WIDEST)


@entry
def _plan_gaussian(plan_at: int, settings: int, key: int) -> int:
    given = pointer(settings, float64)
    sigma = between(key, 0, given[0], given[1])
    gaussian_blur(record(plan_at, PLAN, 0), sigma, int(given[2]), int(given[3]))
    return 0


@entry
def _plan_boxes(plan_at: int, settings: int, key: int) -> int:
    given = pointer(settings, float64)
    box_blur(record(plan_at, PLAN, 0), between(key, 0, given[0], given[1]))
    return 0
