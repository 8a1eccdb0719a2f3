"""timm's augmentation policies, which differ from torchvision's."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from feedline.errors import ConfigError
from feedline.plan import operations as kinds
from feedline.plan.adjustments import LARGEST_AMOUNT
from feedline.plan.pipeline import Builder
from feedline.transforms import arguments
from feedline.transforms.arguments import Fill, Interpolation
from feedline.transforms.base import Transform
from feedline.transforms.geometry import IGNORE
from feedline.transforms.policies import moves, published
from feedline.transforms.policies.moves import FULL_LEVEL, Move
from feedline.transforms.resizing import RANDOM_FILTERS
from feedline.transforms.warps import warp_fill, warp_filter

_UNIFORM_NOISE = 100  # a larger mstd asks for uniform levels

MOVES = {
    "AutoContrast": Move(kinds.AUTOCONTRAST),
    "Equalize": Move(kinds.EQUALIZE),
    "Invert": Move(kinds.SOLARIZE, -LARGEST_AMOUNT),
    "Rotate": Move(moves.ROTATE, 0, 30, signed=True),
    "ShearX": Move(moves.SHEAR_X, 0, 0.3, signed=True),
    "ShearY": Move(moves.SHEAR_Y, 0, 0.3, signed=True),
    "TranslateXRel": Move(moves.SHIFT_X, 0, 0.45, signed=True, relative=True),
    "TranslateYRel": Move(moves.SHIFT_Y, 0, 0.45, signed=True, relative=True),
    "Posterize": Move(kinds.POSTERIZE, 0, 4, whole=True, most=8),
    "PosterizeIncreasing": Move(kinds.POSTERIZE, 4, -4, whole=True, least=0),
    "PosterizeOriginal": Move(kinds.POSTERIZE, 4, 4, whole=True, most=8),
    "Solarize": Move(kinds.SOLARIZE, 0, 256, whole=True, most=256),
    "SolarizeIncreasing": Move(kinds.SOLARIZE, 256, -256, whole=True, least=0),
    "SolarizeAdd": Move(kinds.LIFT_DARKS, 0, 110, whole=True, most=128),
    "Desaturate": Move(kinds.SATURATION, 0.5, -0.5, least=0),
    "GaussianBlur": Move(kinds.BOX_BLUR, 0.1, 1.9, most=2),
    "GaussianBlurRand": Move(moves.BLUR_UP_TO, 0, 2, most=2),
}
for _name, _kind in moves.ENHANCERS.items():
    MOVES[_name] = Move(_kind, 0.1, 1.8)
    MOVES[f"{_name}Increasing"] = Move(_kind, 1, 0.9, signed=True, least=0.1)

_USUAL = (
    "AutoContrast", "Equalize", "Invert", "Rotate", "Posterize", "Solarize", "SolarizeAdd",
    *moves.ENHANCERS, "ShearX", "ShearY", "TranslateXRel", "TranslateYRel",
)  # fmt: skip
_THREE = "SolarizeIncreasing", "Desaturate", "GaussianBlur"
_SETS: dict[str, Sequence[str] | Mapping[str, float]] = {
    "3a": _THREE,
    "3aw": {
        **dict.fromkeys(["PosterizeIncreasing", "AutoContrast", "Equalize", "Invert"], 1),
        **{f"{name}Increasing": 1 for name in moves.ENHANCERS},
        **dict.fromkeys(_THREE, 6),
        **{"Rotate": 3, "ShearX": 2, "ShearY": 2},
    },
    "weights": {
        **{"Rotate": 3, "ShearX": 2, "ShearY": 2, "TranslateXRel": 1, "TranslateYRel": 1},
        **dict.fromkeys(["ColorIncreasing", "SharpnessIncreasing", "AutoContrast"], 0.25),
        **dict.fromkeys(["SolarizeIncreasing", "SolarizeAdd", "PosterizeIncreasing"], 0.05),
        **dict.fromkeys(["ContrastIncreasing", "BrightnessIncreasing", "Equalize", "Invert"], 0.05),
    },
}
_POLICIES = {
    "original": published.IMAGENET.replace("Posterize", "PosterizeOriginal"),
    "originalr": published.IMAGENET.replace("Posterize", "PosterizeIncreasing"),
    "v0": published.EFFICIENTNET,
    "v0r": published.EFFICIENTNET.replace("Posterize", "PosterizeIncreasing"),
    "3a": "Solarize 1 5; Desaturate 1 10; GaussianBlurRand 1 10",
}


def _numbers(config: str, parts: Sequence[str], known: Sequence[str]) -> dict[str, float]:
    """The settings in parts such as "m7" and "mstd0.5"."""
    found = {}
    for part in parts:
        match = re.fullmatch(r"([a-z]+)(\d+\.?\d*)", part)
        if not match or match[1] not in known:
            raise ConfigError(
                f"{part!r} in {config!r} must be one of {', '.join(known)}, followed by a number."
            )
        found[match[1]] = float(match[2])
    return found


@dataclass(frozen=True, repr=False)
class _TimmPolicy(Transform):
    """The base of the policies that timm describes by a string."""

    config: str
    interpolation: Interpolation = "random"
    fill: Fill = (128, 128, 128)
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._require(isinstance(self.config, str), "config must be one of timm's strings")
        if self.interpolation != "random":
            self._settle(interpolation=warp_filter(self.interpolation))
        self.build(Builder())

    def _add(self, builder: Builder, groups: list[list[Move]], picks: int, by_weight: bool) -> None:
        is_random = self.interpolation == "random"
        filters = RANDOM_FILTERS if is_random else [warp_filter(self.interpolation)]
        fill = warp_fill(self.fill, self.mask_fill)
        moves.add_policy(builder, self, groups, picks, filters, fill, by_weight)


class TimmRandAugment(_TimmPolicy):
    """Applies timm's RandAugment, which has other operations and magnitudes than torchvision's.

    timm's training script sets `fill` to the mean colour, and `interpolation` to the crop's.

    Args:
        config: "rand", and then any of these settings, joined by hyphens: `m` is the magnitude out
            of 10, `n` the number of operations (2), `p` the probability of each (0.5), `mstd` the
            magnitude's standard deviation, and `mmax` its limit (10). `inc1` makes every operation
            grow stronger with the magnitude. `t3a`, `t3aw` and `tweights` choose other sets of
            operations.
        interpolation: "nearest", "bilinear", "bicubic", or "random" for one of the last two.
        fill: The colour of the areas that a rotation, shear or shift leaves empty.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.TimmRandAugment("rand-m9-mstd0.5-inc1")]
        ```
    """

    def build(self, builder: Builder) -> None:
        head, *parts = self.config.split("-")
        self._require(head == "rand", 'config must start with "rand"')
        sets = [arguments.one_of("t", part[1:], list(_SETS)) for part in parts if part[:1] == "t"]
        known = "m", "n", "p", "mstd", "mmax", "inc"
        given = _numbers(self.config, [part for part in parts if part[:1] != "t"], known)
        names = _SETS[sets[0]] if sets else _USUAL
        if given.get("inc") and not sets:
            names = [f"{n}Increasing" if f"{n}Increasing" in MOVES else n for n in names]
        noise, picks = given.get("mstd", 0), int(given.get("n", 2))
        noise = math.inf if noise > _UNIFORM_NOISE else noise
        chance = arguments.probability("p", given.get("p", 0.5))
        level = given.get("m", FULL_LEVEL)
        top_level = arguments.within("mmax", given.get("mmax") or FULL_LEVEL, 0, 1000)
        by_weight = isinstance(names, Mapping)
        self._require(picks <= len(names) or not by_weight, "n is more than the set has")
        weights = names if isinstance(names, Mapping) else dict.fromkeys(names, 1)
        groups = [
            [
                MOVES[name]._replace(
                    chance=chance, level=level, noise=noise, top_level=top_level, weight=weight
                )
            ]
            for name, weight in weights.items()
        ]
        self._add(builder, groups, picks, by_weight)


class TimmAutoAugment(_TimmPolicy):
    """Applies one of timm's AutoAugment policies.

    Args:
        config: "original", "originalr", "v0", "v0r" or "3a". An ending such as "-mstd0.5" adds
            noise with that standard deviation to the magnitudes.
        interpolation: "nearest", "bilinear", "bicubic", or "random" for one of the last two.
        fill: The colour of the areas that a rotation, shear or shift leaves empty.
        mask_fill: The id that a mask gets where the image gets `fill`.

    Example:
        ```python
        steps = [T.RandomResizedCrop(224), T.TimmAutoAugment("original-mstd0.5")]
        ```
    """

    def build(self, builder: Builder) -> None:
        name, *parts = self.config.split("-")
        text = _POLICIES[arguments.one_of("the policy", name, list(_POLICIES))]
        noise = _numbers(self.config, parts, ["mstd"]).get("mstd", 0)
        groups = [
            [MOVES[name]._replace(chance=p, level=level, noise=noise) for name, p, level in group]
            for group in moves.read_groups(text)
        ]
        self._add(builder, groups, 1, False)
