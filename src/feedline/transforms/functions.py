"""Wraps users' functions and Albumentations pipelines in the one form that the runtime calls."""

import copy
import inspect
import re
import threading
from collections.abc import Callable, Mapping

import numpy as np
from PIL import Image

from feedline.errors import ConfigError
from feedline.plan.pipeline import Options, PixelFunction

_ROLES = {"mask": "mask", "rng": "rng", "generator": "rng"}
# An argument under another name is given its role by position, unless the name says otherwise.
_FITTING_NAMES = {
    "mask": re.compile(r".|_.*|.*(ma?sk|seg|label|target|ann|ids|gt).*", re.IGNORECASE),
    "rng": re.compile(r".|_.*|rs|key|.*(rng|rand|gen|seed|state).*", re.IGNORECASE),
}
_FORMS = "f(image), f(image, rng), f(image, mask) or f(image, mask, rng)"
_NOT_FOR_ARRAYS = {"torchvision", "timm", "kornia"}  # v2's steps pass an array through untouched
_Parameter = inspect.Parameter
_POSITIONAL = _Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD
_POINTS = 16  # compared along each side, to notice that a function has turned an image
_SAME, _DIFFERENT = 0.99, 0.9  # correlations between two grids of those points

_ImageAndMask = tuple[np.ndarray, np.ndarray | None]


def pixel_function(function: Callable[..., object], options: Options) -> PixelFunction:
    """Wraps `function`, and checks before any image is read that it can be called."""
    packages = {kind.__module__.partition(".")[0] for kind in type(function).__mro__}
    if refused := packages & _NOT_FOR_ARRAYS:
        raise ConfigError(
            f"{type(function).__name__} is a {refused.pop()} transform, which does not take NumPy "
            "images. Use the step from feedline.transforms, or feedline.torch.DataLoader."
        )
    if "albumentations" in packages:
        function = _Albumentation(function)
    positional, named = _arguments(function)
    takes_mask = "mask" in (*positional, *named.values())

    def call(image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> _ImageAndMask:
        given = {"image": image, "mask": mask, "rng": rng}
        keywords = {name: given[role] for name, role in named.items()}
        leaves_mask = mask is not None and not takes_mask and not options.whole_masks
        before = _grid_of(image) if leaves_mask else None  # the function may write into the image
        result = function(*[given[role] for role in positional], **keywords)
        new_image, new_mask = _image_and_mask(result, mask, takes_mask)
        image = _as_image(new_image)
        if before is not None and image.ndim == 3 and image.size and _is_turned(before, image):
            raise ValueError(
                "it flips or turns the image but not its mask; write it as f(image, mask), and "
                "return both"
            )
        return image, None if mask is None else _as_mask(new_mask)

    return call


def _image_and_mask(
    result: object, mask: np.ndarray | None, takes_mask: bool
) -> tuple[object, object]:
    """Splits a function's result. Anything more is an error, since the batch would lose it."""
    if isinstance(result, Mapping):
        if others := sorted(map(str, result.keys() - {"image", "mask"})):
            raise TypeError(f"a step returns its image and mask, so {others} would be lost")
        image, new_mask = result["image"], result.get("mask", mask)
    elif isinstance(result, tuple):
        if len(result) != 2 or not takes_mask:
            raise TypeError(
                "a step returns its image alone, or (image, mask) if it has an argument `mask`; "
                "for several images, use Views"
            )
        image, new_mask = result
    else:
        image, new_mask = result, mask
    if mask is None and new_mask is not None:
        raise TypeError("the dataset has no masks, so the one that this step returns would be lost")
    return image, new_mask


def _arguments(function: Callable[..., object]) -> tuple[list[str], dict[str, str]]:
    """The roles of the arguments that go by position, and of those that go by name."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # written in C
        return ["image"], {}
    if not parameters or parameters[0].kind not in (*_POSITIONAL, _Parameter.VAR_POSITIONAL):
        raise ConfigError(f"{function!r} must take the image as its first argument.")
    roles = {p: _ROLES[p.name] for p in parameters[1:] if p.name in _ROLES}
    others = [
        p
        for p in parameters[1:]
        if p.name not in _ROLES
        and p.default is p.empty
        and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    free = [role for role in ("mask", "rng") if role not in roles.values()]
    if len(others) > len(free) or any(p.kind not in _POSITIONAL for p in others):
        raise ConfigError(
            f"{function!r} needs arguments that a step is not given. Write it as {_FORMS}."
        )
    for parameter, role in zip(others, free[len(free) - len(others) :], strict=True):
        if not _FITTING_NAMES[role].fullmatch(parameter.name):
            raise ConfigError(
                f"{function!r} takes {parameter.name!r}, but a step is given only the image, its "
                f"mask and a random generator. Write it as {_FORMS}, with those names."
            )
        roles[parameter] = role
    positional = [roles[p] for p in parameters if p in roles and p.kind == p.POSITIONAL_ONLY]
    named = {p.name: role for p, role in roles.items() if p.kind != p.POSITIONAL_ONLY}
    return ["image", *positional], named


class _Albumentation:
    """An Albumentations pipeline holds its own generator, so each thread seeds its own copy."""

    def __init__(self, pipeline: object) -> None:
        if not hasattr(pipeline, "set_random_seed"):
            raise ConfigError("This Albumentations cannot be seeded. Install version 2 or later.")
        if targets := sorted(getattr(pipeline, "processors", ())):
            raise ConfigError(
                f"This Albumentations pipeline is set up for {targets}, which a step is not given, "
                "so they would not move with the image. Leave out bbox_params and keypoint_params."
            )
        self._pipeline = pipeline
        self._local = threading.local()

    def __call__(
        self, image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator
    ) -> _ImageAndMask:
        if not hasattr(self._local, "pipeline"):
            self._local.pipeline = copy.deepcopy(self._pipeline)
        self._local.pipeline.set_random_seed(int(rng.integers(1 << 32)))
        result = self._local.pipeline(image=image, **({} if mask is None else {"mask": mask}))
        return result["image"], result.get("mask")


def _as_image(result: object) -> np.ndarray:
    """Converts an array, a Pillow image or a [C, H, W] tensor to an [H, W, C] array."""
    if isinstance(result, Image.Image) and result.mode not in ("L", "F", "RGB", "RGBA"):
        result = result.convert("RGB")
    if not hasattr(result, "__array__") and not isinstance(result, Image.Image):
        raise TypeError(f"a step must return the image, not {type(result).__name__}")
    image = np.asarray(result)
    if image.ndim == 2:
        image = image[:, :, None]
    elif image.ndim == 3 and type(result).__module__.startswith("torch"):
        image = image.transpose(1, 2, 0)
    return image.astype(np.float32, copy=False) if image.dtype.kind == "f" else image


def _as_mask(result: object) -> np.ndarray:
    mask = np.asarray(result)
    return mask.astype(np.int32) if mask.dtype.kind in "biu" and mask.dtype != np.uint8 else mask


def _grid_of(image: np.ndarray) -> np.ndarray:
    """The brightness of an [H, W, C] image at points that every flip and quarter turn preserve."""
    rows, columns = map(_points, image.shape[:2])
    return image[rows[:, None], columns].sum(axis=2, dtype=np.float64)


def _is_turned(before: np.ndarray, image: np.ndarray) -> bool:
    """Whether a function has flipped or turned the image, whatever it did to the colours.

    `before` is the grid of the image that the function was given.
    """
    after = _grid_of(image)
    # A flat image has no correlation, and compares as false in both tests.
    with np.errstate(all="ignore"):
        if not abs(_correlation(before, after)) < _DIFFERENT:
            return False
        turns = (np.rot90(side, k) for side in (before, before.T) for k in range(4))
        return any(_correlation(turned, after) > _SAME for turned in turns)


def _points(length: int) -> np.ndarray:
    half = np.arange(_POINTS // 2) * length // _POINTS
    return np.concatenate([half, length - 1 - half[::-1]])


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.corrcoef(one.ravel(), other.ravel())[0, 1])
