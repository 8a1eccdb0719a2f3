"""Recognises the objects of the `datasets` package, and the folders that it saves them in."""

import json
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from feedline.datasets.core.open_args import OpenArgs
from feedline.datasets.description import described
from feedline.datasets.files.splits import several_splits
from feedline.datasets.source import Source
from feedline.errors import ConfigError, DataError

if TYPE_CHECKING:
    import datasets


def recognise(args: OpenArgs) -> Source | None:
    if (dataset := chosen_dataset(args)) is None:
        return None
    from feedline.datasets.tables.arrow_dataset import open_dataset

    return described(open_dataset(dataset, args), layout="a Hugging Face dataset")


def chosen_dataset(args: OpenArgs) -> "datasets.Dataset | None":
    """The dataset that the source and the split mean, if the source is Hugging Face's."""
    if isinstance(args.source, str) and _is_saved(args.source):
        place = args.source
        source = _loaded(args.source)
    else:
        place = "This DatasetDict"
        source = args.source
    package = sys.modules.get("datasets")
    if not hasattr(package, "DatasetDict") or package is None:
        return None
    if isinstance(source, package.IterableDataset | package.IterableDatasetDict):
        raise ConfigError(
            "A streaming dataset has no random access. Load it without streaming=True, or open "
            "its files, as in 'hf://datasets/OWNER/NAME/data/train-*.parquet'."
        )
    if isinstance(source, package.DatasetDict):
        split = args.split or (next(iter(source)) if len(source) == 1 else None)
        if split not in source:
            raise several_splits(place, list(source), "To take several, add their datasets.")
        source = source[split]
    elif not isinstance(source, package.Dataset):
        return None
    elif args.split is not None:
        raise ConfigError("split= does not apply to one datasets.Dataset. Use dataset.split().")
    return source


def _is_saved(folder: str) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    for name, key in (("state.json", "_data_files"), ("dataset_dict.json", "splits")):
        with (
            suppress(OSError, ValueError, TypeError),
            open(os.path.join(folder, name), "rb") as file,
        ):
            if key in json.load(file):
                return True
    return False


def _loaded(folder: str) -> "datasets.Dataset | datasets.DatasetDict":
    try:
        from datasets import load_from_disk
    except ImportError:
        raise DataError(
            f"{folder} was saved by Hugging Face's datasets, which it takes to read it. "
            "Install it: pip install datasets."
        ) from None
    try:
        return load_from_disk(folder, keep_in_memory=False)
    except (OSError, ValueError) as error:
        raise DataError(f"{folder} cannot be loaded: {error}. Save or copy it again.") from error
