"""Users' functions and Albumentations pipelines, in the one form that the executors call."""

import copy
import inspect
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from feedline.errors import ConfigError
from feedline.plan.pipeline import Options, PixelFunction
from feedline.transforms.turn_check import grid_of, is_turned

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


def pixel_function(function: Callable[..., Any], options: Options) -> PixelFunction:
    """Checks, before any image is read, that `function` can be called."""
    packages = {kind.__module__.partition(".")[0] for kind in type(function).__mro__}
    if foreign := packages & _NOT_FOR_ARRAYS:
        raise ConfigError(
            f"{type(function).__name__} is a {foreign.pop()} transform, which does not take NumPy "
            "images. Use the step from feedline.transforms, or feedline.torch.DataLoader."
        )
    if "albumentations" in packages:
        function = _Albumentation(function)
    positional, named = _arguments(function)
    takes_mask = "mask" in (*positional, *named.values())

    def call(image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> Any:
        given = {"image": image, "mask": mask, "rng": rng}
        keywords = {name: given[role] for name, role in named.items()}
        leaves_mask = mask is not None and not takes_mask and not options.whole_masks
        before = grid_of(image) if leaves_mask else None  # the function may write into the image
        result = function(*[given[role] for role in positional], **keywords)
        image, new_mask = _image_and_mask(result, mask, takes_mask)
        image = _as_image(image)
        if before is not None and image.ndim == 3 and image.size and is_turned(before, image):
            raise ValueError(
                "it flips or turns the image but not its mask; write it as f(image, mask), and "
                "return both"
            )
        return image, None if mask is None else _as_mask(new_mask)

    return call


def _image_and_mask(result: Any, mask: np.ndarray | None, takes_mask: bool) -> tuple[Any, Any]:
    """Anything more that a function returns has no place in the batch, so it is an error."""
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


def _arguments(function: Callable[..., Any]) -> tuple[list[str], dict[str, str]]:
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
    """A pipeline keeps its generator inside, so each thread seeds a copy of its own."""

    def __init__(self, pipeline: Any) -> None:
        if not hasattr(pipeline, "set_random_seed"):
            raise ConfigError("This Albumentations cannot be seeded. Install version 2 or later.")
        if targets := sorted(getattr(pipeline, "processors", ())):
            raise ConfigError(
                f"This Albumentations pipeline is set up for {targets}, which a step is not given, "
                "so they would not move with the image. Leave out bbox_params and keypoint_params."
            )
        self._pipeline, self._local = pipeline, threading.local()

    def __call__(self, image: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> Any:
        if not hasattr(self._local, "pipeline"):
            self._local.pipeline = copy.deepcopy(self._pipeline)
        self._local.pipeline.set_random_seed(int(rng.integers(1 << 32)))
        result = self._local.pipeline(image=image, **({} if mask is None else {"mask": mask}))
        return result["image"], result.get("mask")


def _as_image(result: Any) -> np.ndarray:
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


def _as_mask(result: Any) -> np.ndarray:
    mask = np.asarray(result)
    return mask.astype(np.int32) if mask.dtype.kind in "biu" and mask.dtype != np.uint8 else mask
