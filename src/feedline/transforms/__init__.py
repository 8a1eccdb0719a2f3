"""The steps that a loader applies, with torchvision v2's names and arguments."""

import typing as _typing

import feedline.torch_habits as _habits
from feedline.transforms.arguments import InterpolationMode
from feedline.transforms.base import Lambda, StepsLike, Transform
from feedline.transforms.batching import ListBatch, PadBatch, ReportGeometry, ReportKeys
from feedline.transforms.buckets import GroupByAspect, ResizeToBucket
from feedline.transforms.colour import (
    ColorJitter,
    GaussianBlur,
    Grayscale,
    PillowBlur,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPosterize,
    RandomSolarize,
)
from feedline.transforms.containers import Compose, RandomApply, RandomChoice, UntilEpoch
from feedline.transforms.custom import Fused
from feedline.transforms.detection.geometry import (
    FixedSizeCrop,
    Letterbox,
    RandomBatchResize,
    RandomIoUCrop,
    RandomShortestSize,
    RandomSizeCrop,
    RandomZoomOut,
    ScaleJitter,
)
from feedline.transforms.detection.mosaic import DetectionMixUp, Mosaic
from feedline.transforms.detection.objects import (
    ConvertBoundingBoxFormat,
    DropCrowds,
    FlattenObjects,
    PadObjects,
    SanitizeBoundingBoxes,
)
from feedline.transforms.erasing import RandomErasing, TimmRandomErasing
from feedline.transforms.geometry import (
    CenterCrop,
    CenterCropOrPad,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomVerticalFlip,
)
from feedline.transforms.mixing import CutMix, MixUp, TimmMixup
from feedline.transforms.options import CachePixels, Decode, OneHot, SameDraws, TargetScale
from feedline.transforms.output import Layout, Normalize, ToDtype
from feedline.transforms.patches import FlattenPatches, PadPatches, ResizeToPatches, SmartResize
from feedline.transforms.photometric import (
    RandomChannelPermutation,
    RandomHSV,
    RandomPhotometricDistort,
)
from feedline.transforms.policies.timm import TimmAutoAugment, TimmRandAugment
from feedline.transforms.policies.torchvision import (
    AutoAugment,
    AutoAugmentPolicy,
    RandAugment,
    TrivialAugmentWide,
)
from feedline.transforms.resizing import (
    RandomResizedCrop,
    RandomResizedCropAndInterpolation,
    Resize,
    ResizeKeepRatio,
)
from feedline.transforms.segmentation import FullSizeMasks, RandomBalancedCrop, RandomScale
from feedline.transforms.tensorflow.box_crop import DistortedBoxCrop
from feedline.transforms.tensorflow.colour import (
    Clip,
    RandomBrightness,
    RandomColorShift,
    RandomContrast,
    RandomHue,
    RandomSaturation,
    RandomWeightedGrayscale,
)
from feedline.transforms.tensorflow.geometry import (
    CentralFractionCrop,
    LegacyCenterCrop,
    LegacyRandomResize,
    LegacyResize,
)
from feedline.transforms.tensorflow.values import Rescale, ReverseChannels, SubtractMean
from feedline.transforms.views import FiveCrop, Repeat, TenCrop, Views
from feedline.transforms.warps import RandomAffine, RandomRotation, RandomTranspose

__all__ = [
    "AutoAugment",
    "AutoAugmentPolicy",
    "CachePixels",
    "CenterCrop",
    "CenterCropOrPad",
    "CentralFractionCrop",
    "Clip",
    "ColorJitter",
    "Compose",
    "ConvertBoundingBoxFormat",
    "CutMix",
    "Decode",
    "DetectionMixUp",
    "DistortedBoxCrop",
    "DropCrowds",
    "FiveCrop",
    "FixedSizeCrop",
    "FlattenObjects",
    "FlattenPatches",
    "FullSizeMasks",
    "Fused",
    "GaussianBlur",
    "Grayscale",
    "GroupByAspect",
    "InterpolationMode",
    "Lambda",
    "Layout",
    "LegacyCenterCrop",
    "LegacyRandomResize",
    "LegacyResize",
    "Letterbox",
    "ListBatch",
    "MixUp",
    "Mosaic",
    "Normalize",
    "OneHot",
    "Pad",
    "PadBatch",
    "PadObjects",
    "PadPatches",
    "PillowBlur",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomBalancedCrop",
    "RandomBatchResize",
    "RandomBrightness",
    "RandomChannelPermutation",
    "RandomChoice",
    "RandomColorShift",
    "RandomContrast",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHSV",
    "RandomHorizontalFlip",
    "RandomHue",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomResizedCrop",
    "RandomResizedCropAndInterpolation",
    "RandomRotation",
    "RandomSaturation",
    "RandomScale",
    "RandomShortestSize",
    "RandomSizeCrop",
    "RandomSolarize",
    "RandomTranspose",
    "RandomVerticalFlip",
    "RandomWeightedGrayscale",
    "RandomZoomOut",
    "Repeat",
    "ReportGeometry",
    "ReportKeys",
    "Rescale",
    "Resize",
    "ResizeKeepRatio",
    "ResizeToBucket",
    "ResizeToPatches",
    "ReverseChannels",
    "SameDraws",
    "SanitizeBoundingBoxes",
    "ScaleJitter",
    "SmartResize",
    "StepsLike",
    "SubtractMean",
    "TargetScale",
    "TenCrop",
    "TimmAutoAugment",
    "TimmMixup",
    "TimmRandAugment",
    "TimmRandomErasing",
    "ToDtype",
    "Transform",
    "TrivialAugmentWide",
    "UntilEpoch",
    "Views",
]

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _habits.no_attribute(f"module {__name__!r}", name, _habits.TRANSFORMS)
