"""Rules that translate one transform of torchvision or timm into our steps.

A rule reads the attributes that the transform's own code reads, and the state of the image that it
is given. It raises `Unfused` wherever that code would do anything else, or fail.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

from feedline import transforms as T
from feedline.plan.pipeline import Builder
from feedline.torch.introspection import Unfused, full_name, is_altered
from feedline.transforms import arguments
from feedline.transforms.geometry import IGNORE
from feedline.transforms.policies import moves
from feedline.transforms.policies.timm import MOVES
from feedline.transforms.warps import warp_fill, warp_filter

PILLOW, TENSOR, TV_IMAGE = "Pillow", "tensor", "tv_tensors.Image"


@dataclass(frozen=True)
class ImageState:
    """What an image is between two transforms."""

    channels: int = 3
    kind: str = PILLOW
    floats: bool = False
    views: bool = False  # a list of tensors, of which only the kind is known


# The steps that do a transform's work, and the state in which they leave the image.
Translated = tuple[list[T.Transform], ImageState]
Rule = Callable[[Any, ImageState], Translated]


RULES: dict[str, Rule] = {}  # by `name_of`

_PACKAGES = {
    "torchvision.transforms.v2.": "v2",
    "torchvision.transforms.": "v1",
    "timm.data.": "timm",
    "torch.nn.modules.": "nn",
    "feedline.torch.transforms.": "feedline",
}
_Choice = TypeVar("_Choice")
_TO_FLOATS = T.ToDtype("float32", scale=True)


def name_of(transform: object) -> str:
    """Such as "v2.Resize", from the exact type; "" for a type from anywhere else."""
    name = full_name(type(transform))
    short = (short for prefix, short in _PACKAGES.items() if name.startswith(prefix))
    return next((f"{package}.{type(transform).__qualname__}" for package in short), "")


def _rule(*names: str) -> Callable[[Rule], Rule]:
    """A name without a package is torchvision's in both versions."""

    def register(rule: Rule) -> Rule:
        for name in names:
            for full in [name] if "." in name else [f"v1.{name}", f"v2.{name}"]:
                RULES[full] = rule
        return rule

    return register


def _need(condition: object) -> None:
    if not condition:
        raise Unfused


def _need_pillow(form: ImageState) -> None:
    _need(form.kind == PILLOW)


def _is_v2(transform: object) -> bool:
    return name_of(transform).startswith("v2.")


def _colour(value: float | Sequence[float] | None, form: ImageState) -> tuple[float, ...]:
    values = arguments.numbers("fill", 0 if value is None else value, (1, form.channels))
    _need(form.floats or all(x in range(256) for x in values))
    return values


def _fill(transform: Any, form: ImageState) -> tuple[float, ...]:
    if not _is_v2(transform):
        return _colour(transform.fill, form)
    _need([*transform._fill] == ["others"])
    return _colour(transform._fill["others"], form)


def _ratio(transform: Any) -> tuple[float, float]:
    """v2 keeps the logarithms, and draws from those."""
    kept = transform._log_ratio.exp().tolist() if _is_v2(transform) else transform.ratio
    _need(all(math.isclose(a, b, rel_tol=1e-5) for a, b in zip(kept, transform.ratio, strict=True)))
    return transform.ratio


def _filter(transform: Any, form: ImageState) -> str:
    """On tensors, only antialiased bilinear and bicubic are Pillow's filters."""
    name = arguments.filter_name(transform.interpolation)
    if form.kind != PILLOW:
        alike = name == "bilinear" or (name == "bicubic" and _is_v2(transform) and not form.floats)
        _need(transform.antialias and alike)
    return name


@_rule("v2.Identity", "nn.Identity")
def _identity(transform: object, form: ImageState) -> Translated:
    return [], form


@_rule("v2.RGB")
def _rgb(transform: object, form: ImageState) -> Translated:
    _need(form.channels == 3)
    return [], form


@_rule("ToTensor", "timm.MaybeToTensor", "PILToTensor", "timm.MaybePILToTensor")
def _to_tensor(transform: object, form: ImageState) -> Translated:
    name = name_of(transform)
    if form.kind != PILLOW:
        _need(not name.startswith("v1."))
        return [], form
    if "PIL" in name:
        return [], replace(form, kind=TENSOR)
    _need(torch.get_default_dtype() == torch.float32)
    return [_TO_FLOATS], replace(form, kind=TENSOR, floats=True)


@_rule("v2.ToImage")
def _to_image(transform: object, form: ImageState) -> Translated:
    return [], replace(form, kind=TV_IMAGE)


@_rule("v2.ToPureTensor")
def _to_pure_tensor(transform: object, form: ImageState) -> Translated:
    return [], form if form.kind == PILLOW else replace(form, kind=TENSOR)


@_rule("ConvertImageDtype", "v2.ToDtype")
def _to_dtype(transform: Any, form: ImageState) -> Translated:
    _need(form.kind != PILLOW)
    if transform.dtype == (torch.float32 if form.floats else torch.uint8):
        return [], form
    _need(transform.dtype == torch.float32)
    scale = name_of(transform) != "v2.ToDtype" or bool(transform.scale)
    return [T.ToDtype("float32", scale)], replace(form, floats=True)


@_rule("Normalize")
def _normalize(transform: Any, form: ImageState) -> Translated:
    _need(form.floats)
    mean, std = (torch.as_tensor(x).tolist() for x in (transform.mean, transform.std))
    step = T.Normalize(mean, std)
    _need(form.channels > 1 or len(step.mean) == len(step.std) == 1)
    return [step], form


@_rule("Resize")
def _resize(transform: Any, form: ImageState) -> Translated:
    return [T.Resize(transform.size, _filter(transform, form), transform.max_size)], form


@_rule("CenterCrop")
def _center_crop(transform: Any, form: ImageState) -> Translated:
    return [T.CenterCrop(transform.size)], form


@_rule("RandomResizedCrop")
def _resized_crop(transform: Any, form: ImageState) -> Translated:
    settings = transform.size, transform.scale, _ratio(transform), _filter(transform, form)
    return [T.RandomResizedCrop(*settings)], form


@_rule("Pad")
def _pad(transform: Any, form: ImageState) -> Translated:
    _need(min(arguments.numbers("padding", transform.padding, (1, 2, 4), int)) >= 0)
    return [T.Pad(transform.padding, _fill(transform, form), transform.padding_mode)], form


@_rule("RandomCrop")
def _random_crop(transform: Any, form: ImageState) -> Translated:
    padding = arguments.numbers("padding", transform.padding or 0, (1, 2, 4), int)
    mode, fill = transform.padding_mode, _fill(transform, form)
    _need(min(padding) >= 0)
    if not _is_v2(transform):  # which pads twice, and so reflects its own padding
        _need(mode in ("constant", "edge") or not (any(padding) and transform.pad_if_needed))
    elif len(padding) == 4:  # kept as left, right, top, bottom
        padding = padding[0], padding[2], padding[1], padding[3]
    return [T.RandomCrop(transform.size, padding, transform.pad_if_needed, fill, mode)], form


@_rule("RandomHorizontalFlip", "RandomVerticalFlip")
def _flip(transform: Any, form: ImageState) -> Translated:
    return [getattr(T, type(transform).__name__)(transform.p)], form


@_rule("Grayscale")
def _grayscale(transform: Any, form: ImageState) -> Translated:
    _need_pillow(form)
    channels = transform.num_output_channels
    return [T.Grayscale(channels)], replace(form, channels=channels)


# On a Pillow image these equal our step of the same name, with the same attributes.
_ATTRIBUTES = {
    "ColorJitter": "brightness contrast saturation hue",
    "GaussianBlur": "kernel_size sigma",
    "RandomGrayscale": "p",
    "RandomInvert": "p",
    "RandomAutocontrast": "p",
    "RandomEqualize": "p",
    "RandomSolarize": "threshold p",
    "RandomPosterize": "bits p",
    "RandomAdjustSharpness": "sharpness_factor p",
    "RandomRotation": "degrees interpolation expand center fill",
    "RandomAffine": "degrees translate scale shear interpolation center fill",
    "RandAugment": "num_ops magnitude num_magnitude_bins interpolation fill",
    "TrivialAugmentWide": "num_magnitude_bins interpolation fill",
    "AutoAugment": "policy interpolation fill",
}


@_rule(*_ATTRIBUTES)
def _same_name(transform: Any, form: ImageState) -> Translated:
    _need_pillow(form)
    name = type(transform).__name__
    given = {field: getattr(transform, field) for field in _ATTRIBUTES[name].split()}
    if "fill" in given:
        given["fill"] = _fill(transform, form)
    if name == "AutoAugment":
        table = transform._policies if _is_v2(transform) else transform.policies
        _need(table == transform._get_policies(transform.policy))
    return [getattr(T, name)(**given)], form


@_rule("feedline.PillowBlur")
def _pillow_blur(transform: Any, form: ImageState) -> Translated:
    _need_pillow(form)
    return [T.PillowBlur(transform.radius)], form


@_rule("RandomErasing")
def _erasing(transform: Any, form: ImageState) -> Translated:
    _need(form.kind != PILLOW or _is_v2(transform))
    noise = transform.value is None or isinstance(transform.value, str)
    _need(form.floats or not noise)
    value = "random" if noise else _colour(transform.value, form)
    return [T.RandomErasing(transform.p, transform.scale, _ratio(transform), value)], form


@_rule("v1.ImageClassification")
def _weights_preset(transform: Any, form: ImageState) -> Translated:
    _need_pillow(form)
    _need(form.channels == 3)
    steps = [
        T.Resize(transform.resize_size, transform.interpolation),
        T.CenterCrop(transform.crop_size),
        T.Normalize(transform.mean, transform.std),
    ]
    return steps, replace(form, kind=TENSOR, floats=True)


@_rule("timm.RandomResizedCropAndInterpolation")
def _timm_resized_crop(transform: Any, form: ImageState) -> Translated:
    _need_pillow(form)
    window = transform.size, transform.scale, transform.ratio
    crops: list[T.Transform] = [
        T.RandomResizedCrop(*window, name) for name in _choices(transform.interpolation)
    ]
    return crops if len(crops) == 1 else [T.RandomChoice(crops)], form


@_rule("timm.ResizeKeepRatio")
def _timm_resize(transform: Any, form: ImageState) -> Translated:
    _need_pillow(form)
    _need(transform.random_scale_prob == transform.random_aspect_prob == 0)
    return [T.ResizeKeepRatio(transform.size, transform.longest, transform.interpolation)], form


@_rule("timm.CenterCropOrPad")
def _timm_center_crop(transform: Any, form: ImageState) -> Translated:
    _need(transform.padding_mode == "constant")
    return [T.CenterCropOrPad(transform.size, _colour(transform.fill, form))], form


def timm_erasing(transform: Any) -> T.Transform:
    mode = "pixel" if transform.per_pixel else "rand" if transform.rand_color else "const"
    areas, aspects = (transform.min_area, transform.max_area), transform.log_aspect_ratio
    counts = transform.min_count, transform.max_count
    narrowest, widest = map(math.exp, aspects)
    return T.TimmRandomErasing(transform.probability, *areas, narrowest, widest, mode, *counts)


@_rule("timm.RandomErasing")
def _timm_erasing(transform: Any, form: ImageState) -> Translated:
    _need(form.floats)
    return [timm_erasing(transform)], form


@dataclass(frozen=True, repr=False)
class _TimmPolicy(T.Transform):
    """timm's objects do not keep the string that they were made from, only their operations."""

    groups: list[list[moves.Move]]
    picks: int
    filters: list[str]
    fill: tuple[float, ...]
    by_weight: bool

    def build(self, builder: Builder) -> None:
        how = self.filters, warp_fill(self.fill, IGNORE), self.by_weight
        moves.add_policy(builder, self, self.groups, self.picks, *how)

    def __repr__(self) -> str:
        return "timm's policy"


@_rule("timm.RandAugment", "timm.AutoAugment")
def _timm_policy(transform: Any, form: ImageState) -> Translated:
    _need_pillow(form)
    if name_of(transform) == "timm.AutoAugment":
        groups, picks, weights = transform.policy, 1, None
    else:
        groups = [[operation] for operation in transform.ops]
        picks, weights = transform.num_layers, transform.choice_weights
    shares = [1.0] * len(groups) if weights is None else [*map(float, weights)]
    _need(len({*map(len, groups)}) == 1 and len(groups[0]) and len(shares) == len(groups))
    _need(min(shares) > 0 and (weights is None or picks <= len(groups)))
    shared = getattr(groups[0][0], "kwargs", None)
    table = [
        [_timm_move(operation, shared)._replace(weight=share) for operation in group]
        for group, share in zip(groups, shares, strict=True)
    ]
    assert shared is not None
    filters, fill = [*map(warp_filter, _choices(shared["resample"]))], shared["fillcolor"]
    _need(len(filters) <= 2 and (form.channels == 1 or isinstance(fill, tuple)))
    policy = _TimmPolicy(table, picks, filters, _colour(fill, form), weights is not None)
    policy.build(Builder())
    return [policy], form


def _timm_move(operation: Any, shared: Any) -> moves.Move:
    from timm.data.auto_augment import LEVEL_TO_ARG, NAME_TO_OP

    _need(name_of(operation) == "timm.AugmentOp" and not is_altered(operation))
    name = operation.name
    _need(name in MOVES and operation.kwargs == shared and "translate_pct" not in operation.hparams)
    _need(operation.aug_fn is NAME_TO_OP[name] and operation.level_fn is LEVEL_TO_ARG[name])
    _need(operation.aug_fn.__module__ == type(operation).__module__)
    return MOVES[name]._replace(
        chance=operation.prob,
        level=operation.magnitude,
        noise=operation.magnitude_std,
        top_level=operation.magnitude_max or moves.FULL_LEVEL,
    )


def _choices(value: _Choice | list[_Choice] | tuple[_Choice, ...]) -> list[_Choice]:
    return [*value] if isinstance(value, list | tuple) else [value]
