"""torchvision's classic ImageNet preset."""

from typing import Any

from feedline import transforms as T

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# The loaders that these recipes reproduce ignore EXIF orientation.
AS_STORED = T.Decode(upright=False, overridable=True)


def imagenet(
    train: bool, *, size: int = 224, resize: int | None = None, interpolation: Any = "bilinear"
) -> list[T.Transform]:
    """A random resized crop and a flip; or the short side to `resize`, then the centre.

    `resize` defaults to 256 for a size of 224, and in proportion for others.
    """
    geometry: list[T.Transform] = (
        [T.RandomResizedCrop(size, interpolation=interpolation), T.RandomHorizontalFlip()]
        if train
        else [T.Resize(resize or size * 256 // 224, interpolation), T.CenterCrop(size)]
    )
    # torchvision's loader ignores EXIF orientation, and its weights were trained so.
    return [AS_STORED, *geometry, T.Normalize(IMAGENET_MEAN, IMAGENET_STD)]
