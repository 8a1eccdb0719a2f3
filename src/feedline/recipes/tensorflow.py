"""Five TensorFlow 1 input pipelines. All give float32 [N, H, W, C]."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict, Unpack

from feedline import transforms as T
from feedline.errors import ConfigError
from feedline.transforms import arguments
from feedline.transforms.arguments import Size
from feedline.transforms.tensorflow.geometry import Method
from feedline.transforms.tensorflow.values import Mean

# Means, as blue, green and red.
CAFFE_MEAN = (104.0, 117.0, 124.0)
FOOD_MEAN = (103.063, 115.903, 123.152)  # the channel averages of Caffe's ResNet mean image
CITYSCAPES_MEAN = (72.39239899, 82.90891774, 73.1583588)

_SLIM_CLASSES = 1001
_SUM_TOLERANCE = 0.05  # wide enough for a softmax in bfloat16


@dataclass(frozen=True)
class CaffeSpec:
    """What a converted Caffe model takes. `batch_size` is the customary one, to give the loader.

    `mean` is anything that `SubtractMean` takes, in the order of the output's channels. None is
    `CAFFE_MEAN` in that order.
    """

    scale: int = 256
    crop: int = 224
    isotropic: bool = True
    mean: Mean | None = None
    bgr: bool = True
    channels: int = 3
    batch_size: int = 25


class _CaffeChanges(TypedDict, total=False):
    """The fields of `CaffeSpec`, as keywords."""

    scale: int
    crop: int
    isotropic: bool
    mean: Mean | None
    bgr: bool
    channels: int
    batch_size: int


CAFFE_MODELS = {
    "AlexNet": CaffeSpec(crop=227, isotropic=False, batch_size=500),
    "CaffeNet": CaffeSpec(crop=227, isotropic=False, batch_size=500),
    "GoogleNet": CaffeSpec(isotropic=False, batch_size=200),
    "NiN": CaffeSpec(batch_size=500),
    "VGG16": CaffeSpec(),
    "ResNet50": CaffeSpec(),
    "ResNet101": CaffeSpec(),
    "ResNet152": CaffeSpec(),
}


def caffe(model: str | CaffeSpec, **changes: Unpack[_CaffeChanges]) -> list[T.Transform]:
    """Resize, central crop, BGR and mean, for a name in `CAFFE_MODELS` or a spec.

    Keywords replace fields of the spec.
    """
    if not isinstance(model, CaffeSpec):
        names = {name.lower(): name for name in CAFFE_MODELS}
        name = names.get(str(model).lower(), model)
        model = CAFFE_MODELS[arguments.one_of("model", name, list(CAFFE_MODELS))]
    for field in changes:
        arguments.one_of("a spec's field", field, list(vars(model)))
    spec = replace(model, **changes)
    _require_room(spec.crop, "scale", spec.scale)
    if spec.mean is None and spec.channels != 3:
        raise ConfigError(f"Caffe's mean has 3 channels. Give mean= for channels={spec.channels}.")
    usual = CAFFE_MEAN if spec.bgr else CAFFE_MEAN[::-1]
    mean = T.SubtractMean(usual if spec.mean is None else spec.mean)
    return _as_tensorflow(
        T.LegacyResize(spec.scale if spec.isotropic else (spec.scale, spec.scale)),
        T.LegacyCenterCrop(spec.crop),
        *([T.ReverseChannels()] if spec.bgr else []),
        _fitting(mean, spec.crop, spec.channels),
        channels=spec.channels,
    )


def food(
    train: bool,
    *,
    mean: Mean = FOOD_MEAN,
    crops: int = 1,
    size: Size = 224,
    short_side: Sequence[int] = (256, 512),
    test_short_side: int = 384,
    brightness: float = 63,
    contrast: Sequence[float] = (0.5, 1.5),
    bgr: bool = True,
) -> list[T.Transform]:
    """ResNet fine-tuning on the 0..255 scale. Evaluation gives `crops` rows for each image.

    `mean` is in BGR order, as Caffe has it, and is reversed along with the image if not `bgr`.
    """
    window = [T.RandomCrop(size), T.RandomHorizontalFlip()]
    crops = arguments.count("crops", crops)
    order = [T.ReverseChannels()] if bgr else []
    subtract = _fitting(T.SubtractMean(mean, reverse=not bgr), size, 3)
    if not train:
        _require_room(size, "test_short_side", test_short_side)
        views = T.Repeat(crops, window)
        return _as_tensorflow(
            T.SameDraws(), T.LegacyResize(test_short_side), views, *order, subtract
        )
    least, most = arguments.numbers("short_side", short_side, (2,), int)
    _require_room(size, "short_side", least)
    return _as_tensorflow(
        T.LegacyRandomResize(least, most),
        *window,
        *order,
        T.RandomBrightness(brightness),
        T.RandomContrast(*arguments.interval("contrast", contrast, 0)),
        subtract,
    )


def average_crops(probabilities: Any, crops: int) -> Any:
    """Averages softmax outputs of [images * crops, classes] over each image's crops.

    It takes an array of NumPy, torch or JAX, and returns one of the same kind.
    """
    crops = arguments.count("crops", crops)
    shape = tuple(probabilities.shape)
    if len(shape) != 2 or shape[0] % crops:
        raise ConfigError(f"Expected a row for each of {crops} crops an image, not shape {shape}.")
    if (probabilities < 0).any() or (abs(probabilities.sum(1) - 1) > _SUM_TOLERANCE).any():
        raise ConfigError("These rows are not probabilities. Apply softmax before averaging.")
    return probabilities.reshape(shape[0] // crops, crops, shape[1]).mean(1)


def cityscapes(train: bool, *, size: Size = 400) -> list[T.Transform]:
    """Resizes image and mask to one size, and gives RGB in 0..255. Training adds no step."""
    return _as_tensorflow(T.LegacyResize(arguments.height_and_width("size", size)))


def shufflenet(
    train: bool,
    *,
    size: Size = 224,
    resize: int = 256,
    min_object_covered: float = 0.25,
    aspect_ratio_range: Sequence[float] = (0.75, 1.33),
    area_range: Sequence[float] = (0.08, 1.0),
    max_attempts: int = 100,
    color_probability: float = 0.25,
    fast_color: bool = True,
    grayscale_probability: float = 0.05,
) -> list[T.Transform]:
    """ShuffleNet V2's ImageNet pipeline, in 0..1. `resize` is the short side in evaluation."""
    to_unit = T.Rescale(1 / 255)
    if not train:
        _require_room(size, "resize", resize)
        resized = T.LegacyResize(resize, rounding="nearest")
        return _as_tensorflow(resized, T.LegacyCenterCrop(size), to_unit)
    slow_colour = [
        T.RandomBrightness(0.15),
        T.RandomContrast(0.8, 1.2),
        T.RandomHue(0.15),
        T.RandomSaturation(0.8, 1.2),
        T.Clip(),
    ]
    return _as_tensorflow(
        T.DistortedBoxCrop(min_object_covered, aspect_ratio_range, area_range, max_attempts),
        T.RandomHorizontalFlip(),
        T.LegacyResize(arguments.height_and_width("size", size)),
        to_unit,
        T.RandomColorShift(color_probability)
        if fast_color
        else T.RandomApply(slow_colour, color_probability),
        T.RandomWeightedGrayscale(grayscale_probability),
    )


def inception(
    train: bool,
    *,
    size: Size = 224,
    central_fraction: float = 0.875,
    min_object_covered: float = 0.1,
    aspect_ratio_range: Sequence[float] = (0.75, 1.33),
    area_range: Sequence[float] = (0.05, 1.0),
    max_attempts: int = 100,
    methods: Method | Sequence[Method] = ("bilinear", "nearest", "bicubic", "area"),
    one_hot: bool = True,
    num_classes: int | None = None,
) -> list[T.Transform]:
    """TF-Slim's Inception pipeline, in -1..1.

    One-hot labels are `num_classes` wide, or as wide as the classes have names, or else 1001.
    """
    sides = arguments.height_and_width("size", size)
    labels = [T.OneHot(num_classes, _SLIM_CLASSES)] if one_hot else []
    if not train:
        centre = T.CentralFractionCrop(central_fraction)
        return _as_tensorflow(centre, T.LegacyResize(sides), T.Rescale(2 / 255, -1), *labels)
    brightness, saturation = T.RandomBrightness(32 / 255), T.RandomSaturation(0.5, 1.5)
    hue, contrast = T.RandomHue(0.2), T.RandomContrast(0.5, 1.5)
    orders = [
        [brightness, saturation, hue, contrast],
        [saturation, brightness, contrast, hue],
        [contrast, hue, brightness, saturation],
        [hue, saturation, contrast, brightness],
    ]
    names = [methods] if isinstance(methods, str) else methods
    return _as_tensorflow(
        T.DistortedBoxCrop(min_object_covered, aspect_ratio_range, area_range, max_attempts),
        T.RandomChoice([T.LegacyResize(sides, method) for method in names]),
        T.RandomHorizontalFlip(),
        T.Rescale(1 / 255),  # after the geometry, which then folds into the decoded window
        T.RandomChoice([T.Compose(order) for order in orders]),
        T.Clip(),
        T.Rescale(2, -1),
        *labels,
    )


def _as_tensorflow(*steps: T.Transform, channels: int = 3) -> list[T.Transform]:
    """Adds TensorFlow's decoding before the steps, and its layout after them."""
    asked = None if channels == 3 else channels
    decode = T.Decode(upright=False, channels=asked, idct="fast", overridable=True)
    return [decode, *steps, T.Layout("HWC")]


def _require_room(crop: Size, name: str, side: int) -> None:
    if max(arguments.sides("the crop's size", crop)) > arguments.count(name, side):
        raise ConfigError(f"A crop of {crop} does not fit {name}={side}. Make {name} larger.")


def _fitting(step: T.SubtractMean, size: Size, channels: int) -> T.SubtractMean:
    """Returns the step, once its mean is known to fit images of this size."""
    image = (*arguments.height_and_width("size", size), channels)
    if step.values.shape not in (image, (channels,), (1,)):
        raise ConfigError(
            f"{step!r} has a mean of shape {step.values.shape}, but the images have shape {image}. "
            f"Give a mean of that shape, or {channels} numbers."
        )
    return step
