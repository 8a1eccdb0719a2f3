"""The step that turns on the cache of decoded pixels."""

from dataclasses import dataclass

from feedline.plan.pipeline import Builder
from feedline.transforms import arguments
from feedline.transforms.base import Transform

_MOST_GB = 64


@dataclass(frozen=True, repr=False)
class CachePixels(Transform):
    """Keeps up to `gb` gigabytes of decoded images and masks, in "memory" or on "disk".

    Wherever it stands, they are kept as the leading steps that draw nothing leave them.
    It changes no pixel. Once it is full, the other samples are decoded as usual.
    """

    gb: float = 4.0
    where: str = "memory"

    def __post_init__(self) -> None:
        (size,) = arguments.numbers("gb", self.gb, (1,))
        self._require(0 < size <= _MOST_GB, f"gb must be above 0 and at most {_MOST_GB}")
        arguments.one_of("where", self.where, ("memory", "disk"))

    def build(self, builder: Builder) -> None:
        builder.options.cached_bytes = int(self.gb * 1e9)
        builder.options.cached_on_disk = self.where == "disk"
