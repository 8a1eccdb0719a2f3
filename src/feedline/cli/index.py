"""`feedline index`."""

import typer

from feedline.cli import opening
from feedline.cli.progress import progress


def index(
    data: opening.Data,
    root: opening.Root = None,
    split: opening.Split = None,
    image: opening.Image = None,
    label: opening.Label = None,
    mask: opening.Mask = None,
    field: opening.Fields = None,
) -> None:
    """Fill the cache ahead of training: listings, record offsets, local copies, seek indexes."""
    from feedline.diagnostics.indexing import cache_to_fill, fill_cache

    cache = cache_to_fill()
    dataset = opening.open_data(data, root, split, image, label, mask, field)
    with progress("Indexing images", len(dataset)) as advance:
        errors = fill_cache(dataset, advance)
    opening.list_errors(errors)
    failed = f"; {len(errors):,} cannot be loaded" if errors else ""
    print(f"Indexed {len(dataset) - len(errors):,} samples in {cache}{failed}")
    raise typer.Exit(1 if errors else 0)
