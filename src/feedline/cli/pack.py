"""`feedline pack`."""

from typing import Annotated

import typer

from feedline.cli import opening
from feedline.cli.progress import progress


def pack(
    data: opening.Data,
    out: Annotated[str, typer.Argument(help="A new folder for the shards.")],
    format: Annotated[str, typer.Option(help="tfrecord or webdataset.")] = "tfrecord",
    shard_mb: Annotated[float, typer.Option(help="The size of a shard.")] = 256,
    seed: Annotated[int, typer.Option(help="Of the shuffle.")] = 0,
    overwrite: Annotated[bool, typer.Option(help="Replace the shards of an earlier run.")] = False,
    skip_bad: Annotated[bool, typer.Option(help="Leave out what cannot be read.")] = False,
    root: opening.Root = None,
    split: opening.Split = None,
    image: opening.Image = None,
    label: opening.Label = None,
    mask: opening.Mask = None,
    field: opening.Fields = None,
) -> None:
    """Write shuffled TFRecord or WebDataset shards with each image's original bytes."""
    from feedline.datasets.packing import pack

    dataset = opening.open_data(data, root, split, image, label, mask, field)
    with progress("Packing", len(dataset)) as advance:
        packed = pack(dataset, out, format, shard_mb, seed, overwrite, skip_bad, advance)
    opening.list_errors(packed.skipped)
    left_out = f" ({len(packed.skipped):,} left out)" if packed.skipped else ""
    print(f"Wrote {packed.count:,} samples{left_out} in {len(packed.shards):,} shards to {out}")
