"""`feedline index` and `feedline pack`, which prepare a dataset for training."""

from pathlib import Path
from typing import Annotated

import typer

from feedline.cli.options import Data, Overwrite, Seed, Shared
from feedline.cli.output import list_errors, progress
from feedline.diagnostics.text import counted
from feedline.errors import ConfigError

_INDEXING_BATCH = 64


def index(shared: Shared, data: Data) -> None:
    """Fill the cache ahead of training: listings, record offsets, local copies, seek indexes."""
    from feedline import recipes
    from feedline.loader.loader import Loader

    cache = _cache_to_fill()
    dataset = shared.open(data)
    # Loading every sample once fills the cache, and compiles the usual recipe's kernels too.
    steps = recipes.imagenet(train=True)
    with (
        progress("Indexing images", len(dataset)) as advance,
        Loader(
            dataset, steps, _INDEXING_BATCH, on_error="skip", shard=None, max_error_share=1
        ) as loader,
    ):
        for batch in loader:
            advance(len(batch["index"]))
    errors = list_errors(loader.errors)
    count = len(dataset) - len(errors)
    failed = f"; {len(errors):,} cannot be loaded" if errors else ""
    values = {"indexed": count, "cache": str(cache), "errors": errors}
    shared.report(values, [f"Indexed {count:,} samples in {cache}{failed}"], bool(errors))


def _cache_to_fill() -> Path:
    from feedline.cache.location import cache_root, private_folder

    root = cache_root()
    if root is None or private_folder(root, "listings") is None:
        state = "is off" if root is None else f"at {root} is not private and writable"
        raise ConfigError(
            f"Nothing can be kept: the cache {state}. Set FEEDLINE_CACHE to a folder of your own."
        )
    return root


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
