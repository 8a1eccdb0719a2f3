"""The steps that a loader applies, with torchvision v2's names and arguments."""

import typing as _typing

import feedline.torch_habits as _habits
from feedline.transforms.arguments import InterpolationMode as InterpolationMode
from feedline.transforms.base import Lambda as Lambda
from feedline.transforms.base import StepsLike as StepsLike
from feedline.transforms.base import Transform as Transform
from feedline.transforms.batching import ListBatch as ListBatch
from feedline.transforms.batching import PadBatch as PadBatch
from feedline.transforms.batching import ReportGeometry as ReportGeometry
from feedline.transforms.batching import ReportKeys as ReportKeys
from feedline.transforms.buckets import GroupByAspect as GroupByAspect
from feedline.transforms.buckets import ResizeToBucket as ResizeToBucket
from feedline.transforms.colour import ColorJitter as ColorJitter
from feedline.transforms.colour import GaussianBlur as GaussianBlur
from feedline.transforms.colour import Grayscale as Grayscale
from feedline.transforms.colour import PillowBlur as PillowBlur
from feedline.transforms.colour import RandomAdjustSharpness as RandomAdjustSharpness
from feedline.transforms.colour import RandomAutocontrast as RandomAutocontrast
from feedline.transforms.colour import RandomEqualize as RandomEqualize
from feedline.transforms.colour import RandomGrayscale as RandomGrayscale
from feedline.transforms.colour import RandomInvert as RandomInvert
from feedline.transforms.colour import RandomPosterize as RandomPosterize
from feedline.transforms.colour import RandomSolarize as RandomSolarize
from feedline.transforms.containers import Compose as Compose
from feedline.transforms.containers import RandomApply as RandomApply
from feedline.transforms.containers import RandomChoice as RandomChoice
from feedline.transforms.containers import UntilEpoch as UntilEpoch
from feedline.transforms.custom import Fused as Fused
from feedline.transforms.detection.geometry import FixedSizeCrop as FixedSizeCrop
from feedline.transforms.detection.geometry import Letterbox as Letterbox
from feedline.transforms.detection.geometry import RandomBatchResize as RandomBatchResize
from feedline.transforms.detection.geometry import RandomIoUCrop as RandomIoUCrop
from feedline.transforms.detection.geometry import RandomShortestSize as RandomShortestSize
from feedline.transforms.detection.geometry import RandomSizeCrop as RandomSizeCrop
from feedline.transforms.detection.geometry import RandomZoomOut as RandomZoomOut
from feedline.transforms.detection.geometry import ScaleJitter as ScaleJitter
from feedline.transforms.detection.mosaic import DetectionMixUp as DetectionMixUp
from feedline.transforms.detection.mosaic import Mosaic as Mosaic
from feedline.transforms.detection.objects import (
    ConvertBoundingBoxFormat as ConvertBoundingBoxFormat,
)
from feedline.transforms.detection.objects import DropCrowds as DropCrowds
from feedline.transforms.detection.objects import FlattenObjects as FlattenObjects
from feedline.transforms.detection.objects import PadObjects as PadObjects
from feedline.transforms.detection.objects import SanitizeBoundingBoxes as SanitizeBoundingBoxes
from feedline.transforms.erasing import RandomErasing as RandomErasing
from feedline.transforms.erasing import TimmRandomErasing as TimmRandomErasing
from feedline.transforms.geometry import CenterCrop as CenterCrop
from feedline.transforms.geometry import CenterCropOrPad as CenterCropOrPad
from feedline.transforms.geometry import Pad as Pad
from feedline.transforms.geometry import RandomCrop as RandomCrop
from feedline.transforms.geometry import RandomHorizontalFlip as RandomHorizontalFlip
from feedline.transforms.geometry import RandomVerticalFlip as RandomVerticalFlip
from feedline.transforms.mixing import CutMix as CutMix
from feedline.transforms.mixing import MixUp as MixUp
from feedline.transforms.mixing import TimmMixup as TimmMixup
from feedline.transforms.options import CachePixels as CachePixels
from feedline.transforms.options import Decode as Decode
from feedline.transforms.options import OneHot as OneHot
from feedline.transforms.options import SameDraws as SameDraws
from feedline.transforms.options import TargetScale as TargetScale
from feedline.transforms.output import Layout as Layout
from feedline.transforms.output import Normalize as Normalize
from feedline.transforms.output import ToDtype as ToDtype
from feedline.transforms.patches import FlattenPatches as FlattenPatches
from feedline.transforms.patches import PadPatches as PadPatches
from feedline.transforms.patches import ResizeToPatches as ResizeToPatches
from feedline.transforms.patches import SmartResize as SmartResize
from feedline.transforms.photometric import RandomChannelPermutation as RandomChannelPermutation
from feedline.transforms.photometric import RandomHSV as RandomHSV
from feedline.transforms.photometric import RandomPhotometricDistort as RandomPhotometricDistort
from feedline.transforms.policies.timm import TimmAutoAugment as TimmAutoAugment
from feedline.transforms.policies.timm import TimmRandAugment as TimmRandAugment
from feedline.transforms.policies.torchvision import AutoAugment as AutoAugment
from feedline.transforms.policies.torchvision import AutoAugmentPolicy as AutoAugmentPolicy
from feedline.transforms.policies.torchvision import RandAugment as RandAugment
from feedline.transforms.policies.torchvision import TrivialAugmentWide as TrivialAugmentWide
from feedline.transforms.resizing import RandomResizedCrop as RandomResizedCrop
from feedline.transforms.resizing import (
    RandomResizedCropAndInterpolation as RandomResizedCropAndInterpolation,
)
from feedline.transforms.resizing import Resize as Resize
from feedline.transforms.resizing import ResizeKeepRatio as ResizeKeepRatio
from feedline.transforms.segmentation import FullSizeMasks as FullSizeMasks
from feedline.transforms.segmentation import RandomBalancedCrop as RandomBalancedCrop
from feedline.transforms.segmentation import RandomScale as RandomScale
from feedline.transforms.tensorflow.box_crop import DistortedBoxCrop as DistortedBoxCrop
from feedline.transforms.tensorflow.colour import Clip as Clip
from feedline.transforms.tensorflow.colour import RandomBrightness as RandomBrightness
from feedline.transforms.tensorflow.colour import RandomColorShift as RandomColorShift
from feedline.transforms.tensorflow.colour import RandomContrast as RandomContrast
from feedline.transforms.tensorflow.colour import RandomHue as RandomHue
from feedline.transforms.tensorflow.colour import RandomSaturation as RandomSaturation
from feedline.transforms.tensorflow.colour import RandomWeightedGrayscale as RandomWeightedGrayscale
from feedline.transforms.tensorflow.geometry import CentralFractionCrop as CentralFractionCrop
from feedline.transforms.tensorflow.geometry import LegacyCenterCrop as LegacyCenterCrop
from feedline.transforms.tensorflow.geometry import LegacyRandomResize as LegacyRandomResize
from feedline.transforms.tensorflow.geometry import LegacyResize as LegacyResize
from feedline.transforms.tensorflow.values import Rescale as Rescale
from feedline.transforms.tensorflow.values import ReverseChannels as ReverseChannels
from feedline.transforms.tensorflow.values import SubtractMean as SubtractMean
from feedline.transforms.views import FiveCrop as FiveCrop
from feedline.transforms.views import Repeat as Repeat
from feedline.transforms.views import TenCrop as TenCrop
from feedline.transforms.views import Views as Views
from feedline.transforms.warps import RandomAffine as RandomAffine
from feedline.transforms.warps import RandomRotation as RandomRotation
from feedline.transforms.warps import RandomTranspose as RandomTranspose

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _habits.no_attribute(f"module {__name__!r}", name, _habits.TRANSFORMS)
