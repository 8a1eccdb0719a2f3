"""`feedline preview` and `feedline stats`, which show what a dataset holds."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from feedline.cli.options import Data, Overwrite, Recipe, Seed, Shared, Threads, Train, steps_for
from feedline.cli.output import list_errors, progress
from feedline.cli.writing import SIGNATURE, Target
from feedline.diagnostics.text import counted, more
from feedline.errors import SampleError

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_ROWS = 40


def preview(
    shared: Shared,
    data: Data,
    out: Annotated[Path, Option("--out", "-o", help="A PNG or JPEG.")] = Path("preview.png"),
    recipe: Recipe = None,
    train: Train = True,
    samples: Annotated[int, Option(help="How many rows, picked at random.")] = 6,
    index: Annotated[list[int] | None, Option(help="A sample to show; repeatable.")] = None,
    draws: Annotated[int, Option(help="Results for each sample.")] = 4,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Draw source images with their crop windows, beside what the model is given."""
    from PIL.PngImagePlugin import PngInfo

    from feedline.diagnostics.preview import preview

    target, dataset = Target(out, tuple(_FORMATS), overwrite), shared.open(data)
    shared.refuse_inside(out, data, dataset)
    steps, stream = steps_for(recipe, train, dataset), io.BytesIO()
    texts = PngInfo()
    texts.add_text("Comment", SIGNATURE)
    options = {"quality": 92, "comment": SIGNATURE, "compress_level": 3, "pnginfo": texts}
    with progress("Drawing", None):
        sheet, errors = preview(dataset, steps, index or samples, draws, seed)
        sheet.save(stream, _FORMATS[out.suffix.lower()], **options)
    target.write(stream.getvalue())
    values = {"out": str(out), "steps": [*map(repr, steps)], "errors": list_errors(errors)}
    shared.report(values, [f"Wrote {out}"], bool(errors))


def stats(
    shared: Shared,
    data: Data,
    out: Annotated[
        Path | None, Option("--out", "-o", help="Write the mean image to this .npy file, as BGR.")
    ] = None,
    size: Annotated[int, Option(help="The side of the mean image.", min=1, max=2048)] = 224,
    channels: Annotated[int, Option(help="3 for RGB, 1 for grey, 4 for RGBA.")] = 3,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Find each channel's mean and std, the mean image, and how common each class is."""
    import numpy as np

    from feedline.diagnostics.statistics import statistics
    from feedline.diagnostics.survey import Survey

    target, dataset = out and Target(out, (".npy",), overwrite), shared.open(data)
    if out:
        shared.refuse_inside(out, data, dataset)
    with progress("Reading", len(dataset)) as advance:
        survey = Survey(dataset, advance, threads, (size, size) if out else (0, 0), channels)
    values = dict(vars(statistics(survey)))
    mean_image, values["out"] = values.pop("mean_image"), out and str(out)
    if target:
        np.save(stream := io.BytesIO(), mean_image)
        target.write(stream.getvalue())
    errors = [SampleError(dataset.key(index), cause) for index, cause in survey.failures.items()]
    shared.report(values | {"errors": list_errors(errors)}, _lines(values, errors), bool(errors))


def _lines(values: dict[str, Any], errors: list[SampleError]) -> Iterator[str]:
    from feedline.diagnostics.statistics import mask_value_name

    left_out = f"; {len(errors):,} more cannot be loaded" * bool(errors)
    yield f"{counted(values['samples'], 'sample')}, {counted(values['pixels'], 'pixel')}{left_out}"
    for name in ("mean", "std"):
        yield f"{name} = {[round(value, 4) for value in values[name]]}"
    for kind, unit in (("classes", "samples"), ("mask_values", "pixels")):
        if rows := sorted(values[kind], key=lambda row: -row[unit]):
            yield f"{unit:>16}    share  {'class' if kind == 'classes' else 'mask value'}"
        for row in rows[:_ROWS]:
            name = row["name"] if kind == "classes" else mask_value_name(row)
            yield f"{row[unit]:16,}{row['share']:9.2%}  {name}"
        yield from (f"{words}; --json lists all" for words in more(len(rows), _ROWS))
        if rows and kind == "classes" and (count := values["unlabelled"]):
            yield f"{count:16,}{count / values['samples']:9.2%}  (unlabelled)"
    if values["out"]:
        yield f"Wrote the mean image to {values['out']}"
