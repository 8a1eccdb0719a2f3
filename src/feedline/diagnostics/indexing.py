"""Fills the cache, so that the first epoch of training is as fast as the later ones."""

from collections.abc import Callable
from pathlib import Path

from feedline import recipes
from feedline.cache.location import cache_root, private_folder
from feedline.datasets.dataset import Dataset
from feedline.errors import ConfigError, SampleError
from feedline.loader.loader import Loader

_BATCH = 64


def cache_to_fill() -> Path:
    root = cache_root()
    if root is None or private_folder(root, "listings") is None:
        state = "is off" if root is None else f"at {root} is not private and writable"
        raise ConfigError(
            f"Nothing can be kept: the cache {state}. Set FEEDLINE_CACHE to a folder of your own."
        )
    return root


def fill_cache(dataset: Dataset, advance: Callable[[int], None]) -> list[SampleError]:
    """Loads every sample once; returns those that fail. The recipe's kernels are compiled too."""
    steps = recipes.imagenet(train=True)
    with Loader(dataset, steps, _BATCH, on_error="skip", shard=None, max_error_share=1) as loader:
        for batch in loader:
            advance(len(batch["index"]))
        return loader.errors
