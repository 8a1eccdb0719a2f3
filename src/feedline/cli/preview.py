"""`feedline preview`."""

import io
from pathlib import Path
from typing import Annotated

from typer import Option

from feedline.cli.opening import Data, Overwrite, Seed, Shared
from feedline.cli.output import list_errors
from feedline.cli.progress import progress
from feedline.cli.recipe import Recipe, Train, steps_for
from feedline.cli.writing import SIGNATURE, Target

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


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
