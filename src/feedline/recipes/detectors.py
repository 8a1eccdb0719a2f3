"""The recipes of object detection.

Each leaves `batch["objects"]` as a dict for each image, with boxes as corners in pixels. A step
such as `ConvertBoundingBoxFormat` at the end gives a model its own form. Training leaves out
crowds, and evaluation ends in `ReportGeometry`, which `feedline.to_source` needs.
"""

from feedline import transforms as T
from feedline.recipes.supervised import IMAGENET_MEAN, IMAGENET_STD
from feedline.transforms import arguments

SHORT_SIDES = tuple(range(480, 801, 32))
LONGEST_SIDE = 1333
_MEAN_COLOUR = 123, 117, 104
_YOLO_GREY = 114
_YOLO_STRIDE = 32
_TO_UNIT_RANGE = T.ToDtype("float32", scale=True)


def yolo(
    train: bool,
    size: int = 640,
    *,
    mosaic: float = 1.0,
    mixup: float = 0.0,
    until_epoch: int | None = None,
    rect: bool = False,
) -> list[T.Transform]:
    """Returns the steps of Ultralytics' YOLO: a mosaic, a flip and HSV jitter, or a letterbox.

    Images stay uint8, and the model divides them by 255. Boxes are corners in pixels. Training
    leaves out crowds.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        size: The side of the square output, in pixels.
        mosaic: The probability of a mosaic.
        mixup: The probability of blending two finished images.
        until_epoch: The first epoch without mosaics and blending, counted from 0.
        rect: Whether evaluation pads only to the least multiple of 32 that holds the batch, and not
            to a square.

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        loader = fl.Loader(data, fl.recipes.yolo(train=True, until_epoch=90), 16, shuffle=True)
        ```
    """
    if not train:
        if not rect:
            return [T.Letterbox(size), T.ReportGeometry()]
        letterbox = T.Letterbox(size, multiple=_YOLO_STRIDE)
        return [letterbox, T.PadBatch(_YOLO_STRIDE, _YOLO_GREY), T.ReportGeometry()]
    return [
        T.DropCrowds(),
        T.Mosaic(size, p=mosaic, until_epoch=until_epoch),
        T.SanitizeBoundingBoxes(2, min_visibility=0.1, max_aspect_ratio=100),
        T.RandomHorizontalFlip(),  # It costs nothing if it comes before the colours change.
        T.RandomHSV(),
        *([T.DetectionMixUp(mixup, until_epoch=until_epoch)] if mixup else []),
    ]


def detr(train: bool) -> list[T.Transform]:
    """Returns DETR's steps, which give normalised images in a padded batch with a "padding_mask".

    Training flips, crops half of the images, resizes the short side to between 480 and 800, and
    leaves out crowds. Evaluation resizes it to 800. The long side is at most 1333. Boxes are
    corners in pixels, so add `ConvertBoundingBoxFormat` for DETR's loss.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        steps = [*fl.recipes.detr(train=True), T.ConvertBoundingBoxFormat("CXCYWH", True)]
        ```
    """
    output = [T.Normalize(IMAGENET_MEAN, IMAGENET_STD), T.PadBatch(padding_mask=True)]
    if not train:
        resize = T.RandomShortestSize(800, LONGEST_SIDE, rounding="detr")
        return [resize, *output, T.ReportGeometry()]
    first_resize = T.RandomShortestSize((400, 500, 600), rounding="detr")
    return [
        T.DropCrowds(),
        T.RandomHorizontalFlip(),
        T.RandomApply([first_resize, T.RandomSizeCrop(384, 600)]),
        T.RandomShortestSize(SHORT_SIDES, LONGEST_SIDE, rounding="detr"),
        *output,
    ]


def rt_detr(
    train: bool, size: int = 640, *, multiscale: bool = False, until_epoch: int | None = None
) -> list[T.Transform]:
    """Returns the steps of RT-DETR and D-FINE, which stretch images to a square, from 0 to 1.

    Training also distorts the colours, zooms out, crops, flips, and leaves out crowds. Boxes are
    corners in pixels.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        size: The side of the square output, in pixels.
        multiscale: Whether training resizes each batch again, to between 3/4 and 5/4 of `size`.
        until_epoch: The first epoch, counted from 0, that only stretches and flips.

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        loader = fl.Loader(data, fl.recipes.rt_detr(train=True, until_epoch=71), 16, shuffle=True)
        ```
    """
    stretch = T.Resize((size, size))
    if not train:
        return [stretch, _TO_UNIT_RANGE, T.ReportGeometry()]

    def early(*steps: T.Transform) -> list[T.Transform]:
        return [*steps] if until_epoch is None else [T.UntilEpoch(until_epoch, steps)]

    crop = T.RandomApply([T.RandomIoUCrop()], 0.8)
    sizes = [*range(size * 3 // 4 // 32 * 32 or 32, size * 5 // 4 + 1, 32), size, size]
    return [
        T.DropCrowds(),
        *early(T.RandomPhotometricDistort(), T.RandomZoomOut(), crop),
        T.SanitizeBoundingBoxes(),
        stretch,
        T.RandomHorizontalFlip(),  # After the resize, it folds into that.
        T.SanitizeBoundingBoxes(),
        *(early(T.RandomBatchResize(sizes)) if multiscale else []),
        _TO_UNIT_RANGE,
    ]


def detection(train: bool, preset: str = "hflip") -> list[T.Transform]:
    """Returns the steps of one of torchvision's detection presets.

    `batch["image"]` is a list of images from 0 to 1, which the model normalises and pads itself.
    Boxes are corners in pixels. Training leaves out crowds.

    Args:
        train: Whether to return the steps for training, and not those for evaluation.
        preset: The augmentation for training: "hflip", "multiscale", "lsj", "ssd" or "ssdlite".

    Example:
        ```python
        data = fl.open("coco/annotations/instances_train2017.json")
        loader = fl.Loader(data, fl.recipes.detection(train=True, preset="ssd"), 8, shuffle=True)
        ```
    """
    presets: dict[str, list[T.Transform]] = {
        "hflip": [],
        "multiscale": [T.RandomShortestSize(SHORT_SIDES, LONGEST_SIDE)],
        "lsj": [T.ScaleJitter(1024), T.FixedSizeCrop(1024, _MEAN_COLOUR)],
        "ssd": [T.RandomPhotometricDistort(), T.RandomZoomOut(_MEAN_COLOUR), T.RandomIoUCrop()],
        "ssdlite": [T.RandomIoUCrop()],
    }
    steps = presets[arguments.one_of("preset", preset, list(presets))]
    if not train:
        return [_TO_UNIT_RANGE, T.ListBatch(), T.ReportGeometry()]
    last = [T.RandomHorizontalFlip(), T.SanitizeBoundingBoxes(), _TO_UNIT_RANGE, T.ListBatch()]
    return [T.DropCrowds(), *steps, *last]
