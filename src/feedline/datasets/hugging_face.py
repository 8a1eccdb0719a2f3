"""Recognises the objects of the `datasets` package, without importing it."""

import sys

from feedline.datasets.request import Request
from feedline.datasets.source import Source
from feedline.errors import ConfigError, DataError


def recognise(request: Request) -> Source | None:
    package, source = sys.modules.get("datasets"), request.source
    if not hasattr(package, "DatasetDict") or package is None:
        return None
    if isinstance(source, package.IterableDataset | package.IterableDatasetDict):
        raise ConfigError(
            "A streaming dataset has no random access. Load it without streaming=True, or open "
            "its files, as in 'hf://datasets/OWNER/NAME/data/train-*.parquet'."
        )
    if isinstance(source, package.DatasetDict):
        split = request.split or (next(iter(source)) if len(source) == 1 else None)
        if split not in source:
            raise DataError(f"This DatasetDict has the splits {list(source)}. Choose one: split=.")
        source = source[split]
    elif not isinstance(source, package.Dataset):
        return None
    elif request.split is not None:
        raise ConfigError("split= does not apply to one datasets.Dataset. Use dataset.split().")
    from feedline.datasets.arrow_dataset import open_dataset

    return open_dataset(source, request)
