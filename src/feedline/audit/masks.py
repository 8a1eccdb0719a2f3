"""Looks at a sample of a dataset's pairs, before the first batch, for masks that would mislead."""

from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from feedline.audit.mask_values import MaskValues
from feedline.cache.location import CacheOption, cache_root
from feedline.codecs import pillow
from feedline.codecs.pillow_open import opened
from feedline.datasets.core.read_raw import read_raw
from feedline.datasets.dataset import Dataset
from feedline.datasets.schema import MASK
from feedline.errors import BadSample, DataError
from feedline.jit.kernel import address_of, kernels_in
from feedline.plan.operations import PAD, PADDING
from feedline.plan.pipeline import Builder, Pipeline, Step, View
from feedline.runtime.spread import spread_over
from feedline.transforms.base import Transform
from feedline.transforms.geometry import IGNORE
from feedline.transforms.options import Decode

_PAIRS, _PAIRS_AT_ONCE = 64, 16
_PAIRS_IF_BLANK = 512  # in medical sets, most masks may show no object at all
_MOST_BYTES = 64 << 20
_TRIAL_DRAWS = 16
_KEEP_THEM = "If they are meant as stored, add the step Decode(check_masks=False)."


@dataclass
class MaskAudit:
    """The steps to run, and a message for each thing that looks wrong with the masks."""

    steps: tuple[Transform, ...]  # the user's, and what the pairs have shown about orientation
    faults: list[str] = field(default_factory=list)


class _Pair(NamedTuple):
    """An image and its mask, as they are stored."""

    image_name: str
    mask_name: str
    image: bytes | np.ndarray  # encoded, or plain pixels
    mask: bytes | np.ndarray
    mapped: bool  # by `map_masks`, which says what the values mean


def checked_steps(
    dataset: Dataset, steps: tuple[Transform, ...], cache: CacheOption = None
) -> tuple[Transform, ...]:
    """The steps to run on this dataset. Raises `DataError` if its masks are in doubt."""
    audit = audit_masks(dataset, steps, cache)
    if audit.faults:
        raise DataError("\n".join(audit.faults))
    return audit.steps


def audit_masks(
    dataset: Dataset, steps: tuple[Transform, ...] = (), cache: CacheOption = None
) -> MaskAudit:
    """Examines a sample of the pairs. Every rank takes the same ones, so all ranks agree."""
    if not isinstance(dataset, Dataset) or not dataset.has_masks:
        return MaskAudit(steps)
    builder = Builder()
    builder.extend(steps)
    if not builder.options.check_masks:
        return MaskAudit(steps)
    values, turns = MaskValues(), _Turns()
    with kernels_in(cache_root(cache)), closing(_pairs(dataset)) as pairs:
        for count, pair in enumerate(pairs, 1):
            with suppress(BadSample):  # the loader reports a damaged sample in its turn
                turns.add(pair)
                if not (pair.mapped or values.seen_enough):
                    _add_values(values, pair)
            if count >= _PAIRS and (values.seen_enough or not values.all_blank):
                break
        faults = [_value_fault(values, dataset, builder, turns.sizes), turns.fault(builder)]
    if turns.on_stored and not turns.on_upright and "turn_masks" not in builder.chosen_decoding:
        steps = (Decode(turn_masks=True), *steps)
    return MaskAudit(steps, [fault for fault in faults if fault])


def _pairs(dataset: Dataset) -> Generator[_Pair, None, None]:
    """Random pairs that can be read, up to a number and a size in all."""
    size = 0
    chosen = spread_over(dataset, _PAIRS_IF_BLANK, 0)
    for start in range(0, len(chosen), _PAIRS_AT_ONCE):
        indices = np.sort(chosen[start : start + _PAIRS_AT_ONCE])
        with closing(read_raw(dataset.samples(indices))) as rows:
            for index, raw in zip(indices.tolist(), rows, strict=True):
                if isinstance(raw, BadSample):
                    continue
                image, mask = raw.layers[:2]
                name = dataset.key(index)
                mask_name = dataset.source.layer_key(index, MASK) or f"the mask of {name}"
                yield _Pair(name, mask_name, image, mask, mapped=bool(raw.mask_tables))
                size += sum(len(x) if isinstance(x, bytes) else x.nbytes for x in (image, mask))
                if size > _MOST_BYTES:
                    return


def _add_values(values: MaskValues, pair: _Pair) -> None:
    """Counts a mask's values, unless they need no check.

    A palette's indices are certainly ids, and a mask of exact colours is refused when it is loaded.
    """
    if isinstance(pair.mask, bytes):
        with opened(pair.mask) as file:
            if file.mode in ("P", "PA"):
                return
            lossy_webp = file.format == "WEBP" and b"VP8L" not in pair.mask
            is_lossy = lossy_webp or file.format in ("JPEG", "MPO")
        ids = np.atleast_3d(pillow.decode_mask(pair.mask))
    else:
        ids, is_lossy = pair.mask[..., :3], False
    if ids.size and (is_lossy or (ids == ids[..., :1]).all()):
        values.add(ids.max(axis=2), pair.mask_name, is_lossy)


def _value_fault(
    values: MaskValues, dataset: Dataset, builder: Builder, sizes: set[tuple[int, int]]
) -> str | None:
    """The message for whatever is wrong with the masks' values, or None."""
    blurred = values.blurred()
    if blurred and blurred.classes:
        low, high = blurred.classes
        return (
            f"The masks, such as {blurred.example}, show two classes, {low} and {high}, but have "
            f"{blurred.different_values} values, as smoothing or JPEG leave them. Each would be a "
            f"class. Call dataset.map_masks(threshold={(low + high + 1) // 2}) to make them 0 and "
            f"1. {_KEEP_THEM}"
        )
    if values.compressed:
        return (
            f"The masks, such as {values.compressed}, have lossy compression, which changes class "
            "ids. If they are black and white, call dataset.map_masks(threshold=128). Otherwise "
            f"save them as PNG from their source. {_KEEP_THEM}"
        )
    if blurred:
        return (
            f"The masks, such as {blurred.example}, have smoothed edges, and each of their "
            f"{blurred.different_values} values would be a class. Make them again from their "
            "source, resizing by the nearest value, or list the real classes in "
            f"dataset.map_masks({{value: id, ...}}, default=255). {_KEEP_THEM}"
        )
    example = values.only_0_and_255()
    if example and not dataset.source.masks_have_void and (step := _ignoring_step(builder, sizes)):
        return (
            f"The masks, such as {example}, hold only 0 and 255, and to {step!r} 255 means "
            "unlabelled, so the object would be ignored. Call dataset.map_masks(threshold=128) to "
            f"make them 0 and 1. {_KEEP_THEM}"
        )
    return None


def _ignoring_step(builder: Builder, sizes: set[tuple[int, int]]) -> Transform | None:
    """A step that gives masks the id 255, or takes it for unlabelled."""
    if builder.options.whole_masks:
        return None
    for view in builder.views:
        for number, step in enumerate(view.steps, 1):
            transform = step.transform
            if transform.unlabelled_id() == IGNORE and (
                not transform.pads_only_small_images or _pads(builder, view.steps[:number], sizes)
            ):
                return transform
    return _ignoring_step(builder.later, sizes) if builder.later else None


def _pads(builder: Builder, steps: list[Step], sizes: set[tuple[int, int]]) -> bool:
    """Whether the last of these steps pads an image of any of these sizes."""
    trial = Builder()
    trial.options, trial.views = builder.options, [View(steps)]
    pipeline, own_settings = Pipeline(trial), steps[-1].settings
    start = address_of(own_settings)
    for key, (width, height) in product(range(_TRIAL_DRAWS), sizes):
        operations = pipeline.draw(0, height, width, key)[1].view(PADDING)
        fills = operations["fill"][operations["kind"] == PAD]
        if ((start <= fills) & (fills < start + own_settings.nbytes)).any():
            return True
    return False


class _Turns:
    """Finds whether masks were drawn on the upright photos or on their stored pixels."""

    def __init__(self) -> None:
        self.sizes: set[tuple[int, int]] = set()  # the masks' widths and heights
        self.on_stored: _Pair | None = None
        self.on_upright: _Pair | None = None
        self._doubtful: tuple[_Pair, int] | None = None

    def add(self, pair: _Pair) -> None:
        (size, orientation), (mask_size, mask_orientation) = map(_header, (pair.image, pair.mask))
        self.sizes.add(mask_size)
        upright_size = size[::-1] if orientation > 4 else size
        if orientation == 1 or mask_size not in (size, upright_size):
            return
        if mask_size != size:
            self.on_upright = pair
        elif mask_size != upright_size or mask_orientation == orientation:
            self.on_stored = pair
        else:
            self._doubtful = self._doubtful or (pair, orientation)

    def fault(self, builder: Builder) -> str | None:
        others_decide = (self.on_stored is None) != (self.on_upright is None)
        if (
            not self._doubtful
            or others_decide
            or builder.chosen_decoding & {"upright", "turn_masks"}
        ):
            return None
        pair, orientation = self._doubtful
        return (
            f"{pair.image_name} has the EXIF orientation {orientation}, and its size does not "
            f"tell whether {pair.mask_name} was drawn on the upright photo or on its stored "
            "pixels. Add the step Decode(upright=True) for the first. For the second, add "
            "Decode(turn_masks=True) to turn both, or Decode(upright=False) to turn neither."
        )


def _header(stored: bytes | np.ndarray) -> tuple[tuple[int, int], int]:
    """The stored width and height, and the EXIF orientation."""
    if isinstance(stored, bytes):
        return pillow.size_and_orientation(stored)
    return (stored.shape[1], stored.shape[0]), 1
