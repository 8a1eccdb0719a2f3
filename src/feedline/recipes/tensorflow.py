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

CAFFE_MEAN = (104.0, 117.0, 124.0)
"""The usual mean of Caffe's ImageNet models, as blue, green and red."""
FOOD_MEAN = (103.063, 115.903, 123.152)
"""The channel averages of Caffe's ResNet mean image, as blue, green and red."""
CITYSCAPES_MEAN = (72.39239899, 82.90891774, 73.1583588)
"""The mean of Cityscapes, as blue, green and red."""

_SLIM_CLASSES = 1001
_SUM_TOLERANCE = 0.05  # wide enough for a softmax in bfloat16


@dataclass(frozen=True)
class CaffeSpec:
    """Describes the input of a converted Caffe model, for `caffe`.

    Args:
        scale: The length that the image is resized to, in pixels.
        crop: The side of the central crop.
        isotropic: Whether `scale` is the short side's length. Otherwise it is that of both sides.
        mean: Anything that `SubtractMean` takes, in the order of the output's channels. None is
            blue 104, green 117 and red 124.
        bgr: Whether the channels are BGR, and not RGB.
        channels: 3, or 1 for grey.
        batch_size: The model's customary batch size, for you to give to the loader.

    Example:
        ```python
        steps = fl.recipes.caffe(fl.recipes.CaffeSpec(scale=256, crop=227, isotropic=False))
        ```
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
"""The `CaffeSpec` of each model that `caffe` knows by name."""


def caffe(model: str | CaffeSpec, **changes: Unpack[_CaffeChanges]) -> list[T.Transform]:
    """Returns the steps of a converted Caffe model: a resize, a central crop, BGR and a mean.

    The pixels are TensorFlow 1's, as float32 `[N, H, W, C]`.

    Args:
        model: A `CaffeSpec`, or a name in `CAFFE_MODELS`: "AlexNet", "CaffeNet", "GoogleNet",
            "NiN", "VGG16", "ResNet50", "ResNet101" or "ResNet152".
        **changes: Fields of `CaffeSpec` to replace.

    Example:
        ```python
        steps = fl.recipes.caffe("VGG16", bgr=False, mean=(123.68, 116.78, 103.94))
        ```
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
    """Returns the steps for fine-tuning a Caffe ResNet, on the scale of 0 to 255 less a mean.

    The pixels are TensorFlow 1's, as float32 `[N, H, W, C]`. Evaluation takes random crops and
    flips, which are the same on every pass.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        mean: Anything that `SubtractMean` takes, in BGR order.
        crops: How many adjacent rows each image gets in evaluation; see `average_crops`.
        size: The crop's (height, width), or one number for a square.
        short_side: The (low, high) range of the short side in training.
        test_short_side: The short side in evaluation.
        brightness: The largest shift either way, on the scale of 0 to 255.
        contrast: The (low, high) range of the contrast's factor.
        bgr: Whether the channels are BGR. False gives RGB, and reverses the mean too.

    Example:
        ```python
        loader = fl.Loader(fl.open("photos"), fl.recipes.food(train=False, crops=8), 8)
        ```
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
    """Averages a model's probabilities over the crops of each image.

    Args:
        probabilities: Softmax outputs `[images * crops, classes]`, as an array of NumPy, torch or
            JAX. Logits are refused, because their mean can pick another class.
        crops: The number of adjacent rows that each image has.

    Returns:
        An array `[images, classes]` of the same kind.

    Example:
        ```python
        probabilities = np.array([[0.9, 0.1], [0.5, 0.5]])
        fl.recipes.average_crops(probabilities, crops=2)  # [[0.7, 0.3]]
        ```
    """
    crops = arguments.count("crops", crops)
    shape = tuple(probabilities.shape)
    if len(shape) != 2 or shape[0] % crops:
        raise ConfigError(f"Expected a row for each of {crops} crops an image, not shape {shape}.")
    if (probabilities < 0).any() or (abs(probabilities.sum(1) - 1) > _SUM_TOLERANCE).any():
        raise ConfigError("These rows are not probabilities. Apply softmax before averaging.")
    return probabilities.reshape(shape[0] // crops, crops, shape[1]).mean(1)


def cityscapes(train: bool, *, size: Size = 400) -> list[T.Transform]:
    """Returns the steps that resize images and masks to one size, with TensorFlow 1's pixels.

    Images are RGB from 0 to 255, as float32 `[N, H, W, C]`. For augmentation, use `segmentation`.

    Args:
        train: It makes no difference, since training has the same steps.
        size: The output's (height, width) in pixels, or one number for a square.

    Example:
        ```python
        data = fl.open("scenes", image="images", mask="masks")
        loader = fl.Loader(data, fl.recipes.cityscapes(train=True), 16, shuffle=True)
        ```
    """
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
    """Returns ShuffleNet V2's ImageNet steps, with TensorFlow 1's pixels.

    Images are RGB from 0 to 1, as float32 `[N, H, W, C]`.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        size: The output's (height, width) in pixels, or one number for a square.
        resize: The short side in evaluation, before the central crop.
        min_object_covered: As in `DistortedBoxCrop`, which is the training crop.
        aspect_ratio_range: As in `DistortedBoxCrop`.
        area_range: As in `DistortedBoxCrop`.
        max_attempts: As in `DistortedBoxCrop`.
        color_probability: The probability that an image's colours are changed.
        fast_color: Whether that change is `RandomColorShift`. Otherwise it is of brightness,
            contrast, hue and saturation.
        grayscale_probability: The probability that an image is made grey.

    Example:
        ```python
        loader = fl.Loader(fl.open("photos"), fl.recipes.shufflenet(train=True), 128, shuffle=True)
        ```
    """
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
    """Returns TF-Slim's Inception steps, with TensorFlow 1's pixels.

    Images are RGB from -1 to 1, as float32 `[N, H, W, C]`.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        size: The output's (height, width) in pixels, or one number for a square.
        central_fraction: The share of each side that evaluation keeps.
        min_object_covered: As in `DistortedBoxCrop`, which is the training crop.
        aspect_ratio_range: As in `DistortedBoxCrop`.
        area_range: As in `DistortedBoxCrop`.
        max_attempts: As in `DistortedBoxCrop`.
        methods: The methods of `LegacyResize` that training picks from.
        one_hot: Whether labels are one-hot rows, and not class numbers.
        num_classes: The width of those rows. None is the number of the dataset's class names, or
            1001 if it has none.

    Example:
        ```python
        loader = fl.Loader(fl.open("photos"), fl.recipes.inception(train=True), 32, shuffle=True)
        ```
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
