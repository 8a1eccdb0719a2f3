"""The preprocessing that a pretrained model came with."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from feedline import transforms as T
from feedline.datasets.open import open as open_dataset
from feedline.errors import ConfigError, SampleError
from feedline.loader.loader import Loader
from feedline.transforms import arguments
from feedline.transforms.arguments import Interpolation

_TIMM_CROP_SHARE = 0.875  # where a model names none
_CONVNEXT_WARPS_FROM = 384
# Some processors treat a long, a small or a large image in a way of its own.
_TRIAL_SIZES = (301, 413), (459, 310), (1021, 233), (190, 803), (97, 75), (1540, 1210)
# The mean difference allowed, in levels. Resizers differ by less; a crop one pixel off, by more.
_TRIAL_LEVELS = 1.0


class _Preprocessing(NamedTuple):
    """A model's steps for evaluation, and what is needed to make those for training."""

    geometry: list[T.Transform]
    values: list[T.Transform]
    size: Sequence[int] | None  # of the input, if it is fixed
    interpolation: Interpolation
    channels: int = 3
    # Hugging Face's `datasets` and `load_image` turn photos upright; timm and torchvision do not.
    upright: bool = False
    in_patches: bool = False
    background: int | None = None  # the grey level that transparent images are laid on


def for_model(model: object, train: bool = False) -> list[T.Transform]:
    """Returns the preprocessing that a pretrained model came with, as a list of steps.

    Args:
        model: A timm model, torchvision weights, or a Hugging Face image processor. SigLIP2's and
            Qwen2-VL's processors give their patches as "image".
        train: Whether a random resized crop and a flip take the place of the resize and the crop. A
            detector's processor keeps its resize and gains only the flip, and the steps for patches
            do not change.

    Raises:
        ConfigError: The model does not say how its images are prepared, or its processor does
            something that these steps cannot reproduce.

    Example:
        ```python
        from torchvision.models import ResNet50_Weights

        steps = fl.recipes.for_model(ResNet50_Weights.DEFAULT)
        ```
    """
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if config := getattr(model, "pretrained_cfg", None):
        found = _of_timm(config)
    elif "torchvision" in packages and hasattr(model, "meta") and hasattr(model, "transforms"):
        found = _of_torchvision(model.transforms())
    elif "transformers" in packages and hasattr(model, "image_processor"):
        return for_model(model.image_processor, train)
    elif "transformers" in packages and hasattr(model, "do_resize"):
        try:
            found = _of_processor(model)
            _try_out(model, [*found.geometry, *found.values])
            found = found._replace(background=_background_of(model))
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(
                f"{type(model).__name__} is not a processor that resizes, crops and normalises "
                f"one image ({error!r:.100}). Write its steps out."
            ) from error
    else:
        raise ConfigError(
            f"A {type(model).__name__} does not say how its images are prepared. Pass a timm "
            "model, torchvision weights such as ResNet50_Weights.DEFAULT, or a Hugging Face "
            "image processor."
        )
    geometry, values = found.geometry, found.values
    if hasattr(model, "post_process_object_detection") and hasattr(model, "format"):
        # A crop for classifiers would cut most objects away, so these images are only flipped.
        geometry = [T.DropCrowds(), T.RandomHorizontalFlip(), *geometry] if train else geometry
        padding = [] if found.size else [T.PadBatch(padding_mask=True)]
        values = [*values, *padding, *([] if train else [T.ReportGeometry()])]
    elif train and not found.in_patches:
        if found.size is None:
            raise ConfigError(f"{model!r:.60} has no input size to train at. Write its steps out.")
        crop = T.RandomResizedCrop(found.size, interpolation=found.interpolation)
        geometry = [crop, T.RandomHorizontalFlip()]
    channels = None if found.channels == 3 else found.channels
    decode = T.Decode(found.upright, channels, background=found.background, overridable=True)
    return [decode, *geometry, *values]


def _of_timm(config: dict[str, Any]) -> _Preprocessing:
    channels, *size = config["input_size"]
    filter, mode = config["interpolation"], config.get("crop_mode") or "center"
    scaled = [math.floor(side / (config.get("crop_pct") or _TIMM_CROP_SHARE)) for side in size]
    geometry: list[T.Transform]
    if arguments.one_of("crop_mode", mode, ("center", "squash", "border")) == "border":
        fill = tuple(round(255 * mean) for mean in config["mean"])
        geometry = [T.ResizeKeepRatio(scaled, 1, filter), T.CenterCropOrPad(size, fill)]
    elif mode == "center" and scaled[0] != scaled[1]:
        geometry = [T.ResizeKeepRatio(scaled, 0, filter), T.CenterCrop(size)]
    else:
        geometry = [T.Resize(scaled if mode == "squash" else scaled[0], filter), T.CenterCrop(size)]
    return _Preprocessing(
        geometry, [T.Normalize(config["mean"], config["std"])], size, filter, channels
    )


def _of_torchvision(preset: Any) -> _Preprocessing:
    kind = type(preset).__name__
    if kind == "ObjectDetection":  # whose models resize and normalise for themselves
        return _Preprocessing([], [T.ToDtype("float32", scale=True)], None, "bilinear")
    if kind not in ("ImageClassification", "SemanticSegmentation"):
        raise ConfigError(f"These weights take {kind} input, not single images.")
    size, filter = getattr(preset, "crop_size", None), preset.interpolation
    geometry: list[T.Transform] = []
    if preset.resize_size is not None:
        geometry.append(T.Resize(preset.resize_size, filter))
    if size is not None:
        geometry.append(T.CenterCrop(size))
    return _Preprocessing(geometry, [T.Normalize(preset.mean, preset.std)], size, filter)


def _of_processor(processor: Any) -> _Preprocessing:
    def setting(name: str) -> Any:
        return getattr(processor, name, None)

    def sides(given: Any) -> tuple[int, int] | None:
        return (given["height"], given["width"]) if given and given.get("height") else None

    if setting("patch_size") and (setting("max_num_patches") or setting("merge_size")):
        return _of_patch_processor(processor)
    geometry: list[T.Transform] = []
    size, filter = None, setting("resample")
    if processor.do_resize:
        size, shortest = sides(processor.size), processor.size.get("shortest_edge")
        if shortest and setting("crop_pct"):
            size = shortest, shortest
            if shortest < _CONVNEXT_WARPS_FROM:
                geometry += [T.Resize(int(shortest / processor.crop_pct), filter)]
                geometry += [T.LegacyCenterCrop(size)]
            else:
                geometry += [T.Resize(size, filter)]
        elif shortest and (longest := processor.size.get("longest_edge")):
            geometry += [T.RandomShortestSize(shortest, longest, filter, rounding="transformers")]
        elif size or shortest:
            geometry += [T.Resize(size or shortest, filter)]
    if setting("do_center_crop") and (crop := sides(processor.crop_size)):
        size = crop
        geometry.append(T.LegacyCenterCrop(crop))  # which rounds down, as the processors do
    scale = processor.rescale_factor if setting("do_rescale") else 1.0
    values: list[T.Transform] = [T.Rescale(scale)]
    if setting("do_normalize"):
        normalize = T.Normalize(processor.image_mean, processor.image_std)
        values = [normalize] if math.isclose(scale, 1 / 255) else [*values, normalize]
    return _Preprocessing(geometry, values, size, filter, upright=True)


def _of_patch_processor(processor: Any) -> _Preprocessing:
    """SigLIP2's, or that of Qwen2-VL and the models which have taken it over."""
    side, filter = processor.patch_size, processor.resample
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    unit = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    mean, std = np.divide(mean, unit).tolist(), np.divide(std, unit).tolist()
    resize: T.Transform
    patches: T.Transform
    if most := getattr(processor, "max_num_patches", None):
        resize, patches = T.ResizeToPatches(side, most, filter), T.PadPatches(side, most, mean, std)
    else:
        merge, limits = processor.merge_size, processor.size
        resize = T.SmartResize(
            side * merge, limits["shortest_edge"], limits["longest_edge"], filter
        )
        patches = T.FlattenPatches(side, merge, processor.temporal_patch_size, mean, std)
    geometry: list[T.Transform] = [resize] if processor.do_resize else []
    return _Preprocessing(geometry, [patches], None, filter, upright=True, in_patches=True)


def _background_of(processor: Any) -> int | None:
    """Some releases of transformers lay transparent images on white, and others drop the alpha."""
    if not getattr(processor, "do_convert_rgb", False):
        return None
    clear, white = Image.new("RGBA", _TRIAL_SIZES[0]), Image.new("RGB", _TRIAL_SIZES[0], "white")
    got, wanted = (np.asarray(processor(images=image)["pixel_values"]) for image in (clear, white))
    return 255 if np.array_equal(got, wanted) else None


def _try_out(processor: Any, steps: list[T.Transform]) -> None:
    """Compares the steps with the processor, since each reads the same settings differently."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8))
    images = [coarse.resize(size, Image.Resampling.BICUBIC) for size in _TRIAL_SIZES]
    try:
        ours = [b["image"] for b in Loader(open_dataset(images), steps, 1, threads=1, shard=None)]
    except SampleError:
        ours = []
    for number, image in enumerate(images):
        theirs = np.asarray(processor(images=image).get("pixel_values", ()))
        level = np.ptp(theirs) / 255 if theirs.size else 0
        alike = ours and ours[number].shape == theirs.shape
        if not alike or np.abs(ours[number] - theirs).mean() > _TRIAL_LEVELS * level:
            raise ConfigError(
                f"{type(processor).__name__} does something other than {steps}, which is all "
                "that its settings say. Write its steps out, or call it in a function as a step."
            )
