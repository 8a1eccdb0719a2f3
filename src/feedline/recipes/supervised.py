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
    """Returns torchvision's classic ImageNet steps, which give normalised float32 images.

    Training takes a random resized crop and a flip. Evaluation resizes the short side and crops the
    centre. EXIF orientation is ignored, as in torchvision; add `Decode(upright=True)` to apply it.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        size: The side of the square output, in pixels.
        resize: The short side in evaluation. None is 256 for a size of 224, and in proportion for
            others.
        interpolation: The filter, as in `Resize`.

    Example:
        ```python
        loader = fl.Loader(fl.open("photos"), fl.recipes.imagenet(train=True), 64, shuffle=True)
        ```
    """
    geometry: list[T.Transform] = (
        [T.RandomResizedCrop(size, interpolation=interpolation), T.RandomHorizontalFlip()]
        if train
        else [T.Resize(resize or size * 256 // 224, interpolation), T.CenterCrop(size)]
    )
    return [AS_STORED, *geometry, T.Normalize(IMAGENET_MEAN, IMAGENET_STD)]


def imagenet_v2(train: bool, *, size: int | None = None, mix: bool = True) -> list[T.Transform]:
    """Returns the steps of torchvision's V2 weights, with TrivialAugment, erasing and mixing.

    The original also repeats samples, for which the loader takes `repeats=4`, and smooths labels by
    0.1 in its loss. EXIF orientation is ignored.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        size: The side of the square output, in pixels. None is 176 for training and 224 for
            evaluation.
        mix: Whether training ends in MixUp or CutMix, which makes `batch["label"]` float32
            `[N, classes]`. With False, labels stay class numbers.

    Example:
        ```python
        steps = fl.recipes.imagenet_v2(train=True)
        loader = fl.Loader(fl.open("photos"), steps, 64, shuffle=True, repeats=4)
        ```
    """
    if not train:
        return imagenet(False, size=size or 224, resize=(size or 224) * 232 // 224)
    *geometry, normalize = imagenet(True, size=size or 176)
    mixing = [T.RandomChoice([T.MixUp(0.2), T.CutMix(1.0)])] if mix else []
    augment = T.TrivialAugmentWide(interpolation="bilinear")
    return [*geometry, augment, normalize, T.RandomErasing(0.1), *mixing]


def timm_a1(train: bool, *, size: int = 224, mix: bool = True) -> list[T.Transform]:
    """Returns the steps of A1 in "ResNet strikes back", with timm's RandAugment and mixing.

    Mixed labels are smoothed by 0.1. The original also repeats samples, for which the loader takes
    `repeats=3`. EXIF orientation is ignored.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        size: The side of the square output, in pixels.
        mix: Whether training ends in MixUp or CutMix, which makes `batch["label"]` float32
            `[N, classes]`. With False, labels stay class numbers.

    Example:
        ```python
        steps = fl.recipes.timm_a1(train=True)
        loader = fl.Loader(fl.open("photos"), steps, 64, shuffle=True, repeats=3)
        ```
    """
    mixing = T.TimmMixup(0.2, 1.0, label_smoothing=0.1)
    return _resnet(train, size, 7, [mixing] if mix else [])


def timm_a2(train: bool, *, size: int = 224, mix: bool = True) -> list[T.Transform]:
    """Returns the steps of A2 in "ResNet strikes back": A1 with less MixUp and no label smoothing.

    The original also repeats samples, for which the loader takes `repeats=3`. EXIF orientation is
    ignored.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        size: The side of the square output, in pixels.
        mix: Whether training ends in MixUp or CutMix, which makes `batch["label"]` float32
            `[N, classes]`. With False, labels stay class numbers.

    Example:
        ```python
        steps = fl.recipes.timm_a2(train=True)
        loader = fl.Loader(fl.open("photos"), steps, 64, shuffle=True, repeats=3)
        ```
    """
    return _resnet(train, size, 7, [T.TimmMixup(0.1, 1.0, label_smoothing=0)] if mix else [])


def timm_a3(train: bool, *, size: int | None = None, mix: bool = True) -> list[T.Transform]:
    """Returns the steps of A3 in "ResNet strikes back": A2 with small crops and milder RandAugment.

    EXIF orientation is ignored.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        size: The side of the square output, in pixels. None is 160 for training and 224 for
            evaluation.
        mix: Whether training ends in MixUp or CutMix, which makes `batch["label"]` float32
            `[N, classes]`. With False, labels stay class numbers.

    Example:
        ```python
        loader = fl.Loader(fl.open("photos"), fl.recipes.timm_a3(train=True), 64, shuffle=True)
        ```
    """
    mixing = T.TimmMixup(0.1, 1.0, label_smoothing=0)
    return _resnet(train, size or (160 if train else 224), 6, [mixing] if mix else [])


def deit(train: bool, *, size: int = 224, mix: bool = True) -> list[T.Transform]:
    """Returns DeiT's steps, with timm's RandAugment, erasing and mixing.

    Mixed labels are smoothed by 0.1. The original also repeats samples, for which the loader takes
    `repeats=3`. EXIF orientation is ignored.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        size: The side of the square output, in pixels.
        mix: Whether training ends in MixUp or CutMix, which makes `batch["label"]` float32
            `[N, classes]`. With False, labels stay class numbers.

    Example:
        ```python
        steps = fl.recipes.deit(train=True)
        loader = fl.Loader(fl.open("photos"), steps, 64, shuffle=True, repeats=3)
        ```
    """
    if not train:
        return imagenet(False, size=size, interpolation="bicubic")
    mixing = [T.TimmMixup(0.8, 1.0, label_smoothing=0.1)] if mix else []
    return [*_timm(size, 9, "bicubic"), T.TimmRandomErasing(0.25, mode="pixel"), *mixing]


def clip(size: int = 224) -> list[T.Transform]:
    """Returns the preprocessing of OpenAI's CLIP models.

    It resizes the short side with the bicubic filter, crops the centre, and normalises with CLIP's
    mean and standard deviation. EXIF orientation is ignored.

    Args:
        size: The side of the square output, in pixels.

    Example:
        ```python
        loader = fl.Loader(fl.open("photos"), fl.recipes.clip(), 256)
        ```
    """
    geometry = T.Resize(size, "bicubic"), T.CenterCrop(size)
    return [AS_STORED, *geometry, T.Normalize(CLIP_MEAN, CLIP_STD)]


def cifar(train: bool, *, classes: int = 10) -> list[T.Transform]:
    """Returns the ResNet paper's steps for CIFAR's 32x32 images.

    Training pads by four pixels, takes a random crop and flips. Evaluation only normalises.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        classes: 10 or 100, for the mean and standard deviation of CIFAR-10 or CIFAR-100.

    Example:
        ```python
        steps = fl.recipes.cifar(train=True, classes=100)
        ```
    """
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
    """Returns the usual steps of semantic segmentation, which give normalised images.

    Training takes a random scale, a crop, a flip and colour jitter. Evaluation takes whole images,
    and masks at their own size, so use batches of one if the sizes differ.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        size: The training crop's (height, width), or one number for a square.
        scale: The (low, high) range of the random scale.
        short_side: The image's short side at a scale of 1 and in evaluation. None is its own.
        max_share: The most that one class may have of a crop's labelled pixels. 1 is no limit.
        jitter: The brightness, contrast, saturation and hue of `ColorJitter`, or None for none.
        ignore: The id of unlabelled pixels, which also pads the masks.
        mean: As in `Normalize`. Images are padded with this colour.
        std: As in `Normalize`.

    Example:
        ```python
        data = fl.open("scenes", image="images", mask="masks")
        loader = fl.Loader(data, fl.recipes.segmentation(train=True, size=512), 8, shuffle=True)
        ```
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
