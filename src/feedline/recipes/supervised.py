"""The recipes of supervised training: classifiers, and semantic segmentation.

With `mix`, training ends in MixUp or CutMix, and labels become rows over the dataset's classes.
The recipes for ImageNet and CLIP ignore EXIF orientation, as the original loaders do.
"""

from collections.abc import Sequence

from feedline import transforms as T
from feedline.transforms import arguments
from feedline.transforms.arguments import Interpolation, Size
from feedline.transforms.geometry import IGNORE

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)
_CIFAR = {  # the mean and deviation of each training set
    10: ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    100: ((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)),
}
_RESNET_CROP_SHARE = 0.95

# The loaders that these recipes reproduce ignore EXIF orientation, and weights were trained so.
AS_STORED = T.Decode(upright=False, overridable=True)


def imagenet(
    train: bool,
    *,
    size: int = 224,
    resize: int | None = None,
    interpolation: Interpolation = "bilinear",
) -> list[T.Transform]:
    """torchvision's classic ImageNet preset.

    Training takes a random resized crop and a flip. Evaluation resizes the short side to `resize`
    and takes the centre. `resize` defaults to 256 for a size of 224, and in proportion for others.
    """
    geometry: list[T.Transform] = (
        [T.RandomResizedCrop(size, interpolation=interpolation), T.RandomHorizontalFlip()]
        if train
        else [T.Resize(resize or size * 256 // 224, interpolation), T.CenterCrop(size)]
    )
    return [AS_STORED, *geometry, T.Normalize(IMAGENET_MEAN, IMAGENET_STD)]


def imagenet_v2(train: bool, *, size: int | None = None, mix: bool = True) -> list[T.Transform]:
    """torchvision's recipe for its V2 weights: trained at 176 pixels and evaluated at 224.

    The original also repeats samples 4 times, and smooths labels by 0.1 in its loss.
    """
    if not train:
        return imagenet(False, size=size or 224, resize=(size or 224) * 232 // 224)
    *geometry, normalize = imagenet(True, size=size or 176)
    mixing = [T.RandomChoice([T.MixUp(0.2), T.CutMix(1.0)])] if mix else []
    augment = T.TrivialAugmentWide(interpolation="bilinear")
    return [*geometry, augment, normalize, T.RandomErasing(0.1), *mixing]


def timm_a1(train: bool, *, size: int = 224, mix: bool = True) -> list[T.Transform]:
    """A1 of "ResNet strikes back". The original also repeats samples 3 times."""
    mixing = T.TimmMixup(0.2, 1.0, label_smoothing=0.1)
    return _resnet(train, size, 7, [mixing] if mix else [])


def timm_a2(train: bool, *, size: int = 224, mix: bool = True) -> list[T.Transform]:
    """A2 of "ResNet strikes back". The original also repeats samples 3 times."""
    return _resnet(train, size, 7, [T.TimmMixup(0.1, 1.0, label_smoothing=0)] if mix else [])


def timm_a3(train: bool, *, size: int | None = None, mix: bool = True) -> list[T.Transform]:
    """A3 of "ResNet strikes back": trained at 160 pixels and evaluated at 224."""
    mixing = T.TimmMixup(0.1, 1.0, label_smoothing=0)
    return _resnet(train, size or (160 if train else 224), 6, [mixing] if mix else [])


def deit(train: bool, *, size: int = 224, mix: bool = True) -> list[T.Transform]:
    """DeiT's recipe. The original also repeats samples 3 times."""
    if not train:
        return imagenet(False, size=size, interpolation="bicubic")
    mixing = [T.TimmMixup(0.8, 1.0, label_smoothing=0.1)] if mix else []
    return [*_timm(size, 9, "bicubic"), T.TimmRandomErasing(0.25, mode="pixel"), *mixing]


def clip(size: int = 224) -> list[T.Transform]:
    """What OpenAI's CLIP models are evaluated on."""
    geometry = T.Resize(size, "bicubic"), T.CenterCrop(size)
    return [AS_STORED, *geometry, T.Normalize(CLIP_MEAN, CLIP_STD)]


def cifar(train: bool, *, classes: int = 10) -> list[T.Transform]:
    """Four pixels of padding, a 32-pixel crop and a flip, as in the ResNet paper."""
    normalize = T.Normalize(*_CIFAR[arguments.one_of("classes", classes, list(_CIFAR))])
    return [T.RandomCrop(32, 4), T.RandomHorizontalFlip(), normalize] if train else [normalize]


def _resnet(train: bool, size: int, level: int, mixing: list[T.Transform]) -> list[T.Transform]:
    if train:
        return [*_timm(size, level, "random"), *mixing]
    resize = int(arguments.count("size", size) / _RESNET_CROP_SHARE)
    return imagenet(False, size=size, resize=resize, interpolation="bicubic")


def _timm(size: int, level: int, interpolation: str) -> list[T.Transform]:
    mean_colour = tuple(round(255 * mean) for mean in IMAGENET_MEAN)
    return [
        AS_STORED,
        T.RandomResizedCropAndInterpolation(size, interpolation=interpolation),
        T.RandomHorizontalFlip(),
        T.TimmRandAugment(f"rand-m{level}-mstd0.5-inc1", interpolation, mean_colour),
        T.Normalize(IMAGENET_MEAN, IMAGENET_STD),
    ]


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
    """Semantic segmentation, as it is usually trained and evaluated.

    Training takes a random scale, a crop of `size`, a flip and colour jitter. Evaluation takes
    whole images, and masks at their own size. `short_side` is the image's short side at scale 1 and
    in evaluation. `jitter` is brightness, contrast, saturation and hue. `ignore` pads the masks.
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
