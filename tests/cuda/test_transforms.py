"""Every public step, dtype and layout gives on the GPU what it gives on the CPU."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest

import feedline as fl
from feedline import transforms as T
from feedline.transforms import custom
from tests.support.gpu import compare
from tests.support.images import encoded, noise, photo
from tests.support.masks import write_pairs
from tests.support.objects import with_objects

FLOATS = T.ToDtype("float32", scale=True)
NORMALIZE = T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))
FILTERS = "nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"
WARPS = FILTERS[:3]
ROUNDING = 1e-6  # for sums of floats that the CPU takes in an order of its own


class Case(NamedTuple):
    """Each of `views` is a step or a list of them. All are made of the same two images."""

    views: list[Any]
    before: Any = ()
    options: Any = None
    tolerance: float = 0
    masks: bool = False
    objects: bool = False
    targets: bool = False


def both_types(*steps, **options):
    return Case([*steps, *[[FLOATS, step] for step in steps]], **options)


def with_boxes(*steps, **options):
    return Case([list(steps)], options=options, objects=True)


def on_floats(*steps, **options):
    return Case([*[[FLOATS, step] for step in steps], [FLOATS, T.Pad(1), steps[0]]], **options)


@dataclass(frozen=True, repr=False)
class Dimmed(T.Fused):
    factor: float

    @staticmethod
    def plan(image, settings, key):
        custom.adjust(image, custom.BRIGHTNESS, settings[0])


def halve(image, *_):
    return image // 2


# A step's name, then perhaps a slash and what else the case is about.
CASES = {
    "AutoAugment": Case([T.AutoAugment()] * 2),
    "CachePixels": Case([T.RandomCrop(7)], [T.Resize(11), T.CachePixels(0.01)], {"passes": 2}),
    "CenterCrop": Case([T.CenterCrop(9), T.CenterCrop((20, 5))], masks=True),
    "CenterCropOrPad": Case([T.CenterCropOrPad((9, 20))]),
    "ResizeKeepRatio": Case([[T.ResizeKeepRatio(12), T.CenterCrop(9)]]),
    "CentralFractionCrop": Case([T.CentralFractionCrop(0.7)]),
    "Clip": on_floats(T.Clip(0.2, 0.7)),
    "ColorJitter": both_types(T.ColorJitter(0.6, 0.6, 0.9, 0.5), tolerance=4 * ROUNDING),
    "ColorJitter/hue": both_types(T.ColorJitter(hue=0.5), T.ColorJitter(hue=0.1)),
    "ColorJitter/alpha": Case([T.ColorJitter(0.5, 0.5, 0.5, 0.3)], [T.Decode(channels=4)]),
    "ColorJitter/grey": Case([T.ColorJitter(0.5, 0.5, 0.5, 0.3)], [T.Decode(channels=1)]),
    "Compose": Case([T.Compose([T.Resize(9), T.RandomCrop(6), T.Resize(8)])]),
    "CutMix": Case([T.CutMix(9)], masks=True, options={"passes": 2}),
    "Fused": Case([Dimmed(0.7)]),
    "MixUp": Case([T.MixUp(9, 2, 0.1)]),
    "MixUp/then a step": Case([[T.MixUp(9, 2), NORMALIZE]], options={"fallback": "steps follow"}),
    **{
        f"TimmMixup/{dtype}": Case(
            [T.TimmMixup(9, 9, mode="elem", num_classes=2)],
            [T.Views([NORMALIZE], [T.Resize(9), NORMALIZE])],
            {"dtype": dtype, "layout": layout, "passes": 2},
        )
        for dtype, layout in (("float32", "CHW"), ("float16", "HWC"), ("bfloat16", "channels_last"))
    },
    "Decode/grey": Case(
        [T.Resize(9), [T.Pad(1), T.Normalize([0.5], [0.2])]], [T.Decode(channels=1)]
    ),
    "Decode/alpha": Case([T.Resize(9), T.RandomRotation(40, "bilinear")], [T.Decode(channels=4)]),
    "DistortedBoxCrop": Case([[T.DistortedBoxCrop(), T.LegacyResize((8, 8))]]),
    "FiveCrop": Case([T.FiveCrop(5)], masks=True),
    "FullSizeMasks": Case([T.Resize(8)], [T.FullSizeMasks()], masks=True),
    "GaussianBlur": both_types(T.GaussianBlur((5, 3), (0.8, 2))),
    "Grayscale": both_types(T.Grayscale(1), T.Grayscale(3)),
    "Layout": Case([T.Resize(7)], [T.Layout("HWC")]),
    "LegacyCenterCrop": Case([T.LegacyCenterCrop(8)]),
    "LegacyRandomResize": Case([[T.LegacyRandomResize(9, 20), T.CenterCrop(8)]]),
    "LegacyResize": Case(
        [T.LegacyResize((9, 21), m) for m in ("bilinear", "nearest", "bicubic", "area")], masks=True
    ),
    "Normalize": Case([NORMALIZE, [NORMALIZE, T.Resize(9, "bicubic")]]),
    "OneHot": Case([()], [T.OneHot(3)]),
    "Pad": both_types(T.Pad((1, 2, 3, 0), (9, 200, 30), mask_fill=-1), masks=True),
    "Pad/modes": Case(
        [[T.CenterCrop(4), T.Pad((2, 3), 0, mode)] for mode in ("edge", "reflect", "symmetric")]
    ),
    "PillowBlur": both_types(T.PillowBlur((1, 2)), tolerance=ROUNDING),
    "RandAugment": Case([T.RandAugment(magnitude=20)] * 2, masks=True),
    "RandomAdjustSharpness": both_types(T.RandomAdjustSharpness(1.8, p=1)),
    "RandomAffine": Case(
        [T.RandomAffine(30, (0.2, 0.2), (0.7, 1.3), 10, f, (1, 99, 200)) for f in WARPS], masks=True
    ),
    "RandomAffine/sliding": both_types(
        T.RandomAffine(0, shear=20, interpolation="bicubic", fill=1),
        T.RandomAffine(0, shear=(0, 0, 10, 20), interpolation="bilinear"),
        T.RandomAffine(0, (0.3, 0.3)),
    ),
    "RandomApply": Case([T.RandomApply([T.RandomInvert(1)])] * 2),
    "RandomAutocontrast": both_types(T.RandomAutocontrast(1)),
    "RandomBalancedCrop": Case([T.RandomBalancedCrop(8)], masks=True),
    "RandomBrightness": on_floats(T.RandomBrightness(0.3)),
    "RandomChannelPermutation": both_types(*[T.RandomChannelPermutation()] * 2),
    "RandomChoice": Case([T.RandomChoice([T.Resize((6, 6)), T.CenterCrop(6)])] * 2),
    "RandomColorShift": on_floats(T.RandomColorShift(1)),
    "RandomContrast": on_floats(T.RandomContrast(0.5, 1.5), tolerance=ROUNDING),
    "RandomCrop": Case([T.RandomCrop(12, 3), T.RandomCrop(19, pad_if_needed=True)], masks=True),
    "RandomEqualize": Case([T.RandomEqualize(1), [FLOATS, T.RandomEqualize(1)]], [T.Resize(22)]),
    "RandomErasing": both_types(
        T.RandomErasing(1, value=(1, 2, 3)), T.RandomErasing(1, value="random")
    ),
    "RandomGrayscale": Case([T.RandomGrayscale(1)]),
    "RandomHorizontalFlip": Case([T.RandomHorizontalFlip(1)], masks=True),
    "RandomHSV": both_types(T.RandomHSV(), T.RandomHSV(1, 1, 1)),
    "RandomHSV/alpha": Case([T.RandomHSV(), T.RandomChannelPermutation()], [T.Decode(channels=4)]),
    "RandomHue": on_floats(T.RandomHue(0.5)),
    "RandomInvert": both_types(T.RandomInvert(1)),
    "RandomPhotometricDistort": Case([T.RandomPhotometricDistort(p=1)] * 2),
    "RandomPhotometricDistort/then floats": Case(
        [[T.RandomPhotometricDistort(p=1), T.LegacyResize((9, 21))]]
    ),
    "RandomPosterize": both_types(T.RandomPosterize(3, 1)),
    "RandomResizedCrop": Case([[T.RandomResizedCrop(9), T.RandomHorizontalFlip(1)]], masks=True),
    "RandomResizedCropAndInterpolation": Case(
        [T.RandomResizedCropAndInterpolation(9, interpolation="random")]
    ),
    "RandomRotation": on_floats(*[T.RandomRotation((25, 25), f, True, fill=1) for f in WARPS]),
    "RandomSaturation": on_floats(T.RandomSaturation(0.3, 2)),
    "RandomScale": Case([[T.RandomScale(), T.RandomCrop(6)]], masks=True),
    "RandomSolarize": Case([T.RandomSolarize(99.5, 1), [FLOATS, T.RandomSolarize(0.4, 1)]]),
    "RandomVerticalFlip": Case([[T.RandomVerticalFlip(1), T.Resize(20)]], masks=True),
    "RandomWeightedGrayscale": on_floats(T.RandomWeightedGrayscale(1)),
    "Repeat": Case([T.Repeat(2, [T.RandomResizedCrop(6)])]),
    "Rescale": Case([T.Rescale(2, -1)]),
    "Resize": Case([T.Resize((20, 9), name) for name in FILTERS], masks=True),
    "Resize/OpenCV": both_types(
        T.Resize((20, 9), "opencv-linear"),
        T.Compose([T.RandomVerticalFlip(1), T.Resize(30, "opencv-linear"), T.RandomCrop(9)]),
        masks=True,
    ),
    "Resize/shrinking on the CPU": Case([T.Resize(3)]),
    "ReverseChannels": both_types(T.ReverseChannels()),
    "SameDraws": Case([T.RandomCrop(5)], [T.SameDraws()], {"passes": 2}),
    "SubtractMean": Case([T.SubtractMean((1, 2, 3), True), T.SubtractMean(noise(13, 17) / 2)]),
    "TenCrop": Case([T.TenCrop(4)]),
    "TimmAutoAugment": Case([T.TimmAutoAugment("v0")] * 2),
    "TimmRandAugment": Case([T.TimmRandAugment("rand-m9-n4-mstd0.5-inc1-p1")] * 2),
    "TimmRandomErasing": on_floats(T.TimmRandomErasing(1, mode="pixel", max_count=2)),
    "ToDtype": Case([[NORMALIZE, T.ToDtype("uint8", True), T.Pad(1)], T.ToDtype("float32")]),
    "TrivialAugmentWide": Case([T.TrivialAugmentWide(interpolation="bilinear")] * 3),
    "Views": Case([T.Resize(9), [T.Resize(8), T.Resize(14)], ()], [T.RandomCrop(11)]),
    "Lambda": Case([T.Resize(9)], [T.Lambda(halve)], {"fallback": "has no kernel for the GPU"}),
    **{
        f"Layout/{layout} {dtype}": Case([(), NORMALIZE], (), {"layout": layout, "dtype": dtype})
        for layout in ("CHW", "HWC", "channels_last")
        for dtype in ("uint8", "float32", "float16", "bfloat16")
    },
    "PadBatch": Case([T.Resize(5)], before=[T.PadBatch(4, fill=9)], masks=True),
    "ReportGeometry": Case([T.RandomCrop(5), T.RandomRotation(9)], before=[T.ReportGeometry()]),
    "GroupByAspect": Case([[T.GroupByAspect(), T.PadBatch()]]),
    "ResizeToBucket": Case(
        [[T.ResizeToBucket(12, True, multiple=4), NORMALIZE, T.ReportGeometry(crop_top_left=True)]],
        masks=True,
    ),
    "ResizeToPatches": Case([T.ResizeToPatches(4, 7)]),
    "SmartResize": Case([T.SmartResize(4, 16, 99)]),
    "PadPatches": Case(
        [
            [
                T.RandomScale((0.5, 1)),
                T.ResizeToPatches(4, 7),
                T.PadPatches(4, 9, NORMALIZE.mean, NORMALIZE.std),
            ]
        ],
        tolerance=ROUNDING,
    ),
    "FlattenPatches": Case(
        [
            [
                T.RandomScale((0.5, 1.5)),
                T.SmartResize(4, 16),
                T.FlattenPatches(2, 2, 2, NORMALIZE.mean, NORMALIZE.std),
            ]
        ],
        tolerance=ROUNDING,
    ),
    "FlattenPatches/bfloat16": Case(
        [[T.SmartResize(4, 16), T.FlattenPatches(2)]], options={"dtype": "bfloat16"}
    ),
    "ConvertBoundingBoxFormat": with_boxes(T.ConvertBoundingBoxFormat("CXCYWH", True)),
    "DetectionMixUp": with_boxes(T.Mosaic(9), T.DetectionMixUp()),
    "DropCrowds": with_boxes(T.DropCrowds()),
    "FixedSizeCrop": with_boxes(T.FixedSizeCrop((15, 9), 7)),
    "FlattenObjects": with_boxes(T.FlattenObjects()),
    "Letterbox": with_boxes(T.Letterbox(10), T.RandomVerticalFlip(1)),
    "ListBatch": Case([[T.RandomSizeCrop(3, 12), T.ListBatch()]], masks=True),
    "Mosaic": with_boxes(T.Mosaic(12), T.RandomHorizontalFlip(), T.RandomHSV(), passes=2),
    "Mosaic/masks": Case([T.Mosaic(8, p=0.5)], options={"layout": "HWC", "passes": 2}, masks=True),
    "PadObjects": with_boxes(T.PadObjects(3)),
    "RandomBatchResize": with_boxes(T.RandomBatchResize([7, 20])),
    "RandomIoUCrop": with_boxes(T.RandomIoUCrop(sampler_options=[0.1]), T.ListBatch()),
    "RandomShortestSize": with_boxes(T.RandomShortestSize([5, 9]), T.PadBatch(padding_mask=True)),
    "RandomSizeCrop": with_boxes(T.RandomSizeCrop(3, 12), T.PadBatch()),
    "RandomZoomOut": with_boxes(T.RandomZoomOut((1, 2, 3), (2, 3), 1), T.Resize((12, 12))),
    "SanitizeBoundingBoxes": with_boxes(T.SanitizeBoundingBoxes(4)),
    "ScaleJitter": with_boxes(T.ScaleJitter(9, (0.5, 2)), T.ListBatch()),
    "ReportKeys": Case([T.ReportKeys()]),
    "RandomTranspose": both_types(T.RandomTranspose(1), masks=True),
    "TargetScale": Case(
        [
            [T.RandomResizedCrop(7), T.RandomInvert(1), T.RandomHorizontalFlip(), NORMALIZE],
            [T.Grayscale(), T.Pad(2, (9, 8, 7)), T.RandomRotation(40)],
        ],
        before=[T.TargetScale(2)],
        targets=True,
    ),
    "TargetScale/padded": Case([[T.RandomScale((0.5, 1)), T.PadBatch(4, 3)]], targets=True),
    "UntilEpoch": with_boxes(T.UntilEpoch(1, [T.RandomInvert(1)]), passes=2),
}


def test_every_step_has_a_case():
    kinds = {n: k for n, k in vars(T).items() if isinstance(k, type) and k is not T.Transform}
    steps = {name for name, kind in kinds.items() if issubclass(kind, T.Transform)}
    assert steps - {name.partition("/")[0] for name in CASES} == set()


@pytest.mark.parametrize("name", CASES)
def test_the_gpu_gives_what_the_cpu_gives(name, tmp_path):
    case = CASES[name]
    if case.masks:
        dataset = write_pairs(tmp_path, [noise(13, 17, 0, seed) % 5 for seed in range(2)])
    elif case.targets:
        targets = [encoded(photo(26, 34)), encoded(noise(26, 34), "PNG")]
        dataset = fl.open([encoded(photo(13, 17)), encoded(noise(13, 17), "PNG")], target=targets)
    elif case.objects:
        triangle, boxes = [[2, 1, 12, 1, 2, 9]], [[2, 1, 12, 9], [9, 9, 11, 12]]
        objects = {"boxes": boxes, "iscrowd": [0, 1], "segmentation": [triangle, []]}
        # A mosaic decodes this JPEG many times, and the interpreter's time grows with its size.
        files = [encoded(photo(13, 17), quality=10), encoded(noise(15, 14), "PNG")]
        dataset = with_objects(files, [objects] * 2)
        case = case._replace(before=[T.CenterCrop((13, 14))])
    else:
        images = noise(13, 17, 4) // 2 + 30, photo(13, 17)
        dataset = fl.open([encoded(image, "PNG") for image in images], label=np.arange(2))
    views = [view if isinstance(view, list | tuple) else [view] for view in case.views]
    steps = [*case.before, T.Views(*views)] if len(views) > 1 else [*case.before, *views[0]]
    gpu = compare(dataset, steps, tolerance=case.tolerance, **case.options or {})
    assert not gpu.stats.ran_on_cpu
