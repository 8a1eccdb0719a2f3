"""Steps that say how images are put together in a batch. They may stand anywhere in the list."""

from dataclasses import dataclass

from feedline.plan.pipeline import Builder, Padding
from feedline.transforms import arguments
from feedline.transforms.base import Transform
from feedline.transforms.geometry import IGNORE, fill_settings


@dataclass(frozen=True, repr=False)
class PadBatch(Transform):
    """Pads each image at the right and the bottom to the largest size in its batch.

    `batch["size"]` gives each image's (height, width) without its padding. The step may stand
    anywhere in the list, and cannot be used with mixing.

    Args:
        multiple: The batch's height and width are rounded up to a multiple of this.
        fill: The value of the padding, on the scale of the finished batch, after any `Normalize`.
        mask_fill: The id that a mask gets where the image gets `fill`.
        padding_mask: Whether to add `batch["padding_mask"]`, which is bool `[N, H, W]` and True on
            padding.

    Example:
        ```python
        steps = [T.Resize(256), T.PadBatch(multiple=32, padding_mask=True)]
        ```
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
    """Delivers the images, and any masks, as a list, so that their sizes may differ.

    `batch["size"]` gives each image's (height, width). It cannot be used with mixing.

    Example:
        ```python
        steps = [T.Resize(256), T.ListBatch()]
        ```
    """

    def build(self, builder: Builder) -> None:
        builder.options.padding = Padding(1, 0, 0, as_list=True)


@dataclass(frozen=True, repr=False)
class ReportGeometry(Transform):
    """Adds "original_size", "size" and "matrix" to the batch, to map results back to the source.

    The sizes are int64 `[N, 2]`, as (height, width). The matrix is float32 `[N, 2, 3]`, and maps a
    point (x, y, 1) of the upright source to the output. `feedline.to_source` needs these. The step
    cannot be used with mixing or with your own functions.

    Args:
        crop_top_left: Whether to add that too, as int64 `[N, 2]`: the output's (top, left) in the
            whole image at the output's scale, after any flip. SDXL conditions on it.

    Example:
        ```python
        steps = [T.Letterbox(640), T.ReportGeometry()]
        ```
    """

    crop_top_left: bool = False

    def build(self, builder: Builder) -> None:
        builder.options.reports_geometry = True
        builder.options.reports_crop |= bool(self.crop_top_left)


@dataclass(frozen=True, repr=False)
class ReportKeys(Transform):
    """Adds "key" to the batch: a list of each sample's file or record, as `Dataset.key` gives it.

    Example:
        ```python
        for batch in fl.Loader(fl.open("photos"), [T.CenterCrop(224), T.ReportKeys()], 64):
            print(batch["key"][0])
        ```
    """

    def build(self, builder: Builder) -> None:
        builder.options.reports_keys = True
