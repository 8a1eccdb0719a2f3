"""A sheet of source images, each beside what the steps make of it."""

import itertools
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont, ImageOps

from feedline import transforms as T
from feedline.audit.masks import audit_masks
from feedline.datasets.dataset import Dataset
from feedline.datasets.records.originals import Original, originals
from feedline.diagnostics.sampled_plans import draw
from feedline.diagnostics.survey import class_name
from feedline.diagnostics.text import counted, visible
from feedline.diagnostics.viewing import (
    EngineOptions,
    Thumbnail,
    fitted,
    mask_colour,
    random_keys,
    shaded,
    thumbnails,
    viewing_engine,
    with_objects,
)
from feedline.engine.engine import Engine
from feedline.errors import ConfigError, SampleError
from feedline.plan.pipeline import Step
from feedline.plan.placement import kept_fractions
from feedline.plan.plan import turns
from feedline.runtime.request import BatchRequest
from feedline.runtime.spread import spread_over
from feedline.transforms import arguments
from feedline.transforms.base import StepsLike, as_steps
from feedline.transforms.geometry import IGNORE
from feedline.transforms.options import Decode
from feedline.type_hints import Batch

_SIDE, _GAP, _LINE = 176, 10, 16  # in pixels: of a picture, between two, and of a line of text
_MOST_ROWS, _MOST_RESULTS, _MOST_IN_LEGEND = 64, 16, 48
_MOST_TEXT_LINES, _LETTER = 4, 6  # for a sample's captions; and about how wide a letter is
_WINDOW_COLOURS = ("#ff3b30", "#34c759", "#0a84ff", "#ff9f0a", "#bf5af2", "#40d8e0")
_BOX_COLOUR = "#ffff00"
# These only give a batch the form that a model wants, from which it could not be drawn.
_FORM_STEPS = (
    T.ConvertBoundingBoxFormat,
    T.FlattenObjects,
    T.PadObjects,
    T.ListBatch,
    T.FlattenPatches,
    T.PadPatches,
)

_Objects = Mapping[str, np.ndarray] | None


@dataclass
class _Result:
    """One picture that the steps made of a sample."""

    values: np.ndarray  # float32 [H, W, C], with the normalising undone but for a factor of 255
    mask: np.ndarray | None
    objects: _Objects
    window: np.ndarray  # left, top, right and bottom in the source, from 0 to 1
    note: str
    view: int
    target: np.ndarray | None  # as `values` is, unless it is a target of values


@dataclass
class _Row:
    """One sample's row of the sheet."""

    index: int
    source: Thumbnail | SampleError
    results: list[_Result] = field(default_factory=list)
    boxes: list[np.ndarray] = field(default_factory=list)  # as a window is
    error: str = ""
    texts: list[str] = field(default_factory=list)  # its captions, each after its field's name


def preview(
    dataset: Dataset,
    steps: StepsLike,
    samples: int | Sequence[int] = 6,
    draws: int = 4,
    seed: int = 0,
    **options: Unpack[EngineOptions],
) -> tuple[Image.Image, list[SampleError]]:
    """The sheet, and the samples in it that cannot be loaded. `options` are the engine's.

    `samples` is how many to pick at random, or their indices. Each gets `draws` results, or one for
    each view if the steps make more views than that.
    """
    picked = spread_over(dataset, samples, seed) if np.ndim(samples) == 0 else samples  # type: ignore
    chosen = dataset[np.asarray(picked)]
    draws = arguments.count("draws", draws)
    if not 0 < len(chosen) <= _MOST_ROWS or draws > _MOST_RESULTS:
        raise ConfigError(
            f"A preview shows 1 to {_MOST_ROWS} samples, and up to {_MOST_RESULTS} draws of each."
        )
    steps = audit_masks(dataset, as_steps(steps), options.get("cache")).steps
    steps = tuple(step for step in steps if not isinstance(step, _FORM_STEPS))
    engine = viewing_engine(chosen, steps, "float32", **options)
    indices = np.arange(len(chosen))
    whole = thumbnails(chosen, indices, _SIDE, _decoding_of(engine), **options)
    rows = [_Row(*pair) for pair in enumerate(whole)]
    rounds = -(-draws // len(engine.pipeline.views))
    keys = random_keys((rounds, len(rows)), arguments.count("seed", seed, 0))
    errors = {error.index: error for own in keys for error in _add_results(rows, engine, own)}
    for row in errors:
        rows[row].error = errors[row].cause
    listed = [
        SampleError(e.key, e.cause, int(np.asarray(picked)[e.index])) for e in errors.values()
    ]
    return _sheet(rows, chosen), listed


def _decoding_of(engine: Engine) -> Decode:
    """Shows the sources the same way up as the results, and in the same tones."""
    own = engine.pipeline.options
    return Decode(
        own.upright,
        turn_masks=own.turn_masks,
        partial_tiffs=own.partial_tiffs,
        background=own.background,
        white=own.white,
        target_values=own.target_values,
    )


def _add_results(rows: list[_Row], engine: Engine, keys: np.ndarray) -> Iterator[SampleError]:
    """Runs the steps once more on every row, and yields the errors."""
    pipeline, dataset, indices = engine.pipeline, engine.dataset, np.arange(len(rows))
    plans = draw(pipeline, dataset, indices, keys)
    # Alone, each image may have a size of its own; but mixing needs partners.
    batches = indices[None] if pipeline.batch_steps else indices[:, None]
    for result in engine.run(BatchRequest(batch, keys[batch]) for batch in batches):
        yield from result.errors
        for place, index in enumerate(result.batch["index"].tolist()):
            row, views = rows[index], list(_views(result.batch, place, engine))
            mixed = pipeline.batch_steps and "label" in result.batch
            label = _label_words(dataset, result.batch["label"][place]) if mixed else ""
            if not row.results and dataset.schema.objects is None:
                row.boxes = _boxes(dataset, index, int(plans[index][0].plan["orientation"]))
            cells = {name: result.batch[name][place] for name in dataset.fields}
            row.texts = [f"{name}: {cell}" for name, cell in cells.items() if isinstance(cell, str)]
            for view, ((values, mask, objects, target), drawn) in enumerate(
                zip(views, itertools.cycle(plans[index]))
            ):
                note = label or f"{values.shape[1]}x{values.shape[0]}"
                if objects is not None:
                    note += f", {counted(len(objects['boxes']), 'object')}"
                window = kept_fractions(drawn.plan["placement"])
                if isinstance(pipeline.options.grouping, T.ResizeToBucket) and not label:
                    note = f"bucket {note}, {1 - np.prod(window[2:] - window[:2]):.0%} cut"
                row.results.append(_Result(values, mask, objects, window, note, view, target))
            del row.results[_MOST_RESULTS:]


def _views(
    batch: Batch, place: int, engine: Engine
) -> Iterator[tuple[np.ndarray, np.ndarray | None, _Objects, np.ndarray | None]]:
    """The image, mask, objects and target of each view of the sample at `place` in the batch."""
    pipeline = engine.pipeline
    several = isinstance(batch["image"], list)
    images = batch["image"] if several else [batch["image"]]
    masks, objects = (
        batch.get(name, [None] * len(images)) if several else [batch.get(name)]
        for name in ("mask", "objects")
    )
    count, later = len(batch["index"]), pipeline.later
    for number, view in enumerate(pipeline.views):
        own, steps = images[view.output], list(view.steps)
        rows = len(own) // count
        row = (
            place * rows
            + pipeline.row_in_sample[number] * rows // (pipeline.rows_per_sample[view.output])
        )
        following = later
        while following:
            steps, following = steps + following.views[0].steps, following.later
        mask, found = (
            None if v is None else v[row] for v in (masks[view.output], objects[view.output])
        )
        target = None
        if engine.schema.target_layer:
            target = (batch["target"][view.output] if several else batch["target"])[row]
            if not pipeline.options.target_values:
                target = _undone(target, [step for step in steps if step.transform.converts])
        yield _undone(own[row], steps), mask, found, target


def _undone(values: np.ndarray, steps: list[Step]) -> np.ndarray:
    """Undoes the steps that normalise, so that the colours can be looked at."""
    for step in (step.transform for step in reversed(steps)):
        with suppress(ValueError):  # a later step has changed the shape that this one had
            if isinstance(step, T.Normalize):
                values = (values * step.std + step.mean)[..., : values.shape[2]]
            elif isinstance(step, T.SubtractMean):
                values = values + step.values
            elif isinstance(step, T.Rescale) and step.scale:
                values = (values - step.offset) / step.scale
            elif isinstance(step, T.ReverseChannels):
                values = values[..., ::-1]
    return np.nan_to_num(values.astype(np.float32))


def _boxes(dataset: Dataset, index: int, orientation: int) -> list[np.ndarray]:
    """The sample's boxes, turned as its image is."""
    (original,) = originals(dataset, np.array([index]))
    if not isinstance(original, Original):
        return []
    mirror_x, mirror_y, swap = turns.py_func(orientation)
    corners = np.nan_to_num(original.boxes).reshape(-1, 2, 2)[..., ::-1].clip(0, 1)
    corners = np.where([mirror_x, mirror_y], 1 - corners, corners)
    return list(np.sort(corners[..., ::-1] if swap else corners, axis=1).reshape(-1, 4))


def _label_words(dataset: Dataset, label: ArrayLike | None) -> str:
    label = np.asarray(-1 if label is None else label)
    if label.ndim == 0 and label.dtype.kind == "i":
        return class_name(dataset, int(label)) if label >= 0 else ""
    if label.shape != (len(dataset.classes),):
        return " ".join(f"{value:.4g}" for value in label.ravel()[:_SIDE].tolist())
    # Label smoothing gives every class a share, which is not worth a mention.
    largest = [i for i in np.argsort(-label, kind="stable").tolist() if label[i] > 0.05]
    return ", ".join(
        dataset.classes[i] if label[i] == 1 else f"{dataset.classes[i]} {label[i]:.0%}"
        for i in largest
    )


def _sheet(rows: list[_Row], dataset: Dataset) -> Image.Image:
    columns = 1 + max(2, *(len(row.results) for row in rows))
    masks = [result.mask for row in rows for result in row.results if result.mask is not None]
    ids = {value for mask in masks for value in np.unique(mask[::2, ::2]).tolist()}
    sources = [row.source for row in rows if isinstance(row.source, Thumbnail)]
    drawn = [s.objects for s in sources] + [r.objects for row in rows for r in row.results]
    ids |= {label for objects in drawn if objects for label in objects["labels"].tolist()}
    legend = sorted(ids)[:_MOST_IN_LEGEND]
    pitch = _SIDE + _GAP
    sizes = [source.picture.height for source in sources]
    shapes = [result.values.shape for row in rows for result in row.results]
    tallest = max([_LINE, *sizes, *(round(_SIDE * h / max(h, w)) for h, w, _ in shapes)])
    letters = (columns * pitch - _GAP) // _LETTER
    texts = [_wrapped(row.texts, letters) for row in rows]
    # A row has its images, any targets under those, its name, and any captions.
    bands = (tallest + _LINE) * (2 if dataset.schema.target_layer else 1)
    row_pitch = bands + (1 + max(map(len, texts))) * _LINE + _GAP
    foot = _GAP + len(rows) * row_pitch
    size = (
        _GAP + columns * pitch,
        foot + -(-len(legend) // columns) * _LINE + (_GAP if legend else 0),
    )
    sheet = _Sheet(size)
    factor, target_factor = (cache(partial(_factor, rows, of)) for of in (False, True))
    names = dataset.source.relative_keys(np.arange(len(rows)))
    for row in rows:
        top = _GAP + row.index * row_pitch
        below = top + tallest
        sheet.write(_GAP, top + bands, names[row.index], "#666666", size[0] - 2 * _GAP)
        for number, line in enumerate(texts[row.index], 1):
            sheet.write(_GAP, top + bands + number * _LINE, line, room=size[0] - 2 * _GAP)
        if row.error or not isinstance(row.source, Thumbnail):
            sheet.write(_GAP + pitch, below, row.error, "#c00000", size[0] - pitch - 2 * _GAP)
        if not isinstance(row.source, Thumbnail):
            continue
        picture, (width, height) = row.source.picture, row.source.size
        label = _label_words(dataset, row.source.label)
        sheet.write(_GAP, below, f"{label}  {width}x{height}".strip())
        for box in row.boxes:
            _outline(picture, box, _BOX_COLOUR, 1)
        colours = itertools.cycle(_WINDOW_COLOURS)
        for column, (result, colour) in enumerate(zip(row.results, colours, strict=False), 1):
            pixels = _as_bytes(result.values * factor(result.view))
            small = fitted(pixels, result.mask, _SIDE - 4)
            framed = ImageOps.expand(
                with_objects(small, pixels, result.objects, dataset), 2, colour
            )
            sheet.image.paste(framed, (_GAP + column * pitch, below - framed.height))
            sheet.write(_GAP + column * pitch, below, "" if row.error else result.note)
            if result.objects is None:  # among boxes, a window would look like one of them
                _outline(picture, result.window, colour, 2)
        sheet.image.paste(picture, (_GAP, below - picture.height))
        _draw_targets(sheet, row, top + bands - _LINE, target_factor)
    for place, value in enumerate(legend):
        left, top = _GAP + place % columns * pitch, foot + place // columns * _LINE
        sheet.pen.rectangle((left, top + 3, left + 11, top + 14), mask_colour(value), "black")
        named = 0 <= value < len(dataset.source.classes)
        name = dataset.classes[value] if named else "ignored" if value == IGNORE else ""
        sheet.write(left + _LINE, top, f"{value} {name}", room=_SIDE - _LINE)
    return sheet.image


def _wrapped(texts: list[str], letters: int) -> list[str]:
    """A few lines, which the texts share."""
    each = max(_MOST_TEXT_LINES // max(len(texts), 1), 1)
    return [
        line
        for text in texts[:_MOST_TEXT_LINES]
        for line in textwrap.wrap(text[: 2 * each * letters], letters, max_lines=each)
    ]


def _draw_targets(sheet: "_Sheet", row: _Row, below: int, factor: Callable[[int], int]) -> None:
    """Draws the row's whole target and that of each result, down to the line `below`."""
    if not isinstance(row.source, Thumbnail) or (whole := row.source.target) is None:
        return
    span = f", {whole.span[0]:.3g} to {whole.span[1]:.3g}" if whole.span else ""
    sheet.write(_GAP, below, f"target {whole.size[0]}x{whole.size[1]}{span}")
    colours = itertools.cycle(_WINDOW_COLOURS)
    for column, (result, colour) in enumerate(zip(row.results, colours, strict=False), 1):
        assert result.target is not None
        if whole.span:
            pixels = shaded(result.target, whole.span)
        else:
            pixels = _as_bytes(result.target * factor(result.view))
        framed = ImageOps.expand(fitted(pixels, None, _SIDE - 4), 2, colour)
        left = _GAP + column * (_SIDE + _GAP)
        sheet.image.paste(framed, (left, below - framed.height))
        sheet.write(left, below, f"{pixels.shape[1]}x{pixels.shape[0]}")
        _outline(whole.picture, result.window, colour, 2)
    sheet.image.paste(whole.picture, (_GAP, below - whole.picture.height))


def _as_bytes(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)


def _factor(rows: list[_Row], of_targets: bool, view: int) -> int:
    """255 if a view's images, or its targets, lie in 0..1, and else 1.

    The values themselves decide, because any Python step may have scaled them.
    """
    result = source = 0.0
    for row in rows:
        if row.results and isinstance(whole := row.source, Thumbnail):
            picture = whole.target.picture if of_targets and whole.target else whole.picture
            source = max(source, np.asarray(picture).max())
            own = (r.target if of_targets else r.values for r in row.results if r.view == view)
            result = max([result, *(values.max() for values in own if values is not None)])
    return 255 if result < source / 16 else 1


def _outline(picture: Image.Image, box: np.ndarray, colour: str, width: int) -> None:
    corners = box * np.tile(np.array(picture.size) - 1, 2)
    ImageDraw.Draw(picture).rectangle(corners.round().tolist(), outline=colour, width=width)


class _Sheet:
    """The picture that is being drawn."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.image = Image.new("RGB", size, "white")
        self.pen, self._font = ImageDraw.Draw(self.image), ImageFont.load_default(12)

    def write(self, x: int, y: int, text: str, colour: str = "black", room: int = _SIDE) -> None:
        """Pillow's own font has little beyond ASCII, so other letters are spelled as codes."""
        text = visible(text).encode("ascii", "backslashreplace").decode()[:room]
        while self._font.getlength(text) > room:
            text = text[:-4] + "..."
        self.pen.text((x, y + 2), text, colour, self._font)
