"""`feedline index` and `feedline pack`, which prepare a dataset for training."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from feedline.cli.options import Data, Overwrite, Seed, Shared
from feedline.cli.output import list_errors, progress
from feedline.diagnostics.text import counted
from feedline.errors import ConfigError

if TYPE_CHECKING:
    from feedline.loader.indexing import Findings, Indexed, ShardJob

_INDEXING_BATCH = 64


def index(
    shared: Shared,
    data: Data,
    out: Annotated[
        str | None, typer.Option(help="A folder or URL for the shards' counts and seek indexes.")
    ] = None,
    seek_indexes: Annotated[bool, typer.Option(help="With --out: write those too.")] = True,
    on_ray: Annotated[bool, typer.Option("--ray", help="With --out: a Ray task a shard.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Fill this machine's cache ahead of training, or with --out write side files for shards."""
    if out is None:
        if on_ray:
            raise ConfigError("--ray writes side files, so it needs --out.")
        return _fill_cache(shared, data)
    if not data or not out:  # as an unset variable leaves them
        raise ConfigError("A path is empty. For the current folder, write a dot.")
    indexed = _write_index(shared.arguments(), data, out, seek_indexes, on_ray, overwrite)
    errors, shards = list_errors(indexed.errors), indexed.counts.shards
    count = sum(entry.samples for entry in shards.values())
    failed = f"; {len(errors):,} cannot be loaded" if errors else ""
    found = f"{counted(count, 'sample')} in {counted(len(shards), 'shard')}"
    values = {"samples": count, "shards": len(shards), "errors": errors}
    shared.report(values, [f"Wrote the side files of {found}{failed}"], bool(errors))


def _write_index(
    given: dict[str, Any], data: str, out: str, seek_indexes: bool, on_ray: bool, overwrite: bool
) -> "Indexed":
    """`given` are arguments of `open`. The data is not opened, since that would read it all."""
    from feedline.cache.location import cache_root
    from feedline.datasets.core.open_args import LayoutOptions, OpenArgs, absolute, source_of
    from feedline.loader.indexing import write_index
    from feedline.storage.store import Storage

    def run(jobs: Sequence["ShardJob"]) -> Iterator["Findings"]:
        results = _on_ray(jobs) if on_ray else (job() for job in jobs)
        with progress("Indexing shards", len(jobs)) as advance:
            for result in results:
                advance(1)
                yield result

    options: Any = {name: given[name] for name in LayoutOptions.__annotations__ if name in given}
    args = OpenArgs(
        source_of(data),
        split=given.get("split"),
        image=given.get("image"),
        label=given.get("label"),
        mask=given.get("mask"),
        target=given.get("target") or None,
        cache=cache_root(),
        storage=Storage(given.get("storage_options"), given.get("copy_gb")),
        options=options,
    )
    threads = 1 if on_ray else None
    return write_index(
        args, absolute(out), run, seek_indexes=seek_indexes, overwrite=overwrite, threads=threads
    )


def _on_ray(jobs: Sequence["ShardJob"]) -> Iterator["Findings"]:
    try:
        from feedline.ray import run_jobs
    except ImportError as error:
        raise ConfigError(f"{error}.") from None
    return run_jobs(jobs)


def _fill_cache(shared: Shared, data: str) -> None:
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
    out: Annotated[str, typer.Argument(help="A new folder for the shards, here or in a bucket.")],
    format: Annotated[str, typer.Option(help="tfrecord or webdataset.")] = "tfrecord",
    shard_mb: Annotated[float, typer.Option(help="The size of a shard.")] = 256,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    skip_bad: Annotated[bool, typer.Option(help="Leave out what cannot be read.")] = False,
    seek_indexes: Annotated[bool, typer.Option(help="Write seek indexes beside them.")] = False,
) -> None:
    """Write shuffled TFRecord or WebDataset shards with each image's original bytes."""
    from feedline.datasets.packing import pack
    from feedline.storage import urls

    dataset, options = shared.open(data), shared.arguments()["storage_options"]
    if not urls.is_url(out):
        shared.refuse_inside(Path(out).expanduser() / f"shard.{format}", data, dataset)
    elif urls.join(out, "").startswith(urls.join(data, "")):
        raise ConfigError(f"{urls.public(out)} would be among the data. Choose another place.")
    with progress("Packing", len(dataset)) as advance:
        packed = pack(dataset, out, format, shard_mb, seed, overwrite, skip_bad, advance, options)
    if seek_indexes:
        _write_index({"storage_options": options}, out, out, True, False, True)
    errors, shards = list_errors(packed.skipped), [*map(str, packed.shards)]
    left_out = f" ({len(errors):,} left out)" if errors else ""
    written = f"{counted(packed.count, 'sample')}{left_out} in {counted(len(shards), 'shard')}"
    shared.report(
        {"samples": packed.count, "shards": shards, "errors": errors},
        [f"Wrote {written} to {urls.public(out)}"],
    )
