"""Options of decoding, as a step, so that a recipe shows them and carries them along."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from feedline.plan.pipeline import Builder
from feedline.transforms import arguments
from feedline.transforms.base import Transform

_SWITCHES = "upright", "turn_masks", "check_masks", "partial_tiffs"


@dataclass(frozen=True, repr=False)
class Decode(Transform):
    """How files are decoded, wherever the step stands. What it leaves as None stays as it was.

    `upright` applies the EXIF orientation (the default). `channels` is 3 (the default), 1 or 4.
    `idct` is "accurate" as in Pillow (the default) or "fast" as in TensorFlow, whose conversion of
    CMYK comes with it; a JPEG that is left to Pillow cannot have it. `draft` is a (height, width)
    that JPEGs may be decoded down towards, as by Pillow's `draft`, unless they have masks.

    `turn_masks` says that masks were drawn on the stored pixels, so that they turn with their
    images even where the sizes fit either way. `check_masks=False` skips the loader's look at a
    sample of the masks. `partial_tiffs` takes a TIFF's first page and bands, where it has more.

    Recipes mark their step `overridable`, so that yours wins whether it comes earlier or later.
    """

    upright: bool | None = None
    channels: int | None = None
    idct: str | None = None
    draft: int | Sequence[int] | None = None
    turn_masks: bool | None = None
    check_masks: bool | None = None
    partial_tiffs: bool | None = None
    overridable: bool = field(default=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in _SWITCHES:
            arguments.one_of(name, getattr(self, name), (True, False, None))
        arguments.one_of("channels", self.channels, (1, 3, 4, None))
        arguments.one_of("idct", self.idct, ("accurate", "fast", None))
        if self.draft is not None:
            self._settle(draft=arguments.height_and_width("draft", self.draft))

    def build(self, builder: Builder) -> None:
        for name, value in self._options().items():
            if not self.overridable:
                builder.chosen_decoding.add(name)
            elif name in builder.chosen_decoding:
                continue
            setattr(builder.options, name, value)

    def _options(self) -> dict[str, Any]:
        """The fields of `Options` that this step sets."""
        options = {name: getattr(self, name) for name in ("channels", *_SWITCHES)}
        if self.idct is not None:
            options["fast_idct"] = self.idct == "fast"
        if self.draft is not None:
            options["draft"] = arguments.height_and_width("draft", self.draft)[::-1]
        return {name: value for name, value in options.items() if value is not None}
