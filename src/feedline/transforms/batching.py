"""Steps that say how images are put together in a batch. They may stand anywhere in the list."""

from dataclasses import dataclass

from feedline.plan.pipeline import Builder, Padding
from feedline.transforms import arguments
from feedline.transforms.base import Transform
from feedline.transforms.geometry import IGNORE, fill_settings


@dataclass(frozen=True, repr=False)
class PadBatch(Transform):
    """Pads each image at the right and the bottom to the largest of its batch.

    The batch's sides are rounded up to a `multiple`. `fill` is in the batch's own values, after
    any `Normalize`. `batch["size"]` gives each image's (height, width) without its padding. With
    `padding_mask`, the batch has a bool [N, H, W] array of that name, which is True on padding.
    """

    multiple: int = 1
    fill: float = 0
    mask_fill: int = IGNORE
    padding_mask: bool = False

    def __post_init__(self) -> None:
        arguments.sides("multiple", arguments.count("multiple", self.multiple))
        self._settle(fill=arguments.numbers("fill", self.fill, (1,))[0])
        fill_settings(self.fill, self.mask_fill)

    def build(self, builder: Builder) -> None:
        has_mask = bool(self.padding_mask)
        builder.options.padding = Padding(self.multiple, self.fill, self.mask_fill, has_mask)


@dataclass(frozen=True, repr=False)
class ListBatch(Transform):
    """Delivers the images, and any masks, as a list, so that their sizes may differ."""

    def build(self, builder: Builder) -> None:
        builder.options.padding = Padding(1, 0, 0, as_list=True)


@dataclass(frozen=True, repr=False)
class ReportGeometry(Transform):
    """Adds "original_size", "size" and "matrix" to the batch, with an entry for each image.

    The sizes are (height, width). The 2x3 matrix maps a place (x, y, 1) in the upright source to
    its place in the output.

    Args:
        crop_top_left: Whether to add that too, as int64 [N, 2]: the output's (top, left) in the
            whole image at the output's scale, after any flip. SDXL conditions on it.
    """

    crop_top_left: bool = False

    def build(self, builder: Builder) -> None:
        builder.options.reports_geometry = True
        builder.options.reports_crop |= bool(self.crop_top_left)


@dataclass(frozen=True, repr=False)
class ReportKeys(Transform):
    """Adds "key" to the batch: a list of each sample's file or record, as `dataset.key` gives it.

    Example:
        for batch in fl.Loader(photos, [T.CenterCrop(224), T.ReportKeys()], 64):
            print(batch["key"][0])
    """

    def build(self, builder: Builder) -> None:
        builder.options.reports_keys = True
