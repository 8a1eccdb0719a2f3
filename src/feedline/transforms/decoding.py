"""Options of decoding, as a step, so that a recipe shows them and carries them along."""

from collections.abc import Sequence
from dataclasses import dataclass

from feedline.plan.pipeline import Builder
from feedline.transforms import arguments
from feedline.transforms.base import Transform


@dataclass(frozen=True, repr=False)
class Decode(Transform):
    """How files are decoded, wherever the step stands. What it leaves as None stays as it was.

    `upright` applies the EXIF orientation (the default). `channels` is 3 (the default), 1 or 4.
    `idct` is "accurate" as in Pillow (the default) or "fast" as in TensorFlow, whose conversion of
    CMYK comes with it; a JPEG that is left to Pillow cannot have it. `draft` is a (height, width)
    that JPEGs may be decoded down towards, as by Pillow's `draft`, unless they have masks.
    """

    upright: bool | None = None
    channels: int | None = None
    idct: str | None = None
    draft: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        arguments.one_of("upright", self.upright, (True, False, None))
        arguments.one_of("channels", self.channels, (1, 3, 4, None))
        arguments.one_of("idct", self.idct, ("accurate", "fast", None))
        if self.draft is not None:
            self._settle(draft=arguments.height_and_width("draft", self.draft))

    def build(self, builder: Builder) -> None:
        options = builder.options
        if self.upright is not None:
            options.upright = self.upright
        if self.channels is not None:
            options.channels = self.channels
        if self.idct is not None:
            options.fast_idct = self.idct == "fast"
        if self.draft is not None:
            options.draft = arguments.height_and_width("draft", self.draft)[::-1]
