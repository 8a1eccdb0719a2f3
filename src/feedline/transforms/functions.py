"""Wraps users' functions and Albumentations pipelines in the one form that the runtime calls."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from PIL import Image

from feedline.errors import ConfigError
from feedline.plan.pipeline import LayerArrays, ObjectArrays, Options, PixelFunction
from feedline.transforms.albumentation import Albumentation

_PARTS = "mask", "target", "objects"  # in the order in which a function returns them
_ROLES = {name: name for name in _PARTS} | {"rng": "rng", "generator": "rng"}
# An argument under another name is given its role by position, unless the name says otherwise.
_FITTING_NAMES = {
    "mask": re.compile(r".|_.*|.*(ma?sk|seg|label|target|ann|ids|gt).*", re.IGNORECASE),
    "rng": re.compile(r".|_.*|rs|key|.*(rng|rand|gen|seed|state).*", re.IGNORECASE),
}
_FORMS = (
    "f(image), f(image, rng), f(image, mask), f(image, target), f(image, objects) "
    "or f(image, mask, rng)"
)
_NOT_FOR_ARRAYS = {"torchvision", "timm", "kornia"}  # v2's steps pass an array through untouched
_Parameter = inspect.Parameter
_POSITIONAL = _Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD
_POINTS = 16  # compared along each side, to notice that a function has turned an image
_SAME, _DIFFERENT = 0.99, 0.9  # correlations between two grids of those points


def pixel_function(function: Callable[..., object], options: Options) -> PixelFunction:
    """Wraps `function`, and checks before any image is read that it can be called."""
    packages = {kind.__module__.partition(".")[0] for kind in type(function).__mro__}
    if refused := packages & _NOT_FOR_ARRAYS:
        raise ConfigError(
            f"{type(function).__name__} is a {refused.pop()} transform, which does not take NumPy "
            "images. Use the step from feedline.transforms, or feedline.torch.DataLoader."
        )
    if "albumentations" in packages:
        function = Albumentation(function)
    positional, named = _arguments(function)
    asked = {*positional, *named.values()}

    def call(
        layers: LayerArrays,
        get_objects: Callable[[], ObjectArrays] | None,
        rng: np.random.Generator,
    ) -> tuple[LayerArrays, ObjectArrays | None]:
        # Segmentation code calls the mask its target, which is clear if there is no other.
        is_mask = "target" not in layers and "mask" not in asked
        meaning = {role: "mask" if role == "target" and is_mask else role for role in asked}
        taken = [part for part in _PARTS if part in meaning.values()]
        objects = get_objects() if get_objects and "objects" in taken else None
        given = dict.fromkeys(_PARTS) | layers | {"objects": objects, "rng": rng}
        moving = [name for name in layers if name != "mask" or not options.whole_masks][1:]
        left_behind = [
            name for name in moving + ["objects"] * bool(get_objects) if name not in taken
        ]
        # This is taken first, because the function may write into the image.
        before = _grid_of(layers["image"]) if left_behind else None
        keywords = {name: given[meaning[role]] for name, role in named.items()}
        result = function(*[given[meaning[role]] for role in positional], **keywords)
        parts = _parts_of(result, given, taken)
        made = {n: _as_mask(parts[n]) if n == "mask" else _as_image(parts[n]) for n in layers}
        if before is not None:
            _refuse_moves(before, layers["image"].shape, made["image"], left_behind)
        if not isinstance(new_objects := parts["objects"], Mapping | None):
            raise TypeError(f"objects must be a dict of arrays, not {type(new_objects).__name__}")
        return made, None if new_objects is None else dict(new_objects)

    return call


def _refuse_moves(
    grid: np.ndarray, shape: tuple[int, ...], image: np.ndarray, left_behind: list[str]
) -> None:
    """Raises if a function has moved the image, whose grid and shape were these before it."""
    if image.ndim != 3 or not image.size:
        return
    # The runtime compares a mask's size with the image's, but a target may have a scale of its own.
    is_resized = left_behind != ["mask"] and image.shape[:2] != shape[:2]
    if is_resized or _is_turned(grid, image):
        raise ValueError(
            f"it {'resizes or crops' if is_resized else 'flips or turns'} the image but not its "
            f"{left_behind[0]}; write it as f(image, {left_behind[0]}), and return both"
        )


def _parts_of(
    result: object, given: Mapping[str, object], taken: Sequence[str]
) -> dict[str, object]:
    """Splits a function's result. Anything more is an error, since the batch would lose it."""
    parts = {name: given[name] for name in _PARTS}
    if isinstance(result, Mapping):
        if others := sorted(map(str, result.keys() - {"image", *_PARTS})):
            raise TypeError(
                f"a step returns its image, mask, target and objects, so {others} would be lost"
            )
        parts |= {"image": result["image"], **result}
    elif isinstance(result, tuple):
        if len(result) != 1 + len(taken) or not taken:
            raise TypeError(
                "a step returns its image alone, or (image, mask) if it has an argument `mask`, "
                "and likewise with `target` and `objects`; for several images, use Views"
            )
        parts |= zip(["image", *taken], result, strict=True)
    else:
        parts["image"] = result
    for name in ("mask", "target"):
        if given[name] is None and parts[name] is not None:
            raise TypeError(
                f"the dataset has no {name}s, so the one that this step returns would be lost"
            )
    if given["objects"] is None and parts["objects"] is not None:
        raise TypeError("this step was given no objects, so those that it returns would be lost")
    return parts


def _arguments(function: Callable[..., object]) -> tuple[list[str], dict[str, str]]:
    """The roles of the arguments that go by position, and of those that go by name."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # written in C
        return ["image"], {}
    if not parameters or parameters[0].kind not in (*_POSITIONAL, _Parameter.VAR_POSITIONAL):
        raise ConfigError(f"{function!r} must take the image as its first argument.")
    # With a default, as in `target=256`, that name is a setting of the function's own.
    given = (p for p in parameters[1:] if p.name != "target" or p.default is p.empty)
    roles = {p: _ROLES[p.name] for p in given if p.name in _ROLES}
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
                f"mask, target or objects, and a random generator. Write it as {_FORMS}, with "
                "those names."
            )
        roles[parameter] = role
    positional = [roles[p] for p in parameters if p in roles and p.kind == p.POSITIONAL_ONLY]
    named = {p.name: role for p, role in roles.items() if p.kind != p.POSITIONAL_ONLY}
    return ["image", *positional], named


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
