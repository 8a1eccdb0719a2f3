"""`feedline pack`."""

from pathlib import Path
from typing import Annotated

import typer

from feedline.cli.opening import Data, Overwrite, Seed, Shared
from feedline.cli.output import list_errors
from feedline.cli.progress import progress
from feedline.diagnostics.text import counted


def pack(
    shared: Shared,
    data: Data,
    out: Annotated[str, typer.Argument(help="A new folder for the shards.")],
    format: Annotated[str, typer.Option(help="tfrecord or webdataset.")] = "tfrecord",
    shard_mb: Annotated[float, typer.Option(help="The size of a shard.")] = 256,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    skip_bad: Annotated[bool, typer.Option(help="Leave out what cannot be read.")] = False,
) -> None:
    """Write shuffled TFRecord or WebDataset shards with each image's original bytes."""
    from feedline.datasets.packing import pack

    dataset = shared.open(data)
    shared.refuse_inside(Path(out).expanduser() / f"shard.{format}", data, dataset)
    with progress("Packing", len(dataset)) as advance:
        packed = pack(dataset, out, format, shard_mb, seed, overwrite, skip_bad, advance)
    errors, shards = list_errors(packed.skipped), [*map(str, packed.shards)]
    left_out = f" ({len(errors):,} left out)" if errors else ""
    written = f"{counted(packed.count, 'sample')}{left_out} in {counted(len(shards), 'shard')}"
    shared.report(
        {"samples": packed.count, "shards": shards, "errors": errors},
        [f"Wrote {written} to {out}"],
    )
