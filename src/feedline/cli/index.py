"""`feedline index`."""

from feedline.cli.opening import Data, Shared
from feedline.cli.output import list_errors
from feedline.cli.progress import progress


def index(shared: Shared, data: Data) -> None:
    """Fill the cache ahead of training: listings, record offsets, local copies, seek indexes."""
    from feedline.diagnostics.indexing import cache_to_fill, fill_cache

    cache, dataset = cache_to_fill(), shared.open(data)
    with progress("Indexing images", len(dataset)) as advance:
        errors = list_errors(fill_cache(dataset, advance))
    count = len(dataset) - len(errors)
    failed = f"; {len(errors):,} cannot be loaded" if errors else ""
    values = {"indexed": count, "cache": str(cache), "errors": errors}
    shared.report(values, [f"Indexed {count:,} samples in {cache}{failed}"], bool(errors))
