"""`feedline preview` and `feedline stats`, which show what a dataset holds."""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from feedline.cli.options import (
    Data,
    Overwrite,
    Recipe,
    Seed,
    Shared,
    Threads,
    Train,
    White,
    steps_for,
)
from feedline.cli.output import list_errors, progress
from feedline.cli.writing import SIGNATURE, Target
from feedline.diagnostics.text import counted, more
from feedline.errors import SampleError

if TYPE_CHECKING:
    from feedline.diagnostics.statistics import Statistics

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_ROWS = 40
_SAMPLE_SET = 64  # images, which is the most that a sheet can show


def preview(
    shared: Shared,
    data: Annotated[str | None, Argument(help="Left out: a generated sample set.")] = None,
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

    from feedline.diagnostics.bench import write_sample
    from feedline.diagnostics.preview import preview

    target = Target(out, tuple(_FORMATS), overwrite)
    stream = io.BytesIO()
    texts = PngInfo()
    texts.add_text("Comment", SIGNATURE)
    options = {"quality": 92, "comment": SIGNATURE, "compress_level": 3, "pnginfo": texts}
    with tempfile.TemporaryDirectory() as scratch:
        source = str(write_sample(Path(scratch), _SAMPLE_SET)) if data is None else data
        dataset = shared.open(source)
        shared.refuse_inside(out, source, dataset)
        steps = steps_for(recipe, train, dataset)
        with progress("Drawing", None):
            sheet, errors = preview(dataset, steps, index or samples, draws, seed)
            sheet.save(stream, _FORMATS[out.suffix.lower()], **options)
    target.write(stream.getvalue())
    values = {"out": str(out), "steps": [*map(repr, steps)], "errors": list_errors(errors)}
    origin = ", from a generated sample set, since no DATA was given" if data is None else ""
    shared.report(values, [f"Wrote {out}{origin}"], bool(errors))


def stats(
    shared: Shared,
    data: Data,
    out: Annotated[
        Path | None, Option("--out", "-o", help="Write the mean image to this .npy file, as BGR.")
    ] = None,
    size: Annotated[int, Option(help="The side of the mean image.", min=1, max=2048)] = 224,
    channels: Annotated[int, Option(help="3 for RGB, 1 for grey, 4 for RGBA.")] = 3,
    white: White = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Find each channel's mean and std, the mean image, and the counts of classes and objects."""
    import numpy as np

    from feedline.diagnostics.statistics import statistics
    from feedline.diagnostics.survey import Survey

    target = out and Target(out, (".npy",), overwrite)
    dataset = shared.open(data)
    if out:
        shared.refuse_inside(out, data, dataset)
    with progress("Reading", len(dataset)) as advance:
        survey = Survey(dataset, advance, threads, (size, size) if out else (0, 0), channels, white)
    found = statistics(survey)
    if target:
        np.save(stream := io.BytesIO(), found.mean_image)
        target.write(stream.getvalue())
    errors = [SampleError(dataset.key(index), cause) for index, cause in survey.failures.items()]
    values = {name: value for name, value in vars(found).items() if name != "mean_image"}
    values |= {"out": out and str(out), "errors": list_errors(errors, ["white"])}
    shared.report(values, _stats_lines(found, len(errors), out), bool(errors))


def _stats_lines(found: "Statistics", failed: int, out: Path | None) -> Iterator[str]:
    from feedline.diagnostics.statistics import mask_value_name

    left_out = f"; {failed:,} more cannot be loaded" if failed else ""
    yield f"{counted(found.samples, 'sample')}, {counted(found.pixels, 'pixel')}{left_out}"
    yield f"mean = {[round(value, 4) for value in found.mean]}"
    yield f"std = {[round(value, 4) for value in found.std]}"
    classes = [(row["samples"], row["share"], row["name"]) for row in found.classes]
    yield from _table("samples", "class", classes)
    if classes and found.unlabelled:
        yield f"{found.unlabelled:16,}{found.unlabelled / found.samples:9.2%}  (unlabelled)"
    ids = [(row["pixels"], row["share"], mask_value_name(row)) for row in found.mask_values]
    yield from _table("pixels", "mask value", ids)
    yield from _object_table(found)
    if out:
        yield f"Wrote the mean image to {out}"


def _object_table(found: "Statistics") -> Iterator[str]:
    """The commonest classes. As in COCO, small is under 32x32 pixels and large from 96x96."""
    heading = "".join(f"{name:>9}" for name in ("images", "small", "medium", "large", "crowds"))
    rows = []
    for row in found.objects:
        counts = row["images"], row["small"], row["medium"], row["large"], row["crowds"]
        words = "".join(f"{count:9,}" for count in counts)
        rows.append((row["objects"], row["share"], f"{words}  {row['name']}"))
    return _table("objects", f"{heading}  class", rows)


def _table(unit: str, subject: str, rows: list[tuple[int, float, str]]) -> Iterator[str]:
    """The rows with the largest counts. Each row is a count, its share and a name."""
    if rows:
        yield f"{unit:>16}    share  {subject}"
    for count, share, name in sorted(rows, key=lambda row: -row[0])[:_ROWS]:
        yield f"{count:16,}{share:9.2%}  {name}"
    yield from (f"{words}; --json lists all" for words in more(len(rows), _ROWS))
