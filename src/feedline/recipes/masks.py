"""Semantic segmentation as it is usually trained and evaluated."""

from collections.abc import Sequence

from feedline import transforms as T
from feedline.recipes.classic import IMAGENET_MEAN, IMAGENET_STD
from feedline.transforms import arguments
from feedline.transforms.geometry import IGNORE, Size


def segmentation(
    train: bool,
    *,
    size: Size = 512,
    scale: Sequence[float] = (0.5, 2.0),
    short_side: int | None = None,
    max_share: float = 0.75,
    jitter: Sequence[float] | None = (0.3, 0.3, 0.3, 0.05),
    ignore: int = IGNORE,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> list[T.Transform]:
    """A random scale, a crop of `size`, a flip and colour jitter; or whole images and masks.

    `short_side` is the image's at scale 1, and in evaluation, where masks keep their own size.
    `jitter` is brightness, contrast, saturation and hue. Masks are padded with `ignore`.
    """
    normalize = T.Normalize(mean, std)
    if not train:
        resized: list[T.Transform] = [] if short_side is None else [T.Resize(short_side)]
        return [*resized, T.FullSizeMasks(), normalize]
    fill = tuple(round(255 * part) for part in arguments.numbers("mean", mean, (1, 3, 4)))
    colour = [] if jitter is None else [T.ColorJitter(*arguments.numbers("jitter", jitter, (4,)))]
    return [
        T.RandomScale(scale, short_side),
        T.RandomBalancedCrop(size, max_share, fill=fill, mask_fill=ignore),
        T.RandomHorizontalFlip(),
        *colour,
        normalize,
    ]
